/* More of base/terminal.h. */
#pragma once

#include "base/terminal.h"

/* Appends a line of standard input, with its ending. A console lends its own editing and history.
 * False at the end of input, and on Ctrl-C. */
bool puna_stdin_read_line(puna_buf *out);
