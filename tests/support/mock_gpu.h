/* A GPU for tests. It computes with the reference back end, but as late as a GPU may; it has limited memory, checks
 * the order of calls, and fails on demand. */
#pragma once

#include "engine/engine.h"

typedef struct {
    /* Set by the test. */
    unsigned declined_kinds;  /* bit k: cannot run ops of kind k */
    long calls_until_failure; /* the call of a step, or copy of a page, that brings this to zero fails */
    const puna_token *script; /* if set, the tokens to pick, whatever the logits say */

    /* Kept by the mock. */
    bool in_step;
    uint64_t bytes_used;
    long steps, ops_run[PUNA_OP_KINDS], streamed_ops, page_copies, floats_read;
    int32_t fewest_streamed_tokens;
} mock_gpu_state;

extern mock_gpu_state mock_gpu;

/* Clears the state, and returns a machine that has "CUDA0" and "ref". */
puna_machine mock_machine(uint64_t gpu_bytes, uint64_t host_bytes);
