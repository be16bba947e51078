/* The inside of puna_importance. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"
#include "convert/importance.h"

typedef struct {
    const char *name;
    size_t cols, matrices; /* an older file does not tell a stack of experts from one wide matrix */
    double *squares;       /* of each input of each matrix, summed */
    double *counts;        /* of the rows that each matrix saw */
    float *directions;     /* of quant/directions.h; NULL for experts, and from llama.cpp's files */
    bool is_guess;
} puna_importance_entry;

struct puna_importance {
    puna_importance_entry *entries;
    size_t count, capacity;
    puna_map by_name;
    puna_str *datasets;
    size_t n_datasets, dataset_capacity;
    uint32_t chunks, chunk_size;
    float *scratch;
    size_t scratch_capacity;
    puna_arena arena;
};

/* NULL if there is none. `importance` may be NULL. */
const puna_importance_entry *puna_importance_find(const puna_importance *importance, const char *name);
/* Whether calibration saw the tensor. */
bool puna_importance_knows(const puna_importance *importance, const char *name);
/* Finds or adds an entry of cols * matrices sums. It is valid until the next is added. */
puna_status puna_importance_entry_for(puna_importance *importance, puna_str name, size_t cols, size_t matrices,
                                      puna_importance_entry **out, puna_error *err);
/* Takes inputs into the entry's directions, once they are in its squares. Each stands for `times` like it. */
puna_status puna_importance_track(puna_importance *importance, puna_importance_entry *entry, const float *rows,
                                  size_t n_rows, size_t stride, float times, puna_error *err);
/* The mean square of each input of one of the tensor's matrices; ones if nothing is known. */
puna_status puna_importance_means(const puna_importance *importance, const puna_tensor *tensor, size_t matrix,
                                  float *means, puna_error *err);
