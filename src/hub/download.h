/* Brings files into the store. A blob gets its name only once its size and checksum are right. */
#pragma once

#include "hub/lookup.h"

/* Puts the chosen files in the snapshot, in their order. Refuses first if they cannot all fit on the disk. */
puna_status puna_download_chosen(puna_lookup *lookup);
