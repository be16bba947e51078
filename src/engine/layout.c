#include "engine/layout.h"

#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "cache/cache.h"
#include "engine/options.h"
#include "engine/ram_tier.h"
#include "engine/shares.h"

enum {
    DEFAULT_SEQUENCES = 8,
    EMBEDDED_SEQUENCES = 32, /* for a decoder, whose pages are large */
    ENCODED_SEQUENCES = 256,
    CPU_CHUNK = 512,
    GPU_CHUNK = 4096,
    SHARED_CHUNK = 96, /* where a CPU's speed on a dense model levels off */
    SHARED_PER_THREAD = 8,
    MIN_OUTPUTS = 32,       /* rows of logits are large, so a prompt that wants them all takes short steps */
    CHECKPOINT_WINDOWS = 2, /* room in a windowed group beyond what running sequences need */
    DRAFTED_STATES = 4,     /* under more load than so many sequences, drafts seldom pay */
    DEFAULT_CHECKPOINTS = 32,
    DEFAULT_CACHE_RAM_MIB = 8192,
    MAX_SEQUENCES = 4096,
    MAX_CHUNK = 1 << 16,
    MAX_CONTEXT = 1 << 28,
    DEFAULT_GPU_MARGIN = 1 << 30,
};

/* ---- Options ---- */

static puna_status check_count(const char *name, int32_t value, int32_t max, puna_error *err) {
    if (value >= 0 && value <= max) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "%s is %d, but must be from 0 to %d", name, value, max);
}

/* Replaces the name with one that outlives the caller's. */
static puna_status read_cache_type(const puna_graph *graph, bool is_keys, const char **name, puna_type *type,
                                   puna_error *err) {
    static const char *const names[] = {"f16", "f32", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"};
    const puna_type_info *info = puna_type_named(puna_str_of(*name ? *name : "f16"));
    if (!info || !puna_is_cache_type(info->type))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the cache type '%.40s' is not supported; use %s", *name,
                         "f16, f32, bf16, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl");
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (puna_type_named(puna_str_of(names[i])) == info) *name = names[i];
    for (const puna_cache_group *group = graph->groups; group < graph->groups + graph->n_groups; group++)
        if ((is_keys || !group->latent) && (size_t)group->head_size % info->block_weights != 0)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                             "a %s cache needs a head size that is a multiple of %zu, but the model's is %d; use f16",
                             *name, (size_t)info->block_weights, group->head_size);
    *type = info->type;
    return PUNA_OK;
}

static puna_status read_options(const puna_graph *graph, const puna_engine_options *options,
                                const puna_placement_options *placement, puna_layout *layout, puna_error *err) {
    puna_engine_options *s = &layout->settings;
    *s = (puna_engine_options)PUNA_ENGINE_OPTIONS_INIT;
    PUNA_TRY(puna_options_read(s, options, "puna_engine_options", err));
    PUNA_TRY(check_count("threads", s->threads, PUNA_MAX_THREADS, err));
    PUNA_TRY(check_count("batch threads", placement->batch_threads, PUNA_MAX_THREADS, err));
    PUNA_TRY(check_count("context", s->context, MAX_CONTEXT, err));
    PUNA_TRY(check_count("max_sequences", s->max_sequences, MAX_SEQUENCES, err));
    PUNA_TRY(check_count("chunk_tokens", s->chunk_tokens, MAX_CHUNK, err));
    PUNA_TRY(check_count("the number of GPU layers", placement->gpu_layers, INT32_MAX, err));
    PUNA_TRY(check_count("the number of CPU expert layers", placement->cpu_expert_layers, INT32_MAX, err));
    PUNA_TRY(check_count("the number of checkpoints", placement->checkpoints, INT32_MAX, err));
    PUNA_TRY(check_count("the step between checkpoints", placement->checkpoint_step, INT32_MAX, err));
    PUNA_TRY(read_cache_type(graph, true, &s->cache_type_k, &layout->limits.key_type, err));
    PUNA_TRY(read_cache_type(graph, false, &s->cache_type_v, &layout->limits.value_type, err));
    layout->asked_threads = s->threads;
    if (s->threads == 0) s->threads = PUNA_MIN(puna_default_threads(), PUNA_MAX_THREADS);
    layout->batch_threads = placement->batch_threads ? placement->batch_threads : s->threads;
    layout->outputs = PUNA_MAX(placement->outputs, MIN_OUTPUTS);
    layout->load_mode = placement->load_mode;
    layout->speculation = placement->speculation;
    layout->checkpoints = placement->has_checkpoints ? placement->checkpoints : DEFAULT_CHECKPOINTS;
    if (s->max_sequences == 0) s->max_sequences = DEFAULT_SEQUENCES;
    return PUNA_OK;
}

/* ---- Devices ---- */

static bool may_use_gpu(const puna_placement_options *placement) {
    const bool has_overrides = placement->tensor_overrides && *placement->tensor_overrides;
    return !placement->has_gpu_layers || placement->gpu_layers > 0 || has_overrides;
}

/* Loads no GPU driver if the options settle on the CPU. */
static void probe_machine(const char *device_name, bool gpu_allowed, puna_machine *machine) {
    puna_devices_find(&machine->devices, false);
    const puna_device *named;
    if (device_name ? puna_device_named(&machine->devices, device_name, &named, NULL) != PUNA_OK : gpu_allowed)
        puna_devices_find(&machine->devices, true);
    machine->host_free = puna_host_memory().available;
}

static puna_status choose_devices(const puna_device_list *list, const puna_placement_options *placement,
                                  puna_layout *layout, puna_error *err) {
    const puna_device *host, *chosen = puna_default_gpu(list);
    PUNA_TRY(puna_device_named(list, "none", &host, err));
    if (layout->settings.device) PUNA_TRY(puna_device_named(list, layout->settings.device, &chosen, err));
    layout->devices[PUNA_SIDE_HOST] = chosen && !chosen->is_gpu ? *chosen : *host;
    if (chosen && chosen->is_gpu && may_use_gpu(placement)) layout->devices[PUNA_SIDE_GPU] = *chosen;
    if (!chosen && placement->has_gpu_layers && placement->gpu_layers > 0) layout->why_no_gpu = list->why_no_gpu;
    return PUNA_OK;
}

/* ---- Plans ---- */

typedef struct {
    const puna_model *model;
    puna_layout *layout;
    puna_placer placer;
    puna_site *sites;
    bool out_of_memory;
} planner;

static bool uses_ngrams(const puna_speculation_options *options, bool uses_gpu) {
    return options->uses_ngrams && !(options->only_on_cpu && uses_gpu);
}

/* An image that must be whole, beside a token of every other sequence. */
static int32_t longest_uncut_step(const puna_network *network, const puna_layout *layout) {
    const puna_projector *images = layout->encoders[PUNA_MEDIA_IMAGE].projector;
    return images && network->media.images_are_whole ? images->spec.max_tokens + layout->settings.max_sequences - 1 : 0;
}

/* The pool holds `context` tokens in all, and each sequence may leave a page partly empty. */
static void set_limits(const puna_network *network, const puna_fit *fit, puna_layout *layout) {
    puna_limits *limits = &layout->limits;
    const int32_t sequences = layout->settings.max_sequences;
    /* The latest checkpoints stay on a GPU, since the bus is slow. */
    const int32_t spare_states = fit->gpu_layers > 0 && layout->checkpoints > 0 ? 2 + sequences / 4 : 0;
    const bool may_draft =
        puna_drafts_with_weights(&layout->speculation) || uses_ngrams(&layout->speculation, fit->gpu_layers > 0);
    const int32_t drafted_states = may_draft ? PUNA_MIN(sequences, DRAFTED_STATES) : 0;
    limits->context = PUNA_MIN(fit->context, network->max_context);
    limits->tokens = PUNA_MIN(PUNA_MAX(fit->chunk_tokens, longest_uncut_step(network, layout)), fit->context);
    if (!network->is_causal) limits->tokens = PUNA_MAX(fit->chunk_tokens, limits->context);
    limits->runs = PUNA_MIN(sequences, limits->tokens);
    limits->outputs = PUNA_MIN(PUNA_MAX(sequences, layout->outputs), limits->tokens);
    if (puna_network_embeds(network)) limits->outputs = limits->tokens;
    for (int g = 0; g < network->graph.n_groups; g++) {
        const int32_t window = PUNA_MIN(network->graph.groups[g].window, fit->context);
        const int64_t whole = puna_pages_for(fit->context) + sequences;
        const int64_t windowed =
            (int64_t)(sequences + CHECKPOINT_WINDOWS) * (puna_pages_for(window) + 2) + puna_pages_for(limits->tokens);
        limits->pages[g] = (int32_t)(window ? PUNA_MIN(whole, windowed) : whole);
        if (!network->is_causal) limits->pages[g] = puna_pages_for(limits->tokens) + limits->runs;
        if (network->graph.groups[g].state_floats) limits->pages[g] = sequences + spare_states + drafted_states;
    }
}

static uint64_t unmappable_bytes(const puna_plan *plan) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->graph->n_ops; i++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int count = plan->sites[i] == PUNA_RUNS_HERE ? puna_op_tensors(&plan->graph->ops[i], tensors) : 0;
        for (int t = 0; t < count; t++) bytes += tensors[t]->mapped ? 0 : puna_tensor_bytes(tensors[t]);
    }
    return bytes;
}

static puna_footprint plan_side(planner *p, puna_side side, bool keep_mapped) {
    puna_layout *layout = p->layout;
    puna_plan *plan = &layout->plans[side];
    bool has_work = false;
    for (size_t i = 0; i < p->placer.graph->n_ops; i++) has_work |= p->sites[i] == PUNA_RUNS_HERE;
    if (!has_work) return (puna_footprint){0};
    if (puna_plan_make(p->placer.graph, &layout->limits, p->sites, plan, NULL) != PUNA_OK) {
        p->out_of_memory = true;
        return (puna_footprint){0};
    }
    const puna_device *device = &layout->devices[side];
    const puna_program_options options = {
        .threads = layout->settings.threads, .batch_threads = layout->batch_threads, .keep_mapped = keep_mapped};
    puna_footprint footprint = device->backend->footprint(device, plan, &options);
    if (keep_mapped) footprint.weights = PUNA_MIN(footprint.weights, unmappable_bytes(plan));
    return footprint;
}

static void free_plans(puna_layout *layout) {
    for (int side = 0; side < PUNA_SIDES; side++) puna_plan_free(&layout->plans[side]);
}

/* Replaces the layout's limits and plans with those for `fit`. */
static puna_demand plan_fit(void *user, const puna_fit *fit) {
    planner *p = user;
    puna_layout *layout = p->layout;
    free_plans(layout);
    set_limits(p->model->network, fit, layout);
    if (!layout->split) puna_place_ops(&p->placer, fit, &layout->limits, p->sites, &layout->declined);
    for (size_t i = 0; layout->split && i < p->placer.graph->n_ops; i++)
        p->sites[i] = p->placer.gpu ? PUNA_RUNS_HERE : PUNA_RUNS_ELSEWHERE;
    const puna_footprint gpu = plan_side(p, PUNA_SIDE_GPU, false);
    for (size_t i = 0; i < p->placer.graph->n_ops; i++)
        p->sites[i] = p->sites[i] == PUNA_RUNS_HERE ? PUNA_RUNS_ELSEWHERE : PUNA_RUNS_HERE;
    puna_demand demand = {.gpu = gpu, .host = plan_side(p, PUNA_SIDE_HOST, fit->keep_mapped)};
    puna_layout_add_encoders(layout, &demand);
    return demand;
}

bool puna_has_experts(const puna_graph *graph) {
    for (size_t i = 0; i < graph->n_ops; i++)
        if (graph->ops[i].kind == PUNA_OP_EXPERTS) return true;
    return false;
}

static puna_fit_problem pose_problem(planner *p, const puna_placement_options *placement) {
    const puna_network *network = p->model->network;
    const puna_engine_options *s = &p->layout->settings;
    const puna_device *gpu = p->placer.gpu;
    const int32_t all_layers = gpu ? network->layers + 1 : 0;
    const bool may_fit = !placement->is_exact;
    puna_fit_problem problem = {
        .wish = {.context = s->context ? s->context : PUNA_MIN(network->trained_context, MAX_CONTEXT),
                 .chunk_tokens = s->chunk_tokens ? s->chunk_tokens : (gpu ? GPU_CHUNK : CPU_CHUNK),
                 .gpu_layers = placement->has_gpu_layers ? PUNA_MIN(placement->gpu_layers, all_layers) : all_layers,
                 .cpu_expert_layers = PUNA_MIN(placement->cpu_expert_layers, network->layers)},
        .open_context = may_fit && s->context == 0,
        .open_chunk = may_fit && s->chunk_tokens == 0,
        .open_layers = may_fit && !placement->has_gpu_layers,
        .open_experts = may_fit && !placement->has_gpu_layers && placement->cpu_expert_layers == 0,
        .needs_gpu = gpu && s->device,
        .gpu_is_integrated = gpu && gpu->is_integrated,
        .layers = network->layers,
        .least_context = placement->least_context,
        .has_experts = puna_has_experts(&network->graph),
        .gpu_free = gpu ? gpu->free_bytes : 0,
        .host_free = p->layout->host_free,
        .demand = plan_fit,
        .user = p,
    };
    problem.gpu_margin =
        placement->has_margin ? placement->margin_bytes : PUNA_MIN(DEFAULT_GPU_MARGIN, problem.gpu_free / 4);
    return problem;
}

static puna_status fit_and_plan(planner *p, const puna_placement_options *placement, puna_error *err) {
    puna_layout *layout = p->layout;
    const puna_fit_problem problem = pose_problem(p, placement);
    layout->wish = problem.wish;
    const puna_status status =
        layout->split ? puna_shares_fit(layout, problem, placement, err) : puna_fit_solve(&problem, &layout->fit, err);
    if (status == PUNA_OK && !layout->split) layout->demand = plan_fit(p, &layout->fit);
    return p->out_of_memory ? puna_fail_memory(err) : status;
}

static puna_status make_plans(const puna_model *model, const puna_placement_options *placement, puna_layout *layout,
                              puna_error *err) {
    const puna_graph *graph = &model->network->graph;
    const puna_device *gpu = layout->devices[PUNA_SIDE_GPU].backend ? &layout->devices[PUNA_SIDE_GPU] : NULL;
    puna_pin *pins = puna_calloc(graph->n_ops, sizeof *pins);
    planner p = {.model = model,
                 .layout = layout,
                 .placer = {.graph = graph, .layers = model->network->layers, .gpu = gpu, .pins = pins},
                 .sites = puna_calloc(graph->n_ops, sizeof *p.sites)};
    puna_status status = pins && p.sites ? PUNA_OK : puna_fail_memory(err);
    if (status == PUNA_OK && placement->tensor_overrides)
        status = puna_overrides_apply(placement->tensor_overrides, graph, gpu ? gpu->name : NULL, &model->reporter,
                                      pins, err);
    if (status == PUNA_OK) status = fit_and_plan(&p, placement, err);
    puna_free(pins);
    puna_free(p.sites);
    return status;
}

static puna_status check_host_support(const puna_layout *layout, puna_error *err) {
    const puna_plan *plan = &layout->plans[PUNA_SIDE_HOST];
    const puna_device *host = &layout->devices[PUNA_SIDE_HOST];
    for (size_t i = 0; plan->graph && i < plan->graph->n_ops; i++)
        if (plan->sites[i] == PUNA_RUNS_HERE)
            PUNA_TRY(host->backend->supports(host, plan->graph, &plan->limits, &plan->graph->ops[i], err));
    return PUNA_OK;
}

static void choose_checkpoints(const puna_placement_options *placement, puna_layout *layout) {
    /* A cut costs a GPU as much as many tokens do. The slack, a page and the tail stay under 256 tokens. */
    static const puna_checkpoint_policy on_cpu = {.slack = 32}, on_gpu = {.slack = 160, .min_step = 2048};
    layout->policy = puna_layout_uses(layout, PUNA_SIDE_GPU) ? on_gpu : on_cpu;
    layout->policy.is_on = layout->checkpoints > 0;
    if (placement->has_checkpoint_step) layout->policy.min_step = placement->checkpoint_step;

    const uint64_t left = layout->host_free - PUNA_MIN(puna_footprint_total(layout->demand.host), layout->host_free);
    const uint64_t allowed = placement->has_cache_ram ? placement->cache_ram : (uint64_t)DEFAULT_CACHE_RAM_MIB << 20;
    const bool keeps_pages = placement->tiers.keeps_idle_pages && layout->graph->logits;
    const unsigned uses =
        (layout->policy.is_on ? PUNA_RAM_FOR_CHECKPOINTS : 0) | (keeps_pages ? PUNA_RAM_FOR_PAGES : 0);
    layout->ram_bytes =
        puna_ram_tier_size(layout->graph, &layout->limits, uses, PUNA_MIN(allowed, left / 2), layout->ram_pages);
}

static puna_status place(const puna_model *model, const puna_placement_options *placement, const puna_machine *machine,
                         puna_layout *layout, puna_error *err) {
    const uint64_t host_free = placement->host_free ? placement->host_free : machine->host_free;
    layout->host_free = host_free - PUNA_MIN(placement->claimed.host, host_free - 1); /* zero would mean unknown */
    PUNA_TRY(puna_shares_open(model->network, placement, &machine->devices, may_use_gpu(placement), layout, err));
    PUNA_TRY(choose_devices(&machine->devices, placement, layout, err));
    PUNA_TRY(puna_layout_plan_encoders(model, placement->encoders_on_host, layout, err));
    PUNA_TRY(make_plans(model, placement, layout, err));

    choose_checkpoints(placement, layout);
    layout->speculation.uses_ngrams = uses_ngrams(&layout->speculation, layout->fit.gpu_layers > 0);
    layout->settings.device = puna_layout_device(layout)->name;
    layout->settings.context = layout->limits.context;
    layout->settings.chunk_tokens = layout->fit.chunk_tokens;
    /* A GPU and experts need long steps to be fast. */
    if (!puna_network_embeds(model->network) && !puna_layout_uses(layout, PUNA_SIDE_GPU) &&
        !puna_has_experts(layout->graph))
        layout->shared_tokens = PUNA_MAX(SHARED_CHUNK, SHARED_PER_THREAD * layout->batch_threads);
    return check_host_support(layout, err);
}

/* One GPU, if it holds all the weights; else all GPUs, if they do; else one GPU and the CPU. */
static puna_status place_on_enough_gpus(const puna_model *model, const puna_placement_options *placement,
                                        const puna_machine *machine, puna_layout *layout, puna_error *err) {
    const puna_layout unplaced = *layout;
    if (place(model, placement, machine, layout, NULL) == PUNA_OK &&
        layout->fit.gpu_layers == layout->wish.gpu_layers && layout->fit.cpu_expert_layers == 0)
        return PUNA_OK;
    puna_layout_free(layout);
    *layout = unplaced;
    puna_placement_options by_layer = *placement;
    by_layer.split.mode = PUNA_SPLIT_LAYER;
    if (place(model, &by_layer, machine, layout, NULL) == PUNA_OK) return PUNA_OK;
    puna_layout_free(layout);
    *layout = unplaced;
    return place(model, placement, machine, layout, err);
}

puna_status puna_layout_make(const puna_model *model, const puna_engine_options *options,
                             const puna_placement_options *placement, const puna_machine *machine, puna_layout *layout,
                             puna_error *err) {
    static const puna_placement_options automatic = {0};
    if (!placement) placement = &automatic;
    *layout = (puna_layout){.graph = &model->network->graph, .claimed = placement->claimed};
    PUNA_TRY(read_options(layout->graph, options, placement, layout, err));
    /* Inputs to embed are short, and nobody waits for their tokens one by one. */
    if (puna_network_embeds(model->network)) {
        const int32_t packed = model->network->is_causal ? EMBEDDED_SEQUENCES : ENCODED_SEQUENCES;
        layout->settings.max_sequences = PUNA_MAX(layout->settings.max_sequences, packed);
        layout->checkpoints = 0;
        layout->speculation = (puna_speculation_options){0};
    }

    puna_machine here;
    if (machine)
        here = *machine;
    else
        probe_machine(layout->settings.device, may_use_gpu(placement), &here);
    /* Which GPU would be freed is not known, so each is given the benefit. */
    for (puna_device *d = here.devices.devices; d < here.devices.devices + here.devices.count; d++) {
        if (d->is_gpu) d->free_bytes += PUNA_MIN(placement->gpu_freed, d->total_bytes - d->free_bytes);
        if (strcmp(d->name, placement->claimed.device.name) == 0)
            d->free_bytes -= PUNA_MIN(placement->claimed.gpu, d->free_bytes);
    }
    if (may_use_gpu(placement) &&
        puna_shares_may_help(model->network, placement, layout->settings.device, &here.devices))
        return place_on_enough_gpus(model, placement, &here, layout, err);
    return place(model, placement, &here, layout, err);
}

void puna_layout_free(puna_layout *layout) {
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++) puna_encoder_plan_free(&layout->encoders[kind]);
    free_plans(layout);
    puna_split_close(layout->split);
    layout->split = NULL;
}
