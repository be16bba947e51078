/* A folder's encoder of images or sound, on its way to an mmproj file. */
#pragma once

#include "convert/rewrite.h"

/* `out` has no tensors if the folder has no encoder that Puna runs. Matrices get `type` if it is one that such files
 * have, and otherwise keep theirs; it may be NULL. Close `out` even after a failure. */
puna_status puna_rewrite_open_projector(const char *folder, const puna_type_info *type, puna_rewrite *out,
                                        puna_error *err);
