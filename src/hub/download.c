#include "hub/download.h"

#include <inttypes.h>
#include <string.h>

#include "base/disk.h"
#include "base/file.h"
#include "base/terminal.h"
#include "hub/digest.h"
#include "hub/remote.h"
#include "hub/store.h"

enum { FRUITLESS_TRIES = 3, READ_BYTES = 1 << 20, WORTH_MENTIONING = 8 << 20 };

typedef struct {
    puna_lookup *lookup;
    const puna_hub_file *file;
    puna_output lock, partial;
    puna_digest *digest;
    uint64_t done;     /* bytes in the partial file, all of which the digest has seen */
    bool is_receiving; /* the current reply's body has begun */
    bool is_hopeless;  /* the failure is not one that another try cures */
} transfer;

static puna_status report(transfer *t) {
    if (puna_progress(t->lookup->reporter, t->file->path, t->done, t->file->size)) return PUNA_OK;
    return puna_fail(t->lookup->err, PUNA_ERR_CANCELLED, "the download of %s was cancelled", t->file->path);
}

static puna_status start_over(transfer *t) {
    t->done = 0;
    puna_digest_start(t->digest, strlen(t->file->id), t->file->size);
    return puna_output_clear(&t->partial, t->lookup->err);
}

static puna_status take_up_partial(transfer *t) {
    uint64_t size = 0;
    if (!puna_disk_size(t->partial.path, &size) || size == 0 || size > t->file->size) return start_over(t);
    puna_log(t->lookup->reporter, PUNA_LOG_INFO, "Resuming %s after %s.", t->file->path, puna_size(size).text);
    puna_digest_start(t->digest, strlen(t->file->id), t->file->size);
    puna_file *file;
    PUNA_TRY(puna_file_open(t->partial.path, &file, t->lookup->err));
    char *piece = puna_malloc(READ_BYTES, 1);
    puna_status status = piece ? PUNA_OK : puna_fail_memory(t->lookup->err);
    while (status == PUNA_OK && t->done < size) {
        const size_t length = (size_t)PUNA_MIN(size - t->done, READ_BYTES);
        status = puna_file_read(file, t->done, piece, length, t->lookup->err);
        if (status == PUNA_OK) puna_digest_add(t->digest, (puna_str){piece, length});
        t->done += length;
    }
    puna_free(piece);
    puna_file_close(file);
    return status;
}

static puna_status keep(transfer *t, const puna_http_reply *reply, puna_str piece) {
    if (!t->is_receiving && reply->start == 0 && t->done > 0) PUNA_TRY(start_over(t)); /* a server without ranges */
    const bool is_misplaced = !t->is_receiving && reply->start != t->done;
    const bool is_other_size = reply->size != PUNA_HTTP_NO_SIZE && reply->size != t->file->size;
    t->is_receiving = true;
    if (is_misplaced || is_other_size || piece.length > t->file->size - t->done) {
        PUNA_TRY(start_over(t));
        return puna_fail(t->lookup->err, PUNA_ERR_IO,
                         "what the server sends is not the file of %" PRIu64 " bytes that it described; try again "
                         "later, or another HF_ENDPOINT",
                         t->file->size);
    }
    PUNA_TRY(puna_output_add(&t->partial, piece, t->lookup->err));
    puna_digest_add(t->digest, piece);
    t->done += piece.length;
    return PUNA_OK;
}

static puna_status receive(void *user, const puna_http_reply *reply, puna_str piece) {
    transfer *t = user;
    const puna_status status = piece.length ? keep(t, reply, piece) : report(t);
    t->is_hopeless = status != PUNA_OK;
    return status;
}

static puna_status request_rest(transfer *t) {
    puna_lookup *lookup = t->lookup;
    const puna_http_request request = {puna_remote_url(lookup, t->file->path), t->done, true, receive, t, NULL};
    puna_http_reply reply;
    t->is_receiving = false;
    puna_status status = puna_http_send(lookup->http, &request, &reply, lookup->err);
    if (status == PUNA_OK && reply.status != 200 && reply.status != 206) {
        if (reply.status == 416) PUNA_TRY(start_over(t));
        t->is_hopeless = reply.status != 416 && reply.status != 429 && reply.status < 500;
        return puna_remote_fail(lookup, &reply, t->file->path);
    }
    if (t->done == t->file->size && !t->is_hopeless) return PUNA_OK;
    if (status == PUNA_OK) status = puna_fail(lookup->err, PUNA_ERR_IO, "the server ended its reply early");
    if (!t->is_hopeless)
        puna_error_prefix(lookup->err, "%s stopped %s short (run the command again to resume)", t->file->path,
                          puna_size(t->file->size - t->done).text);
    else if (status == PUNA_ERR_IO)
        puna_error_prefix(lookup->err, "%s", t->file->path);
    return status;
}

/* Goes on for as long as tries get further than any before. */
static puna_status complete(transfer *t) {
    uint64_t furthest = t->done;
    for (int fruitless = 0; t->done < t->file->size;) {
        const puna_status status = request_rest(t);
        fruitless = t->done > furthest ? 0 : fruitless + 1;
        furthest = PUNA_MAX(furthest, t->done);
        const bool may_retry = status == PUNA_ERR_IO && !t->is_hopeless && !t->lookup->out_of_memory;
        if (!may_retry || fruitless == FRUITLESS_TRIES) return status;
        puna_log(t->lookup->reporter, PUNA_LOG_INFO, "The download of %s broke off; trying again.", t->file->path);
        puna_sleep_seconds(fruitless);
    }
    return PUNA_OK;
}

static bool is_intact(transfer *t) {
    return !t->file->id_is_checksum || strcmp(puna_digest_finish(t->digest).text, t->file->id) == 0;
}

static puna_status download(transfer *t) {
    puna_lookup *lookup = t->lookup;
    const char *partial = puna_store_partial(lookup, t->file);
    PUNA_TRY(puna_digest_create(&t->digest, lookup->err));
    PUNA_TRY(puna_output_open(partial, &t->partial, lookup->err));
    PUNA_TRY(take_up_partial(t));
    for (bool may_blame_partial = t->done > 0;; may_blame_partial = false) {
        PUNA_TRY(complete(t));
        if (is_intact(t)) break;
        if (!may_blame_partial) {
            puna_disk_remove(partial);
            return puna_fail(lookup->err, PUNA_ERR_IO,
                             "%s arrived with the wrong checksum and was discarded; try again, or another HF_ENDPOINT",
                             t->file->path);
        }
        puna_log(lookup->reporter, PUNA_LOG_WARNING, "the partial %s was damaged; starting again", t->file->path);
        PUNA_TRY(start_over(t));
    }
    PUNA_TRY(puna_output_flush(&t->partial, lookup->err));
    PUNA_TRY(puna_disk_move(partial, puna_store_blob(lookup, t->file), lookup->err));
    return report(t);
}

static puna_status take_lock(transfer *t) {
    const puna_status status = puna_output_open(puna_store_lock(t->lookup, t->file), &t->lock, t->lookup->err);
    if (status != PUNA_OK) {
        puna_error_prefix(t->lookup->err, "the cache is not writable (HF_HUB_CACHE can name another folder)");
        return status;
    }
    for (bool said = false; !puna_output_try_lock(&t->lock); said = true) {
        if (!said)
            puna_log(t->lookup->reporter, PUNA_LOG_INFO, "Waiting for another program that is downloading %s.",
                     t->file->path);
        PUNA_TRY(report(t));
        puna_sleep_seconds(1);
    }
    return PUNA_OK;
}

static puna_status fetch(puna_lookup *lookup, const puna_hub_file *file) {
    transfer t = {.lookup = lookup, .file = file};
    puna_status status = puna_store_has(lookup, file) ? PUNA_OK : take_lock(&t);
    if (status == PUNA_OK && !puna_store_has(lookup, file)) status = download(&t);
    if (status == PUNA_OK) status = puna_store_publish(lookup, file);
    puna_digest_free(t.digest);
    puna_output_close(&t.partial);
    puna_output_close(&t.lock);
    return status;
}

static uint64_t missing_bytes(puna_lookup *lookup) {
    uint64_t total = 0;
    for (const puna_hub_file *file = lookup->files.first_chosen; file; file = file->next_chosen) {
        if (puna_store_has(lookup, file)) continue;
        uint64_t kept = 0;
        puna_disk_size(puna_store_partial(lookup, file), &kept);
        const uint64_t missing = file->size - PUNA_MIN(kept, file->size);
        total += PUNA_MIN(missing, UINT64_MAX - total);
    }
    return total;
}

puna_status puna_download_chosen(puna_lookup *lookup) {
    if (lookup->files.origin == PUNA_FILES_CACHED) return PUNA_OK;
    const uint64_t needed = missing_bytes(lookup), room = puna_disk_free_bytes(puna_store_path(lookup, NULL));
    if (needed > room)
        return puna_fail(lookup->err, PUNA_ERR_LIMIT,
                         "%s needs %s, but the disk of %s has %s free; make room, or set HF_HUB_CACHE to another",
                         lookup->repo, puna_size(needed).text, lookup->cache, puna_size(room).text);
    if (needed)
        puna_log(lookup->reporter, needed >= WORTH_MENTIONING ? PUNA_LOG_INFO : PUNA_LOG_DEBUG,
                 "Downloading %s of %s to %s.", puna_size(needed).text, lookup->repo, lookup->cache);
    for (const puna_hub_file *file = lookup->files.first_chosen; file; file = file->next_chosen)
        PUNA_TRY(fetch(lookup, file));
    return PUNA_OK;
}
