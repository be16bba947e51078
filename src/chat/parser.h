/* Splits a reply into reasoning, content and tool calls as it arrives. */
#pragma once

#include "chat/calls.h"

/* It only ever grows, by whole characters, so a stream sends what was added since it last looked.
 * However the text is cut into pieces, the outcome is the same. Calls are added whole, unless the parser
 * `streams_calls`: then the last may be open, and one that breaks stays, while its text becomes content. */
typedef struct {
    puna_buf reasoning, content;
    puna_chat_call *calls; /* each has an id */
    size_t n_calls;
} puna_chat_reply;

typedef enum {
    PUNA_REASONING_APART,  /* llama.cpp's "deepseek" and "auto" */
    PUNA_REASONING_INLINE, /* "none": it stays in the content, with its markers */
    PUNA_REASONING_BOTH    /* "deepseek-legacy" */
} puna_reasoning_format;

/* False if the name is none of llama.cpp's. */
bool puna_reasoning_format_named(puna_str name, puna_reasoning_format *out);

typedef enum { PUNA_PART_NONE, PUNA_PART_REASONING, PUNA_PART_CONTENT, PUNA_PART_CALLS } puna_reply_part;

/* Set the options and zero the rest. */
typedef struct {
    const puna_reply_format *format;
    const puna_chat_tools *tools; /* those that may be called; with none, a call is content */
    puna_reasoning_format reasoning_format;
    puna_reply_part part; /* what the prompt left open, and from then on what is being read */
    bool is_prefilled;    /* the prompt holds the start of that part */
    bool after_marker;    /* white space that comes next is no part of the text */
    bool short_ids, streams_calls;
    uint64_t id_seed;

    puna_chat_reply reply;

    puna_buf text, cut_character, blanks;
    size_t at, tried, wasted, calls_capacity;
    size_t broken_at; /* where the last broken call began, since the same text is tried again as content */
    bool has_started, failed;
} puna_chat_parser;

/* Sets `part` and `after_marker` from the end of a prompt that is not prefilled. */
void puna_chat_parser_follow(puna_chat_parser *parser, const puna_jinja_output *prompt);
/* Whether the template itself ended the prompt with the marker, but for white space. */
bool puna_prompt_ends_with(const puna_jinja_output *prompt, puna_str marker);

/* Any bytes will do; broken characters become U+FFFD. Fails only for lack of memory. */
puna_status puna_chat_parser_add(puna_chat_parser *parser, puna_str piece, bool is_last, puna_error *err);
void puna_chat_parser_clear(puna_chat_parser *parser);

/* Appends an id that depends only on `seed`. Short ones are the nine letters and digits that Mistral's templates want.
 */
void puna_chat_write_id(uint64_t seed, bool is_short, puna_buf *out);

/* An OpenAI assistant message; NULL for lack of memory. */
json_t *puna_chat_reply_message(const puna_chat_reply *reply);
