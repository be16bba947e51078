#include "model/heads.h"

#include <stdio.h>
#include <string.h>

#define LABELS "classifier.output_labels"

enum { MOST_LABELS = 1 << 16 };

/* ---- Activations ---- */

static bool find_activation(puna_str name, puna_activation *out) {
    static const struct {
        const char *name;
        puna_activation act;
    } known[] = {{"none", PUNA_ACT_NONE},
                 {"gelu", PUNA_ACT_GELU},
                 {"gelu_new", PUNA_ACT_GELU_TANH},
                 {"gelu_fast", PUNA_ACT_GELU_TANH},
                 {"gelu_pytorch_tanh", PUNA_ACT_GELU_TANH},
                 {"relu", PUNA_ACT_RELU},
                 {"silu", PUNA_ACT_SILU},
                 {"swish", PUNA_ACT_SILU},
                 {"swiglu", PUNA_ACT_SILU},
                 {"tanh", PUNA_ACT_TANH}};
    for (size_t i = 0; i < PUNA_COUNT(known); i++) {
        if (!puna_str_is(name, known[i].name)) continue;
        *out = known[i].act;
        return true;
    }
    return false;
}

puna_activation puna_key_activation(puna_builder *b, const char *name, const char *fallback) {
    const puna_str value = puna_key_string(b, name, fallback);
    puna_activation act = PUNA_ACT_NONE;
    if (!find_activation(value, &act))
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "the activation '%.*s'" PUNA_NOT_IMPLEMENTED, PUNA_STR_ARG(value));
    return act;
}

void puna_config_activation(puna_config c, const char *name, const char *key, const char *fallback) {
    const puna_str value = puna_config_string(c, name, fallback);
    if (!find_activation(value, &(puna_activation){0}))
        puna_config_refuse(c, name);
    else if (!puna_metadata_set_text(&c.b->source->metadata, puna_arch_key(c.b, key).text, value))
        PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
}

/* ---- Labels ---- */

void puna_set_labels(puna_builder *b, const puna_str *names, size_t count) {
    const puna_key key = puna_arch_key(b, LABELS);
    puna_str *items = puna_metadata_add_array(&b->source->metadata, puna_str_of(key.text), PUNA_KEY_STRING, count);
    if (items)
        memcpy(items, names, count * sizeof *names);
    else
        PUNA_BUILD(b, puna_fail_memory(b->err));
    puna_set_int(b, "pooling_type", PUNA_POOL_RANK);
}

bool puna_config_classifier(puna_config c) {
    const puna_str class_name = puna_json_str(json_array_get(puna_config_get(c, "architectures"), 0));
    if (!puna_str_ends(class_name, "ForSequenceClassification")) return false;
    const json_t *named = puna_config_get(c, "id2label");
    const int listed = (int)PUNA_MIN(json_object_size(named), MOST_LABELS);
    const size_t count = (size_t)(listed ? listed : puna_config_int(c, "num_labels", 2, 1, MOST_LABELS));
    puna_str *names = puna_new(c.b, count * sizeof *names);
    for (size_t i = 0; names && i < count; i++) {
        char id[24];
        snprintf(id, sizeof id, "%zu", i);
        const puna_str name = json_object_get(named, id) ? puna_json_str(json_object_get(named, id)) : puna_str_of(id);
        char *copy = puna_new(c.b, name.length + 1);
        if (copy && name.length) memcpy(copy, name.data, name.length);
        names[i] = (puna_str){copy, name.length};
    }
    if (names && puna_builder_ok(c.b)) puna_set_labels(c.b, names, count);
    return true;
}

/* ---- The layers after pooling ---- */

static puna_head_layer *add_layer(puna_scope s, puna_pooling *pooling, const char *stem, int rows) {
    puna_head_layer *layer = &pooling->layers[pooling->n_layers++];
    *layer = (puna_head_layer){.rows = rows, .cols = pooling->size};
    layer->weights = puna_table(s, stem, "weight", rows, layer->cols);
    if (puna_has_part(s, stem, "bias")) layer->bias = puna_table(s, stem, "bias", 1, rows);
    pooling->size = rows;
    return layer;
}

static void add_dense(puna_scope s, puna_pooling *pooling, const char *stem) {
    if (!puna_has(s, stem)) return;
    puna_key rows, act;
    snprintf(rows.text, sizeof rows.text, "%s_feat_out", stem);
    snprintf(act.text, sizeof act.text, "%s_activation", stem);
    const int count = puna_key_int(s.b, rows.text, pooling->width, 1, PUNA_MAX_WIDTH / 32);
    add_layer(s, pooling, stem, count)->act = puna_key_activation(s.b, act.text, "none");
}

/* A folder's classifier may be cut from tensors that other models have too, so there its labels tell. */
static puna_pooling read_classifier(puna_scope s, puna_pooling pooling) {
    puna_builder *b = s.b;
    const puna_hparams *hp = b->hp;
    const puna_metadata_entry *labels = puna_key_find(b, LABELS);
    if (b->source->is_folder && !labels) return pooling;
    if (puna_has(s, "cls")) {
        puna_head_layer *layer = add_layer(s, &pooling, "cls", hp->n_embd);
        layer->act = puna_key_activation(b, "classifier.activation", hp->classifier.activation);
        if (puna_has(s, "cls.norm")) layer->norm = puna_norm_of_any_bias(s, "cls.norm", hp->n_embd);
    }
    if (b->source->is_folder || puna_has(s, "cls.output"))
        add_layer(s, &pooling, "cls.output", labels ? (int)PUNA_MIN(labels->count, MOST_LABELS) : 1);
    pooling.kind = PUNA_POOL_RANK;
    pooling.tokens = (puna_pool_kind)puna_key_int(b, "classifier.pooling_type", (int)hp->classifier.tokens,
                                                  PUNA_POOL_MEAN, PUNA_POOL_LAST);
    pooling.softmax = hp->is_causal && pooling.size > 1;
    return pooling;
}

static int stated_kind(puna_builder *b, int fallback) {
    /* Old converters wrote -1 for "unspecified". */
    const int kind = puna_key_int(b, "pooling_type", PUNA_POOL_KINDS, -1, PUNA_POOL_RANK);
    return kind < 0 || kind == PUNA_POOL_KINDS ? fallback : kind;
}

bool puna_has_pooling(puna_builder *b) { return stated_kind(b, PUNA_POOL_NONE) != PUNA_POOL_NONE; }

static puna_pool_kind choose_kind(puna_builder *b, const char *wanted, puna_pool_kind usual) {
    if (!wanted || strcmp(wanted, "auto") == 0) return (puna_pool_kind)stated_kind(b, (int)usual);
    for (puna_pool_kind kind = 0; kind < PUNA_POOL_KINDS; kind++)
        if (strcmp(wanted, puna_pool_name(kind)) == 0) return kind;
    puna_builder_fail(b, PUNA_ERR_ARGUMENT, "unknown pooling '%.40s'; choose auto, none, mean, cls, last or rank",
                      wanted);
    return usual;
}

puna_pooling puna_pooling_read(puna_builder *b, const char *wanted) {
    const puna_scope s = puna_layer_scope(b, PUNA_NO_LAYER);
    const puna_hparams *hp = b->hp;
    const puna_tensor *segments = puna_builder_ok(b) ? b->graph->ops[0].embed.segments : NULL;
    puna_pooling pooling = {.width = hp->n_embd, .size = hp->n_embd, .has_segments = segments && segments->rows > 1};
    const puna_pooling classifier = read_classifier(s, pooling);
    add_dense(s, &pooling, "dense_2");
    add_dense(s, &pooling, "dense_3");

    const puna_pool_kind plain = hp->is_causal ? PUNA_POOL_LAST : PUNA_POOL_MEAN;
    pooling.kind = pooling.tokens = choose_kind(b, wanted, classifier.n_layers ? PUNA_POOL_RANK : plain);
    if (pooling.kind != PUNA_POOL_RANK) return pooling;
    if (!classifier.n_layers)
        puna_builder_fail(b, PUNA_ERR_ARGUMENT,
                          "the model has no classifier to rank with; name a reranker, or embed with this one");
    return classifier;
}
