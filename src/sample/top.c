#include "sample/top.h"

#include <math.h>

#include "base/alloc.h"
#include "base/compiler.h"
#include "base/half.h"
#include "sample/row.h"

enum { SAMPLE_STRIDE = 32, SCAN_WIDTH = 16, DIGIT_BITS = 8, DIGIT_VALUES = 1 << DIGIT_BITS };

static bool is_worse(puna_candidate a, puna_candidate b) {
    return a.logit < b.logit || (a.logit == b.logit && a.token > b.token);
}

/* Puts `added` in place of the root of a heap that has its worst candidate there. */
static void replace_worst(puna_candidate *heap, int32_t count, puna_candidate added) {
    int32_t hole = 0;
    for (int32_t child = 1; child < count; child = 2 * hole + 1) {
        if (child + 1 < count && is_worse(heap[child + 1], heap[child])) child++;
        if (!is_worse(heap[child], added)) break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = added;
}

/* Among every `stride`th logit. Always right, but slow for a long list. */
static int32_t top_by_heap(const float *logits, int32_t count, int32_t stride, int32_t wanted, puna_candidate *top) {
    for (int32_t i = 0; i < wanted; i++) top[i] = (puna_candidate){-1, -INFINITY};
    for (puna_token token = 0; token < count; token += stride)
        if (logits[token] > top[0].logit) replace_worst(top, wanted, (puna_candidate){token, logits[token]});

    int32_t found = 0;
    for (int32_t last = wanted - 1; last >= 0; last--) {
        const puna_candidate worst = top[0];
        replace_worst(top, last, top[last]);
        top[last] = worst;
        found += worst.token >= 0;
    }
    return found;
}

/* A logit that a few more than `wanted` reach, unless the sample is off by three deviations. */
static float guess_floor(const float *logits, int32_t count, int32_t wanted, puna_candidate *scratch) {
    const float expected = (float)wanted / SAMPLE_STRIDE;
    const int32_t rank = (int32_t)(expected + 3 * sqrtf(expected)) + 3;
    const int32_t found = top_by_heap(logits, count, SAMPLE_STRIDE, rank, scratch);
    return found ? scratch[found - 1].logit : INFINITY;
}

/* Bit i is set if logit i reaches the floor. With a table of bits, unlike shifts, the loop vectorises. */
static uint32_t reach_mask(const float *logits, float floor) {
    static const uint32_t bits[SCAN_WIDTH] = {0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
                                              0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};
    uint32_t mask = 0;
#pragma GCC unroll 4
    for (int i = 0; i < SCAN_WIDTH; i++) mask |= (0u - (uint32_t)(logits[i] >= floor)) & bits[i];
    return mask;
}

/* The logits that reach the floor, in order of ids; -1 if there is no room for them. */
static int32_t collect(const float *logits, int32_t count, float floor, int32_t room, puna_candidate *list) {
    int32_t found = 0;
    puna_token start = 0;
    for (; found + SCAN_WIDTH <= room && start + SCAN_WIDTH <= count; start += SCAN_WIDTH) {
        if (start % PUNA_ROW_BLOCK == 0 && start + PUNA_ROW_BLOCK <= count &&
            !puna_block_reaches(logits + start, floor)) {
            start += PUNA_ROW_BLOCK - SCAN_WIDTH;
            continue;
        }
        for (uint32_t mask = reach_mask(logits + start, floor); mask; mask &= mask - 1) {
            const puna_token token = start + puna_lowest_bit(mask);
            list[found++] = (puna_candidate){token, logits[token]};
        }
    }
    if (found + SCAN_WIDTH > room) return -1;
    for (puna_token token = start; token < count; token++)
        if (logits[token] >= floor) list[found++] = (puna_candidate){token, logits[token]};
    return found;
}

/* Of a number that rises as the logit falls. Adding zero makes both zeros one. */
static uint32_t digit_of(float logit, int shift) {
    const uint32_t bits = puna_float_bits(logit + 0.0f);
    return (bits >> 31 ? bits : bits ^ INT32_MAX) >> shift & (DIGIT_VALUES - 1);
}

/* Stable, so that ties stay in order of ids. */
static void sort_by_digit(const puna_candidate *from, int32_t count, int shift, puna_candidate *to) {
    int32_t starts[DIGIT_VALUES + 1] = {0};
    for (int32_t i = 0; i < count; i++) starts[digit_of(from[i].logit, shift) + 1]++;
    for (int digit = 1; digit < DIGIT_VALUES; digit++) starts[digit] += starts[digit - 1];
    for (int32_t i = 0; i < count; i++) to[starts[digit_of(from[i].logit, shift)]++] = from[i];
}

static int32_t list_room(int32_t wanted) { return 2 * wanted + 1024; }

size_t puna_row_top_room(int32_t wanted) { return 2 * (size_t)list_room(wanted); }

int32_t puna_row_top(const float *logits, int32_t count, int32_t wanted, puna_candidate *top) {
    const int32_t found = collect(logits, count, guess_floor(logits, count, wanted, top), list_room(wanted), top);
    if (found < wanted) return top_by_heap(logits, count, 1, wanted, top);
    puna_candidate *spare = top + found;
    for (int shift = 0; shift < 32; shift += 2 * DIGIT_BITS) {
        sort_by_digit(top, found, shift, spare);
        sort_by_digit(spare, found, shift + DIGIT_BITS, top);
    }
    return wanted;
}
