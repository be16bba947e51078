/* Safetensors weights whose scales lie in tensors of their own: FP8 and MXFP4. */
#pragma once

#include "base/json.h"
#include "format/catalog.h"

/* Whether its dtype is U8 or I8, which mean something only beside scales. */
bool puna_stored_is_bytes(const puna_stored *tensor);

/* Joins each such weight with its scales, which then count as claimed, as do the scales of activations. */
puna_status puna_scaled_join(puna_catalog *catalog, puna_error *err);

/* Fails unless config.json's "quantization_config", which may be NULL, names a scheme that is read. */
puna_status puna_scaled_check_config(const json_t *scheme, puna_error *err);
