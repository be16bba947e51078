#include "split/identity.h"

#include <string.h>

#include "format/source.h"

enum { SAMPLED_BYTES = 32 << 20, SAMPLE_BYTES = 16 << 10, FEWEST_SAMPLES = 2 };

static void add_key(puna_fingerprint *print, const puna_metadata_entry *entry) {
    puna_fingerprint_add(print, entry->key.data, entry->key.length);
    if (entry->type != PUNA_KEY_STRING) {
        puna_fingerprint_add(print, entry->items, entry->count * puna_key_type_size(entry->type));
        return;
    }
    const puna_str *strings = entry->items;
    for (size_t i = 0; i < entry->count; i++) puna_fingerprint_add(print, strings[i].data, strings[i].length);
}

/* The samples are evenly spaced, and include both ends. */
static puna_status add_samples(puna_fingerprint *print, const puna_stored *tensor, uint64_t most, puna_error *err) {
    uint8_t sample[SAMPLE_BYTES];
    const size_t size = (size_t)PUNA_MIN(tensor->bytes, SAMPLE_BYTES);
    const uint64_t count = PUNA_MIN(most, PUNA_CEIL_DIV(tensor->bytes, SAMPLE_BYTES)), last = tensor->bytes - size;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t at = i ? PUNA_MIN(i * PUNA_CEIL_DIV(last, count - 1), last) : 0;
        PUNA_TRY(puna_file_read(tensor->file, tensor->offset + at, sample, size, err));
        puna_fingerprint_add(print, sample, size);
    }
    return PUNA_OK;
}

/* Flags change the graph too: --quant, --pooling. A projector gives the rotation its axes. */
static void add_graph(puna_fingerprint *print, const puna_graph *graph) {
    for (const puna_op *op = graph->ops; op < graph->ops + graph->n_ops; op++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        for (int i = puna_op_tensors(op, tensors); i-- > 0;) PUNA_FINGERPRINT_ADD(print, tensors[i]->type);
        const bool has_axes = op->kind == PUNA_OP_ROPE_STORE && op->rope_store.rope.axes;
        PUNA_FINGERPRINT_ADD(print, has_axes);
        PUNA_FINGERPRINT_ADD(print, op->kind);
        PUNA_FINGERPRINT_ADD(print, graph->shapes[op->out].width);
    }
}

puna_status puna_network_identity(const puna_network *network, puna_fingerprint *out, puna_error *err) {
    const puna_catalog *catalog = &network->source->catalog;
    *out = (puna_fingerprint){0};
    add_graph(out, &network->graph);
    for (size_t i = 0; i < network->adapters.count; i++) PUNA_FINGERPRINT_ADD(out, network->adapters.prints[i]);
    for (size_t i = 0; i < network->metadata->count; i++)
        if (network->metadata->entries[i].key.data) add_key(out, &network->metadata->entries[i]);
    uint64_t total = 0;
    for (size_t i = 0; i < catalog->n_tensors; i++) total += catalog->tensors[i].bytes;
    const uint64_t each = SAMPLED_BYTES / SAMPLE_BYTES / PUNA_MAX(catalog->n_tensors, 1);
    const uint64_t samples = total <= SAMPLED_BYTES ? UINT64_MAX : PUNA_MAX(each, FEWEST_SAMPLES);
    for (const puna_stored *t = catalog->tensors; t < catalog->tensors + catalog->n_tensors; t++) {
        puna_fingerprint_add(out, t->name, strlen(t->name));
        PUNA_FINGERPRINT_ADD(out, t->dims);
        if (t->file) PUNA_TRY(add_samples(out, t, samples, err));
    }
    return PUNA_OK;
}
