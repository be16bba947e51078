/* Words a layout for the user. */
#include <inttypes.h>

#include "engine/shares.h"

/* Free memory is measured once the driver has made this process's context, which no footprint counts. The second line
 * adds it back, in the unit of the vendors' monitors. */
static void report_gpu(const puna_layout *layout, const puna_network *network, const puna_reporter *reporter) {
    const puna_device *gpu = &layout->devices[PUNA_SIDE_GPU];
    puna_log(reporter, PUNA_LOG_INFO, "%s: %d of %d layers, %s of %s free", gpu->name, layout->fit.gpu_layers,
             network->layers + 1, puna_footprint_describe(layout->demand.gpu).text, puna_size(gpu->free_bytes).text);
    const uint64_t taken = gpu->total_bytes - PUNA_MIN(gpu->free_bytes, gpu->total_bytes);
    puna_log(reporter, PUNA_LOG_INFO,
             "%s: %" PRIu64 " MiB in all, with the %" PRIu64 " MiB that the driver and any other programs hold",
             gpu->name, (taken + puna_footprint_total(layout->demand.gpu)) >> 20, taken >> 20);
}

static void report_memory(const puna_layout *layout, const puna_network *network, const puna_reporter *reporter) {
    if (puna_layout_uses(layout, PUNA_SIDE_GPU)) report_gpu(layout, network, reporter);
    if (puna_layout_uses(layout, PUNA_SIDE_HOST))
        puna_log(reporter, PUNA_LOG_INFO, "%s: %d thread%s, up to %s", layout->devices[PUNA_SIDE_HOST].name,
                 layout->settings.threads, layout->settings.threads == 1 ? "" : "s",
                 puna_footprint_describe(layout->demand.host).text);
    if (puna_layout_uses(layout, PUNA_SIDE_HOST) && layout->batch_threads != layout->settings.threads)
        puna_log(reporter, PUNA_LOG_INFO, "threads for prompts and batches: %d", layout->batch_threads);
    if (layout->fit.keep_mapped)
        puna_log(reporter, PUNA_LOG_WARNING,
                 "only %s of RAM is free, so weights stay in their files where they can, which is slower",
                 puna_size(layout->host_free).text);
    if (layout->fit.keep_mapped && layout->load_mode != PUNA_LOAD_AUTO)
        puna_log(reporter, PUNA_LOG_WARNING,
                 "ignoring --no-mmap, --mlock and --direct-io, which need the weights in RAM");
}

static void report_placement(const puna_layout *layout, const puna_reporter *reporter) {
    const puna_device *gpu = &layout->devices[PUNA_SIDE_GPU];
    const puna_plan *plan = &layout->plans[PUNA_SIDE_GPU];
    int host_experts = 0, streamed = 0;
    for (size_t i = 0; plan->graph && i < plan->graph->n_ops; i++) {
        host_experts += puna_ends_experts(&plan->graph->ops[i]) && plan->sites[i] != PUNA_RUNS_HERE;
        streamed += plan->sites[i] == PUNA_RUNS_STREAMED;
    }
    if (host_experts) puna_log(reporter, PUNA_LOG_INFO, "the experts of %d layers stay in host memory", host_experts);
    if (streamed)
        puna_log(reporter, PUNA_LOG_INFO, "weights in host memory run on the CPU, and stream to %s for long prompts",
                 gpu->name);
    if (layout->declined.count)
        puna_log(reporter, PUNA_LOG_WARNING, "%s cannot run %zu ops, which run on the CPU; the first is %s: %s",
                 gpu->name, layout->declined.count, puna_op_name(layout->declined.first_kind),
                 layout->declined.first_reason.message);
    if (layout->why_no_gpu.status != PUNA_OK)
        puna_log(reporter, PUNA_LOG_WARNING, "running on the CPU, since there is no GPU: %s",
                 layout->why_no_gpu.message);
    if (layout->fit.gpu_layers == 0 && layout->wish.gpu_layers > 0)
        puna_log(reporter, PUNA_LOG_WARNING, "%s has only %s free, too little for a layer; running on the CPU",
                 gpu->name, puna_size(gpu->free_bytes).text);
}

static void report_context(const puna_layout *layout, const puna_network *network, const puna_reporter *reporter) {
    const puna_engine_options *s = &layout->settings;
    if (puna_network_embeds(network))
        puna_log(reporter, PUNA_LOG_INFO, "inputs of up to %d tokens; pooling %s; results of size %d", s->context,
                 puna_pool_name(network->pooling.kind), network->pooling.size);
    else if (s->max_sequences == 1)
        puna_log(reporter, PUNA_LOG_INFO, "context %d; keys %s, values %s", s->context, s->cache_type_k,
                 s->cache_type_v);
    else
        puna_log(reporter, PUNA_LOG_INFO, "context %d, shared by up to %d sequences; keys %s, values %s", s->context,
                 s->max_sequences, s->cache_type_k, s->cache_type_v);
    if (layout->fit.context < layout->wish.context)
        puna_log(reporter, PUNA_LOG_INFO, "the context was reduced from %d to %d to fit in memory; -c sets it",
                 layout->wish.context, layout->fit.context);
    if (s->context < layout->fit.context)
        puna_log(reporter, PUNA_LOG_WARNING, "the model has only %d positions, so no sequence can be longer",
                 s->context);
    else if (s->context > network->trained_context)
        puna_log(reporter, PUNA_LOG_WARNING, "the model was trained on %d tokens, and may ramble beyond them",
                 network->trained_context);
}

void puna_layout_report(const puna_layout *layout, const puna_network *network, const puna_reporter *reporter) {
    if (layout->split)
        puna_shares_report(layout, reporter);
    else
        report_memory(layout, network, reporter);
    puna_layout_report_encoders(layout, reporter);
    report_placement(layout, reporter);
    report_context(layout, network, reporter);
}

static void append_line(void *user, puna_log_level level, const char *line) {
    (void)level;
    puna_buf_printf(user, "%s\n", line);
}

puna_status puna_engine_describe_fit(const puna_model *model, const puna_engine_options *options,
                                     const puna_placement_options *placement, puna_buf *out, puna_error *err) {
    puna_layout layout;
    const puna_reporter lines = {.log = append_line, .user = out};
    const puna_status status = puna_layout_foresee(model, options, placement, NULL, &lines, &layout, err);
    if (status == PUNA_OK) puna_layout_report(&layout, model->network, &lines);
    puna_layout_free(&layout);
    return status == PUNA_OK && out->failed ? puna_fail_memory(err) : status;
}
