/* The fingerprints that say whether saved pages are this engine's. docs/cache-files.md defines them. */
#pragma once

#include "base/fingerprint.h"
#include "engine/layout.h"

/* Raise it with any change to what a back end or a family puts in a page, or to a page's canonical form. Saved pages
 * are then computed again. */
enum { PUNA_NUMERICS_VERSION = 1 };

/* Of the tensors' names and bytes, however they are shared among files. It reads them all, and is safe from any thread.
 */
puna_status puna_identify_weights(const puna_network *network, puna_fingerprint *out, puna_error *err);

typedef struct {
    puna_fingerprint whole;   /* differs for any other files, and after any change to these */
    puna_fingerprint content; /* the same, but for renaming, removing and the like */
} puna_files_stamp;

/* Reads next to nothing. */
puna_status puna_identify_files(const puna_network *network, puna_files_stamp *out, puna_error *err);

/* Of all but the weights and adapters that decides what a page holds. */
puna_fingerprint puna_identify_arithmetic(const puna_network *network, const puna_layout *layout);
