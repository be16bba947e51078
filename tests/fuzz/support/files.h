/* Turns a fuzzer's input into files, for the parsers that take a path. */
#pragma once

#include "base/alloc.h"
#include "base/str.h"

/* Gives the input up to its next "\n--next--\n", and moves past both. */
puna_str fuzz_next_part(puna_str *input);

/* Writes one part for each name, and returns the temporary folder that holds them. An empty part leaves no file. */
const char *fuzz_write_files(puna_str input, const char *const *names, size_t count);

/* Valid until the next call. */
const char *fuzz_path_of(const char *name);
