/* What the flags of the model tools asked for. */
#pragma once

#include "cli/arg_types.h"

typedef struct {
    puna_text_list operands;
} puna_tool_args;
