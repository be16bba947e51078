/* Prints a line of JSON, and then raw values.
 *
 *     media_driver image FILE            its size, and its pixels
 *     media_driver audio FILE RATE       its length, and its samples
 *     media_driver prompt FOLDER JOB     the prompt, and the values of its items
 *
 * FOLDER has a tokenizer. JOB is a JSON file with "spec", and either "template" and "request", or "text" and "files".
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "chat/turn.h"
#include "media/prepare.h"
#include "media/reader.h"

static puna_status print_image(puna_str bytes, puna_error *err) {
    puna_image image;
    PUNA_TRY(puna_image_decode(bytes, &image, err));
    printf("[%d, %d, 3]\n", image.height, image.width);
    fwrite(image.rgb, 3, (size_t)image.width * (size_t)image.height, stdout);
    puna_image_clear(&image);
    return PUNA_OK;
}

static puna_status print_audio(puna_str bytes, int32_t rate, puna_error *err) {
    puna_audio audio;
    PUNA_TRY(puna_audio_decode(bytes, rate, &audio, err));
    printf("[%zu]\n", audio.count);
    fwrite(audio.samples, sizeof *audio.samples, audio.count, stdout);
    puna_audio_clear(&audio);
    return PUNA_OK;
}

static int32_t number(const json_t *object, const char *key) {
    return (int32_t)json_integer_value(json_object_get(object, key));
}

static puna_media_spec read_spec(const json_t *given) {
    puna_media_spec spec = {.kind = number(given, "mel_bins") ? PUNA_MEDIA_AUDIO : PUNA_MEDIA_IMAGE,
                            .projector = json_string_value(json_object_get(given, "projector")),
                            .max_tokens = number(given, "max_tokens"),
                            .min_tokens = number(given, "min_tokens"),
                            .patch_size = number(given, "patch_size"),
                            .merge = number(given, "merge"),
                            .image_size = number(given, "image_size"),
                            .longest_edge = number(given, "longest_edge"),
                            .mel_bins = number(given, "mel_bins")};
    for (size_t c = 0; c < 3; c++) {
        spec.mean[c] = (float)json_number_value(json_array_get(json_object_get(given, "mean"), c));
        spec.deviation[c] = (float)json_number_value(json_array_get(json_object_get(given, "deviation"), c));
    }
    return spec;
}

static json_t *list_of(const int32_t *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(values[i]));
    return list;
}

static void print_prompt(const puna_prompt *prompt) {
    json_t *spans = json_array();
    for (size_t i = 0; i < prompt->media.count; i++) {
        const puna_media_span *span = &prompt->media.spans[i];
        const puna_media_item *item = span->item;
        json_array_append_new(spans, json_pack("{s:i, s:i, s:i, s:[iii], s:i, s:o}", "token", span->first_token,
                                               "embedding", span->first_embedding, "count", span->count, "shape",
                                               item->channels, item->height, item->width, "used", item->used_width,
                                               "print", list_of((const int32_t *)&item->print, 2)));
    }
    json_t *head = json_pack("{s:o, s:o, s:o}", "tokens", list_of(prompt->tokens.ids, prompt->tokens.count),
                             "boundaries", list_of(prompt->boundaries, prompt->n_boundaries), "spans", spans);
    json_dumpf(head, stdout, 0);
    json_decref(head);
    putchar('\n');
    for (size_t i = 0; i < prompt->media.count; i++) {
        const puna_media_item *item = prompt->media.spans[i].item;
        if (prompt->media.spans[i].first_embedding == 0)
            fwrite(item->values, sizeof(float) * (size_t)item->channels, (size_t)item->height * (size_t)item->width,
                   stdout);
    }
}

static puna_status from_chat(const puna_tokenizer *tokenizer, const json_t *job, puna_media_reader *reader,
                             puna_error *err) {
    json_t *request = json_object_get(job, "request");
    PUNA_TRY(puna_media_read_messages(reader, json_object_get(request, "messages"), err));
    const puna_chat_template_origin origin = {json_string_value(json_object_get(job, "template")),
                                              .tokenizer = tokenizer};
    puna_chat_template *chat_template;
    PUNA_TRY(puna_chat_template_load(&origin, &chat_template, err));
    puna_chat_turn *turn;
    const puna_status status =
        puna_chat_turn_begin(chat_template, &(puna_chat_settings){.attachments = &reader->files}, request, &turn, err);
    if (status == PUNA_OK) print_prompt(puna_chat_turn_prompt(turn));
    puna_chat_turn_free(turn);
    puna_chat_template_free(chat_template);
    return status;
}

static puna_status from_text(const puna_tokenizer *tokenizer, const json_t *job, puna_media_reader *reader,
                             puna_error *err) {
    const json_t *files = json_object_get(job, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        PUNA_TRY(puna_media_read_source(reader, PUNA_MEDIA_KINDS, puna_json_str(json_array_get(files, i)), err));
    puna_prompt prompt = {0};
    const puna_text text = {puna_json_str(json_object_get(job, "text")), PUNA_ADD_SPECIAL};
    PUNA_TRY(puna_attachments_encode(&reader->files, tokenizer, &text, &prompt, err));
    print_prompt(&prompt);
    puna_prompt_clear(&prompt);
    return PUNA_OK;
}

static puna_status run_job(const char *folder, const char *path, puna_error *err) {
    json_t *job;
    PUNA_TRY(puna_json_load(path, &job, err));
    const puna_media_spec spec = read_spec(json_object_get(job, "spec")), *specs[PUNA_MEDIA_KINDS] = {0};
    specs[spec.kind] = &spec;
    puna_media_reader reader = {specs, (size_t)number(job, "context")};
    puna_tokenizer *tokenizer;
    puna_status status = puna_tokenizer_from_folder(folder, &tokenizer, err);
    if (status == PUNA_OK)
        status = (json_object_get(job, "text") ? from_text : from_chat)(tokenizer, job, &reader, err);
    puna_attachments_clear(&reader.files);
    puna_tokenizer_free(tokenizer);
    json_decref(job);
    return status;
}

static puna_status decode(const char *path, const char *rate, puna_error *err) {
    puna_buf bytes = {0};
    puna_status status = puna_file_read_all(path, SIZE_MAX / 2, &bytes, err);
    if (status == PUNA_OK)
        status = rate ? print_audio(puna_buf_str(&bytes), (int32_t)strtol(rate, NULL, 10), err)
                      : print_image(puna_buf_str(&bytes), err);
    puna_buf_free(&bytes);
    return status;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    puna_error err;
    if ((strcmp(argv[1], "prompt") == 0 ? run_job(argv[2], argv[3], &err) : decode(argv[2], argv[3], &err)) !=
        PUNA_OK) {
        json_t *head = json_pack("{s:s}", "error", err.message);
        json_dumpf(head, stdout, 0);
        json_decref(head);
        putchar('\n');
    }
    return 0;
}
