/* The table of models. A request's name is only ever looked up here, and never becomes a path. */
#include <math.h>
#include <string.h>

#include "router/state.h"

puna_entry *puna_entry_add(puna_router *router, puna_str id) {
    puna_entry *entry = puna_malloc(1, sizeof *entry);
    char *copy = entry ? puna_format("%.*s", (int)id.length, id.data) : NULL;
    if (!copy) {
        puna_free(entry);
        return NULL;
    }
    puna_entry **link = &router->entries;
    while (*link && strcmp((*link)->id, copy) <= 0) link = &(*link)->next;
    *entry = (puna_entry){.id = copy, .keep_alive = NAN, .next = *link};
    return *link = entry;
}

void puna_entry_free(puna_entry *entry) {
    json_decref(entry->offer);
    json_decref(entry->about);
    json_decref(entry->scales);
    json_decref(entry->progress);
    puna_free(entry->id);
    puna_free(entry);
}

static void replace_offer(puna_entry *entry, json_t *offer) {
    json_decref(entry->offer);
    json_decref(entry->about);
    json_decref(entry->scales);
    entry->offer = json_incref(offer);
    entry->about = entry->scales = NULL;
    entry->is_leaving = entry->child;
    entry->is_asleep = entry->is_asked_for = false;
    entry->failure = (puna_error){0};
}

puna_status puna_entries_scan(puna_router *router, puna_error *err) {
    json_t *offers = NULL, *offer;
    PUNA_TRY(router->config->scan(router->config->user, &offers, err));
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        if (entry->is_download) continue;
        offer = json_object_get(offers, entry->id);
        if (!json_equal(offer, entry->offer)) replace_offer(entry, offer);
        json_object_del(offers, entry->id);
    }
    puna_status status = PUNA_OK;
    const char *id;
    json_object_foreach(offers, id, offer) {
        puna_entry *entry = puna_entry_add(router, puna_str_of(id));
        if (entry)
            replace_offer(entry, offer);
        else
            status = puna_fail_memory(err);
    }
    json_decref(offers);
    puna_router_wake(router);
    return status;
}

puna_str puna_plain_name(puna_str name) {
    static const char *const hosts[] = {"hf.co/", "huggingface.co/"};
    for (size_t i = 0; i < PUNA_COUNT(hosts); i++)
        if (puna_str_starts(name, hosts[i]))
            name = (puna_str){name.data + strlen(hosts[i]), name.length - strlen(hosts[i])};
    if (puna_str_ends(name, ":latest")) name.length -= strlen(":latest");
    return name;
}

/* From worst to best. */
typedef enum { UNLIKE, SAME_REPOSITORY, ITS_DEFAULT_TYPE, SAME_LETTERS, SAME_ALIAS, SAME_ID } likeness;

static likeness compare(const puna_entry *entry, puna_str name) {
    if (puna_str_is(name, entry->id)) return SAME_ID;
    const puna_str plain = puna_plain_name(name);
    const json_t *aliases = json_object_get(entry->offer, "aliases");
    for (size_t i = 0; i < json_array_size(aliases); i++) {
        const puna_str alias = puna_json_str(json_array_get(aliases, i));
        if (puna_str_equal(name, alias) || puna_str_equal(plain, alias)) return SAME_ALIAS;
    }
    if (puna_str_is_nocase(plain, entry->id)) return SAME_LETTERS;
    const char *tag = strrchr(entry->id, ':');
    if (!tag || !puna_str_equal(plain, (puna_str){entry->id, (size_t)(tag - entry->id)})) return UNLIKE;
    return strcmp(tag, ":Q4_K_M") == 0 ? ITS_DEFAULT_TYPE : SAME_REPOSITORY;
}

puna_entry *puna_entry_named(const puna_router *router, puna_str name) {
    puna_entry *found = NULL;
    likeness best = UNLIKE;
    for (puna_entry *entry = router->entries; entry; entry = entry->next) {
        const likeness match = entry->offer ? compare(entry, name) : UNLIKE;
        if (match >= best) found = match > best ? entry : NULL; /* a tie names neither */
        best = PUNA_MAX(best, match);
    }
    return found;
}
