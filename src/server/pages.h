/* The files that are served beside the routes: the embedded web page, or those of --path. */
#pragma once

#include "server/state.h"

/* `path` starts with a slash, and is as the client spelled it. Leaves the reply in the exchange if there is such a
 * file. */
bool puna_pages_find(puna_exchange *x, const char *path);
