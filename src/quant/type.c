#include "quant/type.h"

#include "base/alloc.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

/* Name, name in lower case, weights in a block, fallback. */
#define SEARCHED_TYPES(X) \
    X(Q4_0, q4_0, 32, F16) \
    X(Q4_1, q4_1, 32, F16) \
    X(Q5_0, q5_0, 32, F16) \
    X(Q5_1, q5_1, 32, F16) \
    X(Q4_K, q4_k, 256, Q5_0) \
    X(Q5_K, q5_k, 256, Q5_1) \
    X(Q6_K, q6_k, 256, Q8_0) \
    X(Q2_K, q2_k, 256, Q4_0) \
    X(Q3_K, q3_k, 256, Q4_0) \
    X(IQ4_NL, iq4_nl, 32, F16) \
    X(IQ4_XS, iq4_xs, 256, IQ4_NL) \
    X(IQ3_S, iq3_s, 256, IQ4_NL) \
    X(IQ3_XXS, iq3_xxs, 256, IQ4_NL) \
    X(IQ2_S, iq2_s, 256, IQ4_NL) \
    X(IQ2_XS, iq2_xs, 256, IQ4_NL) \
    X(IQ2_XXS, iq2_xxs, 256, IQ4_NL) \
    X(IQ1_S, iq1_s, 256, IQ4_NL) \
    X(IQ1_M, iq1_m, 256, IQ4_NL) \
    X(MXFP4, mxfp4, 32, F16) \
    X(NVFP4, nvfp4, 64, IQ4_NL) \
    X(TQ1_0, tq1_0, 256, Q4_0) \
    X(TQ2_0, tq2_0, 256, Q4_0) \
    X(Q1_0, q1_0, 128, Q4_0) \
    X(Q2_0, q2_0, 64, Q4_0)

#define PLAIN_ENCODER(NAME, name, block, fallback) \
    static void encode_##name(void *blocks, const float *weights, size_t count) { \
        puna_encode_rows(puna_type_of(PUNA_##NAME), blocks, weights, 1, count, NULL); \
    }
SEARCHED_TYPES(PLAIN_ENCODER)

#define ROW(NAME, name, block, fallback) \
    {PUNA_##NAME,        #NAME,         block,           sizeof(puna_block_##name), \
     puna_decode_##name, encode_##name, PUNA_##fallback, &puna_scheme_##name},

static const puna_type_info types[] = {
    {PUNA_F32, "F32", 1, 4, puna_decode_f32, puna_encode_f32, PUNA_F32, NULL},
    {PUNA_F16, "F16", 1, 2, puna_decode_f16, puna_encode_f16, PUNA_F16, NULL},
    {PUNA_BF16, "BF16", 1, 2, puna_decode_bf16, puna_encode_bf16, PUNA_BF16, NULL},
    {PUNA_Q8_0, "Q8_0", 32, sizeof(puna_block_q8_0), puna_decode_q8_0, puna_encode_q8_0, PUNA_F16, NULL},
    SEARCHED_TYPES(ROW)};

/* The rest of GGUF's types, retired ones included. */
static const char *const unimplemented[] = {
    [4] = "Q4_2",      [5] = "Q4_3",        [9] = "Q8_1",        [15] = "Q8_K",       [24] = "I8",
    [25] = "I16",      [27] = "I64",        [28] = "F64",        [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",
    [33] = "Q4_0_8_8", [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8",
};

static void decode_i32(float *values, const void *blocks, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)((const int32_t *)blocks)[i];
}

const puna_type_info *puna_type_of(uint32_t id) {
    static const puna_type_info integers = {PUNA_I32, "I32", 1, 4, decode_i32, NULL, PUNA_I32, NULL};
    if (id == PUNA_I32) return &integers;
    for (size_t i = 0; i < PUNA_COUNT(types); i++)
        if (types[i].type == id) return &types[i];
    return NULL;
}

const puna_type_info *puna_type_named(puna_str name) {
    for (size_t i = 0; i < PUNA_COUNT(types); i++)
        if (puna_str_is_nocase(name, types[i].name)) return &types[i];
    return NULL;
}

const puna_type_info *puna_types(size_t *count) {
    *count = PUNA_COUNT(types);
    return types;
}

const char *puna_unimplemented_type_name(uint32_t id) {
    return id < PUNA_COUNT(unimplemented) ? unimplemented[id] : NULL;
}

const puna_type_info *puna_type_for_width(const puna_type_info *type, size_t weights) {
    while (weights % type->block_weights) type = puna_type_of(type->fallback);
    return type;
}

size_t puna_row_bytes(puna_type type, size_t weights) {
    const puna_type_info *info = puna_type_of(type);
    return weights / info->block_weights * info->block_bytes;
}
