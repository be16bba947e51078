/* Fits a model to the memory at hand. A pure function of sizes: it sees no graph, device or machine. */
#pragma once

#include "backend/backend.h"

typedef struct {
    int32_t context, chunk_tokens;
    int32_t gpu_layers;        /* the last so many, the output counting as one */
    int32_t cpu_expert_layers; /* the experts of the first so many stay on the host */
    bool keep_mapped;          /* host weights stay in their files where they can */
} puna_fit;

/* Memory that must be resident. */
typedef struct {
    puna_footprint gpu, host;
} puna_demand;

typedef struct {
    puna_fit wish;
    /* What the user left open, and so may be lowered. */
    bool open_context, open_chunk, open_layers, open_experts;
    bool needs_gpu;         /* the user named one, so leaving it unused is an error */
    bool gpu_is_integrated; /* the smaller of the two free memories is then part of the other */
    int32_t layers;
    int32_t least_context; /* down to which it gives way first; zero: 4096 */
    bool has_experts;
    uint64_t gpu_free, gpu_margin, host_free;
    puna_demand (*demand)(void *user, const puna_fit *fit);
    void *user;
} puna_fit_problem;

/* Gives up, in this order: context down to 4096, experts on the GPU, chunk size, layers on the GPU, and resident
 * weights. An error has the sizes and the flag that would help. */
puna_status puna_fit_solve(const puna_fit_problem *problem, puna_fit *fit, puna_error *err);

static inline uint64_t puna_footprint_total(puna_footprint f) { return f.weights + f.cache + f.scratch; }

/* "3.0 GiB (weights ..., cache ..., scratch ...)" */
typedef struct {
    char text[128];
} puna_footprint_text;
puna_footprint_text puna_footprint_describe(puna_footprint footprint);
