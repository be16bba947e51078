#pragma once

#include "base/str.h"

/* Appends the bytes that `text` spells up to its first '='. False if it has a character outside the alphabet. */
bool puna_base64_decode(puna_str text, puna_buf *out);
/* The same, but it passes over white space, and takes the alphabet for URLs too. */
bool puna_base64_decode_loosely(puna_str text, puna_buf *out);
void puna_base64_encode(puna_str bytes, puna_buf *out);
