/* The standard streams and the person at them. For the program: the library itself uses none of this. */
#pragma once

#include <stdio.h>

#include "base/str.h"

/* Gives a standard stream that is closed nothing to read and nowhere to write. Otherwise the next file that is
 * opened would take its place. */
void puna_streams_reserve(void);

bool puna_is_terminal(FILE *stream);
/* In columns; 80 if unknown. */
int puna_terminal_width(FILE *stream);

/* Waits until standard input has data or has ended. False if it is still silent after that long. */
bool puna_stdin_wait(int milliseconds);
/* True if an interactive shell started this process to the right of a `|`. A script's pipeline cannot be told. */
bool puna_is_in_typed_pipeline(void);
/* Appends standard input up to its end. More than `limit` bytes is PUNA_ERR_LIMIT. */
puna_status puna_stdin_read_all(size_t limit, puna_buf *out, puna_error *err);

/* From now on Ctrl-C does not end the process, but interrupts a read and is remembered. */
void puna_interrupt_catch(void);
/* Whether Ctrl-C was pressed since the last call. */
bool puna_interrupt_take(void);

void puna_sleep_seconds(int seconds);

/* The path of a file that is kept between runs, in a folder that only this user can read, which is made if need be.
 * For puna_free; NULL if there is no such place. */
char *puna_state_path(const char *name);
