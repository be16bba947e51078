/* Prints scores in the lines that scripts look for in llama-perplexity's output. */
#pragma once

#include "convert/scorer.h"

/* After a chunk: the figures so far. */
void puna_print_running_score(const puna_scorer *scorer, int32_t chunk);
puna_status puna_print_final_score(const puna_scorer *scorer, puna_error *err);
