/* The op suite: runs every op on a device, and compares the results with those of `ref`. */
#pragma once

#include "backend/backend.h"

typedef enum {
    PUNA_CHECK_PASSED,
    PUNA_CHECK_FAILED,
    PUNA_CHECK_DECLINED /* the device's `supports` turned down every case, so nothing was compared */
} puna_check_verdict;

/* One variant of one op, on one device. Pointers last until the callback returns. */
typedef struct {
    const puna_device *device;
    const char *name;            /* "matmul/Q4_0" */
    int cases, failed, declined; /* `cases` counts the other two */
    double error, tolerance;     /* relative; of the comparison that came nearest to its tolerance, or passed it most */
    puna_check_verdict verdict;
    /* Whole lines, or "": for each failed case what differed and the command that replays it, and why cases were
     * declined. */
    const char *details;
} puna_check_result;

typedef struct {
    /* Runs only the cases whose name, such as "matmul/Q4_0/gated", has this between slashes, in any letter case.
     * Commas separate alternatives. NULL runs all. A case has the same data however it is selected. */
    const char *filter;
    int threads;    /* at least 1 */
    bool only_asks; /* runs nothing: a case passes if the device does not decline it */
    void (*report)(void *user, const puna_check_result *result);
    void *user;
} puna_check_options;

/* Reports variant after variant, each for all the devices in turn; checking several at once computes `ref` only once.
 * A mismatch or a device's failure counts in `*failed_cases`, and the suite goes on. The call itself fails only if
 * the filter matches nothing or memory runs out. The replay command is `puna check --device NAME --filter CASE`. */
puna_status puna_check(const puna_device *devices, size_t n_devices, const puna_check_options *options,
                       size_t *failed_cases, puna_error *err);
