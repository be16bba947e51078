#include <string.h>

#include "chat/rule_writer.h"

typedef struct {
    const puna_reply_rules *rules;
    puna_rule_writer writer;
    int first_arguments; /* each tool has a rule, from this one on */
    puna_arena memory;
    puna_str *triggers;
    size_t n_triggers, triggers_capacity;
} reply_writer;

/* ---- Triggers: text that commits the model to a call ---- */

static bool begins_any(const puna_marker *marker, puna_str text) {
    for (size_t i = 0; i < marker->count; i++)
        if (puna_pattern_starts(puna_pattern_trim_start(marker->items[i]), text)) return true;
    return false;
}

static bool begins_other_marker(const puna_reply_format *format, puna_str text) {
    return begins_any(&format->content_start, text) || begins_any(&format->ends, text) ||
           begins_any(&(puna_marker){2, {format->reasoning_start, format->reasoning_end}}, text);
}

static void add_trigger(reply_writer *r, puna_str start, puna_str name) {
    char *text = puna_arena_alloc(&r->memory, start.length + name.length + 1, 1);
    if (!text || !PUNA_RESERVE(r->triggers, r->triggers_capacity, r->n_triggers + 1)) {
        r->writer.gbnf.failed = true;
        return;
    }
    memcpy(text, start.data, start.length);
    memcpy(text + start.length, name.data, name.length);
    for (size_t i = 0; name.length == 0 && i < r->n_triggers; i++)
        if (puna_str_is(r->triggers[i], text)) return;
    r->triggers[r->n_triggers++] = puna_str_of(text);
}

/* The first tag that means nothing else. Without one it takes the text up to the name, or even the name. */
static void find_triggers(reply_writer *r, puna_str opening) {
    const puna_reply_format *format = r->rules->format;
    puna_buf whole = {0};
    puna_buf_add(&whole, opening.data, opening.length);
    puna_buf_add(&whole, format->calls.object_start.data, format->calls.object_start.length);
    const puna_str pattern = puna_pattern_trim_start(puna_buf_str(&whole));
    size_t fixed = 0, length = 0;
    while (fixed < pattern.length && !puna_is_hole(pattern.data[fixed])) fixed++;
    bool is_clear = false;
    while (!is_clear && length < fixed) {
        const puna_str word = puna_pattern_first_word(puna_str_part(pattern, length, fixed));
        length += word.length;
        is_clear = (puna_pattern_is_tag(word) || (length == fixed && !format->calls.is_bare)) &&
                   !begins_other_marker(format, puna_pattern_head(pattern, length));
    }
    const bool is_before_name = fixed < pattern.length && pattern.data[fixed] == PUNA_HOLE_NAME[0];
    if (is_clear || (!is_before_name && length > 0))
        add_trigger(r, puna_pattern_head(pattern, length), puna_str_of(""));
    for (size_t i = 0; !is_clear && is_before_name && i < r->rules->tools.count; i++)
        add_trigger(r, puna_pattern_head(pattern, length), r->rules->tools.items[i].name);
    r->writer.gbnf.failed |= whole.failed;
    puna_buf_free(&whole);
}

static void find_all_triggers(reply_writer *r, const puna_marker *opening) {
    r->n_triggers = 0;
    for (size_t i = 0; opening && i < opening->count && r->rules->tools.count > 0; i++)
        find_triggers(r, opening->items[i]);
}

/* ---- Calls ---- */

static void add_marker(puna_buf *body, const puna_marker *marker, const puna_holes *holes) {
    for (size_t i = 0; i < marker->count; i++) {
        puna_buf_add_text(body, i == 0 ? " (\"\"" : " | \"\"");
        puna_rule_pattern(body, puna_pattern_trim_start(marker->items[i]), holes, true);
    }
    if (marker->count > 0) puna_buf_add_text(body, ")");
}

static bool may_call(const puna_reply_rules *rules, size_t tool) {
    return rules->choice != PUNA_TOOLS_NONE && (!rules->only || rules->only == &rules->tools.items[tool]);
}

static void define_arguments(reply_writer *r) {
    puna_rule_writer *w = &r->writer;
    r->first_arguments = w->n_rules;
    w->n_rules += (int)r->rules->tools.count;
    for (size_t i = 0; i < r->rules->tools.count; i++) {
        const puna_holes holes = {.tool = &r->rules->tools.items[i]};
        puna_buf body = {0};
        if (!may_call(r->rules, i)) continue;
        puna_rule_pattern(&body, w->format->object_start, &holes, true);
        puna_rule_arguments(w, &body, holes.tool);
        puna_rule_pattern(&body, w->format->object_end, &holes, true);
        puna_rule_pattern(&body, w->format->close, &holes, true);
        puna_rule_define(w, r->first_arguments + (int)i, &body);
    }
}

static void add_call(reply_writer *r, puna_buf *body, const puna_marker *opening) {
    const char *joint = " (";
    for (size_t i = 0; i < r->rules->tools.count; i++) {
        if (!may_call(r->rules, i)) continue;
        puna_buf_add_text(body, joint);
        joint = " |";
        add_marker(body, opening, &(puna_holes){.tool = &r->rules->tools.items[i]});
        puna_buf_printf(body, " r%d", r->first_arguments + (int)i);
    }
    puna_buf_add_text(body, ")");
}

/* The end of a turn may hold more than the token that stops it. */
static void add_optional_end(puna_buf *body, puna_str end) {
    puna_buf_add_text(body, " gap (\"\"");
    puna_rule_pattern(body, end, &(puna_holes){0}, true);
    puna_buf_add_text(body, ")?");
}

static void add_calls(reply_writer *r, puna_buf *body, const puna_marker *opening) {
    const puna_call_format *format = r->writer.format;
    add_call(r, body, opening);
    if (r->rules->parallel && format->next.count > 0) {
        puna_buf_add_text(body, " (gap");
        add_call(r, body, &format->next);
        puna_buf_add_text(body, ")*");
    }
    puna_buf_add_text(body, " (\"\"");
    puna_rule_pattern(body, format->finish, &(puna_holes){0}, true);
    puna_buf_add_text(body, format->finish_is_optional ? ")?" : ")");
    add_optional_end(body, format->end);
}

/* ---- The reply ---- */

static bool wants_calls(const puna_reply_rules *rules) {
    return rules->tools.count > 0 && rules->choice != PUNA_TOOLS_NONE;
}

/* Free text, which a trigger turns into calls. */
static void add_text(reply_writer *r, puna_buf *body) {
    const puna_marker *opening = puna_calls_after_text(r->writer.format);
    find_all_triggers(r, opening);
    puna_rule_text_without(&r->writer, body, r->triggers, r->n_triggers);
    if (!opening || !wants_calls(r->rules)) return;
    puna_buf_add_text(body, " (");
    add_calls(r, body, opening);
    puna_buf_add_text(body, ")?");
}

/* Text at the start of a reply, where calls with no marker count too. */
static void add_first_text(reply_writer *r, puna_buf *body) {
    const puna_reply_format *format = r->rules->format;
    if (format->content_start.count > 0) {
        puna_buf_add_text(body, " gap");
        add_marker(body, &format->content_start, &(puna_holes){0});
    } else {
        find_all_triggers(r, &format->calls.open);
        puna_rule_text_without(&r->writer, body, r->triggers, r->n_triggers);
        if (r->n_triggers == 0 || (r->triggers[0].data[0] != '{' && r->triggers[0].data[0] != '[')) return;
        puna_buf_printf(body, " | [ \\t\\n]* [^ \\t\\n\\x%02x]", (unsigned)r->triggers[0].data[0]);
    }
    add_text(r, body);
}

static void add_answer(reply_writer *r, puna_buf *body, bool is_at_start) {
    const puna_reply_rules *rules = r->rules;
    const puna_reply_format *format = rules->format;
    const puna_marker *after_text = puna_calls_after_text(&format->calls);
    const bool is_text = !rules->schema && rules->choice != PUNA_TOOLS_REQUIRED;
    if (is_text && !(is_at_start && format->calls.is_bare)) {
        add_text(r, body);
        return;
    }
    if (wants_calls(rules)) {
        puna_buf_add_text(body, " gap");
        add_calls(r, body, is_at_start || !after_text ? &format->calls.open : after_text);
        if (rules->choice == PUNA_TOOLS_REQUIRED) return;
        puna_buf_add_text(body, " |");
    }
    if (is_text) {
        add_first_text(r, body);
        return;
    }
    puna_buf_add_text(body, " gap");
    add_marker(body, &format->content_start, &(puna_holes){0});
    puna_rule_schema(&r->writer, body, (puna_schema_source){.schema = rules->schema});
    add_optional_end(body, format->ends.items[0]);
}

/* Reasoning is free, markers of calls included. A model may stop in it, unless an answer of some shape is required. */
static void add_root(reply_writer *r, bool has_reasoning) {
    const puna_reply_rules *rules = r->rules;
    puna_buf *gbnf = &r->writer.gbnf;
    if (!has_reasoning) {
        puna_buf_add_text(gbnf, "root ::= r0\n");
        return;
    }
    const puna_str end = puna_pattern_trim(rules->format->reasoning_end);
    const bool may_stop = !rules->schema && rules->choice != PUNA_TOOLS_REQUIRED;
    puna_grammar_add_until(r->writer.builder, "thought", &end, 1);
    if (may_stop) puna_grammar_add_without(r->writer.builder, "cut-thought", &end, 1);
    puna_buf_add_text(gbnf, "root ::=");
    if (rules->part != PUNA_PART_REASONING) {
        puna_buf_add_text(gbnf, " r0 | gap ");
        puna_gbnf_quote(gbnf, puna_pattern_trim(rules->format->reasoning_start));
    }
    puna_buf_add_text(gbnf, may_stop ? " (thought r0 | cut-thought)\n" : " thought r0\n");
}

static void write_rules(reply_writer *r) {
    const puna_reply_rules *rules = r->rules;
    const puna_call_format *calls = &rules->format->calls;
    const bool has_reasoning =
        rules->part == PUNA_PART_REASONING ||
        (rules->part == PUNA_PART_NONE && rules->may_reason && rules->format->reasoning_end.length > 0);
    puna_buf body = {0};
    r->writer.n_rules = 1;
    puna_buf_add_text(&r->writer.gbnf, PUNA_COMMON_RULES);
    define_arguments(r);
    if (rules->choice == PUNA_TOOLS_AUTO && !rules->schema && !has_reasoning && !calls->is_bare) {
        /* A lazy grammar costs nothing until a call starts. */
        find_all_triggers(r, &calls->open);
        for (size_t i = 0; i < r->n_triggers; i++) puna_grammar_add_trigger(r->writer.builder, r->triggers[i]);
        add_calls(r, &body, &calls->open);
    } else {
        add_answer(r, &body, rules->part != PUNA_PART_CONTENT);
    }
    puna_rule_define(&r->writer, 0, &body);
    add_root(r, has_reasoning);
}

puna_status puna_reply_grammar(const puna_reply_rules *rules, const puna_tokenizer *tokenizer,
                               const puna_reporter *reporter, puna_grammar **out, puna_error *err) {
    *out = NULL;
    if (rules->tools.count == 0 && !rules->schema) return PUNA_OK;
    reply_writer *r = puna_calloc(1, sizeof *r);
    if (!r) return puna_fail_memory(err);
    r->rules = rules;
    r->writer.builder = puna_grammar_begin(tokenizer, reporter);
    r->writer.format = &rules->format->calls;
    r->writer.reporter = reporter;
    write_rules(r);
    if (!r->writer.gbnf.failed) puna_grammar_add_gbnf(r->writer.builder, puna_buf_str(&r->writer.gbnf));
    puna_status status = puna_grammar_finish(r->writer.builder, out, err);
    if (r->writer.gbnf.failed) {
        puna_grammar_free(*out);
        *out = NULL;
        status = puna_fail_memory(err);
    }
    puna_buf_free(&r->writer.gbnf);
    puna_arena_free(&r->memory);
    puna_free(r->triggers);
    puna_free(r);
    return status;
}
