#include "quant/feedback.h"

#include <string.h>

#include "base/alloc.h"
#include "quant/rounding.h"
#include "quant/scheme.h"

enum { COUNT = PUNA_DIRECTIONS, NARROWEST_STRIP = 64, ROWS_AT_ONCE = 32 };

typedef struct {
    float direction[COUNT]; /* its row of U */
    float remedy[COUNT];    /* it moves by -remedy . U'e */
} column;

struct puna_feedback {
    const puna_type_info *type;
    size_t cols, strip;
    float *importance; /* of each column's error, once the later strips have made up for it */
    column *columns;
};

static double multiply(double *out, double matrix[COUNT][COUNT], const float *u) {
    double form = 0;
    for (int i = 0; i < COUNT; i++) {
        out[i] = 0;
        for (int k = 0; k < COUNT; k++) out[i] += matrix[i][k] * u[k];
        form += out[i] * u[i];
    }
    return form;
}

/* Works from the end of the row. `left` is the inverse of I + U'U/D over the columns passed: the share of an error
 * along the directions that those columns cannot take back. */
static void plan_strips(puna_feedback *f) {
    double left[COUNT][COUNT] = {{0}}, product[COUNT];
    for (int k = 0; k < COUNT; k++) left[k][k] = 1;
    for (size_t end = f->cols, first; end; end = first) {
        first = (end - 1) / f->strip * f->strip;
        float diagonal[PUNA_LARGEST_BLOCK];
        memcpy(diagonal, f->importance + first, (end - first) * sizeof *diagonal);
        for (size_t c = first; c < end; c++)
            f->importance[c] += (float)multiply(product, left, f->columns[c].direction);
        for (size_t c = first; c < end; c++) {
            const double shrink = 1 / (diagonal[c - first] + multiply(product, left, f->columns[c].direction));
            for (int i = 0; i < COUNT; i++)
                for (int k = 0; k < COUNT; k++) left[i][k] -= product[i] * product[k] * shrink;
        }
        for (size_t c = first; c < end; c++) {
            multiply(product, left, f->columns[c].direction);
            for (int k = 0; k < COUNT; k++) f->columns[c].remedy[k] = (float)(product[k] / diagonal[c - first]);
        }
    }
}

puna_feedback *puna_feedback_create(const puna_type_info *type, size_t cols, const float *importance,
                                    const float *directions) {
    puna_feedback *f = puna_malloc(1, sizeof *f);
    if (!f) return NULL;
    *f = (puna_feedback){type, cols, PUNA_MAX(type->block_weights, NARROWEST_STRIP), puna_malloc(cols, sizeof(float)),
                         puna_malloc(cols, sizeof(column))};
    if (!f->importance || !f->columns) {
        puna_feedback_free(f);
        return NULL;
    }
    double mean = 0;
    for (size_t c = 0; c < cols; c++) {
        float explained = 0;
        for (size_t k = 0; k < COUNT; k++) {
            const float u = f->columns[c].direction[k] = directions[k * cols + c];
            explained += u * u;
        }
        /* Other text will not follow the directions as closely as the calibration text did. */
        f->importance[c] = puna_larger(importance[c] - explained, 0) + 0.02f * explained;
        mean += f->importance[c] / (double)cols;
    }
    for (size_t c = 0; c < cols; c++) f->importance[c] += (float)mean * 0.01f + 1e-30f;
    plan_strips(f);
    return f;
}

void puna_feedback_free(puna_feedback *feedback) {
    if (!feedback) return;
    puna_free(feedback->importance);
    puna_free(feedback->columns);
    puna_free(feedback);
}

PUNA_WIDE static void move_weights(float *restrict moved, const float *weights, const column *columns, size_t count,
                                   const float *owed) {
    for (size_t c = 0; c < count; c++) {
        float lanes[4] = {0};
#pragma GCC unroll 8
        for (int k = 0; k < COUNT; k += 4)
            for (int i = 0; i < 4; i++) lanes[i] += columns[c].remedy[k + i] * owed[k + i];
        moved[c] = weights[c] - ((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
    }
}

PUNA_WIDE static void add_errors(float *restrict owed, const float *weights, const float *rounded,
                                 const column *columns, size_t count) {
    for (size_t c = 0; c < count; c++) {
#pragma GCC unroll 4
        for (int k = 0; k < COUNT; k++) owed[k] += columns[c].direction[k] * (rounded[c] - weights[c]);
    }
}

static void encode_some_rows(const puna_feedback *f, uint8_t *blocks, const float *weights, size_t rows) {
    const size_t row_bytes = puna_row_bytes(f->type->type, f->cols);
    float owed[ROWS_AT_ONCE][COUNT] = {{0}}, strip[ROWS_AT_ONCE * PUNA_LARGEST_BLOCK];
    uint16_t encoded[ROWS_AT_ONCE * PUNA_LARGEST_BLOCK / 2]; /* the types that are searched have under 8 bits */
    for (size_t first = 0; first < f->cols; first += f->strip, weights += f->strip) {
        const size_t width = PUNA_MIN(f->strip, f->cols - first), bytes = puna_row_bytes(f->type->type, width);
        for (size_t r = 0; r < rows; r++)
            move_weights(strip + r * width, weights + r * f->cols, f->columns + first, width, owed[r]);
        puna_encode_rows(f->type, encoded, strip, rows, width, f->importance + first);
        f->type->decode(strip, encoded, rows * width);
        for (size_t r = 0; r < rows; r++) {
            add_errors(owed[r], weights + r * f->cols, strip + r * width, f->columns + first, width);
            memcpy(blocks + r * row_bytes, (uint8_t *)encoded + r * bytes, bytes);
        }
        blocks += bytes;
    }
}

void puna_feedback_encode(const puna_feedback *f, void *blocks, const float *weights, size_t rows) {
    const size_t row_bytes = puna_row_bytes(f->type->type, f->cols);
    for (size_t r = 0; r < rows; r += ROWS_AT_ONCE)
        encode_some_rows(f, (uint8_t *)blocks + r * row_bytes, weights + r * f->cols, PUNA_MIN(ROWS_AT_ONCE, rows - r));
}
