/* Finds how a template writes tool calls. */
#include <string.h>

#include "chat/probe.h"

#define TWO_ARGUMENTS(first, second) "{'" PROBE_KEY "':" first ",'" PROBE_KEY_2 "':" second "}"
#define TEXT "'" PROBE_TEXT "'"

/* A reply with calls only, with holes for the names, the ids and the keys. */
static puna_str render_calls(puna_prober *p, int count, const char *arguments) {
    static const char *const holes[][2] = {
        {PROBE_TOOL, PUNA_HOLE_NAME}, {PROBE_TOOL_2, PUNA_HOLE_NAME}, {PROBE_ID, PUNA_HOLE_ID},
        {PROBE_ID_2, PUNA_HOLE_ID},   {PROBE_KEY, PUNA_HOLE_KEY},     {PROBE_KEY_2, PUNA_HOLE_KEY},
    };
    puna_str text =
        puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.calls = count, .arguments = arguments}));
    for (size_t i = 0; i < PUNA_COUNT(holes); i++)
        text = puna_probe_replace(p, text, puna_str_of(holes[i][0]), holes[i][1]);
    return puna_derive_skip_reasoning(&p->format->reply, text);
}

static puna_str without_end(puna_str text, size_t length) {
    return puna_pattern_head(text, text.length - PUNA_MIN(length, text.length));
}

static puna_str join(puna_prober *p, puna_str a, const char *middle, puna_str b) {
    return puna_str_of(puna_probe_printf(p, "%.*s%s%.*s", (int)a.length, a.data, middle, (int)b.length, b.data));
}

/* ---- Arguments ---- */

/* The probe's arguments if they are written as JSON, else nothing. */
static puna_str json_arguments(puna_str call) {
    const puna_str head = puna_pattern_trim_end(puna_pattern_before(call, "\"" PUNA_HOLE_KEY "\""));
    const puna_str tail = puna_pattern_trim_start(puna_pattern_after(call, PROBE_NUMBER));
    if (head.length == call.length || !puna_str_ends(head, "{") || !puna_str_starts(tail, "}")) return puna_str_of("");
    return puna_str_part(call, head.length - 1, call.length - tail.length + 1);
}

/* From two parameters with the same value. */
static puna_parameter_format parameters_around(puna_prober *p, const char *arguments, const char *value) {
    const puna_str call = render_calls(p, 1, arguments), rest = puna_pattern_after(call, value);
    const puna_str between = puna_pattern_before(rest, value);
    puna_parameter_format found = {.start = puna_pattern_common_end(between, puna_pattern_before(call, value))};
    const puna_str gap = without_end(between, found.start.length);
    found.end = puna_pattern_common_start(gap, puna_pattern_after(rest, value));
    found.separator = puna_pattern_tail(gap, found.end.length);
    return found;
}

/* Before a string, a template writes either a quote, or another word for the type, or the same as before a number. */
static void compare_with_strings(puna_prober *p, puna_parameter_format *format) {
    const puna_str number = format->start;
    const puna_str string = parameters_around(p, TWO_ARGUMENTS(TEXT, TEXT), PROBE_TEXT).start;
    if (puna_pattern_starts(string, number)) {
        format->quote = puna_pattern_tail(string, number.length);
        return;
    }
    size_t start = 0;
    while (start < PUNA_MIN(number.length, string.length) && number.data[start] == string.data[start]) start++;
    while (start > 0 && puna_is_alnum(number.data[start - 1])) start--;
    format->string_type = puna_pattern_first_word(puna_pattern_tail(string, start));
    format->other_type = puna_pattern_first_word(puna_pattern_tail(number, start));
    format->start = join(p, puna_pattern_head(number, start), PUNA_HOLE_TYPE,
                         puna_pattern_tail(number, start + format->other_type.length));
}

static void find_lists(puna_prober *p, puna_parameter_format *format) {
    const puna_str call = render_calls(p, 1, "{'" PROBE_KEY "':[" TEXT "]}");
    const puna_str before_key = puna_pattern_before(format->start, PUNA_HOLE_KEY);
    const puna_str after_key = puna_pattern_after(format->start, PUNA_HOLE_KEY);
    const puna_str head = puna_pattern_after(puna_pattern_before(call, PROBE_TEXT), PUNA_HOLE_KEY);
    const puna_str inner = puna_pattern_tail(head, after_key.length);
    if (before_key.length > 0 && puna_pattern_starts(inner, before_key)) {
        format->item_key = puna_pattern_first_word(puna_pattern_tail(inner, before_key.length));
    } else {
        format->inner_quote = puna_pattern_trim(puna_pattern_after(head, "["));
    }
}

/* Gives the probe's arguments as the template writes them, or nothing. */
static puna_str find_parameters(puna_prober *p, puna_call_format *calls) {
    puna_parameter_format *format = &calls->parameter;
    *format = parameters_around(p, TWO_ARGUMENTS(PROBE_NUMBER, PROBE_NUMBER), PROBE_NUMBER);
    if (!puna_pattern_has(format->start, PUNA_HOLE_KEY)) return puna_str_of("");
    const puna_str written = join(p, format->start, PROBE_NUMBER, format->end);
    compare_with_strings(p, format);
    find_lists(p, format);
    calls->form = format->quote.length > 0 ? PUNA_CALLS_LITERAL : PUNA_CALLS_TAGGED;
    if (calls->form == PUNA_CALLS_TAGGED && puna_pattern_is_blank(format->end)) return puna_str_of("");

    const puna_str awkward =
        render_calls(p, 1, "{'" PROBE_KEY_2 "':'" PROBE_TEXT "\\n<','" PROBE_KEY "':" PROBE_NUMBER "}");
    format->escapes = puna_pattern_has(awkward, PROBE_TEXT "\\n");
    format->has_cdata = puna_pattern_has(awkward, "<![CDATA[" PROBE_TEXT);
    format->sorted = puna_pattern_find(awkward, PROBE_NUMBER) < puna_pattern_find(awkward, PROBE_TEXT);
    return written;
}

/* ---- A call that is one JSON object ---- */

/* The length up to and including the first brace that has no partner, going forwards or backwards; 0 if all have. */
static size_t to_open_brace(puna_str text, bool backwards) {
    int depth = 0;
    for (size_t i = 0; i < text.length; i++) {
        const char c = text.data[backwards ? text.length - 1 - i : i];
        depth += (c == '{') - (c == '}');
        if (depth == (backwards ? 1 : -1)) return i + 1;
    }
    return 0;
}

/* The key of the member whose value would follow `text`. */
static puna_str last_key(puna_str text) {
    text = puna_pattern_trim_end(text);
    if (!puna_str_ends(text, ":")) return puna_str_of("");
    text = without_end(puna_pattern_trim_end(without_end(text, 1)), 1);
    size_t start = text.length;
    while (start > 0 && text.data[start - 1] != '"') start--;
    return puna_pattern_tail(text, start);
}

static puna_str key_of(puna_str object, const char *quoted_hole) {
    return puna_pattern_has(object, quoted_hole) ? last_key(puna_pattern_before(object, quoted_hole)) : puna_str_of("");
}

static void find_object(puna_prober *p, puna_call_format *calls, puna_str head, puna_str tail) {
    const puna_str start = puna_pattern_tail(head, head.length - to_open_brace(head, true));
    const puna_str end = puna_pattern_head(tail, to_open_brace(tail, false)), object = join(p, start, "0", end);
    if (start.length == 0 || end.length == 0 || !puna_pattern_has(object, "\"" PUNA_HOLE_NAME "\"")) return;
    calls->form = PUNA_CALLS_OBJECT;
    calls->object_start = start;
    calls->object_end = end;
    calls->name_key = key_of(object, "\"" PUNA_HOLE_NAME "\"");
    calls->arguments_key = last_key(start);
    calls->id_key = key_of(object, "\"" PUNA_HOLE_ID "\"");
    if (calls->id_key.length == 0) calls->id_key = key_of(object, "\"" PUNA_HOLE_INDEX "\"");
}

/* ---- What surrounds the calls ---- */

/* A digit that differs between the first call and the second counts them. Both texts end at a call's arguments. */
static void mark_index(puna_prober *p, puna_str *first, puna_str *second) {
    for (size_t back = 1; back <= PUNA_MIN(first->length, second->length); back++) {
        const char a = first->data[first->length - back], b = second->data[second->length - back];
        if (a == b) continue;
        if (!puna_is_digit(a) || !puna_is_digit(b)) return;
        puna_str *const texts[] = {first, second};
        for (size_t i = 0; i < PUNA_COUNT(texts); i++)
            *texts[i] = join(p, without_end(*texts[i], back), PUNA_HOLE_INDEX,
                             puna_pattern_tail(*texts[i], texts[i]->length - back + 1));
    }
}

/* The end of a turn with calls: what it shares with one of content, or else its last tag. */
static puna_str end_of_turn(puna_prober *p, puna_str tail) {
    const puna_str plain = puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.content = true}));
    const puna_str after_content = puna_pattern_after(plain, PROBE_CONTENT);
    const puna_str shared = puna_pattern_common_end(tail, after_content);
    const size_t usual_end = puna_str_find(tail, p->format->reply.ends.items[0], 0);
    if (p->format->reply.ends.count > 0 && usual_end < tail.length - shared.length)
        return puna_pattern_tail(tail, usual_end);
    if (!puna_pattern_is_blank(shared) || puna_pattern_is_blank(after_content)) return shared;
    const puna_str trimmed = puna_pattern_trim_end(tail), last = puna_pattern_last_word(trimmed);
    const bool ends_turn = puna_pattern_is_tag(last) && !puna_str_starts(last, "</");
    return ends_turn ? puna_pattern_tail(tail, trimmed.length - last.length) : shared;
}

/* Models leave out an id that only follows the name, as in NAME[CALL_ID]ID[ARGS]. */
static void add_opening(puna_prober *p, puna_marker *marker, puna_str pattern) {
    puna_marker_add(marker, pattern);
    const puna_str label = puna_pattern_before(puna_pattern_after(pattern, PUNA_HOLE_NAME), PUNA_HOLE_ID);
    if (puna_pattern_is_tag(label) && puna_pattern_has(puna_pattern_after(pattern, PUNA_HOLE_NAME), PUNA_HOLE_ID))
        puna_marker_add(marker, puna_probe_replace(p, pattern, join(p, label, PUNA_HOLE_ID, puna_str_of("")), ""));
}

static bool is_bare(puna_str open) {
    size_t length = 0;
    for (size_t i = 0; i < open.length && !puna_is_hole(open.data[i]) && open.data[i] != '{'; i++)
        length += !puna_is_blank(open.data[i]);
    return length <= 1;
}

/* Some templates end a turn only when the next one comes, with a marker that depends on its role. */
static void add_end_before_result(puna_prober *p) {
    const char *messages = puna_probe_printf(
        p, "%s,{'role':'tool','tool_call_id':'" PROBE_ID "','name':'" PROBE_TOOL "','content':'" PROBE_RESULT "'}",
        puna_probe_message(p, (puna_probe_answer){.calls = 1}));
    const puna_str alone = puna_probe_reply(p, puna_probe_message(p, (puna_probe_answer){.calls = 1}));
    const puna_str followed = puna_probe_reply(p, messages);
    const puna_str first = puna_pattern_first_word(puna_pattern_trim_start(puna_pattern_tail(followed, alone.length)));
    if (puna_pattern_starts(followed, alone) && puna_pattern_is_tag(first))
        puna_marker_add(&p->format->reply.ends, first);
}

static void find_frame(puna_prober *p, puna_call_format *calls, puna_str one, puna_str two) {
    const puna_str rest = puna_pattern_after(two, PUNA_HOLE_ARGUMENTS);
    const bool is_parallel = puna_pattern_has(rest, PUNA_HOLE_ARGUMENTS);
    puna_str head = puna_pattern_before(one, PUNA_HOLE_ARGUMENTS),
             between = puna_pattern_before(rest, PUNA_HOLE_ARGUMENTS);
    const puna_str single_tail = puna_pattern_after(one, PUNA_HOLE_ARGUMENTS);
    puna_str tail = is_parallel ? puna_pattern_after(rest, PUNA_HOLE_ARGUMENTS) : single_tail;
    calls->finish_is_optional = tail.length != single_tail.length;
    if (is_parallel) mark_index(p, &head, &between);
    if (calls->form == PUNA_CALLS_JSON) find_object(p, calls, head, tail);

    head = without_end(head, calls->object_start.length);
    between = puna_pattern_tail(without_end(between, calls->object_start.length), calls->object_end.length);
    tail = puna_pattern_tail(tail, calls->object_end.length);
    calls->end = end_of_turn(p, tail);
    tail = without_end(tail, calls->end.length);
    calls->close = puna_pattern_trim_end(is_parallel ? puna_pattern_common_start(tail, between) : tail);
    calls->finish = puna_pattern_trim_end(puna_pattern_tail(tail, calls->close.length));
    add_opening(p, &calls->open, head);
    if (is_parallel) add_opening(p, &calls->next, puna_pattern_tail(between, calls->close.length));
    calls->is_bare = is_bare(head);
    calls->id_is_numbered = puna_pattern_has(head, "functions." PUNA_HOLE_NAME ":" PUNA_HOLE_INDEX);
}

bool puna_derive_calls(puna_prober *p) {
    puna_reply_format *reply = &p->format->reply;
    puna_call_format calls = {.form = PUNA_CALLS_JSON};
    const puna_str one = render_calls(p, 1, NULL);
    puna_str arguments = json_arguments(one);
    if (arguments.length == 0) arguments = find_parameters(p, &calls);
    if (arguments.length == 0 || puna_str_find(one, arguments, 0) == SIZE_MAX) return false;
    find_frame(p, &calls, puna_probe_replace(p, one, arguments, PUNA_HOLE_ARGUMENTS),
               puna_probe_replace(p, render_calls(p, 2, NULL), arguments, PUNA_HOLE_ARGUMENTS));
    if (calls.form != PUNA_CALLS_OBJECT && !puna_pattern_has(calls.open.items[0], PUNA_HOLE_NAME)) return false;

    calls.end = puna_pattern_trim(calls.end);
    if (calls.end.length > 0) {
        puna_marker_add(&reply->ends, calls.end);
    } else {
        add_end_before_result(p);
    }
    reply->calls = calls;
    return true;
}
