/* Sharing a machine's cores among the processes that a launcher has bound to some of them. */
#pragma once

#include <stdbool.h>

/* Returns how many threads this process should run, as one of `sharers`. With `may_widen`, if it is bound to fewer
 * cores than it `wants` (zero: its fair part), the calling thread and all that it starts are freed of that binding. */
int puna_claim_cores(int sharers, int wants, bool may_widen);
