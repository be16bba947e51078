/* Saving, restoring and erasing slots. A slot stands for the text of the last request that it served. */
#pragma once

#include "engine/files.h"
#include "server/state.h"

/* The engine's thread has one, and takes orders one at a time. Set `server` and zero the rest. */
typedef struct {
    puna_server *server;
    struct puna_slot_text *texts; /* by slot */
    puna_exchanges waiting;
    puna_exchange *current;
    uint64_t file_bytes; /* this and the next two are of the current order */
    int32_t n_tokens;
    puna_request_id recomputing;
} puna_slot_desk;

/* Gives up the orders that are left, which belong to their connections. */
void puna_slot_desk_free(puna_slot_desk *desk);

/* On the END of a request that the slot served. */
void puna_slot_desk_note(puna_slot_desk *desk, int slot);
/* Takes an exchange that has an order. */
void puna_slot_desk_add(puna_slot_desk *desk, puna_exchange *x);
/* Gets on with the orders, and returns whether any are left. */
bool puna_slot_desk_serve(puna_slot_desk *desk);
/* For events that have no user. */
void puna_slot_desk_follow(puna_slot_desk *desk, const puna_event *event);
