#include "engine/identity.h"

#include "base/stamp.h"
#include "format/source.h"
#include "split/split.h"

enum { CHUNK_BYTES = 1 << 20, SAMPLES = 32, SAMPLE_BYTES = 4096 };

static void add_text(puna_fingerprint *print, const char *text) { puna_fingerprint_add(print, text, strlen(text)); }

static puna_status add_tensor(const puna_stored *tensor, uint8_t *chunk, puna_fingerprint *sum, puna_error *err) {
    puna_fingerprint print = {0};
    add_text(&print, tensor->name);
    for (uint64_t done = 0; done < tensor->bytes; done += CHUNK_BYTES) {
        const size_t length = PUNA_MIN(tensor->bytes - done, CHUNK_BYTES);
        PUNA_TRY(puna_file_read(tensor->file, tensor->offset + done, chunk, length, err));
        puna_fingerprint_add(&print, chunk, length);
    }
    sum->low += print.low;
    sum->high += print.high;
    return PUNA_OK;
}

puna_status puna_identify_weights(const puna_network *network, puna_fingerprint *out, puna_error *err) {
    const puna_catalog *catalog = &network->source->catalog;
    uint8_t *chunk = puna_malloc(CHUNK_BYTES, 1);
    puna_status status = chunk ? PUNA_OK : puna_fail_memory(err);
    *out = (puna_fingerprint){0};
    for (size_t i = 0; status == PUNA_OK && i < catalog->n_tensors; i++)
        if (catalog->tensors[i].file) status = add_tensor(&catalog->tensors[i], chunk, out, err);
    puna_free(chunk);
    return status;
}

/* The samples are for file systems that make up numbers and times. */
puna_status puna_identify_files(const puna_network *network, puna_files_stamp *out, puna_error *err) {
    const puna_catalog *catalog = &network->source->catalog;
    *out = (puna_files_stamp){0};
    for (size_t i = 0; i < catalog->n_files; i++) {
        const puna_file *file = catalog->files[i];
        puna_stamp stamp;
        if (!puna_stamp_of_file(file, &stamp)) return puna_fail(err, PUNA_ERR_IO, "cannot examine %s", file->path);
        PUNA_FINGERPRINT_ADD(&out->content, stamp.size);
        PUNA_FINGERPRINT_ADD(&out->content, stamp.modified_ns);
        PUNA_FINGERPRINT_ADD(&out->whole, stamp.number);
        PUNA_FINGERPRINT_ADD(&out->whole, stamp.changed_ns);
        for (uint64_t k = 0; k < SAMPLES; k++) {
            uint8_t sample[SAMPLE_BYTES];
            const uint64_t offset = file->size / SAMPLES * k;
            const size_t length = PUNA_MIN(sizeof sample, file->size - offset);
            PUNA_TRY(puna_file_read(file, offset, sample, length, err));
            puna_fingerprint_add(&out->content, sample, length);
        }
    }
    PUNA_FINGERPRINT_ADD(&out->whole, out->content);
    return PUNA_OK;
}

/* These are after --override-kv and the RoPE flags. The size of the context counts only through the rotation. */
static void add_keys(puna_fingerprint *print, const puna_metadata *metadata) {
    static const char *const idle[] = {"general.", "tokenizer.", "split.", "quantize."};
    for (size_t e = 0; e < metadata->count; e++) {
        const puna_metadata_entry *entry = &metadata->entries[e];
        bool matters = entry->key.data && !puna_str_ends(entry->key, ".context_in_use");
        for (size_t i = 0; i < PUNA_COUNT(idle); i++) matters = matters && !puna_str_starts(entry->key, idle[i]);
        if (!matters) continue;
        puna_fingerprint_add(print, entry->key.data, entry->key.length);
        const puna_str *texts = entry->type == PUNA_KEY_STRING ? entry->items : NULL;
        for (size_t i = 0; texts && i < entry->count; i++) puna_fingerprint_add(print, texts[i].data, texts[i].length);
        if (!texts) puna_fingerprint_add(print, entry->items, entry->count * puna_key_type_size(entry->type));
    }
}

static void add_numbers(puna_fingerprint *print, const int64_t *numbers, size_t count) {
    puna_fingerprint_add(print, numbers, count * sizeof *numbers);
}

/* What a recipe or --quant makes of the weights, and the rotation with every scaling folded in. */
static void add_op(puna_fingerprint *print, const puna_op *op) {
    const puna_tensor *tensors[PUNA_MAX_PARTS];
    for (int i = 0, count = puna_op_tensors(op, tensors); i < count; i++)
        add_numbers(print, (int64_t[]){tensors[i]->type, (int64_t)tensors[i]->rows, (int64_t)tensors[i]->cols}, 3);
    if (op->kind != PUNA_OP_ROPE_STORE) return;
    const puna_rope *rope = &op->rope_store.rope;
    add_numbers(print, (int64_t[]){rope->pairing, rope->first}, 2);
    puna_fingerprint_add(print, rope->frequencies, (size_t)rope->pairs * sizeof *rope->frequencies);
    PUNA_FINGERPRINT_ADD(print, rope->magnitude);
}

/* A GPU goes by its model. A processor goes by its instruction level, with which its description ends. */
static void add_device(puna_fingerprint *print, const puna_device *device, const puna_plan *plan) {
    const char *level = device->is_gpu ? NULL : strrchr(device->description, ',');
    add_text(print, device->backend->name);
    add_text(print, level ? level : device->description);
    puna_fingerprint_add(print, plan->sites, plan->graph->n_ops * sizeof *plan->sites);
}

/* Sums are rounded by share. A CPU's index is its instruction level. */
static void add_split(puna_fingerprint *print, const puna_split *split) {
    const puna_division *division = &split->first.division;
    add_numbers(print, (int64_t[]){division->terms.kind, split->n_shares}, 2);
    for (int i = 0; i < split->n_shares; i++) {
        add_text(print, split->shares[i].facts.backend);
        PUNA_FINGERPRINT_ADD(print, split->shares[i].facts.index);
        PUNA_FINGERPRINT_ADD(print, division->portions[i].layers);
        if (division->terms.kind == PUNA_BY_TENSOR) PUNA_FINGERPRINT_ADD(print, division->terms.proportions[i]);
    }
}

puna_fingerprint puna_identify_arithmetic(const puna_network *network, const puna_layout *layout) {
    const puna_graph *graph = &network->graph;
    const puna_limits *limits = &layout->limits;
    puna_fingerprint print = {0};
    add_numbers(&print, (int64_t[]){PUNA_NUMERICS_VERSION, PUNA_PAGE_TOKENS, limits->key_type, limits->value_type}, 4);
    add_text(&print, network->arch);
    add_keys(&print, network->metadata);
    for (const puna_cache_group *g = graph->groups; g < graph->groups + graph->n_groups; g++) {
        const int64_t sizes[] = {g->layers,      g->kv_heads, g->head_size, g->window,
                                 g->window_kind, g->latent,   g->stride,    (int64_t)g->state_floats};
        add_numbers(&print, sizes, PUNA_COUNT(sizes));
    }
    for (size_t i = 0; i < graph->n_ops; i++) add_op(&print, &graph->ops[i]);
    for (puna_side side = 0; side < PUNA_SIDES; side++)
        if (puna_layout_uses(layout, side)) add_device(&print, &layout->devices[side], &layout->plans[side]);
    if (layout->split) add_split(&print, layout->split);
    return print;
}
