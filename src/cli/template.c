/* puna template */
#include <string.h>

#include "base/file.h"
#include "base/sniff.h"
#include "chat/history.h"
#include "chat/messages.h"
#include "chat/parser.h"
#include "chat/template.h"
#include "cli/commands.h"
#include "cli/text.h"

typedef struct {
    const puna_args *args;
    puna_buf source;
    json_t *variables;
    struct tm now;
} inputs;

/* Exactly `count` digits, from `least` to `most`. */
static bool take_number(const char **text, int count, int least, int most, int *out) {
    *out = 0;
    for (int i = 0; i < count; i++, ++*text) {
        if (!puna_is_digit(**text)) return false;
        *out = *out * 10 + (**text - '0');
    }
    return *out >= least && *out <= most;
}

static bool take_one_of(const char **text, const char *set) { return **text && strchr(set, *(*text)++); }

static bool read_time(const char *text, struct tm *out) {
    int year, month, day;
    if (!take_number(&text, 4, 1, 9999, &year) || !take_one_of(&text, "-") || !take_number(&text, 2, 1, 12, &month) ||
        !take_one_of(&text, "-") || !take_number(&text, 2, 1, 31, &day))
        return false;
    const int is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0), past = year - 1;
    const int lengths[] = {31, 28 + is_leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    *out = (struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day, .tm_yday = day - 1};
    for (int i = 0; i < out->tm_mon; i++) out->tm_yday += lengths[i];
    out->tm_wday = (1 + past + past / 4 - past / 100 + past / 400 + out->tm_yday) % 7; /* year 1 began on a Monday */
    if (day > lengths[month - 1]) return false;
    if (!*text) return true;
    return take_one_of(&text, "Tt ") && take_number(&text, 2, 0, 23, &out->tm_hour) && take_one_of(&text, ":") &&
           take_number(&text, 2, 0, 59, &out->tm_min) &&
           (!*text || (take_one_of(&text, ":") && take_number(&text, 2, 0, 59, &out->tm_sec) && !*text));
}

/* Jinja has its own rules for line ends, so only UTF-16 is converted first. */
static puna_status read_source(inputs *in, puna_error *err) {
    const char *path = in->args->operand;
    PUNA_TRY(puna_file_read_all(path, PUNA_JINJA_MAX_SOURCE, &in->source, err));
    const puna_str bytes = puna_buf_str(&in->source);
    if (puna_str_starts(bytes, "version https://git-lfs")) return puna_refuse_placeholder(path, bytes, err);
    if (!puna_str_starts(bytes, "\xff\xfe") && !puna_str_starts(bytes, "\xfe\xff")) return PUNA_OK;
    puna_buf_free(&in->source);
    return puna_text_read(path, &in->args->console->reporter, &in->source, err);
}

static puna_status read_variables(inputs *in, puna_error *err) {
    const char *path = in->args->second_operand;
    puna_buf text = {0};
    puna_status status = path ? puna_text_read(path, &in->args->console->reporter, &text, err) : PUNA_OK;
    if (status == PUNA_OK)
        status = puna_json_parse(path ? puna_buf_str(&text) : puna_str_of("{}"), path, &in->variables, err);
    puna_buf_free(&text);
    if (status != PUNA_OK || json_is_object(in->variables)) return status;
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: expected a JSON object of variables, such as {\"messages\": [...]}",
                     path);
}

static puna_status print(const inputs *in, puna_buf *text, puna_error *err) {
    const bool failed = text->failed;
    if (!failed) puna_console_write(in->args->console, puna_buf_str(text));
    puna_buf_free(text);
    return failed ? puna_fail_memory(err) : puna_console_flush(err);
}

static puna_status render(const inputs *in, puna_error *err) {
    const puna_jinja_input input = {.variables = in->variables, .now = in->args->template.now ? &in->now : NULL};
    puna_jinja *jinja;
    puna_jinja_output output = {0};
    puna_status status = puna_jinja_parse(puna_buf_str(&in->source), &jinja, err);
    if (status == PUNA_OK) status = puna_jinja_render(jinja, &input, &output, err);
    if (status == PUNA_OK) {
        status = print(in, &output.text, err);
    } else {
        puna_error_prefix(err, "%s", in->args->operand);
    }
    puna_jinja_output_free(&output);
    puna_jinja_free(jinja);
    return status;
}

/* The prompt decides whether the reply starts inside its reasoning. */
static puna_status follow_prompt(const inputs *in, const puna_chat_template *chat_template, puna_chat_parser *parser,
                                 puna_error *err) {
    const puna_chat_format *format = puna_chat_template_format(chat_template, NULL);
    json_t *variables = json_copy(in->variables);
    puna_jinja_output prompt = {0};
    puna_status status = variables ? puna_chat_adapt(format, in->variables, variables, err) : puna_fail_memory(err);
    if (status == PUNA_OK) status = puna_chat_template_render(chat_template, format, variables, &prompt, err);
    if (status == PUNA_OK) puna_chat_parser_follow(parser, &prompt);
    puna_jinja_output_free(&prompt);
    json_decref(variables);
    return status;
}

/* A model may write anything, so a reply that is no text file is still read. */
static puna_status read_reply(const puna_args *args, puna_chat_parser *parser, puna_error *err) {
    const char *path = args->template.reply;
    puna_buf text = {0};
    puna_status status = puna_text_read(path, &args->console->reporter, &text, err);
    if (status != PUNA_OK && puna_path_kind_of(path) == PUNA_PATH_FILE) {
        puna_buf_free(&text);
        status = puna_text_read_bytes(path, &text, err);
    }
    if (status == PUNA_OK) status = puna_chat_parser_add(parser, puna_buf_str(&text), true, err);
    puna_buf_free(&text);
    return status;
}

static puna_status print_message(const inputs *in, const puna_chat_reply *reply, puna_error *err) {
    json_t *message = puna_chat_reply_message(reply);
    puna_buf text = {.failed = !message};
    if (message) puna_chat_write_json(message, &text);
    puna_buf_add_text(&text, "\n");
    json_decref(message);
    return print(in, &text, err);
}

static puna_status parse_reply(const inputs *in, const puna_chat_template *chat_template, puna_error *err) {
    const puna_chat_format *format = puna_chat_template_format(chat_template, NULL);
    puna_chat_tools tools = {0};
    puna_chat_parser parser = {.format = &format->reply, .tools = &tools, .short_ids = format->traits.needs_short_ids};
    if (in->args->reasoning_format)
        puna_reasoning_format_named(puna_str_of(in->args->reasoning_format), &parser.reasoning_format);
    puna_status status = puna_chat_validate(in->variables, err);
    if (status == PUNA_OK) status = puna_chat_tools_read(json_object_get(in->variables, "tools"), &tools, err);
    if (status == PUNA_OK) status = follow_prompt(in, chat_template, &parser, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", in->args->second_operand);
    if (status == PUNA_OK) status = read_reply(in->args, &parser, err);
    if (status == PUNA_OK) status = print_message(in, &parser.reply, err);
    puna_chat_parser_clear(&parser);
    puna_free(tools.items);
    return status;
}

static puna_status derive(const inputs *in, puna_error *err) {
    PUNA_TRY(puna_text_check_jinja(in->args->operand, &in->source, err));
    const puna_chat_template_origin origin = {.override = puna_buf_str(&in->source).data,
                                              .special_tokens = in->variables};
    puna_chat_template *chat_template;
    puna_status status = puna_chat_template_load(&origin, &chat_template, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", in->args->operand);
    if (status == PUNA_OK && in->args->template.explain) {
        puna_buf text = {0};
        puna_chat_format_explain(puna_chat_template_format(chat_template, NULL), &text);
        status = print(in, &text, err);
    }
    if (status == PUNA_OK && in->args->template.reply) status = parse_reply(in, chat_template, err);
    puna_chat_template_free(chat_template);
    return status;
}

puna_status puna_template_main(const puna_args *args, puna_error *err) {
    inputs in = {.args = args};
    if (!args->operand || (!args->second_operand && (args->template.reply || !args->template.explain)))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "give a template and its variables: puna template FILE.jinja VARS.json");
    if (args->template.now && !read_time(args->template.now, &in.now))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--now: '%.200s' is not a time such as 2026-01-05T09:07:03",
                         args->template.now);
    puna_status status = read_source(&in, err);
    if (status == PUNA_OK) status = read_variables(&in, err);
    if (status == PUNA_OK)
        status = args->template.reply || args->template.explain ? derive(&in, err) : render(&in, err);
    puna_buf_free(&in.source);
    json_decref(in.variables);
    return status;
}
