#include "model/predictor.h"

#include <stdio.h>
#include <string.h>

#define PROJECTION "nextn.eh_proj"

/* Qwen's folders number the layer apart from the others. */
static void number_with_other_layers(puna_builder *b) {
    static const char own[] = "mtp.layers.0.";
    puna_catalog *catalog = &b->source->catalog;
    for (size_t i = 0; i < catalog->n_tensors; i++) {
        const char *found = strstr(catalog->tensors[i].name, own);
        if (!found) continue;
        char name[256];
        snprintf(name, sizeof name, "model.layers.%d.%s", b->hp->n_layer, found + strlen(own));
        if (!puna_catalog_alias(catalog, name, i)) PUNA_BUILD(b, puna_fail_memory(b->err));
    }
}

bool puna_has_predictor(puna_builder *b, const puna_family *family) {
    if (!family->predicts) return false;
    if (b->source->is_folder) number_with_other_layers(b);
    return puna_has(puna_layer_scope(b, b->hp->n_layer), PROJECTION);
}

static puna_value join_inputs(puna_scope s) {
    puna_builder *b = s.b;
    const int dim = b->hp->n_embd;
    const float *gains[] = {puna_vector(s, "nextn.enorm", dim), puna_vector(s, "nextn.hnorm", dim)};
    float *joined = puna_new_vector(b, 2 * dim);
    const puna_linear projection = puna_matrix(s, PROJECTION, dim, 2 * dim);
    if (!puna_builder_ok(b)) return 0;
    for (size_t i = 0; i < PUNA_COUNT(gains); i++)
        memcpy(joined + i * (size_t)dim, gains[i], (size_t)dim * sizeof *joined);
    const puna_value rows = puna_embed(b, (puna_embed_op){.table = projection.weight}); /* which only gives the width */
    const puna_norm norm = {.kind = b->hp->norm, .eps = b->hp->norm_eps, .gain = joined};
    return puna_project(b, puna_norm_columns(b, rows, norm, (puna_norm_op){.count = 2 * dim, .group = dim}), projection,
                        0);
}

void puna_build_predictor(puna_builder *b, const puna_family *family) {
    const puna_hparams *hp = b->hp;
    const puna_scope s = puna_layer_scope(b, hp->n_layer), whole = puna_layer_scope(b, PUNA_NO_LAYER);
    puna_hparams own = puna_hparams_of_layer(hp, hp->n_layer - 1);
    own.n_layer = 1;
    b->hp = &own;
    b->layer = -1;
    puna_value x = join_inputs(s);
    b->layer = 0;
    x = family->layer(s, &own, x);
    b->layer = 1;
    const bool has_norm = puna_has(s, "nextn.shared_head_norm");
    puna_logits(
        whole, puna_output_rows(b, x),
        puna_norm_weights(has_norm ? s : whole, has_norm ? "nextn.shared_head_norm" : "output_norm", hp->n_embd));
    b->hp = hp;
}

void puna_keep_predictor(puna_builder *b, const puna_family *family) {
    if (!puna_builder_ok(b) || b->embeds || !puna_has_predictor(b, family)) return;
    puna_error why;
    puna_graph unused = {0};
    puna_builder trial = *b;
    trial.graph = &unused;
    trial.err = &why;
    const size_t n_claims = b->source->n_claims;
    puna_build_predictor(&trial, family);
    puna_graph_free(&unused);
    if (trial.status == PUNA_ERR_MEMORY) PUNA_BUILD(b, puna_fail_memory(b->err));
    if (!puna_builder_ok(&trial)) {
        b->source->n_claims = n_claims;
        puna_log(b->reporter, PUNA_LOG_WARNING, "leaving out the layer that predicts further tokens: %s", why.message);
        return;
    }
    /* llama.cpp wants this list to cover the extra layer too. */
    const char *key = "attention.recurrent_layers";
    const int *listed = puna_key_find(b, key) ? puna_key_ints(b, key, 0, 0, 1) : NULL;
    int flags[PUNA_MAX_LAYERS + 1] = {0};
    if (listed)
        puna_set_flags(b, key, memcpy(flags, listed, (size_t)b->hp->n_layer * sizeof *flags), b->hp->n_layer + 1);
    puna_set_int(b, "block_count", b->hp->n_layer + 1);
    puna_set_int(b, "nextn_predict_layers", 1);
}

void puna_ignore_predictors(puna_builder *b) {
    const int first = b->hp->n_layer;
    puna_ignore_layers(b, b->source->is_folder ? "layers." : "blk.", first, first + b->extra_layers);
    if (b->source->is_folder) puna_ignore(b, "mtp.");
}
