/* Finds the codewords nearest to a group's weights.
 *
 * A book is a subset of all combinations of its values. The search starts from the nearest combination and changes one
 * weight after another, keeping only the combinations that cost less than the best codeword met so far. It is exact. */
#include <math.h>
#include <string.h>

#include "base/compiler.h"
#include "quant/blocks.h"
#include "quant/search.h"

void puna_lattice_init(puna_lattice *lattice, const puna_scheme *scheme) {
    const puna_codebook *book = scheme->book;
    lattice->scheme = scheme;
    lattice->n_values = book->width == 8 ? 3 : 8;
    for (int v = 0; v < lattice->n_values; v++)
        lattice->values[v] = (float)(book->values[v] * (scheme->shift_weights ? 8 : 1));
    for (int i = 0; i < book->width; i++) lattice->place[i] = i ? lattice->place[i - 1] * lattice->n_values : 1;
    memset(lattice->code, -1, sizeof lattice->code);
    for (int code = 0; code < book->count; code++) {
        int point = 0;
        for (int i = 0; i < book->width; i++) point += lattice->place[i] * puna_codeword_rank(book, code, i);
        lattice->code[point] = (int16_t)code;
    }
}

static inline float square(float x) { return x * x; }

/* Replaces `code` with the nearest codeword to `x`, and returns its error. A good first guess saves time. */
static PUNA_ALWAYS_INLINE float nearest_of(const puna_lattice *lattice, const float *x, const float *costs,
                                           uint16_t *code, const int width, const int n_values) {
    const float *values = lattice->values;
    const float per_step = (float)(n_values - 1) / (values[n_values - 1] - values[0]);
    const int bits = 16 / width, guess = lattice->scheme->book->words[*code];
    int ranks[PUNA_RUN], start = 0;
    float least[PUNA_RUN], floor = 0, bound = 0;
    for (int i = 0; i < width; i++) {
        ranks[i] = (int)puna_round_within((x[i] - values[0]) * per_step, 0, (float)(n_values - 1));
        start += ranks[i] * lattice->place[i];
        floor += least[i] = costs[i] * square(x[i] - values[ranks[i]]);
    }
    if (lattice->code[start] >= 0) {
        *code = (uint16_t)lattice->code[start];
        return floor;
    }
    for (int i = 0; i < width; i++)
        bound += costs[i] * square(x[i] - values[guess >> bits * i & ((1 << bits) - 1)]) - least[i];

    float extras[PUNA_LATTICE_POINTS + 1];
    uint16_t points[PUNA_LATTICE_POINTS + 1];
    extras[0] = 0, points[0] = (uint16_t)start;
    int count = 1, best = *code;
    for (int i = 0; i < width; i++) {
        const int before = count;
        for (int direction = -1; direction <= 1; direction += 2) {
            for (int rank = ranks[i] + direction; rank >= 0 && rank < n_values; rank += direction) {
                const float change = costs[i] * square(x[i] - values[rank]) - least[i];
                if (!(change < bound)) break;
                const int step = (rank - ranks[i]) * lattice->place[i];
                for (int j = 0; j < before; j++) {
                    const float extra = extras[j] + change;
                    const int point = points[j] + step, found = lattice->code[point];
                    if (found >= 0 && extra < bound) bound = extra, best = found;
                    extras[count] = extra, points[count] = (uint16_t)point;
                    count += extra < bound;
                }
            }
        }
    }
    *code = (uint16_t)best;
    return floor + bound;
}

/* The codewords of one run. */
static float nearest(const puna_lattice *lattice, const float *x, const float *costs, uint16_t *codes) {
    if (lattice->n_values == 3) return nearest_of(lattice, x, costs, codes, 8, 3);
    return nearest_of(lattice, x, costs, codes, 4, 8) + nearest_of(lattice, x + 4, costs + 4, codes + 1, 4, 8);
}

static float round_signed(const puna_lattice *lattice, puna_group run, float inverse, unsigned signs, uint16_t *codes) {
    float x[PUNA_RUN];
    for (int i = 0; i < PUNA_RUN; i++) x[i] = run.weights[i] * inverse * (float)(1 - 2 * (int)(signs >> i & 1));
    return nearest(lattice, x, run.costs, codes);
}

/* Where the signs must be even and are not, the cheapest to have wrong is flipped; `thorough` tries the next too. */
static uint8_t round_magnitudes(const puna_lattice *lattice, puna_group run, float inverse, bool thorough,
                                uint16_t *codes) {
    unsigned signs = 0;
    for (int i = 0; i < PUNA_RUN; i++) signs |= (unsigned)(run.weights[i] < 0) << i;
    if (!lattice->scheme->even_signs || puna_even_signs(signs & 127) == signs) {
        round_signed(lattice, run, inverse, signs, codes);
        return (uint8_t)signs;
    }
    int first = 0, second = 1;
    float prices[PUNA_RUN];
    for (int i = 0; i < PUNA_RUN; i++) prices[i] = run.costs[i] * fabsf(run.weights[i]);
    for (int i = 1; i < PUNA_RUN; i++) first = prices[i] < prices[first] ? i : first;
    const float error = round_signed(lattice, run, inverse, signs ^ 1u << first, codes);
    if (!thorough) return (uint8_t)(signs ^ 1u << first);
    second = !first;
    for (int i = 0; i < PUNA_RUN; i++) second = i != first && prices[i] < prices[second] ? i : second;
    uint16_t other[2] = {codes[0], codes[lattice->n_values == 8]};
    if (!(round_signed(lattice, run, inverse, signs ^ 1u << second, other) < error))
        return (uint8_t)(signs ^ 1u << first);
    memcpy(codes, other, (lattice->n_values == 8 ? 2 : 1) * sizeof *codes);
    return (uint8_t)(signs ^ 1u << second);
}

/* Runs that share the sign of a shift take the one that suits them better. */
static void round_shifted(const puna_lattice *lattice, puna_group runs, float inverse, uint16_t *codes,
                          uint8_t *signs) {
    const int n_runs = lattice->scheme->shift_weights / PUNA_RUN;
    uint16_t found[2][4];
    float errors[2] = {0};
    for (int r = 0; r < n_runs; r++) {
        uint16_t code = codes[r];
        for (int negative = 0; negative < 2; negative++) {
            float x[PUNA_RUN];
            for (int i = 0; i < PUNA_RUN; i++)
                x[i] = runs.weights[r * PUNA_RUN + i] * inverse + (negative ? 1.0f : -1.0f);
            errors[negative] += nearest(lattice, x, runs.costs + r * PUNA_RUN, &code);
            found[negative][r] = code;
        }
    }
    const uint8_t negative = errors[1] < errors[0];
    for (int r = 0; r < n_runs; r++) codes[r] = found[negative][r], signs[r] = negative;
}

static void round_group(const puna_lattice *lattice, puna_group group, float scale, bool thorough, int g,
                        puna_fields *f, float *q) {
    const puna_scheme *scheme = lattice->scheme;
    const float inverse = puna_inverse(scale);
    for (int i = 0, at = g * scheme->group; i < scheme->group; i += PUNA_RUN, at += PUNA_RUN) {
        const puna_group run = {group.weights + i, group.costs + i};
        uint16_t *codes = f->codes + (scheme->book->width == 8 ? at / 8 : at / 4);
        uint8_t *signs = f->signs + at / PUNA_RUN;
        if (!scheme->shift_weights)
            *signs = round_magnitudes(lattice, run, inverse, thorough, codes);
        else if (i % scheme->shift_weights == 0)
            round_shifted(lattice, run, inverse, codes, signs);
        puna_expand_run(scheme, codes, *signs, q + i);
    }
}

void puna_lattice_round(const puna_lattice *lattice, puna_group group, float scale, int g, puna_fields *f, float *q) {
    round_group(lattice, group, scale, true, g, f, q);
}

void puna_lattice_try(const puna_lattice *lattice, puna_group group, int g, puna_fields *f, puna_trials *trials) {
    const puna_scheme *scheme = lattice->scheme;
    float total = 0, squares = 0, plain = 0;
    for (int i = 0; i < scheme->group; i++)
        total += group.costs[i], squares += group.costs[i] * square(group.weights[i]),
            plain += square(group.weights[i]);
    const float middle = sqrtf(0.3f * squares / total + 0.7f * plain / (float)scheme->group) / scheme->book_size;
    const int n_trials = scheme->shift_weights ? 2 : 3;
    const float spread = scheme->shift_weights ? 0.4f : 0.5f;
    *trials = (puna_trials){.total = total};
    for (int t = 0; t < PUNA_TRIALS; t++) trials->error[t] = INFINITY;
    for (int t = 0; t < n_trials; t++) {
        float q[32], qq = 0, qx = 0, error = 0;
        round_group(lattice, group, middle * (1 + spread * (0.5f - (float)t / (float)(n_trials - 1))), false, g, f, q);
        for (int i = 0; i < scheme->group; i++)
            qq += group.costs[i] * q[i] * q[i], qx += group.costs[i] * q[i] * group.weights[i];
        const float scale = qx / qq;
        for (int i = 0; i < scheme->group; i++) error += group.costs[i] * square(group.weights[i] - scale * q[i]);
        trials->scale[t] = scale, trials->qq[t] = qq, trials->error[t] = error;
    }
}
