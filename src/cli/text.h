/* Text as people type and save it. */
#pragma once

#include "base/str.h"

/* Appends the exact bytes of a file, or of standard input for "-", up to a limit that no context reaches. */
puna_status puna_text_read_bytes(const char *path, puna_buf *out, puna_error *err);

/* Appends a text file as plain UTF-8: UTF-16 is converted; a byte order mark, the CR of CRLF and the last line's end
 * are dropped. A binary file is refused. */
puna_status puna_text_read(const char *path, const puna_reporter *reporter, puna_buf *out, puna_error *err);

/* Fails unless a file's text can be a chat template. Otherwise it would be taken for the name of one. */
puna_status puna_text_check_jinja(const char *path, const puna_buf *text, puna_error *err);

/* Appends `text` with U+FFFD for each byte that is not UTF-8, and a warning about `name` if there is one. */
void puna_text_add_valid(puna_buf *out, puna_str text, const char *name, const puna_reporter *reporter);

/* Expands \n, \r, \t, \', \", \\ and \xNN in place. Any other backslash stays. */
void puna_text_expand_escapes(puna_buf *text);
