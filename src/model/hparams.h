/* The sizes and settings that most families share, from GGUF's keys. */
#pragma once

#include "model/builder.h"
#include "model/media_traits.h"
#include "model/pooling.h"

/* Limits that keep products of two sizes within an int, and allocations from damaged files small. */
enum { PUNA_MAX_LAYERS = 1024, PUNA_MAX_HEADS = 1024, PUNA_MAX_WIDTH = 1 << 20, PUNA_MAX_VOCAB = 1 << 24 };

/* The range of a multiplier or a cap. */
#define PUNA_LEAST_FACTOR 1e-6
#define PUNA_MOST_FACTOR 1e9

/* GGUF's "expert_gating_func". */
enum { PUNA_GATING_UNSTATED, PUNA_GATING_SOFTMAX, PUNA_GATING_SIGMOID, PUNA_GATING_ROOT_SOFTPLUS = 4 };

struct puna_hparams {
    int n_layer; /* without the layers that only predict further tokens */
    int n_embd, n_vocab, n_context;
    puna_norm_kind norm;
    float norm_eps;
    bool is_causal;
    float embedding_scale, residual_scale, logit_scale; /* multipliers, which start as one */
    float logit_cap;                                    /* zero: none */

    /* While a layer is built, these are its own. Before that they are those of layers without a window, and of the
     * largest counts; but `window` is that of the others. */
    int n_head, n_head_kv, n_ff; /* zero in a layer that has no such part */
    int head_dim, value_dim;
    int window;
    puna_rope rope;

    puna_window_kind window_kind;
    float attention_scale; /* zero: one over the root of the head size */
    float attention_cap;   /* zero: none */
    struct {
        int head_dim;
        puna_rope rope;
    } windowed;
    struct {
        int *n_head, *n_head_kv, *n_ff, *is_windowed, *rotates;
    } by_layer;

    int n_expert, n_expert_ff; /* zero: no experts */
    int n_shared_ff;           /* the width of all shared experts together; zero if no key gives it */
    int n_dense_layers;        /* that come before the first with experts */
    puna_route_op route;       /* all but its tensors */

    struct {
        puna_pool_kind tokens;
        const char *activation;
    } classifier; /* where no key says */

    puna_media_traits media;

    void *own; /* the family's */
};

typedef struct puna_family puna_family;

void puna_hparams_read(puna_builder *b, const puna_family *family, puna_hparams *hp);
puna_hparams puna_hparams_of_layer(const puna_hparams *hp, int layer);

/* The last of every `period` layers is the exception to a pattern. With a period of zero, there is none. */
static inline bool puna_follows_pattern(int layer, int period) { return !period || (layer + 1) % period != 0; }
