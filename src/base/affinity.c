#define _GNU_SOURCE
#include "base/affinity.h"

#if defined(__linux__)
#include <sched.h>
#include <string.h>
#endif

#include "base/alloc.h"
#include "base/system.h"

int puna_claim_cores(int sharers, int wants, bool may_widen) {
    const int bound = puna_default_threads();
#if defined(__linux__)
    /* The system keeps the wider set within the control group's. */
    cpu_set_t given, all;
    memset(&all, 0xff, sizeof all);
    if (sched_getaffinity(0, sizeof given, &given) == 0 && sched_setaffinity(0, sizeof all, &all) == 0) {
        const int machine = puna_default_threads(), fair = PUNA_MAX(machine / sharers, 1);
        if (may_widen && bound < (wants ? wants : fair)) return fair;
        sched_setaffinity(0, sizeof given, &given);
        return PUNA_MIN(bound, fair);
    }
#endif
    (void)wants, (void)may_widen;
    return PUNA_MAX(bound / sharers, 1);
}
