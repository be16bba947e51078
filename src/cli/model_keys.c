#include "cli/model_keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/words.h"

#define KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum { ROPE_FLAGS = 9, MOST_OVERRIDES = PUNA_MAX_LIST + ROPE_FLAGS };

typedef struct {
    puna_key_override *items;
    size_t count;
} gathering;

/* Reads "KEY=TYPE:", and returns where the value starts, or NULL. */
static const char *read_head(const char *text, puna_key_override *out) {
    static const struct {
        const char *mark;
        puna_key_type type;
    } types[] = {
        {"=int:", PUNA_KEY_I64}, {"=float:", PUNA_KEY_F64}, {"=bool:", PUNA_KEY_BOOL}, {"=str:", PUNA_KEY_STRING}};
    const puna_str key = {text, strspn(text, KEY_CHARACTERS)};
    for (size_t i = 0; key.length > 0 && i < PUNA_COUNT(types); i++) {
        if (!puna_str_starts(puna_str_of(text + key.length), types[i].mark)) continue;
        *out = (puna_key_override){.key = key, .type = types[i].type};
        return text + key.length + strlen(types[i].mark);
    }
    return NULL;
}

/* A string may hold commas: only one before another "KEY=TYPE:" ends it. */
static const char *end_of_value(const char *value) {
    for (const char *comma = strchr(value, ','); comma; comma = strchr(comma + 1, ','))
        if (read_head(comma + 1, &(puna_key_override){0})) return comma;
    return value + strlen(value);
}

static bool read_value(puna_str text, puna_key_override *item) {
    if (item->type == PUNA_KEY_STRING) {
        item->value.text = text;
        return true;
    }
    if (item->type == PUNA_KEY_BOOL) {
        item->value.flag = puna_is_among(text, "true");
        return puna_is_among(text, "true|false");
    }
    char *end;
    errno = 0;
    if (item->type == PUNA_KEY_I64)
        item->value.integer = strtoll(text.data, &end, 10);
    else
        item->value.real = strtod(text.data, &end);
    return text.length > 0 && end == text.data + text.length && errno == 0;
}

static puna_status add_listed(gathering *g, const char *list, puna_error *err) {
    const char *end;
    for (const char *at = list;; at = end + 1) {
        if (g->count == PUNA_MAX_LIST)
            return puna_fail(err, PUNA_ERR_LIMIT, "--override-kv: %d keys at most", PUNA_MAX_LIST);
        puna_key_override *item = &g->items[g->count++];
        const char *value = read_head(at, item);
        end = end_of_value(value ? value : at);
        if (!value || !read_value((puna_str){value, (size_t)(end - value)}, item))
            return puna_fail(
                err, PUNA_ERR_ARGUMENT,
                "--override-kv: '%.*s' is not like KEY=int:4, KEY=float:0.5, KEY=bool:true or KEY=str:text",
                PUNA_STR_ARG(((puna_str){at, (size_t)(end - at)})));
        if (!*end) return PUNA_OK;
    }
}

static puna_key_override *add_arch_key(gathering *g, const char *key, puna_key_type type) {
    g->items[g->count] = (puna_key_override){.key = puna_str_of(key), .is_of_arch = true, .type = type};
    return &g->items[g->count++];
}

/* As in llama.cpp, 0 or -1 leaves a value to the model. */
static void add_rope(gathering *g, const puna_args *args) {
    const struct {
        const char *key;
        puna_real_arg arg;
    } reals[] = {
        {"rope.freq_base", args->rope.base},
        {"rope.scaling.factor", args->rope.factor},
        {"rope.scaling.attn_factor", args->rope.magnitude},
        {"rope.scaling.yarn_beta_fast", args->rope.beta_fast},
        {"rope.scaling.yarn_beta_slow", args->rope.beta_slow},
    };
    for (size_t i = 0; i < PUNA_COUNT(reals); i++)
        if (reals[i].arg.value > 0) add_arch_key(g, reals[i].key, PUNA_KEY_F64)->value.real = reals[i].arg.value;
    if (args->rope.extrapolation.given && args->rope.extrapolation.value >= 0)
        add_arch_key(g, "rope.scaling.extrapolation", PUNA_KEY_F64)->value.real = args->rope.extrapolation.value;
    if (args->rope.original_context.value > 0)
        add_arch_key(g, "rope.scaling.original_context_length", PUNA_KEY_I64)->value.integer =
            args->rope.original_context.value;
    if (args->context.value > 0) /* picks LongRoPE's factors */
        add_arch_key(g, "rope.scaling.context_in_use", PUNA_KEY_I64)->value.integer = args->context.value;
    if (args->rope.scaling)
        add_arch_key(g, "rope.scaling.type", PUNA_KEY_STRING)->value.text = puna_str_of(args->rope.scaling);
}

puna_status puna_model_keys_read(const puna_args *args, puna_key_overrides *out, puna_error *err) {
    gathering g = {.items = puna_arena_alloc(args->arena, MOST_OVERRIDES, sizeof *g.items)};
    if (!g.items) return puna_fail_memory(err);
    for (size_t i = 0; i < args->key_overrides.count; i++) PUNA_TRY(add_listed(&g, args->key_overrides.items[i], err));
    add_rope(&g, args);
    *out = (puna_key_overrides){g.items, g.count};
    return PUNA_OK;
}
