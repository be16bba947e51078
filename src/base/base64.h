#pragma once

#include "base/str.h"

/* Appends the bytes that `text` spells up to its first '='. False if it has a character outside the alphabet. */
bool puna_base64_decode(puna_str text, puna_buf *out);
