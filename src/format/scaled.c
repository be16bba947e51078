#include "format/scaled.h"

#include <stdio.h>
#include <string.h>

bool puna_stored_is_bytes(const puna_stored *tensor) {
    return strcmp(tensor->type_name, "U8") == 0 || strcmp(tensor->type_name, "I8") == 0;
}

/* The name without `ending`, if it has that; else empty. */
static puna_str stem_of(const puna_stored *tensor, const char *ending) {
    const puna_str name = puna_str_of(tensor->name);
    return (puna_str){name.data, puna_str_ends(name, ending) ? name.length - strlen(ending) : 0};
}

/* Claims the tensor called STEM + ENDING. The copy outlasts the growing of the catalog. NULL if there is none. */
static puna_status take_scales(puna_catalog *catalog, puna_str stem, const char *ending, const puna_stored **out,
                               puna_error *err) {
    char name[320];
    snprintf(name, sizeof name, "%.*s%s", (int)stem.length, stem.data, ending);
    puna_stored *found = puna_catalog_find(catalog, name);
    if (!found || stem.length == 0) return PUNA_OK;
    puna_stored *copy = puna_arena_alloc(&catalog->text, 1, sizeof *copy);
    if (!copy) return puna_fail_memory(err);
    found->claimed = true;
    *copy = *found;
    copy->scales = NULL;
    if (puna_stored_is_bytes(copy)) {
        copy->type = puna_type_of(PUNA_F32);
        copy->encoding = PUNA_ENCODING_E8M0;
    }
    *out = copy;
    return PUNA_OK;
}

static puna_status fail_scales(const puna_stored *tensor, puna_error *err) {
    return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%s' is %s, but has no scales that fit it; download the model again",
                     tensor->name, tensor->type_name);
}

/* Scales leave out the fastest dimensions if one covers a whole row or matrix. Tiles are powers of two, and the last
 * may be cut short. */
static bool find_tile(puna_stored *tensor) {
    const puna_stored *scales = tensor->scales;
    const int skipped = PUNA_MAX(tensor->rank - scales->rank, 0);
    for (int i = 0; i < PUNA_MAX_RANK; i++) {
        const uint64_t size = tensor->dims[i], count = i < skipped ? 1 : scales->dims[i - skipped];
        uint64_t tile = 1;
        while (count && PUNA_CEIL_DIV(size, tile) > count) tile *= 2;
        if (PUNA_CEIL_DIV(size, tile) != count) return false;
        tensor->tile[i] = tile;
    }
    return tensor->dims[3] == 1;
}

/* Despite its name, weight_scale_inv multiplies too. */
static puna_status join_fp8(puna_catalog *catalog, puna_stored *tensor, puna_error *err) {
    PUNA_TRY(take_scales(catalog, puna_str_of(tensor->name), "_scale", &tensor->scales, err));
    PUNA_TRY(take_scales(catalog, puna_str_of(tensor->name), "_scale_inv", &tensor->scales, err));
    PUNA_TRY(take_scales(catalog, stem_of(tensor, ".weight"), ".scale", &tensor->scales, err));
    return tensor->scales && tensor->scales->type && find_tile(tensor) ? PUNA_OK : fail_scales(tensor, err);
}

/* The codes are [..., blocks, 16] bytes, or have those two dimensions as one, and the scales are [..., blocks]. */
static puna_status make_mxfp4(puna_stored *codes, puna_error *err) {
    enum { BYTES = PUNA_MXFP4_WEIGHTS / 2 };
    const puna_stored *scales = codes->scales;
    if (!scales || scales->encoding != PUNA_ENCODING_E8M0 || scales->bytes * BYTES != codes->bytes ||
        (codes->dims[0] != scales->dims[0] * BYTES && (codes->dims[0] != BYTES || codes->dims[1] != scales->dims[0])))
        return fail_scales(codes, err);
    memcpy(codes->dims, scales->dims, sizeof codes->dims);
    codes->dims[0] *= PUNA_MXFP4_WEIGHTS;
    codes->encoding = PUNA_ENCODING_MXFP4;
    codes->type = puna_type_of(PUNA_MXFP4);
    codes->type_name = codes->type->name;
    return PUNA_OK;
}

/* gpt-oss has NAME_blocks and NAME_scales, which are presented as NAME. DeepSeek has NAME.weight and NAME.scale. */
static puna_status join_mxfp4(puna_catalog *catalog, puna_stored *codes, puna_error *err) {
    const puna_str stem = stem_of(codes, "_blocks");
    if (stem.length == 0) {
        PUNA_TRY(take_scales(catalog, stem_of(codes, ".weight"), ".scale", &codes->scales, err));
        return codes->scales ? make_mxfp4(codes, err) : PUNA_OK;
    }
    puna_stored joined = *codes;
    codes->claimed = true;
    PUNA_TRY(take_scales(catalog, stem, "_scales", &joined.scales, err));
    PUNA_TRY(make_mxfp4(&joined, err));
    return puna_catalog_add(catalog, stem, joined, err);
}

/* Activations and the cache stay more precise here than these scales would make them. */
static void skip_activation_scales(puna_catalog *catalog) {
    static const char *const endings[] = {".input_scale",  ".input_scale_ub", "activation_scale",
                                          ".output_scale", ".k_scale",        ".v_scale",
                                          ".kv_scale",     ".q_scale",        ".prob_scale"};
    for (size_t i = 0; i < catalog->n_tensors; i++)
        for (size_t k = 0; k < PUNA_COUNT(endings); k++)
            catalog->tensors[i].claimed |= puna_str_ends(puna_str_of(catalog->tensors[i].name), endings[k]);
}

puna_status puna_scaled_join(puna_catalog *catalog, puna_error *err) {
    bool has_fp8 = false;
    for (size_t i = 0, count = catalog->n_tensors; i < count; i++) {
        puna_stored *tensor = &catalog->tensors[i];
        const bool is_fp8 = tensor->encoding == PUNA_ENCODING_E4M3 || tensor->encoding == PUNA_ENCODING_E5M2;
        has_fp8 |= is_fp8;
        if (is_fp8 && !puna_str_ends(puna_str_of(tensor->name), "_scale"))
            PUNA_TRY(join_fp8(catalog, tensor, err));
        else if (puna_stored_is_bytes(tensor))
            PUNA_TRY(join_mxfp4(catalog, tensor, err));
    }
    if (has_fp8) skip_activation_scales(catalog);
    return PUNA_OK;
}

static puna_str member_text(const json_t *object, const char *key) {
    return puna_json_str(json_object_get(object, key));
}

/* The shapes of scales tell only such tiles apart. */
static bool has_usual_tiles(const json_t *scheme) {
    const json_t *sizes = json_object_get(scheme, "weight_block_size");
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const json_int_t size = json_integer_value(json_array_get(sizes, i));
        if (size < 1 || size & (size - 1)) return false;
    }
    return true;
}

/* Tensors say the rest themselves: those of other types, and rotations or masks, are refused when they are met. */
puna_status puna_scaled_check_config(const json_t *scheme, puna_error *err) {
    const puna_str method = member_text(scheme, "quant_method"), format = member_text(scheme, "format");
    if (!has_usual_tiles(scheme))
        return puna_fail(
            err, PUNA_ERR_UNSUPPORTED,
            "a 'weight_block_size' other than powers of two is not implemented; use the unquantised model");
    if (!scheme || puna_str_is(method, "fp8") || puna_str_is(method, "fbgemm_fp8") || puna_str_is(method, "mxfp4"))
        return PUNA_OK;
    if (puna_str_is(method, "modelopt") && puna_str_is(member_text(scheme, "quant_algo"), "FP8")) return PUNA_OK;
    if (puna_str_is(method, "compressed-tensors") && !json_object_size(json_object_get(scheme, "transform_config")) &&
        (puna_str_is(format, "float-quantized") || puna_str_is(format, "naive-quantized")))
        return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "'quantization_config' names %.*s%s%.*s, which is not implemented; "
                     "use the unquantised, FP8 or MXFP4 model, or a GGUF file",
                     PUNA_STR_ARG(method.length ? method : puna_str_of("no method")), format.length ? " " : "",
                     PUNA_STR_ARG(format.length ? format : puna_str_of("")));
}
