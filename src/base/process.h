/* Further copies of this program. For the program: the library itself uses none of this. */
#pragma once

#include "base/str.h"

typedef struct puna_process puna_process;

/* Runs this program with one argument, which holds no space or quote. Its standard input and output are pipes to the
 * caller, so its input ends when the caller does, however that happens. Start all processes from one thread. */
puna_status puna_process_start(const char *argument, puna_process **out, puna_error *err);
int64_t puna_process_id(const puna_process *process);

/* False if its input is closed. Needs puna_prepare_to_serve. */
bool puna_process_write(puna_process *process, puna_str bytes);
void puna_process_end_input(puna_process *process);
/* Does nothing to one that has ended. */
void puna_process_kill(puna_process *process);

/* These two wait, and may be left to another thread. The first gives 0 at the end of the output. The second gives the
 * exit code, or minus the number of a signal. */
size_t puna_process_read(puna_process *process, void *into, size_t capacity);
int puna_process_wait(puna_process *process);

/* Kills it if it still runs. */
void puna_process_free(puna_process *process);

/* Sends this process SIGTERM, from any thread. */
void puna_process_stop_self(void);
