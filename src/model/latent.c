#include "model/latent.h"

#include <math.h>

#include "model/rows.h"

static const char log_multiplier_key[] = "rope.scaling.yarn_log_multiplier";

/* DeepSeek's YaRN sharpens whole scores, in place of the part that turns. */
static void sharpen_scores(puna_builder *b, puna_latent *latent) {
    const double strength = puna_key_float(b, log_multiplier_key, 0, 0, PUNA_MOST_FACTOR) / 0.1;
    if (strength == 0 || !puna_str_is(puna_key_string(b, "rope.scaling.type", ""), "yarn")) return;
    const double factor = puna_rope_factor(b), sharpness = puna_yarn_magnitude(factor, strength);
    latent->scale *= (float)(sharpness * sharpness);
    latent->rope.magnitude /= (float)puna_yarn_magnitude(factor, 1);
}

puna_latent puna_latent_read(puna_builder *b, const puna_hparams *hp) {
    puna_latent latent = {.q_rank = puna_key_int(b, "attention.q_lora_rank", 0, 0, PUNA_MAX_WIDTH), .rope = hp->rope};
    latent.rope_dim = puna_key_int(b, "rope.dimension_count", PUNA_REQUIRED, 2, PUNA_MAX_HEAD_SIZE / 2);
    latent.kv_rank = puna_key_int(b, "attention.kv_lora_rank", PUNA_REQUIRED, 1, PUNA_MAX_HEAD_SIZE - latent.rope_dim);
    if (latent.kv_rank % 16)
        puna_builder_fail(b, PUNA_ERR_UNSUPPORTED, "a kv_lora_rank of %d (not a multiple of 16)" PUNA_NOT_IMPLEMENTED,
                          latent.kv_rank);
    /* Files from before these two keys have the sizes in the usual ones. */
    const int key_dim = puna_key_int(b, "attention.key_length_mla", hp->head_dim, 1, PUNA_MAX_HEAD_SIZE);
    const int usual_value =
        puna_key_find(b, "attention.value_length") || !hp->n_head ? hp->value_dim : hp->n_embd / hp->n_head;
    latent.value_dim = puna_key_int(b, "attention.value_length_mla", usual_value, 1, PUNA_MAX_HEAD_SIZE);
    latent.plain_dim = key_dim - latent.rope_dim;
    if (latent.plain_dim < 1 || latent.value_dim < 1 || latent.value_dim > PUNA_MAX_HEAD_SIZE)
        puna_builder_fail(b, PUNA_ERR_FORMAT,
                          "keys of %d with %d rotated, and values of %d, make no latent attention" PUNA_DAMAGED,
                          key_dim, latent.rope_dim, latent.value_dim);
    latent.rope.first = latent.kv_rank;
    latent.scale = (float)(1 / sqrt(PUNA_MAX(key_dim, 1)));
    sharpen_scores(b, &latent);
    latent.growth.strength = (float)puna_key_float(b, "attention.temperature_scale", 0, 0, PUNA_MOST_FACTOR);
    if (latent.growth.strength != 0)
        latent.growth.span = puna_key_int(b, "attention.temperature_length", PUNA_REQUIRED, 1, INT32_MAX);
    return latent;
}

/* ---- The keys' matrices, where a file has them untransposed ---- */

/* Reads only the blocks that hold the wanted rows, which are the origin's columns. */
static puna_status read_transposed_matrix(const puna_tensor *tensor, size_t matrix, puna_slice wanted, uint8_t *into,
                                          puna_error *err) {
    const puna_tensor *origin = tensor->origin;
    const puna_type_info *from = puna_type_of(origin->type), *to = puna_type_of(tensor->type);
    const size_t skipped = wanted.first_row % from->block_weights;
    const puna_slice slice = {matrix * origin->rows + wanted.first_col, wanted.cols, wanted.first_row - skipped,
                              PUNA_ROUND_UP(skipped + wanted.rows, from->block_weights)};
    const size_t count = slice.rows * slice.cols;
    float *decoded = puna_malloc(2 * count + wanted.cols, sizeof *decoded);
    if (!decoded) return puna_fail_memory(err);
    float *blocks = decoded + count, *row = blocks + count;
    const puna_status status = origin->read(origin, slice, blocks, err);
    if (status == PUNA_OK) from->decode(decoded, blocks, count);
    for (size_t r = 0; status == PUNA_OK && r < wanted.rows; r++) {
        for (size_t c = 0; c < wanted.cols; c++) row[c] = decoded[c * slice.cols + skipped + r];
        to->encode(into + r * puna_row_bytes(to->type, wanted.cols), row, wanted.cols);
    }
    puna_free(decoded);
    return status;
}

static puna_status read_transposed(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    puna_slice part = slice;
    for (size_t done = 0; done < slice.rows; done += part.rows) {
        const size_t row = slice.first_row + done;
        part.first_row = row % tensor->rows;
        part.rows = PUNA_MIN(slice.rows - done, tensor->rows - part.first_row);
        PUNA_TRY(read_transposed_matrix(tensor, row / tensor->rows, part,
                                        (uint8_t *)into + done * puna_row_bytes(tensor->type, slice.cols), err));
    }
    return PUNA_OK;
}

/* Blocks cannot be turned without rounding them again, so they become F16. */
static const puna_tensor *transposed(puna_builder *b, const puna_tensor *origin) {
    puna_tensor *tensor = puna_new(b, sizeof *tensor);
    if (!tensor) return NULL;
    const puna_type type = puna_type_of(origin->type)->block_weights == 1 ? origin->type : PUNA_F16;
    *tensor = (puna_tensor){.name = origin->name,
                            .type = type,
                            .cols = origin->rows,
                            .rows = origin->cols,
                            .count = origin->count,
                            .read = read_transposed,
                            .origin = origin};
    return tensor;
}

const puna_tensor *puna_untransposed(const puna_tensor *tensor) {
    return tensor->read == read_transposed ? tensor->origin : NULL;
}

/* ---- The block ---- */

typedef struct {
    const puna_tensor *keys, *values;
} head_matrices;

static head_matrices claim_heads(puna_scope s, const puna_latent *latent) {
    const int heads = s.b->hp->n_head, period = latent->plain_dim + latent->value_dim;
    head_matrices matrices;
    if (puna_key_find(s.b, "attention.key_length_mla")) {
        matrices.keys = puna_matrices(s, "attn_k_b", heads, latent->kv_rank, latent->plain_dim);
        matrices.values = puna_matrices(s, "attn_v_b", heads, latent->value_dim, latent->kv_rank);
        puna_ignore(s.b, "attn_kv_b."); /* some files have both forms */
        return matrices;
    }
    const puna_tensor *both = puna_matrices(s, "attn_kv_b", 1, heads * period, latent->kv_rank);
    matrices.keys = transposed(s.b, puna_tensor_rows(s.b, both, (puna_row_pick){0, latent->plain_dim, period, true}));
    matrices.values = puna_tensor_rows(s.b, both, (puna_row_pick){latent->plain_dim, latent->value_dim, period, true});
    return matrices;
}

static puna_value multiply_heads(puna_builder *b, puna_value in, const puna_tensor *weights, int head_size) {
    return puna_emit(b, (puna_op){.kind = PUNA_OP_HEAD_MATMUL, .in = in, .head_matmul = {weights}},
                     (size_t)b->hp->n_head * (size_t)head_size);
}

puna_latent_queries puna_latent_begin(puna_scope s, const puna_latent *latent, puna_value x, puna_norm norm) {
    if (!s.b->hp->n_head)
        puna_builder_fail(s.b, PUNA_ERR_FORMAT, "layer %d has no attention heads" PUNA_DAMAGED, s.layer);
    if (!latent->q_rank || puna_has(s, "attn_q")) return (puna_latent_queries){x, norm};
    const puna_value low =
        puna_matmul(s.b, x, norm, puna_one_part(puna_matrix(s, "attn_q_a", latent->q_rank, s.b->hp->n_embd)), 0);
    return (puna_latent_queries){low, puna_norm_weights(s, "attn_q_a_norm", latent->q_rank)};
}

puna_value puna_latent_finish(puna_scope s, const puna_latent *latent, puna_value x, puna_norm norm,
                              puna_latent_queries queries, puna_value listed) {
    puna_builder *b = s.b;
    const int dim = b->hp->n_embd, heads = b->hp->n_head, cached = latent->kv_rank + latent->rope_dim;
    const puna_linear to_queries =
        puna_matrix(s, queries.value == x ? "attn_q" : "attn_q_b", heads * (latent->plain_dim + latent->rope_dim),
                    (int)puna_width(b, queries.value));
    const puna_linear to_latent = puna_matrix(s, "attn_kv_a_mqa", cached, dim);
    const head_matrices by_head = claim_heads(s, latent);
    const puna_cache_layer cache = puna_add_cache_layer(
        b, (puna_cache_group){.kv_heads = 1, .head_size = cached, .latent = latent->kv_rank, .stride = listed != 0});

    puna_op store = {.kind = PUNA_OP_ROPE_STORE,
                     .rope_store = {.cache = cache, .heads = heads, .rope = latent->rope, .growth = latent->growth}};
    store.rope_store.k_norm = puna_norm_weights(s, "attn_kv_a_norm", latent->kv_rank);
    store.second = puna_matmul(b, x, norm, puna_one_part(to_latent), 0);
    store.in = multiply_heads(b, puna_matmul(b, queries.value, queries.norm, puna_one_part(to_queries), 0),
                              by_head.keys, cached);

    const puna_value q = puna_emit(b, store, (size_t)heads * (size_t)cached);
    const puna_op dense = {.kind = PUNA_OP_ATTENTION, .in = q, .attention = {cache, heads, latent->scale}};
    const puna_op sparse = {
        .kind = PUNA_OP_SPARSE_ATTENTION, .in = q, .second = listed, .sparse = {{cache}, 1, heads, latent->scale}};
    const puna_value mixed =
        puna_after_mixing(b, puna_emit(b, listed ? sparse : dense, (size_t)heads * (size_t)latent->kv_rank));
    const puna_value values = multiply_heads(b, mixed, by_head.values, latent->value_dim);
    return puna_end_branch(b, values, puna_matrix(s, "attn_output", dim, heads * latent->value_dim), PUNA_NO_NORM, x);
}

puna_value puna_latent_attention(puna_scope s, const puna_latent *latent, puna_value x) {
    const puna_norm norm = puna_norm_weights(s, "attn_norm", s.b->hp->n_embd);
    return puna_latent_finish(s, latent, x, norm, puna_latent_begin(s, latent, x, norm), 0);
}

/* ---- Hugging Face folders ---- */

static size_t plain_dim_of(const puna_arrangement *a) {
    return (size_t)(puna_arrangement_key(a, "attention.key_length_mla") -
                    puna_arrangement_key(a, "rope.dimension_count"));
}

static void take_keys(puna_arrangement *a) {
    a->stored_cols += (size_t)puna_arrangement_key(a, "attention.value_length_mla");
}

static void take_values(puna_arrangement *a) {
    puna_arrangement_take_rows(a, plain_dim_of(a), plain_dim_of(a) + a->rows);
}

const puna_recipe puna_latent_recipes[] = {
    {"attn_q_a", "model.layers.#.self_attn.q_a_proj", 0},
    {"attn_q_a_norm", "model.layers.#.self_attn.q_a_layernorm", 0},
    {"attn_q_b", "model.layers.#.self_attn.q_b_proj", 0},
    {"attn_kv_a_mqa", "model.layers.#.self_attn.kv_a_proj_with_mqa", 0},
    {"attn_kv_a_norm", "model.layers.#.self_attn.kv_a_layernorm", 0},
    {"attn_kv_b", "model.layers.#.self_attn.kv_b_proj", 0},
    {"attn_k_b", "model.layers.#.self_attn.kv_b_proj", PUNA_TRANSPOSE, take_keys},
    {"attn_v_b", "model.layers.#.self_attn.kv_b_proj", 0, take_values},
    {"indexer.attn_q_b", "model.layers.#.self_attn.indexer.wq_b", 0},
    {"indexer.attn_k", "model.layers.#.self_attn.indexer.wk", 0},
    {"indexer.k_norm", "model.layers.#.self_attn.indexer.k_norm", 0},
    {"indexer.proj", "model.layers.#.self_attn.indexer.weights_proj", 0},
    {0},
};

/* With the multiplier's key, the file's attn_factor is the whole magnitude. */
static void config_sharpness(puna_config c) {
    const double strength = puna_config_float(puna_config_rope_parameters(c), "mscale_all_dim", 0, 0, PUNA_MOST_FACTOR);
    if (strength == 0 || !puna_str_is(puna_key_string(c.b, "rope.scaling.type", ""), "yarn")) return;
    const double relative = puna_key_float(c.b, "rope.scaling.attn_factor", 1, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
    puna_set_float(c.b, "rope.scaling.attn_factor", relative * puna_yarn_magnitude(puna_rope_factor(c.b), 1));
    puna_set_float(c.b, log_multiplier_key, 0.1 * strength);
}

void puna_config_latent(puna_config c, const puna_decoder_defaults *defaults, bool split) {
    const int rope_dim = puna_config_int(c, "qk_rope_head_dim", PUNA_REQUIRED, 2, PUNA_MAX_HEAD_SIZE);
    const int key_dim = rope_dim + puna_config_int(c, "qk_nope_head_dim", PUNA_REQUIRED, 1, PUNA_MAX_HEAD_SIZE);
    const int value_dim = puna_config_int(c, "v_head_dim", PUNA_REQUIRED, 1, PUNA_MAX_HEAD_SIZE);
    puna_config_put(c, "head_dim", json_integer(rope_dim));
    puna_config_decoder(c, defaults);
    config_sharpness(c);

    const int rank = puna_config_size(c, "kv_lora_rank", "attention.kv_lora_rank", PUNA_REQUIRED, PUNA_MAX_HEAD_SIZE);
    puna_set_int(c.b, "attention.q_lora_rank", puna_config_int(c, "q_lora_rank", 0, 0, PUNA_MAX_WIDTH));
    puna_set_int(c.b, "attention.key_length", split ? rank + rope_dim : key_dim);
    puna_set_int(c.b, "attention.value_length", split ? rank : value_dim);
    if (!split) return;
    puna_set_int(c.b, "attention.head_count_kv", 1);
    puna_set_int(c.b, "attention.key_length_mla", key_dim);
    puna_set_int(c.b, "attention.value_length_mla", value_dim);
}
