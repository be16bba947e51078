#include "backend/devices.h"

#include <string.h>

#include "base/system.h"

/* Leaves `reserved` places free for the back ends that follow. */
static puna_status add_devices(puna_device_list *list, const puna_backend *backend, size_t reserved, puna_error *err) {
    size_t count = 0;
    PUNA_TRY(backend->devices(list->devices + list->count, PUNA_MAX_DEVICES - reserved - list->count, &count, err));
    list->count += count;
    return PUNA_OK;
}

static puna_status add_module(puna_device_list *list, const char *name, puna_error *err) {
    const void *symbol = NULL;
    PUNA_TRY(puna_module_find(name, PUNA_BACKEND_SYMBOL, &symbol, err));
    const puna_backend *backend = symbol;
    if (backend->abi != PUNA_BACKEND_ABI)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "the %s module comes from another version of Puna (interface %u, not %d); reinstall both",
                         name, backend->abi, PUNA_BACKEND_ABI);
    return add_devices(list, backend, PUNA_MAX_DEVICES / 2, err);
}

/* Some drivers add their own name to the model's, in parentheses. */
static bool describes(const puna_device *a, const puna_device *b) {
    const size_t length = strlen(a->description);
    const char *rest = b->description + length;
    return strncmp(a->description, b->description, length) == 0 && (!*rest || strncmp(rest, " (", 2) == 0);
}

/* A machine has one integrated GPU, whatever its drivers call it. Of others, only the model's name can tell where an
 * API gives no UUID. */
static bool is_same_gpu(const puna_device *a, const puna_device *b) {
    static const uint8_t unknown[sizeof a->uuid];
    if (a->backend == b->backend) return false;
    if (a->is_integrated && b->is_integrated) return true;
    if (memcmp(a->uuid, unknown, sizeof unknown) == 0 || memcmp(b->uuid, unknown, sizeof unknown) == 0)
        return describes(a, b) || describes(b, a);
    return memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

void puna_devices_mark_repeats(puna_device_list *list) {
    for (puna_device *device = list->devices; device < list->devices + list->count; device++)
        for (const puna_device *earlier = list->devices; earlier < device && !*device->same_as; earlier++) {
            if (!device->is_gpu || !is_same_gpu(earlier, device)) continue;
            memcpy(device->same_as, earlier->name, sizeof earlier->name);
            device->free_bytes = PUNA_MIN(device->free_bytes, earlier->free_bytes); /* OpenCL can only guess */
        }
}

const puna_device *puna_default_gpu(const puna_device_list *list) {
    const puna_device *best = NULL;
    for (const puna_device *device = list->devices; device < list->devices + list->count; device++) {
        if (!device->is_gpu || *device->same_as) continue;
        if (!best || (device->is_integrated != best->is_integrated ? best->is_integrated
                                                                   : device->free_bytes > best->free_bytes))
            best = device;
    }
    return best;
}

static void add_gpus(puna_device_list *list) {
    static const char *const fastest_first[] = {"cuda", "vulkan", "opencl"};
    for (size_t i = 0; i < PUNA_COUNT(fastest_first); i++) {
        puna_error why;
        if (add_module(list, fastest_first[i], &why) == PUNA_OK) continue;
        if (list->why_no_gpu.status == PUNA_OK)
            list->why_no_gpu = why;
        else
            puna_error_advise(&list->why_no_gpu, why.message);
    }
    puna_devices_mark_repeats(list);
}

void puna_devices_find(puna_device_list *list, bool with_gpus) {
    *list = (puna_device_list){0};
    if (with_gpus) add_gpus(list);
    if (list->count) list->why_no_gpu = (puna_error){0};
    add_devices(list, &puna_backend_cpu, 1, &list->why_no_cpu);
    add_devices(list, &puna_backend_ref, 0, NULL);
}

puna_status puna_device_named(const puna_device_list *list, const char *name, const puna_device **out,
                              puna_error *err) {
    const puna_str wanted = puna_str_of(name);
    const bool any_cpu = puna_str_is_nocase(wanted, "none");
    *out = NULL;
    if (list->why_no_cpu.status != PUNA_OK)
        return puna_fail(err, list->why_no_cpu.status, "%s", list->why_no_cpu.message);
    for (size_t i = 0; i < list->count; i++) {
        *out = &list->devices[i];
        if (any_cpu ? !(*out)->is_gpu : puna_str_is_nocase(wanted, (*out)->name)) return PUNA_OK;
    }
    *out = NULL;

    puna_buf known = {0};
    for (size_t i = 0; i < list->count; i++) puna_buf_printf(&known, "%s%s", i ? ", " : "", list->devices[i].name);
    if (list->why_no_gpu.status != PUNA_OK) puna_buf_printf(&known, " (no GPU: %s)", list->why_no_gpu.message);
    puna_error_set(err, PUNA_ERR_ARGUMENT, "there is no device '%.*s'; choose from %s", PUNA_STR_ARG(wanted),
                   puna_buf_str(&known).data);
    puna_buf_free(&known);
    return PUNA_ERR_ARGUMENT;
}
