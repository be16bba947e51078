/* Sums across GPUs without passing through the host. A GPU module may export its ways of doing so: pointers to
 * puna_collectives, the best first, and then NULL. */
#pragma once

#include "backend/backend.h"

#define PUNA_COLLECTIVES_SYMBOL "puna_collectives_module"

enum { PUNA_MAX_TEAM = 64 };

/* One device makes it, and all that are to work together show it. */
typedef struct {
    uint8_t bytes[128];
} puna_team_ticket;

/* Unique in the world. */
typedef struct {
    uint8_t bytes[16];
} puna_device_id;

typedef struct puna_team puna_team;

typedef struct {
    int rank, size;
    /* Within a sum: returns once every member's thread has called it, or fails if one never will. */
    puna_status (*meet)(void *user, puna_error *err);
    void *user;
} puna_team_place;

typedef struct {
    const char *name;
    /* The members are threads of one process, and may share a device. Such a way has no `probe` and no `poll`. */
    bool is_for_threads;
    /* Loads the library, or fails with the reason. One device cannot be in a team twice. */
    puna_status (*probe)(const puna_device *device, puna_device_id *id, puna_error *err);
    puna_status (*make_ticket)(puna_team_ticket *ticket, puna_error *err);
    /* May wait for all members. Each must call it, and none may sum before all have returned. */
    puna_status (*join)(puna_program *program, const puna_team_ticket *ticket, puna_team_place place, puna_team **out,
                        puna_error *err);
    /* Within a step, in the order of its ops: replaces the value with the sum of all members'. */
    puna_status (*sum)(puna_team *team, puna_value value, bool contributes, puna_error *err);
    /* Whether the program has done all that it was given, without waiting. */
    puna_status (*poll)(puna_team *team, bool *is_done, puna_error *err);
    /* Waits for nobody, and ends any sum that is under way. It comes before the program's end. */
    void (*leave)(puna_team *team);
} puna_collectives;
