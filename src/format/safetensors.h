/* Reads the tensor tables of a Hugging Face folder. */
#pragma once

#include "format/catalog.h"

/* From model.safetensors, or else from the shards that model.safetensors.index.json names. */
puna_status puna_safetensors_read(const char *folder, puna_catalog *catalog, puna_error *err);
/* Adds those of one file. A `stem` replaces each name up to its last dot. */
puna_status puna_safetensors_add(const char *path, const char *stem, puna_catalog *catalog, puna_error *err);
