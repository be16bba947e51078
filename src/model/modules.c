#include "model/modules.h"

#include <stdio.h>
#include <string.h>

#include "format/safetensors.h"
#include "model/hparams.h"

static void read_pooling(puna_config c) {
    static const struct {
        const char *flag, *mode;
    } ways[] = {[PUNA_POOL_MEAN] = {"pooling_mode_mean_tokens", "mean"},
                [PUNA_POOL_FIRST] = {"pooling_mode_cls_token", "cls"},
                [PUNA_POOL_LAST] = {"pooling_mode_lasttoken", "lasttoken"}};
    puna_config_refuse_if_set(c, "pooling_mode_max_tokens");
    puna_config_refuse_if_set(c, "pooling_mode_mean_sqrt_len_tokens");
    puna_config_refuse_if_set(c, "pooling_mode_weightedmean_tokens");
    const puna_str mode = puna_config_string(c, "pooling_mode", "");
    int chosen = 0;
    for (int kind = PUNA_POOL_MEAN; kind <= PUNA_POOL_LAST; kind++) {
        if (mode.length ? !puna_str_is(mode, ways[kind].mode) : !puna_config_bool(c, ways[kind].flag, false)) continue;
        if (chosen) puna_builder_fail(c.b, PUNA_ERR_UNSUPPORTED, "joining two poolings" PUNA_NOT_IMPLEMENTED);
        chosen = kind;
    }
    if (!chosen && mode.length) puna_config_refuse(c, "pooling_mode");
    puna_set_int(c.b, "pooling_type", chosen ? chosen : PUNA_POOL_MEAN);
}

/* GGUF numbers them as EmbeddingGemma's folder does. */
static void read_dense(puna_config c, const char *folder, int index) {
    puna_builder *b = c.b;
    if (index == PUNA_MAX_HEAD_LAYERS)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a third Dense module" PUNA_NOT_IMPLEMENTED);
    const char *stem = index ? "dense_3" : "dense_2";
    puna_key key;
    snprintf(key.text, sizeof key.text, "%s_feat_in", stem);
    puna_config_size(c, "in_features", key.text, PUNA_REQUIRED, PUNA_MAX_WIDTH);
    snprintf(key.text, sizeof key.text, "%s_feat_out", stem);
    puna_config_size(c, "out_features", key.text, PUNA_REQUIRED, PUNA_MAX_WIDTH);
    puna_config_refuse_if_set(c, "use_residual");

    const puna_str act = puna_config_string(c, "activation_function", ".Tanh");
    snprintf(key.text, sizeof key.text, "%s_activation", stem);
    if (puna_str_ends(act, ".Tanh"))
        puna_set_string(b, key.text, "tanh");
    else if (!puna_str_ends(act, ".Identity"))
        puna_config_refuse(c, "activation_function");

    char *path = puna_format("%s/%s/model.safetensors", b->source->path, folder);
    PUNA_BUILD(b, path ? puna_safetensors_add(path, stem, &b->source->catalog, b->err) : puna_fail_memory(b->err));
    puna_free(path);
}

static void read_module(puna_config module, int *n_dense) {
    puna_builder *b = module.b;
    const puna_str type = puna_config_string(module, "type", NULL), folder = puna_config_string(module, "path", "");
    const bool is_dense = puna_str_ends(type, ".Dense");
    /* Callers normalise as they are asked to. */
    if (puna_str_ends(type, ".Transformer") || puna_str_ends(type, ".Normalize")) return;
    if (puna_str_ends(type, ".LogitScore") && puna_key_find(b, "classifier.output_labels")) return;
    if (!is_dense && !puna_str_ends(type, ".Pooling")) puna_config_refuse(module, "type");
    if (!folder.length || folder.data[0] == '.' || strpbrk(folder.data, "/\\"))
        puna_builder_fail(b, PUNA_ERR_FORMAT, "a module's 'path' must name a folder beside this file");

    puna_key name;
    snprintf(name.text, sizeof name.text, "%.80s/config.json", folder.data);
    const puna_config c = puna_config_open(b, name.text, true);
    if (c.json && is_dense) read_dense(c, folder.data, (*n_dense)++);
    if (c.json && !is_dense) read_pooling(c);
    if (c.json && !puna_builder_ok(b)) puna_error_prefix(b->err, "%s", name.text);
    json_decref(c.json);
}

void puna_config_modules(puna_config list) {
    if (list.json && !json_is_array(list.json))
        puna_builder_fail(list.b, PUNA_ERR_FORMAT, "the file must hold a list of modules");
    int n_dense = 0;
    for (size_t i = 0; i < json_array_size(list.json) && puna_builder_ok(list.b); i++)
        read_module((puna_config){list.b, json_array_get(list.json, i)}, &n_dense);
}
