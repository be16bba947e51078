/* Finds models on a Hugging Face hub, and keeps them in the cache that its other clients use.
 *
 * The hub is MODEL_ENDPOINT, else HF_ENDPOINT, else huggingface.co. The cache is the first that is set of LLAMA_CACHE,
 * HF_HUB_CACHE, HUGGINGFACE_HUB_CACHE, $HF_HOME/hub, $XDG_CACHE_HOME/huggingface/hub and ~/.cache/huggingface/hub.
 * The usual proxy variables apply. */
#pragma once

#include "base/str.h"

typedef struct {
    const char *repo;       /* "user/repo" or "user/repo:quant" */
    const char *url;        /* of a GGUF file, in place of `repo` and `file`; may be NULL */
    const char *file;       /* an exact path in the repository, which beats the tag; may be NULL */
    const char *token;      /* NULL: HF_TOKEN, else the one that `hf auth login` saved */
    bool offline;           /* use only the cache; HF_HUB_OFFLINE=1 does the same */
    bool wants_projector;   /* fetch the mmproj file that goes with a GGUF model too */
    bool prefers_predictor; /* fetch the mtp- file that goes with it in its place, if there is one */
    /* May be NULL. Progress names the file; cancelling keeps what has arrived for the next try. */
    const puna_reporter *reporter;
} puna_hub_request;

typedef struct {
    char *path; /* for puna_model_load; release with puna_free */
    /* For a safetensors repository, the type that its tag names, as puna_model_options.quant takes it. Else NULL. */
    const char *quant;
    char *projector; /* NULL unless one was wanted and found; release with puna_free */
} puna_hub_model;

/* Downloads whatever of the model the cache lacks. */
puna_status puna_hub_resolve(const puna_hub_request *request, puna_hub_model *out, puna_error *err);

/* Fills `out` with a line for each whole model in the cache, named as `repo` takes it. */
puna_status puna_hub_list_cached(puna_buf *out, puna_error *err);
