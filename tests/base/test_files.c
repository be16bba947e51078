#define _POSIX_C_SOURCE 200809L
#include <sys/stat.h>
#include <unistd.h>

#include "base/disk.h"
#include "base/file.h"
#include "support/scratch.h"
#include "support/test.h"

static void assert_holds(const char *path, const char *text) {
    puna_error err;
    puna_buf content = {0};
    assert_ok(puna_file_read_all(path, puna_str_of(text).length, &content, &err));
    assert_string_equal(puna_buf_str(&content).data, text);
    puna_buf_free(&content);
}

TEST(reading_stops_at_the_limit) {
    puna_error err;
    puna_buf content = {0};
    test_write_text("five", "12345");
    assert_holds("five", "12345");
    assert_fails(puna_file_read_all("five", 4, &content, &err), PUNA_ERR_LIMIT, "five is larger than the limit");
    assert_fails(puna_file_read_all("absent", 4, &content, &err), PUNA_ERR_IO, "cannot open absent");
    assert_fails(puna_file_read_all(".", 4, &content, &err), PUNA_ERR_IO, "cannot read .");
    puna_buf_free(&content);
}

TEST(a_mapped_file_notices_that_it_shrank) {
    puna_error err;
    puna_file *file;
    char part[3];
    test_write_text("mapped", "abcdef");
    assert_ok(puna_file_open("mapped", &file, &err));
    assert_int_equal(file->size, 6);
    assert_memory_equal(file->data, "abcdef", 6);
    assert_ok(puna_file_read(file, 3, part, sizeof part, &err));
    assert_memory_equal(part, "def", sizeof part);
    assert_int_equal(truncate("mapped", 4), 0);
    assert_fails(puna_file_read(file, 3, part, sizeof part, &err), PUNA_ERR_IO, "mapped became shorter");
    puna_file_close(file);
}

TEST(only_regular_files_are_mapped) {
    puna_error err;
    puna_file *file;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_int_equal(puna_path_kind_of("pipe"), PUNA_PATH_OTHER);
    assert_int_equal(puna_path_kind_of("."), PUNA_PATH_FOLDER);
    assert_fails(puna_file_open("pipe", &file, &err), PUNA_ERR_IO, "pipe is not a regular file");
    assert_fails(puna_file_open(".", &file, &err), PUNA_ERR_IO, "not a regular file");
    assert_null(file);
}

static puna_status note_until_c(void *user, const char *name) {
    puna_buf_add_text(user, name);
    return name[0] == 'c' ? PUNA_ERR_CANCELLED : PUNA_OK;
}

TEST(a_folder_is_listed_in_order_until_a_failure) {
    test_write_text("list/d", "");
    test_write_text("list/b", "");
    test_write_text("list/c/inner", "");
    test_write_text("list/.a", "");
    puna_buf names = {0};
    assert_int_equal(puna_folder_list("list", note_until_c, &names, NULL), PUNA_ERR_CANCELLED);
    assert_string_equal(names.data, ".abc");
    puna_buf_free(&names);
}

TEST(links_and_moves_replace_what_was_there) {
    puna_error err;
    uint64_t size;
    test_write_text("target", "new");
    test_write_text("deep/link", "older");
    assert_ok(puna_disk_link("../target", "deep/link", &err));
    assert_true(puna_disk_is_link("deep/link") && puna_disk_size("deep/link", &size) && size == 3);
    assert_ok(puna_disk_move("target", "other/place", &err));
    assert_holds("other/place", "new");
    assert_int_equal(puna_path_kind_of("deep/link"), PUNA_PATH_MISSING);
    assert_fails(puna_disk_save("other/place/file", puna_str_of(""), &err), PUNA_ERR_IO, "other/place");
}

TEST(an_output_continues_its_file_until_cleared) {
    puna_error err;
    puna_output output;
    test_write_text("growing", "ab");
    assert_ok(puna_output_open("growing", &output, &err));
    assert_ok(puna_output_add(&output, puna_str_of("cd"), &err));
    assert_holds("growing", "abcd");
    assert_ok(puna_output_clear(&output, &err));
    assert_ok(puna_output_add(&output, puna_str_of("e"), &err));
    puna_output_close(&output);
    assert_holds("growing", "e");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_stops_at_the_limit),
        cmocka_unit_test(a_mapped_file_notices_that_it_shrank),
        cmocka_unit_test(only_regular_files_are_mapped),
        cmocka_unit_test(a_folder_is_listed_in_order_until_a_failure),
        cmocka_unit_test(links_and_moves_replace_what_was_there),
        cmocka_unit_test(an_output_continues_its_file_until_cleared),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
