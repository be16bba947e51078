#include "cli/adapters.h"

#include <stdlib.h>
#include <string.h>

/* The last colon counts, since a path may have its own. */
static puna_status cut_scale(char *item, float *scale, puna_error *err) {
    char *colon = strrchr(item, ':'), *end = NULL;
    if (colon) *scale = strtof(colon + 1, &end);
    if (!colon || end == colon + 1 || *end)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%s' is not FILE:SCALE, such as style.gguf:0.5", item);
    *colon = '\0';
    return PUNA_OK;
}

/* Ends the item at `*rest` in place, without its quotes, and moves on to the next or to NULL. */
static char *take_item(char **rest) {
    char *item = *rest, *from = item, *to = item;
    const bool has_quotes = *item == '"';
    for (bool is_quoted = false; *from && (is_quoted || *from != ','); from++) {
        if (has_quotes && *from == '"')
            is_quoted = !is_quoted;
        else
            *to++ = *from;
    }
    *rest = *from ? from + 1 : NULL;
    *to = '\0';
    return item;
}

puna_status puna_adapter_list_add(puna_adapter_list *list, const char *text, bool has_scales, puna_arena *arena,
                                  puna_error *err) {
    char *rest = puna_arena_text(arena, text, strlen(text));
    if (!rest) return puna_fail_memory(err);
    while (rest) {
        char *path = take_item(&rest);
        float scale = 1;
        if (has_scales) PUNA_TRY(cut_scale(path, &scale, err));
        if (!*path) return puna_fail(err, PUNA_ERR_ARGUMENT, "'%s' has an item without a file", text);
        if (list->count == PUNA_MAX_ADAPTERS)
            return puna_fail(err, PUNA_ERR_LIMIT, "a model takes at most %d adapters", PUNA_MAX_ADAPTERS);
        list->items[list->count++] = (puna_adapter){path, scale};
    }
    return PUNA_OK;
}
