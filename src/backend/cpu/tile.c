#include "backend/cpu/tile.h"

#include <string.h>

enum { SECOND_LEVEL_INPUT_BYTES = 192 << 10 }; /* inputs that stay in the second-level cache beside the tiles */

/* Many tokens: expand a piece of a panel into the first-level cache and pass all the tokens over it. Pieces go along
 * each panel if all the inputs fit in the second-level cache, and else across the panels. */
static void multiply_expanded(puna_worker *worker, const puna_panel_product *whole) {
    const puna_layout layout = puna_layout_of(whole->type);
    const size_t blocks = whole->blocks, block_bytes = puna_block_bytes(layout, true);
    const size_t pieces = PUNA_CEIL_DIV(blocks, EXPANDED_BYTES / puna_block_bytes(layout, false));
    const size_t piece_blocks = PUNA_CEIL_DIV(blocks, pieces), count = pieces * whole->panels;
    const bool along = whole->tokens * blocks * puna_input_block_bytes(layout) <= SECOND_LEVEL_INPUT_BYTES;

    puna_panel_product product = *whole;
    product.packed = false;
    product.panels = 1;
    product.weights = worker->expanded;
    product.ahead = whole->weights;
    for (size_t i = 0, panel = 0, block = 0; i < count; i++) {
        product.blocks = PUNA_MIN(piece_blocks, blocks - block);
        product.input_offset = block * puna_input_block_bytes(layout);
        product.out = whole->out + panel * PANEL_ROWS;
        worker->program->kernels.expand(product.type, worker->expanded, product.ahead, product.blocks);

        panel = along ? (i + 1) / pieces : (i + 1) % whole->panels;
        block = piece_blocks * (along ? (i + 1) % pieces : (i + 1) / whole->panels);
        const bool last = i + 1 == count;
        if (!last) product.ahead = whole->weights + (panel * blocks + block) * block_bytes;
        product.ahead_bytes = last ? 0 : piece_blocks * block_bytes;
        worker->program->kernels.multiply(&product);
    }
}

static void multiply_panels(puna_worker *worker, const puna_panel_product *product) {
    if (product->tokens <= worker->program->kernels.packed_tokens)
        worker->program->kernels.multiply(product);
    else
        multiply_expanded(worker, product);
}

static void multiply_from_mapping(puna_worker *worker, const puna_matrix *matrix, const puna_tile *tile,
                                  puna_panel_product *product) {
    const puna_tensor *tensor = matrix->tensor;
    const size_t row_bytes = matrix->panel_bytes / PANEL_ROWS;
    const uint8_t *rows = (const uint8_t *)tensor->mapped + tile->expert * tensor->rows * row_bytes;
    product->weights = worker->panel;
    product->panels = 1;
    for (size_t p = 0; p < tile->panels; p++, product->out += PANEL_ROWS) {
        const size_t row = (tile->first_panel + p) * PANEL_ROWS;
        puna_pack_panel(tensor->type, worker->panel, rows + row * row_bytes, PUNA_MIN(PANEL_ROWS, tensor->rows - row),
                        tensor->cols);
        multiply_panels(worker, product);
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

    const puna_type type = matrix->tensor->type;
    puna_panel_product product = {.type = type,
                                  .packed = true,
                                  .panels = tile->panels,
                                  .blocks = matrix->tensor->cols / (size_t)puna_layout_of(type).block_cols,
                                  .inputs = rows,
                                  .tokens = n_rows,
                                  .out = out,
                                  .out_stride = stride};
    if (matrix->packed) {
        product.weights = matrix->packed + (tile->expert * matrix->panels + tile->first_panel) * matrix->panel_bytes;
        multiply_panels(worker, &product);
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
    }
    if (terms->gated || terms->act != PUNA_ACT_NONE)
        worker->program->floats.activate(terms->act, terms->gated ? terms->limit : 0, worker->tiles[0],
                                         terms->gated ? worker->tiles[1] : NULL, tile->tokens * puna_tile_stride(tile));
    return worker->tiles[0];
}
