#pragma once

#include "convert/mix.h"
#include "convert/rewrite.h"

/* Gives the tensors the types of a mix, and records it in the keys. Here `options.bytes` is for the whole file.
 * `importance`, which may be empty, gains guesses for what it lacks, and is then for the writer too. */
puna_status puna_rewrite_retype(puna_rewrite *model, puna_mix_options options, puna_importance *importance,
                                puna_error *err);

/* Records the types as they are, for a folder that keeps its own. */
puna_status puna_rewrite_keep_types(puna_rewrite *model, puna_error *err);
