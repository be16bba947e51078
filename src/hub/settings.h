/* What the request and the environment say. */
#pragma once

#include "hub/lookup.h"

/* Sets the repository, tag, file and cache. */
puna_status puna_settings_read(puna_lookup *lookup, const puna_hub_request *request);
/* Sets only the cache. */
puna_status puna_settings_read_cache(puna_lookup *lookup);
bool puna_settings_offline(const puna_hub_request *request);
/* Sets the endpoint and the token. */
puna_status puna_settings_read_network(puna_lookup *lookup, const puna_hub_request *request);
