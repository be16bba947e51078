/* The named mixes: how large files of each name usually are, and which types people expect in them. */
#include <stdio.h>

#include "base/alloc.h"
#include "convert/mix_plan.h"

static const puna_mix mixes[] = {
    {"F32", 0, PUNA_F32, false},          {"F16", 1, PUNA_F16, false},        {"BF16", 32, PUNA_BF16, false},
    {"Q8_0", 7, PUNA_Q8_0, false},        {"Q6_K", 18, PUNA_Q6_K, false},     {"Q5_1", 9, PUNA_Q5_1, false},
    {"Q5_0", 8, PUNA_Q5_0, false},        {"Q5_K_M", 17, PUNA_Q5_K, false},   {"Q5_K_S", 16, PUNA_Q5_K, false},
    {"Q4_1", 3, PUNA_Q4_1, false},        {"Q4_0", 2, PUNA_Q4_0, false},      {"Q4_K_M", 15, PUNA_Q4_K, false},
    {"Q4_K_S", 14, PUNA_Q4_K, false},     {"IQ4_NL", 25, PUNA_IQ4_NL, false}, {"IQ4_XS", 30, PUNA_IQ4_XS, false},
    {"MXFP4_MOE", 38, PUNA_MXFP4, false}, {"NVFP4", 39, PUNA_NVFP4, false},   {"Q3_K_M", 12, PUNA_Q3_K, false},
    {"Q3_K_L", 13, PUNA_Q3_K, false},     {"Q3_K_S", 11, PUNA_Q3_K, false},   {"IQ3_S", 26, PUNA_IQ3_S, false},
    {"IQ3_M", 27, PUNA_IQ3_S, false},     {"IQ3_XS", 22, PUNA_IQ3_S, false},  {"IQ3_XXS", 23, PUNA_IQ3_XXS, false},
    {"Q2_K", 10, PUNA_Q2_K, false},       {"Q2_K_S", 21, PUNA_Q2_K, true},    {"IQ2_M", 29, PUNA_IQ2_S, true},
    {"IQ2_XS", 20, PUNA_IQ2_XS, true},    {"IQ2_S", 28, PUNA_IQ2_XS, true},   {"IQ2_XXS", 19, PUNA_IQ2_XXS, true},
    {"IQ1_M", 31, PUNA_IQ1_M, true},      {"IQ1_S", 24, PUNA_IQ1_S, true},    {"Q2_0", 41, PUNA_Q2_0, false},
    {"TQ2_0", 37, PUNA_TQ2_0, false},     {"TQ1_0", 36, PUNA_TQ1_0, false},   {"Q1_0", 40, PUNA_Q1_0, false},
};

const puna_mix *puna_mixes(size_t *count) {
    *count = PUNA_COUNT(mixes);
    return mixes;
}

/* The name of a type stands for the first mix of that type. */
const puna_mix *puna_mix_named(puna_str name) {
    for (const puna_mix *mix = mixes; mix < mixes + PUNA_COUNT(mixes); mix++) {
        char number[16];
        snprintf(number, sizeof number, "%u", (unsigned)mix->file_type);
        if (puna_str_is_nocase(name, mix->name) || puna_str_is(name, number)) return mix;
    }
    for (const puna_mix *mix = mixes; mix < mixes + PUNA_COUNT(mixes); mix++)
        if (puna_str_is_nocase(name, puna_type_of(mix->base)->name)) return mix;
    return NULL;
}

enum {
    VALUES = PUNA_ROLE_VALUE | PUNA_ROLE_FUSED,
    WRITERS = PUNA_ROLE_ATTENTION_OUT | PUNA_ROLE_DOWN,
    SHARED_VALUES = PUNA_ROLE_OTHER << 1 /* serve four or more query heads each, and so are small */
};

/* In the mixes named, so many eighths of the tensors with these roles have this type. The first rule that fits wins. */
static const struct {
    const char *mixes;
    unsigned roles;
    puna_type type;
    int eighths;
} departures[] = {
    {" IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS ", PUNA_ROLE_OUTPUT, PUNA_Q5_K, 8},
    {" IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS IQ3_XS IQ3_S Q2_K Q2_K_S ", SHARED_VALUES, PUNA_Q4_K, 8},
    {" IQ1_S IQ1_M IQ2_XXS IQ2_XS ", PUNA_ROLE_EMBEDDING | VALUES, PUNA_Q2_K, 8},
    {" IQ1_S IQ1_M IQ2_XXS IQ2_XS ", PUNA_ROLE_DOWN, PUNA_Q2_K, 1},
    {" IQ1_S IQ1_M ", PUNA_ROLE_ATTENTION_OUT, PUNA_IQ2_XXS, 8},
    {" IQ2_S IQ2_M IQ3_XXS ", PUNA_ROLE_EMBEDDING | PUNA_ROLE_ATTENTION_OUT, PUNA_IQ3_S, 8},
    {" IQ2_S IQ2_M ", VALUES, PUNA_IQ3_S, 8},
    {" IQ2_S IQ2_M ", PUNA_ROLE_DOWN, PUNA_IQ3_S, 1},
    {" IQ3_XXS ", PUNA_ROLE_QUERY | PUNA_ROLE_KEY, PUNA_IQ2_S, 8},
    {" IQ3_XS ", PUNA_ROLE_QUERY | PUNA_ROLE_KEY, PUNA_IQ3_XXS, 8},
    {" IQ3_XS ", PUNA_ROLE_GATE | PUNA_ROLE_UP, PUNA_IQ3_XXS, 6},
    {" IQ3_M ", VALUES | PUNA_ROLE_ATTENTION_OUT, PUNA_Q4_K, 8},
    {" IQ3_M Q2_K_S ", PUNA_ROLE_DOWN, PUNA_Q4_K, 1},
    {" Q2_K ", VALUES | WRITERS, PUNA_Q3_K, 8},
    {" Q3_K_M ", VALUES | WRITERS, PUNA_Q4_K, 8},
    {" Q3_K_L ", VALUES | WRITERS, PUNA_Q5_K, 8},
    {" IQ4_XS IQ4_NL ", SHARED_VALUES, PUNA_Q5_K, 8},
    {" Q4_K_S ", VALUES | PUNA_ROLE_DOWN, PUNA_Q5_K, 1},
    {" Q4_K_M Q5_K_M ", VALUES | PUNA_ROLE_DOWN, PUNA_Q6_K, 4},
    {" TQ1_0 TQ2_0 Q2_0 ", PUNA_ROLE_EMBEDDING, PUNA_Q4_K, 8},
};

static bool names(const char *list, const puna_mix *mix) {
    char word[16];
    snprintf(word, sizeof word, " %s ", mix->name);
    return puna_str_find(puna_str_of(list), puna_str_of(word), 0) != SIZE_MAX;
}

const puna_type_info *puna_mix_usual_type(const puna_mix *mix, const puna_mix_item *item, int n_layers) {
    const puna_tensor *t = item->tensor;
    const puna_type_info *base = puna_type_of(mix->base);
    if (mix->base == PUNA_MXFP4)
        return t->count > 1 && item->role & (PUNA_ROLE_GATE | PUNA_ROLE_UP | PUNA_ROLE_DOWN) ? base
                                                                                             : puna_type_of(PUNA_Q8_0);
    if (puna_type_bits(base) > 8) return base;
    if (item->role == PUNA_ROLE_OUTPUT && t->cols % 256) return puna_type_of(PUNA_Q8_0);
    const unsigned roles = item->role | (item->role == PUNA_ROLE_VALUE && 4 * t->rows <= t->cols ? SHARED_VALUES : 0);
    for (size_t i = 0; i < PUNA_COUNT(departures); i++)
        if (departures[i].roles & roles && item->layer < departures[i].eighths * n_layers / 8 &&
            names(departures[i].mixes, mix))
            return puna_type_of(departures[i].type);
    return item->role == PUNA_ROLE_OUTPUT ? puna_type_of(PUNA_Q6_K) : base;
}

/* The others are chosen for the sake of their one type, which some hardware runs best. */
bool puna_mix_is_flexible(const puna_mix *mix) {
    return !mix ||
           (puna_type_of(mix->base)->block_weights == 256 && mix->base != PUNA_TQ1_0 && mix->base != PUNA_TQ2_0);
}

bool puna_mix_allows(const puna_mix *mix, const puna_mix_item *item, const puna_type_info *type) {
    const bool is_narrow = item->tensor->cols % 256, may_use_codewords = !mix || mix->name[0] == 'I';
    switch ((int)type->type) {
    case PUNA_IQ4_NL:
    case PUNA_Q5_0:
    case PUNA_Q5_1:
    case PUNA_Q4_1:
        if (!is_narrow) return false;
        break;
    case PUNA_Q2_K:
    case PUNA_Q3_K:
        if (mix && may_use_codewords) return false; /* the codewords of their size are better */
        break;
    case PUNA_IQ1_S:
    case PUNA_IQ1_M:
    case PUNA_IQ2_XXS:
    case PUNA_IQ2_XS:
    case PUNA_IQ2_S:
    case PUNA_IQ3_XXS:
    case PUNA_IQ3_S:
    case PUNA_IQ4_XS:
        if (!may_use_codewords) return false;
        break;
    case PUNA_Q4_K:
    case PUNA_Q5_K:
    case PUNA_Q6_K:
    case PUNA_Q8_0: break;
    default: return false;
    }
    if (item->tensor->cols % type->block_weights) return false;
    if (!mix) return true;
    /* A name promises that nothing is much coarser, and a speed that much finer types would spoil. */
    const double more = puna_type_bits(type) - puna_type_bits(puna_type_of(mix->base));
    return more >= (may_use_codewords ? -0.5 : 0) && (more <= 3.2 || item->role == PUNA_ROLE_OUTPUT || is_narrow);
}
