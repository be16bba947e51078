#include "model/builder.h"

#include <stdio.h>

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

int puna_key_int(puna_builder *b, const char *name, int fallback, int min, int max) {
    const puna_key key = puna_arch_key(b, name);
    int64_t value = fallback;
    if (fallback == PUNA_REQUIRED) require_key(b, key.text);
    puna_error why;
    puna_key_check(b, puna_metadata_int(&b->source->metadata, key.text, min, max, &value, &why), &why);
    return puna_builder_ok(b) ? (int)value : min;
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

static puna_tensor_name weight_name(puna_scope s, const char *stem) {
    return (puna_tensor_name){s.layer, stem, "weight"};
}

static puna_tensor_name bias_name(puna_scope s, const char *stem) { return (puna_tensor_name){s.layer, stem, "bias"}; }

bool puna_has(puna_scope s, const char *stem) { return puna_source_has(s.b->source, weight_name(s, stem)); }

float *puna_new_vector(puna_builder *b, int count) {
    float *values = puna_builder_ok(b) ? puna_arena_alloc(&b->graph->vectors, (size_t)count, sizeof *values) : NULL;
    if (!values) PUNA_BUILD(b, puna_fail_memory(b->err));
    return values;
}

static const float *read_vector(puna_builder *b, puna_tensor_name name, int count) {
    float *values = puna_new_vector(b, count);
    PUNA_BUILD(b, puna_source_vector(b->source, name, (size_t)count, values, b->err));
    b->parameters += (uint64_t)count;
    b->weight_bytes += (uint64_t)count * sizeof *values;
    return puna_builder_ok(b) ? values : NULL;
}

const float *puna_vector(puna_scope s, const char *stem, int count) {
    return read_vector(s.b, weight_name(s, stem), count);
}

puna_norm puna_norm_weights(puna_scope s, const char *stem, int count) {
    puna_norm norm = {.kind = s.b->hp->norm, .eps = s.b->hp->norm_eps, .gain = puna_vector(s, stem, count)};
    if (norm.kind == PUNA_NORM_LAYER) norm.bias = read_vector(s.b, bias_name(s, stem), count);
    return norm;
}

static const puna_tensor *claim_matrices(puna_scope s, const char *stem, int count, int rows, int cols,
                                         const puna_type_info *type) {
    const puna_tensor shape = {.cols = (size_t)cols, .rows = (size_t)rows, .count = (size_t)count}, *tensor = NULL;
    PUNA_BUILD(s.b, puna_source_matrix(s.b->source, weight_name(s, stem), &shape, type, &tensor, s.b->err));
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

puna_linear puna_biased_matrix(puna_scope s, const char *stem, int rows, int cols) {
    const puna_tensor *weight = puna_matrices(s, stem, 1, rows, cols);
    return (puna_linear){weight, read_vector(s.b, bias_name(s, stem), rows)};
}

static puna_linear claim_linear(puna_scope s, const char *stem, int rows, int cols, const puna_type_info *type) {
    const puna_tensor *weight = claim_matrices(s, stem, 1, rows, cols, type);
    const bool biased = puna_source_has(s.b->source, bias_name(s, stem));
    return (puna_linear){weight, biased ? read_vector(s.b, bias_name(s, stem), rows) : NULL};
}

puna_linear puna_matrix(puna_scope s, const char *stem, int rows, int cols) {
    return claim_linear(s, stem, rows, cols, s.b->quant);
}

puna_linear puna_output_matrix(puna_scope s, const char *stem, int rows, int cols) {
    const puna_type_info *type = s.b->quant, *least = puna_type_of(PUNA_Q6_K);
    if (type && puna_row_bytes(type->type, least->block_weights) < least->block_bytes) type = least;
    return claim_linear(s, stem, rows, cols, type);
}

static puna_rows rows_of(const puna_graph *graph, const puna_op *op) {
    if (op->kind == PUNA_OP_EMBED) return PUNA_ROWS_TOKENS;
    return op->kind == PUNA_OP_SELECT_ROWS ? PUNA_ROWS_OUTPUTS : graph->shapes[op->in].rows;
}

puna_value puna_emit(puna_builder *b, puna_op op, size_t width) {
    if (!puna_builder_ok(b)) return 0;
    op.layer = b->layer;
    if (width) op.out = puna_graph_add_value(b->graph, (puna_shape){width, rows_of(b->graph, &op)});
    if ((width && !op.out) || !puna_graph_add_op(b->graph, &op)) b->status = puna_fail_memory(b->err);
    return op.out;
}
