#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "support/test.h"

TEST(sizes_that_overflow_give_null) {
    puna_arena arena = {0};
    assert_null(puna_malloc(SIZE_MAX / 2 + 2, 2));
    assert_null(puna_calloc(2, SIZE_MAX / 2 + 2));
    assert_null(puna_arena_alloc(&arena, SIZE_MAX / 2 + 2, 2));
    assert_null(puna_arena_text(&arena, "", SIZE_MAX));
    void *nothing = puna_malloc(0, 8);
    assert_non_null(nothing);
    puna_free(nothing);
}

TEST(an_array_keeps_its_items_whether_it_grows_or_not) {
    int *items = NULL;
    size_t capacity = 0;
    for (int i = 0; i < 1000; i++) {
        if (!PUNA_RESERVE(items, capacity, (size_t)i + 1) || !items) test_abort(__FILE__, __LINE__, "no room");
        items[i] = i;
    }
    const size_t before = capacity;
    assert_false(PUNA_RESERVE(items, capacity, SIZE_MAX / 2));
    assert_int_equal(capacity, before);
    for (int i = 0; i < 1000; i++) assert_int_equal(items[i], i);
    puna_free(items);
}

static size_t piece_size(size_t i) { return i % 50 == 49 ? 2000000 : i * i % 977; }

TEST(arena_pieces_are_zeroed_aligned_and_apart) {
    puna_arena arena = {0};
    uint8_t *pieces[200];
    for (size_t i = 0; i < PUNA_COUNT(pieces); i++) {
        assert_string_equal(puna_arena_text(&arena, "abcdef", 3), "abc");
        pieces[i] = puna_arena_alloc(&arena, piece_size(i), 1);
        assert_int_equal((uintptr_t)pieces[i] % _Alignof(max_align_t), 0);
        for (size_t at = 0; at < piece_size(i); at += 7) assert_int_equal(pieces[i][at], 0);
        memset(pieces[i], (int)i, piece_size(i));
    }
    for (size_t i = 0; i < PUNA_COUNT(pieces); i++)
        for (size_t at = 0; at < piece_size(i); at += 7) assert_int_equal(pieces[i][at], i);
    puna_arena_free(&arena);
    assert_int_equal(arena.bytes, 0);
}

static puna_str key_of(const int32_t *number) { return (puna_str){(const char *)number, sizeof *number}; }

/* The keys hold NULs. What was added must survive a failure to grow. */
static puna_status fill_map(void *user) {
    (void)user;
    int32_t keys[3000], added = 0;
    for (int32_t i = 0; i < 3000; i++) keys[i] = i;
    puna_map map = {0};
    while (added < 2000 && puna_map_set(&map, key_of(&keys[added]), added)) added++;
    for (int32_t i = 0; i < 3000; i++) assert_int_equal(puna_map_get(&map, key_of(&i)), i < added ? i : -1);
    puna_map_free(&map);
    return added == 2000 ? PUNA_OK : PUNA_ERR_MEMORY;
}

TEST(a_map_finds_just_what_was_added) { test_each_allocation_failing(fill_map, NULL); }

TEST(setting_a_key_again_replaces_its_value) {
    puna_map map = {0};
    assert_true(puna_map_set(&map, puna_str_of(""), 0) && puna_map_set(&map, puna_str_of(""), INT32_MAX));
    assert_int_equal(puna_map_get(&map, puna_str_of("")), INT32_MAX);
    assert_int_equal(map.count, 1);
    assert_false(puna_map_reserve(&map, SIZE_MAX));
    puna_map_free(&map);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_that_overflow_give_null),
        cmocka_unit_test(an_array_keeps_its_items_whether_it_grows_or_not),
        cmocka_unit_test(arena_pieces_are_zeroed_aligned_and_apart),
        cmocka_unit_test(a_map_finds_just_what_was_added),
        cmocka_unit_test(setting_a_key_again_replaces_its_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
