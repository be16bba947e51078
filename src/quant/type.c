#include "quant/type.h"

#include "base/alloc.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

static const puna_type_info types[] = {
    {PUNA_F32, "F32", 1, 4, puna_decode_f32, puna_encode_f32, PUNA_F32},
    {PUNA_F16, "F16", 1, 2, puna_decode_f16, puna_encode_f16, PUNA_F16},
    {PUNA_BF16, "BF16", 1, 2, puna_decode_bf16, puna_encode_bf16, PUNA_BF16},
    {PUNA_Q8_0, "Q8_0", 32, sizeof(puna_block_q8_0), puna_decode_q8_0, puna_encode_q8_0, PUNA_F16},
    {PUNA_Q4_0, "Q4_0", 32, sizeof(puna_block_q4_0), puna_decode_q4_0, puna_encode_q4_0, PUNA_F16},
    {PUNA_Q4_1, "Q4_1", 32, sizeof(puna_block_q4_1), puna_decode_q4_1, puna_encode_q4_1, PUNA_F16},
    {PUNA_Q5_0, "Q5_0", 32, sizeof(puna_block_q5_0), puna_decode_q5_0, puna_encode_q5_0, PUNA_F16},
    {PUNA_Q5_1, "Q5_1", 32, sizeof(puna_block_q5_1), puna_decode_q5_1, puna_encode_q5_1, PUNA_F16},
    {PUNA_Q4_K, "Q4_K", 256, sizeof(puna_block_q4_k), puna_decode_q4_k, puna_encode_q4_k, PUNA_Q5_0},
    {PUNA_Q5_K, "Q5_K", 256, sizeof(puna_block_q5_k), puna_decode_q5_k, puna_encode_q5_k, PUNA_Q5_1},
    {PUNA_Q6_K, "Q6_K", 256, sizeof(puna_block_q6_k), puna_decode_q6_k, puna_encode_q6_k, PUNA_Q8_0},
};

/* The rest of GGUF's types, retired ones included. */
static const char *const unimplemented[] = {
    [4] = "Q4_2",     [5] = "Q4_3",        [9] = "Q8_1",        [10] = "Q2_K",       [11] = "Q3_K",     [15] = "Q8_K",
    [16] = "IQ2_XXS", [17] = "IQ2_XS",     [18] = "IQ3_XXS",    [19] = "IQ1_S",      [20] = "IQ4_NL",   [21] = "IQ3_S",
    [22] = "IQ2_S",   [23] = "IQ4_XS",     [24] = "I8",         [25] = "I16",        [26] = "I32",      [27] = "I64",
    [28] = "F64",     [29] = "IQ1_M",      [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",   [33] = "Q4_0_8_8", [34] = "TQ1_0",
    [35] = "TQ2_0",   [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8", [39] = "MXFP4",    [40] = "NVFP4",
    [41] = "Q1_0",    [42] = "Q2_0",
};

const puna_type_info *puna_type_of(uint32_t id) {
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
