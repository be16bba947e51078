/* Asks the hub which files a repository has, and what they are. */
#pragma once

#include "hub/lookup.h"

/* Fills the lookup's files from the first API that answers. If none does, they are left to be guessed. */
puna_status puna_remote_list(puna_lookup *lookup);

/* The file with its id and size, and with the commit known. *out is NULL if the repository has no such file. */
puna_status puna_remote_describe(puna_lookup *lookup, const char *path, puna_hub_file **out);

const char *puna_remote_url(puna_lookup *lookup, const char *path);

/* Words a reply that is an HTTP error. `path` is NULL for the repository as a whole. */
puna_status puna_remote_fail(puna_lookup *lookup, const puna_http_reply *reply, const char *path);
