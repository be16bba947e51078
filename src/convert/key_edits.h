#pragma once

#include "format/key_override.h"

/* Sets keys in the types that llama.cpp insists on: a number keeps the type of the one that it replaces, and a new one
 * takes 32 bits if it fits. */
puna_status puna_keys_edit(puna_metadata *keys, puna_key_overrides edits, puna_error *err);
