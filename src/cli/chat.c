/* The interactive side of puna run. */
#include <string.h>

#include "base/terminal.h"
#include "cli/conversation.h"
#include "cli/editor.h"

static const char *const help_lines[] = {
    "/clear  start a new conversation",
    "/regen  ask for another reply to the last message",
    "/exit   leave, as Ctrl-D does",
    "Ctrl-C stops a reply. End a line with \\ to go on in the next.",
};

static const char blanks[] = " \t\n";

/* A slash and letters alone, so that a message may still start with a path. Empty if the message is no command. */
static puna_str command_in(const char *message) {
    const size_t length = strspn(message + (message[0] == '/'), "abcdefghijklmnopqrstuvwxyz?") + 1;
    const bool is_command = message[0] == '/' && !message[length + strspn(message + length, blanks)];
    return (puna_str){message, is_command ? length : 0};
}

static puna_status obey(puna_conversation *c, puna_str command, puna_error *err) {
    if (puna_str_is(command, "/regen")) return puna_conversation_retry(c, err);
    if (puna_str_is(command, "/clear")) {
        puna_conversation_clear(c);
        puna_log(&c->args->console->reporter, PUNA_LOG_INFO, "[cleared]");
    } else if (puna_str_is(command, "/help") || puna_str_is(command, "/?")) {
        for (size_t i = 0; i < PUNA_COUNT(help_lines); i++) fprintf(stderr, "%s\n", help_lines[i]);
    } else {
        return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown command %.*s; /help lists them", PUNA_STR_ARG(command));
    }
    return PUNA_OK;
}

/* Fails only if the chat cannot go on. */
static puna_status take_turn(puna_conversation *c, puna_str message, puna_error *err) {
    const puna_str command = command_in(message.data);
    const puna_status status = command.length ? obey(c, command, err) : puna_conversation_say(c, message, err);
    if (status == PUNA_ERR_IO || status == PUNA_ERR_DEVICE) return status;
    if (status != PUNA_OK) puna_console_error(c->args->console, err);
    if (status == PUNA_ERR_LIMIT)
        puna_log(&c->args->console->reporter, PUNA_LOG_INFO,
                 "That message was left out. Send a shorter one, or start over with /clear.");
    fputc('\n', stderr);
    return PUNA_OK;
}

puna_status puna_chat(puna_conversation *c, puna_error *err) {
    const puna_reporter *reporter = &c->args->console->reporter;
    puna_editor *editor;
    PUNA_TRY(puna_editor_create(c->args->keep_history, reporter, &editor, err));
    puna_interrupt_catch();
    puna_log(reporter, PUNA_LOG_INFO, "Type a message, or /help. Ctrl-C stops a reply; Ctrl-D leaves.\n");

    puna_buf input = {0};
    puna_status status = PUNA_OK;
    while (status == PUNA_OK && puna_editor_read(editor, &input)) {
        const puna_str message = puna_buf_str(&input), command = command_in(message.data);
        if (puna_str_is(command, "/exit") || puna_str_is(command, "/quit")) break;
        if (input.failed)
            status = puna_fail_memory(err);
        else if (strspn(message.data, blanks) < message.length)
            status = take_turn(c, message, err);
    }
    puna_buf_free(&input);
    puna_editor_free(editor);
    return status;
}
