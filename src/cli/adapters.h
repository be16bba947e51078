/* The values of --lora and --lora-scaled. */
#pragma once

#include "model/adapters.h"

typedef struct {
    size_t count;
    puna_adapter items[PUNA_MAX_ADAPTERS];
} puna_adapter_list;

/* Adds "FILE,FILE..." or, with `has_scales`, "FILE:SCALE,...". Double quotes keep a comma in an item. */
puna_status puna_adapter_list_add(puna_adapter_list *list, const char *text, bool has_scales, puna_arena *arena,
                                  puna_error *err);
