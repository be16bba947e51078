/* The body of the attention kernels. A block takes QUERIES queries that share their keys. It passes over its split of
 * those, KEYS at a time, and widens them and then their values to F16 in shared memory. The kernel defines
 * `shared_heads`, `has_values`, `score_cap`, and the functions that are only declared here. */
#define HEAD SIZE_0
#define VALUE SIZE_1
#define QUERIES SIZE_2
#define KEYS SIZE_3
#define OCTETS ((HEAD + 31) / 32 * 4)
#define STRIDE (OCTETS + 1)
#if defined(WITH_KHR_MATRICES) || defined(WITH_NV_MATRICES)
#define TEAMS (THREADS / LEAST_SUBGROUP)
#define DOWN (QUERIES / MATRIX_M)
#define TEAM_COLUMNS (TEAMS / DOWN * MATRIX_N) /* that the subgroups cover at once */
#define SCORE_STRIDE ((KEYS > TEAM_COLUMNS ? KEYS : TEAM_COLUMNS) + 4)
#else
#define SCORE_STRIDE (KEYS + 4)
#endif
#define LANES (THREADS / QUERIES < KEYS / 8 ? THREADS / QUERIES : KEYS / 8) /* that share a query's softmax */
#define SHARED \
    uvec4 queries[QUERIES * STRIDE]; \
    uvec4 tile[KEYS * STRIDE]; \
    uvec4 weights[QUERIES * (KEYS / 8 + 1)]; \
    float scores[QUERIES * SCORE_STRIDE]; \
    float parts[QUERIES * LANES]; \
    float shrinks[QUERIES]; \
    int firsts[QUERIES]; \
    int lasts[QUERIES];
#define CACHE_TYPES_ONLY
#include "common.h"
#include "runs.h"
#include "types.h"

#define WEIGHT_STRIDE (KEYS / 8 + 1)
#define NO_SCORE -1e30f

STRUCT(query_tile) {
    address run;
    int first, count; /* among the run's queries */
};

query_tile find_queries(context here);
/* Gives each query the first and last place that it sees, in `room.firsts` and `room.lasts`. Firsts rise. */
void find_places(context here, query_tile t);
address row_in_place(context here, query_tile t, bool is_value, int place);

/* A query's number among all heads of all tokens. Those past the tile's end repeat its last. */
int query_number(context here, query_tile t, int q) {
    const int query = t.first + min(q, t.count - 1);
    return (first_token_of(t.run) + query / shared_heads) * args.heads + block_y * shared_heads + query % shared_heads;
}

void load_queries(context here, query_tile t) {
    for (int i = thread_id; i < QUERIES * OCTETS; i += THREADS) {
        const address q = row_at(args.q, query_number(here, t, i / OCTETS), HEAD);
        const int octet = i % OCTETS;
        room.queries[i / OCTETS * STRIDE + octet] =
            narrow_to_halves(quad_of(q, 2 * octet, HEAD) * args.scale, quad_of(q, 2 * octet + 1, HEAD) * args.scale);
    }
}

/* Places that no query sees may hold anything, so they repeat one that is seen. */
void load_tile(context here, query_tile t, bool is_value, int start, int first, int last) {
    const int groups = CEIL_DIV(is_value ? VALUE : HEAD, GROUP);
    for (int i = thread_id; i < KEYS * groups; i += THREADS) {
        const address row = row_in_place(here, t, is_value, clamp(start + i / groups, first, last));
        const group_halves h =
            decode_halves(is_value ? SECOND_TYPE : TYPE, make_row(row, args.tables, OCTETS / 4), i % groups);
        unrolled_for (int k = 0; k < 4; k++) room.tile[i / groups * STRIDE + i % groups * 4 + k] = h.octets[k];
    }
}

#if defined(WITH_MATRICES)

#define ACROSS ((VALUE + MATRIX_N - 1) / MATRIX_N)
#define OWNED ((DOWN * ACROSS + TEAMS - 1) / TEAMS)
/* A subgroup keeps to one band of queries. */
#define own_band (subgroup_id % DOWN * MATRIX_M)
#define own_column(i) ((subgroup_id / DOWN + (i) * (TEAMS / DOWN)) * MATRIX_N)
#define SCORED ((KEYS + TEAM_COLUMNS - 1) / TEAM_COLUMNS)
sum_matrix sums[OWNED];

void score_keys(context here) {
    sum_matrix scores[SCORED];
    unrolled_for (int i = 0; i < SCORED; i++) scores[i] = sum_matrix(0.0f);
    unrolled_for (int k = 0; k < OCTETS; k += MATRIX_K / 8) {
        left_matrix q;
        load_matrix(q, room.queries, own_band * STRIDE + k, STRIDE, BY_ROWS);
        unrolled_for (int i = 0; i < SCORED; i++) {
            right_matrix keys;
            load_matrix(keys, room.tile, own_column(i) % KEYS * STRIDE + k, STRIDE, BY_COLUMNS);
            scores[i] = multiply_add(q, keys, scores[i]);
        }
    }
    unrolled_for (int i = 0; i < SCORED; i++)
        store_matrix(scores[i], room.scores, own_band * SCORE_STRIDE + own_column(i), SCORE_STRIDE, BY_ROWS);
}

void add_values(context here) {
    if (thread_id < QUERIES)
        unrolled_for (int c = 0; c < MATRIX_N; c++) room.scores[thread_id * SCORE_STRIDE + c] = room.shrinks[thread_id];
    synchronize();
    sum_matrix shrinks;
    load_matrix(shrinks, room.scores, own_band * SCORE_STRIDE, SCORE_STRIDE, BY_ROWS);
    unrolled_for (int i = 0; i < OWNED; i++)
        unrolled_for (int e = 0; e < shrinks.length(); e++) sums[i][e] *= shrinks[e];
    unrolled_for (int k = 0; k < KEYS; k += MATRIX_K) {
        left_matrix weights;
        load_matrix(weights, room.weights, own_band * WEIGHT_STRIDE + k / 8, WEIGHT_STRIDE, BY_ROWS);
        unrolled_for (int i = 0; i < OWNED; i++) {
            right_matrix values;
            load_matrix(values, room.tile, k * STRIDE + min(own_column(i), (ACROSS - 1) * MATRIX_N) / 8, STRIDE,
                        BY_ROWS);
            sums[i] = multiply_add(weights, values, sums[i]);
        }
    }
}

#else

/* A thread scores one key for several queries, and sums four columns of values for BAND queries at a time. */
#define QUERY_LANES (THREADS / KEYS)
#define SCORED ((QUERIES + QUERY_LANES - 1) / QUERY_LANES)
#define QUADS ((VALUE + 3) / 4)
#define BAND (QUERIES * QUADS >= 4 * THREADS ? 4 : QUERIES * QUADS >= 2 * THREADS ? 2 : 1)
#define OWNED ((QUERIES / BAND * QUADS + THREADS - 1) / THREADS)
#define own_band(i) (min((thread_id + (i)*THREADS) / QUADS * BAND, QUERIES - BAND))
#define own_quad(i) ((thread_id + (i)*THREADS) % QUADS)
STRUCT(value_sums) { vec4 quads[24]; }; /* GLSL cannot assign a struct whose size is specialised */

void score_keys(context here) {
    const int key = thread_id % KEYS, first = thread_id / KEYS;
    if (first >= QUERIES) return;
    vec4 scores[SCORED];
    unrolled_for (int i = 0; i < SCORED; i++) scores[i] = vec4(0.0f);
    for (int k = 0; k < OCTETS; k++) {
        const uvec4 words = room.tile[key * STRIDE + k];
        unrolled_for (int i = 0; i < SCORED; i++) {
            const uvec4 q = room.queries[(first + i * QUERY_LANES) * STRIDE + k];
            scores[i] += widen_halves(words.x, words.y) * widen_halves(q.x, q.y);
            scores[i] += widen_halves(words.z, words.w) * widen_halves(q.z, q.w);
        }
    }
    unrolled_for (int i = 0; i < SCORED; i++)
        room.scores[(first + i * QUERY_LANES) * SCORE_STRIDE + key] = dot(scores[i], vec4(1.0f));
}

value_sums add_values(context here, value_sums sums) {
    unrolled_for (int i = 0; i < OWNED * BAND; i++) sums.quads[i] *= room.shrinks[own_band(i / BAND) + i % BAND];
    for (int key = 0; key < KEYS; key++) {
        unrolled_for (int i = 0; i < OWNED; i++) {
            const uvec4 words = room.tile[key * STRIDE + (own_quad(i) >> 1)];
            const vec4 value = (own_quad(i) & 1) == 0 ? widen_halves(words.x, words.y) : widen_halves(words.z, words.w);
            unrolled_for (int q = 0; q < BAND; q++)
                sums.quads[i * BAND + q] += value * room.scores[(own_band(i) + q) * SCORE_STRIDE + key];
        }
    }
    return sums;
}

#endif

/* Turns scores into weights. `running` is the query's highest score so far, and this thread's share of its total. */
vec2 weigh_keys(context here, vec2 running, int start) {
    const int q = thread_id / LANES, first = thread_id % LANES * (KEYS / LANES);
    const bool takes_part = q < QUERIES;
    float scores[KEYS / LANES], highest = running.x;
    if (takes_part) {
        unrolled_for (int i = 0; i < KEYS / LANES; i++) {
            float score = room.scores[q * SCORE_STRIDE + first + i];
            if (score_cap > 0.0f) score = score_cap * safe_tanh(score / score_cap);
            scores[i] =
                start + first + i < room.firsts[q] || start + first + i > room.lasts[q] ? 2.0f * NO_SCORE : score;
            highest = max(highest, scores[i]);
        }
        room.parts[thread_id] = highest;
    }
    synchronize();
    if (!takes_part) return running;
    unrolled_for (int lane = 0; lane < LANES; lane++) highest = max(highest, room.parts[q * LANES + lane]);
    const float shrink = exp(running.x - highest);
    float total = running.y * shrink;
    unrolled_for (int i = 0; i < KEYS / LANES; i++) scores[i] = exp(scores[i] - highest), total += scores[i];
#if defined(WITH_MATRICES)
    unrolled_for (int i = 0; i < KEYS / LANES; i += 8)
        room.weights[q * WEIGHT_STRIDE + (first + i) / 8] =
            narrow_to_halves(vec4(scores[i], scores[i + 1], scores[i + 2], scores[i + 3]),
                             vec4(scores[i + 4], scores[i + 5], scores[i + 6], scores[i + 7]));
#else
    unrolled_for (int i = 0; i < KEYS / LANES; i++) room.scores[q * SCORE_STRIDE + first + i] = scores[i];
#endif
    if (first == 0) room.shrinks[q] = shrink;
    return vec2(highest, total);
}

address result_of(context here, query_tile t, int q) {
    return row_at(args.y, query_number(here, t, q) * args.splits + block_z, args.splits > 1 ? VALUE + 2 : VALUE);
}

/* Leaves in `shrinks` what each query's sums are to be multiplied by. */
void finish_softmax(context here, query_tile t, vec2 running) {
    const int q = thread_id / LANES;
    if (q < QUERIES) room.parts[thread_id] = running.y;
    synchronize();
    if (q < t.count && thread_id % LANES == 0) {
        float total = 0.0f;
        unrolled_for (int lane = 0; lane < LANES; lane++) total += room.parts[thread_id + lane];
        room.shrinks[q] = args.splits > 1 ? 1.0f : 1.0f / total;
        if (args.splits > 1)
            F32(result_of(here, t, q), VALUE) = running.x, F32(result_of(here, t, q), VALUE + 1) = total;
    }
    synchronize();
}

KERNEL {
    const query_tile t = find_queries(here);
    if (t.count <= 0) return;
    load_queries(here, t);
    find_places(here, t);
    synchronize();
    int last = -1;
    for (int q = 0; q < QUERIES; q++) last = max(last, room.lasts[q]);
    const int first = room.firsts[0], all_tiles = (last + KEYS) / KEYS;
    const int tiles_each = CEIL_DIV(all_tiles - first / KEYS, args.splits);
    const int first_tile = first / KEYS + block_z * tiles_each, end_tile = min(first_tile + tiles_each, all_tiles);

    vec2 running = vec2(NO_SCORE, 0.0f);
    if (args.sinks != 0 && block_z == 0)
        running = vec2(F32(args.sinks, query_number(here, t, thread_id / LANES) % args.heads),
                       thread_id % LANES == 0 ? 1.0f : 0.0f);
#if defined(WITH_MATRICES)
    unrolled_for (int i = 0; i < OWNED; i++) sums[i] = sum_matrix(0.0f);
#else
    value_sums sums;
    unrolled_for (int i = 0; i < OWNED * BAND; i++) sums.quads[i] = vec4(0.0f);
#endif
    for (int start = first_tile * KEYS; start < end_tile * KEYS; start += KEYS) {
        load_tile(here, t, false, start, first, last);
        synchronize();
        score_keys(here);
        synchronize();
        if (has_values) load_tile(here, t, true, start, first, last);
        running = weigh_keys(here, running, start);
        synchronize();
#if defined(WITH_MATRICES)
        add_values(here);
#else
        sums = add_values(here, sums);
#endif
        synchronize();
    }

    finish_softmax(here, t, running);
#if defined(WITH_MATRICES)
    for (int i = 0; i < OWNED; i++) {
        unrolled_for (int n = 0; n < OWNED; n++) /* as in product_tiles */
            if (n == i)
                store_matrix(sums[n], room.scores, own_band * SCORE_STRIDE + own_column(0), SCORE_STRIDE, BY_ROWS);
        synchronize();
        for (int e = thread_id; e < t.count * TEAM_COLUMNS; e += THREADS) {
            const int q = e / TEAM_COLUMNS, column = i * TEAM_COLUMNS + e % TEAM_COLUMNS;
            if (column < VALUE)
                F32(result_of(here, t, q), column) = room.scores[q * SCORE_STRIDE + e % TEAM_COLUMNS] * room.shrinks[q];
        }
        synchronize();
    }
#else
    unrolled_for (int i = 0; i < OWNED * BAND; i++) {
        const int q = own_band(i / BAND) + i % BAND, column = 4 * own_quad(i / BAND);
        if (thread_id + i / BAND * THREADS >= QUERIES / BAND * QUADS || q >= t.count) continue;
        const address y = result_of(here, t, q);
        unrolled_for (int k = 0; k < 4; k++)
            if (VALUE % 4 == 0 || column + k < VALUE) F32(y, column + k) = sums.quads[i][k] * room.shrinks[q];
    }
#endif
}
