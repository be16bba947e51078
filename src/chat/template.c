#include "chat/template.h"

#include <string.h>

#include "base/alloc.h"
#include "chat/messages.h"
#include "chat/sources.h"

struct puna_chat_template {
    puna_chat_sources sources;
    puna_chat_format usual, for_tools;
    const puna_tokenizer *tokenizer;
    bool wants_bos;
};

static bool starts_with_bos(const puna_tokenizer *tokenizer, const puna_tokens *tokens) {
    return tokens->count > 0 && tokens->ids[0] == puna_tokenizer_bos(tokenizer);
}

static puna_status ask_for_bos(puna_chat_template *chat_template, puna_error *err) {
    puna_tokens tokens = {0};
    const puna_text text = {.text = puna_str_of("a"), .flags = PUNA_ADD_SPECIAL};
    const puna_status status = puna_tokenizer_encode(chat_template->tokenizer, &text, &tokens, err);
    chat_template->wants_bos = tokens.count > 1 && starts_with_bos(chat_template->tokenizer, &tokens);
    puna_free(tokens.ids);
    return status;
}

static puna_status derive_formats(puna_chat_template *chat_template, puna_error *err) {
    const puna_chat_sources *sources = &chat_template->sources;
    if (sources->usual)
        PUNA_TRY(puna_chat_format_derive(sources->usual, sources->defaults, &chat_template->usual, err));
    if (!sources->for_tools) return PUNA_OK;
    return puna_chat_format_derive(sources->for_tools, sources->defaults, &chat_template->for_tools, err);
}

puna_status puna_chat_template_load(const puna_chat_template_origin *origin, puna_chat_template **out,
                                    puna_error *err) {
    *out = NULL;
    puna_chat_template *chat_template = puna_calloc(1, sizeof *chat_template);
    if (!chat_template) return puna_fail_memory(err);
    chat_template->tokenizer = origin->tokenizer;
    puna_status status = puna_chat_sources_load(origin, &chat_template->sources, err);
    if (status == PUNA_OK && origin->tokenizer) status = ask_for_bos(chat_template, err);
    if (status == PUNA_OK) status = derive_formats(chat_template, err);
    if (status == PUNA_OK && chat_template->sources.usual) {
        *out = chat_template;
    } else {
        puna_chat_template_free(chat_template);
    }
    return status;
}

void puna_chat_template_free(puna_chat_template *chat_template) {
    if (!chat_template) return;
    puna_chat_format_clear(&chat_template->usual);
    puna_chat_format_clear(&chat_template->for_tools);
    puna_chat_sources_clear(&chat_template->sources);
    puna_free(chat_template);
}

void puna_prompt_clear(puna_prompt *prompt) {
    puna_buf_free(&prompt->text);
    puna_free(prompt->tokens.ids);
    puna_free(prompt->boundaries);
    puna_media_spans_clear(&prompt->media);
    *prompt = (puna_prompt){0};
}

const puna_chat_format *puna_chat_template_format(const puna_chat_template *chat_template, const json_t *request) {
    const bool has_tools = json_array_size(json_object_get(request, "tools")) > 0;
    return has_tools && chat_template->for_tools.jinja ? &chat_template->for_tools : &chat_template->usual;
}

const puna_tokenizer *puna_chat_template_tokenizer(const puna_chat_template *chat_template) {
    return chat_template->tokenizer;
}

puna_status puna_chat_template_render(const puna_chat_template *chat_template, const puna_chat_format *format,
                                      const json_t *variables, puna_jinja_output *out, puna_error *err) {
    const puna_jinja_input input = {.variables = variables,
                                    .defaults = chat_template->sources.defaults,
                                    .is_own = puna_chat_is_usual_role,
                                    .sections = json_object_get(variables, "messages")};
    const puna_status status = puna_jinja_render(format->jinja, &input, out, err);
    if (status != PUNA_OK) puna_error_prefix(err, "the chat template");
    return status;
}

/* Counts the runs of input, and notes them in `spans` unless that is NULL. */
static size_t find_input(const puna_jinja_output *rendered, puna_span *spans) {
    size_t count = 0;
    for (size_t end = 0; end < rendered->text.length; end++) {
        const size_t start = end;
        while (end < rendered->text.length && (rendered->origins[end] & PUNA_JINJA_INPUT)) end++;
        if (end > start && spans) spans[count] = (puna_span){start, end};
        count += end > start;
    }
    return count;
}

static puna_status encode(const puna_tokenizer *tokenizer, const puna_jinja_output *rendered, puna_tokens *out,
                          puna_error *err) {
    puna_span *spans = puna_malloc(find_input(rendered, NULL), sizeof *spans);
    if (!spans) return puna_fail_memory(err);
    const puna_text text = {puna_buf_str(&rendered->text), PUNA_PARSE_SPECIAL, spans, find_input(rendered, spans)};
    const puna_status status = puna_tokenizer_encode(tokenizer, &text, out, err);
    puna_free(spans);
    return status;
}

static bool is_boundary(const puna_jinja_output *rendered, size_t offset) {
    return (rendered->origins[offset] & PUNA_JINJA_SECTION_FIRST) ||
           (offset > 0 && (rendered->origins[offset - 1] & PUNA_JINJA_SECTION_LAST));
}

/* Where a token stands in the text, given where the one before it ended. Tokenizers add and drop spaces, and
 * normalise; so a piece that is not there gets no text, and the next control token puts us back in step. */
static puna_span locate(const puna_tokenizer *tokenizer, const puna_jinja_output *rendered, puna_token token,
                        size_t from) {
    const puna_str text = puna_buf_str(&rendered->text);
    puna_str piece = puna_tokenizer_piece(tokenizer, token);
    size_t start = from;
    if (puna_tokenizer_is_control(tokenizer, token)) {
        while ((start = puna_str_find(text, piece, start)) < text.length &&
               (rendered->origins[start] & PUNA_JINJA_INPUT))
            start++;
        return start < text.length ? (puna_span){start, start + piece.length} : (puna_span){text.length, text.length};
    }
    if (puna_str_starts(piece, " ") && text.data[start] != ' ') piece = (puna_str){piece.data + 1, piece.length - 1};
    while (piece.length > 0 && text.data[start] != piece.data[0] &&
           (text.data[start] == ' ' || text.data[start] == '\n'))
        start++;
    const bool found =
        puna_str_equal(piece, (puna_str){text.data + start, PUNA_MIN(piece.length, text.length - start)});
    return (puna_span){start, start + (found ? piece.length : 0)};
}

/* A boundary inside a token moves on to the next. `shift` counts the tokens that will go before these. */
static puna_status find_boundaries(const puna_tokenizer *tokenizer, const puna_jinja_output *rendered, size_t shift,
                                   puna_prompt *out, puna_error *err) {
    size_t capacity = 0, searched = 0, end = 0;
    for (size_t i = 0; i < out->tokens.count; i++) {
        const puna_span span = locate(tokenizer, rendered, out->tokens.ids[i], end);
        if (span.start >= rendered->text.length) break;
        end = span.end;
        bool starts_message = false;
        for (; searched <= span.start; searched++) starts_message = starts_message || is_boundary(rendered, searched);
        if (!starts_message) continue;
        if (!PUNA_RESERVE(out->boundaries, capacity, out->n_boundaries + 1)) return puna_fail_memory(err);
        out->boundaries[out->n_boundaries++] = (int32_t)(i + shift);
    }
    return PUNA_OK;
}

static puna_status tokenize(const puna_chat_template *chat_template, const puna_jinja_output *rendered,
                            puna_prompt *out, puna_error *err) {
    const puna_tokenizer *tokenizer = chat_template->tokenizer;
    puna_tokens *tokens = &out->tokens;
    PUNA_TRY(encode(tokenizer, rendered, tokens, err));
    const bool lacks_bos = chat_template->wants_bos && !starts_with_bos(tokenizer, tokens);
    PUNA_TRY(find_boundaries(tokenizer, rendered, lacks_bos, out, err));
    if (!lacks_bos) return PUNA_OK;
    if (!PUNA_RESERVE(tokens->ids, tokens->capacity, tokens->count + 1)) return puna_fail_memory(err);
    memmove(tokens->ids + 1, tokens->ids, tokens->count++ * sizeof *tokens->ids);
    tokens->ids[0] = puna_tokenizer_bos(tokenizer);
    return PUNA_OK;
}

puna_status puna_chat_template_tokenize(const puna_chat_template *chat_template, puna_jinja_output *rendered,
                                        puna_prompt *out, puna_error *err) {
    const puna_status status = chat_template->tokenizer ? tokenize(chat_template, rendered, out, err) : PUNA_OK;
    out->text = rendered->text;
    rendered->text = (puna_buf){0};
    if (status != PUNA_OK) puna_prompt_clear(out);
    return status;
}

bool puna_chat_ends_with_user(const json_t *variables) {
    const json_t *messages = json_object_get(variables, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    return puna_str_is(puna_json_str(json_object_get(last, "role")), "user");
}
