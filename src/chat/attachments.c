/* The text is tokenized whole, with one control token standing in for each span, since tokenizers treat what follows
 * a control token differently from the start of a text. Each stand-in is then widened to its span. */
#include "chat/attachments.h"

#include <string.h>

#include "base/alloc.h"
#include "chat/history.h"

void puna_attachment_clear(puna_attachment *file) {
    puna_buf_free(&file->text);
    puna_media_spans_clear(&file->spans);
}

void puna_attachments_clear(puna_attachments *list) {
    for (size_t i = 0; i < list->count; i++) puna_attachment_clear(&list->files[i]);
    puna_free(list->files);
    *list = (puna_attachments){0};
}

bool puna_is_attachment_part(const json_t *part) {
    const puna_str type = puna_json_str(json_object_get(part, "type"));
    return json_object_size(part) == 1 && (puna_str_is(type, "image") || puna_str_is(type, "audio"));
}

/* ---- Places in the text ---- */

static bool has_own(const puna_jinja_output *text, size_t at, puna_str word) {
    if (word.length > text->text.length - at || memcmp(text->text.data + at, word.data, word.length) != 0) return false;
    for (size_t i = at; i < at + word.length; i++)
        if (text->origins[i] & PUNA_JINJA_INPUT) return false;
    return true;
}

/* The next place that a user did not write; an empty span at the end if there is none. */
static puna_span find_place(const puna_jinja_output *text, size_t from, const puna_attachment *file) {
    const puna_str marker = puna_str_of(PUNA_MEDIA_MARKER), placeholder = puna_str_of(file->notation->placeholder);
    for (size_t at = from; at < text->text.length; at++) {
        if (has_own(text, at, marker)) return (puna_span){at, at + marker.length};
        if (has_own(text, at, placeholder)) return (puna_span){at, at + placeholder.length};
    }
    return (puna_span){text->text.length, text->text.length};
}

static size_t count_places(const puna_attachments *list, const puna_jinja_output *text) {
    puna_span place = {0};
    for (size_t count = 0;; count++) {
        place = find_place(text, place.end, &list->files[PUNA_MIN(count, list->count - 1)]);
        if (place.start == place.end) return count;
    }
}

static bool has_attachment(const json_t *message) {
    const json_t *parts = json_object_get(message, "content");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (puna_is_attachment_part(json_array_get(parts, i))) return true;
    return false;
}

static json_t *as_text(const puna_chat_format *format, json_t *message) {
    if (!has_attachment(message)) return json_incref(message);
    puna_buf text = {0};
    puna_chat_content_text(message, &text);
    json_t *content = text.failed ? NULL : json_stringn_nocheck(text.data, text.length), *copy = json_copy(message);
    puna_buf_free(&text);
    if (format->traits.needs_parts) content = json_pack("[{s:s, s:o}]", "type", "text", "text", content);
    if (json_object_set_new(copy, "content", content) == 0) return copy;
    json_decref(copy);
    return NULL;
}

static puna_status render_as_text(const puna_chat_template *chat_template, const puna_chat_format *format,
                                  const json_t *variables, puna_jinja_output *out, puna_error *err) {
    const json_t *given = json_object_get(variables, "messages");
    json_t *copy = json_copy((json_t *)variables), *messages = json_array();
    bool failed = false;
    for (size_t i = 0; i < json_array_size(given); i++)
        failed |= json_array_append_new(messages, as_text(format, json_array_get(given, i))) != 0;
    failed |= json_object_set_new(copy, "messages", messages) != 0;
    const puna_status status =
        failed ? puna_fail_memory(err) : puna_chat_template_render(chat_template, format, copy, out, err);
    json_decref(copy);
    return status;
}

puna_status puna_attachments_render(const puna_attachments *list, const puna_chat_template *chat_template,
                                    const puna_chat_format *format, const json_t *variables, puna_jinja_output *out,
                                    puna_error *err) {
    const puna_status status = puna_chat_template_render(chat_template, format, variables, out, err);
    if (!list || list->count == 0 || status == PUNA_ERR_MEMORY) return status;
    if (status == PUNA_OK && count_places(list, out) == list->count) return PUNA_OK;
    puna_jinja_output_free(out);
    *out = (puna_jinja_output){0};
    return render_as_text(chat_template, format, variables, out, err);
}

/* ---- From places to stand-ins ---- */

typedef struct {
    const puna_attachments *list;
    const puna_tokenizer *tokenizer;
    puna_token stand_in;
    puna_buf text, origins;
    bool *is_span; /* for each time that the text has the stand-in as its own */
    size_t n_stand_ins, capacity;
} expansion;

/* -1 unless the text is one control token. */
static puna_token control_token(const puna_tokenizer *tokenizer, puna_str text, bool *failed) {
    puna_tokens tokens = {0};
    const puna_text source = {.text = text, .flags = PUNA_PARSE_SPECIAL};
    *failed |= puna_tokenizer_encode(tokenizer, &source, &tokens, NULL) == PUNA_ERR_MEMORY;
    const bool found = tokens.count == 1 && puna_tokenizer_is_control(tokenizer, tokens.ids[0]) &&
                       puna_str_equal(puna_tokenizer_piece(tokenizer, tokens.ids[0]), text);
    const puna_token token = found ? tokens.ids[0] : -1;
    puna_free(tokens.ids);
    return token;
}

/* Some GGUF files lack the filler, or have it as a token that a user could write. */
static void choose_stand_in(expansion *e) {
    const puna_media_notation *notation = e->list->files[0].notation;
    const puna_str choices[] = {puna_str_of(notation->filler), puna_str_of(notation->placeholder),
                                puna_tokenizer_piece(e->tokenizer, puna_tokenizer_bos(e->tokenizer)),
                                puna_tokenizer_piece(e->tokenizer, puna_tokenizer_eos(e->tokenizer))};
    e->stand_in = -1;
    for (size_t i = 0; i < PUNA_COUNT(choices) && e->stand_in < 0; i++)
        e->stand_in = control_token(e->tokenizer, choices[i], &e->text.failed);
}

/* NULL `origins` make the text the prompt's own. */
static void add_text(expansion *e, puna_str text, const uint8_t *origins, bool is_span) {
    const size_t start = e->text.length;
    puna_buf_add(&e->text, text.data, text.length);
    for (size_t i = 0; i < text.length; i++) puna_buf_add(&e->origins, origins ? origins + i : &(uint8_t){0}, 1);
    e->text.failed |= e->origins.failed;
    const puna_jinja_output so_far = {e->text, (uint8_t *)e->origins.data};
    const puna_str spelling = puna_tokenizer_piece(e->tokenizer, e->stand_in);
    for (size_t at = start; !e->text.failed && at < e->text.length; at++) {
        if (!has_own(&so_far, at, spelling)) continue;
        e->text.failed = !PUNA_RESERVE(e->is_span, e->capacity, e->n_stand_ins + 1);
        if (!e->text.failed) e->is_span[e->n_stand_ins++] = is_span;
    }
}

static void add_file(expansion *e, const puna_attachment *file, bool is_bare) {
    const puna_str text = puna_buf_str(&file->text);
    size_t at = 0;
    if (is_bare) add_text(e, puna_str_of(file->notation->opening), NULL, false);
    for (size_t i = 0; i < file->spans.count; i++) {
        const size_t offset = (size_t)file->spans.spans[i].first_token;
        add_text(e, puna_str_part(text, at, offset), NULL, false);
        add_text(e, puna_tokenizer_piece(e->tokenizer, e->stand_in), NULL, true);
        at = offset;
    }
    add_text(e, puna_str_part(text, at, text.length), NULL, false);
    if (is_bare) add_text(e, puna_str_of(file->notation->closing), NULL, false);
}

static puna_status expand(expansion *e, const puna_jinja_output *given, puna_error *err) {
    const puna_str text = puna_buf_str(&given->text);
    choose_stand_in(e);
    if (e->text.failed) return puna_fail_memory(err);
    if (e->stand_in < 0)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the model's vocabulary has no control token, such as %s",
                         e->list->files[0].notation->filler);
    size_t at = 0;
    for (const puna_attachment *file = e->list->files; file < e->list->files + e->list->count; file++) {
        const puna_span place = find_place(given, at, file);
        add_text(e, puna_str_part(text, at, place.start), given->origins + at, false);
        const size_t start = e->text.length;
        add_file(e, file, has_own(given, place.start, puna_str_of(PUNA_MEDIA_MARKER)));
        if (e->text.failed) return puna_fail_memory(err);
        e->origins.data[start] = (char)(given->origins[place.start] & PUNA_JINJA_SECTION_FIRST);
        e->origins.data[e->text.length - 1] = (char)(given->origins[place.end - 1] & PUNA_JINJA_SECTION_LAST);
        at = place.end;
    }
    add_text(e, puna_str_part(text, at, text.length), given->origins + at, false);
    return e->text.failed ? puna_fail_memory(err) : PUNA_OK;
}

/* ---- From stand-ins to spans ---- */

static bool add_copies(puna_tokens *tokens, puna_token token, int32_t count) {
    if (!PUNA_RESERVE(tokens->ids, tokens->capacity, tokens->count + (size_t)count)) return false;
    while (count-- > 0) tokens->ids[tokens->count++] = token;
    return true;
}

/* `first` and `end` leave out what the tokenizer added around the text. */
static puna_status widen(const expansion *e, size_t first, size_t end, puna_prompt *prompt, puna_error *err) {
    size_t found = 0;
    for (size_t i = first; i < end; i++) found += prompt->tokens.ids[i] == e->stand_in;
    if (found != e->n_stand_ins)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the tokenizer does not keep %.*s, which marks images and audio",
                         PUNA_STR_ARG(puna_tokenizer_piece(e->tokenizer, e->stand_in)));
    const puna_attachment *file = e->list->files;
    puna_tokens wide = {0};
    bool fits = true;
    for (size_t i = 0, seen = 0, in_file = 0, boundary = 0; fits && i < prompt->tokens.count; i++) {
        const puna_token token = prompt->tokens.ids[i];
        if (boundary < prompt->n_boundaries && (size_t)prompt->boundaries[boundary] == i)
            prompt->boundaries[boundary++] = (int32_t)wide.count;
        if (i < first || i >= end || token != e->stand_in || !e->is_span[seen++]) {
            fits = add_copies(&wide, token, 1);
            continue;
        }
        puna_media_span span = file->spans.spans[in_file++];
        span.first_token = (int32_t)wide.count;
        fits = puna_media_spans_add(&prompt->media, span) && add_copies(&wide, token, span.count);
        if (in_file < file->spans.count) continue;
        file++;
        in_file = 0;
    }
    puna_free(prompt->tokens.ids);
    prompt->tokens = wide;
    return fits ? PUNA_OK : puna_fail_memory(err);
}

/* Whether the tokens start with a stand-in that is not in the text, which can be so if that is the BOS token. */
static bool has_added_start(const expansion *e, const puna_prompt *prompt, size_t end) {
    size_t found = 0;
    for (size_t i = 0; i < end; i++) found += prompt->tokens.ids[i] == e->stand_in;
    return found == e->n_stand_ins + 1 && prompt->tokens.ids[0] == e->stand_in;
}

static puna_status finish(expansion *e, puna_status status, size_t closing, puna_prompt *out, puna_error *err) {
    const size_t end = out->tokens.count - closing;
    if (status == PUNA_OK) status = widen(e, has_added_start(e, out, end), end, out, err);
    puna_buf_free(&e->text);
    puna_buf_free(&e->origins);
    puna_free(e->is_span);
    if (status != PUNA_OK) puna_prompt_clear(out);
    return status;
}

puna_status puna_attachments_tokenize(const puna_attachments *list, const puna_chat_template *chat_template,
                                      puna_jinja_output *rendered, puna_prompt *out, puna_error *err) {
    if (!list || list->count == 0) return puna_chat_template_tokenize(chat_template, rendered, out, err);
    const size_t places = count_places(list, rendered);
    if (places != list->count)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the chat has %zu images or sounds, but the chat template shows %zu",
                         list->count, places);
    expansion e = {.list = list, .tokenizer = puna_chat_template_tokenizer(chat_template)};
    puna_status status = expand(&e, rendered, err);
    if (status == PUNA_OK) {
        puna_jinja_output expanded = {e.text, (uint8_t *)e.origins.data};
        e.text = (puna_buf){0};
        status = puna_chat_template_tokenize(chat_template, &expanded, out, err);
    }
    return finish(&e, status, 0, out, err);
}

puna_status puna_attachments_encode(const puna_attachments *list, const puna_tokenizer *tokenizer,
                                    const puna_text *text, puna_prompt *out, puna_error *err) {
    expansion e = {.list = list, .tokenizer = tokenizer};
    puna_jinja_output given = {0};
    puna_status status = puna_jinja_output_add(&given, text->text, 0, err);
    const size_t places = status == PUNA_OK ? count_places(list, &given) : list->count;
    if (places != list->count)
        status = puna_fail(err, PUNA_ERR_ARGUMENT, "the text needs one %s for each file, but has %zu for %zu",
                           PUNA_MEDIA_MARKER, places, list->count);
    if (status == PUNA_OK) status = expand(&e, &given, err);
    puna_jinja_output_free(&given);
    if (status == PUNA_OK) {
        out->text = e.text;
        e.text = (puna_buf){0};
        const puna_text expanded = {.text = puna_buf_str(&out->text), .flags = text->flags | PUNA_PARSE_SPECIAL};
        status = puna_tokenizer_encode(tokenizer, &expanded, &out->tokens, err);
    }
    return finish(&e, status, text->flags & PUNA_ADD_SPECIAL ? puna_tokenizer_closing(tokenizer).count : 0, out, err);
}
