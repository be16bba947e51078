#include "cli/reply.h"

#include "base/terminal.h"
#include "chat/stops.h"
#include "engine/engine.h"
#include "engine/shift.h"

static double per_second(int32_t tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

static void report_speed(const puna_reporter *reporter, const puna_event *end) {
    const int32_t fresh = end->prompt_tokens - end->cached_tokens;
    puna_log(reporter, PUNA_LOG_INFO, "[prompt: %d tokens, %.1f/s | reply: %d tokens, %.1f/s]", fresh,
             per_second(fresh, end->prompt_seconds), end->generated_tokens,
             /* The first token comes from the prompt's last step. */
             per_second(end->generated_tokens - 1, end->generation_seconds));
}

static puna_status finish(const puna_args *args, const puna_event *end, puna_str reply, puna_error *err) {
    const puna_reporter *reporter = &args->console->reporter;
    puna_console_end_progress(args->console);
    const bool failed_at_once = end->reason == PUNA_END_ERROR && !reply.length;
    if (!failed_at_once && !puna_str_ends(reply, "\n")) puna_console_write(args->console, puna_str_of("\n"));
    PUNA_TRY(puna_console_flush(err));

    if (end->reason == PUNA_END_ERROR) return puna_fail(err, end->error->status, "%s", end->error->message);
    if (end->reason == PUNA_END_CONTEXT)
        puna_log(reporter, PUNA_LOG_WARNING, "the reply was cut short, since the context is full; -c sets its size");
    if (end->reason == PUNA_END_CANCELLED)
        puna_log(reporter, PUNA_LOG_INFO, "[stopped]");
    else if (args->show_timings)
        report_speed(reporter, end);
    return PUNA_OK;
}

static void show_progress(const puna_args *args, int32_t position, size_t prompt_tokens) {
    if (args->display_prompt && args->console->stdout_is_terminal) return; /* a bar would erase its last line */
    puna_console_progress(args->console, "reading the prompt", (uint64_t)position, prompt_tokens, "tokens");
}

typedef struct {
    const puna_conversation *conversation;
    puna_chat_turn *turn; /* NULL for plain text */
    puna_buf text;        /* where that goes */
    size_t shown_reasoning, shown_content;
    bool reasoning_is_open; /* its last line has no end yet */
    bool is_over_budget, is_stopped, must_shift;
    puna_detokenizer detokenizer;
    puna_tokens window; /* what the engine's sequence holds */
    int32_t kept;       /* of that, by a shift; -1 if there may be none */
    puna_event earlier; /* the figures of requests that the budget or the context ended */
} printer;

static puna_str content_of(const printer *p) {
    return puna_buf_str(p->turn ? &puna_chat_turn_reply(p->turn)->content : &p->text);
}

/* As in llama.cpp, plain text keeps the stop string, which is often the other speaker's name, and a chat does not. */
static puna_str cleared_content(printer *p, bool is_last) {
    const puna_conversation *c = p->conversation;
    const puna_stop_search found = puna_stops_find(c->stops, c->n_stops, content_of(p), p->shown_content, is_last);
    p->is_stopped = found.word;
    return puna_str_part(content_of(p), p->shown_content,
                         found.clear + (found.word && !p->turn ? found.word->length : 0));
}

static void show_new_text(printer *p, bool is_last) {
    puna_console *console = p->conversation->args->console;
    const puna_str content = cleared_content(p, is_last);
    if (p->turn && p->conversation->settings.reasoning_format == PUNA_REASONING_APART) {
        const puna_str reasoning =
            puna_pattern_tail(puna_buf_str(&puna_chat_turn_reply(p->turn)->reasoning), p->shown_reasoning);
        puna_console_write_aside(console, reasoning);
        p->shown_reasoning += reasoning.length;
        p->reasoning_is_open |= reasoning.length > 0;
    }
    if (p->reasoning_is_open && (content.length > 0 || is_last)) {
        puna_console_write_aside(console, puna_str_of("\n\n"));
        p->reasoning_is_open = false;
    }
    puna_console_write(console, content);
    p->shown_content += content.length;
}

static puna_status take_text(printer *p, const puna_event *event, puna_error *err) {
    const puna_model *model = p->conversation->model;
    if (event->kind == PUNA_EVENT_TOKEN) PUNA_TRY(puna_tokens_add(&p->window, &event->token, 1, err));
    if (!p->turn) {
        if (event->kind == PUNA_EVENT_END)
            puna_detokenize_end(&p->detokenizer, &p->text);
        else if (!puna_model_is_stop(model, event->token))
            puna_detokenize(model->tokenizer, &p->detokenizer, event->token, &p->text);
        return p->text.failed ? puna_fail_memory(err) : PUNA_OK;
    }
    if (event->kind == PUNA_EVENT_END) return puna_chat_turn_finish(p->turn, err);
    PUNA_TRY(puna_chat_turn_add_token(p->turn, event->token, err));
    p->is_over_budget = !puna_steering_has_gbnf(&p->conversation->steering) && puna_chat_turn_is_over_budget(p->turn);
    return PUNA_OK;
}

/* Counts a request that went on after the budget or a shift as part of the first. */
static puna_event total_of(const printer *p, puna_event end) {
    if (p->earlier.kind != PUNA_EVENT_END) return end;
    end.generated_tokens += p->earlier.generated_tokens;
    end.generation_seconds += p->earlier.generation_seconds + end.prompt_seconds;
    end.prompt_tokens = p->earlier.prompt_tokens;
    end.cached_tokens = p->earlier.cached_tokens;
    end.prompt_seconds = p->earlier.prompt_seconds;
    return end;
}

static puna_status show_event(printer *p, const puna_event *event, size_t prompt_tokens, puna_error *err) {
    const puna_args *args = p->conversation->args;
    const puna_tokenizer *tokenizer = p->conversation->model->tokenizer;
    if (event->kind == PUNA_EVENT_PROGRESS) show_progress(args, event->position, prompt_tokens);
    if (p->is_over_budget && event->kind == PUNA_EVENT_END) {
        const puna_event end = total_of(p, *event);
        const int32_t limit = p->conversation->request.max_tokens;
        p->is_over_budget = end.reason == PUNA_END_CANCELLED && (limit < 0 || end.generated_tokens < limit);
        if (p->is_over_budget) p->earlier = end;
    }
    const bool is_full = event->kind == PUNA_EVENT_END && event->reason == PUNA_END_CONTEXT;
    p->must_shift = is_full && !p->is_stopped && p->kept >= 0 && puna_tokens_shift(&p->window, p->kept, tokenizer);
    if (p->must_shift) p->earlier = total_of(p, *event);
    if (p->is_over_budget || p->must_shift) return PUNA_OK;
    if (event->kind != PUNA_EVENT_END && (event->kind != PUNA_EVENT_TOKEN || p->is_stopped)) return PUNA_OK;

    const size_t shown = p->shown_content;
    if (!p->is_stopped) {
        PUNA_TRY(take_text(p, event, err));
        show_new_text(p, event->kind == PUNA_EVENT_END);
    }
    if (event->kind == PUNA_EVENT_END) {
        puna_event end = total_of(p, *event);
        if (p->is_stopped) end.reason = PUNA_END_STOP;
        return finish(args, &end, puna_str_part(content_of(p), 0, p->shown_content), err);
    }
    if (args->show_control_tokens && puna_tokenizer_is_control(tokenizer, event->token) && shown == p->shown_content)
        puna_console_write(args->console, puna_tokenizer_piece(tokenizer, event->token));
    return puna_console_flush(err);
}

static puna_status run_request(printer *p, const puna_prompt *prompt, const puna_grammar *grammar, puna_error *err) {
    const puna_conversation *c = p->conversation;
    puna_request_options options = c->request;
    if (options.max_tokens > 0) options.max_tokens -= p->earlier.generated_tokens;
    puna_request_id id;
    PUNA_TRY(
        puna_submit_with(c->engine, prompt, &options, (puna_request_extras){&c->steering.sampling, grammar}, &id, err));
    const bool is_repeat = c->keeps_text && json_array_size(c->messages) > 2; /* the screen has that text already */
    if (c->args->display_prompt && p->earlier.kind != PUNA_EVENT_END && !is_repeat)
        puna_console_write(c->args->console, puna_buf_str(&prompt->text));
    show_progress(c->args, 0, prompt->tokens.count);

    puna_status status = PUNA_OK;
    for (const puna_event *event; (event = puna_next_event(c->engine));) {
        puna_prompt_cache_note(c->prompt_cache, event);
        if (status == PUNA_OK) status = show_event(p, event, prompt->tokens.count, err);
        if (status != PUNA_OK || p->is_over_budget || p->is_stopped || puna_interrupt_take())
            puna_cancel(c->engine, id);
    }
    return status;
}

/* Neither a grammar's state nor images and audio would survive a shift. */
static puna_status generate(printer *p, const puna_prompt *prompt, const puna_grammar *grammar, puna_error *err) {
    const puna_args *args = p->conversation->args;
    const int32_t kept = args->keep.value < 0 ? (int32_t)prompt->tokens.count : args->keep.value;
    p->kept = args->context_shift && !grammar && prompt->media.count == 0 ? kept : -1;
    puna_status status = puna_tokens_add(&p->window, prompt->tokens.ids, prompt->tokens.count, err);
    if (status == PUNA_OK) status = run_request(p, prompt, grammar, err);
    while (status == PUNA_OK && p->must_shift) status = run_request(p, &(puna_prompt){.tokens = p->window}, NULL, err);
    puna_prompt_cache_save(p->conversation->prompt_cache);
    puna_free(p->window.ids);
    p->window = (puna_tokens){0};
    return status;
}

puna_status puna_reply_print(const puna_conversation *c, const puna_prompt *prompt, puna_buf *out, puna_error *err) {
    printer p = {.conversation = c};
    const puna_status status = generate(&p, prompt, c->steering.grammar, err);
    puna_buf_truncate(&p.text, p.shown_content);
    *out = p.text;
    return status;
}

/* A schema holds for the answer, not for the reasoning before it. */
static puna_status generate_turn(printer *p, puna_error *err) {
    const puna_conversation *c = p->conversation;
    const puna_reply_format *format = &puna_chat_template_format(c->model->chat_template, NULL)->reply;
    puna_grammar *framed = NULL;
    if (format->reasoning_end.length > 0 || format->content_start.count > 0)
        PUNA_TRY(puna_chat_turn_grammar(p->turn, &framed, err));
    const puna_status status = generate(p, puna_chat_turn_prompt(p->turn), framed ? framed : c->steering.grammar, err);
    puna_grammar_free(framed);
    return status;
}

puna_status puna_reply_print_turn(const puna_conversation *c, puna_chat_turn *turn, puna_chat_reply *shown,
                                  puna_error *err) {
    printer p = {.conversation = c, .turn = turn};
    PUNA_TRY(generate_turn(&p, err));
    while (p.is_over_budget) {
        p.is_over_budget = false;
        PUNA_TRY(puna_chat_turn_end_reasoning(turn, err));
        PUNA_TRY(generate_turn(&p, err));
    }
    *shown = *puna_chat_turn_reply(turn);
    shown->content.length = p.shown_content;
    return PUNA_OK;
}
