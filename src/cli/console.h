/* Results on standard output; messages and progress on standard error. No text from a model or a file can send
 * control codes to a terminal through these functions. */
#pragma once

#include <stdio.h>

#include "base/str.h"

typedef struct {
    int verbosity;
    bool is_terse;  /* leaves out routine messages, but not progress */
    FILE *log_file; /* or NULL */
    bool stdout_is_terminal, stderr_is_terminal;
    puna_reporter reporter; /* for the library, and for puna_log */
    struct {
        char what[128];
        uint64_t first_done, last_done;
        int64_t started_ns, shown_ns; /* shown_ns is 0 until the work has taken long enough to be worth a report */
        bool on_screen;
    } progress;
} puna_console;

/* The console must stay where it is afterwards. */
void puna_console_init(puna_console *console);
puna_status puna_console_open_log(puna_console *console, const char *path, puna_error *err);
void puna_console_close(puna_console *console);

void puna_console_error(puna_console *console, const puna_error *error);

/* A bar on a terminal, else a line now and then; nothing for work that is quick. `unit` is NULL for bytes. */
void puna_console_progress(puna_console *console, const char *what, uint64_t done, uint64_t total, const char *unit);
void puna_console_end_progress(puna_console *console);

/* To standard output, which a terminal gets with control codes made visible. */
void puna_console_write(puna_console *console, puna_str text);
/* To standard error, dimmed on a terminal, unless messages are turned off. */
void puna_console_write_aside(puna_console *console, puna_str text);
/* Fails if any write to standard output has. */
puna_status puna_console_flush(puna_error *err);
