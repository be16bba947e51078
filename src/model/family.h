/* What sets one architecture apart. The build lists each `const puna_family NAME =` that it finds in families/. */
#pragma once

#include "model/blocks.h"
#include "model/config.h"

typedef enum { PUNA_POSITIONS_ROTARY, PUNA_POSITIONS_LEARNED, PUNA_POSITIONS_NONE } puna_positions;
typedef enum { PUNA_EXPERTS_NEVER, PUNA_EXPERTS_OPTIONAL, PUNA_EXPERTS_ALWAYS } puna_expert_use;

struct puna_family {
    const char *arch; /* GGUF's */
    puna_norm_kind norm;
    puna_positions positions;
    puna_rope_pairing pairing;
    puna_axes axes;
    puna_expert_use experts;
    bool is_encoder; /* its attention need not be causal, and by default is not */
    bool predicts;   /* a file may have one more layer, as predictor.h describes */

    /* What GGUF files of the family mean when a key is absent. */
    int window;
    int window_period;     /* the last of every so many layers has no window; zero: all have one */
    bool full_layer_first; /* it is the first of them instead */
    int rope_period;       /* the last of every so many layers does not rotate; zero: all do */
    bool smooth_yarn;      /* YaRN's ramp need not start and end on whole pairs */
    bool normalizes_experts;
    puna_scoring scoring;

    /* The hooks, in the order of their calls. Only `layer` is required. */
    size_t own_size;                                 /* of hp->own, which starts zeroed */
    void (*read)(puna_builder *b, puna_hparams *hp); /* reads its own keys, and may change what the shared ones gave */
    puna_value (*begin)(puna_scope s, puna_embed_op embed);                  /* in place of puna_embed */
    puna_value (*layer)(puna_scope s, const puna_hparams *hp, puna_value x); /* `hp` has this layer's sizes */
    void (*end)(puna_scope s, puna_value x); /* in place of puna_logits; sets the graph's results from output rows */

    /* For Hugging Face folders. A config that nests a "text_config" is seen as that, over the outer settings. */
    const char *model_types[4];
    const puna_family *(*variant)(puna_config c); /* where the settings choose among architectures; may be NULL */
    void (*configure)(puna_config c);
    const puna_recipe *recipes[PUNA_RECIPE_LISTS];
};

/* By GGUF's architecture, or by config.json's model_type. */
puna_status puna_family_find(puna_str name, bool is_model_type, const puna_family **out, puna_error *err);
