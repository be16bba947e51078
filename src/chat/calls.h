/* One tool call, to and from a model's own notation. */
#pragma once

#include "chat/scanner.h"

/* Zeroed is empty. */
typedef struct {
    const puna_chat_tool *tool;
    puna_buf id;        /* empty if the model gave none */
    puna_buf arguments; /* a JSON object */
} puna_chat_call;

/* Reads a call that opens with `opening`, through its closing marker. On failure the position is kept and `out` is
 * empty, except that `arguments.failed` tells of a lack of memory. */
bool puna_chat_call_read(puna_scanner *s, const puna_marker *opening, puna_chat_call *out);
void puna_chat_call_clear(puna_chat_call *call);

/* Appends OpenAI "tool_calls", whose arguments are objects, as the model would write them. The format's markers are
 * set off as the template's own text. */
void puna_chat_calls_write(const puna_call_format *format, const json_t *calls, puna_buf *out);

/* Appends a value as the `tojson` filter writes it. */
void puna_chat_write_json(const json_t *value, puna_buf *out);
