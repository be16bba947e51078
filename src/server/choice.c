/* From a choice's tokens to the text that its client may see. */
#include <string.h>

#include "base/system.h"
#include "chat/stops.h"
#include "engine/request.h"
#include "server/job.h"
#include "tokenizer/utf8.h"

static const puna_model *model_of(const puna_choice *choice) { return choice->job->exchange->server->served.model; }

/* Where a line starts that is indented too little, or SIZE_MAX. */
static size_t scan_lines(puna_choice *choice, puna_str text) {
    for (; choice->scanned < text.length; choice->scanned++) {
        const char c = text.data[choice->scanned];
        if (c == ' ' || c == '\t') {
            choice->indent += choice->indent >= 0;
            continue;
        }
        if (choice->indent >= 0 && choice->indent < choice->job->min_indent) return choice->scanned;
        choice->indent = c == '\n' ? 0 : -1;
        choice->has_new_line |= c == '\n';
    }
    return SIZE_MAX;
}

/* Text that may yet become a stop string is held back, unless it is the last. */
static void clear_text(puna_choice *choice, bool is_last) {
    const puna_job *job = choice->job;
    const puna_chat_reply *reply = puna_choice_reply(choice);
    const puna_str text = puna_buf_str(&reply->content);
    const size_t outdent = scan_lines(choice, text);
    const puna_stop_search found = puna_stops_find(job->stops, job->n_stops, text, choice->cleared, is_last);
    choice->cleared = found.clear;
    if (found.word && found.clear < outdent) {
        choice->stop = PUNA_STOP_WORD;
        choice->stop_word = *found.word;
    } else if (outdent != SIZE_MAX) {
        choice->stop = PUNA_STOP_LIMIT;
        choice->cleared = outdent;
    }
    if (!choice->stop) choice->cleared_calls = reply->n_calls;
}

static puna_status add_score(puna_choice *choice, puna_score score, const puna_logprob *top, puna_error *err) {
    puna_job *job = choice->job;
    score.n_top = PUNA_MIN(score.n_top, (size_t)job->top_logprobs);
    if ((job->held_scores += score.n_top + 1) > PUNA_MAX_HELD_SCORES)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "one reply may hold %d log-probabilities; ask for fewer, or \"stream\" them",
                         PUNA_MAX_HELD_SCORES);
    if (!PUNA_RESERVE(choice->scores, choice->scores_capacity, choice->n_scores + 1) ||
        !(score.top = puna_malloc(score.n_top, sizeof *top)))
        return puna_fail_memory(err);
    if (top) memcpy(score.top, top, score.n_top * sizeof *top);
    choice->scores[choice->n_scores++] = score;
    return PUNA_OK;
}

puna_status puna_choice_add_logits(puna_choice *choice, const puna_event *event, puna_error *err) {
    if (choice->generated.count) return PUNA_OK;
    const puna_token *tokens = choice->prompt->tokens.ids;
    if (event->position == 0) PUNA_TRY(add_score(choice, (puna_score){.token = tokens[0]}, NULL, err));
    if (event->position + 1 >= choice->prompt_tokens) return PUNA_OK;

    const puna_token token = tokens[event->position + 1];
    const int32_t n_tokens = puna_vocabulary_of(model_of(choice)->tokenizer).n_tokens;
    puna_logprobs *found = &choice->job->prompt_logprobs;
    puna_logprobs_of_row(found, event->logits, n_tokens, token);
    return add_score(choice, (puna_score){token, true, found->chosen, NULL, (size_t)found->count}, found->top, err);
}

static void add_plain_token(puna_choice *choice, puna_token token) {
    const puna_job *job = choice->job;
    const puna_model *model = model_of(choice);
    bool shows_control = job->exchange->server->config->shows_control_tokens;
    for (size_t i = 0; i < job->n_preserved; i++)
        shows_control |= puna_str_equal(job->preserved[i], puna_tokenizer_piece(model->tokenizer, token));
    choice->detokenizer.show_control = shows_control;
    if (shows_control || !puna_model_is_stop(model, token))
        puna_detokenize(model->tokenizer, &choice->detokenizer, token, &choice->plain.content);
}

puna_status puna_choice_add_token(puna_choice *choice, const puna_event *event, puna_error *err) {
    const puna_job *job = choice->job;
    const puna_model *model = model_of(choice);
    choice->generation_seconds = (double)(puna_now_ns() - choice->prompt_done_ns) * 1e-9;
    PUNA_TRY(puna_tokens_add(&choice->generated, &event->token, 1, err));
    if (job->top_logprobs >= 0)
        PUNA_TRY(add_score(choice, (puna_score){event->token, true, event->logprob, NULL, event->n_top_logprobs},
                           event->top_logprobs, err));
    const size_t reasoning = puna_choice_reply(choice)->reasoning.length;
    if (choice->turn)
        PUNA_TRY(puna_chat_turn_add_token(choice->turn, event->token, err));
    else
        add_plain_token(choice, event->token);
    if (choice->plain.content.failed) return puna_fail_memory(err);
    if (puna_choice_reply(choice)->reasoning.length > reasoning)
        choice->reasoning_tokens = (int32_t)choice->generated.count;

    const puna_str piece = puna_tokenizer_piece(model->tokenizer, event->token);
    const bool is_late = job->max_generation_ms > 0 && choice->generation_seconds * 1000 > job->max_generation_ms;
    clear_text(choice, false);
    if (choice->stop || !is_late || puna_str_find(piece, puna_str_of("\n"), 0) == SIZE_MAX) return PUNA_OK;
    return puna_choice_finish(choice, PUNA_STOP_LIMIT, err);
}

puna_status puna_choice_finish(puna_choice *choice, puna_stop stop, puna_error *err) {
    if (choice->stop) return PUNA_OK;
    if (choice->turn) PUNA_TRY(puna_chat_turn_finish(choice->turn, err));
    puna_detokenize_end(&choice->detokenizer, &choice->plain.content);
    if (choice->plain.content.failed) return puna_fail_memory(err);
    clear_text(choice, true);
    if (!choice->stop) choice->stop = stop;
    return PUNA_OK;
}

bool puna_choice_has_call(const puna_choice *choice) {
    for (size_t i = 0; i < choice->cleared_calls; i++)
        if (puna_choice_reply(choice)->calls[i].state == PUNA_CALL_COMPLETE) return true;
    return false;
}

/* NULL unless the client has a call's start, or is to get it, and not its end. */
static const puna_chat_call *open_call(const puna_choice *choice) {
    const puna_chat_call *last =
        choice->cleared_calls ? &puna_choice_reply(choice)->calls[choice->cleared_calls - 1] : NULL;
    return last && last->state == PUNA_CALL_OPEN ? last : NULL;
}

puna_delta puna_choice_delta(puna_choice *choice) {
    const puna_chat_reply *reply = puna_choice_reply(choice);
    const puna_chat_call *open = open_call(choice);
    size_t n_calls = choice->cleared_calls - choice->sent.calls;
    if (n_calls == 1 && open && choice->sent.has_open_call && open->arguments.length == choice->sent.arguments)
        n_calls = 0;
    const size_t n_tokens = choice->generated.count - choice->sent.tokens;
    return (puna_delta){
        .choice = choice,
        .reasoning = puna_str_part(puna_buf_str(&reply->reasoning), choice->sent.reasoning, reply->reasoning.length),
        .content = puna_str_part(puna_buf_str(&reply->content), choice->sent.content, choice->cleared),
        .calls = n_calls ? reply->calls + choice->sent.calls : NULL,
        .first_call = choice->sent.calls,
        .n_calls = n_calls,
        .continues_call = n_calls && choice->sent.has_open_call,
        .sent_arguments = choice->sent.arguments,
        .tokens = n_tokens ? choice->generated.ids + choice->sent.tokens : NULL,
        .n_tokens = n_tokens,
        .scores = choice->scores,
        .n_scores = choice->n_scores,
    };
}

static void drop_scores(puna_choice *choice) {
    for (; choice->n_scores > 0; choice->n_scores--) {
        puna_score *score = &choice->scores[choice->n_scores - 1];
        choice->job->held_scores -= score->n_top + 1;
        puna_free(score->top);
    }
}

void puna_choice_mark_sent(puna_choice *choice) {
    choice->sent.reasoning = puna_choice_reply(choice)->reasoning.length;
    choice->sent.content = choice->cleared;
    const puna_chat_call *open = open_call(choice);
    choice->sent.has_open_call = open;
    choice->sent.arguments = open ? open->arguments.length : 0;
    choice->sent.calls = choice->cleared_calls - choice->sent.has_open_call;
    choice->sent.tokens = choice->generated.count;
    drop_scores(choice);
}

void puna_choice_clear(puna_choice *choice) {
    puna_free(choice->embedding);
    drop_scores(choice);
    puna_free(choice->scores);
    puna_chat_turn_free(choice->turn);
    puna_buf_free(&choice->plain.content);
    puna_free(choice->generated.ids);
    puna_free(choice->window.ids);
}
