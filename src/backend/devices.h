/* Finds the devices of all back ends. */
#pragma once

#include "backend/backend.h"

/* GPUs first, then the CPU's instruction sets from best to plainest, then `ref`. */
typedef struct {
    puna_device devices[PUNA_MAX_DEVICES];
    size_t count;
    puna_error why_no_gpu; /* if there is none */
    puna_error why_no_cpu; /* a bad PUNA_CPU_ISA, which also makes puna_device_named fail */
} puna_device_list;

/* Looking for GPUs loads their drivers, which is slow. */
void puna_devices_find(puna_device_list *list, bool with_gpus);
/* Sets each GPU's `same_as`, and lowers its free memory to that one's, as puna_devices_find does. */
void puna_devices_mark_repeats(puna_device_list *list);
/* The one with the most free memory, but an integrated one only if there is no other. NULL if there is none. */
const puna_device *puna_default_gpu(const puna_device_list *list);

/* In any case; "none" is the CPU. The error lists the names that exist. */
puna_status puna_device_named(const puna_device_list *list, const char *name, const puna_device **out, puna_error *err);
