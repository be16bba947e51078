/* The hub cache on disk:
 *   FOLDER/blobs/ID                 a file's content
 *   FOLDER/snapshots/COMMIT/PATH    a link to its blob
 *   FOLDER/refs/main                the newest commit
 *   .locks/FOLDER/ID.lock           held while the blob is downloaded */
#pragma once

#include "hub/lookup.h"

/* Repository names ignore case, so this takes over the spelling of a folder that exists. */
void puna_store_find_folder(puna_lookup *lookup);

const char *puna_store_blob(puna_lookup *lookup, const puna_hub_file *file);
const char *puna_store_partial(puna_lookup *lookup, const puna_hub_file *file);
const char *puna_store_lock(puna_lookup *lookup, const puna_hub_file *file);
/* In the snapshot of the lookup's commit, which NULL stands for. */
const char *puna_store_path(puna_lookup *lookup, const char *path);

/* Whether the content is there, in a blob or in the snapshot itself. */
bool puna_store_has(puna_lookup *lookup, const puna_hub_file *file);
/* Makes a file that the store has appear in the snapshot. */
puna_status puna_store_publish(puna_lookup *lookup, const puna_hub_file *file);
/* Records the lookup's commit as the newest. */
void puna_store_set_main(puna_lookup *lookup);

/* Fills the lookup's files from each snapshot in turn, the newest first, until `attempt` is true. */
bool puna_store_search(puna_lookup *lookup, bool (*attempt)(puna_lookup *lookup, void *user), void *user);
