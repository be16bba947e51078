#include "engine/overrides.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef struct {
    puna_str pattern, buffer;
} override;

typedef puna_pin tensor_pins[PUNA_MAX_PARTS];

/* A pattern may hold '=' and ',' itself, so it ends only at an '=' with a bare name after it. Returns the rest. */
static const char *split_override(const char *text, override *out) {
    static const char name_characters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-";
    for (const char *equals = strchr(text, '='); equals; equals = strchr(equals + 1, '=')) {
        const size_t length = strspn(equals + 1, name_characters);
        const char *end = equals + 1 + length;
        if (length == 0 || (*end && *end != ',' && *end != ';')) continue;
        *out = (override){{text, (size_t)(equals - text)}, {equals + 1, length}};
        return *end ? end + 1 : end;
    }
    return NULL;
}

static puna_status pin_of_buffer(puna_str buffer, const char *gpu_name, puna_pin *pin, puna_error *err) {
    *pin = gpu_name && puna_str_is_nocase(buffer, gpu_name) ? PUNA_PIN_GPU : PUNA_PIN_HOST;
    if (*pin == PUNA_PIN_GPU || puna_str_is_nocase(buffer, "CPU") || puna_str_is_nocase(buffer, "CUDA_Host"))
        return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "--override-tensor: there is no buffer '%.*s'; use CPU%s%s",
                     PUNA_STR_ARG(buffer), gpu_name ? " or " : "", gpu_name ? gpu_name : "");
}

static puna_status compile_pattern(puna_str pattern, pcre2_code **out, puna_error *err) {
    int code;
    PCRE2_SIZE offset;
    *out = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length, 0, &code, &offset, NULL);
    if (*out) return PUNA_OK;
    if (code == PCRE2_ERROR_HEAP_FAILED) return puna_fail_memory(err);
    PCRE2_UCHAR reason[160];
    pcre2_get_error_message(code, reason, sizeof reason);
    return puna_fail(err, PUNA_ERR_ARGUMENT, "--override-tensor: '%.*s' is not a regular expression: %s at offset %zu",
                     PUNA_STR_ARG(pattern), (const char *)reason, (size_t)offset);
}

/* Returns how many tensors match, or a PCRE2 error, which is negative. */
static int pin_matches(const pcre2_code *regex, pcre2_match_data *match, const puna_graph *graph, puna_pin pin,
                       tensor_pins *pins) {
    int matches = 0;
    for (size_t i = 0; i < graph->n_ops; i++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        for (int t = puna_op_tensors(&graph->ops[i], tensors) - 1; t >= 0; t--) {
            const int result =
                pcre2_match(regex, (PCRE2_SPTR)tensors[t]->name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
            if (result == PCRE2_ERROR_NOMATCH) continue;
            if (result < 0) return result;
            if (pins[i][t] == PUNA_PIN_NONE) pins[i][t] = pin;
            matches++;
        }
    }
    return matches;
}

static puna_status apply_pattern(puna_str pattern, puna_pin pin, const puna_graph *graph, const puna_reporter *reporter,
                                 tensor_pins *pins, puna_error *err) {
    pcre2_code *regex;
    PUNA_TRY(compile_pattern(pattern, &regex, err));
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    const int matches = match ? pin_matches(regex, match, graph, pin, pins) : PCRE2_ERROR_NOMEMORY;
    pcre2_match_data_free(match);
    pcre2_code_free(regex);

    if (matches == PCRE2_ERROR_NOMEMORY) return puna_fail_memory(err);
    if (matches < 0)
        return puna_fail(err, PUNA_ERR_LIMIT, "--override-tensor: '%.*s' backtracks too much; simplify it",
                         PUNA_STR_ARG(pattern));
    if (matches == 0)
        puna_log(reporter, PUNA_LOG_WARNING, "--override-tensor: '%.*s' matches no weight matrix",
                 PUNA_STR_ARG(pattern));
    return PUNA_OK;
}

static puna_status pin_tensors(const char *text, const puna_graph *graph, const char *gpu_name,
                               const puna_reporter *reporter, tensor_pins *pins, puna_error *err) {
    while (*text) {
        override item;
        const char *rest = split_override(text, &item);
        if (!rest) return puna_fail(err, PUNA_ERR_ARGUMENT, "--override-tensor: '%.200s' is not REGEX=BUFFER", text);
        puna_pin pin;
        PUNA_TRY(pin_of_buffer(item.buffer, gpu_name, &pin, err));
        PUNA_TRY(apply_pattern(item.pattern, pin, graph, reporter, pins, err));
        text = rest;
    }
    return PUNA_OK;
}

puna_status puna_overrides_apply(const char *overrides, const puna_graph *graph, const char *gpu_name,
                                 const puna_reporter *reporter, puna_pin *pins, puna_error *err) {
    tensor_pins *by_tensor = puna_calloc(graph->n_ops, sizeof *by_tensor);
    if (!by_tensor) return puna_fail_memory(err);
    const puna_status status = pin_tensors(overrides, graph, gpu_name, reporter, by_tensor, err);
    for (size_t i = 0; i < graph->n_ops; i++)
        for (int t = 0; t < PUNA_MAX_PARTS; t++) pins[i] = PUNA_MAX(pins[i], by_tensor[i][t]);
    puna_free(by_tensor);
    return status;
}
