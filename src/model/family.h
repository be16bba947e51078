/* What sets one architecture apart. Each has a file in families/ and a line in family.c. */
#pragma once

#include "model/blocks.h"
#include "model/config.h"

struct puna_family {
    const char *arch; /* GGUF's */
    puna_norm_kind norm;
    bool learned_positions; /* a table, in place of rotation */
    bool has_experts;
    puna_value (*layer)(puna_scope s, const puna_hparams *hp, puna_value x);

    /* For Hugging Face folders. */
    const char *model_types[2];
    void (*configure)(puna_config c);
    const puna_recipe *recipes[PUNA_RECIPE_LISTS];
};

extern const puna_family puna_family_gpt2, puna_family_llama, puna_family_qwen2, puna_family_qwen3,
    puna_family_qwen3moe;

/* By GGUF's architecture, or by config.json's model_type. The refusal lists those that exist. */
puna_status puna_family_find(puna_str name, bool is_model_type, const puna_family **out, puna_error *err);

/* Shared by qwen3 and qwen3moe. */
puna_value puna_qwen3_attention(puna_scope s, const puna_hparams *hp, puna_value x);
