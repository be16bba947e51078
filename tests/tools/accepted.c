/* Asks the first device of each back end about every case of `puna check`, and runs none.
 * Prints lines of: the back end, a variant such as matmul/Q4_K, its cases, and how many of them were accepted. */
#include <stdio.h>

#include "backend/check/check.h"
#include "backend/devices.h"

static void print_result(void *user, const puna_check_result *result) {
    (void)user;
    printf("%s %s %d %d\n", result->device->backend->name, result->name, result->cases,
           result->cases - result->declined);
}

int main(void) {
    static puna_device_list list;
    puna_devices_find(&list, true);
    size_t count = 0, failed = 0;
    for (size_t i = 0; i < list.count; i++)
        if (!count || list.devices[i].backend != list.devices[count - 1].backend)
            list.devices[count++] = list.devices[i];
    const puna_check_options options = {.threads = 1, .only_asks = true, .report = print_result};
    puna_error err;
    if (puna_check(list.devices, count, &options, &failed, &err) == PUNA_OK) return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
