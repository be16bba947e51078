/* Values as models write them (JSON, Python, or with a quote of their own), turned into JSON text.
 * Numbers keep their digits. */
#pragma once

#include "chat/scanner.h"

/* Appends the value after any white space, and returns its PUNA_TYPE. After a failure, which is zero, the position
 * means nothing, and `json` has as much as was read. */
unsigned puna_literal_read(puna_scanner *s, puna_buf *json);
/* A quoted string, or for a key a bare word too. Appends its text. */
bool puna_literal_read_string(puna_scanner *s, puna_buf *text);
bool puna_literal_read_key(puna_scanner *s, puna_buf *text);

void puna_literal_write_string(puna_buf *json, puna_str text);
/* Without the quotes. */
void puna_literal_write_escaped(puna_buf *json, puna_str text);
