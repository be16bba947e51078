/* The ops on rows, and the dispatch of every op. */
#include <math.h>
#include <string.h>

#include "backend/ref/ops.h"

static void add_row(puna_ref *ref, const puna_tensor *table, int32_t row, float *out) {
    if (!table) return;
    puna_ref_decode_row(puna_ref_matrix_of(ref, table, 0), (size_t)row, ref->row);
    for (size_t i = 0; i < table->cols; i++) out[i] += ref->row[i];
}

static void embed(puna_ref *ref, const puna_embed_op *op, puna_ref_operands io) {
    const puna_batch *batch = ref->batch;
    for (size_t t = 0; t < io.rows; t++) {
        const puna_token token = op->ignores_embeddings ? PUNA_MAX(batch->tokens[t], 0) : batch->tokens[t];
        float *out = io.out + t * io.out_width;
        if (token >= 0 && !op->table) {
            memset(out, 0, io.out_width * sizeof *out);
        } else if (token >= 0) {
            puna_ref_decode_row(puna_ref_matrix_of(ref, op->table, 0), (size_t)token, out);
            for (size_t i = 0; i < io.out_width; i++) out[i] *= puna_scale_of(op->scale);
        } else {
            const float *embeddings = puna_embeddings_part(batch, op->part, io.out_width);
            memcpy(out, embeddings + (size_t)(-1 - token) * io.out_width, io.out_width * sizeof *out);
        }
        add_row(ref, op->positions, batch->positions[t].axis[0], out);
        add_row(ref, op->segments, batch->positions[t].axis[1], out);
    }
}

static void norm_columns(const puna_op *op, puna_ref_operands io) {
    const size_t count = op->columns.count ? (size_t)op->columns.count : io.in_width;
    const size_t group = op->columns.group ? (size_t)op->columns.group : count;
    memcpy(io.out, io.in, io.rows * io.in_width * sizeof *io.in);
    for (size_t t = 0; t < io.rows; t++) {
        float *x = io.out + t * io.out_width + op->columns.first;
        for (size_t at = 0; at < count; at += group) {
            const puna_norm part = puna_norm_from(op->norm, at);
            puna_ref_normalize(&part, x + at, group, x + at);
        }
    }
}

static void elementwise(const puna_elementwise_op *op, puna_ref_operands io) {
    const size_t spread = (size_t)PUNA_MAX(op->spread, 1);
    memset(io.out, 0, io.rows * io.out_width * sizeof *io.out);
    for (size_t t = 0; t < io.rows; t++) {
        float *out = io.out + t * io.out_width + op->out_first;
        for (size_t i = 0; i < (op->count ? (size_t)op->count : io.out_width); i++) {
            double x = io.in[t * io.in_width + (size_t)op->first + i / spread];
            if (op->least < op->most) x = x < op->least ? op->least : x > op->most ? op->most : x;
            x *= puna_scale_of(op->in_scale);
            const double factor = io.second ? io.second[t * io.second_width + (size_t)op->second_first + i] : 1;
            out[i] = (float)(puna_scale_of(op->scale) * puna_ref_activate(op->act, x) * factor);
        }
    }
}

static void gate(const puna_gate_op *op, puna_ref_operands io) {
    const size_t size = io.out_width / (size_t)op->stretches;
    for (size_t i = 0; i < io.rows * io.out_width; i++) {
        const float *pair = io.in + i + i / size * size;
        io.out[i] = puna_ref_gate(op->act, op->limit, pair[0], pair[size]);
    }
}

static void select_rows(const puna_batch *batch, puna_ref_operands io) {
    for (size_t t = 0; t < io.rows; t++)
        memcpy(io.out + t * io.out_width, io.in + (size_t)batch->outputs[t] * io.in_width, io.in_width * sizeof *io.in);
}

static void matmul(puna_ref *ref, const puna_matmul_op *op, puna_ref_operands io) {
    size_t column = 0;
    for (int p = 0; p < op->n_parts; p++) {
        const puna_ref_matrix matrix = puna_ref_matrix_of(ref, op->parts[p].weight, 0);
        float *out = op->gated && p == 1 ? ref->second : io.out + column;
        puna_ref_project(ref, matrix, op->parts[p].bias, io.in, io.rows, out, io.out_width);
        for (size_t t = 0; t < io.rows; t++)
            for (size_t r = 0; r < matrix.rows; r++) out[t * io.out_width + r] *= puna_scale_of(op->parts[p].scale);
        column += matrix.rows;
    }
    for (size_t i = 0; i < io.rows * io.out_width; i++)
        io.out[i] = op->gated ? puna_ref_gate(op->act, op->limit, io.out[i], ref->second[i])
                              : (float)puna_ref_activate(op->act, io.out[i]);
}

static void head_matmul(puna_ref *ref, const puna_tensor *weights, puna_ref_operands io) {
    const size_t in_size = io.in_width / weights->count, out_size = io.out_width / weights->count;
    for (size_t head = 0; head < io.rows * weights->count; head++) {
        const float *in = io.in + head * in_size;
        float *out = io.out + head * out_size;
        puna_ref_project(ref, puna_ref_matrix_of(ref, weights, head % weights->count), NULL, in, 1, out, 0);
        memcpy(out + weights->rows, in + weights->cols, (in_size - weights->cols) * sizeof *in);
    }
}

/* ---- Every op: a norm on the way in, a residual on the way out ---- */

static puna_ref_operands operands_of(puna_ref *ref, const puna_op *op) {
    const puna_graph *graph = ref->plan->graph;
    puna_ref_operands io = {.in = puna_ref_value(ref, op->in),
                            .second = op->second ? puna_ref_value(ref, op->second) : NULL,
                            .out = puna_ref_value(ref, op->out),
                            .rows = puna_value_rows(graph, op->out ? op->out : op->in, ref->batch),
                            .in_width = graph->shapes[op->in].width,
                            .second_width = graph->shapes[op->second].width,
                            .out_width = graph->shapes[op->out].width};
    if (op->norm.kind == PUNA_NORM_NONE || op->kind == PUNA_OP_NORM) return io;
    for (size_t t = 0; t < io.rows; t++)
        puna_ref_normalize(&op->norm, io.in + t * io.in_width, io.in_width, ref->normed + t * io.in_width);
    io.in = ref->normed;
    return io;
}

static void each_token(puna_ref *ref, const puna_op *op, puna_ref_token_op *compute, puna_ref_operands io) {
    for (const puna_batch_run *run = ref->batch->runs; run < ref->batch->runs + ref->batch->n_runs; run++)
        for (int32_t t = run->first_token; t < run->first_token + run->n_tokens; t++)
            compute(ref, op, run, (size_t)t, io);
}

void puna_ref_run_op(puna_ref *ref, const puna_op *op) {
    const puna_ref_operands io = operands_of(ref, op);
    if (!io.rows) return;
    switch (op->kind) {
    case PUNA_OP_EMBED: embed(ref, &op->embed, io); break;
    case PUNA_OP_SELECT_ROWS: select_rows(ref->batch, io); break;
    case PUNA_OP_NORM: norm_columns(op, io); break;
    case PUNA_OP_ELEMENTWISE: elementwise(&op->elementwise, io); break;
    case PUNA_OP_MATMUL: matmul(ref, &op->matmul, io); break;
    case PUNA_OP_HEAD_MATMUL: head_matmul(ref, op->head_matmul.weights, io); break;
    case PUNA_OP_ROPE_STORE: each_token(ref, op, puna_ref_rope_store, io); break;
    case PUNA_OP_ATTENTION: each_token(ref, op, puna_ref_attention, io); break;
    case PUNA_OP_INDEX: each_token(ref, op, puna_ref_index, io); break;
    case PUNA_OP_SPARSE_ATTENTION: each_token(ref, op, puna_ref_sparse_attention, io); break;
    case PUNA_OP_MIX_STREAMS: puna_ref_mix_streams(&op->mix_streams, io); break;
    case PUNA_OP_STREAM_WEIGHTS: puna_ref_stream_weights(&op->stream_weights, io); break;
    case PUNA_OP_COMPRESS: each_token(ref, op, puna_ref_compress, io); break;
    case PUNA_OP_CONV: each_token(ref, op, puna_ref_conv, io); break;
    case PUNA_OP_SCAN: each_token(ref, op, puna_ref_scan, io); break;
    case PUNA_OP_DELTA: each_token(ref, op, puna_ref_delta, io); break;
    case PUNA_OP_ROUTE: puna_ref_route(ref, &op->route, io); break;
    case PUNA_OP_EXPERTS: puna_ref_experts(ref, &op->experts, io); break;
    case PUNA_OP_EXPERT_MATMUL: puna_ref_expert_matmul(ref, &op->expert_matmul, io); break;
    case PUNA_OP_GATE: gate(&op->gate, io); break;
    case PUNA_OP_CANDIDATES: puna_ref_candidates(ref, io); break;
    case PUNA_OP_KINDS: break;
    }
    if (!op->residual) return;
    const float *residual = puna_ref_value(ref, op->residual);
    for (size_t i = 0; i < io.rows * io.out_width; i++) io.out[i] += residual[i];
}
