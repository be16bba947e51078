/* DeepSeek V4. The residual is several streams, which each block mixes anew. All heads share one vector as key and
 * value, within a short window; further back they see it pooled over a stride of tokens. The first layers take their
 * experts from a table by token. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

/* Layers of the short stride overlap their pools, and have an indexer. */
enum { SHORT_STRIDE = 4, LONG_STRIDE = 128 };

typedef struct {
    int q_rank, out_groups, out_rank, hashed_layers;
    int index_heads, index_dim, index_count;
    puna_stream_weights_op streams;
    puna_rope plain_rope, pooled_rope;
} deepseek4;

static void deepseek4_read(puna_builder *b, puna_hparams *hp) {
    deepseek4 *own = hp->own;
    const int rotated = PUNA_MAX(2 * hp->rope.pairs, 1);
    own->q_rank = puna_key_int(b, "attention.q_lora_rank", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    own->out_groups = puna_key_int(b, "attention.output_group_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    own->out_rank = puna_key_int(b, "attention.output_lora_rank", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH / own->out_groups);
    own->hashed_layers = puna_key_int(b, "hash_layer_count", PUNA_REQUIRED, 0, PUNA_MAX_LAYERS);
    own->index_heads = puna_key_int(b, "attention.indexer.head_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    own->index_dim = puna_key_int(b, "attention.indexer.key_length", PUNA_REQUIRED, rotated, PUNA_MAX_HEAD_SIZE);
    own->index_count = puna_key_int(b, "attention.indexer.top_k", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    own->streams.streams = puna_key_int(b, "hyper_connection.count", PUNA_REQUIRED, 1, PUNA_MAX_STREAMS);
    own->streams.rounds = puna_key_int(b, "hyper_connection.sinkhorn_iterations", PUNA_REQUIRED, 1, 1000);
    own->streams.eps = (float)puna_key_float(b, "hyper_connection.epsilon", PUNA_REQUIRED, 0, 1);
    if (!hp->window || hp->head_dim % 16 || hp->head_dim < rotated || hp->n_head % own->out_groups)
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "the window, head size and output groups do not fit together" PUNA_DAMAGED);

    const double base = puna_key_float(b, "attention.compress_rope_freq_base", PUNA_REQUIRED, 1.001, 1e30);
    own->pooled_rope = puna_rope_scaled(b, &(puna_family){0}, base, hp->rope.pairs);
    own->pooled_rope.magnitude = 1;
    puna_rope_unscale_windowed(b, hp, 0);
    own->plain_rope = hp->windowed.rope;
}

/* A list may go on past the layers. */
static double layer_number(puna_scope s, const char *name) {
    const puna_metadata_entry *entry = puna_key_find(s.b, name);
    const size_t index = entry && entry->is_array ? (size_t)s.layer : 0;
    const double value = entry && index < entry->count ? puna_metadata_number(entry, index) : NAN;
    if (value >= 0 && value <= PUNA_MOST_FACTOR) return value;
    puna_builder_fail(s.b, PUNA_ERR_FORMAT, "the key '%s' has no number for layer %d" PUNA_DAMAGED,
                      puna_arch_key(s.b, name).text, s.layer);
    return 0;
}

static puna_key joined(const char *prefix, const char *suffix) {
    puna_key name;
    snprintf(name.text, sizeof name.text, "%s%s", prefix, suffix);
    return name;
}

/* ---- Streams ---- */

static puna_value mix(puna_builder *b, puna_value in, puna_value weights, puna_mix_streams_op op, puna_value residual) {
    return puna_emit(
        b, (puna_op){.kind = PUNA_OP_MIX_STREAMS, .in = in, .second = weights, .residual = residual, .mix_streams = op},
        (size_t)op.out_streams * (size_t)b->hp->n_embd);
}

/* With one part, only the weights that collapse the streams; with three, those of a block's way out too. */
static puna_value weigh_streams(puna_scope s, const char *stem, int parts, puna_value x) {
    puna_stream_weights_op op = ((deepseek4 *)s.b->hp->own)->streams;
    const int n = op.streams, width = parts == 1 ? n : (2 + n) * n, all = n * s.b->hp->n_embd;
    const puna_linear weights = {puna_float_matrix(s, joined(stem, "_fn").text, width, all)};
    const float *by_part = puna_vector(s, joined(stem, "_scale").text, parts);
    float *scales = puna_new_vector(s.b, width);
    for (int i = 0; scales && i < width; i++) scales[i] = by_part[PUNA_MIN(i / n, 2)];
    op.scales = scales;
    op.bias = puna_vector(s, joined(stem, "_base").text, width);
    const puna_value raw = puna_matmul(s.b, x, puna_uniform_norm(s.b, 1, all), puna_one_part(weights), 0);
    return puna_emit(s.b, (puna_op){.kind = PUNA_OP_STREAM_WEIGHTS, .in = raw, .stream_weights = op}, (size_t)width);
}

static puna_value through_streams(puna_scope s, const char *stem, puna_value (*block)(puna_scope, puna_value),
                                  puna_value x) {
    const int n = ((deepseek4 *)s.b->hp->own)->streams.streams;
    const puna_value weights = weigh_streams(s, stem, 3, x);
    const puna_value result = block(s, mix(s.b, x, weights, (puna_mix_streams_op){n, 1, 0}, 0));
    const puna_value kept = mix(s.b, x, weights, (puna_mix_streams_op){n, n, 2 * n}, 0);
    return mix(s.b, result, weights, (puna_mix_streams_op){1, n, n}, kept);
}

/* ---- Attention ---- */

typedef struct {
    puna_scope s;
    puna_value x, low;
    puna_norm norm, low_norm;
    puna_rope rope;
    int stride;
} attention_inputs;

/* A ROPE_STORE op into a new layer of entries, without its queries. */
static puna_op store_entries(const attention_inputs *a, puna_value keys, puna_norm norm, int stride, int window) {
    const int size = (int)puna_width(a->s.b, keys);
    const puna_cache_group shape = {
        .kv_heads = 1, .head_size = size, .window = window, .latent = size, .stride = stride};
    puna_op op = {.kind = PUNA_OP_ROPE_STORE,
                  .in = keys,
                  .second = keys,
                  .rope_store = {.cache = puna_add_cache_layer(a->s.b, shape), .k_norm = norm, .rope = a->rope}};
    op.rope_store.rope.first = size - 2 * a->rope.pairs;
    return op;
}

static puna_op store_pooled(const attention_inputs *a, const char *stem, int size) {
    puna_builder *b = a->s.b;
    const int width = a->stride == SHORT_STRIDE ? 2 * size : size;
    puna_matmul_op both = {.n_parts = 2};
    both.parts[0] = puna_matrix(a->s, joined(stem, "_kv").text, width, b->hp->n_embd);
    both.parts[1] = puna_matrix(a->s, joined(stem, "_gate").text, width, b->hp->n_embd);
    puna_op pool = {.kind = PUNA_OP_COMPRESS,
                    .in = puna_matmul(b, a->x, a->norm, both, 0),
                    .compress = {.stride = a->stride, .overlap = width > size}};
    pool.compress.cache = puna_add_cache_layer(b, (puna_cache_group){.state_floats = 3 * (size_t)width});
    pool.compress.bias = puna_table(a->s, joined(stem, "_ape").text, "weight", a->stride, width);
    const puna_value pooled = puna_emit(b, pool, (size_t)size);
    return store_entries(a, pooled, puna_norm_weights(a->s, joined(stem, "_norm").text, size), a->stride, 0);
}

/* Adds queries to a store, and gives them rotated. */
static puna_value with_queries(const attention_inputs *a, puna_op store, const char *stem, int heads) {
    puna_builder *b = a->s.b;
    const int width = heads * (int)puna_width(b, store.second);
    store.in = puna_matmul(b, a->low, a->low_norm,
                           puna_one_part(puna_matrix(a->s, stem, width, (int)puna_width(b, a->low))), 0);
    store.rope_store.heads = heads;
    return puna_emit(b, store, (size_t)width);
}

static puna_value pick_entries(const attention_inputs *a, const deepseek4 *own) {
    puna_builder *b = a->s.b;
    const puna_op store = store_pooled(a, "indexer_compressor", own->index_dim);
    puna_op index = {.kind = PUNA_OP_INDEX,
                     .in = with_queries(a, store, "indexer.attn_q_b", own->index_heads),
                     .index = {store.rope_store.cache, own->index_heads}};
    const puna_linear weights = {puna_float_matrix(a->s, "indexer.proj", own->index_heads, b->hp->n_embd)};
    index.second = puna_matmul(b, a->x, a->norm, puna_one_part(weights), 0);
    return puna_emit(b, index, (size_t)own->index_count);
}

/* Values were rotated along with keys, so the result is turned back by the query's position. */
static puna_value turn_back(puna_builder *b, puna_value mixed, puna_rope_store_op like) {
    float *backwards = puna_new_vector(b, like.rope.pairs);
    for (int i = 0; backwards && i < like.rope.pairs; i++) backwards[i] = -like.rope.frequencies[i];
    like.rope.frequencies = backwards;
    const puna_rope_store_op op = {
        .cache = like.cache, .heads = b->hp->n_head, .rope = like.rope, .queries_only = true};
    return puna_emit(b, (puna_op){.kind = PUNA_OP_ROPE_STORE, .in = mixed, .rope_store = op}, puna_width(b, mixed));
}

static puna_value attention(puna_scope s, puna_value x) {
    puna_builder *b = s.b;
    const puna_hparams *hp = b->hp;
    const deepseek4 *own = hp->own;
    const int dim = hp->n_embd, size = hp->head_dim, grouped = own->out_groups * own->out_rank;
    attention_inputs a = {.s = s,
                          .x = x,
                          .norm = puna_norm_weights(s, "attn_norm", dim),
                          .stride = (int)layer_number(s, "attention.compress_ratios")};
    if (a.stride > LONG_STRIDE || (a.stride && LONG_STRIDE % a.stride))
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a compression ratio of %d" PUNA_NOT_IMPLEMENTED, a.stride);
    if (!hp->n_head || hp->n_head % own->out_groups)
        puna_builder_fail(b, PUNA_ERR_FORMAT, "layer %d has %d heads" PUNA_DAMAGED, s.layer, hp->n_head);
    a.rope = a.stride ? own->pooled_rope : own->plain_rope;
    a.low = puna_matmul(b, x, a.norm, puna_one_part(puna_matrix(s, "attn_q_a", own->q_rank, dim)), 0);
    a.low_norm = puna_norm_weights(s, "attn_q_a_norm", own->q_rank);

    const puna_value keys = puna_matmul(b, x, a.norm, puna_one_part(puna_matrix(s, "attn_kv", size, dim)), 0);
    puna_op near = store_entries(&a, keys, puna_norm_weights(s, "attn_kv_a_norm", size), 1, hp->window);
    near.rope_store.q_norm = puna_uniform_norm(b, 1, size);
    puna_op attend = {.kind = PUNA_OP_SPARSE_ATTENTION,
                      .in = with_queries(&a, near, "attn_q_b", hp->n_head),
                      .sparse = {{near.rope_store.cache}, 1, hp->n_head, (float)(1 / sqrt(size))}};
    attend.sparse.sinks = puna_vector(s, "attn_sinks", hp->n_head);
    if (a.stride) {
        const puna_op far = store_pooled(&a, "attn_compressor", size);
        puna_emit(b, far, 0);
        attend.sparse.caches[attend.sparse.n_caches++] = far.rope_store.cache;
    }
    if (a.stride == SHORT_STRIDE) attend.second = pick_entries(&a, own);
    const puna_value mixed = turn_back(b, puna_emit(b, attend, puna_width(b, attend.in)), near.rope_store);

    puna_op by_group = {.kind = PUNA_OP_HEAD_MATMUL, .in = puna_after_mixing(b, mixed)};
    by_group.head_matmul.weights =
        puna_matrices(s, "attn_output_a", own->out_groups, own->out_rank, hp->n_head / own->out_groups * size);
    const puna_value low = puna_emit(b, by_group, (size_t)grouped);
    return puna_project(b, low, puna_matrix(s, "attn_output_b", dim, grouped), 0);
}

/* ---- Experts ---- */

static puna_status read_ids(const puna_tensor *table, puna_slice slice, void *into, puna_error *err) {
    (void)err;
    for (size_t r = 0; r < slice.rows; r++)
        memcpy((float *)into + r * slice.cols,
               (const float *)table->origin + (slice.first_row + r) * table->cols + slice.first_col,
               slice.cols * sizeof(float));
    return PUNA_OK;
}

static puna_value experts_by_token(puna_scope s) {
    const puna_hparams *hp = s.b->hp;
    const size_t used = (size_t)hp->route.used;
    const float *ids = puna_table(s, "ffn_gate_tid2eid", "weight", hp->n_vocab, hp->route.used);
    for (size_t i = 0; ids && i < (size_t)hp->n_vocab * used; i++) {
        bool valid = ids[i] >= 0 && ids[i] < (float)hp->n_expert && ids[i] == floorf(ids[i]);
        for (size_t earlier = i - i % used; earlier < i; earlier++) valid = valid && ids[earlier] != ids[i];
        if (!valid)
            puna_builder_fail(s.b, PUNA_ERR_FORMAT,
                              "layer %d gives token %zu an expert twice, or one that it lacks" PUNA_DAMAGED, s.layer,
                              i / used);
    }
    puna_tensor *table = puna_new(s.b, sizeof *table);
    if (table)
        *table = (puna_tensor){.name = "ffn_gate_tid2eid",
                               .type = PUNA_F32,
                               .cols = used,
                               .rows = (size_t)hp->n_vocab,
                               .count = 1,
                               .read = read_ids,
                               .origin = ids};
    return puna_embed(s.b, (puna_embed_op){.table = table});
}

static puna_value experts(puna_scope s, puna_value x) {
    puna_builder *b = s.b;
    puna_experts_args args = puna_expert_weights(s, puna_norm_weights(s, "ffn_norm", b->hp->n_embd));
    args.experts.limit = (float)layer_number(s, "swiglu_clamp_exp");
    puna_matmul_op gated = {
        .parts = {args.shared.gate, args.shared.up}, .n_parts = 2, .gated = true, .act = PUNA_ACT_SILU};
    gated.limit =
        puna_key_find(b, "swiglu_clamp_shexp") ? (float)layer_number(s, "swiglu_clamp_shexp") : args.experts.limit;
    const puna_value shared =
        args.shared.up.weight ? puna_project(b, puna_matmul(b, x, args.norm, gated, 0), args.shared.down, 0) : 0;

    puna_op route = {.kind = PUNA_OP_ROUTE, .in = x, .norm = args.norm, .route = args.route};
    if (s.layer < ((deepseek4 *)b->hp->own)->hashed_layers) route.second = experts_by_token(s);
    return puna_run_experts(b, x, args.norm, puna_emit(b, route, 2 * (size_t)args.route.used), &args.experts, shared);
}

static puna_value deepseek4_begin(puna_scope s, puna_embed_op embed) {
    return mix(s.b, puna_embed(s.b, embed), 0, (puna_mix_streams_op){1, ((deepseek4 *)s.b->hp->own)->streams.streams},
               0);
}

static puna_value deepseek4_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    (void)hp;
    return through_streams(s, "hc_ffn", experts, through_streams(s, "hc_attn", attention, x));
}

static void deepseek4_end(puna_scope s, puna_value x) {
    const puna_mix_streams_op collapse = {((deepseek4 *)s.b->hp->own)->streams.streams, 1};
    const puna_value collapsed = mix(s.b, x, weigh_streams(s, "output_hc", 1, x), collapse, 0);
    puna_logits(s, collapsed, puna_norm_weights(s, "output_norm", s.b->hp->n_embd));
}

/* ---- Hugging Face folders ---- */

static int stride_of(puna_config c, const json_t *type) {
    const puna_str name = puna_json_str(type);
    const puna_config rates = {c.b, puna_config_get(c, "compress_rates")};
    if (json_is_integer(type)) return (int)PUNA_MIN(json_integer_value(type), INT32_MAX);
    if (puna_str_is(name, "compressed_sparse_attention"))
        return puna_config_int(rates, name.data, SHORT_STRIDE, SHORT_STRIDE, SHORT_STRIDE);
    if (puna_str_is(name, "heavily_compressed_attention"))
        return puna_config_int(rates, name.data, LONG_STRIDE, SHORT_STRIDE + 1, LONG_STRIDE);
    if (!puna_str_is(name, "sliding_attention"))
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'layer_types' or 'compress_ratios' must give each layer's kind");
    return 0;
}

static void configure_layers(puna_config c) {
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
    const json_t *types = puna_config_get(c, puna_config_either(c, "layer_types", "compress_ratios"));
    int strides[PUNA_MAX_LAYERS] = {0};
    for (int i = 0; i < layers; i++) strides[i] = stride_of(c, json_array_get(types, (size_t)i));
    puna_set_ints(c.b, "attention.compress_ratios", strides, layers);

    const json_t *routers = puna_config_get(c, "mlp_layer_types");
    int hashed = routers ? 0 : puna_config_int(c, "num_hash_layers", 3, 0, PUNA_MAX_LAYERS);
    while (puna_str_is(puna_json_str(json_array_get(routers, (size_t)hashed)), "hash_moe")) hashed++;
    puna_set_int(c.b, "hash_layer_count", hashed);
}

/* Leaves the config with the pooled layers' scaling on the other layers' base, as GGUF has it. */
static void flatten_rope(puna_config c) {
    const puna_config both = {c.b, puna_config_get(c, "rope_parameters")};
    const puna_config plain = {c.b, puna_config_get(both, "main")}, pooled = {c.b, puna_config_get(both, "compress")};
    const bool nested = json_is_object(plain.json) && json_is_object(pooled.json);
    puna_config_factor(nested ? pooled : c, nested ? "rope_theta" : "compress_rope_theta",
                       "attention.compress_rope_freq_base", 160000);
    if (nested) {
        puna_config_put(pooled, "rope_theta", json_real(puna_config_float(plain, "rope_theta", 10000, 1, 1e30)));
        puna_config_put(c, "rope_parameters", json_incref(pooled.json));
    }
    const puna_config rope = puna_config_rope_parameters(c);
    if (puna_config_float(rope, "attention_factor", 1, 0, PUNA_MOST_FACTOR) != 1)
        puna_config_refuse(rope, "attention_factor");
    puna_config_drop(rope, "attention_factor");
}

static void deepseek4_configure(puna_config c) {
    const double head_dim = puna_config_int(c, "head_dim", 512, 1, PUNA_MAX_HEAD_SIZE);
    const double rotated = puna_config_float(c, "qk_rope_head_dim", head_dim / 8, 2, head_dim);
    flatten_rope(c);
    puna_config_decoder(
        c, &(puna_decoder_defaults){
               .context = 1 << 20, .head_dim = 512, .rope.partial = rotated / head_dim, .own_layer_types = true});
    configure_layers(c);
    puna_config_size(c, "sliding_window", "attention.sliding_window", 128, INT32_MAX);
    puna_config_size(c, "q_lora_rank", "attention.q_lora_rank", 1024, PUNA_MAX_WIDTH);
    puna_config_size(c, "o_groups", "attention.output_group_count", 8, PUNA_MAX_HEADS);
    puna_config_size(c, "o_lora_rank", "attention.output_lora_rank", 1024, PUNA_MAX_WIDTH);
    puna_config_size(c, "index_n_heads", "attention.indexer.head_count", 64, PUNA_MAX_HEADS);
    puna_config_size(c, "index_head_dim", "attention.indexer.key_length", 128, PUNA_MAX_HEAD_SIZE);
    puna_config_size(c, "index_topk", "attention.indexer.top_k", 512, PUNA_MAX_WIDTH);
    puna_config_size(c, "hc_mult", "hyper_connection.count", 4, PUNA_MAX_STREAMS);
    puna_config_size(c, "hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", 20, 1000);
    puna_set_float(c.b, "hyper_connection.epsilon", puna_config_float(c, "hc_eps", 1e-6, 0, 1));

    puna_config_experts(c);
    if (!puna_str_is(puna_config_string(c, "scoring_func", "sqrtsoftplus"), "sqrtsoftplus"))
        puna_config_refuse(c, "scoring_func");
    puna_set_int(c.b, "expert_gating_func", PUNA_GATING_ROOT_SOFTPLUS);
    puna_set_int(c.b, "expert_shared_count", 1);
    puna_set_bool(c.b, "expert_weights_norm", true);
    puna_config_factor(c, "routed_scaling_factor", "expert_weights_scale", 1.5);
    puna_config_factor(c, "swiglu_limit", "swiglu_clamp_exp", 10);
}

static const puna_recipe recipes[] = {
    {"token_embd", "model.embed", 0},
    {"output", "model.head", 0},
    {"output_norm", "model.norm", 0},
    {"output_hc_fn", "model.hc_head_fn", 0},
    {"output_hc_base", "model.hc_head_base", 0},
    {"output_hc_scale", "model.hc_head_scale", 0},
    {"output_hc_fn", "model.hc_head.hc_fn", 0},
    {"output_hc_base", "model.hc_head.hc_base", 0},
    {"output_hc_scale", "model.hc_head.hc_scale", 0},
    {"hc_attn_fn", "model.layers.#.hc_attn_fn", 0},
    {"hc_attn_base", "model.layers.#.hc_attn_base", 0},
    {"hc_attn_scale", "model.layers.#.hc_attn_scale", 0},
    {"hc_ffn_fn", "model.layers.#.hc_ffn_fn", 0},
    {"hc_ffn_base", "model.layers.#.hc_ffn_base", 0},
    {"hc_ffn_scale", "model.layers.#.hc_ffn_scale", 0},
    {"attn_norm", "model.layers.#.attn_norm", 0},
    {"attn_sinks", "model.layers.#.attn.attn_sink", 0},
    {"attn_q_a", "model.layers.#.attn.wq_a", 0},
    {"attn_q_a_norm", "model.layers.#.attn.q_norm", 0},
    {"attn_q_b", "model.layers.#.attn.wq_b", 0},
    {"attn_kv", "model.layers.#.attn.wkv", 0},
    {"attn_kv_a_norm", "model.layers.#.attn.kv_norm", 0},
    {"attn_kv_a_norm", "model.layers.#.attn.norm", 0},
    {"attn_output_a", "model.layers.#.attn.wo_a", 0},
    {"attn_output_b", "model.layers.#.attn.wo_b", 0},
    {"attn_compressor_kv", "model.layers.#.attn.compressor.wkv", 0},
    {"attn_compressor_gate", "model.layers.#.attn.compressor.wgate", 0},
    {"attn_compressor_ape", "model.layers.#.attn.compressor.ape", 0},
    {"attn_compressor_norm", "model.layers.#.attn.compressor.norm", 0},
    {"indexer_compressor_kv", "model.layers.#.attn.indexer.compressor.wkv", 0},
    {"indexer_compressor_gate", "model.layers.#.attn.indexer.compressor.wgate", 0},
    {"indexer_compressor_ape", "model.layers.#.attn.indexer.compressor.ape", 0},
    {"indexer_compressor_norm", "model.layers.#.attn.indexer.compressor.norm", 0},
    {"indexer.attn_q_b", "model.layers.#.attn.indexer.wq_b", 0},
    {"indexer.proj", "model.layers.#.attn.indexer.weights_proj", 0},
    {"ffn_norm", "model.layers.#.ffn_norm", 0},
    {"ffn_gate_inp", "model.layers.#.ffn.gate.weight", 0}, /* its bias only selects */
    {"exp_probs_b", "model.layers.#.ffn.gate", 0},
    {"ffn_gate_tid2eid", "model.layers.#.ffn.gate.tid2eid", 0},
    {"ffn_gate_exps", "model.layers.#.ffn.experts.*.w1", 0},
    {"ffn_up_exps", "model.layers.#.ffn.experts.*.w3", 0},
    {"ffn_down_exps", "model.layers.#.ffn.experts.*.w2", 0},
    {"ffn_gate_shexp", "model.layers.#.ffn.shared_experts.w1", 0},
    {"ffn_up_shexp", "model.layers.#.ffn.shared_experts.w3", 0},
    {"ffn_down_shexp", "model.layers.#.ffn.shared_experts.w2", 0},
    {0},
};

const puna_family puna_family_deepseek4 = {
    .arch = "deepseek4",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_ALWAYS,
    .own_size = sizeof(deepseek4),
    .read = deepseek4_read,
    .begin = deepseek4_begin,
    .layer = deepseek4_layer,
    .end = deepseek4_end,
    .model_types = {"deepseek_v4"},
    .configure = deepseek4_configure,
    .recipes = {recipes, puna_decoder_recipes},
};
