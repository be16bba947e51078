/* Reading a reply that may not be complete yet.
 *
 * Whoever looks past the end of an unfinished text sets `starved`, and the whole attempt is then void. So a result
 * that counts never depends on where the text was cut. */
#pragma once

#include "chat/format.h"
#include "chat/tools.h"

typedef struct {
    puna_str text;
    size_t at, furthest;
    bool is_final, starved;
    const puna_reply_format *format;
    const puna_chat_tools *tools;
    bool streams_calls;
    const puna_buf *output; /* or NULL */
    size_t settled;         /* the length of `output` when the scanner starved: more text cannot change that much */
} puna_scanner;

/* What the holes of patterns matched. A tool or a key that is set already must match again. */
typedef struct {
    const puna_chat_tool *tool;
    puna_str id, index, key, type;
} puna_holes;

enum { PUNA_SCAN_END = -1, PUNA_SCAN_MAX_DEPTH = 200 };

static inline int puna_scan_peek(puna_scanner *s) {
    s->furthest = PUNA_MAX(s->furthest, s->at);
    if (s->at < s->text.length) return (unsigned char)s->text.data[s->at];
    if (s->output && !s->starved) s->settled = s->output->length;
    s->starved |= !s->is_final;
    return PUNA_SCAN_END;
}

void puna_scan_blanks(puna_scanner *s);

/* Each steps over a match, and otherwise stays where it is. */
bool puna_scan_exactly(puna_scanner *s, puna_str text);
/* After any white space. */
bool puna_scan_char(puna_scanner *s, char c);
/* White space may differ from the pattern's, and any after the match is left. `holes` may be NULL if there are none. */
bool puna_scan_pattern(puna_scanner *s, puna_str pattern, puna_holes *holes);
bool puna_scan_marker(puna_scanner *s, const puna_marker *marker, puna_holes *holes);
/* The pattern, or as much of it as came before the end of the turn. */
bool puna_scan_closer(puna_scanner *s, puna_str pattern, puna_holes *holes);
/* The end of the text, after any white space and markers that end a turn. */
bool puna_scan_turn_end(puna_scanner *s);
