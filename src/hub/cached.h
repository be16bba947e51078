/* What a model takes in the cache, and giving that back. Names are those of puna_hub_list_cached. */
#pragma once

#include "base/error.h"

puna_status puna_hub_measure(const char *name, uint64_t *bytes, puna_error *err);

/* A name without a tag stands for the whole repository. Content that another model shares stays. */
puna_status puna_hub_remove(const char *name, puna_error *err);
