/* src/base on Windows. It works in a folder of its own, whose name is not ASCII. */
#include <direct.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <windows.h>

#include "base/alloc.h"
#include "base/calendar.h"
#include "base/disk.h"
#include "base/draft_file.h"
#include "base/file.h"
#include "base/system.h"
#include "base/thread.h"
#include "support/test.h"

#define SCRATCH "scratch-ñ模型🦙"
#define WIDE_SCRATCH L"scratch-ñ模型🦙"

static puna_error err;

void test_abort(const char *file, int line, const char *message) {
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

static void assert_holds(const char *path, const char *text) {
    puna_buf content = {0};
    assert_ok(puna_file_read_all(path, 100, &content, &err));
    assert_string_equal(puna_buf_str(&content).data, text);
    puna_buf_free(&content);
}

static puna_status note_name(void *names, const char *name) {
    puna_buf_printf(names, "%s;", name);
    return PUNA_OK;
}

static void assert_lists(const char *folder, const char *expected) {
    puna_buf names = {0};
    assert_ok(puna_folder_list(folder, note_name, &names, &err));
    assert_string_equal(puna_buf_str(&names).data, expected);
    puna_buf_free(&names);
}

TEST(names_are_utf8_and_bytes_are_kept) {
    assert_ok(puna_disk_save("names\\é🦙", puna_str_of("a\r\nb\n\032c"), &err));
    assert_ok(puna_disk_save("names/b", puna_str_of(""), &err));
    assert_int_not_equal(GetFileAttributesW(L"names\\é🦙"), INVALID_FILE_ATTRIBUTES);
    assert_holds("names/é🦙", "a\r\nb\n\032c");
    assert_lists("names", "b;é🦙;");
    assert_true(puna_is_same_file("names/b", "NAMES\\B") && !puna_is_same_file("names/b", "names/é🦙"));
    assert_int_equal(puna_path_kind_of("names/"), PUNA_PATH_FOLDER);
    assert_int_equal(puna_path_kind_of("NUL"), PUNA_PATH_OTHER);
    assert_int_equal(puna_path_kind_of("\xff"), PUNA_PATH_MISSING);
}

TEST(a_path_may_be_long) {
    char *path = puna_format("long/%0200d/%0200d/file", 1, 2);
    assert_ok(puna_disk_save(path, puna_str_of("deep"), &err));
    assert_holds(path, "deep");
    assert_in_range(puna_disk_free_bytes("long/absent/file"), 1, UINT64_MAX - 1);
    assert_ok(puna_disk_remove_all("long", &err));
    assert_int_equal(puna_path_kind_of("long"), PUNA_PATH_MISSING);
    puna_free(path);
}

TEST(a_file_over_4_gib_is_written_mapped_and_read) {
    const uint64_t offset = (1ull << 32) + 12345;
    puna_draft_file *draft;
    assert_ok(puna_draft_file_create("large", offset + 4, &draft, &err));
    assert_ok(puna_draft_file_write(draft, offset, "tail", 4, &err));
    assert_ok(puna_draft_file_publish(draft, &err));
    puna_draft_file_close(draft);
    puna_file *file;
    char tail[4];
    uint64_t size;
    assert_ok(puna_file_open("large", &file, &err));
    assert_true(puna_disk_size("large", &size) && size == offset + 4 && file->size == size);
    assert_true(memcmp(file->data + offset, "tail", 4) == 0 && file->data[12345] == 0);
    assert_ok(puna_file_read(file, offset, tail, 4, &err));
    assert_memory_equal(tail, "tail", 4);
    assert_int_equal(puna_file_read(file, offset + 1, tail, 4, &err), PUNA_ERR_IO);
    puna_file_close(file);
}

TEST(a_file_is_replaced_whole_or_not_at_all) {
    puna_draft_file *draft;
    puna_file *reader;
    assert_ok(puna_disk_save("out/file", puna_str_of("old"), &err));
    assert_ok(puna_draft_file_create("out/file", 3, &draft, &err));
    assert_ok(puna_draft_file_write(draft, 0, "new", 3, &err));
    puna_draft_file_close(draft);
    assert_holds("out/file", "old");
    assert_lists("out", "file;");

    assert_ok(puna_file_open("out/file", &reader, &err));
    assert_int_equal(puna_check_writable("out/file", &err), PUNA_ERR_IO);
    assert_non_null(strstr(err.message, "in use"));
    puna_file_close(reader);
    assert_int_equal(puna_check_writable("out", &err), PUNA_ERR_ARGUMENT);

    assert_ok(puna_disk_save("out/file", puna_str_of("newer"), &err));
    assert_holds("out/file", "newer");
    assert_lists("out", "file;");
}

TEST(an_output_grows_locks_and_moves_while_open) {
    puna_output output, rival;
    assert_ok(puna_disk_save("growing", puna_str_of("ab"), &err));
    assert_ok(puna_output_open("growing", &output, &err));
    assert_ok(puna_output_add(&output, puna_str_of("cd"), &err));
    assert_holds("growing", "abcd");
    assert_ok(puna_output_clear(&output, &err));
    assert_ok(puna_output_add(&output, puna_str_of("e"), &err));
    assert_ok(puna_output_open("growing", &rival, &err));
    assert_true(puna_output_try_lock(&output) && !puna_output_try_lock(&rival));
    puna_output_close(&rival);
    assert_ok(puna_disk_move("growing", "moved/grown", &err));
    puna_output_close(&output);
    assert_holds("moved/grown", "e");
}

TEST(names_match_as_in_a_shell) {
    static const char *const matching[][2] = {{"*.c", "a.b.c"}, {"?x", "éx"}, {"[a-c]*", "b"},
                                              {"[!a]", "é"},    {".*", ".a"}, {"[", "["}};
    static const char *const others[][2] = {{"*.c", "a.cc"}, {"*", ".a"}, {"[a-c]", "d"}, {"[!a]", "a"}, {"a?", "a"}};
    for (size_t i = 0; i < PUNA_COUNT(matching); i++) assert_true(puna_name_matches(matching[i][0], matching[i][1]));
    for (size_t i = 0; i < PUNA_COUNT(others); i++) assert_false(puna_name_matches(others[i][0], others[i][1]));
}

TEST(dates_have_the_fields_of_c99) {
    const struct tm time = puna_universal_time(1609459200); /* a Friday, in the last week of the year before */
    puna_buf fields = {0};
    for (const char *directive = "CDeFgGRTuVY"; *directive; directive++) {
        char text[32];
        puna_buf_add(&fields, text, puna_time_field(text, sizeof text, *directive, &time));
        puna_buf_add_text(&fields, "|");
    }
    assert_string_equal(fields.data, "20|01/01/21| 1|2021-01-01|20|2020|00:00|00:00:00|5|53|2021|");
    puna_buf_free(&fields);
}

typedef struct {
    puna_pool *pool;
    atomic_int arrivals, faults;
} meeting;

enum { THREADS = 3, ROUNDS = 20 };

static void meet(void *user, int thread) {
    meeting *m = user;
    for (int round = 1; round <= ROUNDS; round++) {
        if (round == thread + 1) Sleep(5); /* the others fall asleep */
        m->arrivals++;
        puna_pool_barrier(m->pool);
        m->faults += m->arrivals != round * THREADS;
        puna_pool_barrier(m->pool);
    }
}

TEST(threads_meet_at_barriers) {
    meeting m = {0};
    assert_ok(puna_pool_create(THREADS, &m.pool, &err));
    puna_pool_run(m.pool, meet, &m);
    puna_pool_free(m.pool);
    assert_true(m.arrivals == ROUNDS * THREADS && m.faults == 0);
}

static int enter_scratch(void **state) {
    (void)state;
    return puna_disk_remove_all(SCRATCH, NULL) != PUNA_OK || _wmkdir(WIDE_SCRATCH) || _wchdir(WIDE_SCRATCH);
}

static int leave_scratch(void **state) {
    (void)state;
    return _chdir("..") || puna_disk_remove_all(SCRATCH, NULL) != PUNA_OK;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_utf8_and_bytes_are_kept),
        cmocka_unit_test(a_path_may_be_long),
        cmocka_unit_test(a_file_over_4_gib_is_written_mapped_and_read),
        cmocka_unit_test(a_file_is_replaced_whole_or_not_at_all),
        cmocka_unit_test(an_output_grows_locks_and_moves_while_open),
        cmocka_unit_test(names_match_as_in_a_shell),
        cmocka_unit_test(dates_have_the_fields_of_c99),
        cmocka_unit_test(threads_meet_at_barriers),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
