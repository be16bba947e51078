/* Keeps compiled GPU kernels between runs, in puna/kernels of the user's cache folder. Nothing here can fail: at worst
 * a kernel is compiled again. */
#pragma once

#include "base/str.h"

/* Leaves `out` empty unless the file is whole, since drivers trust what they are given. */
void puna_kernel_cache_read(const char *name, puna_buf *out);
void puna_kernel_cache_write(const char *name, puna_str bytes);
