/* The interactive side of puna run. */
#include <string.h>

#include "base/terminal.h"
#include "cli/attach.h"
#include "cli/conversation.h"
#include "cli/editor.h"
#include "cli/words.h"

static const char help[] = "/clear         start a new conversation\n"
                           "/regen         ask for another reply to the last message\n"
                           "/read FILE     send a text file with the next message\n"
                           "/glob PATTERN  the same for all that match, such as src/**/*.c\n"
                           "/image FILE    send an image with it, if the model sees\n"
                           "/audio FILE    send a sound with it, if the model hears\n"
                           "/exit          leave, as Ctrl-D does\n"
                           "Ctrl-C stops a reply. End a line with \\ to %s.\n";

static const char with_argument[] = "/read|/glob|/image|/audio";

typedef struct {
    puna_conversation *conversation;
    const puna_reporter *reporter;
    puna_buf files; /* waiting for a message */
    bool is_typed;  /* a person is there to read an error and try again */
    bool is_opening, is_over;
} chat;

typedef struct {
    puna_str name, argument;
} command;

/* A slash and letters alone, so that a message may still start with a path. The name is empty for a message. */
static command command_in(puna_str line) {
    if (!puna_str_starts(line, "/")) return (command){0};
    const puna_str name = {line.data, 1 + strspn(line.data + 1, "abcdefghijklmnopqrstuvwxyz?")};
    const puna_str rest = {line.data + name.length, line.length - name.length}, argument = puna_trimmed(rest);
    const bool takes_argument = puna_is_among(name, with_argument) && puna_str_starts(rest, " ");
    return takes_argument || !argument.length ? (command){name, argument} : (command){0};
}

static puna_status say(chat *c, puna_str text, puna_error *err) {
    const puna_args *args = c->conversation->args;
    const bool is_framed = c->conversation->keeps_text && !c->is_opening;
    if (is_framed && args->chat.input_prefix) puna_conversation_add_typed(args, args->chat.input_prefix, &c->files);
    puna_buf_add(&c->files, text.data, text.length);
    if (is_framed) puna_buf_add_text(&c->files, "\n");
    if (is_framed && args->chat.input_suffix) puna_conversation_add_typed(args, args->chat.input_suffix, &c->files);
    const puna_status status =
        c->files.failed ? puna_fail_memory(err) : puna_conversation_say(c->conversation, puna_buf_str(&c->files), err);
    puna_buf_free(&c->files);
    c->is_over = status == PUNA_OK && args->chat.single_turn;
    return status;
}

static puna_status attach_media(chat *c, puna_str name, puna_error *err) {
    char *path = puna_typed_path(name);
    const puna_status status = path ? puna_conversation_attach(c->conversation, path, err) : puna_fail_memory(err);
    if (status == PUNA_OK) puna_log(c->reporter, PUNA_LOG_INFO, "[%s goes with your next message]", path);
    puna_free(path);
    return status;
}

/* Carries out a command that does not involve the model. */
static puna_status obey(chat *c, command typed, puna_error *err) {
    if (puna_is_among(typed.name, with_argument) && !typed.argument.length)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%.*s needs a file's name after it", PUNA_STR_ARG(typed.name));
    if (puna_str_is(typed.name, "/read")) return puna_attach_file(typed.argument, c->reporter, &c->files, err);
    if (puna_str_is(typed.name, "/glob")) return puna_attach_matches(typed.argument, c->reporter, &c->files, err);
    if (puna_is_among(typed.name, "/image|/audio")) return attach_media(c, typed.argument, err);
    if (puna_str_is(typed.name, "/clear")) {
        puna_conversation_clear(c->conversation);
        puna_buf_free(&c->files);
        puna_log(c->reporter, PUNA_LOG_INFO, "[cleared]");
    } else if (puna_is_among(typed.name, "/help|/?")) {
        fprintf(stderr, help, c->conversation->args->chat.multiline ? "send the message" : "go on in the next");
    } else if (puna_is_among(typed.name, "/exit|/quit|/bye")) {
        c->is_over = true;
    } else {
        return puna_fail(err, PUNA_ERR_ARGUMENT, "unknown command %.*s; /help lists them", PUNA_STR_ARG(typed.name));
    }
    return PUNA_OK;
}

/* Fails only if the chat cannot go on. */
static puna_status take_turn(chat *c, puna_str line, command typed, puna_error *err) {
    const bool is_retry = puna_str_is(typed.name, "/regen"), asks_model = is_retry || !typed.name.length;
    const puna_status status = is_retry     ? puna_conversation_retry(c->conversation, err)
                               : asks_model ? say(c, line, err)
                                            : obey(c, typed, err);
    if (!c->is_typed || c->is_over || (asks_model && (status == PUNA_ERR_IO || status == PUNA_ERR_DEVICE)))
        return status;
    if (status != PUNA_OK) puna_console_error(c->conversation->args->console, err);
    if (status == PUNA_ERR_LIMIT && asks_model)
        puna_log(c->reporter, PUNA_LOG_INFO,
                 "That message was left out. Send a shorter one, or start over with /clear.");
    fputc('\n', stderr);
    return PUNA_OK;
}

static puna_status open_with(chat *c, puna_str prompt, puna_error *err) {
    if (c->conversation->args->chat.waits_first) {
        puna_buf_add(&c->files, prompt.data, prompt.length);
        if (!c->conversation->keeps_text) puna_buf_add_text(&c->files, "\n\n");
        return PUNA_OK;
    }
    c->is_opening = true;
    const puna_status status = take_turn(c, prompt, (command){0}, err);
    c->is_opening = false;
    return status;
}

puna_status puna_chat(puna_conversation *conversation, puna_str opening, puna_error *err) {
    chat c = {conversation, &conversation->args->console->reporter, .is_typed = puna_is_terminal(stdin)};
    puna_editor *editor;
    PUNA_TRY(puna_editor_create(conversation->args, &editor, err));
    if (c.is_typed) {
        puna_interrupt_catch();
        puna_log(c.reporter, PUNA_LOG_INFO, "Type a message, or /help. Ctrl-C stops a reply; Ctrl-D leaves.\n");
    }

    puna_buf input = {0};
    puna_status status = opening.length ? open_with(&c, opening, err) : PUNA_OK;
    while (status == PUNA_OK && !c.is_over && puna_editor_read(editor, &input)) {
        const puna_str line = puna_buf_str(&input);
        if (input.failed)
            status = puna_fail_memory(err);
        else if (puna_trimmed(line).length)
            status = take_turn(&c, line, command_in(line), err);
    }
    puna_buf_free(&input);
    puna_buf_free(&c.files);
    puna_editor_free(editor);
    return status;
}
