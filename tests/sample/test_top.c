#include <math.h>

#include "base/alloc.h"
#include "sample/random.h"
#include "sample/top.h"
#include "support/test.h"

enum { COUNT = 5003 };

/* A token's place in the list is the number of tokens that beat it. */
static void check_top(const float *logits) {
    static puna_token expected[COUNT];
    int32_t pickable = 0;
    for (puna_token t = 0; t < COUNT; t++) {
        if (!(logits[t] > -INFINITY)) continue;
        int32_t place = 0;
        for (puna_token u = 0; u < COUNT; u++) place += logits[u] > logits[t] || (logits[u] == logits[t] && u < t);
        expected[place] = t;
        pickable++;
    }
    static const int32_t lengths[] = {1, 129, 1000, 3000, COUNT - 1};
    for (size_t i = 0; i < PUNA_COUNT(lengths); i++) {
        puna_candidate *top = puna_malloc(puna_row_top_room(lengths[i]), sizeof *top);
        const int32_t found = puna_row_top(logits, COUNT, lengths[i], top);
        assert_int_equal(found, PUNA_MIN(lengths[i], pickable));
        for (int32_t k = 0; k < found; k++)
            assert_true(top[k].token == expected[k] && top[k].logit == logits[expected[k]]);
        puna_free(top);
    }
}

TEST(the_list_is_exact_however_a_sample_misleads) {
    enum { SMOOTH, TIED, ZEROS, SAMPLE_HIGH, SAMPLE_LOW, MOSTLY_RULED_OUT, KINDS };
    static float rows[KINDS][COUNT];
    for (uint64_t t = 0; t < COUNT; t++) {
        const float x = (float)(puna_random_unit(1, t) * 20 - 17);
        rows[SMOOTH][t] = t == COUNT - 1 ? INFINITY : x;
        rows[TIED][t] = roundf(x);
        rows[ZEROS][t] = x > 1 ? (t % 2 ? 0.0f : -0.0f) : x - 2;
        rows[SAMPLE_HIGH][t] = t % 32 ? x : x + 50;
        rows[SAMPLE_LOW][t] = t % 32 ? x : x - 50;
        rows[MOSTLY_RULED_OUT][t] = t % 10 == 1 ? x : t % 3 ? NAN : -INFINITY;
    }
    for (int kind = 0; kind < KINDS; kind++) check_top(rows[kind]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_list_is_exact_however_a_sample_misleads)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
