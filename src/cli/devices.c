/* puna devices, and --list-devices */
#include "backend/devices.h"

#include <inttypes.h>

#include "cli/commands.h"

puna_status puna_devices_main(const puna_args *args, puna_error *err) {
    (void)err;
    puna_device_list list;
    puna_devices_find(&list, true);
    /* Launchers take each line of --list-devices for a GPU. */
    const bool only_gpus = args->list_devices;
    puts("Available devices:");
    for (size_t i = 0; i < list.count; i++) {
        const puna_device *device = &list.devices[i];
        if (only_gpus && (!device->is_gpu || *device->same_as)) continue;
        printf("  %s: %s (%" PRIu64 " MiB, %" PRIu64 " MiB free)%s%s\n", device->name, device->description,
               device->total_bytes >> 20, device->free_bytes >> 20, *device->same_as ? ", the same GPU as " : "",
               device->same_as);
    }
    if (list.devices[0].is_gpu) return PUNA_OK;
    if (only_gpus)
        puna_log(&args->console->reporter, PUNA_LOG_INFO, "No GPU: %s", list.why_no_gpu.message);
    else
        printf("No GPU: %s\n", list.why_no_gpu.message);
    return PUNA_OK;
}
