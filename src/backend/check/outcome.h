/* Playing a scene on a device, and judging what came out. */
#pragma once

#include "backend/check/scene.h"

/* Its memory belongs to the scene. */
typedef struct {
    float *values[PUNA_SCENE_STEPS][PUNA_SCENE_VALUES];
    puna_candidates *picked[PUNA_SCENE_STEPS]; /* if the graph has logits */
    uint8_t *pages[PUNA_SCENE_LAYERS];
} puna_outcome;

puna_status puna_scene_supported(const puna_scene *scene, const puna_device *device, puna_error *err);
puna_status puna_scene_play(puna_scene *scene, const puna_device *device, int threads, puna_outcome *out,
                            puna_error *err);

/* The comparison that used most of its tolerance. */
typedef struct {
    double error, tolerance;
} puna_margin;

void puna_margin_keep_worst(puna_margin *worst, puna_margin other);

/* If they disagree, appends where and how to `complaint`, and returns false. */
bool puna_outcomes_agree(puna_scene *scene, const puna_outcome *want, const puna_outcome *got, puna_margin *worst,
                         puna_buf *complaint);
