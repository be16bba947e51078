#include "engine/fit.h"

#include <stdio.h>
#include <stdlib.h>

enum { USEFUL_CONTEXT = 4096, CONTEXT_STEP = 256, SMALL_CHUNK = 512 };

/* One memory, and the fit being tried in it. */
typedef struct {
    const puna_fit_problem *problem;
    puna_fit *fit;
    bool on_gpu;
    uint64_t budget;
} trial;

static puna_footprint footprint(const trial *t) {
    const puna_demand demand = t->problem->demand(t->problem->user, t->fit);
    return t->on_gpu ? demand.gpu : demand.host;
}

static bool fits(const trial *t) { return puna_footprint_total(footprint(t)) <= t->budget; }

/* Moves a field of the fit towards `last`, in multiples of `step` from there, no further than it must. If even `last`
 * does not fit, the field stays there. */
static bool give_way(const trial *t, int32_t *field, int32_t last, int32_t step) {
    const int32_t direction = *field > last ? step : -step;
    int32_t good = 0, bad = PUNA_CEIL_DIV(abs(*field - last), step);
    *field = last;
    if (!fits(t)) return false;
    while (bad - good > 1) {
        const int32_t middle = good + (bad - good) / 2;
        *field = last + middle * direction;
        *(fits(t) ? &good : &bad) = middle;
    }
    *field = last + good * direction;
    return true;
}

static bool shorten_context(const trial *t, int32_t least) {
    return t->fit->context > least && give_way(t, &t->fit->context, least, CONTEXT_STEP);
}

static bool shorten_to_useful(const trial *t) {
    return shorten_context(t, t->problem->least_context ? t->problem->least_context : USEFUL_CONTEXT);
}

static bool move_experts(const trial *t) {
    return t->problem->has_experts && give_way(t, &t->fit->cpu_expert_layers, t->problem->layers, 1);
}

static bool shorten_chunk(const trial *t) {
    return t->fit->chunk_tokens > SMALL_CHUNK && give_way(t, &t->fit->chunk_tokens, SMALL_CHUNK, SMALL_CHUNK);
}

static bool move_layers(const trial *t) { return give_way(t, &t->fit->gpu_layers, 0, 1); }

puna_footprint_text puna_footprint_describe(puna_footprint f) {
    puna_footprint_text out;
    snprintf(out.text, sizeof out.text, "%.20s (weights %.20s, cache %.20s, scratch %.20s)",
             puna_size(puna_footprint_total(f)).text, puna_size(f.weights).text, puna_size(f.cache).text,
             puna_size(f.scratch).text);
    return out;
}

/* Finds the one flag that would make `refused` fit. */
static puna_status refuse_gpu(const puna_fit_problem *problem, const puna_fit *refused, uint64_t budget,
                              puna_error *err) {
    puna_fit fit = *refused;
    const trial t = {problem, &fit, true, budget};
    const puna_footprint needed = footprint(&t);
    char cure[48] = "--device none";
    if (shorten_to_useful(&t)) {
        snprintf(cure, sizeof cure, "-c %d", fit.context);
    } else if (fit = *refused, move_experts(&t)) {
        snprintf(cure, sizeof cure, "--n-cpu-moe %d", fit.cpu_expert_layers);
    } else if (fit = *refused, move_layers(&t) && fit.gpu_layers > 0) {
        snprintf(cure, sizeof cure, "-ngl %d", fit.gpu_layers);
    }
    return puna_fail(err, PUNA_ERR_MEMORY,
                     "with a context of %d the model needs %s of GPU memory, but %s is free; try %s", refused->context,
                     puna_footprint_describe(needed).text, puna_size(problem->gpu_free).text, cure);
}

static puna_status fit_gpu(const puna_fit_problem *p, puna_fit *fit, puna_error *err) {
    const uint64_t budget = p->gpu_free - PUNA_MIN(p->gpu_margin, p->gpu_free);
    trial t = {p, fit, true, budget};
    if (fits(&t) || (p->open_context && shorten_to_useful(&t))) return PUNA_OK;
    const puna_fit as_placed = *fit;
    if ((p->open_experts && move_experts(&t)) || (p->open_chunk && shorten_chunk(&t))) return PUNA_OK;
    if (p->open_layers) move_layers(&t);

    t.budget = p->gpu_free; /* the margin is a wish, and no reason to refuse */
    if (fits(&t) && (fit->gpu_layers > 0 || !p->open_layers || !p->needs_gpu)) return PUNA_OK;
    return refuse_gpu(p, &as_placed, budget, err);
}

static puna_status refuse_host(const trial *t, puna_error *err) {
    const puna_footprint needed = footprint(t);
    const int32_t context = t->fit->context;
    char cure[96] = "a smaller --quant, or a GGUF file as it is, which can run from disk";
    if (shorten_context(t, CONTEXT_STEP)) snprintf(cure, sizeof cure, "-c %d", t->fit->context);
    return puna_fail(err, PUNA_ERR_MEMORY, "with a context of %d the model needs %s of RAM, but %s is free; try %s",
                     context, puna_footprint_describe(needed).text, puna_size(t->problem->host_free).text, cure);
}

static puna_status fit_host(const puna_fit_problem *p, puna_fit *fit, puna_error *err) {
    trial t = {p, fit, false, p->host_free - p->host_free / 8};
    if (fits(&t) || (p->open_context && shorten_to_useful(&t))) return PUNA_OK;
    t.budget = p->host_free;
    if (fits(&t)) return PUNA_OK;
    fit->keep_mapped = true;
    if (fits(&t) || (p->open_context && shorten_context(&t, CONTEXT_STEP))) return PUNA_OK;
    return refuse_host(&t, err);
}

puna_status puna_fit_solve(const puna_fit_problem *problem, puna_fit *fit, puna_error *err) {
    *fit = problem->wish;
    PUNA_TRY(fit_gpu(problem, fit, err));
    puna_fit_problem rest = *problem;
    if (problem->gpu_is_integrated) {
        const uint64_t taken = puna_footprint_total(problem->demand(problem->user, fit).gpu);
        rest.host_free = PUNA_MIN(rest.host_free, PUNA_MAX(rest.host_free, rest.gpu_free) - taken);
    }
    return fit_host(&rest, fit, err);
}
