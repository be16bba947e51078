/* Reads messages from standard input, with line editing and history at a terminal. */
#pragma once

#include "cli/args.h"

typedef struct puna_editor puna_editor;

/* Typed lines are saved for later runs, in a file that only the user can read. */
puna_status puna_editor_create(const puna_args *args, puna_editor **out, puna_error *err);
void puna_editor_free(puna_editor *editor);

/* Replaces `out` with a message in valid UTF-8, which may have several lines.
 * Ctrl-C gives an empty one. False at the end of input. */
bool puna_editor_read(puna_editor *editor, puna_buf *out);
