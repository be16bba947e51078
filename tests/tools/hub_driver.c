/* Usage: hub_driver REPO [--file PATH] [--token TOKEN] [--offline] [--cancel-at BYTES] [--fail-allocations]
 * Prints the model's path and its type. The log and the progress go to standard error. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "hub/hub.h"
#include "support/test.h"

static void on_log(void *user, puna_log_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s%s\n", level == PUNA_LOG_WARNING ? "warning: " : "", line);
}

static bool on_progress(void *cancel_at, const char *what, uint64_t done, uint64_t total) {
    fprintf(stderr, "progress %s %" PRIu64 " %" PRIu64 "\n", what, done, total);
    return done < *(uint64_t *)cancel_at;
}

static puna_status resolve(void *request) {
    puna_hub_model model;
    puna_error err;
    const puna_status status = puna_hub_resolve(request, &model, &err);
    if (status == PUNA_OK)
        printf("%s\n%s\n", model.path, model.quant ? model.quant : "");
    else
        fprintf(stderr, "error: %s\n", err.message);
    puna_free(model.path);
    return status;
}

int main(int argc, char **argv) {
    uint64_t cancel_at = UINT64_MAX;
    const puna_reporter reporter = {on_log, on_progress, &cancel_at};
    puna_hub_request request = {.repo = argv[1], .reporter = &reporter};
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "--file") == 0) request.file = argv[i + 1];
        if (strcmp(argv[i], "--token") == 0) request.token = argv[i + 1];
        if (strcmp(argv[i], "--offline") == 0) request.offline = true;
        if (strcmp(argv[i], "--cancel-at") == 0) cancel_at = strtoull(argv[i + 1], NULL, 10);
        if (strcmp(argv[i], "--fail-allocations") == 0) {
            test_each_allocation_failing(resolve, &request);
            return 0;
        }
    }
    return (int)resolve(&request);
}
