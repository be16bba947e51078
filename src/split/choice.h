/* From flags to the devices that share a model. */
#pragma once

#include "backend/devices.h"
#include "split/options.h"
#include "split/orders.h"

typedef struct {
    bool is_split; /* else there is one share, or none if the options name no device */
    bool has_proportions;
    puna_split_terms terms;
    char devices[PUNA_MAX_SHARES][PUNA_DEVICE_NAME_BYTES]; /* a rank's may be empty, and is then its own choice */
} puna_split_choice;

typedef struct {
    const puna_device *devices[PUNA_MAX_DEVICES];
    int count;
} puna_gpu_set;

/* Each GPU once, through its fastest API; integrated ones only if there are no others. */
puna_gpu_set puna_gpus_to_share(const puna_device_list *list);

/* `devices` is one name, a list, or NULL for all the GPUs that may be used. */
puna_status puna_split_choose(const puna_split_options *options, const char *devices, const puna_device_list *list,
                              bool may_use_gpu, puna_split_choice *c, puna_error *err);
