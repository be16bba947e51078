/* What the flags of the model tools asked for. */
#pragma once

#include "cli/arg_types.h"

typedef struct {
    puna_text_list operands;
    const char *output;
    bool dry_run;

    /* convert and quantize */
    const char *type, *size, *importance, *output_type, *embedding_type, *rule_file, *name;
    puna_text_list rules, included, excluded;
    puna_int_list pruned;
    bool pure, leave_output, allow_requantize, keep_split;
    bool only_projector, no_projector;

    /* split */
    bool split, merge, empty_first, delete_shards;
    puna_int_arg max_tensors;
    const char *max_size;

    /* inspect */
    bool json;
    const char *key, *template_file;
    puna_text_list removed;

    /* perplexity and imatrix */
    puna_int_arg chunks, first_chunk, save_every, snapshot_every;
    const char *base_model, *logits_file;
    bool divergence, shows_perplexity, parse_special;
    puna_text_list earlier_files;
} puna_tool_args;
