/* Reads the option structs of callers built against an older or a newer header. */
#pragma once

#include "base/error.h"

/* Lays `given`, which may be NULL, over `options`, which holds the defaults. Both start with their size. Fields that
 * the caller does not know keep their defaults; fields that this build does not know must be zero. */
puna_status puna_options_read(void *options, const void *given, const char *type_name, puna_error *err);
