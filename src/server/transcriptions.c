/* OpenAI's audio transcriptions, by a model that hears. */
#include <string.h>

#include "server/media.h"
#include "server/routes.h"

/* ---- The reply ---- */

static json_t *describe(const puna_job *job, const char *type) {
    const puna_choice *choice = job->choices;
    const puna_usage usage = puna_job_usage(job);
    const puna_str text = puna_str_part(puna_buf_str(&puna_choice_reply(choice)->content), 0, choice->cleared);
    return json_pack("{s:s, s:o, s:{s:s, s:I, s:I, s:I}}", "type", type, "text", puna_value_text(text), "usage", "type",
                     "tokens", "input_tokens", usage.prompt, "output_tokens", usage.generated, "total_tokens",
                     usage.prompt + usage.generated);
}

static void add(puna_job *job, const puna_delta *delta) {
    if (delta->content.length == 0) return;
    puna_stream_add(job->exchange,
                    json_pack("{s:s, s:o}", "type", "transcript.text.delta", "delta", puna_value_text(delta->content)));
}

static void end(puna_job *job) { puna_stream_add(job->exchange, describe(job, "transcript.text.done")); }

static json_t *whole(puna_job *job, const puna_delta *deltas) {
    (void)deltas;
    return describe(job, "transcript.text.done");
}

/* ---- The request ---- */

/* A form has only strings, so numbers and flags are read as JSON. */
static void put_literal(json_t **request, const json_t *form, const char *key) {
    const puna_str text = puna_field_text(form, key);
    if (text.length == 0) return;
    json_t *value = puna_str_is_nocase(text, "true")    ? json_true()
                    : puna_str_is_nocase(text, "false") ? json_false()
                                                        : json_loadb(text.data, text.length, JSON_DECODE_ANY, NULL);
    puna_put(request, key, value ? value : json_incref(puna_field(form, key)));
}

/* Voxtral has a prompt for this. Other models are asked in words, as they are if the client has its own. */
static puna_status put_prompt(const puna_model *model, const json_t *form, json_t **request, puna_error *err) {
    const puna_str language = puna_field_text(form, "language"), words = puna_field_text(form, "prompt");
    if (strspn(language.data, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") < language.length)
        return puna_field_refuse("language", "a code such as \"en\"", err);
    if (words.length == 0 && strcmp(model->media[PUNA_MEDIA_AUDIO]->projector, "voxtral") == 0) {
        puna_put(request, "prompt",
                 json_sprintf("[INST]" PUNA_MEDIA_MARKER "[/INST]%s%s[TRANSCRIBE]", language.length ? "lang:" : "",
                              language.data));
        return PUNA_OK;
    }
    json_t *text = json_sprintf(language.length ? "%s (language: %s)" : "%s%s",
                                words.length ? words.data : "Transcribe audio to text", language.data);
    json_t *parts = json_pack("[{s:s}, {s:s, s:o}]", "type", "audio", "type", "text", "text", text);
    puna_put(request, "messages", json_pack("[o]", puna_part_message("user", parts)));
    return PUNA_OK;
}

static puna_status translate(puna_exchange *x, const json_t *form, puna_request_media *media, json_t **request,
                             puna_error *err) {
    static const char *const literals[] = {"temperature", "max_tokens", "seed", "stream"};
    static const char *const ignored[] = {"include[]", "chunking_strategy", "timestamp_granularities[]", NULL};
    PUNA_TRY(puna_media_check_kind(media->reader.specs, PUNA_MEDIA_AUDIO, err));
    if (!puna_field(form, "file")) return puna_fail(err, PUNA_ERR_ARGUMENT, "the form has no \"file\"");
    if (puna_field(form, "response_format") && !puna_field_equals(form, "response_format", "json") &&
        !puna_field_equals(form, "response_format", "text"))
        return puna_field_refuse("response_format", "\"json\" or \"text\", since the model gives no timestamps", err);
    *request = json_pack("{s:i}", "temperature", 0);
    for (size_t i = 0; i < PUNA_COUNT(literals); i++) put_literal(request, form, literals[i]);
    puna_note_ignored_among(x, form, ignored);
    PUNA_TRY(put_prompt(x->server->served.model, form, request, err));
    return puna_media_read_bytes(&media->reader, PUNA_MEDIA_AUDIO, puna_field_text(form, "file"), err);
}

puna_status puna_transcribe(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect in_json = {.id_prefix = "", .add = add, .end = end, .whole = whole};
    static const puna_dialect in_text = {.id_prefix = "", .add = add, .end = end};
    puna_request_media media;
    puna_request_media_begin(x, &media);
    json_t *request = NULL;
    puna_status status = translate(x, body, &media, &request, err);
    const puna_dialect *dialect = puna_field_equals(body, "response_format", "text") ? &in_text : &in_json;
    if (status == PUNA_OK) status = puna_job_for_files(x, dialect, request, &media.reader.files, err);
    puna_attachments_clear(&media.reader.files);
    json_decref(request);
    return status;
}
