/* Picks the highest logits of each row. */
#include <math.h>

#include "backend/cpu/ops.h"
#include "backend/cpu/pick.h"
#include "base/compiler.h"

typedef struct {
    const puna_float_kernels *kernels;
    const puna_pick *pick;
    puna_candidates *out;
    double sum;
} selection;

/* Gets the logits of consecutive tokens, and must heed the mask. */
typedef void span_visitor(selection *s, const float *logits, puna_token first, size_t n);

static bool is_allowed(const puna_pick *pick, puna_token token) {
    return !pick->allowed || (pick->allowed[token / 32] >> token % 32 & 1);
}

/* The first token from `token` on that is allowed, or forbidden, as `allowed` says; at most `end`. */
static puna_token next_token(const puna_pick *pick, puna_token token, puna_token end, bool allowed) {
    if (!pick->allowed) return allowed ? token : end;
    for (; token < end; token = (token / 32 + 1) * 32) {
        const uint32_t word = allowed ? pick->allowed[token / 32] : ~pick->allowed[token / 32];
        if (word >> token % 32) return PUNA_MIN(token + puna_lowest_bit(word >> token % 32), end);
    }
    return end;
}

/* Visits every logit, adjusted, in the order of the tokens. */
static void visit_logits(selection *s, const float *logits, span_visitor *visit) {
    const puna_pick *pick = s->pick;
    puna_token token = 0;
    for (int32_t i = 0; token < pick->n_tokens; i++) {
        const puna_token plain_end =
            i < pick->n_adjustments ? PUNA_MIN(pick->adjustments[i].token, pick->n_tokens) : pick->n_tokens;
        visit(s, logits + token, token, (size_t)(plain_end - token));
        token = plain_end;
        if (token < pick->n_tokens) {
            const puna_adjustment *change = &pick->adjustments[i];
            const float logit = logits[token];
            const float adjusted = (logit > 0 ? logit / change->repeat : logit * change->repeat) + change->bias;
            visit(s, &adjusted, token, 1);
        }
        token++;
    }
}

/* A mask has thousands of gaps, so the search runs across them and only what it finds is checked. */
static void keep_highest(selection *s, const float *logits, puna_token first, size_t n) {
    puna_candidates *out = s->out;
    for (size_t i = 0; i < n; i++) {
        i = (size_t)(next_token(s->pick, first + (puna_token)i, first + (puna_token)n, true) - first);
        const bool full = out->count == s->pick->count;
        i += s->kernels->find_above(logits + i, n - i, full ? out->top[out->count - 1].logit : -INFINITY);
        if (i == n) return;
        if (!is_allowed(s->pick, first + (puna_token)i)) continue;
        out->count += !full;
        int32_t place = out->count - 1;
        for (; place > 0 && logits[i] > out->top[place - 1].logit; place--) out->top[place] = out->top[place - 1];
        out->top[place] = (puna_candidate){first + (puna_token)i, logits[i]};
    }
}

static void add_to_sum(selection *s, const float *logits, puna_token first, size_t n) {
    const puna_token end = first + (puna_token)n;
    for (puna_token from = first, to; (from = next_token(s->pick, from, end, true)) < end; from = to) {
        to = next_token(s->pick, from, end, false);
        s->sum += s->kernels->sum_exp(logits + (from - first), (size_t)(to - from), s->out->top[0].logit);
    }
}

static void pick_row(const puna_float_kernels *kernels, const puna_pick *pick, const float *logits,
                     puna_candidates *out) {
    selection s = {kernels, pick, out, 0};
    out->count = 0;
    out->log_sum = -INFINITY;
    if (pick->count > 0) visit_logits(&s, logits, keep_highest);
    if (!pick->want_log_sum || out->count == 0) return;
    visit_logits(&s, logits, add_to_sum);
    out->log_sum = isinf(out->top[0].logit) ? INFINITY : out->top[0].logit + (float)log(s.sum);
}

void puna_cpu_pick_with(unsigned features, const puna_pick *pick, const float *logits, puna_candidates *out) {
    const puna_float_kernels kernels = puna_float_kernels_select(features);
    pick_row(&kernels, pick, logits, out);
}

void puna_cpu_candidates(puna_worker *worker, const puna_op *op, size_t rows) {
    const puna_program *program = worker->program;
    const float *logits = puna_value_data(program, op->in);
    for (size_t row; (row = puna_pool_ticket(program->pool)) < rows;)
        pick_row(&program->floats, &program->batch->picks[row], logits + row * puna_value_width(program, op->in),
                 &program->picked[row]);
}
