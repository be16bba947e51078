#include "cli/reply.h"

#include "base/terminal.h"
#include "engine/engine.h"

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

static puna_status show_event(const puna_conversation *c, const puna_event *event, size_t prompt_tokens,
                              puna_buf *reply, puna_error *err) {
    const puna_args *args = c->args;
    const puna_tokenizer *tokenizer = c->model->tokenizer;
    if (event->kind == PUNA_EVENT_PROGRESS) show_progress(args, event->position, prompt_tokens);
    if (event->kind != PUNA_EVENT_TOKEN && event->kind != PUNA_EVENT_END) return PUNA_OK;

    puna_buf_add(reply, event->text, event->text_length);
    if (reply->failed) return puna_fail_memory(err);
    puna_console_write(args->console, (puna_str){event->text, event->text_length});
    if (event->kind == PUNA_EVENT_END) return finish(args, event, puna_buf_str(reply), err);
    if (args->show_control_tokens && puna_tokenizer_is_control(tokenizer, event->token))
        puna_console_write(args->console, puna_tokenizer_piece(tokenizer, event->token));
    return puna_console_flush(err);
}

puna_status puna_reply_print(const puna_conversation *c, const puna_prompt *prompt, puna_buf *out, puna_error *err) {
    const puna_args *args = c->args;
    size_t prompt_tokens;
    puna_prompt_tokens(prompt, &prompt_tokens);
    puna_request_id id;
    const puna_request_extras extras = {&c->steering.sampling, c->steering.grammar};
    PUNA_TRY(puna_submit_with(c->engine, prompt, &c->request, extras, &id, err));
    if (args->display_prompt) puna_console_write(args->console, puna_buf_str(&prompt->text));
    show_progress(args, 0, prompt_tokens);

    puna_status status = PUNA_OK;
    for (const puna_event *event; (event = puna_next_event(c->engine));) {
        if (status == PUNA_OK) status = show_event(c, event, prompt_tokens, out, err);
        if (status != PUNA_OK || puna_interrupt_take()) puna_cancel(c->engine, id);
    }
    return status;
}
