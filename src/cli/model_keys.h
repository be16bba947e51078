/* The flags that override a model's keys: --override-kv, --rope-* and --yarn-*. */
#pragma once

#include "cli/args.h"
#include "format/key_override.h"

/* The result lies in the arena of `args`. */
puna_status puna_model_keys_read(const puna_args *args, puna_key_overrides *out, puna_error *err);
