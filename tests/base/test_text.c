#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json.h"
#include "support/test.h"

TEST(strings_are_compared_within_their_length) {
    const puna_str s = {"Q4_Kxx", 4}, none = {0};
    assert_true(puna_str_is(s, "Q4_K") && puna_str_is_nocase(s, "q4_k") && puna_str_is(none, ""));
    assert_false(puna_str_is(s, "Q4_Kx") || puna_str_is(s, "q4_k") || puna_str_is_nocase(s, "q4\x7fk"));
    assert_true(puna_str_starts(s, "Q4") && puna_str_ends(s, "_K") && puna_str_ends(none, ""));
    assert_false(puna_str_starts(s, "Q4_Kx") || puna_str_ends(s, "xx") || puna_str_starts(none, "Q"));
    assert_true(puna_str_is(puna_str_without_bom(puna_str_of("\xef\xbb\xbfx")), "x"));
}

TEST(find_gives_the_first_match_from_an_offset) {
    const puna_str s = {"aab\0aabb", 7}, needle = puna_str_of("ab");
    assert_int_equal(puna_str_find(s, needle, 0), 1);
    assert_int_equal(puna_str_find(s, needle, 2), 5);
    assert_int_equal(puna_str_find(s, needle, 6), SIZE_MAX);
    assert_int_equal(puna_str_find(s, puna_str_of("abb"), 0), SIZE_MAX);
    assert_int_equal(puna_str_find(s, puna_str_of(""), 7), 7);
    assert_int_equal(puna_str_find(s, puna_str_of(""), 8), SIZE_MAX);
}

static puna_status fill_buffer(void *user) {
    (void)user;
    puna_buf buf = {0};
    assert_string_equal(puna_buf_str(&buf).data, "");
    for (int i = 0; i < 100; i++) puna_buf_printf(&buf, "%03d,", i);
    const bool failed = buf.failed;
    assert_int_equal(failed, buf.length != 400);
    assert_int_equal(strlen(puna_buf_str(&buf).data), buf.length);
    puna_buf_truncate(&buf, 7);
    if (!failed) assert_string_equal(buf.data, "000,001");
    puna_buf_free(&buf);
    return failed ? PUNA_ERR_MEMORY : PUNA_OK;
}

TEST(a_buffer_remembers_a_failure) { test_each_allocation_failing(fill_buffer, NULL); }

TEST(sizes_take_the_largest_unit) {
    assert_string_equal(puna_size(1).text, "1 byte");
    assert_string_equal(puna_size(1023).text, "1023 bytes");
    assert_string_equal(puna_size(3 << 19).text, "1.5 MiB");
    assert_string_equal(puna_size(UINT64_MAX).text, "16.0 EiB");
}

TEST(an_error_gains_a_context_and_a_cure) {
    puna_error err;
    assert_int_equal(puna_fail(&err, PUNA_ERR_IO, "%d%% lost", 5), PUNA_ERR_IO);
    puna_error_prefix(&err, "%s", "file");
    puna_error_advise(&err, "try again");
    assert_string_equal(err.message, "file: 5% lost; try again");
    puna_error_prefix(&err, "%3000s", "a long path");
    assert_fails(err.status, PUNA_ERR_IO, "5% lost; try again");
    assert_int_equal(puna_fail(NULL, PUNA_ERR_LIMIT, "unread"), PUNA_ERR_LIMIT);
}

TEST(an_error_is_valid_utf8_whatever_it_quotes) {
    puna_error err;
    puna_error_set(&err, PUNA_ERR_FORMAT, "'%.4s' and '%s'", "\xc3\xa9\xe4\xbd\xa0", "caf\xe9");
    assert_string_equal(err.message, "'\xc3\xa9?"
                                     "?' and 'caf?'");
    puna_error_set(&err, PUNA_ERR_FORMAT, "%*s\xc3\xa9", (int)sizeof err.message - 2, "");
    assert_string_equal(err.message + sizeof err.message - 2, "?");
}

static puna_status parse_unusual_json(void *user) {
    (void)user;
    const char *text = "\xef\xbb\xbf{\"a\\u0000\": \"x\\u0000\",\r\n\"most\": 1000000000000000019884624838656, "
                       "\"least\": -99999999999999999999, \"id\": 7}";
    json_t *json;
    PUNA_TRY(puna_json_parse(puna_str_of(text), "text", &json, NULL));
    assert_true(puna_str_equal(puna_json_str(json_object_getn(json, "a", 2)), (puna_str){"x", 2}));
    assert_true(json_real_value(json_object_get(json, "most")) == 1e30);
    assert_true(json_real_value(json_object_get(json, "least")) == -1e20);
    assert_int_equal(json_integer_value(json_object_get(json, "id")), 7);
    json_decref(json);
    return PUNA_OK;
}

TEST(json_takes_what_python_writes) { test_each_allocation_failing(parse_unusual_json, NULL); }

/* Each @ stands for a long run of letters. */
static puna_buf with_long_strings(const char *outline) {
    puna_buf text = {0};
    for (const char *c = outline; *c; c++)
        for (size_t i = 0; i < (*c == '@' ? 5000 + (size_t)(c - outline) : 1); i++)
            puna_buf_add(&text, *c == '@' ? &"abcdefg"[i % 7] : c, 1);
    return text;
}

TEST(long_strings_are_read_as_jansson_reads_them) {
    static const char *const outlines[] = {
        "\"@\"",
        "[\"\", \"@\", {\"a\": [\"@\", 1], \"b\": \"\\\"\", \"c\": \"\\\\\", \"d\": \"@\", \"d\": \"x@\"}]",
        "[\"@\\n\", \"\\\"@\", \"@\\\"\", \"\xc3\xa9@\", \"@\xc3\xa9\", \"@\", \"a\\u00002 1\"]",
        "[\"@\", \"\\u00002 1\"]",
        "{\"@\": \"@\"}",
        "[\"@\", \"@\xff\"]",
        "[\"@\n\"]",
        "[\"@\" \"@\"]",
        "[\"@\", \"@",
        "[\"@\", \"\\"};
    for (size_t i = 0; i < PUNA_COUNT(outlines); i++) {
        puna_buf text = with_long_strings(outlines[i]);
        json_error_t problem;
        json_t *expected = json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem), *json;
        puna_error err;
        const puna_status status = puna_json_parse(puna_buf_str(&text), "f", &json, &err);
        char place[32];
        snprintf(place, sizeof place, "column %d:", problem.column);
        assert_true(expected ? json_equal(json, expected) : status == PUNA_ERR_FORMAT && strstr(err.message, place));
        json_decref(expected);
        json_decref(json);
        puna_buf_free(&text);
    }
}

TEST(json_errors_give_the_place) {
    puna_error err;
    json_t *json;
    assert_fails(puna_json_parse(puna_str_of("[1,\n x]"), "f", &json, &err), PUNA_ERR_FORMAT, "line 2, column 2");
    assert_fails(puna_json_parse(puna_str_of("[1e999]"), "f", &json, &err), PUNA_ERR_FORMAT, "overflow");
    assert_fails(puna_json_parse((puna_str){0}, "f", &json, &err), PUNA_ERR_FORMAT, "cut short");
    assert_null(json);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_are_compared_within_their_length),
        cmocka_unit_test(find_gives_the_first_match_from_an_offset),
        cmocka_unit_test(a_buffer_remembers_a_failure),
        cmocka_unit_test(sizes_take_the_largest_unit),
        cmocka_unit_test(an_error_gains_a_context_and_a_cure),
        cmocka_unit_test(an_error_is_valid_utf8_whatever_it_quotes),
        cmocka_unit_test(json_takes_what_python_writes),
        cmocka_unit_test(long_strings_are_read_as_jansson_reads_them),
        cmocka_unit_test(json_errors_give_the_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
