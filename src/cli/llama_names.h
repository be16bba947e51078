/* What Puna does when a link gives it the name of one of llama.cpp's programs. */
#pragma once

#include "cli/commands.h"

bool puna_is_llama_name(const char *path);
/* Fills `args` from all of the program's arguments. `*command` stays NULL if they ask for general help or the version.
 */
puna_status puna_read_as_llama(int argc, char **argv, puna_args *args, const puna_command **command, puna_error *err);
