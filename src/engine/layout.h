/* From options and a machine to settings and one plan per device. Loads nothing. */
#pragma once

#include "engine/checkpoints.h"
#include "engine/encoder.h"
#include "engine/engine.h"
#include "engine/placement.h"

typedef enum { PUNA_SIDE_HOST, PUNA_SIDE_GPU, PUNA_SIDES } puna_side;

/* Holds pointers into itself, so it must not move. */
typedef struct {
    const puna_graph *graph;
    puna_engine_options settings;
    int32_t asked_threads; /* zero: none were */
    int32_t batch_threads, outputs;
    int32_t shared_tokens; /* for the scheduler */
    puna_load_mode load_mode;
    puna_speculation_options speculation;
    puna_fit wish, fit;
    puna_limits limits;
    int32_t checkpoints; /* most along one text */
    puna_checkpoint_policy policy;
    int32_t ram_pages[PUNA_MAX_CACHE_GROUPS]; /* for what the devices have no room for */
    uint64_t ram_bytes;
    puna_device devices[PUNA_SIDES]; /* the GPU's has no back end if there is none */
    puna_plan plans[PUNA_SIDES];     /* zeroed for a device that has nothing to do */
    struct puna_split *split;        /* if not NULL, it runs the one plan in place of that plan's device */
    puna_encoder_plan encoders[PUNA_MEDIA_KINDS];
    puna_error why_encoder_on_host; /* if a GPU was tried */
    puna_demand demand;
    uint64_t host_free;
    puna_claim claimed;
    puna_declined declined;
    puna_error why_no_gpu; /* if layers were asked for on one */
} puna_layout;

/* `machine` is NULL for this one. Free the layout even if this fails. */
puna_status puna_layout_make(const puna_model *model, const puna_engine_options *options,
                             const puna_placement_options *placement, const puna_machine *machine, puna_layout *layout,
                             puna_error *err);
/* The same for an engine that is not going to be created here, so its draft model is only planned. `reporter` gets
 * that plan, and may be NULL. */
puna_status puna_layout_foresee(const puna_model *model, const puna_engine_options *options,
                                const puna_placement_options *placement, const puna_machine *machine,
                                const puna_reporter *reporter, puna_layout *layout, puna_error *err);
void puna_layout_free(puna_layout *layout);

static inline bool puna_layout_uses(const puna_layout *layout, puna_side side) { return layout->plans[side].graph; }

bool puna_has_experts(const puna_graph *graph);

/* The GPU, if it is used. */
static inline const puna_device *puna_layout_device(const puna_layout *layout) {
    return &layout->devices[puna_layout_uses(layout, PUNA_SIDE_GPU) ? PUNA_SIDE_GPU : PUNA_SIDE_HOST];
}

/* Logs the plan, line by line. */
void puna_layout_report(const puna_layout *layout, const puna_network *network, const puna_reporter *reporter);

/* The encoders' share of making and reporting a layout. */
puna_status puna_layout_plan_encoders(const puna_model *model, bool on_host, puna_layout *layout, puna_error *err);
void puna_layout_add_encoders(const puna_layout *layout, puna_demand *demand);
void puna_layout_report_encoders(const puna_layout *layout, const puna_reporter *reporter);
