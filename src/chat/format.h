/* How a model writes its replies, and which conversations its template can take. Both are found by probing. */
#pragma once

#include "base/alloc.h"
#include "chat/pattern.h"
#include "jinja/jinja.h"

typedef enum {
    PUNA_CALLS_OBJECT, /* {"name": "f", "arguments": {"a": 1}} */
    PUNA_CALLS_JSON,   /* <function=f>{"a": 1}</function> */
    PUNA_CALLS_TAGGED, /* <function=f><parameter=a>1</parameter></function>: strings have no quotes */
    PUNA_CALLS_LITERAL /* f(a=1, b='x') */
} puna_call_form;

/* The parameters of the last two forms: start, value, end, and a separator before the next. */
typedef struct {
    puna_str start, end, separator;
    puna_str string_type, other_type; /* what fills the type hole of `start` */
    puna_str quote;                   /* around a literal string */
    puna_str inner_quote;             /* around a string in a list or an object */
    puna_str item_key;                /* if lists and objects are parameters again: the key of a list's items */
    bool escapes;                     /* backslashes escape in a literal string */
    bool has_cdata, sorted;
} puna_parameter_format;

/* Calls are written as: open, body, close; then next, body, close for each further one; then finish. */
typedef struct {
    puna_call_form form;
    puna_marker open;
    puna_marker next; /* empty if a reply has one call at most */
    puna_str close, finish;
    bool finish_is_optional;
    puna_str end;        /* of the turn */
    bool is_bare;        /* `open` could start any text, so it counts only at the start of a reply */
    bool id_is_numbered; /* a call's id is "functions.NAME:INDEX" */

    /* PUNA_CALLS_OBJECT. With no `name_key`, the name is the key of the arguments. */
    puna_str name_key, arguments_key, id_key;
    puna_str object_start, object_end; /* before and after the arguments */

    puna_parameter_format parameter;
} puna_call_format;

typedef struct {
    const char *origin;                      /* in words */
    puna_str reasoning_start, reasoning_end; /* empty if the model does not reason */
    puna_marker content_start;
    puna_marker ends;          /* of a turn */
    bool pads_start, pads_end; /* white space there is the template's, and no part of the content */
    puna_call_format calls;
} puna_reply_format;

/* A template variable that turns reasoning on or off, with its two values as JSON. */
typedef struct {
    const char *name, *on, *off;
} puna_reasoning_switch;

/* Stands for a member's name where a template takes reasoning as a part of the content. */
#define PUNA_REASONING_PART "a content part"

typedef struct {
    bool takes_system, takes_late_system, takes_developer;
    bool takes_parts, needs_parts;
    bool needs_tool_list;    /* `tools` may not be none */
    bool needs_functions;    /* it wants the tools as text in `functions`, and the date in `datetime` */
    bool needs_descriptions; /* of every tool, and its parameters */
    bool needs_parameter_descriptions;
    bool lists_tools, renders_calls, renders_parallel_calls, renders_results;
    bool needs_text_arguments, needs_null_content, needs_short_ids;
    bool refuses_reasoning_with_text; /* in a message with calls */
    bool preserves_reasoning;
    const char *reasoning_key;           /* where a message holds its reasoning, or NULL */
    const puna_reasoning_switch *toggle; /* or NULL */
} puna_template_traits;

/* Zeroed is empty. */
typedef struct {
    const puna_jinja *jinja;
    puna_template_traits traits;
    puna_reply_format reply;
    puna_arena memory;
} puna_chat_format;

/* Borrows both. Fails only for lack of memory: a template that refuses every probe gets plain replies and the generic
 * calls. */
puna_status puna_chat_format_derive(const puna_jinja *jinja, const json_t *defaults, puna_chat_format *out,
                                    puna_error *err);
void puna_chat_format_clear(puna_chat_format *format);

/* Appends lines for people. */
void puna_chat_format_explain(const puna_chat_format *format, puna_buf *out);

/* How calls may open after text; NULL if they cannot. */
static inline const puna_marker *puna_calls_after_text(const puna_call_format *calls) {
    if (!calls->is_bare) return &calls->open;
    const puna_str next = puna_pattern_trim(calls->next.items[0]);
    return next.length > 2 && next.data[0] != ',' && !puna_is_hole(next.data[0]) ? &calls->next : NULL;
}
