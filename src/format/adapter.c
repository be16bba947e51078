#include "format/adapter.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "format/gguf.h"
#include "format/peft.h"
#include "format/safetensors.h"

enum { LONGEST_NAME = 256 };

/* How the names of a pair end. */
typedef struct {
    const char *a, *b;
    puna_pair_kind kind;
} endings;

static puna_str without_end(puna_str name, const char *ending) {
    if (puna_str_ends(name, ending)) name.length -= strlen(ending);
    return name;
}

static puna_stored *find_with(const puna_adapter_file *file, puna_str stem, const char *ending) {
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s%s", PUNA_STR_ARG(stem), ending);
    return puna_catalog_find(&file->catalog, name);
}

/* If the tensor is an A, sets the pair and the start that its names share. If it is a B, only checks that it has one.
 */
static puna_status find_pair(const puna_adapter_file *file, puna_stored *tensor, const endings *forms, puna_str *stem,
                             puna_adapter_pair *pair, puna_error *err) {
    const puna_str name = puna_str_of(tensor->name);
    while (forms->a && !puna_str_ends(name, forms->a) && !puna_str_ends(name, forms->b)) forms++;
    if (!forms->a)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "tensor '%.200s', which is no A or B of LoRA," PUNA_MERGE_INSTEAD,
                         tensor->name);
    if (!tensor->type || tensor->type->type == PUNA_I32 || tensor->encoding != PUNA_ENCODING_PLAIN)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "tensor '%.200s' has the type %.40s; save it as F32, F16 or BF16",
                         tensor->name, tensor->type_name);
    const bool is_a = puna_str_ends(name, forms->a);
    *stem = without_end(name, is_a ? forms->a : forms->b);
    puna_stored *other = find_with(file, *stem, is_a ? forms->b : forms->a);
    if (!other)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.200s' lacks its other half" PUNA_DAMAGED, tensor->name);
    *pair = is_a ? (puna_adapter_pair){tensor, other, forms->kind, 0} : (puna_adapter_pair){0};
    return PUNA_OK;
}

static puna_status add_target(puna_adapter_file *file, puna_str name, puna_adapter_pair pair, puna_error *err) {
    puna_adapter_pair *kept = puna_arena_alloc(&file->arena, 1, sizeof *kept);
    if (!kept) return puna_fail_memory(err);
    *kept = pair;
    return puna_catalog_add(&file->targets, name, (puna_stored){.type_name = "", .computed = kept}, err);
}

/* ---- GGUF ---- */

static puna_status check_gguf_kind(const puna_metadata *keys, puna_error *err) {
    puna_str kind = puna_str_of("model"), type = puna_str_of("lora");
    PUNA_TRY(puna_metadata_string(keys, "general.type", &kind, err));
    PUNA_TRY(puna_metadata_string(keys, "adapter.type", &type, err));
    if (!puna_str_is(kind, "adapter"))
        return puna_fail(err, PUNA_ERR_FORMAT, "this is a file of the type '%.*s', not an adapter", PUNA_STR_ARG(kind));
    if (!puna_str_is(type, "lora"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "an adapter of the type '%.*s'" PUNA_MERGE_INSTEAD,
                         PUNA_STR_ARG(type));
    if (puna_metadata_has(keys, "adapter.alora.invocation_tokens"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "'adapter.alora.invocation_tokens' (aLoRA) is not implemented; choose a plain LoRA adapter");
    return PUNA_OK;
}

static puna_status pair_gguf(puna_adapter_file *file, puna_error *err) {
    static const endings forms[] = {{".lora_a", ".lora_b", PUNA_PAIR_LINEAR}, {0}};
    double alpha = 0;
    PUNA_TRY(check_gguf_kind(&file->metadata, err));
    PUNA_TRY(puna_metadata_string(&file->metadata, "general.architecture", &file->arch, err));
    PUNA_TRY(puna_metadata_float(&file->metadata, "adapter.lora.alpha", -FLT_MAX, FLT_MAX, &alpha, err));
    (void)puna_metadata_string(&file->metadata, "general.base_model.0.name", &file->base, NULL);
    for (size_t i = 0; i < file->catalog.n_tensors; i++) {
        puna_str target;
        puna_adapter_pair pair;
        PUNA_TRY(find_pair(file, &file->catalog.tensors[i], forms, &target, &pair, err));
        if (!pair.a) continue;
        pair.alpha = alpha != 0 ? alpha : NAN;
        if (puna_str_ends(target, "token_embd.weight")) pair.kind = PUNA_PAIR_TOKEN_ROWS;
        PUNA_TRY(add_target(file, target, pair, err));
    }
    return PUNA_OK;
}

/* ---- PEFT ---- */

/* PEFT wraps a module of experts once for each parameter, in their order, and the names say only how deep each lies. */
static puna_str experts_parameter(const json_t *config, bool is_inner) {
    const puna_str down = puna_peft_experts_parameter(config, true);
    return down.length && !is_inner ? down : puna_peft_experts_parameter(config, false);
}

static puna_status add_module(puna_adapter_file *file, json_t *config, puna_str module, puna_adapter_pair pair,
                              puna_error *err) {
    static const char wrapper[] = "base_model.model.";
    if (puna_str_starts(module, wrapper)) module.data += sizeof wrapper - 1, module.length -= sizeof wrapper - 1;
    const puna_str outer = without_end(module, ".base_layer");
    char name[LONGEST_NAME];
    if (puna_str_ends(outer, ".experts")) {
        const puna_str parameter = experts_parameter(config, outer.length < module.length);
        snprintf(name, sizeof name, "%.*s.%.40s", PUNA_STR_ARG(outer), parameter.data);
        pair.kind = PUNA_PAIR_EXPERTS;
        module = puna_str_of(name);
    } else {
        snprintf(name, sizeof name, "%.*s.weight", PUNA_STR_ARG(module));
    }
    PUNA_TRY(puna_peft_alpha(config, module, &pair.alpha, err));
    return add_target(file, puna_str_of(name), pair, err);
}

/* Beside a pair for the embeddings or the output, PEFT saves that matrix of the base model, which it never trains. */
static bool is_base_copy(const puna_adapter_file *file, puna_str name) {
    const puna_str module = without_end(without_end(name, ".base_layer.weight"), ".base_layer.bias");
    return module.length < name.length &&
           (find_with(file, module, ".lora_A.weight") || find_with(file, module, ".lora_embedding_A"));
}

static puna_status pair_peft(puna_adapter_file *file, json_t *config, puna_error *err) {
    static const endings forms[] = {{".lora_A.weight", ".lora_B.weight", PUNA_PAIR_LINEAR},
                                    {".lora_A.default.weight", ".lora_B.default.weight", PUNA_PAIR_LINEAR},
                                    {".lora_embedding_A", ".lora_embedding_B", PUNA_PAIR_EMBEDDING},
                                    {0}};
    const puna_str base = puna_json_str(json_object_get(config, "base_model_name_or_path"));
    file->base = (puna_str){puna_arena_text(&file->arena, base.length ? base.data : "", base.length), base.length};
    if (!file->base.data) return puna_fail_memory(err);
    file->divides_by_root = json_is_true(json_object_get(config, "use_rslora"));
    for (puna_stored *t = file->catalog.tensors; t < file->catalog.tensors + file->catalog.n_tensors; t++) {
        puna_str module;
        puna_adapter_pair pair;
        if (is_base_copy(file, puna_str_of(t->name))) continue;
        PUNA_TRY(find_pair(file, t, forms, &module, &pair, err));
        if (pair.a) PUNA_TRY(add_module(file, config, module, pair, err));
    }
    return PUNA_OK;
}

static puna_status named(puna_status status, const char *path, puna_error *err) {
    if (status != PUNA_OK) puna_error_prefix(err, "%s", path);
    return status;
}

static puna_status read_peft(const char *path, const char *config_path, const char *weights, puna_adapter_file *file,
                             puna_error *err) {
    if (puna_path_kind_of(config_path) == PUNA_PATH_MISSING)
        return puna_fail(err, PUNA_ERR_IO, "%s is missing; name a GGUF adapter, or a folder that PEFT saved",
                         config_path);
    json_t *config;
    PUNA_TRY(puna_json_load(config_path, &config, err));
    puna_status status = named(puna_peft_check(config, err), config_path, err);
    if (status == PUNA_OK && puna_path_kind_of(weights) == PUNA_PATH_MISSING)
        status = puna_fail(err, PUNA_ERR_IO, "%s is missing; PyTorch's .bin files are not read, so get the safetensors",
                           weights);
    if (status == PUNA_OK) status = puna_safetensors_add(weights, NULL, &file->catalog, err);
    if (status == PUNA_OK) status = named(pair_peft(file, config, err), path, err);
    json_decref(config);
    return status;
}

puna_status puna_adapter_read(const char *path, puna_adapter_file *file, puna_error *err) {
    const puna_path_kind kind = puna_path_kind_of(path);
    const bool is_folder = kind == PUNA_PATH_FOLDER;
    const char *name = puna_path_name(path), *suffix = strrchr(name, '.');
    file->is_peft =
        is_folder || (kind == PUNA_PATH_FILE && suffix && puna_str_is_nocase(puna_str_of(suffix), ".safetensors"));
    if (!file->is_peft) {
        PUNA_TRY(puna_gguf_read(path, &file->metadata, &file->catalog, err));
        return named(pair_gguf(file, err), path, err);
    }
    const char *slash = is_folder && *name ? "/" : "";
    char *config =
        puna_format("%.*s%s" PUNA_PEFT_CONFIG, (int)(is_folder ? strlen(path) : (size_t)(name - path)), path, slash);
    char *weights = puna_format("%s%s%s", path, slash, is_folder ? PUNA_PEFT_WEIGHTS : "");
    const puna_status status = config && weights ? read_peft(path, config, weights, file, err) : puna_fail_memory(err);
    puna_free(config);
    puna_free(weights);
    return status;
}

void puna_adapter_free(puna_adapter_file *file) {
    puna_metadata_free(&file->metadata);
    puna_catalog_free(&file->targets);
    puna_catalog_free(&file->catalog);
    puna_arena_free(&file->arena);
}

puna_fingerprint puna_adapter_fingerprint(const puna_adapter_file *file) {
    puna_fingerprint print = puna_fingerprint_of(&file->divides_by_root, sizeof file->divides_by_root);
    for (size_t i = 0; i < file->targets.n_tensors; i++) {
        const puna_stored *target = &file->targets.tensors[i];
        const puna_adapter_pair *pair = puna_pair_of(target);
        const puna_stored *halves[] = {pair->a, pair->b};
        puna_fingerprint_add(&print, target->name, strlen(target->name));
        PUNA_FINGERPRINT_ADD(&print, pair->alpha);
        for (size_t h = 0; h < PUNA_COUNT(halves); h++) {
            puna_fingerprint_add(&print, halves[h]->type->name, strlen(halves[h]->type->name));
            PUNA_FINGERPRINT_ADD(&print, halves[h]->dims);
            puna_fingerprint_add(&print, halves[h]->file->data + halves[h]->offset, halves[h]->bytes);
        }
    }
    return print;
}
