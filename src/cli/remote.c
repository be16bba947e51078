#include "cli/remote.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/terminal.h"
#include "chat/parser.h"
#include "hub/http.h"

enum { LONGEST_EVENT = 16 << 20 };

typedef struct {
    puna_console *console;
    puna_error *err;
    puna_buf unread; /* part of a line, or the body of a refusal */
    puna_chat_reply reply;
    bool is_finished;
} listener;

static puna_str message_in(const json_t *failure) {
    return puna_json_str(json_object_get(json_object_get(failure, "error"), "message"));
}

static void show(listener *l, const json_t *choice) {
    const json_t *delta = json_object_get(choice, "delta");
    const puna_str reasoning = puna_json_str(json_object_get(delta, "reasoning_content"));
    const puna_str content = puna_json_str(json_object_get(delta, "content"));
    puna_console_write_aside(l->console, reasoning);
    puna_buf_add(&l->reply.reasoning, reasoning.data, reasoning.length);
    if (content.length && !l->reply.content.length && l->reply.reasoning.length)
        puna_console_write_aside(l->console, puna_str_of("\n\n"));
    puna_console_write(l->console, content);
    puna_buf_add(&l->reply.content, content.data, content.length);
    l->is_finished |= json_is_string(json_object_get(choice, "finish_reason"));
}

static puna_status read_line(listener *l, puna_str line) {
    if (!puna_str_starts(line, "data: {")) return PUNA_OK;
    json_t *event;
    const size_t label = strlen("data: ");
    PUNA_TRY(puna_json_parse((puna_str){line.data + label, line.length - label}, "the server's reply", &event, l->err));
    show(l, json_array_get(json_object_get(event, "choices"), 0));
    const puna_status status =
        json_object_get(event, "error")
            ? puna_fail(l->err, PUNA_ERR_IO, "the server failed: %.*s", PUNA_STR_ARG(message_in(event)))
            : puna_console_flush(l->err);
    json_decref(event);
    return status;
}

static puna_status receive(void *user, const puna_http_reply *reply, puna_str piece) {
    listener *l = user;
    if (puna_interrupt_take()) return PUNA_ERR_CANCELLED;
    if (l->unread.length > LONGEST_EVENT) return puna_fail(l->err, PUNA_ERR_IO, "the server's reply is not a stream");
    for (size_t at = 0; at < piece.length; at++) {
        puna_buf_add(&l->unread, piece.data + at, 1);
        if (piece.data[at] != '\n' || reply->status != 200) continue;
        PUNA_TRY(read_line(l, puna_buf_str(&l->unread)));
        puna_buf_truncate(&l->unread, 0);
    }
    return l->unread.failed ? puna_fail_memory(l->err) : PUNA_OK;
}

static puna_status fail_refused(const listener *l, long http_status) {
    json_t *body;
    puna_json_parse(puna_buf_str(&l->unread), "", &body, NULL);
    const puna_str message = message_in(body).length ? message_in(body) : puna_str_of("check --server-base");
    const bool is_too_long = json_object_get(json_object_get(body, "error"), "n_ctx");
    const puna_status status = is_too_long ? PUNA_ERR_LIMIT : PUNA_ERR_IO;
    puna_error_set(l->err, status, "the server answers HTTP %ld: %.*s", http_status, PUNA_STR_ARG(message));
    json_decref(body);
    return status;
}

static puna_status converse(listener *l, const char *url, const char *body) {
    puna_http *http;
    PUNA_TRY(puna_http_create(url, puna_environment("LLAMA_API_KEY"), &http, l->err));
    puna_http_reply reply;
    const puna_http_request request = {.url = url, .receive = receive, .user = l, .body = body};
    const puna_status status = puna_http_send(http, &request, &reply, l->err);
    puna_http_free(http);
    if (status == PUNA_OK && reply.status != 200) return fail_refused(l, reply.status);
    if (l->is_finished || l->reply.content.length)
        if (!puna_str_ends(puna_buf_str(&l->reply.content), "\n")) puna_console_write(l->console, puna_str_of("\n"));
    if (status == PUNA_OK && !l->is_finished) return puna_fail(l->err, PUNA_ERR_IO, "the server's reply broke off");
    return status == PUNA_OK || status == PUNA_ERR_CANCELLED ? puna_console_flush(l->err) : status;
}

puna_status puna_remote_answer(const puna_args *args, json_t *messages, puna_error *err) {
    puna_str base = puna_str_of(args->chat.server);
    if (!puna_url_is_http(base.data))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--server-base must be an address such as http://localhost:8080");
    if (puna_str_ends(base, "/")) base.length--;
    if (puna_str_ends(base, "/v1")) base.length -= strlen("/v1");
    char *url = puna_format("%.*s/v1/chat/completions", (int)base.length, base.data);
    json_t *request = json_pack("{s:O, s:b}", "messages", messages, "stream", true);
    char *body = json_dumps(request, JSON_COMPACT);
    json_decref(request);

    listener l = {.console = args->console, .err = err};
    puna_status status = url && body ? converse(&l, url, body) : puna_fail_memory(err);
    if (status == PUNA_OK && json_array_append_new(messages, puna_chat_reply_message(&l.reply)) != 0)
        status = puna_fail_memory(err);
    puna_buf_free(&l.unread);
    puna_buf_free(&l.reply.reasoning);
    puna_buf_free(&l.reply.content);
    free(body);
    puna_free(url);
    return status;
}
