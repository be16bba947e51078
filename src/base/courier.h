/* A thread that runs one errand at a time for its owner, who need not wait. What an errand uses is the errand's until
 * the courier is seen to be free again. */
#pragma once

#include "base/error.h"

typedef struct puna_courier puna_courier;
typedef void puna_errand(void *user);

/* `routine`, unless NULL, runs between errands every `period_ns`. */
puna_status puna_courier_create(void *user, puna_errand *routine, int64_t period_ns, puna_courier **out,
                                puna_error *err);
/* Waits for its errand. NULL does nothing. */
void puna_courier_free(puna_courier *courier);

/* It must be free. */
void puna_courier_send(puna_courier *courier, puna_errand *errand);
/* Whether it is free, or becomes so within the time. */
bool puna_courier_wait(puna_courier *courier, int64_t most_ns);
