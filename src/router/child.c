#include "router/child.h"

#include <string.h>

#include "base/process.h"
#include "base/system.h"
#include "base/thread.h"
#include "server/values.h"

/* No event loop can wait for a pipe on Windows, so a thread does. */
struct puna_child {
    puna_process *process;
    puna_thread *reader;
    struct event *news;

    puna_mutex *lock; /* for all that follows */
    puna_condition *ended;
    json_t *messages;
    bool has_ended;
    int exit_code;
};

static void post(puna_child *child, puna_str line) {
    json_t *message;
    if (puna_json_parse(line, "", &message, NULL) != PUNA_OK) return; /* a driver may print too */
    puna_mutex_lock(child->lock);
    json_array_append_new(child->messages, message);
    puna_mutex_unlock(child->lock);
    event_active(child->news, 0, 0);
}

static void read_messages(void *user) {
    puna_child *child = user;
    puna_buf line = {0};
    char piece[4096];
    for (size_t length; (length = puna_process_read(child->process, piece, sizeof piece)) > 0;) {
        const char *rest = piece, *const end = piece + length;
        for (const char *stop; (stop = memchr(rest, '\n', (size_t)(end - rest))); rest = stop + 1) {
            puna_buf_add(&line, rest, (size_t)(stop - rest));
            post(child, puna_buf_str(&line));
            puna_buf_free(&line);
        }
        puna_buf_add(&line, rest, (size_t)(end - rest));
    }
    puna_buf_free(&line);
    const int exit_code = puna_process_wait(child->process);
    puna_mutex_lock(child->lock);
    child->has_ended = true;
    child->exit_code = exit_code;
    puna_condition_wake_all(child->ended);
    puna_mutex_unlock(child->lock);
    event_active(child->news, 0, 0);
}

puna_status puna_child_start(json_t *order, struct event *news, puna_child **out, puna_error *err) {
    puna_child *child = puna_malloc(1, sizeof *child);
    if (child)
        *child = (puna_child){
            .news = news, .lock = puna_mutex_create(), .ended = puna_condition_create(), .messages = json_array()};
    puna_status status = order && child && child->lock && child->ended && child->messages
                             ? puna_process_start(PUNA_CHILD_ARGUMENT, &child->process, err)
                             : puna_fail_memory(err);
    if (status == PUNA_OK) status = puna_thread_start(read_messages, child, &child->reader, err);
    if (status == PUNA_OK)
        puna_child_tell(child, json_incref(order));
    else
        puna_child_free(child, 0);
    json_decref(order);
    *out = status == PUNA_OK ? child : NULL;
    return status;
}

int64_t puna_child_id(const puna_child *child) { return puna_process_id(child->process); }

void puna_child_tell(puna_child *child, json_t *message) {
    puna_buf line = {0};
    puna_value_write(message, &line);
    puna_buf_add_text(&line, "\n");
    if (line.failed || !puna_process_write(child->process, puna_buf_str(&line))) puna_child_stop(child);
    puna_buf_free(&line);
    json_decref(message);
}

json_t *puna_child_hear(puna_child *child) {
    puna_mutex_lock(child->lock);
    json_t *message = json_incref(json_array_get(child->messages, 0));
    json_array_remove(child->messages, 0);
    puna_mutex_unlock(child->lock);
    return message;
}

bool puna_child_has_ended(puna_child *child, int *exit_code) {
    puna_mutex_lock(child->lock);
    const bool has_ended = child->has_ended && json_array_size(child->messages) == 0;
    *exit_code = child->exit_code;
    puna_mutex_unlock(child->lock);
    return has_ended;
}

void puna_child_stop(puna_child *child) { puna_process_end_input(child->process); }

void puna_child_kill(puna_child *child) { puna_process_kill(child->process); }

void puna_child_free(puna_child *child, int64_t deadline_ns) {
    if (!child) return;
    if (child->reader) {
        puna_mutex_lock(child->lock);
        while (!child->has_ended && puna_now_ns() < deadline_ns)
            puna_condition_wait_until(child->ended, child->lock, deadline_ns);
        puna_mutex_unlock(child->lock);
        puna_child_kill(child);
        puna_thread_join(child->reader);
    }
    puna_process_free(child->process);
    json_decref(child->messages);
    puna_condition_free(child->ended);
    puna_mutex_free(child->lock);
    puna_free(child);
}
