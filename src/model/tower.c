#include "model/tower.h"

#include <math.h>
#include <stdio.h>

/* ---- Stages ---- */

/* NULL after a failure. */
static puna_tower_stage *last_stage(puna_tower *t) {
    return puna_builder_ok(&t->b) ? &t->projector->stages[t->projector->n_stages - 1] : NULL;
}

static void begin_stage(puna_tower *t, puna_tower_stage stage) {
    puna_projector *p = t->projector;
    if (!PUNA_RESERVE(p->stages, p->stage_capacity, p->n_stages + 1)) PUNA_BUILD(&t->b, puna_fail_memory(t->b.err));
    if (!puna_builder_ok(&t->b)) return;
    stage.first_op = p->graph.n_ops;
    p->stages[p->n_stages++] = stage;
}

static puna_value begin_with_input(puna_tower *t, puna_arrange_rows *arrange, puna_shape shape) {
    const puna_value in = puna_builder_ok(&t->b) ? puna_graph_add_value(t->b.graph, shape) : 0;
    if (!in) PUNA_BUILD(&t->b, puna_fail_memory(t->b.err));
    begin_stage(t, (puna_tower_stage){.arrange = arrange, .in = in});
    return in;
}

/* As output rows, these need room for a few only, even on a device whose layers take all rows at once. */
puna_value puna_begin_rows(puna_tower *t, puna_arrange_rows *arrange, int width) {
    return begin_with_input(t, arrange, (puna_shape){(size_t)width, PUNA_ROWS_OUTPUTS});
}

puna_value puna_begin_layers(puna_tower *t, puna_arrange_rows *arrange) {
    return begin_with_input(t, arrange, (puna_shape){(size_t)t->hp.n_embd, PUNA_ROWS_TOKENS});
}

void puna_end_stage(puna_tower *t, puna_value out) {
    puna_tower_stage *stage = last_stage(t);
    if (!stage) return;
    stage->n_ops = t->b.graph->n_ops - stage->first_op;
    stage->out = out;
}

void puna_resume_layers(puna_tower *t, puna_value x) { begin_stage(t, (puna_tower_stage){.in = x}); }

void puna_give_embeddings(puna_tower *t, puna_value out, int part) {
    puna_end_stage(t, out);
    puna_tower_stage *stage = last_stage(t);
    if (!stage) return;
    stage->is_result = true;
    stage->part = part;
    puna_projector *p = t->projector;
    const int width = (int)puna_width(&t->b, out);
    if (p->parts++ && width != p->width)
        puna_builder_fail(&t->b, PUNA_ERR_FORMAT, "the projections differ in width" PUNA_DAMAGED);
    p->width = width;
}

/* ---- Layers ---- */

/* A batch is either windows or a stretch of all rows, so a stage cannot have both. */
void puna_tower_enter_layer(puna_tower *t, puna_value x, puna_reach reach) {
    const puna_tower_stage *before = last_stage(t);
    if (before && before->reach && (before->reach != reach || reach == PUNA_REACH_WINDOW)) {
        puna_end_stage(t, x);
        puna_resume_layers(t, x);
    }
    if (puna_builder_ok(&t->b)) last_stage(t)->reach = reach;
}

puna_value puna_tower_attend(puna_tower *t, puna_value x, puna_value qkv, puna_norm q_norm, puna_norm k_norm) {
    puna_builder *b = &t->b;
    const puna_hparams *hp = &t->hp;
    const size_t width = (size_t)hp->n_head * (size_t)hp->head_dim;
    /* Some rows store the next layer's keys while others still read this one's. */
    b->graph->groups[0] = (puna_cache_group){.layers = 2, .kv_heads = hp->n_head_kv, .head_size = hp->head_dim};
    b->graph->n_groups = 1;
    const puna_cache_layer cache = {0, t->layers_so_far++ % 2};
    const puna_rope_store_op store = {
        .cache = cache, .heads = hp->n_head, .q_norm = q_norm, .k_norm = k_norm, .rope = hp->rope};
    const puna_value q = puna_emit(b, (puna_op){.kind = PUNA_OP_ROPE_STORE, .in = qkv, .rope_store = store}, width);
    puna_tower_stage *stage = last_stage(t);
    if (stage && stage->reach == PUNA_REACH_ALL) {
        stage->queries_out = q;
        puna_end_stage(t, x);
        begin_stage(t, (puna_tower_stage){.in = x, .queries_in = q, .reach = PUNA_REACH_ALL});
    }
    const float scale = hp->attention_scale > 0 ? hp->attention_scale : (float)(1 / sqrt(hp->head_dim));
    const puna_attention_op attend = {.cache = cache, .heads = hp->n_head, .scale = scale};
    return puna_emit(b, (puna_op){.kind = PUNA_OP_ATTENTION, .in = q, .attention = attend}, width);
}

static const puna_stored *stored_in_file(const puna_tower *t, const char *name) {
    return t->b.source->is_folder ? NULL : puna_catalog_find(&t->b.source->catalog, name);
}

/* Early files have the names of "ffn_up" and "ffn_down" the wrong way round. */
static puna_ffn_args ffn_weights(puna_tower *t, puna_scope s) {
    const int dim = t->hp.n_embd;
    puna_key name;
    snprintf(name.text, sizeof name.text, "%sblk.0.ffn_up.weight", t->b.source->layer_prefix);
    const puna_stored *up = stored_in_file(t, name.text);
    const bool is_swapped = up && up->dims[0] != (uint64_t)dim;
    const int inner = puna_tower_size(t, name.text, !is_swapped, "feed_forward_length");

    puna_ffn_args ffn = {.norm = puna_norm_of_any_bias(s, "ln2", dim), .act = t->act};
    if (puna_has(s, "ffn_gate")) ffn.gate = puna_matrix(s, "ffn_gate", inner, dim);
    ffn.up = puna_matrix(s, is_swapped ? "ffn_down" : "ffn_up", inner, dim);
    ffn.down = puna_matrix(s, is_swapped ? "ffn_up" : "ffn_down", dim, inner);
    return ffn;
}

/* Where a folder keeps the three biases as one, claiming the first hides the others. */
static puna_matmul_op qkv_weights(puna_scope s) {
    puna_matmul_op qkv = puna_qkv(s);
    if (qkv.n_parts == 1 || !qkv.parts[0].bias || qkv.parts[2].bias) return qkv;
    const int kv_dim = s.b->hp->n_head_kv * s.b->hp->head_dim;
    qkv.parts[1].bias = puna_table(s, "attn_k", "bias", 1, kv_dim);
    qkv.parts[2].bias = puna_table(s, "attn_v", "bias", 1, kv_dim);
    return qkv;
}

puna_value puna_tower_layer(puna_tower *t, int layer, puna_value x, puna_reach reach) {
    puna_builder *b = &t->b;
    const puna_hparams *hp = &t->hp;
    const puna_scope s = puna_layer_scope(b, layer);
    puna_tower_enter_layer(t, x, reach);
    const puna_norm norm = puna_norm_of_any_bias(s, "ln1", hp->n_embd);
    const puna_value qkv = puna_matmul(b, x, norm, qkv_weights(s), 0);
    const puna_value mixed = puna_tower_attend(t, x, qkv, PUNA_NO_NORM, PUNA_NO_NORM);
    x = puna_project(b, mixed, puna_matrix(s, "attn_out", hp->n_embd, hp->n_head * hp->head_dim), x);
    const puna_ffn_args ffn = ffn_weights(t, s);
    return puna_ffn(b, x, &ffn);
}

/* ---- Weights ---- */

const puna_tensor *puna_tower_kernel(puna_tower *t, const char *name, const uint64_t dims[PUNA_MAX_RANK], int rows) {
    const puna_tensor *kernel = NULL;
    const puna_tensor_name whole = {PUNA_NO_LAYER, name, ""};
    const puna_type_info *type = t->b.quant ? puna_type_of(PUNA_F32) : NULL;
    PUNA_BUILD(&t->b, puna_source_kernel(t->b.source, whole, dims, (size_t)rows, type, &kernel, t->b.err));
    return kernel;
}

int puna_tower_size(puna_tower *t, const char *tensor, int axis, const char *key) {
    const puna_stored *stored = stored_in_file(t, tensor);
    if (stored && stored->dims[axis] <= PUNA_MAX_WIDTH) return (int)stored->dims[axis];
    return puna_key_int(&t->b, key, PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
}

puna_value puna_tower_mlp(puna_tower *t, puna_value x, puna_norm norm, const char *const stems[2], int inner) {
    puna_key last;
    snprintf(last.text, sizeof last.text, "%s.weight", stems[1]);
    const int width = puna_tower_size(t, last.text, 1, "projection_dim");
    if (!inner) inner = width;
    puna_ffn_args mlp = {.norm = norm, .act = PUNA_ACT_GELU};
    mlp.up = puna_matrix(t->top, stems[0], inner, (int)puna_width(&t->b, x));
    mlp.down = puna_matrix(t->top, stems[1], width, inner);
    return puna_project(&t->b, puna_ffn_inner(&t->b, x, &mlp), mlp.down, 0);
}

/* ---- Configs ---- */

puna_config puna_config_tower(puna_config model, const char *name) {
    const puna_config tower = {model.b, puna_config_get(model, name)};
    if (!json_is_object(tower.json)) puna_builder_fail(model.b, PUNA_ERR_FORMAT, "'%s' must be an object", name);
    return tower;
}

void puna_set_clip_flag(puna_builder *b, const char *name, bool value) {
    const char *arch = b->arch;
    b->arch = "clip";
    puna_set_bool(b, name, value);
    b->arch = arch;
}

static void config_activation(puna_config c, const char *usual) {
    const char *name = puna_config_either(c, "hidden_activation", "hidden_act");
    const puna_str act = puna_config_string(c, name, usual);
    const bool is_exact = puna_str_is(act, "gelu"), is_silu = puna_str_is(act, "silu");
    const bool is_gelu = is_exact || puna_str_is(act, "gelu_pytorch_tanh");
    if (!is_gelu && !is_silu && !puna_str_is(act, "quick_gelu")) puna_config_refuse(c, name);
    puna_set_clip_flag(c.b, "use_gelu", is_gelu);
    puna_set_clip_flag(c.b, "use_silu", is_silu);
    puna_set_clip_flag(c.b, "gelu_is_exact", is_exact);
}

void puna_config_layers(puna_config c, const char *usual_activation) {
    const char *layers = puna_config_either(c, "num_hidden_layers", "depth");
    const char *heads = puna_config_either(c, "num_attention_heads", "num_heads");
    puna_config_size(c, layers, "block_count", PUNA_REQUIRED, PUNA_MAX_LAYERS);
    puna_config_size(c, heads, "attention.head_count", PUNA_REQUIRED, PUNA_MAX_HEADS);
    puna_config_size(c, "hidden_size", "embedding_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    puna_config_size(c, "intermediate_size", "feed_forward_length", PUNA_REQUIRED, PUNA_MAX_WIDTH);
    const char *eps = puna_config_either(c, "rms_norm_eps", "layer_norm_eps");
    puna_set_float(c.b, "attention.layer_norm_epsilon", puna_config_float(c, eps, 1e-6, 0, 1));
    config_activation(c, usual_activation);
}
