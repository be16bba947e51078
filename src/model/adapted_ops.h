/* Rewrites a graph so that adapters add to its products. */
#pragma once

#include "model/low_rank.h"

/* Ops that no adapter changes stay as they are, and every value keeps its number. */
void puna_adapt_ops(puna_term_finder *finder);
