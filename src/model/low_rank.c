#include "model/low_rank.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/stored.h"
#include "model/joined.h"
#include "model/latent.h"
#include "model/rows.h"

static void *allocate(puna_term_finder *finder, size_t count, size_t size) {
    void *memory = puna_builder_ok(finder->b) ? puna_arena_alloc(&finder->arena, count, size) : NULL;
    if (!memory) PUNA_BUILD(finder->b, puna_fail_memory(finder->b->err));
    return memory;
}

float *puna_term_floats(puna_term_finder *finder, size_t count) { return allocate(finder, count, sizeof(float)); }

/* Gives the term zeros for a tensor of this shape. */
static bool make_room(puna_term_finder *finder, puna_term *term, const puna_tensor *shape) {
    term->a = puna_term_floats(finder, shape->count * term->rank * shape->cols);
    term->b = puna_term_floats(finder, shape->count * shape->rows * term->rank);
    return puna_builder_ok(finder->b);
}

static puna_term *appended(puna_term *terms, puna_term *more) {
    puna_term **end = &terms;
    while (*end) end = &(*end)->next;
    *end = more;
    return terms;
}

void puna_refuse_base(puna_builder *b, const puna_open_adapter *adapter, const char *format, ...) {
    char reason[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    const puna_str base = adapter->file.base.length ? adapter->file.base : puna_str_of("the one it was trained on");
    puna_builder_fail(b, PUNA_ERR_FORMAT, "%s is not an adapter for %s: %s; use it with its base model, %.*s",
                      adapter->path, b->source->path, reason, PUNA_STR_ARG(base));
}

/* ---- A pair as it is stored ---- */

/* A or B, by its strides. */
typedef struct {
    const float *values;
    size_t by_matrix, by_rank, by_feature;
} half;

/* What a pair must fit: matrices of so many inputs and outputs. */
typedef struct {
    size_t matrices, inputs, outputs;
    bool rows_are_inputs;
} slot;

/* PEFT takes the experts' inputs for their outputs in some models and releases, and saves no word of it. A matrix that
 * is not square shows it, by having the model's width on the wrong side. */
static bool swaps_experts(const puna_adapter_file *file, uint64_t width) {
    for (const puna_stored *t = file->targets.tensors; t < file->targets.tensors + file->targets.n_tensors; t++) {
        const puna_adapter_pair *pair = puna_pair_of(t);
        const uint64_t inputs = pair->a->dims[0], outputs = pair->b->dims[1];
        if (pair->kind == PUNA_PAIR_EXPERTS && inputs != outputs)
            return (puna_str_ends(puna_str_of(t->name), "down_proj") ? inputs : outputs) == width;
    }
    return false;
}

/* A transposed recipe mostly undoes how the model stores a matrix, which PEFT's pairs know nothing of. One that also
 * cuts columns away is for the keys of latent attention, which are multiplied from the other side. */
static slot slot_of(const puna_builder *b, const puna_open_adapter *adapter, const puna_view *view,
                    puna_pair_kind kind) {
    const puna_arrangement *layout = &view->layout;
    const bool turned = kind == PUNA_PAIR_EMBEDDING || kind == PUNA_PAIR_TOKEN_ROWS ||
                        (kind == PUNA_PAIR_EXPERTS && swaps_experts(&adapter->file, b->token_table->cols)) ||
                        (kind == PUNA_PAIR_LINEAR && view->bands && layout->stored_cols != layout->cols);
    return (slot){view->tensor.count / view->n_pieces, turned ? layout->stored_rows : layout->stored_cols,
                  turned ? layout->stored_cols : layout->stored_rows, turned};
}

static size_t rank_of(const puna_adapter_pair *pair, slot s) {
    return pair->b->dims[0] / (pair->kind == PUNA_PAIR_EXPERTS ? s.matrices : 1);
}

static uint64_t height_of(const puna_stored *stored) { return stored->dims[1] * stored->dims[2] * stored->dims[3]; }

static bool fits(const puna_adapter_pair *pair, slot s) {
    const uint64_t rank = rank_of(pair, s), width = pair->a->dims[0], height = height_of(pair->a);
    const bool is_whole = width == s.inputs && height == s.matrices * rank;
    if (pair->kind == PUNA_PAIR_EXPERTS)
        return is_whole && pair->b->dims[0] == height && height_of(pair->b) == s.outputs;
    if (height_of(pair->b) != s.matrices * s.outputs) return false;
    if (pair->kind == PUNA_PAIR_TOKEN_ROWS) return width == rank && height == s.inputs;
    return is_whole || (width == s.inputs && height == rank);
}

/* Returns the pair's rank. */
static size_t check_pair(puna_builder *b, const puna_open_adapter *adapter, const puna_view *view, size_t piece) {
    const puna_adapter_pair *pair = puna_pair_of(view->pieces[piece]);
    const slot s = slot_of(b, adapter, view, pair->kind);
    const size_t rank = rank_of(pair, s);
    if (!fits(pair, s))
        puna_refuse_base(b, adapter,
                         "for '%.160s' it has an A of %" PRIu64 " x %" PRIu64 " and a B of %" PRIu64 " x %" PRIu64
                         ", but the model has %zu inputs and %zu outputs there",
                         view->pieces[piece]->name, height_of(pair->a), pair->a->dims[0], height_of(pair->b),
                         pair->b->dims[0], s.inputs, s.outputs * (pair->kind == PUNA_PAIR_EXPERTS ? 1 : s.matrices));
    if (rank == 0 || rank > PUNA_MAX_ADAPTER_RANK)
        puna_builder_fail(b, PUNA_ERR_LIMIT, "%s: '%.200s' has the rank %zu, which must be from 1 to %d", adapter->path,
                          pair->b->name, rank, PUNA_MAX_ADAPTER_RANK);
    return rank;
}

/* Infinity times a scale of zero would spoil the requests that do not use the adapter. */
static const float *read_half(puna_term_finder *finder, const puna_open_adapter *adapter, puna_stored *stored) {
    const size_t count = stored->dims[0] * height_of(stored);
    float *values = puna_term_floats(finder, count);
    PUNA_BUILD(finder->b, puna_stored_floats(stored, 0, count, values, finder->b->err));
    for (size_t i = 0; i < count && puna_builder_ok(finder->b); i++)
        if (!isfinite(values[i]))
            puna_builder_fail(finder->b, PUNA_ERR_FORMAT,
                              "%s: tensor '%.200s' holds a number that is not finite" PUNA_DAMAGED, adapter->path,
                              stored->name);
    stored->claimed = true;
    return puna_builder_ok(finder->b) ? values : NULL;
}

static float factor_of(const puna_adapter_file *file, const puna_adapter_pair *pair, size_t rank) {
    return isnan((float)pair->alpha)
               ? 1
               : (float)(pair->alpha / (file->divides_by_root ? sqrt((double)rank) : (double)rank));
}

static float element(half h, size_t matrix, size_t k, const size_t *from, size_t feature) {
    return h.values[matrix * h.by_matrix + k * h.by_rank + (from ? from[feature] : feature) * h.by_feature];
}

static void copy_pair(puna_term_finder *finder, const puna_open_adapter *adapter, const puna_view *view, size_t piece,
                      puna_term *term) {
    const puna_adapter_pair *pair = puna_pair_of(view->pieces[piece]);
    const slot s = slot_of(finder->b, adapter, view, pair->kind);
    const size_t rank = rank_of(pair, s), rows = view->tensor.rows, cols = view->tensor.cols;
    half a = {read_half(finder, adapter, pair->a), height_of(pair->a) > rank ? rank * s.inputs : 0, s.inputs, 1};
    half b = {read_half(finder, adapter, pair->b), s.outputs * rank, 1, rank};
    if (!a.values || !b.values) return;
    if (pair->kind == PUNA_PAIR_TOKEN_ROWS) a = (half){a.values, 0, 1, rank};
    if (pair->kind == PUNA_PAIR_EXPERTS) b = (half){b.values, 1, s.matrices, rank * s.matrices};

    /* The first piece with a factor gives the term's. Experts of another rank or alpha are scaled to that. */
    const float factor = factor_of(&adapter->file, pair, rank) * view->layout.scale;
    if (term->factor == 0) term->factor = factor;
    const float relative = factor == term->factor ? 1 : factor / term->factor;
    if (relative != 1 || pair->a->type->type != term->type || pair->b->type->type != term->type) term->type = PUNA_F32;
    const half of_rows = s.rows_are_inputs ? a : b, of_cols = s.rows_are_inputs ? b : a;
    for (size_t m = 0; m < s.matrices && factor != 0; m++) {
        float *to_a = term->a + (piece + m) * term->rank * cols, *to_b = term->b + (piece + m) * rows * term->rank;
        for (size_t k = 0; k < rank; k++)
            for (size_t c = 0; c < cols; c++) to_a[k * cols + c] = element(of_cols, m, k, view->layout.col_from, c);
        for (size_t r = 0; r < rows; r++)
            for (size_t k = 0; k < rank; k++)
                to_b[r * term->rank + k] = relative * element(of_rows, m, k, view->layout.row_from, r);
    }
}

static puna_term *read_term(puna_term_finder *finder, size_t index, puna_tensor_name name, const puna_tensor *shape) {
    puna_builder *b = finder->b;
    puna_open_adapter *adapter = &finder->adapters[index];
    if (!puna_source_has(&adapter->names, name)) return NULL;
    puna_view view;
    puna_term *term = allocate(finder, 1, sizeof *term);
    PUNA_BUILD(b, puna_source_locate(&adapter->names, name, shape, &view, b->err));
    /* A pair that stays unclaimed is refused. */
    if (!puna_builder_ok(b) || view.layout.transform) return NULL;

    const puna_type_info *stored = puna_pair_of(view.pieces[0])->a->type;
    *term = (puna_term){.adapter = (int32_t)index, .type = stored->block_weights == 1 ? stored->type : PUNA_F32};
    for (size_t i = 0; i < view.n_pieces; i++) {
        const size_t rank = view.pieces[i] ? check_pair(b, adapter, &view, i) : 0;
        term->rank = PUNA_MAX(term->rank, rank);
    }
    if (!make_room(finder, term, shape)) return NULL;
    for (size_t i = 0; i < view.n_pieces; i++)
        if (view.pieces[i]) copy_pair(finder, adapter, &view, i, term);
    return term;
}

static puna_term *read_terms(puna_term_finder *finder, const puna_tensor *shape, const char *spelling) {
    puna_key stem;
    puna_tensor_name name = {PUNA_NO_LAYER, stem.text, "weight"};
    if (!puna_str_ends(puna_str_of(spelling), ".weight")) return NULL;
    if (puna_str_starts(puna_str_of(spelling), "blk.")) {
        char *dot;
        name.layer = (int)strtol(spelling + strlen("blk."), &dot, 10);
        spelling = dot + 1;
    }
    snprintf(stem.text, sizeof stem.text, "%.*s", (int)(strlen(spelling) - strlen(".weight")), spelling);
    puna_term *terms = NULL;
    for (size_t i = 0; i < finder->n_adapters; i++) terms = appended(terms, read_term(finder, i, name, shape));
    return terms;
}

/* ---- Tensors made of others ---- */

static puna_term *picked_rows(puna_term_finder *finder, const puna_tensor *picked, const puna_tensor *whole) {
    puna_term *terms = puna_terms_of(finder, whole, NULL);
    for (puna_term *term = terms; term; term = term->next) {
        const puna_term from = *term;
        const size_t rank = term->rank, a_size = rank * picked->cols;
        if (!make_room(finder, term, picked)) break;
        for (size_t m = 0; m < picked->count; m++)
            memcpy(term->a + m * a_size, from.a + puna_rows_origin(picked, m * picked->rows) / whole->rows * a_size,
                   a_size * sizeof(float));
        for (size_t r = 0; r < picked->count * picked->rows; r++)
            memcpy(term->b + r * rank, from.b + puna_rows_origin(picked, r) * rank, rank * sizeof(float));
    }
    return terms;
}

static puna_term *joined_rows(puna_term_finder *finder, const puna_tensor *joined, const puna_tensor *part,
                              size_t first_row) {
    puna_term *terms = puna_terms_of(finder, part, NULL);
    for (puna_term *term = terms; term; term = term->next) {
        float *b = puna_term_floats(finder, joined->rows * term->rank);
        if (b) memcpy(b + first_row * term->rank, term->b, part->rows * term->rank * sizeof *b);
        term->b = b;
    }
    return terms;
}

static void transpose(float *to, const float *from, size_t count, size_t rows, size_t cols) {
    for (size_t m = 0; m < count; m++, to += rows * cols)
        for (size_t r = 0; r < rows; r++)
            for (size_t c = 0; c < cols; c++) to[c * rows + r] = *from++;
}

puna_term *puna_terms_transposed(puna_term_finder *finder, puna_term *terms, const puna_tensor *tensor) {
    const puna_tensor turned = {.rows = tensor->cols, .cols = tensor->rows, .count = tensor->count};
    for (puna_term *term = terms; term; term = term->next) {
        const puna_term from = *term;
        if (!make_room(finder, term, &turned)) return NULL;
        transpose(term->a, from.b, tensor->count, tensor->rows, term->rank);
        transpose(term->b, from.a, tensor->count, term->rank, tensor->cols);
    }
    return terms;
}

puna_term *puna_terms_of(puna_term_finder *finder, const puna_tensor *tensor, const char *name) {
    const puna_tensor *whole = puna_rows_whole(tensor), *turned = puna_untransposed(tensor), *top, *bottom;
    puna_term *terms;
    if (whole) {
        terms = picked_rows(finder, tensor, whole);
    } else if (turned) {
        terms = puna_terms_transposed(finder, puna_terms_of(finder, turned, NULL), turned);
    } else if (puna_joined_parts(tensor, &top, &bottom)) {
        terms = joined_rows(finder, tensor, top, 0);
        terms = appended(terms, joined_rows(finder, tensor, bottom, top->rows));
    } else {
        terms = read_terms(finder, tensor, name ? name : tensor->name);
    }
    return puna_builder_ok(finder->b) ? terms : NULL;
}

/* ---- What is left over ---- */

/* PEFT also gives pairs to the modules of a vision tower, whose B stays zero if it only trains on text. */
static bool is_untrained(const puna_stored *b) {
    for (uint64_t i = 0; i < b->bytes; i++)
        if (b->file->data[b->offset + i]) return false;
    return true;
}

void puna_check_pairs_claimed(puna_term_finder *finder, const puna_open_adapter *adapter) {
    const puna_catalog *targets = &adapter->file.targets;
    bool has_effect = false;
    for (size_t i = 0; i < targets->n_tensors; i++) {
        const puna_adapter_pair *pair = puna_pair_of(&targets->tensors[i]);
        has_effect |= pair->a->claimed;
        if (!pair->a->claimed && !is_untrained(pair->b))
            puna_refuse_base(finder->b, adapter, "it changes '%.200s', and the model has no such matrix to adapt",
                             targets->tensors[i].name);
    }
    if (!has_effect) puna_refuse_base(finder->b, adapter, "it changes none of the model's matrices");
}
