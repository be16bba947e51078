/* Text files that go before the next message of a chat. */
#pragma once

#include "base/str.h"

/* `name` is as a person types it or drops it on a terminal: it may be in quotes or start with ~/. For puna_free. */
char *puna_typed_path(puna_str name);

/* Appends the file with such a name, under a line that gives it. */
puna_status puna_attach_file(puna_str name, const puna_reporter *reporter, puna_buf *out, puna_error *err);

/* The same for every text file that matches. `**` matches any number of folders; no wildcard matches a hidden name.
 * After a failure nothing was added. */
puna_status puna_attach_matches(puna_str pattern, const puna_reporter *reporter, puna_buf *out, puna_error *err);
