/* Reads messages from the terminal, with line editing and history. */
#pragma once

#include "base/str.h"

typedef struct puna_editor puna_editor;

/* With `keep_history`, lines are saved for later runs in a file that only the user can read. */
puna_status puna_editor_create(bool keep_history, const puna_reporter *reporter, puna_editor **out, puna_error *err);
void puna_editor_free(puna_editor *editor);

/* Replaces `out` with a message in valid UTF-8, which has several lines if they were pasted or end in a backslash.
 * Ctrl-C gives an empty one. False at the end of input. */
bool puna_editor_read(puna_editor *editor, puna_buf *out);
