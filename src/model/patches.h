/* What the encoders of images share. A patch's position is its row on axis 0, and its column on axis 1. The patches of
 * one embedding are consecutive, and so are those of one window. */
#pragma once

#include "model/tower.h"

enum { PUNA_MAX_MERGE = 16 };

/* Each reads the keys for the spec. The first is for images of one size, and gives the patches along a side. */
int puna_read_fixed_size(puna_tower *t, int merge);
void puna_read_free_size(puna_tower *t, int merge, int usual_min_tokens, int usual_max_tokens);

const puna_tensor *puna_patch_kernel(puna_tower *t, const char *name);
/* Starts the first stage, and gives each patch's pixels times "v.patch_embd", with its bias if there is one. */
puna_value puna_embed_patches(puna_tower *t);
/* The same for a caller that has more to do with the pixels. */
puna_value puna_begin_patches(puna_tower *t);
puna_linear puna_patch_weights(puna_tower *t);

/* Adds a row of `own`, a table of floats with a row for each patch of the image. */
puna_arrange_rows puna_add_patch_positions;
/* Replaces the patches of each embedding with their mean. */
puna_arrange_rows puna_average_patches;

void puna_add_scaled(float *sum, const float *term, float scale, size_t count);

/* Turns the first half of the pairs by `first_axis` and the second by the other, each at the frequencies of a head of
 * half the size. */
typedef struct {
    puna_rope_pairing pairing;
    int first_axis;
    double usual_base;
    bool alternates; /* the second half takes the frequencies that lie between those of the first */
} puna_axial_rope;

void puna_read_axial_rope(puna_tower *t, puna_axial_rope rope);

/* Sets the keys for the patches, the colours and any rotation. The image size is only the tower's usual one, if images
 * may have any. */
void puna_config_patches(puna_config tower, puna_config preprocessor, int image_size);
/* A member of the preprocessor's "size", or the fallback. */
int puna_config_edge(puna_config preprocessor, const char *name, int fallback);

/* CLIP's and SigLIP's names, wherever a model keeps them. */
extern const puna_recipe puna_clip_recipes[];
