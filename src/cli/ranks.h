/* Commands under an MPI launcher. */
#pragma once

#include "cli/commands.h"
#include "split/options.h"

/* Runs the command. If it runs a model and a launcher has started several ranks, only the first does; the others lend
 * it their devices. */
puna_status puna_run_command(const puna_command *command, const puna_args *args, puna_error *err);

puna_split_options puna_split_options_of(const puna_args *args);
