/* From llama.cpp's flags for speculative decoding to the engine's options. */
#pragma once

#include "cli/args.h"
#include "engine/engine.h"

/* Finds mistakes in the flags, before any model is fetched, and says what is ignored. */
puna_status puna_drafts_check(const puna_args *args, puna_error *err);
/* Downloads a draft model if need be. */
puna_status puna_drafts_read(const puna_args *args, puna_speculation_options *out, puna_error *err);
/* Whether the model must be loaded so as to feed its predictor. */
bool puna_drafts_use_predictor(const puna_args *args);
