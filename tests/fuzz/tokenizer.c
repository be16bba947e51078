/* Any bytes as a text, followed by a tokenizer for it: a GGUF file, or the JSON files of a folder. */
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "format/gguf.h"
#include "fuzz/support/files.h"
#include "tokenizer/tokenizer.h"

static void check_decoding(const puna_tokenizer *t, const puna_token *ids, size_t count, bool show_control) {
    puna_detokenizer state = {.show_control = show_control, .at_start = true};
    puna_buf out = {0};
    for (size_t i = 0; i <= count; i++) {
        puna_buf_truncate(&out, 0);
        if (i < count)
            puna_detokenize(t, &state, ids[i], &out);
        else
            puna_detokenize_end(&state, &out);
        for (size_t at = 0; at < out.length;) {
            int32_t character;
            const ptrdiff_t length =
                utf8proc_iterate((const uint8_t *)out.data + at, (ptrdiff_t)(out.length - at), &character);
            if (length <= 0) abort();
            at += (size_t)length;
        }
    }
    puna_buf_free(&out);
}

static puna_tokens encode(const puna_tokenizer *t, puna_text text) {
    puna_tokens tokens = {0};
    puna_error err = {0};
    if (puna_tokenizer_encode(t, &text, &tokens, &err) != PUNA_OK && !err.message[0]) abort();
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < 0 || (size_t)tokens.ids[i] >= puna_tokenizer_size(t)) abort();
    return tokens;
}

static void use(const puna_tokenizer *t, puna_str text) {
    const puna_tokens parsed = encode(t, (puna_text){.text = text, .flags = PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL});
    check_decoding(t, parsed.ids, parsed.count, true);

    /* What a user wrote is encoded as if control tokens were not parsed at all. */
    const puna_tokens plain = encode(t, (puna_text){.text = text});
    const puna_tokens typed =
        encode(t, (puna_text){text, PUNA_PARSE_SPECIAL, &(puna_span){0, text.length}, text.length > 0});
    if (plain.count != typed.count ||
        (plain.count && memcmp(plain.ids, typed.ids, plain.count * sizeof *plain.ids) != 0))
        abort();

    /* A model may give any ids in any order, the first one past the end included. */
    puna_token ids[64];
    const size_t count = PUNA_MIN(text.length, PUNA_COUNT(ids));
    for (size_t i = 0; i < count; i++) ids[i] = (puna_token)((uint8_t)text.data[i] % (puna_tokenizer_size(t) + 1));
    check_decoding(t, ids, count, false);
    puna_free(parsed.ids);
    puna_free(plain.ids);
    puna_free(typed.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"tokenizer.json",         "tokenizer_config.json", "special_tokens_map.json",
                                        "generation_config.json", "config.json",           "dna_config.json"};
    puna_str input = {(const char *)data, size};
    const puna_str part = fuzz_next_part(&input);
    char *text = malloc(part.length); /* on its own, so that a read past its end is seen */
    memcpy(text, part.data, part.length);
    const char *folder = fuzz_write_files(input, names, PUNA_COUNT(names));

    puna_gguf *gguf = NULL;
    puna_tokenizer *t = NULL;
    puna_error err = {0};
    if (!puna_str_starts(input, "GGUF"))
        puna_tokenizer_from_folder(folder, &t, &err);
    else if (puna_gguf_open(fuzz_path_of(names[0]), &gguf, &err) == PUNA_OK)
        puna_tokenizer_from_gguf(puna_gguf_metadata(gguf), &t, &err);
    if (t)
        use(t, (puna_str){text, part.length});
    else if (!err.message[0])
        abort();
    puna_tokenizer_free(t);
    puna_gguf_close(gguf);
    free(text);
    return 0;
}
