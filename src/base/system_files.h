/* Reads the small text files in which Linux describes the machine, under /proc and /sys. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PUNA_SYSTEM_LINE = 512 };

/* The rest of the file's first line that starts with `prefix`. */
bool puna_system_line(const char *folder, const char *name, const char *prefix, char rest[PUNA_SYSTEM_LINE]);
/* `otherwise` also stands for "max" and -1, which mean no limit. */
uint64_t puna_system_number(const char *folder, const char *name, const char *prefix, uint64_t otherwise);
