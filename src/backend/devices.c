#include "backend/devices.h"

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

void puna_devices_find(puna_device_list *list, bool with_gpus) {
    *list = (puna_device_list){0};
    if (with_gpus) add_module(list, "cuda", &list->why_no_gpu);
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
