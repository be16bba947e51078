/* One result of puna bench, under llama-bench's field names and in their order. */
#pragma once

#include "base/json.h"
#include "cli/bench_report.h"

/* NULL when out of memory. */
json_t *puna_bench_record(const puna_bench_result *result);
