/* A child process, as its router sees it. They exchange lines of JSON over the child's standard streams:
 *
 *   router: {"words", "settings", "names", "key", "scales"}, or {"words", "pull": REPOSITORY}
 *   child:  {"is": "open", "about"}                    it has read the model's header
 *   router: {"ram", "ram_alone", "gpu_held"}           what is free now, and would be without the other models
 *   child:  {"is": "cramped", "needs_gpu"}             and the router makes room and offers again; or
 *           {"is": "loading", "ram", "gpu",
 *            "ram_tier"}                               what it is going to take
 *   child:  {"is": "ready", "port", "sleep", "about"}
 *   child:  {"is": "scaled", "scales"}                 a request has set those of its adapters
 *
 * At any time the child may send {"is": "log", "level", "line"} or {"is": "progress", "what", "done", "total"}. Its
 * last word is {"is": "done", "error"}. It stops when its input ends. "about" has its replies to the routes that must
 * not wake it, by their paths. */
#pragma once

#include <event2/event.h>

#include "base/json.h"

/* The only argument of a child. */
#define PUNA_CHILD_ARGUMENT "--routed"

typedef struct puna_child puna_child;

/* Takes `order`. `news` is made active for each message, and at the end. */
puna_status puna_child_start(json_t *order, struct event *news, puna_child **out, puna_error *err);
int64_t puna_child_id(const puna_child *child);
/* Takes the message. */
void puna_child_tell(puna_child *child, json_t *message);
/* The next message, for json_decref, or NULL. */
json_t *puna_child_hear(puna_child *child);
/* True once it has ended and all its messages were heard. The code is as puna_process_wait gives it. */
bool puna_child_has_ended(puna_child *child, int *exit_code);

void puna_child_stop(puna_child *child);
void puna_child_kill(puna_child *child);
/* Kills it if it has not ended by then, a time of puna_now_ns. */
void puna_child_free(puna_child *child, int64_t deadline_ns);
