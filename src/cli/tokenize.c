/* puna tokenize. It reads only the vocabulary, so the model needs no weights and may be of any family. */
#include "base/file.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/model_keys.h"
#include "cli/text.h"
#include "format/gguf.h"

static puna_status open_tokenizer(const puna_args *args, const char *path, puna_gguf **gguf, puna_tokenizer **out,
                                  puna_error *err) {
    puna_key_overrides overrides;
    PUNA_TRY(puna_model_keys_read(args, &overrides, err));
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER) {
        if (overrides.count == 0) return puna_tokenizer_from_folder(path, out, err);
        return puna_fail(err, PUNA_ERR_ARGUMENT, "--override-kv cannot change a folder's tokenizer; edit its files");
    }
    PUNA_TRY(puna_gguf_open(path, gguf, err));
    PUNA_TRY(puna_metadata_override(puna_gguf_metadata(*gguf), overrides, false, &args->console->reporter, err));
    const puna_status status = puna_tokenizer_from_gguf(puna_gguf_metadata(*gguf), out, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", path);
    return status;
}

/* Byte for byte: a byte order mark and line ends are tokens too. */
static puna_status read_text(const puna_args *args, puna_buf *out, puna_error *err) {
    if (args->prompt)
        puna_buf_add_text(out, args->prompt);
    else
        PUNA_TRY(puna_text_read_bytes(args->prompt_file ? args->prompt_file : "-", out, err));
    if (out->failed) return puna_fail_memory(err);
    if (args->tokenize.expand_escapes) puna_text_expand_escapes(out);
    return PUNA_OK;
}

static void print_ids(const puna_tokens *tokens) {
    putchar('[');
    for (size_t i = 0; i < tokens->count; i++) printf("%s%d", i ? ", " : "", tokens->ids[i]);
    puts("]");
}

static void print_pieces(puna_console *console, const puna_tokenizer *tokenizer, const puna_tokens *tokens) {
    for (size_t i = 0; i < tokens->count; i++) {
        printf("%6d -> '", tokens->ids[i]);
        puna_console_write(console, puna_tokenizer_piece(tokenizer, tokens->ids[i]));
        puts("'");
    }
}

static puna_status tokenize(const puna_args *args, const puna_tokenizer *tokenizer, puna_str input, puna_error *err) {
    puna_text text = {.text = input};
    if (!args->tokenize.no_bos) text.flags |= PUNA_ADD_SPECIAL;
    if (!args->tokenize.no_parse_special) text.flags |= PUNA_PARSE_SPECIAL;
    puna_tokens tokens = {0};
    const puna_status status = puna_tokenizer_encode(tokenizer, &text, &tokens, err);
    if (status == PUNA_OK) {
        if (args->tokenize.ids_only)
            print_ids(&tokens);
        else
            print_pieces(args->console, tokenizer, &tokens);
        if (args->tokenize.show_count) printf("Total number of tokens: %zu\n", tokens.count);
    }
    puna_free(tokens.ids);
    return status;
}

puna_status puna_tokenize_main(const puna_args *args, puna_error *err) {
    if ((args->prompt != NULL) + (args->prompt_file != NULL) + args->tokenize.from_stdin != 1)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give the text with exactly one of -p TEXT, -f FILE and --stdin");
    puna_hub_model found;
    PUNA_TRY(puna_load_find(args, &found, err));

    puna_gguf *gguf = NULL;
    puna_tokenizer *tokenizer = NULL;
    puna_buf text = {0};
    puna_status status = open_tokenizer(args, found.path, &gguf, &tokenizer, err);
    if (status == PUNA_OK) status = read_text(args, &text, err);
    if (status == PUNA_OK) status = tokenize(args, tokenizer, puna_buf_str(&text), err);

    puna_buf_free(&text);
    puna_tokenizer_free(tokenizer);
    puna_gguf_close(gguf);
    puna_free(found.path);
    return status;
}
