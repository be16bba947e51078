/* From flags to a model and an engine. */
#pragma once

#include "cli/args.h"
#include "engine/engine.h"
#include "hub/hub.h"

#define PUNA_DEFAULT_REPO "HuggingFaceTB/SmolLM2-135M-Instruct"

/* Finds the model's files, downloading them if need be. Release `out->path` with puna_free. */
puna_status puna_load_find(const puna_args *args, puna_hub_model *out, puna_error *err);
/* With a projector, if one is sought; release that too. */
puna_status puna_load_find_whole(const puna_args *args, puna_hub_model *out, puna_error *err);

/* The repository's file with only the predictor layer of that model; or if it has none, the model. */
puna_status puna_load_find_predictor(const puna_args *args, puna_hub_model *out, puna_error *err);

/* `path`, unless NULL, receives where the model was found, for puna_free. */
puna_status puna_load_model(const puna_args *args, puna_model **out, char **path, puna_error *err);
/* The same, with what it needs for images and audio. */
puna_status puna_load_model_with_encoders(const puna_args *args, puna_model **out, char **path, puna_error *err);

typedef struct {
    puna_engine_options engine;
    puna_placement_options placement;
} puna_load_options;

puna_load_options puna_load_options_of(const puna_args *args);

/* With the cache's tiers and speculative decoding. Downloads a draft model if need be. */
puna_status puna_load_replying_options(const puna_args *args, int32_t sequences, bool is_serving,
                                       puna_load_options *out, puna_error *err);

/* An engine for `sequences` at once, of `context` tokens each; 0 leaves that to the engine. */
puna_status puna_load_engine(const puna_args *args, const puna_model *model, int32_t context, int32_t sequences,
                             puna_engine **out, puna_error *err);
/* The same for writing replies, with the context of -c and with speculative decoding. */
puna_status puna_load_replying_engine(const puna_args *args, const puna_model *model, int32_t sequences,
                                      bool is_serving, puna_engine **out, puna_error *err);
