/* Any bytes as a reply. The first picks the notation and the size of the pieces, which must not change the outcome. */
#include <stdlib.h>

#include "chat/turn.h"

#define TEMPLATE(call) \
    "{% for m in messages %}<{{ m.role }}>{% if m.thinking %}<t>{{ m.thinking }}</t>{% endif %}{{ m.content }}" \
    "{% for c in m.tool_calls %}{% set f = c.function %}" call "{% endfor %}<e>{% endfor %}" \
    "{% if add_generation_prompt %}<assistant>{% endif %}"
#define PAIRS(pair) "{% for k, v in f.arguments | items %}" pair "{% endfor %}"

static const char *const sources[] = {
    TEMPLATE("<c>{{ f | tojson }}</c>"),
    TEMPLATE("{{ f | tojson }}"),
    TEMPLATE("[C]{{ f.name }}[I]{{ c.id }}[A]{{ f.arguments | tojson }}"),
    TEMPLATE("<f={{ f.name }}>" PAIRS("<p={{ k }}> {{ v }} </p>") "</f>"),
    TEMPLATE("<f={{ f.name }}>" PAIRS("~<{{ k }}>{{ '~<i>' ~ v[0] ~ '~</i>' if v is not string and v is iterable "
                                      "else v }}~</{{ k }}>") "</f>"),
    TEMPLATE("<c>{{ f.name }}(" PAIRS(
        "{{ k }}={{ \"'\" ~ v ~ \"'\" if v is string else v }}{{ ',' if not loop.last }}") ")</c>"),
    TEMPLATE("<c>{{ f.name }}(" PAIRS(
        "{{ k }}:{{ '<q>' ~ v ~ '<q>' if v is string else v }}{{ ',' if not loop.last }}") ")</c>"),
    "{# <|channel|> <|message|> #}",
};

/* What an open call had must stay. */
static void add(puna_chat_parser *parser, puna_str piece, bool is_last) {
    const size_t count = parser->reply.n_calls;
    puna_buf sent[2] = {0};
    for (int after = 0; after < 2; after++) {
        if (after) puna_chat_parser_add(parser, piece, is_last, NULL);
        if (count == 0) continue;
        const puna_chat_call *call = &parser->reply.calls[count - 1];
        puna_buf_printf(&sent[after], "%s %s %s", call->id.data, call->tool->name.data,
                        puna_buf_str(&call->arguments).data);
    }
    if (parser->reply.n_calls < count || !puna_pattern_starts(puna_buf_str(&sent[1]), puna_buf_str(&sent[0]))) abort();
    puna_buf_free(&sent[0]);
    puna_buf_free(&sent[1]);
}

static json_t *parse(const puna_reply_format *format, puna_str text, size_t piece, bool streams_calls) {
    static puna_chat_tool items[] = {{PUNA_PATTERN("f"), NULL}, {PUNA_PATTERN("f_g"), NULL}};
    puna_chat_parser parser = {
        .format = format, .tools = &(puna_chat_tools){items, PUNA_COUNT(items)}, .streams_calls = streams_calls};
    for (size_t at = 0; at < text.length; at += piece)
        add(&parser, puna_pattern_head(puna_pattern_tail(text, at), piece), false);
    add(&parser, puna_str_of(""), true);
    for (size_t i = 0; i < parser.reply.n_calls; i++) {
        if (parser.reply.calls[i].state == PUNA_CALL_OPEN) abort();
        if (parser.reply.calls[i].state == PUNA_CALL_BROKEN) continue;
        json_error_t problem;
        json_t *arguments = json_loads(parser.reply.calls[i].arguments.data, JSON_ALLOW_NUL, &problem);
        const enum json_error_code code = json_error_code(&problem);
        if (!json_is_object(arguments) && code != json_error_numeric_overflow && code != json_error_null_byte_in_key)
            abort();
        json_decref(arguments);
    }
    json_t *message = puna_chat_reply_message(&parser.reply);
    puna_chat_parser_clear(&parser);
    return message;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static puna_chat_template *templates[PUNA_COUNT(sources)];
    if (size == 0) return 0;
    const size_t notation = data[0] % PUNA_COUNT(sources);
    if (!templates[notation])
        puna_chat_template_load(&(puna_chat_template_origin){.override = sources[notation]}, &templates[notation],
                                NULL);
    const puna_reply_format *format = &puna_chat_template_format(templates[notation], NULL)->reply;
    const puna_str text = {(const char *)data + 1, size - 1};
    for (int streams_calls = 0; streams_calls < 2; streams_calls++) {
        json_t *whole = parse(format, text, size, streams_calls);
        json_t *cut = parse(format, text, 1 + data[0] / PUNA_COUNT(sources) % 4, streams_calls);
        if (!json_equal(whole, cut)) abort();
        json_decref(whole);
        json_decref(cut);
    }
    return 0;
}
