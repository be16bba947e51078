/* llama-bench's output formats. */
#pragma once

#include "cli/args.h"
#include "engine/engine.h"

typedef struct {
    const puna_args *args; /* with this test's value of each swept flag */
    const puna_model *model;
    const char *model_path;
    const puna_engine *engine;
    puna_workload workload;
    const int64_t *samples_ns; /* one for each repetition */
} puna_bench_result;

/* Set `stream` and `format`, and zero the rest. */
typedef struct {
    FILE *stream;
    const char *format;
    size_t rows;
    uint32_t columns; /* the settings that a Markdown table shows, as bits */
} puna_bench_report;

puna_status puna_bench_report_add(puna_bench_report *report, const puna_bench_result *result, puna_error *err);
/* Closes what was printed, so that the results before a failure can still be read. */
void puna_bench_report_end(const puna_bench_report *report);

/* "pp512", "tg128 @ d4096" */
typedef struct {
    char text[64];
} puna_test_name;
puna_test_name puna_bench_test_name(const puna_workload *workload);
