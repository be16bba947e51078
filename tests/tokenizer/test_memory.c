/* Running out of memory anywhere, while loading or encoding, gives an error and never other tokens. */
#include "support/test.h"

#include "tokenizer/tokenizer.h"

#define KEY "tokenizer.ggml."
#define MARK "\xe2\x96\x81"

static void add_strings(puna_metadata *m, const char *key, const char *const *items, size_t count) {
    puna_str *room = puna_metadata_add_array(m, puna_str_of(key), PUNA_KEY_STRING, count);
    assert_non_null(room);
    for (size_t i = 0; i < count; i++) room[i] = puna_str_of(items[i]);
}

static void add_string(puna_metadata *m, const char *key, const char *value) {
    puna_str *room = puna_metadata_add(m, puna_str_of(key), PUNA_KEY_STRING);
    assert_non_null(room);
    *room = puna_str_of(value);
}

typedef struct {
    const char *kind, *text;
    puna_token ids[4];
    size_t count;
    puna_metadata metadata;
} sample;

static puna_status load_and_encode(void *user) {
    const sample *s = user;
    puna_error err;
    puna_tokenizer *tokenizer;
    puna_tokens tokens = {0};
    puna_status status = puna_tokenizer_from_gguf(&s->metadata, &tokenizer, &err);
    if (status == PUNA_OK)
        status = puna_tokenizer_encode(tokenizer, &(puna_text){.text = puna_str_of(s->text)}, &tokens, &err);
    assert_int_equal(tokens.count, status == PUNA_OK ? s->count : 0);
    if (status == PUNA_OK) assert_memory_equal(tokens.ids, s->ids, s->count * sizeof *s->ids);
    puna_free(tokens.ids);
    puna_tokenizer_free(tokenizer);
    return status;
}

TEST(each_kind_survives_each_failing_allocation) {
    static const char *const tokens[] = {"?", "ab", "a", "b", MARK, (MARK "a"), "<dna>", "</dna>", "<oov>", "\xc4\xa0"};
    static const char *const merges[] = {"a b"};
    sample samples[] = {
        {"llama", "ab a\xff", .ids = {4, 1, 5, 0}, 4},
        {"gpt2", "ab a", .ids = {1, 9, 2}, 3},
        {"gemma4", "ab b", .ids = {1, 4, 3}, 3},
        {"hybriddna", "ab<dna>x</dna>", .ids = {1, 6, 8, 7}, 4},
        {"whitespace", "ab  a", .ids = {1, 2}, 2},
        {"bert",
         "\xc3\x81"
         "b a",
         .ids = {5, 3, 5}, 3},
        {"t5", "ab b", .ids = {1, 4, 3}, 3},
        {"rwkv", "aab", .ids = {2, 1}, 2},
    };
    for (sample *s = samples; s < samples + PUNA_COUNT(samples); s++) {
        add_string(&s->metadata, KEY "model", s->kind);
        add_string(&s->metadata, KEY "pre", "kimi-k2"); /* its pattern takes the most translating */
        add_strings(&s->metadata, KEY "tokens", tokens, PUNA_COUNT(tokens));
        add_strings(&s->metadata, KEY "merges", merges, PUNA_COUNT(merges));
        test_each_allocation_failing(load_and_encode, s);
        puna_metadata_free(&s->metadata);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_kind_survives_each_failing_allocation)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
