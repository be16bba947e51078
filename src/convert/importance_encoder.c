/* Encodes a tensor with what its entry knows. */
#include <math.h>
#include <string.h>

#include "convert/importance_entry.h"
#include "quant/feedback.h"

struct puna_tensor_encoder {
    const puna_type_info *type;
    size_t cols, rows; /* that share an importance */
    float *importance; /* or NULL */
    puna_feedback *feedback;
};

puna_status puna_importance_means(const puna_importance *importance, const puna_tensor *tensor, size_t matrix,
                                  float *means, puna_error *err) {
    const puna_importance_entry *entry = puna_importance_find(importance, tensor->name);
    const size_t cols = tensor->cols;
    for (size_t c = 0; c < cols; c++) means[c] = 1;
    if (!entry) return PUNA_OK;
    const size_t size = entry->cols * entry->matrices;
    if (size != cols && (size != cols * tensor->count || (entry->matrices > 1 && entry->cols != cols)))
        return puna_fail(
            err, PUNA_ERR_ARGUMENT,
            "the importance file has %zu values for '%s', which has %zu inputs; it was made for another model", size,
            tensor->name, cols * tensor->count);
    const size_t first = size == cols ? 0 : matrix * cols;
    const double count = entry->counts[first / entry->cols];
    double mean = 0;
    for (size_t c = 0; count > 0 && c < cols; c++) mean += entry->squares[first + c] / count / (double)cols;
    /* An expert that saw few tokens is trusted less: it counts as having seen some more, alike in every column. */
    const double prior = tensor->count > 1 ? 8 : 0;
    for (size_t c = 0; mean > 0 && c < cols; c++)
        means[c] = (float)((entry->squares[first + c] + prior * mean) / (count + prior));
    return PUNA_OK;
}

/* A table that is the output matrix too is also looked up, and for that all of its columns matter. */
static void add_lookup_cost(float *importance, size_t cols) {
    double logarithms = 0;
    for (size_t c = 0; c < cols; c++) logarithms += log(importance[c] + 1e-10);
    const float cost = (float)exp(logarithms / (double)cols) / 2;
    for (size_t c = 0; c < cols; c++) importance[c] += cost;
}

static puna_status prepare(puna_tensor_encoder *encoder, const puna_importance *importance, const puna_tensor *tensor,
                           puna_error *err) {
    const puna_importance_entry *entry = puna_importance_find(importance, tensor->name);
    if (!entry || !encoder->type->scheme) return PUNA_OK;
    const size_t cols = tensor->cols;
    if (!(encoder->importance = puna_malloc(tensor->count, cols * sizeof(float)))) return puna_fail_memory(err);
    for (size_t m = 0; m < tensor->count; m++)
        PUNA_TRY(puna_importance_means(importance, tensor, m, encoder->importance + m * cols, err));
    if (!strcmp(tensor->name, "token_embd.weight")) add_lookup_cost(encoder->importance, cols);
    if (!entry->directions || tensor->count > 1 || !(entry->counts[0] > 0)) return PUNA_OK;

    float *directions = puna_malloc(PUNA_DIRECTIONS, cols * sizeof *directions);
    if (!directions) return puna_fail_memory(err);
    const float root = (float)sqrt(entry->counts[0]);
    for (size_t i = 0; i < PUNA_DIRECTIONS * cols; i++) directions[i] = entry->directions[i] / root;
    encoder->feedback = puna_feedback_create(encoder->type, cols, encoder->importance, directions);
    puna_free(directions);
    return encoder->feedback ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_tensor_encoder_create(const puna_importance *importance, const puna_tensor *tensor, puna_type type,
                                       puna_tensor_encoder **out, puna_error *err) {
    if (!(*out = puna_malloc(1, sizeof **out))) return puna_fail_memory(err);
    **out = (puna_tensor_encoder){.type = puna_type_of(type), .cols = tensor->cols, .rows = tensor->rows};
    const puna_status status = prepare(*out, importance, tensor, err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_tensor_encoder_free(*out);
    *out = NULL;
    return status;
}

void puna_tensor_encoder_run(const puna_tensor_encoder *e, size_t first_row, size_t rows, float *weights,
                             void *blocks) {
    if (e->feedback) {
        puna_feedback_encode(e->feedback, blocks, weights, rows);
        return;
    }
    for (size_t done = 0, run; done < rows; done += run) {
        const size_t row = first_row + done;
        run = PUNA_MIN(rows - done, e->rows - row % e->rows);
        puna_encode_rows(e->type, (uint8_t *)blocks + done * puna_row_bytes(e->type->type, e->cols),
                         weights + done * e->cols, run, e->cols,
                         e->importance ? e->importance + row / e->rows * e->cols : NULL);
    }
}

void puna_tensor_encoder_free(puna_tensor_encoder *encoder) {
    if (!encoder) return;
    puna_feedback_free(encoder->feedback);
    puna_free(encoder->importance);
    puna_free(encoder);
}
