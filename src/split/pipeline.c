/* A step of a model that is split by layer. The batch goes from share to share in pieces, so that all of them work at
 * once; the last gathers the rows that have outputs, and returns them to the first. */
#include "split/member.h"

static const puna_split_stage *layers_of(const puna_member *m, int share) { return m->division.portions[share].stages; }

/* The nearest share in that direction that has work, or -1. */
static int neighbour(const puna_member *m, int direction) {
    for (int s = m->setup.link->rank + direction; s >= 0 && s < m->setup.link->size; s += direction)
        if (layers_of(m, s)->n_ops) return s;
    return -1;
}

/* One more than the values have, so that even a batch without outputs has an answer to wait for. */
static size_t floats_in(const puna_member *m, const puna_parcel *parcel, const puna_batch *batch) {
    const puna_graph *graph = m->plan.graph;
    size_t floats = 1;
    for (size_t i = 0; i < parcel->n_values; i++)
        floats += graph->shapes[parcel->values[i]].width * puna_value_rows(graph, parcel->values[i], batch);
    return floats;
}

static bool prepare_parcel(puna_member *m, puna_parcel *parcel, int peer, size_t at_op) {
    const puna_batch largest = {.n_tokens = m->plan.limits.tokens, .n_outputs = m->plan.limits.outputs};
    parcel->peer = peer;
    if (peer < 0) return true;
    parcel->values = puna_arena_alloc(&m->buffers, m->plan.graph->n_values, sizeof *parcel->values);
    if (!parcel->values) return false;
    parcel->n_values = puna_values_crossing(m->plan.graph, at_op, parcel->values);
    parcel->floats = puna_arena_alloc(&m->buffers, floats_in(m, parcel, &largest), sizeof *parcel->floats);
    return parcel->floats != NULL;
}

bool puna_pipeline_prepare(puna_member *m) {
    const int rank = m->setup.link->rank;
    const puna_split_stage *own = layers_of(m, rank);
    int last = m->setup.link->size - 1;
    while (!layers_of(m, last)->n_ops) last--;
    m->piece.runs = puna_arena_alloc(&m->buffers, (size_t)m->plan.limits.runs, sizeof *m->piece.runs);
    m->piece.outputs = puna_arena_alloc(&m->buffers, (size_t)m->plan.limits.outputs, sizeof *m->piece.outputs);
    const int results_peer = rank == last ? 0 : rank == 0 ? last : -1;
    return m->piece.runs && m->piece.outputs && prepare_parcel(m, &m->in, neighbour(m, -1), own->first_op) &&
           prepare_parcel(m, &m->out, neighbour(m, 1), own->first_op + own->n_ops) &&
           prepare_parcel(m, &m->results, results_peer, layers_of(m, 0)[1].first_op);
}

/* The parcel is laid out for `batch`, of which the program has just run `piece`. */
static puna_status fill(puna_member *m, const puna_parcel *parcel, const puna_batch *batch,
                        const puna_batch_piece *piece, puna_error *err) {
    const puna_graph *graph = m->plan.graph;
    const puna_batch before = {.n_tokens = piece->first_token, .n_outputs = piece->first_output};
    float *floats = parcel->floats;
    for (const puna_value *v = parcel->values; v < parcel->values + parcel->n_values; v++) {
        const size_t width = graph->shapes[*v].width, rows = puna_value_rows(graph, *v, &piece->batch);
        float *place = floats + puna_value_rows(graph, *v, &before) * width;
        if (rows) PUNA_TRY(m->device.backend->read(m->program, *v, 0, rows, place, err));
        floats += puna_value_rows(graph, *v, batch) * width;
    }
    return PUNA_OK;
}

static puna_status empty(puna_member *m, const puna_parcel *parcel, const puna_batch *batch, puna_error *err) {
    const puna_graph *graph = m->plan.graph;
    const float *floats = parcel->floats;
    for (const puna_value *v = parcel->values; v < parcel->values + parcel->n_values; v++) {
        const size_t rows = puna_value_rows(graph, *v, batch);
        if (rows) PUNA_TRY(m->device.backend->write(m->program, *v, floats, err));
        floats += rows * graph->shapes[*v].width;
    }
    return PUNA_OK;
}

static puna_status post(puna_member *m, const puna_parcel *parcel, bool is_send, const puna_batch *batch,
                        puna_error *err) {
    puna_share_link *link = m->setup.link;
    const puna_transfer transfer = {parcel->peer, is_send, parcel->floats, floats_in(m, parcel, batch) * sizeof(float)};
    if (parcel->peer < 0 || parcel->peer == link->rank) return PUNA_OK;
    return link->exchange(link, &transfer, 1, PUNA_WAIT_IN_STEP, err);
}

static puna_status run_stage(puna_member *m, const puna_split_stage *stage, const puna_parcel *parcel,
                             const puna_batch *batch, puna_error *err) {
    PUNA_TRY(puna_member_begin(m, batch, err));
    PUNA_TRY(empty(m, parcel, batch, err));
    return stage->n_ops ? m->device.backend->run(m->program, stage->first_op, stage->n_ops, err) : PUNA_OK;
}

static puna_status run_piece(puna_member *m, const puna_batch *whole, puna_error *err) {
    const puna_batch *batch = &m->piece.batch;
    PUNA_TRY(post(m, &m->in, false, batch, err));
    PUNA_TRY(run_stage(m, m->portion->stages, &m->in, batch, err));
    PUNA_TRY(m->out.peer < 0 ? fill(m, &m->results, whole, &m->piece, err)
                             : fill(m, &m->out, batch, &(puna_batch_piece){*batch}, err));
    PUNA_TRY(m->device.backend->finish(m->program, &m->picked, err));
    return post(m, &m->out, true, batch, err);
}

puna_status puna_pipeline_step(puna_member *m, const puna_batch *batch, int32_t piece_tokens, puna_error *err) {
    const bool is_first = m->setup.link->rank == 0;
    m->piece = (puna_batch_piece){.runs = m->piece.runs, .outputs = m->piece.outputs};
    while (puna_piece_next(batch, piece_tokens, &m->piece)) PUNA_TRY(run_piece(m, batch, err));
    PUNA_TRY(post(m, &m->results, !is_first, batch, err));
    if (!is_first) return PUNA_OK;
    PUNA_TRY(run_stage(m, &m->portion->stages[1], &m->results, batch, err));
    return m->device.backend->finish(m->program, &m->picked, err);
}
