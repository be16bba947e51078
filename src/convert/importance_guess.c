/* Importance without calibration. A normed input has about unit size, so the norm's gains and biases tell which
 * columns will be large. That holds well before attention and the output, and not before feed-forward matrices. */
#include <math.h>
#include <string.h>

#include "convert/importance_entry.h"
#include "convert/mix_roles.h"

static puna_status add_squares(const puna_tensor *vector, double *squares, puna_error *err) {
    float *values = puna_malloc(vector->cols, sizeof *values);
    const puna_status status = values ? puna_read_row(vector, 0, values, err) : puna_fail_memory(err);
    for (size_t c = 0; status == PUNA_OK && c < vector->cols; c++)
        squares[c] += isfinite(values[c] * values[c]) ? values[c] * values[c] : 0;
    puna_free(values);
    return status;
}

/* In the last norm, the large gains belong to columns that are large before it too. */
static void sharpen(puna_importance_entry *entry) {
    double mean = 0;
    for (size_t c = 0; c < entry->cols; c++) mean += entry->squares[c] / (double)entry->cols;
    for (size_t c = 0; mean > 0 && c < entry->cols; c++) entry->squares[c] *= entry->squares[c] / mean;
}

static puna_status guess_one(puna_importance *importance, const puna_tensor *matrix, const char *norm,
                             const puna_tensor *const *tensors, size_t n_tensors, puna_error *err) {
    const int layer = puna_layer_of(matrix);
    puna_importance_entry *entry = NULL;
    for (size_t i = 0; i < n_tensors; i++) {
        const puna_tensor *t = tensors[i];
        const char *found = t->cols == matrix->cols && t->rows == 1 ? strstr(t->name, norm) : NULL;
        if (!found || puna_layer_of(t) != layer || (layer < 0 && found != t->name)) continue;
        PUNA_TRY(puna_importance_entry_for(importance, puna_str_of(matrix->name), matrix->cols, 1, &entry, err));
        entry->is_guess = true;
        entry->counts[0] = 1;
        PUNA_TRY(add_squares(t, entry->squares, err));
    }
    if (entry && layer < 0) sharpen(entry);
    return PUNA_OK;
}

puna_status puna_importance_guess(puna_importance *importance, const puna_tensor *const *tensors, size_t n_tensors,
                                  puna_error *err) {
    const unsigned attention = PUNA_ROLE_QUERY | PUNA_ROLE_KEY | PUNA_ROLE_VALUE | PUNA_ROLE_FUSED;
    const puna_tensor *output = puna_output_tensor(tensors, n_tensors);
    for (size_t i = 0; i < n_tensors; i++) {
        const puna_tensor *t = tensors[i];
        if (puna_importance_find(importance, t->name)) continue;
        if (t == output)
            PUNA_TRY(guess_one(importance, t, "output_norm.", tensors, n_tensors, err));
        else if (puna_role_of(t, output) & attention && puna_layer_of(t) >= 0)
            PUNA_TRY(guess_one(importance, t, ".attn_norm.", tensors, n_tensors, err));
    }
    return PUNA_OK;
}
