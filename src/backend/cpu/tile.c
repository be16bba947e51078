#include "backend/cpu/tile.h"

#include <string.h>

enum { SECOND_LEVEL_INPUT_BYTES = 192 << 10 }; /* inputs that stay in the second-level cache beside the tiles */

/* Many tokens: expand a piece of a panel into the first-level cache and pass all the tokens over it. Pieces go along
 * each panel if all the inputs fit in the second-level cache, and else across the panels. */
static void multiply_expanded(puna_worker *worker, puna_type type, const puna_panel_product *whole) {
    const puna_kernels *kernels = &worker->program->kernels;
    const puna_layout *layout = puna_layout_of(type);
    const puna_form *form = puna_form_for(type);
    const size_t bundle_cols = (size_t)layout->bundle_cols, bundle_blocks = bundle_cols / (size_t)form->block_cols;
    const size_t bundles = whole->cols / bundle_cols, bundle_bytes = puna_bundle_bytes(layout);
    const size_t input_bytes = bundle_blocks * puna_input_block_bytes(form);
    const size_t pieces = PUNA_CEIL_DIV(bundles, EXPANDED_BYTES / (bundle_blocks * puna_expanded_bytes(form)));
    const size_t piece_bundles = PUNA_CEIL_DIV(bundles, pieces), count = pieces * whole->panels;
    const bool along = whole->tokens * bundles * input_bytes <= SECOND_LEVEL_INPUT_BYTES;

    puna_panel_product product = *whole;
    product.panels = 1;
    product.weights = worker->expanded;
    product.ahead = whole->weights;
    for (size_t i = 0, panel = 0, bundle = 0; i < count; i++) {
        product.cols = PUNA_MIN(piece_bundles, bundles - bundle) * bundle_cols;
        product.input_offset = bundle * input_bytes;
        product.out = whole->out + panel * PANEL_ROWS;
        kernels->types[type].expand(worker->expanded, &(puna_piece){type, product.ahead, whole->tables, product.cols});

        panel = along ? (i + 1) / pieces : (i + 1) % whole->panels;
        bundle = piece_bundles * (along ? (i + 1) % pieces : (i + 1) / whole->panels);
        const bool last = i + 1 == count;
        if (!last) product.ahead = whole->weights + (panel * bundles + bundle) * bundle_bytes;
        product.ahead_bytes = last ? 0 : piece_bundles * bundle_bytes;
        kernels->multiply[layout->form](&product);
    }
}

static void multiply_panels(puna_worker *worker, puna_type type, const puna_panel_product *product) {
    const puna_kernels *kernels = &worker->program->kernels;
    puna_bulk_multiplier *multiply_many = kernels->multiply_many[puna_layout_of(type)->form];
    if (product->tokens <= kernels->types[type].packed_tokens)
        kernels->types[type].multiply_packed(product);
    else if (multiply_many && product->tokens >= kernels->many_tokens)
        multiply_many(kernels, type, product, worker->scratch);
    else
        multiply_expanded(worker, type, product);
}

static void multiply_from_mapping(puna_worker *worker, const puna_matrix *matrix, const puna_tile *tile,
                                  puna_panel_product *product) {
    const puna_tensor *tensor = matrix->tensor;
    const size_t row_bytes = puna_row_bytes(tensor->type, tensor->cols);
    const uint8_t *rows =
        (const uint8_t *)tensor->mapped + tile->expert * (tensor->rows * row_bytes + tensor->mapped_gap);
    product->weights = worker->panel;
    product->panels = 1;
    for (size_t p = 0; p < tile->panels; p++, product->out += PANEL_ROWS) {
        const size_t row = (tile->first_panel + p) * PANEL_ROWS;
        puna_pack_panel(tensor->type, worker->panel, rows + row * row_bytes, PUNA_MIN(PANEL_ROWS, tensor->rows - row),
                        tensor->cols);
        multiply_panels(worker, tensor->type, product);
    }
}

/* Lists the rows of the tile's tokens, and after them their remainders, each with the token it belongs to. */
static size_t list_rows(puna_inputs inputs, const puna_tile *tile, const uint8_t **rows, uint8_t *owners) {
    size_t count = tile->tokens;
    for (size_t t = 0; t < tile->tokens; t++) {
        const size_t row = tile->picks ? (size_t)tile->picks[t] / tile->picks_per_row : tile->first_token + t;
        rows[t] = inputs.rows + row * inputs.stride;
        if (!puna_has_remainder(inputs, row)) continue;
        owners[count] = (uint8_t)t;
        rows[count++] = rows[t] + inputs.to_remainder;
    }
    return count;
}

static void multiply_tile(puna_worker *worker, const puna_matrix *matrix, puna_inputs inputs, const float *bias,
                          const puna_tile *tile, float *out) {
    const uint8_t *rows[2 * TILE_TOKENS_MOST];
    uint8_t owners[2 * TILE_TOKENS_MOST];
    const size_t stride = puna_tile_stride(tile), n_rows = list_rows(inputs, tile, rows, owners);
    memset(out, 0, n_rows * stride * sizeof *out);
    for (size_t t = 0; bias && t < tile->tokens; t++)
        memcpy(out + t * stride, bias + tile->first_panel * PANEL_ROWS, puna_tile_width(tile, matrix) * sizeof *out);

    puna_panel_product product = {.tables = &worker->program->kernels.tables,
                                  .panels = tile->panels,
                                  .cols = matrix->tensor->cols,
                                  .inputs = rows,
                                  .tokens = n_rows,
                                  .out = out,
                                  .out_stride = stride};
    if (matrix->packed) {
        product.weights = matrix->packed + (tile->expert * matrix->panels + tile->first_panel) * matrix->panel_bytes;
        multiply_panels(worker, matrix->tensor->type, &product);
    } else {
        multiply_from_mapping(worker, matrix, tile, &product);
    }
    for (size_t extra = tile->tokens; extra < n_rows; extra++)
        for (size_t i = 0; i < stride; i++) out[owners[extra] * stride + i] += out[extra * stride + i];
}

const float *puna_compute_tile(puna_worker *worker, const puna_tile_terms *terms, const puna_tile *tile) {
    for (int i = 0; i < (terms->gated ? 2 : 1); i++) {
        const float *bias = terms->biases[i] ? terms->biases[i] + tile->expert * terms->matrices[i].tensor->rows : NULL;
        multiply_tile(worker, &terms->matrices[i], terms->inputs[i], bias, tile, worker->tiles[i]);
        if (!terms->scales[i]) continue;
        const float scale = terms->scales[i][tile->expert];
        for (size_t at = 0, n = tile->tokens * puna_tile_stride(tile); at < n; at++) worker->tiles[i][at] *= scale;
    }
    if (terms->gated || terms->act != PUNA_ACT_NONE)
        worker->program->floats.activate(terms->act, terms->gated ? terms->limit : 0, worker->tiles[0],
                                         terms->gated ? worker->tiles[1] : NULL, tile->tokens * puna_tile_stride(tile));
    return worker->tiles[0];
}
