#pragma once

#include "base/error.h"

/* Reads "4.5G", "700MB" or "2GiB", in any case. K, M, G and T count in thousands, and with an `i` in 1024s. */
puna_status puna_size_parse(const char *text, uint64_t *bytes, puna_error *err);
