/* One tool call, to and from a model's own notation. */
#pragma once

#include "chat/scanner.h"

typedef enum {
    PUNA_CALL_COMPLETE,
    PUNA_CALL_OPEN,  /* its arguments are still growing */
    PUNA_CALL_BROKEN /* it was open, and then cut short or malformed; its arguments lack their closing brace */
} puna_call_state;

/* Zeroed is empty. */
typedef struct {
    const puna_chat_tool *tool;
    puna_buf id;        /* empty if the model gave none */
    puna_buf arguments; /* a JSON object */
    puna_call_state state;
    size_t began_at; /* where the arguments start in the reply, if the tool was certain by then; otherwise zero */
} puna_chat_call;

/* Reads a call that opens with `opening`, through its closing marker. On failure the position is kept. If the call
 * had begun, and the scanner starved or failed, `out` has the start of the arguments that no further text can change.
 * `arguments.failed` tells of a lack of memory. `out` must always be cleared. */
bool puna_chat_call_read(puna_scanner *s, const puna_marker *opening, puna_chat_call *out);
void puna_chat_call_clear(puna_chat_call *call);

/* Appends OpenAI "tool_calls", whose arguments are objects, as the model would write them. The format's markers are
 * set off as the template's own text. */
void puna_chat_calls_write(const puna_call_format *format, const json_t *calls, puna_buf *out);

/* Appends a value as the `tojson` filter writes it. */
void puna_chat_write_json(const json_t *value, puna_buf *out);
