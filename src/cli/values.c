/* Reads flags' values into the fields of puna_args. Callers put the flag's name before an error. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options.h"
#include "cli/words.h"

static puna_status fail_value(const char *text, const char *expected, puna_error *err) {
    return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not %s", text, expected);
}

/* Reads a whole number within the option's range, and moves past it. */
static bool take_int(const puna_option *option, const char **at, int32_t *out) {
    char *end;
    const double value = (double)strtoll(*at, &end, 10);
    if (end == *at || value < option->min || value > option->max) return false;
    *out = (int32_t)value;
    *at = end;
    return true;
}

static puna_status fail_int(const puna_option *option, const char *text, const char *what, puna_error *err) {
    return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not %s from %.0f to %.0f", text, what, option->min,
                     option->max);
}

static puna_status set_int(const puna_option *option, const char *text, puna_int_arg *out, puna_error *err) {
    const char *at = text;
    if (!take_int(option, &at, &out->value) || *at) return fail_int(option, text, "a whole number", err);
    out->given = true;
    return PUNA_OK;
}

static puna_status set_layers(const puna_option *option, const char *text, puna_int_arg *out, puna_error *err) {
    if (puna_is_among(puna_str_of(text), "auto")) return set_int(option, "-1", out, err);
    if (puna_is_among(puna_str_of(text), "all|-2")) return set_int(option, "999999", out, err);
    if (set_int(option, text, out, NULL) != PUNA_OK) return fail_value(text, "a number of layers, all or auto", err);
    return PUNA_OK;
}

static puna_status set_real(const puna_option *option, const char *text, puna_real_arg *out, puna_error *err) {
    char *end;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= option->min && value <= option->max))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not a number from %g to %g", text, option->min,
                         option->max);
    *out = (puna_real_arg){true, (float)(option->kind == PUNA_OPT_INVERSE && value > 0 ? 1 / value : value)};
    return PUNA_OK;
}

static puna_status set_seed(const char *text, uint64_t *out, puna_error *err) {
    *out = PUNA_RANDOM_SEED;
    if (puna_is_among(puna_str_of(text), "-1|4294967295")) return PUNA_OK; /* llama.cpp's seeds have 32 bits */
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno) return fail_value(text, "-1 or a 64-bit whole number", err);
    return PUNA_OK;
}

static puna_status set_choice(puna_arena *arena, const char *choices, const char *text, const char **out,
                              puna_error *err) {
    if (!puna_is_among(puna_str_of(text), choices))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s' is not one of %s", text, choices);
    char *lower = puna_arena_text(arena, text, strlen(text));
    if (!lower) return puna_fail_memory(err);
    for (char *c = lower; *c; c++) *c = (char)tolower((unsigned char)*c);
    *out = lower;
    return PUNA_OK;
}

static puna_status set_joined(puna_arena *arena, const char *text, const char **out, puna_error *err) {
    const size_t capacity = (*out ? strlen(*out) : 0) + strlen(text) + 2;
    char *joined = puna_arena_alloc(arena, capacity, 1);
    if (!joined) return puna_fail_memory(err);
    snprintf(joined, capacity, "%s%s%s", *out ? *out : "", *out ? "," : "", text);
    /* `bench` needs the comma for its lists, and so joins with semicolons. */
    for (char *c = strchr(joined, ';'); c; c = strchr(c, ';')) *c = ',';
    *out = joined;
    return PUNA_OK;
}

static puna_status fail_long_list(puna_error *err) {
    return puna_fail(err, PUNA_ERR_LIMIT, "lists may hold %d values at most", PUNA_MAX_LIST);
}

static puna_status add_text(const char *text, puna_text_list *list, puna_error *err) {
    if (list->count == PUNA_MAX_LIST) return fail_long_list(err);
    list->items[list->count++] = text;
    return PUNA_OK;
}

static puna_status add_int(puna_int_list *list, int32_t value, puna_error *err) {
    if (list->count == PUNA_MAX_LIST) return fail_long_list(err);
    list->items[list->count++] = value;
    return PUNA_OK;
}

/* FIRST, FIRST-LAST, FIRST-LAST+STEP or FIRST-LAST*FACTOR. */
typedef struct {
    int32_t first, last, step;
    bool multiplies;
} range;

static bool take_range(const puna_option *option, const char **at, range *out) {
    *out = (range){.step = 1};
    if (!take_int(option, at, &out->first)) return false;
    out->last = out->first;
    if (**at != '-') return true;
    ++*at;
    if (!take_int(option, at, &out->last) || out->last < out->first) return false;
    if (**at != '+' && **at != '*') return true;
    out->multiplies = *(*at)++ == '*';
    if (!take_int(option, at, &out->step)) return false;
    return out->multiplies ? out->step > 1 && out->first > 0 : out->step > 0;
}

static puna_status add_ints(const puna_option *option, const char *text, puna_int_list *list, puna_error *err) {
    const char *at = text;
    do {
        range r;
        if (!take_range(option, &at, &r) || (*at && *at != ','))
            return fail_int(option, text, "a list (1,2,4) or a range (1-4, 2-8+2, 1-16*2) of whole numbers", err);
        for (int64_t value = r.first; value <= r.last; value = r.multiplies ? value * r.step : value + r.step)
            PUNA_TRY(add_int(list, (int32_t)value, err));
    } while (*at++);
    return PUNA_OK;
}

static puna_status add_pair(const puna_option *option, const char *text, puna_int_list *list, puna_error *err) {
    const char *at = text;
    int32_t first, second;
    if (!take_int(option, &at, &first) || *at++ != ',' || !take_int(option, &at, &second) || *at)
        return fail_int(option, text, "a pair (512,128) of whole numbers", err);
    PUNA_TRY(add_int(list, first, err));
    return add_int(list, second, err);
}

puna_status puna_args_set(puna_args *args, const puna_option *option, const char *text, puna_error *err) {
    void *field = (char *)args + option->offset;
    switch (option->kind) {
    case PUNA_OPT_INT: return set_int(option, text, field, err);
    case PUNA_OPT_LAYERS: return set_layers(option, text, field, err);
    case PUNA_OPT_INVERSE:
    case PUNA_OPT_REAL: return set_real(option, text, field, err);
    case PUNA_OPT_SEED: return set_seed(text, field, err);
    case PUNA_OPT_CHOICE: return set_choice(args->arena, option->value, text, field, err);
    case PUNA_OPT_JOINED: return set_joined(args->arena, text, field, err);
    case PUNA_OPT_TEXTS: return add_text(text, field, err);
    case PUNA_OPT_INTS: return add_ints(option, text, field, err);
    case PUNA_OPT_PAIR: return add_pair(option, text, field, err);
    case PUNA_OPT_ADAPTERS: return puna_adapter_list_add(field, text, option->max > 0, args->arena, err);
    case PUNA_OPT_SWITCH: *(bool *)field = strcmp(text, "on") == 0; break;
    case PUNA_OPT_CONSTANT:
        if (strcmp(text, "on") == 0) *(puna_int_arg *)field = (puna_int_arg){true, (int32_t)option->max};
        if (strcmp(text, "off") == 0 && option->negative) *(puna_int_arg *)field = (puna_int_arg){true, 0};
        break;
    case PUNA_OPT_TEXT: *(const char **)field = text; break;
    case PUNA_OPT_DIRECT: *(puna_source_arg *)field = (puna_source_arg){text, false}; break;
    case PUNA_OPT_REFERENCE: *(puna_source_arg *)field = (puna_source_arg){text, true}; break;
    case PUNA_OPT_IGNORED:
    case PUNA_OPT_REFUSED: break;
    }
    return PUNA_OK;
}

static puna_status sweep_item(puna_args *args, const puna_option *option, puna_str item, puna_error *err) {
    if (args->bench.n_sweep == PUNA_MAX_LIST) return fail_long_list(err);
    const char *text = puna_arena_text(args->arena, item.data, item.length);
    if (!text) return puna_fail_memory(err);
    puna_args trial = *args; /* a bad item should fail now, not after an hour of tests */
    PUNA_TRY(puna_args_set(&trial, option, text, err));

    puna_setting *sweep = args->bench.sweep;
    size_t at = args->bench.n_sweep++;
    for (; at > 0 && sweep[at - 1].option->offset > option->offset; at--) sweep[at] = sweep[at - 1];
    sweep[at] = (puna_setting){option, text};
    return PUNA_OK;
}

puna_status puna_args_sweep(puna_args *args, const puna_option *option, const char *text, puna_error *err) {
    const bool has_words = option->kind == PUNA_OPT_LAYERS && strpbrk(text, "aA"); /* all, auto */
    if (has_words || (option->kind != PUNA_OPT_INT && option->kind != PUNA_OPT_LAYERS)) {
        for (puna_str item; puna_next_word(&text, ',', &item);) PUNA_TRY(sweep_item(args, option, item, err));
        return PUNA_OK;
    }
    puna_int_list numbers = {0};
    PUNA_TRY(add_ints(option, text, &numbers, err));
    for (size_t i = 0; i < numbers.count; i++) {
        char item[16];
        snprintf(item, sizeof item, "%d", numbers.items[i]);
        PUNA_TRY(sweep_item(args, option, puna_str_of(item), err));
    }
    return PUNA_OK;
}
