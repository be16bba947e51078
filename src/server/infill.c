/* Prompts that ask a code model for the text between a prefix and a suffix. */
#include "server/routes.h"

typedef enum { PREFIX, SUFFIX, MIDDLE, REPOSITORY, FILE_BREAK, MARKS } mark;

static const struct {
    const char *keys[2], *spellings[5];
} marks[MARKS] = {
    [PREFIX] = {{"tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id"},
                {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"}},
    [SUFFIX] = {{"tokenizer.ggml.fim_suf_token_id", "tokenizer.ggml.suffix_token_id"},
                {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"}},
    [MIDDLE] = {{"tokenizer.ggml.fim_mid_token_id", "tokenizer.ggml.middle_token_id"},
                {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<|code_middle|>"}},
    [REPOSITORY] = {{"tokenizer.ggml.fim_rep_token_id"}, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<reponame>"}},
    [FILE_BREAK] = {{"tokenizer.ggml.fim_sep_token_id"}, {"<|file_sep|>"}},
};

/* -1 unless the text is one token. */
static puna_token only_token(const puna_tokenizer *tokenizer, const char *text, unsigned flags) {
    puna_tokens tokens = {0};
    puna_tokenizer_encode(tokenizer, &(puna_text){.text = puna_str_of(text), .flags = flags}, &tokens, NULL);
    const puna_token token = tokens.count == 1 ? tokens.ids[0] : -1;
    puna_free(tokens.ids);
    return token;
}

/* -1 if the model has none. */
static puna_token token_of(const puna_model *model, mark which) {
    int64_t id = -1;
    const int64_t last = (int64_t)puna_tokenizer_size(model->tokenizer) - 1;
    for (size_t i = 0; id < 0 && i < PUNA_COUNT(marks->keys) && marks[which].keys[i]; i++)
        puna_metadata_int(model->network->metadata, marks[which].keys[i], 0, last, &id, NULL);
    for (size_t i = 0; id < 0 && i < PUNA_COUNT(marks->spellings) && marks[which].spellings[i]; i++) {
        const char *spelling = marks[which].spellings[i];
        const puna_token token = only_token(model->tokenizer, spelling, PUNA_PARSE_SPECIAL);
        if (token >= 0 && puna_str_is(puna_tokenizer_piece(model->tokenizer, token), spelling)) id = token;
    }
    return (puna_token)id;
}

bool puna_infill_is_possible(const puna_model *model) {
    return token_of(model, PREFIX) >= 0 && token_of(model, SUFFIX) >= 0 && token_of(model, MIDDLE) >= 0;
}

typedef struct {
    const puna_model *model;
    puna_token marks[MARKS];
    puna_tokens tokens;
} builder;

static puna_status add_text(builder *b, puna_str text, puna_error *err) {
    return puna_tokenizer_encode(b->model->tokenizer, &(puna_text){.text = text}, &b->tokens, err);
}

static puna_status add_heading(builder *b, mark which, puna_str name, puna_error *err) {
    if (b->marks[which] < 0) return PUNA_OK;
    PUNA_TRY(puna_tokens_add(&b->tokens, &b->marks[which], 1, err));
    char line[256];
    snprintf(line, sizeof line, "%.*s\n", PUNA_STR_ARG(name));
    return add_text(b, puna_str_of(line), err);
}

static puna_status add_extra(void *user, json_t *file, puna_error *err) {
    builder *b = user;
    PUNA_TRY(puna_field_require(file, "text", JSON_STRING, err));
    PUNA_TRY(puna_field_expect(file, "filename", JSON_STRING, err));
    const puna_str name = puna_field_text(file, "filename");
    PUNA_TRY(add_heading(b, FILE_BREAK, name.length ? name : puna_str_of("tmp"), err));
    PUNA_TRY(add_text(b, puna_field_text(file, "text"), err));
    return b->marks[FILE_BREAK] < 0 ? add_text(b, puna_str_of("\n\n"), err) : PUNA_OK;
}

static puna_status add_field(builder *b, const json_t *request, const char *key, puna_error *err) {
    const json_t *value = puna_field(request, key);
    const puna_status status = value ? puna_tokens_read(b->model, value, 0, &b->tokens, err) : PUNA_OK;
    if (status != PUNA_OK) puna_error_prefix(err, "\"%s\"", key);
    return status;
}

static puna_status add_side(builder *b, const json_t *request, mark side, puna_error *err) {
    PUNA_TRY(puna_tokens_add(&b->tokens, &b->marks[side], 1, err));
    PUNA_TRY(add_field(b, request, side == PREFIX ? "input_prefix" : "input_suffix", err));
    return side == PREFIX ? add_field(b, request, "prompt", err) : PUNA_OK;
}

static puna_status build(builder *b, const json_t *request, bool is_suffix_first, puna_error *err) {
    const puna_tokenizer *tokenizer = b->model->tokenizer;
    PUNA_TRY(puna_tokenizer_encode(tokenizer, &(puna_text){.text = puna_str_of(""), .flags = PUNA_ADD_SPECIAL},
                                   &b->tokens, err));
    b->tokens.count = b->tokens.count > 0 && b->tokens.ids[0] == puna_tokenizer_bos(tokenizer);
    PUNA_TRY(add_heading(b, REPOSITORY, puna_str_of("myproject"), err));
    PUNA_TRY(puna_field_each(request, "input_extra", add_extra, b, err));
    PUNA_TRY(add_heading(b, FILE_BREAK, puna_str_of("filename"), err));
    PUNA_TRY(add_side(b, request, is_suffix_first ? SUFFIX : PREFIX, err));
    PUNA_TRY(add_side(b, request, is_suffix_first ? PREFIX : SUFFIX, err));
    return puna_tokens_add(&b->tokens, &b->marks[MIDDLE], 1, err);
}

puna_status puna_infill_prepare(puna_exchange *x, json_t *request, puna_error *err) {
    builder b = {.model = x->server->served.model};
    if (!request) return puna_fail_memory(err);
    if (!puna_infill_is_possible(b.model))
        return puna_fail_with(x, 501, err, "this model cannot infill: it has no prefix, suffix and middle tokens");
    if (!puna_field(request, "input_prefix") || !puna_field(request, "input_suffix"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"input_prefix\" and \"input_suffix\" are required");
    for (mark which = 0; which < MARKS; which++) b.marks[which] = token_of(b.model, which);
    const puna_status status = build(&b, request, x->server->config->infills_suffix_first, err);
    json_t *prompt = json_array();
    for (size_t i = 0; i < b.tokens.count; i++) puna_append(&prompt, json_integer(b.tokens.ids[i]));
    puna_free(b.tokens.ids);
    return json_object_set_new(request, "prompt", prompt) == 0 ? status : puna_fail_memory(err);
}

puna_status puna_infill_prepare_suffix(puna_exchange *x, json_t *request, json_t *suffix, puna_error *err) {
    PUNA_TRY(puna_field_require(request, "prompt", JSON_STRING, err));
    if (json_object_set(request, "input_prefix", puna_field(request, "prompt")) != 0 ||
        json_object_set(request, "input_suffix", suffix) != 0)
        return puna_fail_memory(err);
    json_object_del(request, "prompt");
    return puna_infill_prepare(x, request, err);
}
