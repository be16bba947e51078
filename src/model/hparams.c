#include "model/hparams.h"

#include "model/family.h"
#include "model/rope.h"

/* A GGUF file's vocabulary decides; a folder's may be shorter than its embedding table. */
static int read_vocab_size(puna_builder *b) {
    const char *key = "tokenizer.ggml.tokens";
    const puna_str *tokens = NULL;
    size_t count = 0;
    puna_error why;
    puna_key_check(b, puna_metadata_strings(&b->source->metadata, key, &tokens, &count, &why), &why);
    if (!tokens) count = (size_t)puna_key_int(b, "vocab_size", 0, 1, PUNA_MAX_VOCAB);
    if (count == 0 || count > PUNA_MAX_VOCAB)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "the vocabulary ('%s') has %zu tokens" PUNA_DAMAGED, key, count);
    return (int)count;
}

static void read_layer_count(puna_builder *b, puna_hparams *hp) {
    const int blocks = puna_key_int(b, "block_count", PUNA_REQUIRED, 1, PUNA_MAX_LAYERS);
    hp->n_layer = blocks - puna_key_int(b, "nextn_predict_layers", 0, 0, blocks - 1);
    b->extra_layers += blocks - hp->n_layer;
}

/* Gives the largest too. */
static int *read_counts(puna_builder *b, const char *name, int fallback, int max, int *largest) {
    int *counts = puna_key_ints(b, name, fallback, 0, max);
    for (int i = 0; counts && i < b->hp->n_layer; i++) *largest = PUNA_MAX(*largest, counts[i]);
    return counts;
}

static void read_heads(puna_builder *b, puna_hparams *hp) {
    hp->by_layer.n_head = read_counts(b, "attention.head_count", PUNA_REQUIRED, PUNA_MAX_HEADS, &hp->n_head);
    hp->by_layer.n_head_kv = read_counts(b, "attention.head_count_kv", hp->n_head, PUNA_MAX_HEADS, &hp->n_head_kv);
    const int usual = hp->n_head ? hp->n_embd / hp->n_head : 0;
    hp->head_dim = puna_key_int(b, "attention.key_length", usual, hp->n_head > 0, PUNA_MAX_WIDTH);
    hp->value_dim = puna_key_int(b, "attention.value_length", hp->head_dim, hp->n_head > 0, PUNA_MAX_WIDTH);
    hp->windowed.head_dim = puna_key_int(b, "attention.key_length_swa", hp->head_dim, 2, PUNA_MAX_HEAD_SIZE);
    if (hp->head_dim > PUNA_MAX_HEAD_SIZE)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a head size of %d (above %d)" PUNA_NOT_IMPLEMENTED, hp->head_dim,
                          PUNA_MAX_HEAD_SIZE);
    hp->attention_scale = (float)puna_key_float(b, "attention.scale", 0, 0, 1e6);
}

/* The key holds a flag for each layer, or a period, which may start with its exception. */
static int *read_pattern(puna_builder *b, const char *name, int usual_period, bool exception_first) {
    int *flags = puna_key_ints(b, name, usual_period, 0, INT32_MAX);
    const puna_metadata_entry *pattern = puna_key_find(b, name);
    if (!flags || (pattern && pattern->is_array)) return flags;
    const int period = flags[0];
    for (int i = 0; i < b->hp->n_layer; i++) flags[i] = puna_follows_pattern(i - exception_first, period);
    return flags;
}

static void read_routing(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    puna_route_op *route = &hp->route;
    const int function = puna_key_int(b, "expert_gating_func", PUNA_GATING_UNSTATED, 0, INT32_MAX);
    if (function > PUNA_GATING_SIGMOID && function != PUNA_GATING_ROOT_SOFTPLUS)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "expert_gating_func %d" PUNA_NOT_IMPLEMENTED, function);
    route->scoring = function == PUNA_GATING_ROOT_SOFTPLUS ? PUNA_SCORE_ROOT_SOFTPLUS
                     : function == PUNA_GATING_SIGMOID     ? PUNA_SCORE_SIGMOID
                     : function                            ? PUNA_SCORE_SOFTMAX
                                                           : family->scoring;
    route->normalize = puna_key_bool(b, "expert_weights_norm", family->normalizes_experts);
    route->scale = (float)puna_key_float(b, "expert_weights_scale", 0, 0, PUNA_MOST_FACTOR);

    int competing = hp->n_expert;
    route->groups = puna_key_int(b, "expert_group_count", 0, 0, hp->n_expert);
    if (route->groups > 1) {
        if (hp->n_expert % route->groups)
            puna_builder_fail(b, PUNA_ERR_FORMAT, "%d experts do not make %d equal groups" PUNA_DAMAGED, hp->n_expert,
                              route->groups);
        const int size = hp->n_expert / route->groups;
        route->groups_used = puna_key_int(b, "expert_group_used_count", PUNA_REQUIRED, 1, route->groups);
        route->group_best = PUNA_MIN(size, 2);
        competing = route->groups_used * size;
    }
    route->used = puna_key_int(b, "expert_used_count", PUNA_REQUIRED, 1, PUNA_MIN(competing, PUNA_MAX_EXPERTS_USED));
}

static void read_experts(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    const bool required = family->experts == PUNA_EXPERTS_ALWAYS;
    hp->n_expert = puna_key_int(b, "expert_count", required ? PUNA_REQUIRED : 0, required, PUNA_MAX_EXPERTS);
    if (family->experts == PUNA_EXPERTS_NEVER && hp->n_expert == 1) hp->n_expert = 0; /* as some dense files say */
    if (!hp->n_expert) return;
    if (family->experts == PUNA_EXPERTS_NEVER)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "'expert_count' in the architecture '%s'" PUNA_NOT_IMPLEMENTED,
                          b->arch);
    read_routing(b, family, hp);
    hp->n_expert_ff = puna_key_int(b, "expert_feed_forward_length", hp->n_ff, 0, PUNA_MAX_WIDTH);
    const int shared = puna_key_int(b, "expert_shared_count", 0, 0, PUNA_MAX_WIDTH / PUNA_MAX(hp->n_expert_ff, 1));
    hp->n_shared_ff = puna_key_int(b, "expert_shared_feed_forward_length", shared * hp->n_expert_ff, 0, PUNA_MAX_WIDTH);
    hp->n_dense_layers = puna_key_int(b, "leading_dense_block_count", 0, 0, PUNA_MAX_LAYERS);
}

void puna_hparams_read(puna_builder *b, const puna_family *family, puna_hparams *hp) {
    read_layer_count(b, hp);
    hp->n_embd = puna_key_int(b, "embedding_length", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    hp->n_context = puna_key_int(b, "context_length", PUNA_REQUIRED, 1, INT32_MAX);
    hp->n_vocab = read_vocab_size(b);
    hp->norm = family->norm;
    const char *eps = hp->norm == PUNA_NORM_RMS ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
    hp->norm_eps = (float)puna_key_float(b, eps, PUNA_REQUIRED, 0, 1);
    hp->is_causal = puna_key_bool(b, "attention.causal", !family->is_encoder);
    if (!hp->is_causal && !family->is_encoder)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "attention that is not causal" PUNA_NOT_IMPLEMENTED);
    hp->window_kind = hp->is_causal ? PUNA_WINDOW_SLIDING : PUNA_WINDOW_TWO_SIDED;
    hp->classifier.tokens = hp->is_causal ? PUNA_POOL_LAST : PUNA_POOL_FIRST;
    hp->classifier.activation = "tanh";
    hp->embedding_scale = hp->residual_scale = hp->logit_scale = 1;

    read_heads(b, hp);
    hp->window = puna_key_int(b, "attention.sliding_window", family->window, 0, INT32_MAX);
    hp->by_layer.is_windowed =
        read_pattern(b, "attention.sliding_window_pattern", family->window_period, family->full_layer_first);
    hp->by_layer.rotates = read_pattern(b, "rope.layer_pattern", family->rope_period, false);
    hp->by_layer.n_ff = read_counts(b, "feed_forward_length", 0, PUNA_MAX_WIDTH, &hp->n_ff);
    read_experts(b, family, hp);
    if (family->positions == PUNA_POSITIONS_ROTARY) puna_rope_read(b, family, hp);
    hp->own = puna_new(b, family->own_size);
    if (family->read && puna_builder_ok(b)) family->read(b, hp);
}

puna_hparams puna_hparams_of_layer(const puna_hparams *hp, int layer) {
    puna_hparams own = *hp;
    own.n_head = hp->by_layer.n_head[layer];
    own.n_head_kv = hp->by_layer.n_head_kv[layer];
    own.n_ff = hp->by_layer.n_ff[layer];
    if (!hp->by_layer.is_windowed[layer]) own.window = 0;
    if (own.window) {
        if (hp->value_dim == hp->head_dim) own.value_dim = hp->windowed.head_dim;
        own.head_dim = hp->windowed.head_dim;
        own.rope = hp->windowed.rope;
    }
    if (!hp->by_layer.rotates[layer]) own.rope = (puna_rope){0};
    return own;
}
