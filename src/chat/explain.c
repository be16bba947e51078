/* A derived format, in words. */
#include "chat/format.h"

static void add_label(puna_buf *out, const char *label) { puna_buf_printf(out, "%-22s", label); }

static void add_pattern(puna_buf *out, const char *label, puna_str pattern) {
    static const char *const holes[] = {"NAME", "ID", "INDEX", "KEY", "TYPE", "ARGUMENTS"};
    if (pattern.length == 0) return;
    add_label(out, label);
    for (size_t i = 0; i < pattern.length; i++) {
        const char c = pattern.data[i];
        if (puna_is_hole(c)) {
            puna_buf_add_text(out, holes[c - PUNA_HOLE_NAME[0]]);
        } else if (c == '\n') {
            puna_buf_add_text(out, "\\n");
        } else {
            puna_buf_add(out, &c, 1);
        }
    }
    puna_buf_add_text(out, "\n");
}

static void add_marker(puna_buf *out, const char *label, const puna_marker *marker) {
    for (size_t i = 0; i < marker->count; i++) add_pattern(out, i == 0 ? label : "  or", marker->items[i]);
}

static void add_text(puna_buf *out, const char *label, const char *text) { add_pattern(out, label, puna_str_of(text)); }

static void explain_calls(const puna_reply_format *reply, puna_buf *out) {
    static const char *const forms[] = {"a JSON object", "a name, then JSON arguments", "tagged parameters",
                                        "literal parameters, as in a Python call"};
    const puna_call_format *calls = &reply->calls;
    add_text(out, "tool calls", reply->origin);
    add_text(out, "  form", forms[calls->form]);
    add_text(out, "  parallel", calls->next.count > 0 ? "yes" : "no");
    add_marker(out, "  open", &calls->open);
    add_pattern(out, "  object start", calls->object_start);
    add_pattern(out, "  object end", calls->object_end);
    add_pattern(out, "  parameter start", calls->parameter.start);
    add_pattern(out, "  parameter end", calls->parameter.end);
    add_pattern(out, "  separator", calls->parameter.separator);
    add_pattern(out, "  type of a string", calls->parameter.string_type);
    add_pattern(out, "  quote", calls->parameter.quote);
    add_pattern(out, "  key of list items", calls->parameter.item_key);
    add_pattern(out, "  close", calls->close);
    add_marker(out, "  next", &calls->next);
    add_pattern(out, "  finish", calls->finish);
}

static void explain_changes(const puna_template_traits *traits, puna_buf *out) {
    const bool renders = traits->renders_calls;
    const struct {
        bool applies;
        const char *text;
    } changes[] = {
        {!traits->takes_system, "system messages become user messages"},
        {traits->takes_system && !traits->takes_late_system, "later system messages become user messages"},
        {!traits->takes_developer, "developer messages count as system messages"},
        {!traits->takes_parts, "parts of a message are joined"},
        {traits->needs_descriptions || traits->needs_parameter_descriptions, "missing descriptions become empty"},
        {traits->needs_parts, "text becomes a list of parts"},
        {traits->needs_functions, "the variables 'functions' and 'datetime' are set"},
        {!traits->lists_tools, "tools are described in the system message"},
        {!renders, "calls are written into the content"},
        {renders && !traits->renders_parallel_calls, "parallel calls become one turn each"},
        {renders && traits->needs_text_arguments, "arguments are passed as JSON text"},
        {renders && traits->needs_short_ids, "ids are shortened to nine characters"},
        {!traits->renders_results, "results of tools become user messages"},
    };
    const char *label = "changes to requests";
    for (size_t i = 0; i < PUNA_COUNT(changes); i++) {
        if (!changes[i].applies) continue;
        add_text(out, label, changes[i].text);
        label = "";
    }
}

void puna_chat_format_explain(const puna_chat_format *format, puna_buf *out) {
    const puna_reply_format *reply = &format->reply;
    const puna_template_traits *traits = &format->traits;
    add_text(out, "reasoning", reply->reasoning_end.length > 0 ? "yes" : "no");
    add_pattern(out, "  start", reply->reasoning_start);
    add_pattern(out, "  end", reply->reasoning_end);
    if (traits->toggle) add_text(out, "  switch", traits->toggle->name);
    if (traits->reasoning_key) {
        add_text(out, "  passed back in", traits->reasoning_key);
        add_text(out, "  can be preserved", traits->preserves_reasoning ? "yes" : "no");
    }
    add_marker(out, "content start", &reply->content_start);
    explain_calls(reply, out);
    add_marker(out, "end of turn", &reply->ends);
    explain_changes(traits, out);
}
