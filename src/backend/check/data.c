/* Seeded activations and weights. */
#include <math.h>
#include <string.h>

#include "backend/check/scene.h"
#include "base/half.h"
#include "quant/blocks.h"

/* SplitMix64. */
static uint64_t next_bits(puna_scene *scene) {
    uint64_t z = scene->random += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

uint32_t puna_scene_below(puna_scene *scene, size_t bound) {
    return (uint32_t)((next_bits(scene) >> 32) * bound >> 32);
}

/* The sum of four uniform numbers: near enough to normal, quick, and the same on every machine. */
float puna_scene_normal(puna_scene *scene) {
    const uint64_t bits = next_bits(scene);
    const int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (float)(sum - 2 * 0xffff) / 37837.2f;
}

float *puna_scene_vector(puna_scene *scene, size_t length, float mean, float deviation) {
    float *vector = puna_scene_alloc(scene, length, sizeof *vector);
    for (size_t i = 0; i < length; i++) vector[i] = mean + deviation * puna_scene_normal(scene);
    return vector;
}

puna_norm puna_scene_norm(puna_scene *scene, puna_norm_kind kind, size_t width) {
    if (kind == PUNA_NORM_NONE) return (puna_norm){0};
    puna_norm norm = {.kind = kind, .eps = 1e-5f, .gain = puna_scene_vector(scene, width, 1, 0.2f)};
    if (kind == PUNA_NORM_LAYER) norm.bias = puna_scene_vector(scene, width, 0, 0.3f);
    return norm;
}

puna_rope puna_scene_rope(puna_scene *scene, puna_rope_pairing pairing, int pairs) {
    float *frequencies = puna_scene_alloc(scene, (size_t)pairs, sizeof *frequencies);
    for (int i = 0; i < pairs; i++) frequencies[i] = powf(10000, -(float)i / (float)pairs);
    return (puna_rope){.pairing = pairing, .pairs = pairs, .frequencies = pairs ? frequencies : NULL, .magnitude = 1};
}

/* ---- Activations ---- */

/* Integers over 64, with 127 or -127 in every block of 32. */
static void make_exact(puna_scene *scene, float *row, size_t width) {
    for (size_t i = 0; i < width; i++) row[i] = (float)((int)puna_scene_below(scene, 255) - 127) / 64;
    for (size_t block = 0; block < width; block += 32) {
        float *peak = &row[block + puna_scene_below(scene, PUNA_MIN(32, width - block))];
        *peak = copysignf(127.0f / 64, *peak);
    }
}

static void make_holes(float *row, size_t index, size_t width) {
    switch (index % 5) {
    case 0: memset(row, 0, PUNA_MIN(256, width / 2) * sizeof *row); break;
    case 1: memset(row, 0, width * sizeof *row); break;
    case 2: row[index % width] = NAN; break;
    default: break;
    }
}

static void shape_row(puna_scene *scene, float *row, size_t index, size_t width, puna_fill fill) {
    static const float extremes[] = {2e5f, 1, 1e-3f};
    if (fill == PUNA_FILL_EXACT) make_exact(scene, row, width);
    if (fill == PUNA_FILL_HOLES) make_holes(row, index, width);
    if (fill == PUNA_FILL_OUTLIERS)
        for (size_t i = 5; i < width; i += width / 3 + 1) row[i] *= 100;
    if (fill == PUNA_FILL_EXTREME)
        for (size_t i = 0; i < width; i++) row[i] *= extremes[index % PUNA_COUNT(extremes)];
    if (fill == PUNA_FILL_SATURATED)
        for (size_t i = 0; i < width; i++) row[i] = index % 2 ? 1 : -1;
}

float *puna_scene_rows(puna_scene *scene, size_t rows, size_t width, puna_fill fill) {
    float *data = puna_scene_vector(scene, rows * width, fill == PUNA_FILL_SHIFTED ? 30 : 0, 1);
    for (size_t r = 0; r < rows; r++) shape_row(scene, data + r * width, r, width, fill);
    return data;
}

/* ---- Weights ---- */

/* Where a block keeps its F16 factors, and what they multiply on average when its other bits are random. */
typedef struct {
    puna_type type;
    float scale_spread, offset_spread; /* a zero `offset_spread`: the type has no offset */
    size_t scale_at, offset_at;
} block_layout;

static const block_layout *layout_of(puna_type type) {
    static const block_layout layouts[] = {
        {PUNA_Q4_0, 4.6f, 0, offsetof(puna_block_q4_0, scale), 0},
        {PUNA_Q4_1, 10.2f, 2, offsetof(puna_block_q4_1, scale), offsetof(puna_block_q4_1, offset)},
        {PUNA_Q5_0, 9.2f, 0, offsetof(puna_block_q5_0, scale), 0},
        {PUNA_Q5_1, 21, 2, offsetof(puna_block_q5_1, scale), offsetof(puna_block_q5_1, offset)},
        {PUNA_Q8_0, 74, 0, offsetof(puna_block_q8_0, scale), 0},
        {PUNA_Q4_K, 370, 73, offsetof(puna_block_q4_k, scale), offsetof(puna_block_q4_k, offset)},
        {PUNA_Q5_K, 760, 73, offsetof(puna_block_q5_k, scale), offsetof(puna_block_q5_k, offset)},
        {PUNA_Q6_K, 1370, 0, offsetof(puna_block_q6_k, scale), 0},
        {PUNA_Q2_K, 23, 17, offsetof(puna_block_q2_k, scale), offsetof(puna_block_q2_k, offset)},
        {PUNA_Q3_K, 44, 0, offsetof(puna_block_q3_k, scale), 0},
        {PUNA_IQ4_NL, 67, 0, offsetof(puna_block_iq4_nl, scale), 0},
        {PUNA_IQ4_XS, 1240, 0, offsetof(puna_block_iq4_xs, scale), 0},
        {PUNA_IQ3_S, 142, 0, offsetof(puna_block_iq3_s, scale), 0},
        {PUNA_IQ3_XXS, 141, 0, offsetof(puna_block_iq3_xxs, scale), 0},
        {PUNA_IQ2_S, 56, 0, offsetof(puna_block_iq2_s, scale), 0},
        {PUNA_IQ2_XS, 56, 0, offsetof(puna_block_iq2_xs, scale), 0},
        {PUNA_IQ2_XXS, 53, 0, offsetof(puna_block_iq2_xxs, scale), 0},
        {PUNA_IQ1_S, 7.3f, 0, offsetof(puna_block_iq1_s, scale), 0},
        {PUNA_TQ1_0, 0.82f, 0, offsetof(puna_block_tq1_0, scale), 0},
        {PUNA_TQ2_0, 1.2f, 0, offsetof(puna_block_tq2_0, scale), 0},
        {PUNA_Q1_0, 1, 0, offsetof(puna_block_q1_0, scale), 0},
        {PUNA_Q2_0, 1.2f, 0, offsetof(puna_block_q2_0, scale), 0},
        {PUNA_IQ1_M, 7.3f, 0, 0, 0},
        {PUNA_MXFP4, 5.9f, 0, 0, 0},
        {PUNA_NVFP4, 5.9f, 0, 0, 0},
    };
    for (size_t i = 0; i < PUNA_COUNT(layouts); i++)
        if (layouts[i].type == type) return &layouts[i];
    return NULL;
}

static void put_half(uint8_t *at, float value) {
    const uint16_t half = puna_f32_to_f16(value);
    memcpy(at, &half, sizeof half);
}

/* Three types keep their scale in a form of their own, and take the rest of it from the bits that are there. */
static void put_scale(const block_layout *layout, uint8_t *block, float value) {
    if (layout->type == PUNA_MXFP4) {
        block[0] = (uint8_t)(127 + ilogbf(value) + block[0] % 3);
    } else if (layout->type == PUNA_NVFP4) {
        for (int g = 0; g < 4; g++) {
            uint8_t bits = 1;
            while (puna_nvfp4_scale(bits) < fabsf(value) / 2) bits++;
            block[g] = (uint8_t)(bits + block[g] % 8);
        }
    } else if (layout->type == PUNA_IQ1_M) {
        uint8_t *top = block + offsetof(puna_block_iq1_m, groups) + 1;
        for (int i = 0; i < 4; i++, top += 2) *top = (uint8_t)((*top & 15) | puna_f32_to_f16(value) >> 4 * i << 4);
    } else {
        put_half(block + layout->scale_at, value);
    }
}

/* From 0.7 to 1.3, of either sign. */
static float random_factor(puna_scene *scene) {
    const uint32_t bits = puna_scene_below(scene, 1200);
    return (bits % 2 ? -1.0f : 1.0f) * (0.7f + (float)bits / 2000);
}

static void random_row(puna_scene *scene, const puna_type_info *type, size_t cols, float gain, uint8_t *row) {
    const float size = gain / sqrtf((float)cols);
    const block_layout *layout = layout_of(type->type);
    for (size_t col = 0; col < cols; col += type->block_weights, row += type->block_bytes) {
        if (!layout) {
            const float weight = size * puna_scene_normal(scene);
            type->encode(row, &weight, 1);
            continue;
        }
        for (size_t i = 0; i < type->block_bytes; i += 8) {
            const uint64_t bits = next_bits(scene);
            memcpy(row + i, &bits, PUNA_MIN(8, type->block_bytes - i));
        }
        put_scale(layout, row, size / layout->scale_spread * random_factor(scene));
        if (layout->offset_spread > 0)
            put_half(row + layout->offset_at, size / layout->offset_spread * random_factor(scene));
    }
}

static void saturated_row(const puna_type_info *type, size_t index, size_t cols, uint8_t *row) {
    static const uint8_t patterns[] = {0xff, 0x80, 0x00, 0x7f};
    const float size = 1 / sqrtf((float)cols);
    const block_layout *layout = layout_of(type->type);
    for (size_t col = 0; col < cols; col += type->block_weights, row += type->block_bytes) {
        if (!layout) {
            type->encode(row, &size, 1);
            continue;
        }
        memset(row, patterns[index % 4], type->block_bytes);
        if (type->type == PUNA_Q6_K) memset(row + offsetof(puna_block_q6_k, group_scales), index & 4 ? 127 : 128, 16);
        put_scale(layout, row, size / layout->scale_spread);
        if (layout->offset_spread > 0) put_half(row + layout->offset_at, size / layout->offset_spread / 4);
    }
}

static puna_status read_slice(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    if (slice.first_row + slice.rows > tensor->rows * tensor->count || slice.first_col + slice.cols > tensor->cols)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "read past the edge of a tensor");
    const size_t stride = puna_row_bytes(tensor->type, tensor->cols), bytes = puna_row_bytes(tensor->type, slice.cols);
    const uint8_t *from = (const uint8_t *)tensor->origin + puna_row_bytes(tensor->type, slice.first_col);
    for (size_t r = 0; r < slice.rows; r++)
        memcpy((uint8_t *)into + r * bytes, from + (slice.first_row + r) * stride, bytes);
    return PUNA_OK;
}

/* Row r has the gain `gains[r % 2]`. Without gains, rows are saturated. */
static const puna_tensor *make_tensor(puna_scene *scene, puna_tensor shape, const float *gains) {
    const puna_type_info *type = puna_type_of(shape.type);
    const size_t row_bytes = puna_row_bytes(shape.type, shape.cols);
    uint8_t *bytes = puna_scene_alloc(scene, shape.count * shape.rows, row_bytes);
    for (size_t r = 0; r < shape.count * shape.rows; r++) {
        if (!gains)
            saturated_row(type, r, shape.cols, bytes + r * row_bytes);
        else
            random_row(scene, type, shape.cols, gains[r % 2], bytes + r * row_bytes);
    }
    puna_tensor *tensor = puna_scene_alloc(scene, 1, sizeof *tensor);
    *tensor = shape;
    tensor->name = "check.weight";
    tensor->mapped = scene->mapped ? bytes : NULL;
    tensor->read = read_slice;
    tensor->origin = bytes;
    return tensor;
}

const puna_tensor *puna_scene_tensor(puna_scene *scene, puna_type type, size_t count, size_t rows, size_t cols) {
    const float gains[] = {1, 1};
    return make_tensor(scene, (puna_tensor){.type = type, .count = count, .rows = rows, .cols = cols}, gains);
}

const puna_tensor *puna_scene_scaled_tensor(puna_scene *scene, puna_type type, size_t rows, size_t cols, float gain) {
    const float gains[] = {gain, gain / 4};
    return make_tensor(scene, (puna_tensor){.type = type, .count = 1, .rows = rows, .cols = cols}, gains);
}

const puna_tensor *puna_scene_saturated_tensor(puna_scene *scene, puna_type type, size_t rows, size_t cols) {
    return make_tensor(scene, (puna_tensor){.type = type, .count = 1, .rows = rows, .cols = cols}, NULL);
}

size_t puna_whole_blocks(puna_type type, size_t width) {
    return PUNA_ROUND_UP(width, puna_type_of(type)->block_weights);
}
