/* What sets one family of image or sound encoders apart, and the parts that they are made of. The build lists each
 * `const puna_tower_family NAME =` that it finds in towers/. */
#pragma once

#include "model/blocks.h"
#include "model/config.h"
#include "model/projector.h"

/* Keeps the width of a square of patches within an int. */
enum { PUNA_MAX_TOWER_WIDTH = 1 << 14 };

/* Keys are named without "clip.vision." or "clip.audio.", a layer's tensors without "v.blk.N." or "a.blk.N.", and other
 * tensors in full. */
typedef struct {
    puna_builder b;
    puna_hparams hp; /* the sizes, the norm and the rotation of the layers */
    puna_activation act;
    puna_projector *projector;
    const puna_projector_options *options;
    puna_scope top;    /* outside the layers */
    int layers_so_far; /* that have stored keys */
} puna_tower;

typedef struct puna_tower_family puna_tower_family;
struct puna_tower_family {
    const char *name; /* GGUF's projector type */
    puna_media_kind kind;
    const char *text_archs[4]; /* that it goes with; none: any whose positions have one axis */
    puna_norm_kind norm;
    puna_activation act;          /* where no key says */
    void (*build)(puna_tower *t); /* completes the spec, and adds the stages */

    /* For Hugging Face folders. */
    const char *model_types[5];
    const puna_tower_family *(*variant)(puna_config model); /* may be NULL */
    /* From config.json and the preprocessor's settings to keys. */
    void (*configure)(puna_config model, puna_config preprocessor);
    const char *modules[2]; /* the name of each of its tensors contains one of these */
    const puna_recipe *recipes[PUNA_RECIPE_LISTS - 1];
};

/* ---- Stages ---- */

/* Both start a stage, and give its input. The first is for ops that take each row alone, the second for layers. */
puna_value puna_begin_rows(puna_tower *t, puna_arrange_rows *arrange, int width);
puna_value puna_begin_layers(puna_tower *t, puna_arrange_rows *arrange);
/* The value becomes the rows. */
void puna_end_stage(puna_tower *t, puna_value out);
/* Starts a stage that goes on from such a value. */
void puna_resume_layers(puna_tower *t, puna_value x);
/* The value is a part of the embeddings. Parts after the first may come earlier. */
void puna_give_embeddings(puna_tower *t, puna_value out, int part);

/* ---- Layers ---- */

/* Call it with the stream `x` before projecting a layer's queries. */
void puna_tower_enter_layer(puna_tower *t, puna_value x, puna_reach reach);
/* From Q, K and V side by side to the mixed heads. */
puna_value puna_tower_attend(puna_tower *t, puna_value x, puna_value qkv, puna_norm q_norm, puna_norm k_norm);
/* The usual layer: a norm before attention and before the feed-forward block, with any biases and gate there are. */
puna_value puna_tower_layer(puna_tower *t, int layer, puna_value x, puna_reach reach);

/* ---- Weights ---- */

/* A convolution's kernel, with GGUF's dimensions, of which the last above one is the rows. `name` is whole. */
const puna_tensor *puna_tower_kernel(puna_tower *t, const char *name, const uint64_t dims[PUNA_MAX_RANK], int rows);
/* Dimension `axis` of a GGUF file's tensor, since its keys are often wrong. For a folder, the value of `key`. */
int puna_tower_size(puna_tower *t, const char *tensor, int axis, const char *key);
/* second(GELU(first(norm(x)))), whose inner width is that of the embeddings if `inner` is zero. */
puna_value puna_tower_mlp(puna_tower *t, puna_value x, puna_norm norm, const char *const stems[2], int inner);

/* ---- Configs ---- */

/* The object of that name, which must be there. */
puna_config puna_config_tower(puna_config model, const char *name);
/* Sets the keys for the layers from the usual settings, which must be there or assumed. */
void puna_config_layers(puna_config c, const char *usual_activation);
/* Sets a key under "clip." itself. */
void puna_set_clip_flag(puna_builder *b, const char *name, bool value);
