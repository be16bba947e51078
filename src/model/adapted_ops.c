/* W x becomes W x + B (s * A x). The A of all adapters and of all of an op's parts are stacked into one matrix, and so
 * are the B. Each token has its own scales s, which is all that tells one request's adapters from another's. */
#include "model/adapted_ops.h"

#include <stdio.h>

typedef struct {
    puna_term_finder *finder;
    puna_builder *b;
    puna_graph *graph;
    const puna_op *op; /* the one being replaced */
    puna_scale_column *columns;
    size_t n_columns, column_capacity;
    puna_value output_scales;
} rewriter;

/* The weights that an op multiplies side by side, and their terms. */
typedef struct {
    const puna_tensor *weights[PUNA_MAX_PARTS];
    puna_term *terms[PUNA_MAX_PARTS];
    int count;
    size_t rank, rows; /* in all */
    puna_type type;
} parts;

static void add_part(rewriter *r, parts *p, const puna_tensor *weight, const char *name) {
    if (!weight) return;
    p->weights[p->count] = weight;
    p->terms[p->count] = puna_terms_of(r->finder, weight, name);
    p->rows += weight->rows;
    for (const puna_term *term = p->terms[p->count++]; term; term = term->next) {
        p->type = p->rank == 0 || p->type == term->type ? term->type : PUNA_F32;
        p->rank += term->rank;
    }
}

/* ---- Stacked matrices ---- */

static puna_status read_held(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    (void)err;
    const size_t stride = puna_row_bytes(tensor->type, tensor->cols), length = puna_row_bytes(tensor->type, slice.cols);
    const uint8_t *from = (const uint8_t *)tensor->origin + puna_row_bytes(tensor->type, slice.first_col);
    for (size_t i = 0; i < slice.rows; i++)
        memcpy((uint8_t *)into + i * length, from + (slice.first_row + i) * stride, length);
    return PUNA_OK;
}

/* It takes its name from a tensor of the model, so that --override-tensor moves the two together. */
static const puna_tensor *hold(rewriter *r, puna_tensor shape, const char *suffix, const float *values) {
    const size_t name_size = strlen(shape.name) + strlen(suffix) + 1;
    puna_tensor *tensor = puna_new(r->b, sizeof *tensor);
    char *name = puna_new(r->b, name_size);
    void *bytes = puna_new(r->b, puna_tensor_bytes(&shape));
    if (!puna_builder_ok(r->b)) return NULL;
    snprintf(name, name_size, "%s%s", shape.name, suffix);
    puna_type_of(shape.type)->encode(bytes, values, shape.count * shape.rows * shape.cols);
    *tensor = shape;
    tensor->name = name, tensor->read = read_held, tensor->origin = bytes;
    return tensor;
}

static const puna_tensor *stack_a(rewriter *r, const parts *p) {
    const puna_tensor *first = p->weights[0];
    float *values = puna_term_floats(r->finder, first->count * p->rank * first->cols), *to = values;
    for (size_t m = 0; values && m < first->count; m++) {
        for (int i = 0; i < p->count; i++) {
            for (const puna_term *term = p->terms[i]; term; term = term->next) {
                const size_t size = term->rank * first->cols;
                memcpy(to, term->a + m * size, size * sizeof *to);
                to += size;
            }
        }
    }
    return hold(r, (puna_tensor){first->name, p->type, first->cols, p->rank, first->count}, ".lora_a", values);
}

/* A part's rows are zero in the columns of the other parts. */
static const puna_tensor *stack_b(rewriter *r, const parts *p) {
    const puna_tensor *first = p->weights[0];
    float *values = puna_term_floats(r->finder, first->count * p->rows * p->rank);
    size_t top = 0, left = 0;
    for (int i = 0; values && i < p->count; top += p->weights[i++]->rows) {
        const size_t rows = p->weights[i]->rows;
        for (const puna_term *term = p->terms[i]; term; left += term->rank, term = term->next)
            for (size_t row = 0; row < first->count * rows; row++)
                memcpy(values + (row / rows * p->rows + top + row % rows) * p->rank + left, term->b + row * term->rank,
                       term->rank * sizeof *values);
    }
    return hold(r, (puna_tensor){first->name, p->type, p->rank, p->rows, first->count}, ".lora_b", values);
}

/* ---- Ops ---- */

static size_t width_of(const rewriter *r, puna_value value) { return puna_width(r->b, value); }

static puna_value emit_into(rewriter *r, puna_op op, puna_value out) {
    op.out = out;
    op.layer = r->op->layer;
    op.among_experts = r->op->kind == PUNA_OP_EXPERTS && op.kind != PUNA_OP_EXPERTS;
    if (puna_builder_ok(r->b) && !puna_graph_add_op(r->graph, &op)) r->b->status = puna_fail_memory(r->b->err);
    return out;
}

static puna_value new_value(rewriter *r, size_t width, puna_rows rows) {
    const puna_value value = puna_graph_add_value(r->graph, (puna_shape){width, rows});
    if (!value) PUNA_BUILD(r->b, puna_fail_memory(r->b->err));
    return value;
}

static puna_value emit(rewriter *r, puna_op op, size_t width) {
    return emit_into(r, op, new_value(r, width, r->graph->shapes[r->op->out].rows));
}

static puna_op product(puna_value in, const puna_tensor *weight, puna_value residual) {
    return (puna_op){.kind = PUNA_OP_MATMUL, .in = in, .residual = residual, .matmul = {{{weight}}, 1}};
}

/* ---- Scales ---- */

static void add_columns(rewriter *r, puna_scale_column column, size_t count) {
    if (!PUNA_RESERVE(r->columns, r->column_capacity, r->n_columns + count))
        PUNA_BUILD(r->b, puna_fail_memory(r->b->err));
    for (size_t i = 0; i < count && puna_builder_ok(r->b); i++) r->columns[r->n_columns++] = column;
}

static bool are_alike(const puna_scale_column *a, const puna_scale_column *b, size_t count) {
    for (size_t i = count; i-- > 0;)
        if (a[i].adapter != b[i].adapter || a[i].factor != b[i].factor || a[i].needs_token != b[i].needs_token)
            return false;
    return true;
}

/* Returns where the columns from `first` on are to be found. Most layers repeat those of another. */
static size_t share_columns(rewriter *r, size_t first) {
    const size_t count = r->n_columns - first;
    for (size_t at = 0; at + count <= first; at++) {
        if (!are_alike(r->columns + at, r->columns + first, count)) continue;
        r->n_columns = first;
        return at;
    }
    return first;
}

static puna_value scales_for(rewriter *r, puna_value value) {
    if (r->graph->shapes[value].rows == PUNA_ROWS_TOKENS) return r->graph->adapter_scales;
    if (!r->output_scales)
        r->output_scales = emit(r, (puna_op){.kind = PUNA_OP_SELECT_ROWS, .in = r->graph->adapter_scales}, 0);
    return r->output_scales;
}

/* `low` is some stretches, one for each head or expert, of A x and then maybe elements that are to become zero. */
static puna_value scaled(rewriter *r, const parts *p, puna_value low, size_t stretches) {
    const size_t first = r->n_columns, width = width_of(r, low);
    for (size_t s = 0; s < stretches && puna_builder_ok(r->b); s++) {
        for (int i = 0; i < p->count; i++)
            for (const puna_term *term = p->terms[i]; term; term = term->next)
                add_columns(r, (puna_scale_column){term->adapter, term->factor, r->op->kind == PUNA_OP_EMBED},
                            term->rank);
        add_columns(r, (puna_scale_column){0}, width / stretches - p->rank);
    }
    puna_op op = {.kind = PUNA_OP_ELEMENTWISE, .in = low, .second = scales_for(r, low)};
    op.elementwise.second_first = (int)share_columns(r, first);
    return emit(r, op, width);
}

/* ---- Each kind of op ---- */

/* What the adapters add to the products of the op's normed input, plus the residual. */
static puna_value dense_change(rewriter *r, const parts *p, puna_value residual) {
    puna_op down = product(r->op->in, stack_a(r, p), 0);
    down.norm = r->op->norm;
    const puna_value low = scaled(r, p, emit(r, down, p->rank), 1);
    return emit(r, product(low, stack_b(r, p), residual), p->rows);
}

static puna_op activation(const rewriter *r, puna_value in, bool gated, puna_gate_op gate) {
    if (gated && (gate.stretches > 1 || gate.limit > 0 || gate.act == PUNA_ACT_GPT_OSS))
        return (puna_op){.kind = PUNA_OP_GATE, .in = in, .gate = gate};
    return (puna_op){.kind = PUNA_OP_ELEMENTWISE,
                     .in = in,
                     .second = gated ? in : 0,
                     .elementwise = {.second_first = gated ? (int)width_of(r, in) / 2 : 0, .act = gate.act}};
}

static bool adapt_matmul(rewriter *r) {
    puna_op base = *r->op;
    const puna_matmul_op whole = base.matmul;
    parts p = {0};
    for (int i = 0; i < whole.n_parts; i++)
        add_part(r, &p, whole.parts[i].weight, whole.parts[i].weight == r->b->token_table ? "output.weight" : NULL);
    if (p.rank == 0) return false;
    if (!whole.gated && whole.act == PUNA_ACT_NONE) {
        base.residual = dense_change(r, &p, base.residual);
        emit_into(r, base, base.out);
        return true;
    }
    base.matmul.gated = false, base.matmul.act = PUNA_ACT_NONE, base.matmul.limit = 0;
    base.residual = dense_change(r, &p, 0);
    puna_op last = activation(r, emit(r, base, p.rows), whole.gated, (puna_gate_op){1, whole.act, whole.limit});
    last.residual = r->op->residual;
    emit_into(r, last, r->op->out);
    return true;
}

/* The router's outputs are computed beforehand, and the op multiplies them by the identity. */
static bool adapt_route(rewriter *r) {
    puna_op route = *r->op, logits = product(route.in, route.route.router, 0);
    parts p = {0};
    add_part(r, &p, route.route.router, NULL);
    float *identity = p.rank ? puna_term_floats(r->finder, p.rows * p.rows) : NULL;
    if (!identity) return false;
    for (size_t i = 0; i < p.rows; i++) identity[i * p.rows + i] = 1;
    logits.norm = route.norm;
    logits.residual = dense_change(r, &p, 0);
    route.in = emit(r, logits, p.rows);
    route.norm = (puna_norm){0};
    route.route.router = hold(r, (puna_tensor){p.weights[0]->name, PUNA_F32, p.rows, p.rows, 1}, ".identity", identity);
    emit_into(r, route, route.out);
    return true;
}

/* A token picks a row of B, which is then multiplied by the transpose of A. */
static bool adapt_embed(rewriter *r) {
    const puna_tensor *table = r->op->embed.table;
    parts p = {0};
    add_part(r, &p, table, table == r->b->token_table ? "token_embd.weight" : NULL);
    if (p.rank == 0) return false;
    /* Where embeddings stand in for tokens, the op copies that many of their elements. */
    if (p.rank > table->cols)
        puna_builder_fail(r->b, PUNA_ERR_LIMIT,
                          "the adapters' ranks for '%s' add up to %zu, past its width of %zu; load fewer", table->name,
                          p.rank, table->cols);
    const puna_op rows = {.kind = PUNA_OP_EMBED, .embed = {.table = stack_b(r, &p), .scale = r->op->embed.scale}};
    const puna_value low = scaled(r, &p, emit(r, rows, p.rank), 1), base = emit(r, *r->op, table->cols);
    const puna_tensor turned = {.name = table->name, .cols = table->rows, .rows = table->cols, .count = 1};
    const parts back = {{&turned}, {puna_terms_transposed(r->finder, p.terms[0], table)}, 1, p.rank, turned.rows,
                        p.type};
    emit_into(r, product(low, stack_b(r, &back), base), r->op->out);
    return true;
}

static bool adapt_heads(rewriter *r) {
    const puna_tensor *weights = r->op->head_matmul.weights;
    parts p = {0};
    add_part(r, &p, weights, NULL);
    if (p.rank == 0) return false;
    const size_t heads = weights->count, passed = width_of(r, r->op->in) / heads - weights->cols;
    const size_t width = width_of(r, r->op->out);
    puna_op step = {.kind = PUNA_OP_HEAD_MATMUL, .in = r->op->in, .head_matmul = {stack_a(r, &p)}};
    step.in = scaled(r, &p, emit(r, step, heads * (p.rank + passed)), heads);
    step.head_matmul.weights = stack_b(r, &p);
    const puna_value change = emit(r, step, width), base = emit(r, *r->op, width);
    emit_into(r, (puna_op){.kind = PUNA_OP_ELEMENTWISE, .in = base, .residual = change}, r->op->out);
    return true;
}

static puna_value multiply_experts(rewriter *r, const parts *p, puna_value in, puna_norm norm,
                                   puna_expert_matmul_op weights) {
    const size_t used = (size_t)weights.used;
    puna_op base = {.kind = PUNA_OP_EXPERT_MATMUL, .in = in, .routes = r->op->routes, .norm = norm};
    if (p->rank) {
        puna_op step = base;
        step.expert_matmul = (puna_expert_matmul_op){.weights = {stack_a(r, p)}, .used = weights.used};
        step.in = scaled(r, p, emit(r, step, used * p->rank), used);
        step.norm = (puna_norm){0};
        step.expert_matmul.weights[0] = stack_b(r, p);
        base.residual = emit(r, step, used * p->rows);
    }
    base.expert_matmul = weights;
    return emit(r, base, used * p->rows);
}

static bool adapt_experts(rewriter *r) {
    const puna_experts_op *e = &r->op->experts;
    parts inward = {0}, outward = {0};
    add_part(r, &inward, e->gate, NULL);
    add_part(r, &inward, e->up, NULL);
    add_part(r, &outward, e->down, NULL);
    if (inward.rank + outward.rank == 0) return false;

    const puna_expert_matmul_op gated = {
        {e->gate, e->up}, {e->gate_bias, e->up_bias}, {e->gate_scales, e->up_scales}, e->used};
    const puna_expert_matmul_op plain = {{e->up}, {e->up_bias}, {e->up_scales}, e->used};
    const puna_expert_matmul_op down = {{e->down}, {e->down_bias}, {NULL}, e->used};
    puna_value x = multiply_experts(r, &inward, r->op->in, r->op->norm, e->gate ? gated : plain);
    x = emit(r, activation(r, x, e->gate != NULL, (puna_gate_op){e->used, e->act, e->limit}),
             (size_t)e->used * e->up->rows);
    x = multiply_experts(r, &outward, x, (puna_norm){0}, down);
    const puna_op sum = {.kind = PUNA_OP_MIX_STREAMS,
                         .in = x,
                         .second = r->op->routes,
                         .residual = r->op->residual,
                         .mix_streams = {e->used, 1, e->used}};
    emit_into(r, sum, r->op->out);
    return true;
}

/* False if no adapter changes the op. */
static bool adapt(rewriter *r) {
    switch (r->op->kind) {
    case PUNA_OP_EMBED: return adapt_embed(r);
    case PUNA_OP_MATMUL: return adapt_matmul(r);
    case PUNA_OP_HEAD_MATMUL: return adapt_heads(r);
    case PUNA_OP_ROUTE: return adapt_route(r);
    case PUNA_OP_EXPERTS: return adapt_experts(r);
    default: return false;
    }
}

void puna_adapt_ops(puna_term_finder *finder) {
    puna_graph *graph = finder->b->graph;
    rewriter r = {.finder = finder, .b = finder->b, .graph = graph};
    puna_op *ops = graph->ops;
    const size_t n_ops = graph->n_ops;
    graph->ops = NULL, graph->n_ops = graph->op_capacity = 0;
    graph->adapter_scales = new_value(&r, 0, PUNA_ROWS_TOKENS);
    for (r.op = ops; r.op < ops + n_ops && puna_builder_ok(r.b); r.op++) {
        if (!adapt(&r)) emit_into(&r, *r.op, r.op->out);
        puna_arena_free(&finder->arena);
    }
    puna_scale_column *kept = r.n_columns ? puna_new(r.b, r.n_columns * sizeof *kept) : NULL;
    if (kept) {
        graph->scale_columns = memcpy(kept, r.columns, r.n_columns * sizeof *kept);
        graph->shapes[graph->adapter_scales].width = r.n_columns;
        if (r.output_scales) graph->shapes[r.output_scales].width = r.n_columns;
    }
    puna_free(r.columns);
    puna_free(ops);
}
