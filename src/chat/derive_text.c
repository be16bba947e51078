/* Finds what a template writes around reasoning and content, and at the end of a turn. */
#include "chat/probe.h"

static puna_str generation_prompt(puna_prober *p, bool reasons) {
    const puna_reasoning_switch *toggle = p->format->traits.toggle;
    const char *off = toggle && !reasons ? puna_probe_printf(p, ",'%s':%s", toggle->name, toggle->off) : "";
    return puna_probe_after_question(p, "", puna_probe_printf(p, ",'add_generation_prompt':true%s", off));
}

static const char *answer_and_question(puna_prober *p) {
    return puna_probe_printf(p, "%s," PROBE_MESSAGE("user", PROBE_LATER),
                             puna_probe_message(p, (puna_probe_answer){.content = true}));
}

/* The header is what all replies start with, but no more than the prompt: replies may share more by chance. */
static void find_header(puna_prober *p) {
    const char *const answers[] = {
        answer_and_question(p),
        puna_probe_message(p, (puna_probe_answer){.reasoning = true, .content = true}),
        puna_probe_message(p, (puna_probe_answer){.calls = 1, .content = !p->format->traits.renders_calls}),
    };
    const char *plain = puna_probe_message(p, (puna_probe_answer){.content = true});
    puna_str header = puna_pattern_before(puna_probe_after_question(p, plain, ""), PROBE_CONTENT);
    for (size_t i = 0; i < PUNA_COUNT(answers); i++) {
        const puna_str other = puna_probe_after_question(p, answers[i], "");
        if (other.length > 0) header = puna_pattern_common_start(header, other);
    }
    const puna_str prompt = generation_prompt(p, true);
    const bool is_longer =
        puna_pattern_starts(header, prompt) && prompt.length > puna_probe_after_question(p, "", "").length;
    p->header = is_longer ? prompt.length : header.length;
}

/* For a template that writes nothing between its header and the reasoning. */
static puna_str opener_in_prompt(puna_prober *p, puna_str end) {
    end = puna_pattern_trim(end);
    if (puna_pattern_is_tag(end) && puna_str_starts(end, "</"))
        return puna_str_of(puna_probe_printf(p, "<%.*s", PUNA_STR_ARG(puna_pattern_tail(end, 2))));
    const puna_str on = generation_prompt(p, true);
    const puna_str changed = puna_pattern_tail(on, puna_pattern_common_start(on, generation_prompt(p, false)).length);
    return puna_pattern_is_blank(changed) ? puna_pattern_tail(on, p->header) : changed;
}

static puna_str through_first_word(puna_str text) {
    const puna_str rest = puna_pattern_trim_start(text);
    return puna_pattern_head(text, text.length - rest.length + puna_pattern_first_word(rest).length);
}

/* Between reasoning and content stand the end of the one and the start of the other. */
static puna_str end_of_reasoning(puna_str to_content, puna_str to_calls, puna_str before_content) {
    const puna_str gap = puna_pattern_trim_end(to_content), start = puna_pattern_trim_end(before_content);
    if (!puna_pattern_is_blank(start) && puna_pattern_ends(gap, start)) {
        const puna_str rest = puna_pattern_head(gap, gap.length - start.length);
        if (!puna_pattern_is_blank(rest)) return rest;
    }
    const puna_str shared = puna_pattern_common_start(to_content, to_calls);
    const bool is_all = puna_pattern_trim_end(shared).length == gap.length;
    return is_all || puna_pattern_is_blank(shared) ? to_content : shared;
}

static void find_reasoning(puna_prober *p, puna_str before_content) {
    puna_reply_format *reply = &p->format->reply;
    const puna_str alone =
        puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.reasoning = true, .content = true}));
    const puna_str calling =
        puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.reasoning = true, .calls = 1}));
    const bool is_shown_alone = puna_pattern_has(alone, PROBE_REASONING);
    const puna_str to_calls = puna_pattern_after(calling, PROBE_REASONING);

    puna_str start = puna_pattern_before(is_shown_alone ? alone : calling, PROBE_REASONING);

    const puna_str end =
        is_shown_alone
            ? end_of_reasoning(puna_pattern_before(puna_pattern_after(alone, PROBE_REASONING), PROBE_CONTENT), to_calls,
                               before_content)
            : through_first_word(to_calls);
    if (puna_pattern_is_blank(start)) start = opener_in_prompt(p, end);
    if (puna_pattern_is_blank(start) || puna_pattern_is_blank(end)) return;
    reply->reasoning_start = start;
    reply->reasoning_end = end;
}

/* Many templates drop reasoning from the history. They still name its markers, to cut it out or to prompt for it. */
static void find_named_reasoning(puna_prober *p) {
    static const char *const pairs[][2] = {
        {"<think>", "</think>"},

        {"[THINK]", "[/THINK]"},
        {"<|inner_prefix|>", "<|inner_suffix|>"},
        {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"},
        {"<thinking>", "</thinking>"},
    };
    puna_reply_format *reply = &p->format->reply;
    const puna_str source = puna_jinja_source(p->format->jinja);
    for (size_t i = 0; i < PUNA_COUNT(pairs); i++) {
        if (!puna_pattern_has(source, pairs[i][0]) && !puna_pattern_has(source, pairs[i][1])) continue;
        reply->reasoning_start = puna_str_of(pairs[i][0]);
        reply->reasoning_end = puna_str_of(pairs[i][1]);
        return;
    }
    /* A prompt that opens a tag only when reasoning is on, or closes it at once when it is off. */
    const puna_str on = puna_pattern_trim_end(generation_prompt(p, true));
    const puna_str off = puna_pattern_trim_end(generation_prompt(p, false));
    const puna_str opened = puna_pattern_last_word(on), closed = puna_pattern_last_word(off);
    const bool is_closed = puna_str_starts(closed, "</"), is_opened = puna_str_starts(opened, "<");
    if (puna_str_equal(opened, closed) || !puna_pattern_is_tag(is_closed ? closed : opened) ||
        !(is_closed || is_opened))
        return;
    const puna_str name = is_closed ? puna_pattern_tail(closed, 2) : puna_pattern_tail(opened, 1);
    reply->reasoning_start = puna_str_of(puna_probe_printf(p, "<%.*s", PUNA_STR_ARG(name)));
    reply->reasoning_end = puna_str_of(puna_probe_printf(p, "</%.*s", PUNA_STR_ARG(name)));
}

puna_str puna_derive_skip_reasoning(const puna_reply_format *reply, puna_str text) {
    const puna_str markers[] = {puna_pattern_trim(reply->reasoning_start), puna_pattern_trim(reply->reasoning_end)};
    for (size_t i = 0; i < PUNA_COUNT(markers); i++) {
        const puna_str rest = puna_pattern_trim_start(text);
        if (markers[i].length > 0 && puna_pattern_starts(rest, markers[i]))
            text = puna_pattern_tail(rest, markers[i].length);
    }
    return text;
}

static void add_end(puna_reply_format *reply, puna_str end) {
    if (!puna_pattern_is_blank(end)) puna_marker_add(&reply->ends, puna_pattern_trim(end));
}

/* Some templates end a turn only when the next one comes, and some always add their instructions after the last. */
static void find_ends(puna_prober *p, puna_str after_content) {
    puna_reply_format *reply = &p->format->reply;
    const puna_str followed =
        puna_pattern_after(puna_probe_after_question(p, answer_and_question(p), ""), PROBE_CONTENT);
    const puna_str to_next = puna_pattern_trim(puna_pattern_before(followed, PROBE_LATER));
    const puna_str first = puna_pattern_first_word(to_next);
    add_end(reply, after_content);
    if (puna_pattern_is_tag(first) || puna_pattern_is_blank(after_content))
        add_end(reply, puna_pattern_is_tag(first) ? first : to_next);
    add_end(reply, puna_json_str(json_object_get(p->defaults, "eos_token")));
    reply->pads_end = followed.length > 0 && puna_is_blank(followed.data[0]);
}

void puna_derive_text(puna_prober *p) {
    puna_reply_format *reply = &p->format->reply;
    find_header(p);
    const puna_str plain = puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.content = true}));
    const puna_str before_content =
        puna_pattern_has(plain, PROBE_CONTENT) ? puna_pattern_before(plain, PROBE_CONTENT) : puna_str_of("");
    if (p->format->traits.reasoning_key) find_reasoning(p, before_content);
    if (reply->reasoning_end.length == 0) find_named_reasoning(p);

    const puna_str start = puna_derive_skip_reasoning(reply, before_content);
    if (!puna_pattern_is_blank(start)) puna_marker_add(&reply->content_start, start);
    reply->pads_start = before_content.length > 0;
    find_ends(p, puna_pattern_after(plain, PROBE_CONTENT));
}
