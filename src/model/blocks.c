#include "model/blocks.h"

static puna_value matmul(puna_builder *b, puna_op op) {
    if (!puna_builder_ok(b)) return 0;
    size_t width = 0;
    for (int i = 0; i < (op.matmul.gated ? 1 : op.matmul.n_parts); i++) width += op.matmul.parts[i].weight->rows;
    op.kind = PUNA_OP_MATMUL;
    return puna_emit(b, op, width);
}

static puna_value project(puna_builder *b, puna_value in, puna_linear linear, puna_value residual) {
    return matmul(b, (puna_op){.in = in, .residual = residual, .matmul = {.parts = {linear}, .n_parts = 1}});
}

static puna_value select_rows(puna_builder *b, puna_value in, size_t width) {
    return puna_emit(b, (puna_op){.kind = PUNA_OP_SELECT_ROWS, .in = in}, width);
}

/* Layers of the same shape and window share a group. */
static puna_cache_layer add_cache_layer(puna_builder *b, puna_cache_group shape) {
    puna_graph *graph = b->graph;
    int g = 0;
    while (g < graph->n_groups &&
           (graph->groups[g].kv_heads != shape.kv_heads || graph->groups[g].head_size != shape.head_size ||
            graph->groups[g].window != shape.window))
        g++;
    if (g == PUNA_MAX_CACHE_GROUPS) {
        puna_builder_fail(b, PUNA_ERR_LIMIT, "there are more than %d kinds of attention layer", PUNA_MAX_CACHE_GROUPS);
        return (puna_cache_layer){0};
    }
    if (g == graph->n_groups) graph->groups[graph->n_groups++] = shape;
    return (puna_cache_layer){g, graph->groups[g].layers++};
}

puna_matmul_op puna_qkv(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    const int q_dim = hp->n_head * hp->head_dim, kv_dim = hp->n_head_kv * hp->head_dim;
    if (puna_has(s, "attn_qkv"))
        return (puna_matmul_op){.parts = {puna_matrix(s, "attn_qkv", q_dim + 2 * kv_dim, hp->n_embd)}, .n_parts = 1};
    return (puna_matmul_op){.parts = {puna_matrix(s, "attn_q", q_dim, hp->n_embd),
                                      puna_matrix(s, "attn_k", kv_dim, hp->n_embd),
                                      puna_matrix(s, "attn_v", kv_dim, hp->n_embd)},
                            .n_parts = 3};
}

puna_value puna_attention(puna_builder *b, puna_value x, const puna_attention_args *args) {
    const puna_hparams *hp = b->hp;
    const size_t q_dim = (size_t)hp->n_head * (size_t)hp->head_dim;
    const puna_cache_layer cache = add_cache_layer(b, (puna_cache_group){.kv_heads = hp->n_head_kv,
                                                                         .head_size = hp->head_dim,
                                                                         .window = puna_layer_window(hp, b->layer)});
    puna_rope_store_op store = {
        .cache = cache, .heads = hp->n_head, .q_norm = args->q_norm, .k_norm = args->k_norm, .rope = hp->rope};
    store.rope.pairing = args->rope;
    const puna_attention_op attend = {.cache = cache, .heads = hp->n_head, .scale = hp->attention_scale};

    const puna_value qkv = matmul(b, (puna_op){.in = x, .norm = args->norm, .matmul = args->qkv});
    const puna_value q = puna_emit(b, (puna_op){.kind = PUNA_OP_ROPE_STORE, .in = qkv, .rope_store = store}, q_dim);
    puna_value mixed = puna_emit(b, (puna_op){.kind = PUNA_OP_ATTENTION, .in = q, .attention = attend}, q_dim);
    if (b->layer == hp->n_layer - 1) {
        mixed = select_rows(b, mixed, q_dim);
        x = select_rows(b, x, (size_t)hp->n_embd);
    }
    return project(b, mixed, args->out, x);
}

puna_value puna_ffn(puna_builder *b, puna_value x, const puna_ffn_args *args) {
    const puna_matmul_op gated = {.parts = {args->gate, args->up}, .n_parts = 2, .gated = true, .act = args->act};
    const puna_matmul_op plain = {.parts = {args->up}, .n_parts = 1, .act = args->act};
    const puna_value inner =
        matmul(b, (puna_op){.in = x, .norm = args->norm, .matmul = args->gate.weight ? gated : plain});
    return project(b, inner, args->down, x);
}

puna_value puna_swiglu_ffn(puna_scope s, puna_value x) {
    const int dim = s.b->hp->n_embd, inner = s.b->hp->n_ff;
    const puna_ffn_args ffn = {
        .norm = puna_norm_weights(s, "ffn_norm", dim),
        .gate = puna_matrix(s, "ffn_gate", inner, dim),
        .up = puna_matrix(s, "ffn_up", inner, dim),
        .down = puna_matrix(s, "ffn_down", dim, inner),
        .act = PUNA_ACT_SILU,
    };
    return puna_ffn(s.b, x, &ffn);
}

puna_value puna_experts(puna_builder *b, puna_value x, const puna_experts_args *args) {
    const int used = b->hp->n_expert_used;
    const puna_op route = {
        .kind = PUNA_OP_ROUTE,
        .in = x,
        .norm = args->norm,
        .route = {.router = args->router, .used = used, .normalize = args->normalize},
    };
    const puna_op experts = {
        .kind = PUNA_OP_EXPERTS,
        .in = x,
        .residual = x,
        .routes = puna_emit(b, route, 2 * (size_t)used),
        .norm = args->norm,
        .experts = {.gate = args->gate, .up = args->up, .down = args->down, .used = used, .act = args->act},
    };
    return puna_emit(b, experts, (size_t)b->hp->n_embd);
}
