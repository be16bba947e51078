/* The config settings and tensor names that Llama and its descendants share in transformers. */
#pragma once

#include "model/config.h"

extern const puna_recipe puna_decoder_recipes[];

/* What transformers assumes for settings that are absent. */
typedef struct {
    int context;
    int head_dim;             /* zero: the width over the heads */
    int window;               /* for "sliding_window" */
    bool has_window_switch;   /* a window needs "use_sliding_window" */
    int first_windowed_layer; /* for "max_window_layers"; zero: the family has no such setting */
} puna_decoder_defaults;

void puna_config_decoder(puna_config c, const puna_decoder_defaults *defaults);

/* Checks that in every layer the matrices in `stems`, which ends in NULL, have biases just if they are `wanted`. */
void puna_config_check_biases(puna_config c, const char *const *stems, bool wanted, const char *setting);
/* The same for Q, K, V and the output, against "attention_bias". */
void puna_config_attention_bias(puna_config c);
