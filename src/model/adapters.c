#include "model/adapters.h"

#include <math.h>

#include "model/adapted_ops.h"

enum { LARGEST_SCALE = 1000 };

static puna_status check_scale(size_t adapter, float scale, puna_error *err) {
    if (fabsf(scale) <= LARGEST_SCALE) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "the scale of adapter %zu is %g, but must be from %d to %d", adapter,
                     (double)scale, -LARGEST_SCALE, LARGEST_SCALE);
}

puna_status puna_adapters_check_scales(size_t n_adapters, const float *scales, size_t count, puna_error *err) {
    if (count > n_adapters)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "there are scales for %zu adapters, but the model was loaded with %zu",
                         count, n_adapters);
    for (size_t i = 0; i < count; i++) PUNA_TRY(check_scale(i, scales[i], err));
    return PUNA_OK;
}

puna_fingerprint puna_adapters_variant(const puna_adapter_set *set, const float *scales) {
    puna_fingerprint variant = {0};
    for (size_t i = 0; i < set->count; i++) {
        if (scales[i] == 0) continue;
        PUNA_FINGERPRINT_ADD(&variant, set->prints[i]);
        PUNA_FINGERPRINT_ADD(&variant, scales[i]);
    }
    return variant;
}

static void open_adapter(puna_builder *b, const puna_recipe *const recipes[PUNA_RECIPE_LISTS],
                         puna_open_adapter *adapter) {
    const puna_adapter_file *file = &adapter->file;
    if (!adapter->path) puna_builder_fail(b, PUNA_ERR_ARGUMENT, "an adapter has no path");
    PUNA_BUILD(b, puna_adapter_read(adapter->path, &adapter->file, b->err));
    if (file->arch.length && !puna_str_is(file->arch, b->arch))
        puna_refuse_base(b, adapter, "it is for the architecture %.*s, not %s", PUNA_STR_ARG(file->arch), b->arch);
    /* Only the arena is its own. */
    adapter->names = (puna_source){.metadata = b->source->metadata,
                                   .head_size = b->source->head_size,
                                   .catalog = file->targets,
                                   .bands = b->source->bands};
    if (file->is_peft) memcpy(adapter->names.recipes, recipes, sizeof adapter->names.recipes);
}

static puna_adapter_set describe(puna_builder *b, const puna_open_adapter *open, const puna_adapter *adapters,
                                 size_t count, const puna_reporter *reporter) {
    puna_adapter_set set = {.count = count};
    set.paths = puna_new(b, count * sizeof *set.paths);
    set.scales = puna_new(b, count * sizeof *set.scales);
    set.prints = puna_new(b, count * sizeof *set.prints);
    for (size_t i = 0; i < count && puna_builder_ok(b); i++) {
        const puna_adapter_file *file = &open[i].file;
        set.paths[i] = puna_arena_text(&b->graph->vectors, open[i].path, strlen(open[i].path));
        set.scales[i] = adapters[i].scale;
        set.prints[i] = puna_adapter_fingerprint(file);
        if (!set.paths[i]) b->status = puna_fail_memory(b->err);
        puna_log(reporter, PUNA_LOG_INFO, "adapter %zu: %s, %zu matrices, scale %g%s%.*s", i, open[i].path,
                 file->targets.n_tensors, (double)set.scales[i], file->base.length ? ", made for " : "",
                 PUNA_STR_ARG(file->base.length ? file->base : puna_str_of("")));
    }
    return set;
}

puna_adapter_set puna_adapters_apply(puna_builder *b, const puna_recipe *const recipes[PUNA_RECIPE_LISTS],
                                     const puna_adapter *adapters, size_t count, const puna_reporter *reporter) {
    if (count > PUNA_MAX_ADAPTERS)
        puna_builder_fail(b, PUNA_ERR_LIMIT, "%zu adapters were named, but a model takes at most %d", count,
                          PUNA_MAX_ADAPTERS);
    if (count && !adapters) puna_builder_fail(b, PUNA_ERR_ARGUMENT, "n_adapters is %zu, but adapters is NULL", count);
    if (count == 0 || !puna_builder_ok(b)) return (puna_adapter_set){0};
    puna_open_adapter *open = puna_calloc(count, sizeof *open);
    if (!open) {
        b->status = puna_fail_memory(b->err);
        return (puna_adapter_set){0};
    }
    for (size_t i = 0; i < count; i++) {
        open[i].path = adapters[i].path;
        PUNA_BUILD(b, check_scale(i, adapters[i].scale, b->err));
        open_adapter(b, recipes, &open[i]);
    }
    puna_term_finder finder = {.b = b, .adapters = open, .n_adapters = count};
    if (puna_builder_ok(b)) puna_adapt_ops(&finder);
    for (size_t i = 0; i < count && puna_builder_ok(b); i++) puna_check_pairs_claimed(&finder, &open[i]);
    const puna_adapter_set set = describe(b, open, adapters, count, reporter);
    for (size_t i = 0; i < count; i++) {
        puna_arena_free(&open[i].names.arena);
        puna_adapter_free(&open[i].file);
    }
    puna_free(open);
    return set;
}
