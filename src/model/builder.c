#include "model/builder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/hparams.h"

puna_key puna_arch_key(const puna_builder *b, const char *name) {
    puna_key key;
    snprintf(key.text, sizeof key.text, "%s.%s", b->arch, name);
    return key;
}

void puna_key_check(puna_builder *b, puna_status status, const puna_error *why) {
    if (status != PUNA_OK) puna_builder_fail(b, status, "%s" PUNA_DAMAGED, why->message);
}

static void require_key(puna_builder *b, const char *key) {
    if (!puna_metadata_has(&b->source->metadata, key))
        puna_builder_fail(b, PUNA_ERR_FORMAT, "the key '%s' is missing" PUNA_DAMAGED, key);
}

const puna_metadata_entry *puna_key_find(const puna_builder *b, const char *name) {
    return puna_metadata_find(&b->source->metadata, puna_arch_key(b, name).text);
}

int puna_key_int(puna_builder *b, const char *name, int fallback, int min, int max) {
    const puna_key key = puna_arch_key(b, name);
    int64_t value = fallback;
    if (fallback == PUNA_REQUIRED) require_key(b, key.text);
    puna_error why;
    puna_key_check(b, puna_metadata_int(&b->source->metadata, key.text, min, max, &value, &why), &why);
    return puna_builder_ok(b) ? (int)value : min;
}

/* A list may go on through the layers that only predict further tokens. */
static void read_list(puna_builder *b, const puna_metadata_entry *list, int *values, int min, int max) {
    const int layers = b->hp->n_layer, blocks = puna_key_int(b, "block_count", layers, 1, PUNA_MAX_LAYERS);
    if (list->type == PUNA_KEY_STRING || (list->count != (size_t)layers && list->count != (size_t)blocks))
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "the key '%s' has %zu items for %d layers, which need a number each" PUNA_DAMAGED,
                          list->key.data, list->count, layers);
    for (int i = 0; i < layers && puna_builder_ok(b); i++) {
        const double value = puna_metadata_number(list, (size_t)i);
        if (value >= min && value <= max)
            values[i] = (int)value;
        else
            puna_builder_fail(b, PUNA_ERR_FORMAT, "the key '%s' holds %g, but must be from %d to %d" PUNA_DAMAGED,
                              list->key.data, value, min, max);
    }
}

int *puna_key_ints(puna_builder *b, const char *name, int fallback, int min, int max) {
    const puna_metadata_entry *entry = puna_key_find(b, name);
    int *values = puna_new(b, (size_t)b->hp->n_layer * sizeof *values);
    if (!values) return NULL;
    if (entry && entry->is_array) {
        read_list(b, entry, values, min, max);
    } else {
        const int value = puna_key_int(b, name, fallback, min, max);
        for (int i = 0; i < b->hp->n_layer; i++) values[i] = value;
    }
    return puna_builder_ok(b) ? values : NULL;
}

double puna_key_float(puna_builder *b, const char *name, double fallback, double min, double max) {
    const puna_key key = puna_arch_key(b, name);
    double value = fallback;
    if (fallback == PUNA_REQUIRED) require_key(b, key.text);
    puna_error why;
    puna_key_check(b, puna_metadata_float(&b->source->metadata, key.text, min, max, &value, &why), &why);
    return puna_builder_ok(b) ? value : min;
}

bool puna_key_bool(puna_builder *b, const char *name, bool fallback) {
    puna_error why;
    puna_key_check(b, puna_metadata_bool(&b->source->metadata, puna_arch_key(b, name).text, &fallback, &why), &why);
    return fallback;
}

puna_str puna_key_string(puna_builder *b, const char *name, const char *fallback) {
    puna_str value = puna_str_of(fallback);
    puna_error why;
    puna_key_check(b, puna_metadata_string(&b->source->metadata, puna_arch_key(b, name).text, &value, &why), &why);
    return value;
}

bool puna_has_part(puna_scope s, const char *stem, const char *suffix) {
    return puna_source_has(s.b->source, (puna_tensor_name){s.layer, stem, suffix});
}

bool puna_has(puna_scope s, const char *stem) { return puna_has_part(s, stem, "weight"); }

void *puna_new(puna_builder *b, size_t bytes) {
    void *memory = puna_builder_ok(b) ? puna_arena_alloc(&b->graph->vectors, bytes, 1) : NULL;
    if (!memory) PUNA_BUILD(b, puna_fail_memory(b->err));
    return memory;
}

float *puna_new_vector(puna_builder *b, int count) { return puna_new(b, (size_t)count * sizeof(float)); }

static void check_not_empty(puna_scope s, const char *stem, bool has_elements) {
    if (!has_elements)
        puna_builder_fail(s.b, PUNA_ERR_FORMAT, "a size of tensor '%s' is missing from the keys, or zero" PUNA_DAMAGED,
                          stem);
}

float *puna_table(puna_scope s, const char *stem, const char *suffix, int rows, int cols) {
    puna_builder *b = s.b;
    const size_t count = (size_t)rows * (size_t)cols;
    check_not_empty(s, stem, rows > 0 && cols > 0);
    float *values = puna_new(b, count * sizeof *values);
    const puna_tensor_name name = {s.layer, stem, suffix};
    PUNA_BUILD(b, puna_source_table(b->source, name, (size_t)rows, (size_t)cols, values, b->err));
    b->parameters += count;
    b->weight_bytes += count * sizeof *values;
    return puna_builder_ok(b) ? values : NULL;
}

float *puna_vector(puna_scope s, const char *stem, int count) { return puna_table(s, stem, "weight", 1, count); }

puna_norm puna_norm_gains(puna_scope s, const char *stem, int count) {
    return (puna_norm){.kind = s.b->hp->norm, .eps = s.b->hp->norm_eps, .gain = puna_vector(s, stem, count)};
}

puna_norm puna_norm_weights(puna_scope s, const char *stem, int count) {
    puna_norm norm = puna_norm_gains(s, stem, count);
    if (norm.kind == PUNA_NORM_LAYER) norm.bias = puna_table(s, stem, "bias", 1, count);
    return norm;
}

puna_norm puna_norm_of_any_bias(puna_scope s, const char *stem, int count) {
    return (puna_has_part(s, stem, "bias") ? puna_norm_weights : puna_norm_gains)(s, stem, count);
}

puna_norm puna_uniform_norm(puna_builder *b, float gain, int count) {
    float *gains = puna_new_vector(b, count);
    for (int i = 0; gains && i < count; i++) gains[i] = gain;
    return (puna_norm){.kind = b->hp->norm, .eps = b->hp->norm_eps, .gain = gains};
}

static const puna_tensor *claim_matrices(puna_scope s, const char *stem, int count, int rows, int cols,
                                         const puna_type_info *type) {
    const puna_tensor shape = {.cols = (size_t)cols, .rows = (size_t)rows, .count = (size_t)count}, *tensor = NULL;
    check_not_empty(s, stem, count > 0 && rows > 0 && cols > 0);
    const puna_tensor_name name = {s.layer, stem, "weight"};
    PUNA_BUILD(s.b, puna_source_matrix(s.b->source, name, &shape, type, &tensor, s.b->err));
    if (!tensor) return NULL;
    s.b->parameters += shape.cols * shape.rows * shape.count;
    s.b->weight_bytes += puna_tensor_bytes(tensor);
    return tensor;
}

const puna_tensor *puna_matrices(puna_scope s, const char *stem, int count, int rows, int cols) {
    return claim_matrices(s, stem, count, rows, cols, s.b->quant);
}

const puna_tensor *puna_float_matrix(puna_scope s, const char *stem, int rows, int cols) {
    return claim_matrices(s, stem, 1, rows, cols, s.b->quant ? puna_type_of(PUNA_F32) : NULL);
}

/* NVFP4 matrices come with a scale, which in a file leaves out the bias and in an op includes it. */
static puna_linear claim_linear(puna_scope s, const char *stem, int rows, int cols, const puna_type_info *type) {
    puna_linear linear = {.weight = claim_matrices(s, stem, 1, rows, cols, type)};
    const bool is_scaled = !s.b->source->is_folder && puna_has_part(s, stem, "scale");
    const float *scale = is_scaled ? puna_table(s, stem, "scale", 1, 1) : NULL;
    float *bias = puna_has_part(s, stem, "bias") ? puna_table(s, stem, "bias", 1, rows) : NULL;
    if (scale) linear.scale = *scale;
    for (int i = 0; bias && scale && i < rows; i++) bias[i] /= puna_scale_of(*scale);
    linear.bias = bias;
    return linear;
}

puna_linear puna_biased_matrix(puna_scope s, const char *stem, int rows, int cols) {
    puna_linear linear = puna_matrix(s, stem, rows, cols);
    if (!linear.bias) linear.bias = puna_table(s, stem, "bias", 1, rows); /* fails, naming it */
    return linear;
}

puna_linear puna_matrix(puna_scope s, const char *stem, int rows, int cols) {
    return claim_linear(s, stem, rows, cols, s.b->quant);
}

puna_linear puna_output_matrix(puna_scope s, const char *stem, int rows, int cols) {
    const puna_type_info *type = s.b->quant, *least = puna_type_of(PUNA_Q6_K);
    if (type && puna_row_bytes(type->type, least->block_weights) < least->block_bytes) type = least;
    return claim_linear(s, stem, rows, cols, type);
}

void puna_ignore(puna_builder *b, const char *text) {
    const puna_catalog *catalog = &b->source->catalog;
    for (size_t i = 0; i < catalog->n_tensors; i++)
        if (strstr(catalog->tensors[i].name, text)) catalog->tensors[i].claimed = true;
}

void puna_ignore_layers(puna_builder *b, const char *prefix, int first, int end) {
    const puna_catalog *catalog = &b->source->catalog;
    for (size_t i = 0; i < catalog->n_tensors; i++) {
        const char *found = strstr(catalog->tensors[i].name, prefix);
        char *rest = NULL;
        const long layer = found ? strtol(found + strlen(prefix), &rest, 10) : -1;
        if (rest && *rest == '.' && layer >= first && layer < end) catalog->tensors[i].claimed = true;
    }
}

static puna_rows rows_of(const puna_graph *graph, const puna_op *op) {
    if (op->kind == PUNA_OP_EMBED) return PUNA_ROWS_TOKENS;
    return op->kind == PUNA_OP_SELECT_ROWS ? PUNA_ROWS_OUTPUTS : graph->shapes[op->in].rows;
}

static puna_value add_op(puna_builder *b, puna_op op, size_t width) {
    if (!puna_builder_ok(b)) return 0;
    op.layer = b->layer;
    if (width) op.out = puna_graph_add_value(b->graph, (puna_shape){width, rows_of(b->graph, &op)});
    if ((width && !op.out) || !puna_graph_add_op(b->graph, &op)) b->status = puna_fail_memory(b->err);
    return op.out;
}

static bool has_output_rows(const puna_builder *b, puna_value value) {
    return value && b->graph->shapes[value].rows == PUNA_ROWS_OUTPUTS;
}

size_t puna_width(const puna_builder *b, puna_value value) { return value ? b->graph->shapes[value].width : 0; }

puna_value puna_output_rows(puna_builder *b, puna_value value) {
    if (!value || has_output_rows(b, value)) return value;
    for (size_t i = 0; i < b->graph->n_ops; i++)
        if (b->graph->ops[i].kind == PUNA_OP_SELECT_ROWS && b->graph->ops[i].in == value) return b->graph->ops[i].out;
    return add_op(b, (puna_op){.kind = PUNA_OP_SELECT_ROWS, .in = value}, puna_width(b, value));
}

puna_value puna_emit(puna_builder *b, puna_op op, size_t width) {
    if (has_output_rows(b, op.in) || has_output_rows(b, op.second) || has_output_rows(b, op.residual)) {
        op.in = puna_output_rows(b, op.in);
        op.second = puna_output_rows(b, op.second);
        op.residual = puna_output_rows(b, op.residual);
    }
    return add_op(b, op, width);
}
