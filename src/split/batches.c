#include "split/batches.h"

#include <string.h>

enum { ALIGNMENT = 8 };

/* Packing and unpacking take the same walk over a batch's arrays. With no bytes it only measures. */
typedef struct {
    uint8_t *bytes;
    size_t size;
    bool is_packing;
} walk;

/* Returns where the items lie among the bytes. They were NULL before packing if `items` is. */
static void *visit(walk *w, const void *items, size_t count, size_t size) {
    if (!items) return NULL;
    void *place = w->bytes ? w->bytes + w->size : NULL;
    if (place && w->is_packing) memcpy(place, items, count * size);
    w->size += PUNA_ROUND_UP(count * size, ALIGNMENT);
    return place;
}

/* Of one token, in all parts. */
static size_t embedding_width(const puna_graph *graph) {
    int parts = 1;
    for (const puna_op *op = graph->ops; op < graph->ops + graph->n_ops; op++)
        if (op->kind == PUNA_OP_EMBED) parts = PUNA_MAX(parts, op->embed.part + 1);
    return (size_t)parts * graph->shapes[graph->ops[0].out].width;
}

static void visit_tokens(walk *w, const puna_graph *graph, puna_batch *b) {
    const size_t tokens = (size_t)b->n_tokens;
    b->tokens = visit(w, b->tokens, tokens, sizeof *b->tokens);
    b->positions = visit(w, b->positions, tokens, sizeof *b->positions);
    b->last_visible = visit(w, b->last_visible, tokens, sizeof *b->last_visible);
    b->outputs = visit(w, b->outputs, (size_t)b->n_outputs, sizeof *b->outputs);
    b->embeddings = visit(w, b->embeddings, (size_t)b->n_embeddings, embedding_width(graph) * sizeof *b->embeddings);
    b->picks = NULL;
}

static size_t count_adapters(const puna_graph *graph) {
    int32_t count = 0;
    for (size_t i = 0; i < graph->shapes[graph->adapter_scales].width; i++)
        count = PUNA_MAX(count, graph->scale_columns[i].adapter + 1);
    return (size_t)count;
}

static void visit_run(walk *w, const puna_graph *graph, puna_batch_run *run) {
    run->adapter_scales = visit(w, run->adapter_scales, count_adapters(graph), sizeof *run->adapter_scales);
    const size_t pages = (size_t)PUNA_CEIL_DIV(run->cache_index + run->n_tokens, PUNA_PAGE_TOKENS);
    for (int g = 0; g < graph->n_groups; g++)
        run->pages[g] = visit(w, run->pages[g], graph->groups[g].state_floats ? 1 : pages, sizeof **run->pages);
}

static puna_batch *visit_batch(walk *w, const puna_graph *graph, const void *original) {
    puna_batch *batch = visit(w, original, 1, sizeof *batch);
    visit_tokens(w, graph, batch);
    puna_batch_run *runs = visit(w, batch->runs, (size_t)batch->n_runs, sizeof *runs);
    for (int32_t r = 0; r < batch->n_runs; r++) visit_run(w, graph, &runs[r]);
    batch->runs = runs;
    return batch;
}

size_t puna_batch_pack(const puna_graph *graph, const puna_batch *batch, uint8_t *bytes) {
    walk w = {.bytes = bytes, .is_packing = true};
    visit_batch(&w, graph, batch);
    return w.size;
}

puna_batch puna_batch_unpack(const puna_graph *graph, uint8_t *bytes) {
    return *visit_batch(&(walk){.bytes = bytes}, graph, bytes);
}

size_t puna_batch_most_bytes(const puna_graph *graph, const puna_limits *limits) {
    const void *any = limits;
    puna_batch batch = {.n_tokens = limits->tokens, .n_outputs = limits->outputs, .n_embeddings = limits->tokens};
    batch.tokens = any, batch.positions = any, batch.last_visible = any, batch.outputs = any, batch.embeddings = any;
    puna_batch_run run = {.n_tokens = limits->context, .adapter_scales = any};
    for (int g = 0; g < graph->n_groups; g++) run.pages[g] = any;
    walk once = {.size = sizeof batch + ALIGNMENT}, each = {.size = sizeof run + ALIGNMENT};
    visit_tokens(&once, graph, &batch);
    visit_run(&each, graph, &run);
    return once.size + (size_t)limits->runs * each.size;
}

/* ---- Pieces ---- */

static void add_run(const puna_batch *whole, const puna_batch_run *run, int32_t *end, puna_batch_piece *piece) {
    const int32_t first = PUNA_MAX(run->first_token, piece->first_token), run_end = run->first_token + run->n_tokens;
    for (int32_t t = first; whole->last_visible && t < PUNA_MIN(*end, run_end); t++)
        *end = PUNA_MAX(*end, PUNA_MIN(run->first_token + whole->last_visible[t] - run->cache_index + 1, run_end));
    if (first >= PUNA_MIN(*end, run_end)) return;
    puna_batch_run *part = &piece->runs[piece->batch.n_runs++];
    *part = *run;
    part->first_token = first - piece->first_token;
    part->n_tokens = PUNA_MIN(*end, run_end) - first;
    part->cache_index += first - run->first_token;
}

bool puna_piece_next(const puna_batch *whole, int32_t tokens, puna_batch_piece *piece) {
    puna_batch *b = &piece->batch;
    const int32_t first = piece->first_token += b->n_tokens;
    piece->first_output += b->n_outputs;
    if (first == whole->n_tokens) return false;
    *b = *whole;
    b->n_runs = b->n_outputs = 0;
    int32_t end = PUNA_MIN(first + tokens, whole->n_tokens);
    for (int32_t r = 0; r < whole->n_runs; r++) add_run(whole, &whole->runs[r], &end, piece);
    for (int32_t i = piece->first_output; i < whole->n_outputs && whole->outputs[i] < end; i++)
        piece->outputs[b->n_outputs++] = whole->outputs[i] - first;
    b->n_tokens = end - first;
    b->tokens += first;
    b->positions += first;
    if (b->last_visible) b->last_visible += first;
    if (b->picks) b->picks += piece->first_output;
    b->runs = piece->runs;
    b->outputs = piece->outputs;
    return true;
}
