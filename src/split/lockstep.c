/* A step of a model that is split by tensor. All shares run the same stages, and exchange a value after each. */
#include <string.h>

#include "base/system.h"
#include "split/member.h"

bool puna_lockstep_prepare(puna_member *m) {
    const puna_graph *graph = m->plan.graph;
    const puna_batch largest = {.n_tokens = m->plan.limits.tokens, .n_outputs = m->plan.limits.outputs};
    size_t most = 0;
    for (const puna_split_stage *stage = m->portion->stages; stage < m->portion->stages + m->portion->n_stages;
         stage++) {
        const puna_value value = stage->whole ? stage->whole : stage->value;
        if (value) most = PUNA_MAX(most, graph->shapes[value].width * puna_value_rows(graph, value, &largest));
    }
    m->rows = puna_arena_alloc(&m->buffers, most, sizeof *m->rows);
    m->spare = puna_arena_alloc(&m->buffers, puna_link_spare_floats(m->setup.link, most), sizeof *m->spare);
    return m->rows && m->spare;
}

/* The back end would wait for ever for a share that is gone. */
static puna_status wait_for_team(puna_member *m, puna_error *err) {
    puna_share_link *link = m->setup.link;
    const int64_t deadline = puna_now_ns() + link->step_limit_ns;
    for (bool is_done = !m->team || !m->collectives->poll; !is_done;) {
        PUNA_TRY(link->check(link, err));
        PUNA_TRY(m->collectives->poll(m->team, &is_done, err));
        if (link->step_limit_ns && puna_now_ns() > deadline)
            return puna_fail(err, PUNA_ERR_DEVICE, "a sum over %s does not end", m->collectives->name);
    }
    return PUNA_OK;
}

static puna_status sum(puna_member *m, const puna_split_stage *stage, const puna_batch *batch, puna_error *err) {
    const puna_backend *backend = m->device.backend;
    const size_t rows = puna_value_rows(m->plan.graph, stage->value, batch);
    const size_t count = rows * m->plan.graph->shapes[stage->value].width;
    if (rows == 0) return PUNA_OK;
    if (m->team) return m->collectives->sum(m->team, stage->value, stage->contributes, err);
    if (stage->contributes)
        PUNA_TRY(backend->read(m->program, stage->value, 0, rows, m->rows, err));
    else
        memset(m->rows, 0, count * sizeof *m->rows);
    PUNA_TRY(puna_link_sum(m->setup.link, m->rows, count, m->spare, err));
    return backend->write(m->program, stage->value, m->rows, err);
}

/* `spare` has each share's rows in turn. */
static void join_logits(puna_member *m, size_t rows, size_t width) {
    const float *from = m->spare;
    float *to = m->rows;
    for (int s = 0; s < m->setup.link->size; s++) {
        const size_t columns = m->division.portions[s].n_logits;
        for (size_t r = 0; r < rows; r++, from += columns) memcpy(to + r * width, from, columns * sizeof *to);
        to += columns;
    }
}

static puna_status gather(puna_member *m, const puna_split_stage *stage, const puna_batch *batch, puna_error *err) {
    puna_share_link *link = m->setup.link;
    const size_t rows = (size_t)batch->n_outputs;
    if (rows == 0) return PUNA_OK;
    PUNA_TRY(wait_for_team(m, err));
    if (stage->contributes) PUNA_TRY(m->device.backend->read(m->program, stage->value, 0, rows, m->spare, err));
    size_t floats = rows * m->portion->n_logits;
    if (link->rank > 0) return puna_link_send(link, 0, m->spare, floats * sizeof(float), PUNA_WAIT_IN_STEP, err);

    puna_transfer transfers[PUNA_MAX_SHARES];
    for (int s = 1; s < link->size; s++) {
        const size_t count = rows * m->division.portions[s].n_logits;
        transfers[s - 1] = (puna_transfer){s, false, m->spare + floats, count * sizeof(float)};
        floats += count;
    }
    PUNA_TRY(link->exchange(link, transfers, (size_t)link->size - 1, PUNA_WAIT_IN_STEP, err));
    join_logits(m, rows, floats / rows);
    return m->device.backend->write(m->program, stage->whole, m->rows, err);
}

puna_status puna_lockstep_step(puna_member *m, const puna_batch *batch, puna_error *err) {
    const puna_backend *backend = m->device.backend;
    PUNA_TRY(puna_member_begin(m, batch, err));
    for (const puna_split_stage *stage = m->portion->stages; stage < m->portion->stages + m->portion->n_stages;
         stage++) {
        if (stage->n_ops) PUNA_TRY(backend->run(m->program, stage->first_op, stage->n_ops, err));
        if (stage->then == PUNA_THEN_SUM) PUNA_TRY(sum(m, stage, batch, err));
        if (stage->then == PUNA_THEN_GATHER) PUNA_TRY(gather(m, stage, batch, err));
    }
    PUNA_TRY(wait_for_team(m, err));
    return backend->finish(m->program, &m->picked, err);
}
