/* How a model is to be split over devices. */
#pragma once

#include "puna.h"

typedef enum { PUNA_SPLIT_UNSET, PUNA_SPLIT_NONE, PUNA_SPLIT_LAYER, PUNA_SPLIT_TENSOR } puna_split_mode;

/* llama.cpp's flags. Zeroed: a model is split by layer, over a list of devices or if no one GPU holds it. */
typedef struct {
    puna_split_mode mode;
    const char *proportions; /* --tensor-split: "3,1" or "3/1"; may be NULL */
    bool has_main;
    int32_t main;           /* --main-gpu: among the devices, the only one or the first */
    struct puna_ranks *job; /* whose ranks are the shares; may be NULL */
    bool splits_alone;      /* over one device too, which only tests the machinery */
} puna_split_options;
