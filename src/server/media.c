#include "server/media.h"

#include <string.h>

#include "base/file.h"
#include "base/system.h"
#include "hub/lookup.h"
#include "server/parts.h"

/* ---- Admission ---- */

static puna_status check_wanted(puna_exchange *x, puna_error *err) {
    puna_mutex_lock(x->server->lock);
    const bool is_unwanted = x->client_left || x->server->is_stopping;
    puna_mutex_unlock(x->server->lock);
    return is_unwanted ? puna_fail(err, PUNA_ERR_CANCELLED, "the request was cancelled") : PUNA_OK;
}

/* A file of a few bytes can take seconds to decode and become megabytes, which its request holds while it waits. A
 * request that is alone has only its own limit, since trying again would not help it. */
static puna_status admit(void *user, size_t bytes, puna_error *err) {
    puna_exchange *x = ((puna_request_media *)user)->exchange;
    puna_server *server = x->server;
    PUNA_TRY(check_wanted(x, err));
    puna_mutex_lock(server->lock);
    const bool fits = server->media_bytes == x->media_bytes || server->media_bytes + bytes <= server->most_media_bytes;
    if (fits) server->media_bytes += bytes, x->media_bytes += bytes;
    puna_mutex_unlock(server->lock);
    if (fits) return PUNA_OK;
    return puna_fail_with(x, 503, err, "the queue is full with %s of images and audio; try again later",
                          puna_size(server->most_media_bytes).text);
}

/* ---- URLs ---- */

typedef struct {
    const puna_request_media *media;
    puna_buf *out;
    puna_error *err;
} download;

static puna_status receive(void *user, const puna_http_reply *reply, puna_str piece) {
    const download *d = user;
    PUNA_TRY(check_wanted(d->media->exchange, d->err));
    if (puna_now_ns() > d->media->deadline_ns)
        return puna_fail(d->err, PUNA_ERR_LIMIT, "fetching took more than %d seconds", PUNA_FETCH_SECONDS);
    const uint64_t announced = reply->size == PUNA_HTTP_NO_SIZE ? 0 : reply->size;
    if (PUNA_MAX(announced, d->out->length + piece.length) > PUNA_MAX_BODY_BYTES)
        return puna_fail(d->err, PUNA_ERR_LIMIT, "the URL's file has more than %d MiB", PUNA_MAX_BODY_BYTES >> 20);
    puna_buf_add(d->out, piece.data, piece.length);
    return d->out->failed ? puna_fail_memory(d->err) : PUNA_OK;
}

static puna_status fetch_remote(const puna_request_media *media, const char *url, puna_buf *out, puna_error *err) {
    if (!media->exchange->server->config->fetches_urls)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "this server fetches no URLs; send the file as a data: URI, or start it with --media-urls");
    puna_http *http;
    PUNA_TRY(puna_http_create(url, NULL, &http, err));
    download d = {media, out, err};
    puna_http_reply reply;
    const puna_status status =
        puna_http_send(http, &(puna_http_request){.url = url, .receive = receive, .user = &d}, &reply, err);
    puna_http_free(http);
    if (status != PUNA_OK || reply.status == 200) return status;
    return puna_fail(err, PUNA_ERR_IO, "%.*s answered with status %ld", PUNA_STR_ARG(puna_url_host(url)), reply.status);
}

/* Errors do not show where the folder is. */
static puna_status fetch_local(const char *folder, const char *name, puna_buf *out, puna_error *err) {
    if (!folder)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "this server reads no files; send the file as a data: URI, or start it with --media-path");
    if (!puna_is_inner_path(name) || strpbrk(name, "\\:"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a file:// URL must name a path within --media-path, without \"..\"");
    char *path = puna_format("%s/%s", folder, name);
    if (!path) return puna_fail_memory(err);
    const puna_status status = puna_path_kind_of(path) == PUNA_PATH_FILE
                                   ? puna_file_read_all(path, PUNA_MAX_MEDIA_FILE_BYTES, out, NULL)
                                   : PUNA_ERR_IO;
    puna_free(path);
    if (status == PUNA_ERR_LIMIT)
        return puna_fail(err, status, "%.200s has more than %d MiB", name, PUNA_MAX_MEDIA_FILE_BYTES >> 20);
    return status == PUNA_OK ? PUNA_OK : puna_fail(err, status, "cannot read %.200s in --media-path", name);
}

/* The URL is a JSON string, and so ends in a NUL. */
static puna_status fetch(void *user, puna_str url, puna_buf *out, puna_error *err) {
    const puna_request_media *media = user;
    const bool is_whole = strlen(url.data) == url.length;
    if (is_whole && puna_url_is_http(url.data)) return fetch_remote(media, url.data, out, err);
    if (is_whole && puna_str_starts(url, "file://"))
        return fetch_local(media->exchange->server->config->media_folder, url.data + strlen("file://"), out, err);
    return puna_fail(err, PUNA_ERR_ARGUMENT, "a URL must start with data:, https://, http:// or file://");
}

void puna_request_media_begin(puna_exchange *x, puna_request_media *out) {
    *out = (puna_request_media){{x->server->served.model->media, (size_t)x->server->context, fetch, admit, out},
                                x,
                                puna_now_ns() + PUNA_FETCH_SECONDS * INT64_C(1000000000)};
}

static puna_status expect_strings(const json_t *object, const char *key, puna_error *err) {
    const json_t *list = puna_field(object, key);
    bool is_valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) is_valid = is_valid && json_is_string(json_array_get(list, i));
    return is_valid ? PUNA_OK : puna_field_refuse(key, "a list of base64 strings", err);
}

puna_status puna_request_media_read_list(puna_request_media *media, const json_t *prompt, puna_error *err) {
    PUNA_TRY(expect_strings(prompt, "multimodal_data", err));
    const json_t *list = puna_field(prompt, "multimodal_data");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const puna_status status =
            puna_media_read_source(&media->reader, PUNA_MEDIA_KINDS, puna_json_str(json_array_get(list, i)), err);
        if (status == PUNA_OK) continue;
        puna_error_prefix(err, "multimodal_data[%zu]", i);
        return status;
    }
    return PUNA_OK;
}

/* ---- Content ---- */

static void end_text(puna_content *content) {
    if (content->text.length == 0) return;
    puna_append(&content->parts,
                json_pack("{s:s, s:o}", "type", "text", "text", puna_value_text(puna_buf_str(&content->text))));
    puna_buf_truncate(&content->text, 0);
}

/* Takes the part. */
static puna_status add_file(puna_content *content, json_t *part, puna_error *err) {
    if (!content->parts) content->parts = json_array();
    end_text(content);
    puna_append(&content->parts, part);
    return content->parts ? PUNA_OK : puna_fail_memory(err);
}

static puna_status add_image(puna_content *content, json_t *source, puna_error *err) {
    return add_file(content, json_pack("{s:s, s:O}", "type", "image", "url", source), err);
}

puna_status puna_content_add(void *content, json_t *part, puna_error *err) {
    if (puna_field_equals(part, "type", "input_audio")) return add_file(content, json_incref(part), err);
    if (puna_field_equals(part, "type", "input_image")) {
        PUNA_TRY(puna_field_require(part, "image_url", JSON_STRING, err));
        return add_image(content, puna_field(part, "image_url"), err);
    }
    if (!puna_field_equals(part, "type", "image"))
        return puna_part_join_text(&((puna_content *)content)->text, part, err);
    const json_t *source = puna_field(part, "source");
    json_t *given = puna_field(source, puna_field_equals(source, "type", "url") ? "url" : "data");
    if (json_is_string(given)) return add_image(content, given, err);
    return puna_fail(err, PUNA_ERR_ARGUMENT,
                     "an image's \"source\" must be of type \"base64\" with \"data\", or a \"url\"");
}

puna_status puna_content_read(const json_t *object, const char *key, puna_content *content, puna_error *err) {
    if (json_is_string(puna_field(object, key))) return puna_part_read_text(object, key, &content->text, err);
    return puna_field_each(object, key, puna_content_add, content, err);
}

puna_status puna_content_read_with_images(const json_t *object, const char *key, puna_content *content,
                                          puna_error *err) {
    PUNA_TRY(expect_strings(object, "images", err));
    const json_t *images = puna_field(object, "images");
    for (size_t i = 0; i < json_array_size(images); i++) PUNA_TRY(add_image(content, json_array_get(images, i), err));
    return puna_part_read_text(object, key, &content->text, err);
}

json_t *puna_content_take(puna_content *content) {
    const bool has_files = content->parts;
    if (has_files) end_text(content);
    json_t *value = has_files ? json_incref(content->parts) : puna_value_text(puna_buf_str(&content->text));
    puna_content_clear(content);
    return value;
}

void puna_content_clear(puna_content *content) {
    json_decref(content->parts);
    puna_buf_free(&content->text);
    *content = (puna_content){0};
}
