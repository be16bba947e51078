/* puna run */
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/conversation.h"
#include "cli/text.h"

enum { STDIN_PATIENCE_SECONDS = 3 };

/* A script's idle standard input looks like a slow pipe, and waiting for its end would hang. So when the flags give a
 * prompt already, input has a few seconds to start. */
static bool has_piped_input(const puna_args *args) {
    if (puna_is_terminal(stdin) || puna_args_want_chat(args)) return false;
    if (args->prompt_file && puna_str_is(puna_str_of(args->prompt_file), "-")) return false; /* read already */
    if (!args->prompt && !args->prompt_file) return true;
    if (puna_is_in_typed_pipeline() || puna_stdin_wait(STDIN_PATIENCE_SECONDS * 1000)) return true;
    puna_log(&args->console->reporter, PUNA_LOG_WARNING,
             "going on without standard input, which was silent for %d s; -f - waits for it, </dev/null skips it",
             STDIN_PATIENCE_SECONDS);
    return false;
}

/* Joins a part to the prompt with an empty line, and releases it. */
static void add_part(puna_buf *prompt, puna_buf *part) {
    if (prompt->length && part->length) puna_buf_add_text(prompt, "\n\n");
    puna_buf_add(prompt, puna_buf_str(part).data, part->length);
    prompt->failed |= part->failed;
    puna_buf_free(part);
}

/* The question goes last, after the material that it is about. */
static puna_status add_input_and_question(const puna_args *args, puna_buf *prompt, puna_error *err) {
    puna_buf part = {0};
    const puna_status status =
        has_piped_input(args) ? puna_text_read("-", &args->console->reporter, &part, err) : PUNA_OK;
    add_part(prompt, &part);
    if (status != PUNA_OK) return status;
    if (args->prompt) puna_conversation_add_typed(args, args->prompt, &part);
    add_part(prompt, &part);
    if (prompt->failed) return puna_fail_memory(err);
    if (!prompt->length)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "the prompt is empty: give one with -p or -f, pipe one in, or chat from a terminal");
    return PUNA_OK;
}

/* In the order that shows a mistake soonest: the user's files, the model's, standard input, and then the weights. */
static puna_status converse(puna_conversation *c, puna_buf *prompt, puna_error *err) {
    const puna_args *args = c->args;
    const bool has_prompt =
        args->prompt || args->prompt_file || !(puna_is_terminal(stdin) || puna_args_want_chat(args));
    if (args->prompt_file) PUNA_TRY(puna_text_read(args->prompt_file, &args->console->reporter, prompt, err));
    PUNA_TRY(puna_conversation_open(c, err));
    if (has_prompt) PUNA_TRY(add_input_and_question(args, prompt, err));
    PUNA_TRY(puna_conversation_start(c, err));
    if (has_prompt && !args->chat.waits_first && (!args->chat.wanted || args->chat.single_turn))
        return puna_conversation_say(c, puna_buf_str(prompt), err);
    return puna_chat(c, puna_buf_str(prompt), err);
}

puna_status puna_run_main(const puna_args *args, puna_error *err) {
    puna_conversation conversation = {.args = args};
    puna_buf prompt = {0};
    const puna_status status = converse(&conversation, &prompt, err);
    puna_buf_free(&prompt);
    puna_conversation_close(&conversation);
    return status;
}
