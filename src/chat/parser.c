#include "chat/parser.h"

#include <xxhash.h>

enum {
    EAGER_BYTES = 256, /* beyond this, undecided text is read again only once it has grown by a fraction */
    FRACTION = 16,
    STREAMED_FRACTION = 128,
    FREE_WASTE = 1 << 20, /* bytes that failed calls may cover, beyond a multiple of the reply, before we stop trying */
    WASTE_PER_BYTE = 8
};

void puna_chat_write_id(uint64_t seed, bool is_short, puna_buf *out) {
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if (!is_short) puna_buf_add_text(out, "call_");
    for (uint64_t i = 0; i < (is_short ? 9 : 24); i++)
        puna_buf_add(out, &digits[XXH3_64bits_withSeed(&i, sizeof i, seed) % (sizeof digits - 1)], 1);
}

bool puna_reasoning_format_named(puna_str name, puna_reasoning_format *out) {
    static const struct {
        const char *name;
        puna_reasoning_format format;
    } formats[] = {{"auto", PUNA_REASONING_APART},
                   {"deepseek", PUNA_REASONING_APART},
                   {"none", PUNA_REASONING_INLINE},
                   {"deepseek-legacy", PUNA_REASONING_BOTH}};
    for (size_t i = 0; i < PUNA_COUNT(formats); i++) {
        if (!puna_str_is_nocase(name, formats[i].name)) continue;
        *out = formats[i].format;
        return true;
    }
    return false;
}

bool puna_prompt_ends_with(const puna_jinja_output *prompt, puna_str marker) {
    const puna_str text = puna_pattern_trim_end(puna_buf_str(&prompt->text));
    marker = puna_pattern_trim(marker);
    return marker.length > 0 && puna_pattern_ends(text, marker) &&
           !(prompt->origins[text.length - 1] & PUNA_JINJA_INPUT);
}

void puna_chat_parser_follow(puna_chat_parser *p, const puna_jinja_output *prompt) {
    p->part = puna_prompt_ends_with(prompt, p->format->reasoning_start) ? PUNA_PART_REASONING : PUNA_PART_NONE;
    p->after_marker = p->format->pads_start || puna_prompt_ends_with(prompt, p->format->reasoning_end);
}

/* ---- Text ---- */

static void add(puna_buf *out, puna_str text) { puna_buf_add(out, text.data, text.length); }

static bool keeps_inline(const puna_chat_parser *p) { return p->reasoning_format != PUNA_REASONING_APART; }

static void forget_blanks(puna_chat_parser *p) {
    if (p->blanks.length > 0) puna_buf_truncate(&p->blanks, 0);
}

/* White space waits in `blanks` until it is known not to touch a marker. Only a first line's indent survives one. */
static void add_text(puna_chat_parser *p, puna_buf *out, puna_str text) {
    puna_str blanks = puna_buf_str(&p->blanks);
    if (p->after_marker) {
        size_t start = blanks.length;
        while (start > 0 && blanks.data[start - 1] != '\n') start--;
        blanks = puna_pattern_tail(blanks, start > 0 && out == &p->reply.content ? start : SIZE_MAX);
        if (out->length > 0) puna_buf_add_text(out, "\n");
    }
    add(out, blanks);
    add(out, text);
    forget_blanks(p);
    p->after_marker = false;
}

/* Copies reasoning or one of its markers to the content. */
static void add_inline(puna_chat_parser *p, puna_str text) {
    if (!keeps_inline(p)) return;
    add(&p->reply.content, puna_buf_str(&p->blanks));
    add(&p->reply.content, text);
}

static void enter(puna_chat_parser *p, puna_reply_part part) {
    p->part = part;
    p->after_marker = true;
    forget_blanks(p);
}

/* ---- Steps. Each acts on what it finds, unless the scanner starved; true means that nothing else is to be tried. ----
 */

static puna_str scanned(const puna_chat_parser *p, const puna_scanner *s) {
    return puna_str_part(s->text, p->at, s->at);
}

static bool reasoning_marker(puna_chat_parser *p, puna_scanner *s, puna_str marker, puna_reply_part then) {
    if (marker.length == 0 || !puna_scan_pattern(s, marker, NULL) || s->starved) return s->starved;
    const bool is_reasoning = p->part == PUNA_PART_REASONING || then == PUNA_PART_REASONING;
    if (is_reasoning) add_inline(p, scanned(p, s));
    enter(p, then);
    if (is_reasoning && keeps_inline(p) && then == PUNA_PART_NONE) p->after_marker = false;
    return true;
}

static bool content_start(puna_chat_parser *p, puna_scanner *s) {
    if (!puna_scan_marker(s, &p->format->content_start, NULL) || s->starved) return s->starved;
    enter(p, PUNA_PART_CONTENT);
    return true;
}

static bool turn_end(puna_scanner *s) { return puna_scan_turn_end(s) || s->starved; }

static bool read_call(puna_chat_parser *p, puna_scanner *s, const puna_marker *opening, puna_chat_call *call) {
    *call = (puna_chat_call){0};
    if (!opening || p->tools->count == 0 || p->wasted > FREE_WASTE + WASTE_PER_BYTE * p->at) return false;
    const bool found = puna_chat_call_read(s, opening, call);
    p->failed |= call->arguments.failed;
    return found;
}

/* An open call is read again from its start, and replaced by the longer reading. */
static void add_call(puna_chat_parser *p, puna_chat_call *call) {
    puna_chat_reply *reply = &p->reply;
    if (reply->n_calls > 0 && reply->calls[reply->n_calls - 1].state == PUNA_CALL_OPEN)
        puna_chat_call_clear(&reply->calls[--reply->n_calls]);
    if (call->id.length == 0) puna_chat_write_id(p->id_seed + reply->n_calls, p->short_ids, &call->id);
    if (call->id.failed || !PUNA_RESERVE(reply->calls, p->calls_capacity, reply->n_calls + 1)) {
        p->failed = true;
        return;
    }
    reply->calls[reply->n_calls++] = *call;
    *call = (puna_chat_call){0};
}

static bool call_here(puna_chat_parser *p, puna_scanner *s, const puna_marker *opening) {
    puna_chat_call call;
    const bool found = read_call(p, s, opening, &call);
    if (found && !s->starved) {
        add_call(p, &call);
        enter(p, PUNA_PART_CALLS);
    } else if (p->streams_calls && call.began_at > p->broken_at) {
        call.state = s->starved ? PUNA_CALL_OPEN : PUNA_CALL_BROKEN;
        if (!s->starved) p->broken_at = call.began_at;
        add_call(p, &call);
    }
    puna_chat_call_clear(&call);
    return found || s->starved;
}

/* Models forget to close their reasoning before a call. A call that they only think about has more after it. */
static bool calls_end_reasoning(puna_chat_parser *p, puna_scanner *s) {
    const puna_call_format *format = &p->format->calls;
    puna_chat_call call = {0};
    bool found = false;
    while (!s->starved && read_call(p, s, found ? &format->next : puna_calls_after_text(format), &call)) {
        found = true;
        puna_chat_call_clear(&call);
    }
    puna_chat_call_clear(&call);
    found = found && puna_scan_closer(s, format->finish, NULL) && puna_scan_turn_end(s);
    s->at = p->at;
    return found && !s->starved ? call_here(p, s, puna_calls_after_text(format)) : s->starved;
}

/* Llama 3 may put a control token such as <|python_tag|> before a call that has no marker of its own. */
static bool first_call(puna_chat_parser *p, puna_scanner *s) {
    const puna_call_format *format = &p->format->calls;
    if (format->is_bare && p->tools->count > 0)
        puna_scan_pattern(s, puna_str_of("<|" PUNA_HOLE_TYPE "|>"), &(puna_holes){0});
    if (call_here(p, s, &format->open)) return true;
    s->at = p->at;
    return false;
}

static void step_between_parts(puna_chat_parser *p, puna_scanner *s) {
    const puna_reply_format *format = p->format;
    if (reasoning_marker(p, s, format->reasoning_start, PUNA_PART_REASONING) ||
        reasoning_marker(p, s, format->reasoning_end, PUNA_PART_NONE) || content_start(p, s) || first_call(p, s))
        return;
    p->part = PUNA_PART_CONTENT;
}

static void step_in_reasoning(puna_chat_parser *p, puna_scanner *s) {
    const puna_reply_format *format = p->format;
    if (reasoning_marker(p, s, format->reasoning_end, PUNA_PART_NONE) || calls_end_reasoning(p, s) || turn_end(s))
        return;
    const bool may_repeat_start = p->after_marker && p->reply.reasoning.length == 0;
    if (may_repeat_start && (puna_scan_pattern(s, format->reasoning_start, NULL) || s->starved)) return;
    s->at += puna_utf8_width(s->text.data[s->at]);
    add_inline(p, scanned(p, s));
    if (p->reasoning_format != PUNA_REASONING_INLINE) add_text(p, &p->reply.reasoning, scanned(p, s));
    forget_blanks(p);
    p->after_marker = false;
}

/* Where content has a marker of its own, a reply is a series of messages that all end alike. */
static void step_in_content(puna_chat_parser *p, puna_scanner *s) {
    const puna_reply_format *format = p->format;
    if (call_here(p, s, puna_calls_after_text(&format->calls)) || turn_end(s) ||
        (format->content_start.count > 0 && reasoning_marker(p, s, format->reasoning_end, PUNA_PART_NONE)))
        return;
    s->at += puna_utf8_width(s->text.data[s->at]);
    add_text(p, &p->reply.content, scanned(p, s));
}

static void step_after_call(puna_chat_parser *p, puna_scanner *s) {
    if (call_here(p, s, &p->format->calls.next)) return;
    puna_scan_closer(s, p->format->calls.finish, NULL);
    if (!s->starved) p->part = PUNA_PART_NONE;
}

/* False if more text is needed. */
static bool step(puna_chat_parser *p, bool is_final) {
    static void (*const steps[])(puna_chat_parser *, puna_scanner *) = {[PUNA_PART_NONE] = step_between_parts,
                                                                        [PUNA_PART_REASONING] = step_in_reasoning,
                                                                        [PUNA_PART_CONTENT] = step_in_content,
                                                                        [PUNA_PART_CALLS] = step_after_call};
    if (puna_is_blank(p->text.data[p->at])) {
        puna_buf_add(&p->blanks, &p->text.data[p->at++], 1);
        return true;
    }
    puna_scanner s = {.text = puna_buf_str(&p->text),
                      .at = p->at,
                      .furthest = p->at,
                      .is_final = is_final,
                      .format = p->format,
                      .tools = p->tools,
                      .streams_calls = p->streams_calls};
    steps[p->part](p, &s);
    if (s.starved) return false;
    p->wasted += s.furthest > s.at ? s.furthest - s.at : 0;
    p->at = s.at;
    return true;
}

static void start(puna_chat_parser *p) {
    p->has_started = true;
    if (p->part != PUNA_PART_REASONING || p->is_prefilled) return;
    add_inline(p, puna_pattern_trim_start(p->format->reasoning_start));
    p->after_marker = true;
}

static void finish(puna_chat_parser *p) {
    if (p->part == PUNA_PART_REASONING) {
        add_inline(p, puna_str_of(""));
    } else if (!p->after_marker && !p->format->pads_end) {
        add(&p->reply.content, puna_buf_str(&p->blanks));
    }
    forget_blanks(p);
}

static void append_whole_characters(puna_chat_parser *p, puna_str piece, bool is_last) {
    puna_buf joined = p->cut_character;
    add(&joined, piece);
    const size_t left = puna_utf8_repair(puna_buf_str(&joined), !is_last, &p->text);
    p->cut_character = (puna_buf){0};
    if (left > 0) puna_buf_add(&p->cut_character, joined.data + joined.length - left, left);
    p->failed |= joined.failed || p->cut_character.failed || p->text.failed;
    puna_buf_free(&joined);
}

puna_status puna_chat_parser_add(puna_chat_parser *p, puna_str piece, bool is_last, puna_error *err) {
    if (!p->has_started) start(p);
    append_whole_characters(p, piece, is_last);
    const size_t undecided = p->text.length - p->at;
    if (is_last || undecided <= EAGER_BYTES ||
        undecided >= p->tried + p->tried / (p->streams_calls ? STREAMED_FRACTION : FRACTION)) {
        while (!p->failed && p->at < p->text.length && step(p, is_last)) continue;
        p->tried = p->text.length - p->at;
    }
    if (is_last) finish(p);
    p->failed |= p->blanks.failed || p->reply.reasoning.failed || p->reply.content.failed;
    return p->failed ? puna_fail_memory(err) : PUNA_OK;
}

void puna_chat_parser_clear(puna_chat_parser *p) {
    for (size_t i = 0; i < p->reply.n_calls; i++) puna_chat_call_clear(&p->reply.calls[i]);
    puna_free(p->reply.calls);
    puna_buf *const buffers[] = {&p->reply.reasoning, &p->reply.content, &p->text, &p->cut_character, &p->blanks};
    for (size_t i = 0; i < PUNA_COUNT(buffers); i++) puna_buf_free(buffers[i]);
    *p = (puna_chat_parser){0};
}

static json_t *json_of(const puna_buf *text) { return json_stringn(puna_buf_str(text).data, text->length); }

static json_t *calls_of(const puna_chat_reply *reply) {
    json_t *calls = json_array();
    for (size_t i = 0; calls && i < reply->n_calls; i++) {
        const puna_chat_call *call = &reply->calls[i];
        json_t *item =
            json_pack("{s:o, s:s, s:{s:s%, s:o}}", "id", json_of(&call->id), "type", "function", "function", "name",
                      call->tool->name.data, call->tool->name.length, "arguments", json_of(&call->arguments));
        if (json_array_append_new(calls, item) == 0) continue;
        json_decref(calls);
        return NULL;
    }
    return calls;
}

json_t *puna_chat_reply_message(const puna_chat_reply *reply) {
    json_t *message = json_pack("{s:s, s:o}", "role", "assistant", "content", json_of(&reply->content));
    if ((reply->reasoning.length == 0 ||
         json_object_set_new(message, "reasoning_content", json_of(&reply->reasoning)) == 0) &&
        (reply->n_calls == 0 || json_object_set_new(message, "tool_calls", calls_of(reply)) == 0))
        return message;
    json_decref(message);
    return NULL;
}
