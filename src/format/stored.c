#include "format/stored.h"

#include <math.h>

#include "base/half.h"

/* Weights read at a time, and the most that a block of any type holds. */
enum { RUN = 8192, LARGEST_BLOCK = 256 };

static puna_status read_bytes(const puna_stored *tensor, uint64_t offset, size_t length, void *into, puna_error *err) {
    if (tensor->file) return puna_file_read(tensor->file, tensor->offset + offset, into, length, err);
    memcpy(into, (const uint8_t *)tensor->computed + offset, length);
    return PUNA_OK;
}

/* Both kinds are halves cut short; E4M3 has a bias smaller by 8, no infinities, and one NaN of each sign. */
static float byte_value(puna_encoding encoding, uint8_t byte) {
    if (encoding == PUNA_ENCODING_E8M0) return byte == 0xff ? NAN : ldexpf(1, byte - 127);
    if (encoding == PUNA_ENCODING_E5M2) return puna_f16_to_f32((uint16_t)(byte << 8));
    return (byte & 0x7f) == 0x7f ? NAN : 256 * puna_f16_to_f32((uint16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7));
}

/* Of the tiles that a run within one row meets. */
static puna_status read_scales(const puna_stored *tensor, uint64_t first, size_t count, float *into, puna_error *err) {
    const uint64_t *tile = tensor->tile, cols = tensor->dims[0], rows = tensor->dims[1];
    const uint64_t col = first % cols, row = first / cols % rows, matrix = first / cols / rows;
    const uint64_t tile_row = matrix / tile[2] * PUNA_CEIL_DIV(rows, tile[1]) + row / tile[1];
    const uint64_t first_tile = col / tile[0], n_tiles = (col + count - 1) / tile[0] - first_tile + 1;
    return puna_stored_floats(tensor->scales, tile_row * PUNA_CEIL_DIV(cols, tile[0]) + first_tile, n_tiles, into, err);
}

static puna_status read_fp8(const puna_stored *tensor, uint64_t first, size_t count, float *into, puna_error *err) {
    uint8_t bytes[RUN];
    float scales[RUN] = {1}; /* which is all that scales themselves have */
    for (size_t done = 0, run; done < count; done += run) {
        const uint64_t col = (first + done) % tensor->dims[0],
                       tile = tensor->scales ? tensor->tile[0] : tensor->dims[0];
        run = PUNA_MIN(PUNA_MIN(RUN, count - done), tensor->dims[0] - col);
        PUNA_TRY(read_bytes(tensor, first + done, run, bytes, err));
        if (tensor->scales) PUNA_TRY(read_scales(tensor, first + done, run, scales, err));
        for (size_t i = 0, t = 0, tile_end = tile - col % tile; i < run; i++) {
            if (i == tile_end) t++, tile_end += tile;
            into[done + i] = byte_value(tensor->encoding, bytes[i]) * scales[t];
        }
    }
    return PUNA_OK;
}

/* A stored byte holds two neighbours. In GGUF's block the exponent comes first, and a byte holds weights 16 apart. */
static puna_status read_mxfp4(const puna_stored *tensor, uint64_t first, size_t count, uint8_t *into, puna_error *err) {
    enum { WEIGHTS = PUNA_MXFP4_WEIGHTS, BYTES = WEIGHTS / 2 };
    uint8_t codes[RUN / WEIGHTS][BYTES], exponents[RUN / WEIGHTS];
    for (size_t done = 0; done < count; done += RUN) {
        const size_t blocks = PUNA_MIN(RUN, count - done) / WEIGHTS;
        PUNA_TRY(read_bytes(tensor, (first + done) / 2, blocks * BYTES, codes, err));
        PUNA_TRY(read_bytes(tensor->scales, (first + done) / WEIGHTS, blocks, exponents, err));
        for (size_t b = 0; b < blocks; b++) {
            *into++ = exponents[b];
            for (size_t i = 0; i < BYTES / 2; i++) {
                const uint8_t low = codes[b][i], high = codes[b][i + BYTES / 2];
                *into++ = (uint8_t)((low & 0x0f) | high << 4);
                *into++ = (uint8_t)(low >> 4 | (high & 0xf0));
            }
        }
    }
    return PUNA_OK;
}

static puna_status read_i64(const puna_stored *tensor, uint64_t first, size_t count, int32_t *into, puna_error *err) {
    int64_t wide[RUN];
    for (size_t done = 0; done < count; done += RUN) {
        const size_t run = PUNA_MIN(RUN, count - done);
        PUNA_TRY(read_bytes(tensor, (first + done) * sizeof *wide, run * sizeof *wide, wide, err));
        for (size_t i = 0; i < run; i++) into[done + i] = (int32_t)PUNA_MAX(PUNA_MIN(wide[i], INT32_MAX), INT32_MIN);
    }
    return PUNA_OK;
}

puna_status puna_stored_blocks(const puna_stored *tensor, uint64_t first, size_t count, void *into, puna_error *err) {
    if (tensor->encoding == PUNA_ENCODING_MXFP4) return read_mxfp4(tensor, first, count, into, err);
    if (tensor->encoding == PUNA_ENCODING_I64) return read_i64(tensor, first, count, into, err);
    if (tensor->encoding != PUNA_ENCODING_PLAIN) return read_fp8(tensor, first, count, into, err);
    const size_t weights = tensor->type->block_weights, bytes = tensor->type->block_bytes;
    return read_bytes(tensor, first / weights * bytes, count / weights * bytes, into, err);
}

puna_status puna_stored_floats(const puna_stored *tensor, uint64_t first, size_t count, float *into, puna_error *err) {
    const puna_type_info *type = tensor->type;
    if (type->type == PUNA_F32) return puna_stored_blocks(tensor, first, count, into, err);
    float raw[RUN], block[LARGEST_BLOCK];
    for (size_t done = 0, run; done < count; done += run) {
        const size_t margin = (first + done) % type->block_weights, left = count - done;
        const bool is_partial = margin || left < type->block_weights;
        const size_t whole = is_partial ? type->block_weights : PUNA_MIN(RUN, left - left % type->block_weights);
        run = PUNA_MIN(whole - margin, left);
        PUNA_TRY(puna_stored_blocks(tensor, first + done - margin, whole, raw, err));
        type->decode(is_partial ? block : into + done, raw, whole);
        if (is_partial) memcpy(into + done, block + margin, run * sizeof *into);
    }
    return PUNA_OK;
}
