/* Reads GGUF versions 2 and 3, whole or in shards. */
#pragma once

#include "format/metadata.h"

typedef struct puna_gguf puna_gguf;

/* `path` may be any shard. A file with no tensors (a vocabulary) is valid. */
puna_status puna_gguf_open(const char *path, puna_gguf **out, puna_error *err);
const puna_metadata *puna_gguf_metadata(const puna_gguf *gguf);
void puna_gguf_close(puna_gguf *gguf);
