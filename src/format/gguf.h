/* Reads GGUF versions 2 and 3, whole or in shards. */
#pragma once

#include "format/catalog.h"
#include "format/metadata.h"

#define PUNA_SPLIT_INDEX_KEY "split.no"
#define PUNA_SPLIT_COUNT_KEY "split.count"
#define PUNA_SPLIT_TENSORS_KEY "split.tensors.count"

/* Of tensors, unless the key general.alignment gives another. */
enum { PUNA_GGUF_ALIGNMENT = 32 };

puna_status puna_gguf_alignment(const puna_metadata *m, uint64_t *out, puna_error *err);

/* `path` may be any shard. A file with no tensors (a vocabulary) is valid. The metadata and the catalog start empty,
 * and need freeing even after a failure. The metadata's strings lie in the catalog's files. */
puna_status puna_gguf_read(const char *path, puna_metadata *metadata, puna_catalog *catalog, puna_error *err);

/* The same, for a caller that wants only the metadata. */
typedef struct puna_gguf puna_gguf;

puna_status puna_gguf_open(const char *path, puna_gguf **out, puna_error *err);
puna_metadata *puna_gguf_metadata(puna_gguf *gguf);
void puna_gguf_close(puna_gguf *gguf);
