/* A model on its way to a new GGUF file: the keys and tensors to write, which the tools change in between. */
#pragma once

#include "convert/header.h"
#include "format/source.h"
#include "model/projector.h"

typedef struct {
    puna_gguf_entry entry; /* as it will be written */
    const puna_view *view; /* as it is read, without loss */
    bool is_fixed;         /* its type is not for a mix to choose */
    size_t shard;          /* never less than that of the tensor before */
} puna_rewrite_tensor;

typedef struct {
    puna_source *source;
    puna_network *network;     /* of a folder, and then the owner of the source; else NULL */
    puna_projector *projector; /* likewise, for its mmproj file */
    puna_metadata *keys;       /* the source's */
    puna_rewrite_tensor *tensors;
    size_t n_tensors;
    size_t n_shards; /* 0: one file under the very name given */
    puna_arena arena;
} puna_rewrite;

typedef struct {
    const char *name;         /* for a folder's general.name; NULL takes the folder's */
    puna_key_overrides edits; /* --override-kv */
    const puna_reporter *reporter;
} puna_rewrite_options;

/* Opens a GGUF file of any architecture with all its shards, or a folder of a family that Puna runs. `out` must be
 * closed even after a failure. */
puna_status puna_rewrite_open(const char *path, const puna_rewrite_options *options, puna_rewrite *out,
                              puna_error *err);
void puna_rewrite_close(puna_rewrite *model);

/* Lists what has been claimed from a folder's source. The family was asked for F16, so what it claimed in F32 all the
 * same is what has to stay so. */
puna_status puna_rewrite_add_claims(puna_rewrite *model, puna_error *err);

/* Drops layers, and numbers the others anew. */
puna_status puna_rewrite_prune(puna_rewrite *model, const int32_t *layers, size_t count, puna_error *err);

/* A limit of zero is none. `max_bytes` counts the tensors alone, and one that exceeds it gets a shard of its own. */
typedef struct {
    uint64_t max_tensors, max_bytes;
    bool empty_first; /* the first shard holds only the keys */
} puna_shard_limits;

void puna_rewrite_split(puna_rewrite *model, puna_shard_limits limits);
/* Gives each tensor the shard that it came from. */
void puna_rewrite_keep_split(puna_rewrite *model);
