#include "model/network.h"

#include <string.h>

#include "model/family.h"
#include "model/heads.h"
#include "model/modules.h"
#include "model/predictor.h"

/* ---- Finding the family ---- */

static const puna_family *find_gguf_family(puna_builder *b) {
    const puna_family *family = NULL;
    puna_str arch = {0}, kind = puna_str_of("model");
    (void)puna_metadata_string(&b->source->metadata, "general.type", &kind, NULL);
    if (puna_str_is(kind, "adapter"))
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "this is a model's adapter file; name the model, and give this to --lora");
    if (puna_str_is(kind, "mmproj") || puna_str_is(kind, "imatrix"))
        puna_builder_fail(b, PUNA_ERR_FORMAT, "this is a model's %.*s file; name the model itself", PUNA_STR_ARG(kind));
    puna_error why;
    puna_key_check(b, puna_metadata_string(&b->source->metadata, "general.architecture", &arch, &why), &why);
    if (!arch.data) puna_builder_fail(b, PUNA_ERR_FORMAT, "the key 'general.architecture' is missing" PUNA_DAMAGED);
    if (b->source->catalog.n_tensors == 0)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "the file holds no weights; name a whole model");
    PUNA_BUILD(b, puna_family_find(arch, false, &family, b->err));
    if (!family) puna_error_prefix(b->err, "%s", b->source->path);
    return family;
}

static const puna_family *translate_config(puna_config c) {
    const puna_family *family = NULL;
    c = puna_config_of_text(c);
    const puna_str model_type = puna_config_string(c, "model_type", NULL);
    PUNA_BUILD(c.b, puna_family_find(model_type, true, &family, c.b->err));
    if (!family) return NULL;
    if (family->variant) family = family->variant(c);
    c.b->arch = family->arch;
    c.b->embeds |= family->is_encoder;
    memcpy(c.b->source->recipes, family->recipes, sizeof family->recipes);
    family->configure(c);
    puna_config_refuse_features(c);
    return family;
}

static void close_config(puna_config c, const char *name) {
    if (c.json && !puna_builder_ok(c.b)) {
        puna_error_prefix(c.b->err, "%s/%s", c.b->source->path, name);
        if (c.b->status == PUNA_ERR_FORMAT) puna_error_advise(c.b->err, "correct the file or download it again");
    }
    json_decref(c.json);
}

static const puna_family *find_folder_family(puna_builder *b) {
    const puna_config modules = puna_config_open(b, PUNA_MODULE_LIST, false);
    b->embeds |= modules.json != NULL;
    const puna_config model = puna_config_open(b, "config.json", true);
    const puna_family *family = model.json ? translate_config(model) : NULL;
    close_config(model, "config.json");
    if (puna_builder_ok(b)) {
        puna_config_modules(modules);
        close_config(modules, PUNA_MODULE_LIST);
    } else {
        json_decref(modules.json);
    }

    const puna_config generation = puna_config_open(b, "generation_config.json", false);
    puna_config_sampling(generation);
    close_config(generation, "generation_config.json");
    return puna_builder_ok(b) ? family : NULL;
}

/* ---- The graph ---- */

/* As in transformers, a tied model may save either matrix or both, and is untied after all if the two differ. */
static const puna_tensor *claim_token_table(puna_scope s) {
    puna_builder *b = s.b;
    const puna_tensor_name table = {s.layer, "token_embd", "weight"}, output = {s.layer, "output", "weight"};
    if (b->tied) PUNA_BUILD(b, puna_source_skip_copy(b->source, output, table, b->err));
    const bool has_output = puna_has(s, output.stem);
    if (has_output && (!b->tied || puna_has(s, table.stem)))
        return puna_matrices(s, table.stem, 1, b->hp->n_vocab, b->hp->n_embd);
    return puna_output_matrix(s, has_output ? output.stem : table.stem, b->hp->n_vocab, b->hp->n_embd).weight;
}

static puna_value add_deep_embeddings(puna_builder *b, puna_value x) {
    const puna_op embed = {.kind = PUNA_OP_EMBED, .embed.part = 1 + b->layer};
    return puna_scaled(b, puna_emit(b, embed, (size_t)b->hp->n_embd), 1, x);
}

static void build_graph(puna_builder *b, const puna_family *family) {
    const puna_hparams *hp = b->hp;
    const puna_scope s = puna_layer_scope(b, PUNA_NO_LAYER);
    b->token_table = claim_token_table(s);
    puna_embed_op embed = {.table = b->token_table, .scale = hp->embedding_scale != 1 ? hp->embedding_scale : 0};
    if (family->positions == PUNA_POSITIONS_LEARNED)
        embed.positions = puna_float_matrix(s, "position_embd", hp->n_context, hp->n_embd);
    b->layer = -1;
    puna_value x = family->begin ? family->begin(s, embed) : puna_embed(b, embed);

    for (b->layer = 0; b->layer < hp->n_layer && puna_builder_ok(b); b->layer++) {
        const puna_hparams of_layer = puna_hparams_of_layer(hp, b->layer);
        b->hp = &of_layer;
        x = family->layer(puna_layer_scope(b, b->layer), &of_layer, x);
        b->hp = hp;
        if (b->takes_media && b->layer < hp->media.deep_layers) x = add_deep_embeddings(b, x);
    }

    if (!b->keeps_rows) x = puna_output_rows(b, x);
    if (family->end)
        family->end(s, x);
    else
        puna_logits(s, x, puna_norm_weights(s, "output_norm", hp->n_embd));
    puna_ignore(b, ".input_scale"); /* for rounding activations to four bits */
}

static void build_predictor_alone(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    if (!puna_has_predictor(b, family))
        puna_builder_fail(b, PUNA_ERR_ARGUMENT, "%s leave out draft-mtp",
                          family->predicts
                              ? "it has no layer that predicts further tokens, so name one with -md or"
                              : "Puna runs no layer that predicts further tokens for its architecture, so");
    b->token_table = claim_token_table(puna_layer_scope(b, PUNA_NO_LAYER));
    if (puna_builder_ok(b)) puna_build_predictor(b, family);
    hp->n_layer = 1;
    puna_ignore(b, "");
}

/* ---- The description ---- */

/* A mix of types goes by the name that its file gives it; any other model, by the type of its first projection. */
static const char *type_label(const puna_builder *b) {
    static const char *const mixes[] = {
        [10] = "Q2_K",   [11] = "Q3_K_S", [12] = "Q3_K_M", [13] = "Q3_K_L", [14] = "Q4_K_S", [15] = "Q4_K_M",
        [16] = "Q5_K_S", [17] = "Q5_K_M", [18] = "Q6_K",   [21] = "Q2_K_S", [22] = "IQ3_XS", [23] = "IQ3_XXS",
        [27] = "IQ3_M",  [28] = "IQ2_S",  [29] = "IQ2_M",  [38] = "MXFP4"};
    if (b->quant) return b->quant->name;
    int64_t mix = 0;
    (void)puna_metadata_int(&b->source->metadata, "general.file_type", 0, PUNA_COUNT(mixes) - 1, &mix, NULL);
    if (mixes[mix]) return mixes[mix];
    const puna_op *op = b->graph->ops;
    while (op->kind != PUNA_OP_MATMUL) op++;
    return puna_type_of(op->matmul.parts[0].weight->type)->name;
}

static void describe(puna_network *network, const puna_builder *b) {
    const bool billions = b->parameters >= 999500000;
    const double size = (double)b->parameters / (billions ? 1e9 : 1e6);
    snprintf(network->description, sizeof network->description, "%s %.*f%c %s", b->arch, billions || size < 10, size,
             billions ? 'B' : 'M', type_label(b));
}

/* An encoder is small, and its vectors are stored beside those that other programs have made. */
static const puna_type_info *folder_type(const puna_family *family, const puna_reporter *reporter) {
    const puna_type_info *type = puna_type_of(family->is_encoder ? PUNA_F16 : PUNA_Q8_0);
    puna_log(reporter, PUNA_LOG_INFO,
             "safetensors load as %s by default; --quant (f32, bf16, q4_0...) picks another type", type->name);
    return type;
}

static puna_status build(puna_network *network, const puna_network_options *options, puna_error *err) {
    puna_source *source = network->source;
    puna_hparams hp = {0};
    puna_builder b = {.source = source, .graph = &network->graph, .quant = options->quant, .hp = &hp, .err = err};
    b.embeds = options->pooling != NULL;
    b.takes_media = options->takes_media;
    b.ranks = b.embeds && strcmp(options->pooling, puna_pool_name(PUNA_POOL_RANK)) == 0;
    const puna_family *family = source->is_folder ? find_folder_family(&b) : find_gguf_family(&b);
    if (!family) return b.status;
    b.arch = family->arch;
    PUNA_BUILD(
        &b, puna_metadata_override(&source->metadata, options->overrides, source->is_folder, options->reporter, err));
    puna_hparams_read(&b, family, &hp);
    source->head_size = (size_t)hp.head_dim;
    b.embeds = options->pooling || family->is_encoder || puna_has_pooling(&b);
    if (source->is_folder && !b.quant && puna_builder_ok(&b)) b.quant = folder_type(family, options->reporter);
    b.reporter = options->reporter;
    b.keeps_rows = options->predictor == PUNA_PREDICTOR_FEED && family->predicts && !b.embeds;
    if (puna_builder_ok(&b) && options->predictor == PUNA_PREDICTOR_ALONE)
        build_predictor_alone(&b, family, &hp);
    else if (puna_builder_ok(&b))
        build_graph(&b, family);
    if (options->predictor == PUNA_PREDICTOR_KEEP) puna_keep_predictor(&b, family);
    puna_ignore_predictors(&b);
    if (puna_builder_ok(&b) && b.embeds) network->pooling = puna_pooling_read(&b, options->pooling);
    PUNA_BUILD(&b, puna_source_check_all_claimed(source, err));
    if (!puna_builder_ok(&b)) {
        puna_error_prefix(err, "%s", source->path);
        return b.status;
    }

    network->metadata = &source->metadata;
    network->folder = source->is_folder ? source->path : NULL;
    network->token_table = b.token_table;
    network->quant = b.quant;
    network->arch = family->arch;
    network->layers = hp.n_layer;
    network->width = hp.n_embd;
    network->media = hp.media;
    network->is_causal = hp.is_causal;
    network->vocab_size = (size_t)hp.n_vocab;
    network->trained_context = hp.n_context;
    network->max_context = family->positions == PUNA_POSITIONS_LEARNED ? hp.n_context : INT32_MAX;
    network->parameters = b.parameters;
    network->weight_bytes = b.weight_bytes;
    describe(network, &b);
    if (network->pooling.kind == PUNA_POOL_RANK && network->pooling.n_layers == 1 && strcmp(b.arch, "bert") == 0)
        puna_log(options->reporter, PUNA_LOG_WARNING,
                 "the classifier has one layer of BERT's two, so its scores may be wrong; llama.cpp's converter drops "
                 "the pooler, and 'puna convert' keeps it");
    network->adapters =
        puna_adapters_apply(&b, family->recipes, options->adapters, options->n_adapters, options->reporter);
    return b.status;
}

static puna_status load(puna_network *network, const char *path, const puna_network_options *options, puna_error *err) {
    PUNA_TRY(puna_source_open(path, &network->source, err));
    return build(network, options, err);
}

puna_status puna_network_open(const char *path, const puna_network_options *options, puna_network **out,
                              puna_error *err) {
    static const puna_network_options defaults = {0};
    *out = NULL;
    puna_network *network = puna_calloc(1, sizeof *network);
    const puna_status status =
        network ? load(network, path, options ? options : &defaults, err) : puna_fail_memory(err);
    if (status == PUNA_OK)
        *out = network;
    else
        puna_network_close(network);
    return status;
}

void puna_network_close(puna_network *network) {
    if (!network) return;
    puna_graph_free(&network->graph);
    puna_source_close(network->source);
    puna_free(network);
}
