#include "hub/remote.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "hub/digest.h"

enum { LARGEST_PAGE = 32 << 20, MAX_PAGES = 200 };

typedef struct {
    puna_buf text;
    puna_error *err;
} page;

static puna_status add_to_page(void *user, const puna_http_reply *reply, puna_str piece) {
    (void)reply;
    page *p = user;
    if (p->text.length + piece.length > LARGEST_PAGE)
        return puna_fail(p->err, PUNA_ERR_LIMIT, "the hub's list of files is larger than %s",
                         puna_size(LARGEST_PAGE).text);
    puna_buf_add(&p->text, piece.data, piece.length);
    return p->text.failed ? puna_fail_memory(p->err) : PUNA_OK;
}

/* *out is NULL if the hub replies with anything but JSON. */
static puna_status get_json(puna_lookup *lookup, const char *url, puna_http_reply *reply, json_t **out) {
    *out = NULL;
    page p = {.err = lookup->err};
    const puna_http_request request = {.url = url, .receive = add_to_page, .user = &p};
    puna_status status = puna_http_send(lookup->http, &request, reply, lookup->err);
    if (status == PUNA_OK && puna_json_parse(puna_buf_str(&p.text), url, out, NULL) == PUNA_ERR_MEMORY)
        status = puna_fail_memory(lookup->err);
    puna_buf_free(&p.text);
    return status;
}

static const char *api_url(puna_lookup *lookup, const char *route) {
    return puna_lookup_text(lookup, "%s/api/models/%s/%s", lookup->endpoint, lookup->repo, route);
}

static const char *text_at(const json_t *object, const char *key) {
    return puna_json_str(json_object_get(object, key)).data;
}

static const char *as_commit(puna_lookup *lookup, const char *text) {
    return puna_is_hex(text, PUNA_SHA1_DIGITS) ? puna_lookup_text(lookup, "%s", text) : NULL;
}

static void set_checksum(puna_lookup *lookup, puna_hub_file *file, const char *text) {
    file->id_is_checksum = puna_is_hex(text, PUNA_SHA1_DIGITS) || puna_is_hex(text, PUNA_SHA256_DIGITS);
    if (file->id_is_checksum) file->id = puna_lookup_text(lookup, "%s", text);
}

static puna_status find_main_commit(puna_lookup *lookup, const char **commit) {
    puna_http_reply reply;
    json_t *refs;
    PUNA_TRY(get_json(lookup, api_url(lookup, "refs"), &reply, &refs));
    const json_t *branches = json_object_get(refs, "branches");
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const json_t *branch = json_array_get(branches, i);
        if (strcmp(text_at(branch, "name"), "main") == 0) *commit = as_commit(lookup, text_at(branch, "targetCommit"));
    }
    json_decref(refs);
    return PUNA_OK;
}

/* An entry that lacks a size or a checksum is described when it is needed. */
static void add_tree_entry(puna_lookup *lookup, const json_t *entry) {
    if (strcmp(text_at(entry, "type"), "file") != 0) return;
    puna_hub_file *file = puna_lookup_add(lookup, text_at(entry, "path"));
    const json_t *lfs = json_object_get(entry, "lfs"), *content = json_is_object(lfs) ? lfs : entry;
    const json_t *size = json_object_get(content, "size");
    if (!file || !json_is_integer(size) || json_integer_value(size) < 0) return;
    file->size = (uint64_t)json_integer_value(size);
    set_checksum(lookup, file, text_at(content, "oid"));
}

static puna_status list_tree(puna_lookup *lookup, const char *commit) {
    const char *url = api_url(lookup, puna_lookup_text(lookup, "tree/%s?recursive=true", commit ? commit : "main"));
    for (int pages = 0; pages < MAX_PAGES; pages++) {
        puna_http_reply reply;
        json_t *entries;
        PUNA_TRY(get_json(lookup, url, &reply, &entries));
        const bool is_list = json_is_array(entries);
        for (size_t i = 0; i < json_array_size(entries); i++) add_tree_entry(lookup, json_array_get(entries, i));
        json_decref(entries);
        if (!is_list) lookup->files = (puna_hub_files){0}; /* part of a list would pass for all of it */
        if (!is_list || !reply.next_page[0]) {
            lookup->files.commit = commit;
            return PUNA_OK;
        }
        url = puna_lookup_text(lookup, "%s", reply.next_page);
    }
    return puna_fail(lookup->err, PUNA_ERR_LIMIT, "%s lists more than %d pages of files", lookup->repo, MAX_PAGES);
}

/* Names alone, from the route that mirrors made for huggingface_hub have. */
static puna_status list_siblings(puna_lookup *lookup) {
    puna_http_reply reply;
    json_t *model;
    PUNA_TRY(get_json(lookup, api_url(lookup, "revision/main"), &reply, &model));
    const json_t *siblings = json_object_get(model, "siblings");
    for (size_t i = 0; i < json_array_size(siblings); i++)
        puna_lookup_add(lookup, text_at(json_array_get(siblings, i), "rfilename"));
    lookup->files.commit = as_commit(lookup, text_at(model, "sha"));
    json_decref(model);
    return PUNA_OK;
}

puna_status puna_remote_list(puna_lookup *lookup) {
    puna_hub_files *files = &lookup->files;
    if (lookup->url_start) {
        files->origin = PUNA_FILES_GUESSED;
        return PUNA_OK;
    }
    const char *commit = NULL;
    PUNA_TRY(find_main_commit(lookup, &commit));
    PUNA_TRY(list_tree(lookup, commit));
    if (!files->first) PUNA_TRY(list_siblings(lookup));
    if (!files->first) *files = (puna_hub_files){.origin = PUNA_FILES_GUESSED};
    files->revision = files->commit ? files->commit : "main";
    return PUNA_OK;
}

const char *puna_remote_url(puna_lookup *lookup, const char *path) {
    if (lookup->url_start) return puna_lookup_text(lookup, "%s%s%s", lookup->url_start, path, lookup->url_end);
    puna_buf escaped = {0};
    puna_url_add_path(&escaped, path);
    lookup->out_of_memory |= escaped.failed;
    const char *url = puna_lookup_text(lookup, "%s/%s/resolve/%s/%s", lookup->endpoint, lookup->repo,
                                       lookup->files.revision, puna_buf_str(&escaped).data);
    puna_buf_free(&escaped);
    return url;
}

static bool is_denial(long status) { return status == 401 || status == 403; }

static const char *advice_for(const puna_lookup *lookup, const puna_http_reply *reply, const char *path) {
    if (lookup->url_start) return "check the address";
    if (is_denial(reply->status) && lookup->token)
        return "check the name, and that the token is valid and its account has accepted the model's terms";
    if (is_denial(reply->status))
        return "check the name; for a private or gated model, accept its terms on the hub and set HF_TOKEN";
    if (reply->status == 429 || reply->status >= 500) return "try again later";
    if (reply->status == 200) return "that is a web page, so check HF_ENDPOINT and whether the network wants a login";
    return path ? "check the name" : "check the name; on a mirror that lists no files, name the file with -hff";
}

puna_status puna_remote_fail(puna_lookup *lookup, const puna_http_reply *reply, const char *path) {
    return puna_fail(lookup->err, PUNA_ERR_IO, "cannot get %s%s%s: %.*s answers HTTP %ld%s%s; %s", lookup->repo,
                     path ? "/" : "", path ? path : "", PUNA_STR_ARG(puna_url_host(lookup->endpoint)), reply->status,
                     reply->complaint[0] ? ", " : "", reply->complaint, advice_for(lookup, reply, path));
}

/* A plain file server has neither commits nor checksums, so names are made from what it does say. They change when
 * the file does, which keeps a partial download from being completed with the bytes of another. */
static puna_status invent_name(puna_lookup *lookup, const char *facts, const char **out) {
    puna_hex name;
    PUNA_TRY(puna_digest_name(facts, &name, lookup->err));
    *out = puna_lookup_text(lookup, "%s", name.text);
    return PUNA_OK;
}

static puna_status take_description(puna_lookup *lookup, const puna_http_reply *reply, puna_hub_file *file) {
    puna_hub_files *files = &lookup->files;
    if (!files->commit) files->commit = as_commit(lookup, reply->commit);
    if (!files->commit) PUNA_TRY(invent_name(lookup, lookup->endpoint, &files->commit));
    if (file->id) return PUNA_OK;
    if (reply->size == PUNA_HTTP_NO_SIZE)
        return puna_fail(lookup->err, PUNA_ERR_IO,
                         "%.*s does not say how large %s is, so a whole download could not be told from a broken one",
                         PUNA_STR_ARG(puna_url_host(lookup->endpoint)), file->path);
    file->size = reply->size;
    set_checksum(lookup, file, reply->hub_etag);
    if (file->id) return PUNA_OK;
    const char *facts = puna_lookup_text(lookup, "%s %" PRIu64 " %s %s", puna_remote_url(lookup, file->path),
                                         file->size, reply->hub_etag, reply->version);
    return invent_name(lookup, facts, &file->id);
}

puna_status puna_remote_describe(puna_lookup *lookup, const char *path, puna_hub_file **out) {
    const puna_hub_files *files = &lookup->files;
    puna_hub_file *file = *out = puna_lookup_find(lookup, path);
    if (files->origin == PUNA_FILES_CACHED) return PUNA_OK;
    if (file ? file->id && files->commit : files->origin == PUNA_FILES_LISTED || !puna_is_inner_path(path))
        return PUNA_OK;

    puna_http_reply reply;
    const puna_http_request request = {.url = puna_remote_url(lookup, path)};
    PUNA_TRY(puna_http_send(lookup->http, &request, &reply, lookup->err));
    if (reply.status == 200 && !reply.is_web_page) {
        if (!file) file = *out = puna_lookup_add(lookup, path);
        return file ? take_description(lookup, &reply, file) : puna_fail_memory(lookup->err);
    }
    /* Object stores deny what they lack, and some sites have a page for every address. */
    const bool is_missed_guess = !file && (reply.status == 404 || reply.status == 200 || is_denial(reply.status));
    if (!is_missed_guess) return puna_remote_fail(lookup, &reply, path);
    if (!is_denial(lookup->refusal.status)) lookup->refusal = reply;
    return PUNA_OK;
}
