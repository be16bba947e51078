/* Decides which of a repository's files are the model. */
#pragma once

#include "hub/lookup.h"

typedef struct {
    const char *path;      /* in the repository; NULL if the model is the whole folder */
    const char *quant;     /* the type that the tag asks of safetensors, or NULL */
    const char *projector; /* in the repository, or NULL */
} puna_hub_choice;

/* Also marks the files to download, each with its id and size. */
puna_status puna_choose_model(puna_lookup *lookup, puna_hub_choice *out);

/* The last word of a GGUF model's name, such as "Q4_K_M". NULL for any other file, later shards included. */
const char *puna_choose_tag_of(puna_lookup *lookup, const char *path);
