/* Runs turns of a chat. Standard input is a JSON list of jobs, and each gives a line of JSON.
 *
 *   job:    {"template", "request", "settings", "replies": [text], "pieces": [size], "texts": [text], "tokens": [id]}
 *   result: {"prompt", "tokens", "messages": [[one for each size of piece]], "accepted": [bool], "warnings"},
 *           or {"error", "status"}
 *
 * A folder with a tokenizer may be the argument. Then "tokens" are fed as the engine would, under the budget,
 * and "walks" asks for so many messages of random tokens that the grammar allows. */
#include <stdio.h>

#include "chat/turn.h"
#include "grammar/constraint.h"

typedef struct {
    const json_t *job;
    const puna_tokenizer *tokenizer;
    puna_chat_template *chat_template;
    puna_chat_settings settings;
    json_t *result;
    puna_error err;
    uint64_t random;
} run;

static puna_auto_switch switch_of(const json_t *value) {
    return !value ? PUNA_AUTO : json_is_true(value) ? PUNA_ON : PUNA_OFF;
}

static puna_chat_settings settings_of(const json_t *given) {
    return (puna_chat_settings){.variables = json_object_get(given, "variables"),
                                .reasoning = switch_of(json_object_get(given, "reasoning")),
                                .preserve_reasoning = switch_of(json_object_get(given, "preserve")),
                                .budget_message = json_string_value(json_object_get(given, "budget_message")),
                                .no_prefill = json_is_true(json_object_get(given, "no_prefill")),
                                .streams_calls = json_is_true(json_object_get(given, "streams_calls")),
                                .skip_parsing = json_is_true(json_object_get(given, "skip_parsing"))};
}

static puna_status begin(run *r, puna_chat_turn **turn) {
    return puna_chat_turn_begin(r->chat_template, &r->settings, json_object_get(r->job, "request"), turn, &r->err);
}

/* Gives the message, and how much of it was there before the end. */
static puna_status parse(run *r, puna_str text, size_t piece, json_t *messages) {
    puna_chat_turn *turn;
    PUNA_TRY(begin(r, &turn));
    puna_status status = PUNA_OK;
    for (size_t at = 0; status == PUNA_OK && at < text.length; at += piece)
        status = puna_chat_turn_add_text(turn, puna_str_part(text, at, PUNA_MIN(at + piece, text.length)), &r->err);
    json_t *streamed = puna_chat_reply_message(puna_chat_turn_reply(turn));
    if (status == PUNA_OK) status = puna_chat_turn_finish(turn, &r->err);
    json_t *message = puna_chat_reply_message(puna_chat_turn_reply(turn));
    json_object_set_new(message, "streamed", streamed);
    json_array_append_new(messages, message);
    puna_chat_turn_free(turn);
    return status;
}

static puna_status parse_replies(run *r) {
    const json_t *replies = json_object_get(r->job, "replies"), *pieces = json_object_get(r->job, "pieces");
    json_t *all = json_array();
    json_object_set_new(r->result, "messages", all);
    for (size_t i = 0; i < json_array_size(replies); i++) {
        json_array_append_new(all, json_array());
        for (size_t j = 0; j < json_array_size(pieces); j++)
            PUNA_TRY(parse(r, puna_json_str(json_array_get(replies, i)),
                           (size_t)json_integer_value(json_array_get(pieces, j)), json_array_get(all, i)));
    }
    return PUNA_OK;
}

static puna_status check_texts(run *r, const puna_chat_turn *turn) {
    const json_t *texts = json_object_get(r->job, "texts");
    if (!texts) return PUNA_OK;
    puna_grammar *grammar;
    puna_status status = puna_chat_turn_grammar(turn, &grammar, &r->err);
    json_t *verdicts = json_array();
    json_object_set_new(r->result, "accepted", verdicts);
    for (size_t i = 0; status == PUNA_OK && i < json_array_size(texts); i++) {
        bool accepted = true;
        if (grammar)
            status = puna_grammar_accepts(grammar, puna_json_str(json_array_get(texts, i)), &accepted, &r->err);
        json_array_append_new(verdicts, json_boolean(accepted));
    }
    puna_grammar_free(grammar);
    return status;
}

static puna_status feed(run *r, puna_chat_turn *turn, puna_token token) {
    PUNA_TRY(puna_chat_turn_add_token(turn, token, &r->err));
    return puna_chat_turn_is_over_budget(turn) ? puna_chat_turn_end_reasoning(turn, &r->err) : PUNA_OK;
}

/* -1 if none is allowed. */
static puna_token pick(run *r, const uint32_t *allowed) {
    puna_token picked = -1;
    for (uint32_t token = 0, seen = 0; token < puna_tokenizer_size(r->tokenizer); token++) {
        if (!(allowed[token / 32] >> token % 32 & 1)) continue;
        r->random = r->random * 6364136223846793005u + 1;
        if ((r->random >> 33) % ++seen == 0) picked = (puna_token)token;
    }
    return picked;
}

/* Adds null if the grammar was not complete in time. */
static puna_status walk(run *r, const puna_grammar *grammar, const puna_token_index *index, json_t *messages) {
    enum { MOST_TOKENS = 3000 };
    puna_chat_turn *turn;
    PUNA_TRY(begin(r, &turn));
    puna_constraint *constraint;
    puna_status status = puna_constraint_create(grammar, index, &constraint, &r->err);
    for (int i = 0; status == PUNA_OK && i < MOST_TOKENS && !puna_constraint_is_complete(constraint); i++) {
        const uint32_t *allowed;
        status = puna_constraint_mask(constraint, &allowed, &r->err);
        const puna_token token = status == PUNA_OK ? pick(r, allowed) : -1;
        if (status == PUNA_OK) status = puna_constraint_accept(constraint, token, &r->err);
        if (status == PUNA_OK) status = feed(r, turn, token);
    }
    if (status == PUNA_OK) status = puna_chat_turn_finish(turn, &r->err);
    if (status == PUNA_OK)
        json_array_append_new(messages, puna_constraint_is_complete(constraint)
                                            ? puna_chat_reply_message(puna_chat_turn_reply(turn))
                                            : json_null());
    puna_constraint_free(constraint);
    puna_chat_turn_free(turn);
    return status;
}

static puna_status take_walks(run *r, const puna_chat_turn *turn) {
    const json_int_t count = json_integer_value(json_object_get(r->job, "walks"));
    if (count == 0) return PUNA_OK;
    puna_grammar *grammar;
    puna_token_index *index;
    PUNA_TRY(puna_chat_turn_grammar(turn, &grammar, &r->err));
    puna_status status = puna_token_index_create(r->tokenizer, &index, &r->err);
    json_object_set_new(r->result, "walks", json_array());
    for (json_int_t i = 0; status == PUNA_OK && i < count; i++)
        status = walk(r, grammar, index, json_object_get(r->result, "walks"));
    puna_token_index_free(index);
    puna_grammar_free(grammar);
    return status;
}

static puna_status feed_tokens(run *r, puna_chat_turn *turn) {
    const json_t *tokens = json_object_get(r->job, "tokens");
    puna_status status = PUNA_OK;
    for (size_t i = 0; status == PUNA_OK && i < json_array_size(tokens); i++)
        status = feed(r, turn, (puna_token)json_integer_value(json_array_get(tokens, i)));
    if (status == PUNA_OK && tokens) status = puna_chat_turn_finish(turn, &r->err);
    json_object_set_new(r->result, "message", puna_chat_reply_message(puna_chat_turn_reply(turn)));
    return status;
}

static void describe_prompt(run *r, const puna_prompt *prompt) {
    json_t *tokens = json_array(), *boundaries = json_array();
    for (size_t i = 0; i < prompt->tokens.count; i++)
        json_array_append_new(tokens, json_integer(prompt->tokens.ids[i]));
    for (size_t i = 0; i < prompt->n_boundaries; i++)
        json_array_append_new(boundaries, json_integer(prompt->boundaries[i]));
    json_object_set_new(r->result, "prompt", json_stringn(puna_buf_str(&prompt->text).data, prompt->text.length));
    json_object_set_new(r->result, "tokens", tokens);
    json_object_set_new(r->result, "boundaries", boundaries);
}

static void note_warning(void *warnings, puna_log_level level, const char *line) {
    if (level == PUNA_LOG_WARNING) json_array_append_new(warnings, json_string(line));
}

static json_t *run_job(const json_t *job, const puna_tokenizer *tokenizer) {
    run r = {job, tokenizer, NULL, settings_of(json_object_get(job, "settings")), json_object(), {0}, 1};
    const puna_chat_template_origin origin = {.override = json_string_value(json_object_get(job, "template")),
                                              .tokenizer = tokenizer,
                                              .special_tokens = json_object_get(job, "special_tokens")};
    const puna_reporter reporter = {.log = note_warning, .user = json_array()};
    json_object_set_new(r.result, "warnings", reporter.user);
    r.settings.reporter = &reporter;
    puna_chat_turn *turn = NULL;
    puna_status status = puna_chat_template_load(&origin, &r.chat_template, &r.err);
    if (status == PUNA_OK) status = begin(&r, &turn);
    if (status == PUNA_OK) status = feed_tokens(&r, turn);
    if (status == PUNA_OK) status = check_texts(&r, turn);
    if (status == PUNA_OK) status = parse_replies(&r);
    if (status == PUNA_OK) status = take_walks(&r, turn);
    if (status == PUNA_OK) {
        describe_prompt(&r, puna_chat_turn_prompt(turn));
    } else {
        json_object_update_new(r.result, json_pack("{s:s, s:i}", "error", r.err.message, "status", status));
    }
    puna_chat_turn_free(turn);
    puna_chat_template_free(r.chat_template);
    return r.result;
}

int main(int argc, char **argv) {
    puna_tokenizer *tokenizer = NULL;
    json_t *jobs = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    bool ok = json_is_array(jobs) && (argc < 2 || puna_tokenizer_from_folder(argv[1], &tokenizer, NULL) == PUNA_OK);
    for (size_t i = 0; ok && i < json_array_size(jobs); i++) {
        json_t *result = run_job(json_array_get(jobs, i), tokenizer);
        ok = json_dumpf(result, stdout, JSON_ENSURE_ASCII) == 0 && puts("") >= 0;
        json_decref(result);
    }
    json_decref(jobs);
    puna_tokenizer_free(tokenizer);
    return !ok;
}
