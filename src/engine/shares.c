#include "engine/shares.h"

#include <stdio.h>

enum { GPU_MARGIN = 1 << 30 };

static puna_status refuse_placement(const puna_network *network, const puna_placement_options *placement,
                                    puna_error *err) {
    const bool limits_layers =
        placement->has_gpu_layers && placement->gpu_layers > 0 && placement->gpu_layers <= network->layers;
    const char *flag = limits_layers                                                 ? "-ngl"
                       : placement->cpu_expert_layers                                ? "--n-cpu-moe"
                       : placement->tensor_overrides && *placement->tensor_overrides ? "--override-tensor"
                                                                                     : NULL;
    if (!flag) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "%s cannot place parts of a split model; give the CPU a share, as in --device CUDA0,CUDA1,CPU "
                     "--tensor-split 3,3,1, or use --split-mode none",
                     flag);
}

bool puna_shares_may_help(const puna_network *network, const puna_placement_options *placement, const char *device,
                          const puna_device_list *list) {
    const puna_split_options *split = &placement->split;
    if (device || split->mode || split->proportions || split->job) return false;
    return puna_gpus_to_share(list).count > 1 && refuse_placement(network, placement, NULL) == PUNA_OK;
}

puna_status puna_shares_open(const puna_network *network, const puna_placement_options *placement,
                             const puna_device_list *list, bool may_use_gpu, puna_layout *layout, puna_error *err) {
    puna_split_choice choice;
    PUNA_TRY(puna_split_choose(&placement->split, layout->settings.device, list, may_use_gpu, &choice, err));
    if (choice.terms.n_shares == 0) return PUNA_OK;
    if (choice.is_split) {
        PUNA_TRY(refuse_placement(network, placement, err));
        PUNA_TRY(puna_split_open(network, &choice, placement->split.job, list, layout->host_free, &layout->split, err));
        layout->split->load.load.threads = layout->asked_threads;
        layout->split->load.load.batch_threads = placement->batch_threads;
        if (!layout->asked_threads) layout->settings.threads = layout->split->shares->facts.threads;
        if (!placement->batch_threads) layout->batch_threads = layout->settings.threads;
    }
    const puna_device *first;
    PUNA_TRY(
        puna_device_named(list, layout->split ? layout->split->first.device.name : choice.devices[0], &first, err));
    layout->settings.device = first->name;
    if (layout->split && first->is_gpu && !may_use_gpu)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "-ngl 0 leaves nothing for %s, which --device names", first->name);
    return PUNA_OK;
}

/* ---- Fitting ---- */

typedef struct {
    puna_layout *layout;
    puna_fit_problem whole; /* whose demand sets the layout's limits */
    int share;
    puna_error failure;
} fitting;

static puna_demand share_demand(void *user, const puna_fit *fit) {
    fitting *f = user;
    puna_split *split = f->layout->split;
    const uint64_t bit = UINT64_C(1) << f->share;
    f->whole.demand(f->whole.user, fit);
    split->load.load.keep_mapped = (split->load.load.keep_mapped & ~bit) | (fit->keep_mapped ? bit : 0);
    if (f->failure.status == PUNA_OK) f->failure.status = puna_split_measure(split, &f->layout->limits, &f->failure);
    const puna_share_state *share = &split->shares[f->share];
    puna_demand demand = {0};
    *(share->facts.is_gpu ? &demand.gpu : &demand.host) = share->footprint;
    if (f->share == 0) puna_layout_add_encoders(f->layout, &demand);
    return demand;
}

/* What one share gives up only helps those before it. */
static puna_status fit_share(fitting *f, const puna_placement_options *placement, puna_error *err) {
    puna_layout *layout = f->layout;
    const puna_share_state *share = &layout->split->shares[f->share];
    puna_fit_problem problem = f->whole;
    problem.wish = layout->fit;
    problem.wish.keep_mapped = problem.open_layers = problem.open_experts = problem.has_experts = false;
    *(share->facts.is_gpu ? &problem.gpu_free : &problem.host_free) = share->room;
    problem.gpu_margin = placement->has_margin ? placement->margin_bytes : PUNA_MIN(GPU_MARGIN, share->room / 4);
    problem.demand = share_demand;
    problem.user = f;
    const puna_status status = puna_fit_solve(&problem, &layout->fit, err);
    if (status == PUNA_OK) share_demand(f, &layout->fit);
    if (f->failure.status != PUNA_OK) return puna_fail(err, f->failure.status, "%s", f->failure.message);
    if (status == PUNA_OK) return PUNA_OK;
    puna_error_prefix(err, "%s", share->name.text);
    puna_error_advise(err, "or give it a smaller share with --tensor-split");
    return status;
}

static void add_footprint(puna_footprint *sum, puna_footprint more) {
    *sum = (puna_footprint){sum->weights + more.weights, sum->cache + more.cache, sum->scratch + more.scratch};
}

puna_status puna_shares_fit(puna_layout *layout, puna_fit_problem problem, const puna_placement_options *placement,
                            puna_error *err) {
    puna_split *split = layout->split;
    /* A pipeline drains at the end of each step, so its steps are longer. */
    if (!layout->settings.chunk_tokens && split->first.division.terms.kind == PUNA_BY_LAYER)
        problem.wish.chunk_tokens *= PUNA_MIN(split->n_shares, split->shares->facts.is_gpu ? 2 : 8);
    layout->fit = layout->wish = problem.wish;
    fitting f = {layout, problem};
    for (; f.share < split->n_shares; f.share++) PUNA_TRY(fit_share(&f, placement, err));
    layout->fit.keep_mapped = split->load.load.keep_mapped & 1;
    layout->demand = (puna_demand){0};
    puna_layout_add_encoders(layout, &layout->demand);
    for (const puna_share_state *share = split->shares; share < split->shares + split->n_shares; share++)
        if (share->facts.machine == 0)
            add_footprint(share->facts.is_gpu ? &layout->demand.gpu : &layout->demand.host, share->footprint);
    return PUNA_OK;
}

/* ---- In words ---- */

static void report_share(const puna_split *split, int s, const puna_reporter *reporter) {
    const puna_share_state *share = &split->shares[s];
    const puna_extent layers = split->first.division.portions[s].layers;
    const int threads = split->load.load.threads ? split->load.load.threads : share->facts.threads;
    char work[64] = "", means[32] = "";
    if (split->first.division.terms.kind == PUNA_BY_LAYER)
        snprintf(work, sizeof work, layers.end > layers.first ? "layers %zu to %zu, " : "no layers, ", layers.first,
                 layers.end - 1);
    if (!share->facts.is_gpu) snprintf(means, sizeof means, "%d thread%s, ", threads, threads == 1 ? "" : "s");
    puna_log(reporter, PUNA_LOG_INFO, "%s: %s%s%s of %s free", share->name.text, work, means,
             puna_footprint_describe(share->footprint).text, puna_size(share->room).text);
    if (split->load.load.keep_mapped >> s & 1)
        puna_log(reporter, PUNA_LOG_WARNING, "%s is short of RAM, so its weights stay in their files, which is slower",
                 share->name.text);
}

void puna_shares_report(const puna_layout *layout, const puna_reporter *reporter) {
    const puna_split *split = layout->split;
    const puna_division *division = &split->first.division;
    if (division->terms.kind == PUNA_BY_LAYER)
        puna_log(reporter, PUNA_LOG_INFO, "split by layer in %d shares", split->n_shares);
    else
        puna_log(reporter, PUNA_LOG_INFO, "split by tensor in %d shares, with %zu sums in a step", split->n_shares,
                 division->n_sums);
    for (int s = 0; s < split->n_shares; s++) report_share(split, s, reporter);
}
