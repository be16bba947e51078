#include "model/blocks.h"

#include <math.h>
#include <stdio.h>

#include "model/rows.h"

/* ---- Single ops ---- */

puna_value puna_embed(puna_builder *b, puna_embed_op embed) {
    if (!puna_builder_ok(b)) return 0;
    return puna_emit(b, (puna_op){.kind = PUNA_OP_EMBED, .embed = embed}, embed.table->cols);
}

puna_value puna_matmul(puna_builder *b, puna_value in, puna_norm norm, puna_matmul_op op, puna_value residual) {
    if (!puna_builder_ok(b)) return 0;
    size_t width = 0;
    for (int i = 0; i < (op.gated ? 1 : op.n_parts) && op.parts[i].weight; i++) width += op.parts[i].weight->rows;
    return puna_emit(b, (puna_op){.kind = PUNA_OP_MATMUL, .in = in, .residual = residual, .norm = norm, .matmul = op},
                     width);
}

puna_value puna_project(puna_builder *b, puna_value in, puna_linear linear, puna_value residual) {
    return puna_matmul(b, in, PUNA_NO_NORM, puna_one_part(linear), residual);
}

puna_value puna_normed(puna_builder *b, puna_value in, puna_norm norm, puna_value residual) {
    return puna_emit(b, (puna_op){.kind = PUNA_OP_NORM, .in = in, .residual = residual, .norm = norm},
                     puna_width(b, in));
}

puna_value puna_norm_columns(puna_builder *b, puna_value in, puna_norm norm, puna_norm_op columns) {
    return puna_emit(b, (puna_op){.kind = PUNA_OP_NORM, .in = in, .norm = norm, .columns = columns}, puna_width(b, in));
}

puna_value puna_elementwise(puna_builder *b, puna_elementwise_args args) {
    const puna_op op = {.kind = PUNA_OP_ELEMENTWISE,
                        .in = args.in,
                        .second = args.second,
                        .residual = args.residual,
                        .elementwise = args.op};
    return puna_emit(b, op, args.width ? (size_t)args.width : puna_width(b, args.in));
}

puna_value puna_scaled(puna_builder *b, puna_value in, float scale, puna_value residual) {
    if (scale == 1 && !residual) return in;
    return puna_elementwise(b, (puna_elementwise_args){.in = in, .residual = residual, .op = {.scale = scale}});
}

puna_value puna_after_mixing(puna_builder *b, puna_value mixed) {
    return b->layer == b->hp->n_layer - 1 && !b->keeps_rows ? puna_output_rows(b, mixed) : mixed;
}

static bool is_same_shape(const puna_cache_group *a, const puna_cache_group *b) {
    return a->kv_heads == b->kv_heads && a->head_size == b->head_size && a->window == b->window &&
           a->window_kind == b->window_kind && a->latent == b->latent && a->stride == b->stride &&
           a->state_floats == b->state_floats;
}

puna_cache_layer puna_add_cache_layer(puna_builder *b, puna_cache_group shape) {
    puna_graph *graph = b->graph;
    shape.layers = 0;
    if (!shape.window) shape.window_kind = PUNA_WINDOW_SLIDING;
    int g = 0;
    while (g < graph->n_groups && !is_same_shape(&graph->groups[g], &shape)) g++;
    if (g == PUNA_MAX_CACHE_GROUPS) {
        puna_builder_fail(b, PUNA_ERR_LIMIT, "a model with more than %d kinds of cached layer" PUNA_NOT_IMPLEMENTED,
                          PUNA_MAX_CACHE_GROUPS);
        return (puna_cache_layer){0};
    }
    if (g == graph->n_groups) graph->groups[graph->n_groups++] = shape;
    /* An encoder sees a whole input in one step, so a layer's keys are done with before the next layer stores its own.
     */
    if (!b->hp->is_causal) graph->groups[g].layers = 0;
    return (puna_cache_layer){g, graph->groups[g].layers++};
}

puna_value puna_end_branch(puna_builder *b, puna_value in, puna_linear out, puna_norm post_norm, puna_value residual) {
    const float scale = b->hp->residual_scale;
    const puna_value fused = scale == 1 ? residual : 0;
    const puna_value branch = post_norm.kind ? puna_normed(b, puna_project(b, in, out, 0), post_norm, fused)
                                             : puna_project(b, in, out, fused);
    return scale == 1 ? branch : puna_scaled(b, branch, scale, residual);
}

/* ---- Attention ---- */

static void check_heads(puna_builder *b) {
    const puna_hparams *hp = b->hp;
    if (!hp->n_head || !hp->n_head_kv || hp->n_head % hp->n_head_kv)
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "%d attention heads cannot share %d key and value heads evenly" PUNA_DAMAGED, hp->n_head,
                          hp->n_head_kv);
    if (hp->head_dim < 2 || hp->head_dim % 2)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a head size of %d" PUNA_NOT_IMPLEMENTED, hp->head_dim);
    if (hp->value_dim != hp->head_dim)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a value_length other than the key_length" PUNA_NOT_IMPLEMENTED);
    if (2 * hp->rope.pairs > hp->head_dim)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "rope.dimension_count is above the head size" PUNA_DAMAGED);
}

puna_matmul_op puna_qkv(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    const int q_dim = hp->n_head * hp->head_dim, kv_dim = hp->n_head_kv * hp->head_dim;
    check_heads(s.b);
    if (puna_has(s, "attn_qkv")) return puna_one_part(puna_matrix(s, "attn_qkv", q_dim + 2 * kv_dim, hp->n_embd));
    puna_matmul_op qkv = {.n_parts = 3};
    qkv.parts[0] = puna_matrix(s, "attn_q", q_dim, hp->n_embd);
    qkv.parts[1] = puna_matrix(s, "attn_k", kv_dim, hp->n_embd);
    qkv.parts[2] = puna_matrix(s, "attn_v", kv_dim, hp->n_embd);
    return qkv;
}

puna_attention_args puna_attention_weights(puna_scope s, puna_norm norm) {
    const puna_hparams *hp = s.b->hp;
    puna_attention_args args = {.norm = norm, .qkv = puna_qkv(s)};
    args.out = puna_matrix(s, "attn_output", hp->n_embd, hp->n_head * hp->head_dim);
    return args;
}

puna_attention_args puna_head_normed_attention_weights(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    puna_attention_args args = puna_attention_weights(s, puna_norm_weights(s, "attn_norm", hp->n_embd));
    args.q_norm = puna_norm_weights(s, "attn_q_norm", hp->head_dim);
    args.k_norm = puna_norm_weights(s, "attn_k_norm", hp->head_dim);
    return args;
}

static puna_cache_layer cache_for(puna_builder *b, const puna_attention_args *args) {
    const puna_hparams *hp = b->hp;
    const puna_cache_group shape = {.kv_heads = hp->n_head_kv,
                                    .head_size = hp->head_dim,
                                    .window = hp->window,
                                    .window_kind = hp->window ? hp->window_kind : PUNA_WINDOW_SLIDING};
    if (args->queries_only) {
        if (!is_same_shape(&b->graph->groups[args->cache->group], &shape))
            puna_builder_fail(b, PUNA_ERR_FORMAT, "layer %d shares keys with no layer of its shape" PUNA_DAMAGED,
                              b->layer);
        return *args->cache;
    }
    const puna_cache_layer cache = puna_add_cache_layer(b, shape);
    if (args->cache) *args->cache = cache;
    return cache;
}

puna_value puna_attend(puna_builder *b, puna_value qkv, const puna_attention_args *args) {
    const puna_hparams *hp = b->hp;
    const size_t q_dim = (size_t)hp->n_head * (size_t)hp->head_dim;
    check_heads(b);
    const puna_rope_store_op store = {
        .cache = cache_for(b, args),
        .heads = hp->n_head,
        .q_norm = args->q_norm,
        .k_norm = args->k_norm,
        .rope = args->no_rope ? (puna_rope){0} : hp->rope,
        .queries_only = args->queries_only,
        .norm_last = args->norm_last,
        .growth = args->growth,
    };
    const puna_attention_op attend = {
        .cache = store.cache,
        .heads = hp->n_head,
        .scale = hp->attention_scale > 0 ? hp->attention_scale : (float)(1 / sqrt(hp->head_dim)),
        .soft_cap = hp->attention_cap,
        .sinks = args->sinks,
        .is_causal = args->is_causal,
    };
    const puna_value q = puna_emit(b, (puna_op){.kind = PUNA_OP_ROPE_STORE, .in = qkv, .rope_store = store}, q_dim);
    return puna_after_mixing(b,
                             puna_emit(b, (puna_op){.kind = PUNA_OP_ATTENTION, .in = q, .attention = attend}, q_dim));
}

puna_value puna_attention(puna_builder *b, puna_value x, const puna_attention_args *args) {
    const puna_value mixed = puna_attend(b, puna_matmul(b, x, args->norm, args->qkv, 0), args);
    return puna_end_branch(b, mixed, args->out, args->post_norm, x);
}

puna_value puna_width_normed_attention(puna_scope s, puna_value x, const puna_attention_args *args) {
    puna_builder *b = s.b;
    const int q_dim = b->hp->n_head * b->hp->head_dim, kv_dim = b->hp->n_head_kv * b->hp->head_dim;
    puna_value qkv = puna_matmul(b, x, args->norm, args->qkv, 0);
    qkv = puna_norm_columns(b, qkv, puna_norm_weights(s, "attn_q_norm", q_dim), (puna_norm_op){.count = q_dim});
    qkv = puna_norm_columns(b, qkv, puna_norm_weights(s, "attn_k_norm", kv_dim),
                            (puna_norm_op){.first = q_dim, .count = kv_dim});
    return puna_end_branch(b, puna_attend(b, qkv, args), args->out, args->post_norm, x);
}

/* ---- Feed-forward ---- */

static puna_linear suffixed_matrix(puna_scope s, const char *stem, const char *suffix, int rows, int cols) {
    puna_key name;
    snprintf(name.text, sizeof name.text, "%s%s", stem, suffix);
    return puna_matrix(s, name.text, rows, cols);
}

puna_ffn_args puna_ffn_weights(puna_scope s, puna_norm norm, const char *suffix, int inner) {
    const int dim = s.b->hp->n_embd;
    puna_ffn_args args = {.norm = norm, .act = PUNA_ACT_SILU};
    args.gate = suffixed_matrix(s, "ffn_gate", suffix, inner, dim);
    args.up = suffixed_matrix(s, "ffn_up", suffix, inner, dim);
    args.down = suffixed_matrix(s, "ffn_down", suffix, dim, inner);
    return args;
}

puna_ffn_args puna_fused_ffn_weights(puna_scope s, puna_norm norm) {
    const int dim = s.b->hp->n_embd, inner = s.b->hp->n_ff;
    const puna_linear both = puna_matrix(s, "ffn_up", 2 * inner, dim);
    return (puna_ffn_args){
        .norm = norm,
        .gate = puna_linear_rows(s.b, both, (puna_row_pick){.rows = inner}),
        .up = puna_linear_rows(s.b, both, (puna_row_pick){.first = inner, .rows = inner}),
        .down = puna_matrix(s, "ffn_down", dim, inner),
        .act = PUNA_ACT_SILU,
    };
}

puna_value puna_ffn_inner(puna_builder *b, puna_value in, const puna_ffn_args *args) {
    const puna_matmul_op gated = {.parts = {args->gate, args->up}, .n_parts = 2, .gated = true, .act = args->act};
    const puna_matmul_op plain = {.parts = {args->up}, .n_parts = 1, .act = args->act};
    return puna_matmul(b, in, args->norm, args->gate.weight ? gated : plain, 0);
}

puna_value puna_ffn(puna_builder *b, puna_value x, const puna_ffn_args *args) {
    return puna_end_branch(b, puna_ffn_inner(b, x, args), args->down, args->post_norm, x);
}

puna_value puna_swiglu_ffn(puna_scope s, puna_value x) {
    const puna_hparams *hp = s.b->hp;
    const puna_ffn_args ffn = puna_ffn_weights(s, puna_norm_weights(s, "ffn_norm", hp->n_embd), "", hp->n_ff);
    return puna_ffn(s.b, x, &ffn);
}

/* ---- After the layers ---- */

void puna_logits(puna_scope s, puna_value x, puna_norm norm) {
    puna_builder *b = s.b;
    const puna_hparams *hp = b->hp;
    b->graph->hidden = puna_normed(b, x, norm, 0);
    const puna_linear output = puna_has(s, "output") ? puna_output_matrix(s, "output", hp->n_vocab, hp->n_embd)
                                                     : (puna_linear){.weight = b->token_table};
    if (b->embeds) return;
    const puna_value raw = puna_project(b, puna_output_rows(b, b->graph->hidden), output, 0);
    if (hp->logit_cap > 0) {
        const puna_elementwise_op cap = {
            .in_scale = hp->logit_scale / hp->logit_cap, .act = PUNA_ACT_TANH, .scale = hp->logit_cap};
        b->graph->logits = puna_elementwise(b, (puna_elementwise_args){.in = raw, .op = cap});
    } else {
        b->graph->logits = puna_scaled(b, raw, hp->logit_scale, 0);
    }
    puna_emit(b, (puna_op){.kind = PUNA_OP_CANDIDATES, .in = b->graph->logits}, 0);
}
