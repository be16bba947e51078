/* The sizes and settings that most families share, from GGUF's keys. */
#pragma once

#include "model/builder.h"

/* Limits that keep products of two sizes within an int, and allocations from damaged files small. */
enum { PUNA_MAX_LAYERS = 1024, PUNA_MAX_HEADS = 1024, PUNA_MAX_WIDTH = 1 << 20, PUNA_MAX_VOCAB = 1 << 24 };

struct puna_hparams {
    int n_layer, n_embd, n_ff, n_vocab, n_context;
    int n_head, n_head_kv, head_dim;
    int n_expert, n_expert_used, n_expert_ff;
    puna_norm_kind norm;
    float norm_eps;
    float attention_scale;
    int window;
    const uint8_t *is_windowed; /* by layer; NULL: all are, if there is a window */
    puna_rope rope;             /* the pairing is left to the family */
};

typedef struct puna_family puna_family;

void puna_hparams_read(puna_builder *b, const puna_family *family, puna_hparams *hp);

static inline int puna_layer_window(const puna_hparams *hp, int layer) {
    return !hp->is_windowed || hp->is_windowed[layer] ? hp->window : 0;
}
