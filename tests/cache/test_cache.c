#include <string.h>

#include "base/alloc.h"
#include "support/page_memory.h"
#include "support/test.h"

enum { CONTEXT = 640, PAGE = PUNA_PAGE_TOKENS };

typedef struct {
    puna_sequence sequence;
    puna_token tokens[CONTEXT];
} text;

static page_memory *one_group(int32_t pages, int32_t window) {
    return page_memory_create(
        (puna_cache_options){.n_groups = 1, .pages = {pages}, .window = {window}, .context = CONTEXT});
}

/* Counts up from `first`. */
static text open_text(const page_memory *memory, puna_token first) {
    text t;
    assert_true(puna_sequence_init(&t.sequence, memory->options.n_groups, CONTEXT));
    for (int i = 0; i < CONTEXT; i++) t.tokens[i] = first + i;
    return t;
}

static bool grow(page_memory *memory, text *t, int32_t count) {
    if (!puna_cache_reserve(memory->cache, &t->sequence, count)) return false;
    page_memory_write(memory, &t->sequence, t->tokens, count);
    puna_cache_advance(memory->cache, &t->sequence, count, t->tokens);
    return true;
}

static void release(page_memory *memory, text *t) {
    page_memory_check(memory, &t->sequence, t->tokens);
    puna_cache_publish(memory->cache, &t->sequence, t->tokens);
    assert_true(puna_cache_rollback(memory->cache, &t->sequence, 0));
}

static void close_text(page_memory *memory, text *t) {
    release(memory, t);
    puna_sequence_free(&t->sequence);
}

static void store(page_memory *memory, puna_token first, int32_t count) {
    text t = open_text(memory, first);
    assert_true(grow(memory, &t, count));
    close_text(memory, &t);
}

static int32_t reusable(page_memory *memory, puna_token first, int32_t count) {
    text t = open_text(memory, first);
    puna_cache_reuse(memory->cache, &t.sequence, t.tokens, count);
    const int32_t length = t.sequence.length;
    close_text(memory, &t);
    return length;
}

TEST(the_lowest_free_pages_are_taken_first) {
    page_memory *memory = one_group(8, 0);
    text a = open_text(memory, 0), b = open_text(memory, 1000);
    assert_true(grow(memory, &a, 2 * PAGE) && grow(memory, &b, 1));
    assert_true(puna_cache_rollback(memory->cache, &a.sequence, 0));
    puna_cache_forget(memory->cache);
    assert_true(grow(memory, &b, 3 * PAGE));
    assert_memory_equal(b.sequence.pages[0], ((int32_t[]){2, 0, 1, 3}), 4 * sizeof(int32_t));
    close_text(memory, &a);
    close_text(memory, &b);
    page_memory_free(memory);
}

TEST(a_prefix_is_reused_to_the_token_and_its_last_page_copied) {
    page_memory *memory = one_group(8, 0);
    store(memory, 0, 150);
    text t = open_text(memory, 0);
    t.tokens[100] = -5;
    puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 200);
    assert_int_equal(t.sequence.length, 100);
    assert_true(grow(memory, &t, 50));
    assert_int_equal(memory->copies, 1);
    close_text(memory, &t);
    assert_int_equal(reusable(memory, 0, 200), 150);
    assert_int_equal(reusable(memory, 0, 70), 70);
    assert_int_equal(reusable(memory, 1, 200), 0);
    page_memory_free(memory);
}

TEST(only_sequences_of_one_variant_share_pages) {
    page_memory *memory = one_group(8, 0);
    store(memory, 0, 100);
    text t = open_text(memory, 0);
    t.sequence.variant = puna_fingerprint_of("adapter", 7);
    assert_int_equal(puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 200), 0);
    assert_true(grow(memory, &t, 150));
    release(memory, &t);
    assert_int_equal(puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 200), 150);
    close_text(memory, &t);
    assert_int_equal(reusable(memory, 0, 200), 100);
    page_memory_free(memory);
}

TEST(a_running_sequence_shares_its_full_pages) {
    page_memory *memory = one_group(8, 0);
    text t = open_text(memory, 0);
    assert_true(grow(memory, &t, 150));
    assert_int_equal(reusable(memory, 0, 150), 2 * PAGE);
    close_text(memory, &t);
    page_memory_free(memory);
}

TEST(the_least_recently_used_text_is_evicted_from_its_end) {
    page_memory *memory = one_group(6, 0);
    store(memory, 1000, 3 * PAGE);
    store(memory, 2000, 3 * PAGE);
    assert_int_equal(reusable(memory, 1000, CONTEXT), 3 * PAGE);
    store(memory, 3000, 2 * PAGE);
    assert_int_equal(reusable(memory, 1000, CONTEXT), 3 * PAGE);
    assert_int_equal(reusable(memory, 2000, CONTEXT), PAGE);
    page_memory_free(memory);
}

TEST(a_full_pool_still_lets_a_sequence_continue_its_shared_page) {
    page_memory *memory = one_group(2, 0);
    store(memory, 0, 100);
    text t = open_text(memory, 0);
    puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 100);
    assert_true(grow(memory, &t, 28));
    assert_false(grow(memory, &t, 1));
    assert_int_equal(memory->copies, 0);
    close_text(memory, &t);
    page_memory_free(memory);
}

TEST(a_window_holds_only_the_pages_it_sees) {
    page_memory *memory = one_group(3, 100);
    text t = open_text(memory, 0);
    for (int i = 0; i < 600; i++) assert_true(grow(memory, &t, 1));
    assert_int_equal(t.sequence.pages[0][6], -1);
    assert_true(puna_cache_rollback(memory->cache, &t.sequence, 7 * PAGE + 99));
    assert_false(puna_cache_rollback(memory->cache, &t.sequence, 7 * PAGE + 98));
    close_text(memory, &t);
    assert_int_equal(reusable(memory, 0, 570), 570);
    assert_int_equal(reusable(memory, 0, 500), 0);
    page_memory_free(memory);
}

TEST(checkpoints_are_evicted_last_and_the_earliest_first) {
    page_memory *memory = one_group(4, 10);
    text t = open_text(memory, 0);
    for (int32_t page = 0; page < 9; page++) {
        assert_true(grow(memory, &t, PAGE / 2));
        if (page % 2 && page < 6) puna_cache_keep_window(memory->cache, &t.sequence, t.sequence.length);
        assert_true(grow(memory, &t, PAGE / 2));
    }
    close_text(memory, &t);
    assert_int_equal(reusable(memory, 0, 5 * PAGE + 32), 5 * PAGE + 32);
    assert_int_equal(reusable(memory, 0, 4 * PAGE + 32), 4 * PAGE);
    assert_int_equal(reusable(memory, 0, PAGE + 32), 0);
    page_memory_free(memory);
}

TEST(a_window_that_is_evicted_comes_back_from_ram) {
    page_memory *memory = page_memory_create(
        (puna_cache_options){.n_groups = 1, .pages = {3}, .ram_pages = {2}, .window = {40}, .context = CONTEXT});
    text t = open_text(memory, 0);
    for (int i = 0; i < 60; i++) {
        assert_true(grow(memory, &t, 10));
        if (t.sequence.length == 140) puna_cache_keep_window(memory->cache, &t.sequence, 140);
    }
    release(memory, &t);
    assert_int_equal(memory->copies_to_ram, 2);
    puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 140);
    assert_int_equal(t.sequence.length, 140);
    assert_true(grow(memory, &t, 10));
    close_text(memory, &t);
    page_memory_free(memory);
}

static page_memory *hybrid(int32_t states, int32_t in_ram, int32_t checkpoints) {
    return page_memory_create((puna_cache_options){.n_groups = 3,
                                                   .pages = {states, 30, states},
                                                   .ram_pages = {in_ram, 0, in_ram},
                                                   .recurrent = {true, false, true},
                                                   .context = CONTEXT,
                                                   .checkpoints = checkpoints,
                                                   .ram_is_near = true});
}

/* Stores a text with a state at each of the `stops`, which end in zero. Negative ones are only passing. */
static void store_states(page_memory *memory, puna_token first, const int32_t *stops) {
    text t = open_text(memory, first);
    for (; *stops; stops++) {
        assert_true(grow(memory, &t, PUNA_MAX(*stops, -*stops) - t.sequence.length));
        puna_cache_keep_state(memory->cache, &t.sequence, t.tokens, *stops > 0);
    }
    close_text(memory, &t);
}

TEST(a_recurrent_text_is_reused_up_to_a_checkpoint) {
    page_memory *memory = hybrid(1, 8, 8);
    store_states(memory, 0, (const int32_t[]){70, 100, 128, 200, 0});
    static const int32_t cases[][2] = {{69, 0}, {70, 70}, {128, 70}, {199, 70}, {500, 200}};
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) assert_int_equal(reusable(memory, 0, cases[i][0]), cases[i][1]);

    text t = open_text(memory, 0);
    t.tokens[90] = -1;
    assert_int_equal(puna_cache_reuse(memory->cache, &t.sequence, t.tokens, 300), 90);
    assert_true(grow(memory, &t, 5));
    assert_false(puna_cache_rollback(memory->cache, &t.sequence, 72));
    close_text(memory, &t);
    page_memory_free(memory);
}

TEST(without_ram_the_last_state_still_serves_the_next_turn) {
    page_memory *memory = hybrid(1, 0, 8);
    store_states(memory, 0, (const int32_t[]){70, 200, 0});
    assert_int_equal(reusable(memory, 0, 199), 0);
    assert_int_equal(reusable(memory, 0, 300), 200);
    page_memory_free(memory);
}

TEST(passing_states_give_way_first) {
    const int32_t room[][3] = {{1, 20, 4}, {1, 3, 20}, {4, 0, 20}};
    for (size_t i = 0; i < PUNA_COUNT(room); i++) {
        page_memory *memory = hybrid(room[i][0], room[i][1], room[i][2]);
        store_states(memory, 0, (const int32_t[]){50, 100, -192, -256, -320, -384, -448, 500, 0});
        assert_int_equal(reusable(memory, 0, 60), 50);
        assert_int_equal(reusable(memory, 0, 400), 100);
        assert_int_equal(reusable(memory, 0, 499), 448);
        assert_int_equal(reusable(memory, 0, 600), 500);
        page_memory_free(memory);
    }
}

TEST(the_states_of_the_text_used_longest_ago_go_first) {
    page_memory *memory = hybrid(1, 3, 8);
    store_states(memory, 1000, (const int32_t[]){50, 100, 0});
    store_states(memory, 2000, (const int32_t[]){50, 100, 0});
    assert_int_equal(reusable(memory, 1000, 200), 100);
    store_states(memory, 3000, (const int32_t[]){50, 100, 0});
    assert_int_equal(reusable(memory, 2000, 200), 0);
    assert_int_equal(reusable(memory, 1000, 60), 50);
    page_memory_free(memory);
}

/* Rare ones among zeros, so that texts agree for long stretches and part anywhere in a page. */
static void rewrite_future(uint64_t *random, text *t) {
    for (int32_t i = t->sequence.length; i < CONTEXT; i++) t->tokens[i] = roll(random, 150) == 0;
}

static void random_action(page_memory *memory, uint64_t *random, text *t, const text *other) {
    puna_cache *cache = memory->cache;
    const int32_t length = t->sequence.length, room = CONTEXT - length, action = roll(random, 10);
    if (action == 0) {
        release(memory, t);
        rewrite_future(random, t);
        puna_cache_reuse(cache, &t->sequence, t->tokens, roll(random, CONTEXT));
    } else if (action == 1 && other != t) {
        release(memory, t);
        memcpy(t->tokens, other->tokens, sizeof t->tokens);
        puna_cache_fork(cache, &t->sequence, &other->sequence);
        rewrite_future(random, t);
    } else if (action == 2) {
        puna_cache_rollback(cache, &t->sequence, length - roll(random, PUNA_MIN(length, 80) + 1));
        rewrite_future(random, t);
    } else if (action >= 8) {
        puna_cache_keep_window(cache, &t->sequence, length);
        puna_cache_keep_state(cache, &t->sequence, t->tokens, action == 8);
    } else if (room > 0) {
        const int32_t count = 1 + roll(random, PUNA_MIN(room, action == 3 ? 150 : 20));
        const bool promised = puna_cache_has_room(cache, &t->sequence, length + count, count);
        assert_true(grow(memory, t, count) || !promised);
    }
}

TEST(no_sequence_ever_sees_the_keys_of_another) {
    enum { TEXTS = 4 };
    for (uint64_t seed = 0; seed < 90; seed++) {
        uint64_t random = seed;
        puna_cache_options options = {.n_groups = 1 + roll(&random, 3), .context = CONTEXT};
        options.checkpoints = roll(&random, 6);
        options.ram_is_near = roll(&random, 2);
        const int32_t states = 1 + roll(&random, 6), ram_pages = roll(&random, 6);
        for (int g = 0; g < options.n_groups; g++) {
            options.recurrent[g] = roll(&random, 3) == 0;
            options.pages[g] = options.recurrent[g] ? states : 4 + roll(&random, 20);
            options.ram_pages[g] = ram_pages;
            options.window[g] = roll(&random, 2) ? 1 + roll(&random, 200) : 0;
        }
        page_memory *memory = page_memory_create(options);
        text texts[TEXTS];
        for (int i = 0; i < TEXTS; i++) texts[i] = open_text(memory, 0);
        for (int step = 0; step < 500; step++) {
            text *actor = &texts[roll(&random, TEXTS)];
            random_action(memory, &random, actor, &texts[roll(&random, TEXTS)]);
            for (int i = 0; i < TEXTS; i++) page_memory_check(memory, &texts[i].sequence, texts[i].tokens);
        }
        for (int i = 0; i < TEXTS; i++) close_text(memory, &texts[i]);
        store(memory, 5000, 4 * PAGE); /* whatever the tree holds can be evicted */
        page_memory_free(memory);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_lowest_free_pages_are_taken_first),
        cmocka_unit_test(a_prefix_is_reused_to_the_token_and_its_last_page_copied),
        cmocka_unit_test(only_sequences_of_one_variant_share_pages),
        cmocka_unit_test(a_running_sequence_shares_its_full_pages),
        cmocka_unit_test(the_least_recently_used_text_is_evicted_from_its_end),
        cmocka_unit_test(a_full_pool_still_lets_a_sequence_continue_its_shared_page),
        cmocka_unit_test(a_window_holds_only_the_pages_it_sees),
        cmocka_unit_test(checkpoints_are_evicted_last_and_the_earliest_first),
        cmocka_unit_test(a_window_that_is_evicted_comes_back_from_ram),
        cmocka_unit_test(a_recurrent_text_is_reused_up_to_a_checkpoint),
        cmocka_unit_test(without_ram_the_last_state_still_serves_the_next_turn),
        cmocka_unit_test(passing_states_give_way_first),
        cmocka_unit_test(the_states_of_the_text_used_longest_ago_go_first),
        cmocka_unit_test(no_sequence_ever_sees_the_keys_of_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
