#include "chat/turn.h"

#include <string.h>

#include "base/system.h"
#include "chat/attachments.h"
#include "chat/history.h"

struct puna_chat_turn {
    const puna_chat_template *chat_template;
    const puna_tokenizer *tokenizer; /* or NULL */
    const puna_chat_format *format;
    json_t *source;
    puna_chat_request request;
    puna_prompt prompt;
    puna_chat_parser parser;
    puna_chat_reply unparsed; /* borrows the parser's text */
    puna_detokenizer detokenizer;
    puna_tokens generated; /* since the prompt */
    size_t parsed;         /* the length of the parser's text that the prompt holds */
    int64_t reasoning_tokens;
};

/* ---- The prompt ---- */

/* Marks where a prefilled message ends, so that its white space survives the template's trimming. */
static const char cut_mark[] = "qzcontinuehere";

static puna_status render(puna_chat_turn *turn, const json_t *request, puna_jinja_output *out, puna_error *err) {
    PUNA_TRY(puna_chat_adapt(turn->format, request, turn->request.variables, err));
    return puna_attachments_render(turn->request.settings.attachments, turn->chat_template, turn->format,
                                   turn->request.variables, out, err);
}

/* With `last`, which it takes, in the place of the last message; NULL leaves that out. */
static puna_status render_with_last(puna_chat_turn *turn, json_t *last, puna_jinja_output *out, puna_error *err) {
    json_t *request = json_copy(turn->source), *messages = json_copy(json_object_get(turn->source, "messages"));
    bool failed = json_object_set_new(turn->request.variables, "add_generation_prompt", json_boolean(!last)) != 0;
    json_array_remove(messages, json_array_size(messages) - 1);
    failed |= last && json_array_append_new(messages, last) != 0;
    failed |= json_object_set_new(request, "messages", messages) != 0;
    const puna_status status = failed ? puna_fail_memory(err) : render(turn, request, out, err);
    json_decref(request);
    return status;
}

static puna_status prefill_content(puna_chat_turn *turn, json_t *message, puna_buf *content, puna_jinja_output *out,
                                   puna_error *err) {
    if (turn->request.rules.schema)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"response_format\" cannot be combined with a prefilled message");
    puna_buf_add_text(content, cut_mark);
    json_t *last = content->failed ? NULL : json_copy(message);
    if (json_object_set_new(last, "content", json_stringn(content->data, content->length)) != 0) {
        json_decref(last);
        return puna_fail_memory(err);
    }
    PUNA_TRY(render_with_last(turn, last, out, err));
    size_t cut = SIZE_MAX;
    for (size_t at = 0; (at = puna_str_find(puna_buf_str(&out->text), puna_str_of(cut_mark), at)) != SIZE_MAX; at++)
        cut = at;
    if (cut == SIZE_MAX)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "the chat template leaves out the last message, so it cannot be continued");
    puna_buf_truncate(&out->text, cut);
    turn->parser.part = PUNA_PART_CONTENT;
    return PUNA_OK;
}

static puna_status prefill_reasoning(puna_chat_turn *turn, puna_str reasoning, puna_jinja_output *out,
                                     puna_error *err) {
    const puna_str start = turn->format->reply.reasoning_start;
    PUNA_TRY(render_with_last(turn, NULL, out, err));
    if (!puna_prompt_ends_with(out, start)) PUNA_TRY(puna_jinja_output_add(out, start, 0, err));
    turn->parser.part = PUNA_PART_REASONING;
    return puna_jinja_output_add(out, reasoning, PUNA_JINJA_INPUT, err);
}

/* Reasoning goes on if the message has no content, or opens reasoning there and does not close it. */
static puna_status prefill(puna_chat_turn *turn, puna_jinja_output *out, puna_error *err) {
    const json_t *messages = json_object_get(turn->source, "messages");
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    const puna_str start = puna_pattern_trim(turn->format->reply.reasoning_start);
    puna_buf content = {0};
    puna_chat_content_text(message, &content);
    const puna_str text = puna_pattern_trim_start(puna_buf_str(&content));
    const bool opens = start.length > 0 && puna_pattern_starts(text, start) &&
                       puna_str_find(text, puna_pattern_trim(turn->format->reply.reasoning_end), 0) == SIZE_MAX;
    const puna_str reasoning =
        opens ? puna_pattern_trim_start(puna_pattern_tail(text, start.length)) : puna_chat_reasoning_text(message);
    puna_status status;
    if (content.failed || (content.length > 0 && !opens)) {
        status = prefill_content(turn, message, &content, out, err);
    } else if (opens || (start.length > 0 && reasoning.length > 0)) {
        const puna_reasoning_switch *toggle = turn->format->traits.toggle;
        const bool failed = toggle && json_object_set_new(turn->request.variables, toggle->name,
                                                          json_loads(toggle->on, JSON_DECODE_ANY, NULL)) != 0;
        status = failed ? puna_fail_memory(err) : prefill_reasoning(turn, reasoning, out, err);
    } else {
        status = render_with_last(turn, NULL, out, err);
    }
    turn->parser.is_prefilled = turn->parser.part != PUNA_PART_NONE;
    puna_buf_free(&content);
    return status;
}

/* Where a reply is a series of messages, the user's message ends as reasoning does. */
static bool closes_reasoning(const puna_reply_format *reply, const puna_jinja_output *rendered) {
    if (!puna_prompt_ends_with(rendered, reply->reasoning_end)) return false;
    puna_jinja_output before = *rendered;
    before.text.length =
        puna_pattern_trim_end(puna_buf_str(&rendered->text)).length - puna_pattern_trim(reply->reasoning_end).length;
    return reply->content_start.count == 0 || puna_prompt_ends_with(&before, reply->reasoning_start);
}

/* With reasoning off, a prompt that opens it closes it too. So does one for a model that would open it and has no
 * switch, which its marker for content gives away. */
static puna_status settle_reasoning(puna_chat_turn *turn, puna_jinja_output *rendered, puna_error *err) {
    const puna_reply_format *reply = &turn->format->reply;
    const bool is_off = turn->request.settings.reasoning == PUNA_OFF;
    const bool is_prompting = json_is_true(json_object_get(turn->request.variables, "add_generation_prompt"));
    if (is_off && is_prompting && !turn->format->traits.toggle && reply->content_start.count > 0 &&
        !puna_prompt_ends_with(rendered, reply->reasoning_start) && !closes_reasoning(reply, rendered))
        PUNA_TRY(puna_jinja_output_add(rendered, reply->reasoning_start, 0, err));
    if (is_off && puna_prompt_ends_with(rendered, reply->reasoning_start))
        PUNA_TRY(puna_jinja_output_add(rendered, reply->reasoning_end, 0, err));

    puna_chat_parser_follow(&turn->parser, rendered);
    if (turn->request.settings.keeps_padding)
        turn->parser.after_marker = puna_prompt_ends_with(rendered, reply->reasoning_end);
    turn->request.rules.may_reason = !is_off && !closes_reasoning(reply, rendered);
    return PUNA_OK;
}

static puna_status make_prompt(puna_chat_turn *turn, puna_error *err) {
    puna_jinja_output rendered = {0};
    puna_status status =
        turn->request.is_prefilled ? prefill(turn, &rendered, err) : render(turn, turn->source, &rendered, err);
    if (status == PUNA_OK && !turn->parser.is_prefilled) status = settle_reasoning(turn, &rendered, err);
    if (status == PUNA_OK)
        status = puna_attachments_tokenize(turn->request.settings.attachments, turn->chat_template, &rendered,
                                           &turn->prompt, err);
    puna_jinja_output_free(&rendered);
    turn->prompt.opens_turn = puna_chat_ends_with_user(turn->source);
    turn->request.rules.part = turn->parser.part;
    return status;
}

static void set_up_parser(puna_chat_turn *turn) {
    static const puna_chat_tools no_tools = {0};
    const puna_chat_request *request = &turn->request;
    puna_chat_parser *parser = &turn->parser;
    parser->tools = request->rules.choice == PUNA_TOOLS_NONE ? &no_tools : &request->rules.tools;
    parser->reasoning_format = request->settings.reasoning_format;
    parser->short_ids = turn->format->traits.needs_short_ids;
    parser->streams_calls = request->settings.streams_calls;
    parser->id_seed = puna_random_seed();
}

puna_status puna_chat_turn_begin(const puna_chat_template *chat_template, const puna_chat_settings *settings,
                                 json_t *request, puna_chat_turn **out, puna_error *err) {
    *out = NULL;
    puna_chat_turn *turn = puna_calloc(1, sizeof *turn);
    if (!turn) return puna_fail_memory(err);
    turn->chat_template = chat_template;
    turn->tokenizer = puna_chat_template_tokenizer(chat_template);
    turn->format = puna_chat_template_format(chat_template, request);
    turn->parser.format = &turn->format->reply;
    turn->source = json_incref(request);
    puna_status status = puna_chat_request_read(request, settings, turn->format, &turn->request, err);
    if (status == PUNA_OK) status = make_prompt(turn, err);
    if (status != PUNA_OK) {
        puna_chat_turn_free(turn);
        return status;
    }
    set_up_parser(turn);
    *out = turn;
    return PUNA_OK;
}

void puna_chat_turn_free(puna_chat_turn *turn) {
    if (!turn) return;
    puna_chat_parser_clear(&turn->parser);
    puna_prompt_clear(&turn->prompt);
    puna_chat_request_clear(&turn->request);
    puna_free(turn->generated.ids);
    json_decref(turn->source);
    puna_free(turn);
}

const puna_prompt *puna_chat_turn_prompt(const puna_chat_turn *turn) { return &turn->prompt; }

puna_status puna_chat_turn_grammar(const puna_chat_turn *turn, puna_grammar **out, puna_error *err) {
    const puna_chat_request *request = &turn->request;
    const puna_status status =
        puna_reply_grammar(&request->rules, turn->tokenizer, request->settings.reporter, out, err);
    if (status != PUNA_OK && status != PUNA_ERR_MEMORY)
        puna_error_prefix(err, "%s",
                          !request->rules.schema            ? "\"tools\""
                          : request->rules.tools.count == 0 ? "\"response_format\""
                                                            : "\"tools\" or \"response_format\"");
    return status;
}

/* ---- The reply ---- */

static bool has_piece(const puna_marker *marker, puna_str piece) {
    for (size_t i = 0; i < marker->count; i++)
        if (puna_str_find(marker->items[i], piece, 0) != SIZE_MAX) return true;
    return false;
}

static bool is_marker(const puna_reply_format *format, puna_str piece) {
    const puna_call_format *calls = &format->calls;
    const puna_marker others = {8,
                                {format->reasoning_start, format->reasoning_end, calls->close, calls->finish,
                                 calls->parameter.start, calls->parameter.end, calls->parameter.separator,
                                 calls->parameter.quote}};
    return has_piece(&others, piece) || has_piece(&format->content_start, piece) || has_piece(&calls->open, piece) ||
           has_piece(&calls->next, piece);
}

static bool is_stop(const puna_tokenizer *tokenizer, puna_token token) {
    size_t count;
    const puna_token *stops = puna_tokenizer_stops(tokenizer, &count);
    for (size_t i = 0; i < count; i++)
        if (stops[i] == token) return true;
    return false;
}

static puna_status parse(puna_chat_turn *turn, puna_str text, bool is_last, puna_error *err) {
    const puna_status status = puna_chat_parser_add(&turn->parser, text, is_last, err);
    turn->unparsed.content = turn->parser.text;
    return status;
}

/* Releases the text. */
static puna_status parse_decoded(puna_chat_turn *turn, puna_buf *text, bool is_last, puna_error *err) {
    const puna_status status = text->failed ? puna_fail_memory(err) : parse(turn, puna_buf_str(text), is_last, err);
    puna_buf_free(text);
    return status;
}

puna_status puna_chat_turn_add_text(puna_chat_turn *turn, puna_str text, puna_error *err) {
    return parse(turn, text, false, err);
}

puna_status puna_chat_turn_add_token(puna_chat_turn *turn, puna_token token, puna_error *err) {
    const puna_tokenizer *tokenizer = turn->tokenizer;
    puna_tokens *generated = &turn->generated;
    if (!PUNA_RESERVE(generated->ids, generated->capacity, generated->count + 1)) return puna_fail_memory(err);
    generated->ids[generated->count++] = token;
    turn->reasoning_tokens += turn->parser.part == PUNA_PART_REASONING;
    turn->detokenizer.show_control = puna_tokenizer_is_control(tokenizer, token) && !is_stop(tokenizer, token) &&
                                     is_marker(&turn->format->reply, puna_tokenizer_piece(tokenizer, token));
    puna_buf text = {0};
    puna_detokenize(tokenizer, &turn->detokenizer, token, &text);
    return parse_decoded(turn, &text, false, err);
}

puna_status puna_chat_turn_finish(puna_chat_turn *turn, puna_error *err) {
    puna_buf text = {0};
    puna_detokenize_end(&turn->detokenizer, &text);
    return parse_decoded(turn, &text, true, err);
}

const puna_chat_reply *puna_chat_turn_reply(const puna_chat_turn *turn) {
    return turn->request.settings.skip_parsing ? &turn->unparsed : &turn->parser.reply;
}

/* A model may finish a character or a marker that it has begun, which could be a call or the reasoning's end. */
bool puna_chat_turn_is_over_budget(const puna_chat_turn *turn) {
    const puna_chat_settings *settings = &turn->request.settings;
    const puna_chat_parser *parser = &turn->parser;
    if (parser->part != PUNA_PART_REASONING || parser->at < parser->text.length || turn->detokenizer.n_pending > 0)
        return false;
    return settings->reasoning == PUNA_OFF || (settings->has_budget && turn->reasoning_tokens >= settings->budget);
}

static puna_status extend_prompt(puna_chat_turn *turn, puna_str closing, puna_error *err) {
    puna_tokens *tokens = &turn->prompt.tokens;
    if (!PUNA_RESERVE(tokens->ids, tokens->capacity, tokens->count + turn->generated.count))
        return puna_fail_memory(err);
    for (size_t i = 0; i < turn->generated.count; i++) tokens->ids[tokens->count++] = turn->generated.ids[i];
    turn->generated.count = 0;
    PUNA_TRY(puna_tokenizer_encode(turn->tokenizer, &(puna_text){.text = closing, .flags = PUNA_PARSE_SPECIAL}, tokens,
                                   err));
    PUNA_TRY(parse(turn, closing, false, err));
    const puna_str text = puna_pattern_tail(puna_buf_str(&turn->parser.text), turn->parsed);
    puna_buf_add(&turn->prompt.text, text.data, text.length);
    turn->parsed += text.length;
    return turn->prompt.text.failed ? puna_fail_memory(err) : PUNA_OK;
}

puna_status puna_chat_turn_end_reasoning(puna_chat_turn *turn, puna_error *err) {
    if (turn->parser.part != PUNA_PART_REASONING)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the model is not reasoning");
    const puna_str end = turn->format->reply.reasoning_end;
    const char *message = turn->request.settings.budget_message;
    puna_buf closing = {0};
    if (message) puna_buf_add_text(&closing, message);
    puna_buf_add(&closing, end.data, end.length);
    const puna_status status =
        closing.failed ? puna_fail_memory(err) : extend_prompt(turn, puna_buf_str(&closing), err);
    puna_buf_free(&closing);
    turn->request.rules.part = PUNA_PART_NONE;
    turn->request.rules.may_reason = false;
    return status;
}

void puna_chat_turn_spend_budget(puna_chat_turn *turn) {
    turn->request.settings.has_budget = true;
    turn->request.settings.budget = 0;
}
