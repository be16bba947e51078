/* Layers that mix tokens through a recurrent state, in place of attention. */
#pragma once

#include "model/blocks.h"
#include "model/config.h"

/* GGUF's "ssm.*" keys. */
typedef struct {
    int taps;
    int inner, heads; /* `inner` is the width of all heads together */
    int groups, state_size;
} puna_mixer_sizes;

/* As a family's `read`, where hp->own starts with the sizes. */
void puna_mixer_read(puna_builder *b, puna_hparams *hp);

/* ---- Parts ---- */

/* From a filter's weights as files have them, by column, to the op's. */
const float *puna_conv_weights(puna_builder *b, const float *by_column, int taps, int width);
/* A filter with its bias, if there is one. */
puna_conv_op puna_conv_filter(puna_scope s, const char *stem, int taps, int width);
/* These two add the cache layer for the op's state. */
puna_value puna_conv(puna_builder *b, puna_value in, puna_conv_op op, int width);
puna_value puna_delta(puna_builder *b, puna_value in, puna_value gates, puna_delta_op op);

/* Norms each head of `mixed` with "ssm_norm", and multiplies by act(the columns of `gates` from `first` on). */
puna_value puna_norm_and_gate(puna_scope s, puna_value mixed, int head_size, puna_value gates, int first,
                              puna_activation act);

/* ---- Blocks, after "attn_norm" ---- */

/* The gated delta net of Qwen3.5, where value heads cycle through the key heads, and of Qwen3-Next. */
puna_value puna_delta_net(puna_scope s, puna_value x, bool keys_cycle);
puna_value puna_mamba2(puna_scope s, puna_value x);

/* ---- Hugging Face folders ---- */

/* The recipes for a Mamba-2 block whose tensors' names start with `prefix`. */
#define PUNA_MAMBA2_RECIPES(prefix) \
    {"ssm_in", prefix "in_proj", 0}, {"ssm_conv1d", prefix "conv1d", 0}, {"ssm_dt", prefix "dt", 0}, \
        {"ssm_a", prefix "A_log", PUNA_NEGATIVE_EXP}, {"ssm_d", prefix "D", 0}, {"ssm_norm", prefix "norm", 0}, { \
        "ssm_out", prefix "out_proj", 0 \
    }

void puna_set_mixer_sizes(puna_builder *b, puna_mixer_sizes sizes);
/* Mamba-2's "time_step_limit". */
void puna_config_step_limit(puna_config c);
/* Sets a flag for each layer from "layer_types", by either generation of names. False if there is no such list. */
bool puna_config_attention_layers(puna_config c, const char *recurrent_name, int *has_attention);
/* Flags the layers that a list numbers from `first`. */
void puna_flag_layers(const json_t *numbers, int first, int *flags);
/* GGUF gives a recurrent layer no key and value heads. */
void puna_set_attention_layers(puna_builder *b, const int *has_attention);
