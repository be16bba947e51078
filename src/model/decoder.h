/* The layer, config settings and tensor names that Llama and its descendants share in transformers. */
#pragma once

#include "model/rope.h"

/* Llama's layer. Its feed-forward block may be experts. */
puna_value puna_llama_layer(puna_scope s, const puna_hparams *hp, puna_value x);

extern const puna_recipe puna_decoder_recipes[];
/* Before those, where transformers rotates the halves of a head and GGUF files rotate neighbours. */
extern const puna_recipe puna_interleaved_recipes[];

/* What transformers assumes for settings that are absent. puna_config_assume gives the sizes. */
typedef struct {
    int context;
    int head_dim;    /* zero: the width over the heads */
    double norm_eps; /* zero: 1e-6 */
    bool tied;
    bool gelu; /* in place of SiLU */
    puna_rope_defaults rope;
    int window;               /* for "sliding_window" */
    bool has_window_switch;   /* a window needs "use_sliding_window" */
    int first_windowed_layer; /* for "max_window_layers"; zero: the family has no such setting */
    int window_period;        /* for "sliding_window_pattern"; the same */
    bool own_layer_types;     /* the family reads "layer_types" and any window itself */
} puna_decoder_defaults;

/* Also passes over the layers that only predict further tokens. */
void puna_config_decoder(puna_config c, const puna_decoder_defaults *defaults);

/* Sets a flag for each layer: whether "layer_types" calls it `flagged` and not `other`. False if there is no such list.
 */
bool puna_config_layer_types(puna_config c, const char *flagged, const char *other, int *flags);

/* As a period, if it is one and `as_period`: llama.cpp reads nothing else in the families that have one. */
void puna_set_window_pattern(puna_builder *b, const int *is_windowed, int layers, bool as_period);
/* Keeps "no_rope_layers" (which flags those that do rotate) or its interval, and gives a flag for each layer. */
void puna_config_rope_layers(puna_config c, int *rotates);

/* Checks that in every layer the matrices in `stems`, which ends in NULL, have biases just if they are `wanted`. */
void puna_config_check_biases(puna_config c, const char *const *stems, bool wanted, const char *setting);
/* The same for Q, K, V and the output, against "attention_bias". */
void puna_config_attention_bias(puna_config c);
