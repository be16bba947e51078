/* Selects the cases, plays each on `ref` and on the devices, and keeps the tallies. */
#include "backend/check/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backend/check/outcome.h"
#include "backend/check/suite.h"

typedef struct {
    int cases, failed, declined;
    puna_margin worst;
    puna_buf details;
} tally;

struct puna_suite {
    const puna_device *devices;
    size_t n_devices;
    const puna_check_options *options;
    puna_device ref;
    tally *tallies; /* by device, for the current variant */
    size_t selected_cases, failed_cases;
    char variant[32], name[96];
    puna_scene scene;
    puna_buf complaint;
    jmp_buf out_of_memory;
};

static bool has_parts(const char *name, puna_str parts) {
    for (const char *start = name; start; start = strchr(start, '/')) {
        if (*start == '/') start++;
        if (strlen(start) < parts.length || (start[parts.length] && start[parts.length] != '/')) continue;
        char head[96];
        snprintf(head, sizeof head, "%.*s", (int)parts.length, start);
        if (puna_str_is_nocase(parts, head)) return true;
    }
    return false;
}

static bool is_selected(const char *name, const char *filter) {
    if (!filter) return true;
    for (;; filter++) {
        const puna_str choice = {filter, strcspn(filter, ",")};
        if (has_parts(name, choice)) return true;
        filter += choice.length;
        if (!*filter) return false;
    }
}

static void judge_device(puna_suite *suite, const puna_device *device, const puna_outcome *want, tally *sum) {
    puna_error err = {0};
    sum->cases++;
    if (puna_scene_supported(&suite->scene, device, &err) != PUNA_OK) {
        sum->declined++;
        if (!strstr(puna_buf_str(&sum->details).data, err.message))
            puna_buf_printf(&sum->details, "%s declines %s: %s\n", device->name, suite->name, err.message);
        return;
    }
    if (suite->options->only_asks) return;
    puna_outcome got;
    puna_buf_truncate(&suite->complaint, 0);
    if (puna_scene_play(&suite->scene, device, suite->options->threads, &got, &err) != PUNA_OK)
        puna_buf_add_text(&suite->complaint, err.message);
    else if (puna_outcomes_agree(&suite->scene, want, &got, &sum->worst, &suite->complaint))
        return;
    sum->failed++;
    suite->failed_cases++;
    puna_buf_printf(&sum->details, "%s: %s\n  replay: puna check --device %s --filter %s\n", suite->name,
                    puna_buf_str(&suite->complaint).data, device->name, suite->name);
}

static void finish_case(puna_suite *suite) {
    if (!suite->scene.n_steps) return;
    puna_outcome want;
    puna_error err;
    if (!suite->options->only_asks && puna_scene_play(&suite->scene, &suite->ref, 1, &want, &err) != PUNA_OK)
        longjmp(suite->out_of_memory, 1);
    for (size_t d = 0; d < suite->n_devices; d++) judge_device(suite, &suite->devices[d], &want, &suite->tallies[d]);
    puna_scene_free(&suite->scene);
}

static void finish_variant(puna_suite *suite) {
    finish_case(suite);
    for (size_t d = 0; d < suite->n_devices; d++) {
        tally *sum = &suite->tallies[d];
        puna_check_result result = {.device = &suite->devices[d],
                                    .name = suite->variant,
                                    .cases = sum->cases,
                                    .failed = sum->failed,
                                    .declined = sum->declined,
                                    .error = sum->worst.error,
                                    .tolerance = sum->worst.tolerance,
                                    .verdict = sum->failed ? PUNA_CHECK_FAILED : PUNA_CHECK_PASSED,
                                    .details = puna_buf_str(&sum->details).data};
        if (sum->declined == sum->cases) result.verdict = PUNA_CHECK_DECLINED;
        if (sum->cases) suite->options->report(suite->options->user, &result);
        puna_buf_free(&sum->details);
        *sum = (tally){0};
    }
}

void puna_suite_variant(puna_suite *suite, const char *op, const char *kind) {
    finish_variant(suite);
    snprintf(suite->variant, sizeof suite->variant, "%s%s%s", op, kind ? "/" : "", kind ? kind : "");
}

puna_scene *puna_suite_case(puna_suite *suite, const char *format, ...) {
    finish_case(suite);
    char label[48];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label, sizeof label, format, arguments);
    va_end(arguments);
    snprintf(suite->name, sizeof suite->name, "%s/%s", suite->variant, label);
    if (!is_selected(suite->name, suite->options->filter)) return NULL;

    suite->selected_cases++;
    suite->scene =
        (puna_scene){.limits = {.key_type = PUNA_F16, .value_type = PUNA_F16}, .out_of_memory = &suite->out_of_memory};
    for (const char *c = suite->name; *c; c++) suite->scene.random = suite->scene.random * 131 + (uint8_t)*c;
    return &suite->scene;
}

static puna_status run_cases(puna_suite *suite, puna_error *err) {
    if (setjmp(suite->out_of_memory)) return puna_fail_memory(err);
    puna_check_embed(suite);
    puna_check_select_rows(suite);
    puna_check_norm(suite);
    puna_check_norm_columns(suite);
    puna_check_elementwise(suite);
    puna_check_matmul(suite);
    puna_check_activations(suite);
    puna_check_head_matmul(suite);
    puna_check_rope_store(suite);
    puna_check_attention(suite);
    puna_check_pages(suite);
    puna_check_sparse(suite);
    puna_check_streams(suite);
    puna_check_recurrent(suite);
    puna_check_route(suite);
    puna_check_experts(suite);
    puna_check_candidates(suite);
    puna_check_layers(suite);
    finish_variant(suite);
    if (suite->selected_cases) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "no case matches '%s'; name an op or a type, as in 'attention', 'q4_k' or 'matmul/q4_0/gated'",
                     suite->options->filter);
}

puna_status puna_check(const puna_device *devices, size_t n_devices, const puna_check_options *options,
                       size_t *failed_cases, puna_error *err) {
    *failed_cases = 0;
    puna_suite suite = {.devices = devices, .n_devices = n_devices, .options = options};
    size_t n_refs = 0;
    PUNA_TRY(puna_backend_ref.devices(&suite.ref, 1, &n_refs, err));
    suite.tallies = puna_calloc(n_devices, sizeof *suite.tallies);
    if (!suite.tallies) return puna_fail_memory(err);

    const puna_status status = run_cases(&suite, err);
    *failed_cases = suite.failed_cases;
    for (size_t d = 0; d < n_devices; d++) puna_buf_free(&suite.tallies[d].details);
    puna_free(suite.tallies);
    puna_buf_free(&suite.complaint);
    puna_scene_free(&suite.scene);
    return status;
}
