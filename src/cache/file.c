#include "cache/file.h"

#include "base/alloc.h"

enum { VERSION = 1, MOST_ITEMS = 1 << 28 };

static const char magic[8] = {'P', 'U', 'N', 'A', 'C', 'A', 'C', 'H'};

_Static_assert(sizeof(puna_cache_head) == 88 && sizeof(puna_cache_block) == 40, "files hold these as they are");

/* All that the first checksum covers, which follows it. */
static uint64_t front_bytes(const puna_cache_head *head) {
    return sizeof *head + (uint64_t)head->n_blocks * sizeof(puna_cache_block) +
           (uint64_t)head->n_tokens * sizeof(puna_token) + head->extra_bytes;
}

static bool allocate(puna_cache_file *file, const puna_cache_head *head) {
    file->head = puna_calloc(front_bytes(head) + sizeof(puna_fingerprint), 1);
    if (!file->head) return false;
    *file->head = *head;
    file->blocks = (puna_cache_block *)(file->head + 1);
    file->tokens = (puna_token *)(file->blocks + head->n_blocks);
    return true;
}

void puna_cache_file_close(puna_cache_file *file) {
    puna_free(file->head);
    puna_file_close(file->source);
    puna_draft_file_close(file->draft);
    *file = (puna_cache_file){0};
}

static puna_status fail_damaged(const puna_cache_file *file, puna_error *err) {
    return puna_fail(err, PUNA_ERR_FORMAT, "%s is damaged or cut short", file->source->path);
}

puna_status puna_cache_file_open(puna_cache_file *file, const char *path, puna_error *err) {
    PUNA_TRY(puna_file_open(path, &file->source, err));
    file->size = file->source->size;
    puna_cache_head head = {0};
    PUNA_TRY(puna_file_read(file->source, 0, &head, PUNA_MIN(sizeof head, file->size), err));
    if (memcmp(head.magic, magic, PUNA_MIN(sizeof magic, file->size)) != 0)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%s is not a cache file of Puna's", path);
    if (head.version > VERSION)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "%s is a cache file of version %u, which needs a later Puna", path,
                         head.version);
    const uint64_t front = front_bytes(&head);
    if (head.version != VERSION || (head.n_blocks | head.n_tokens | head.extra_bytes) >= MOST_ITEMS ||
        front + sizeof(puna_fingerprint) > file->size)
        return fail_damaged(file, err);

    if (!allocate(file, &head)) return puna_fail_memory(err);
    puna_fingerprint checksum;
    PUNA_TRY(puna_file_read(file->source, sizeof head, file->blocks, front - sizeof head, err));
    PUNA_TRY(puna_file_read(file->source, front, &checksum, sizeof checksum, err));
    return puna_fingerprint_equal(checksum, puna_fingerprint_of(file->head, front)) ? PUNA_OK : fail_damaged(file, err);
}

puna_status puna_cache_file_read(const puna_cache_file *file, const puna_cache_block *block, void *bytes,
                                 puna_error *err) {
    if (block->offset > file->size || block->bytes > file->size - block->offset) return fail_damaged(file, err);
    PUNA_TRY(puna_file_read(file->source, block->offset, bytes, block->bytes, err));
    const bool is_whole = puna_fingerprint_equal(block->checksum, puna_fingerprint_of(bytes, block->bytes));
    return is_whole ? PUNA_OK : fail_damaged(file, err);
}

bool puna_cache_file_start(puna_cache_file *file, const puna_cache_key *key, int32_t n_tokens, size_t n_blocks) {
    puna_cache_head head = {
        .version = VERSION, .n_blocks = (uint32_t)n_blocks, .n_tokens = (uint32_t)n_tokens, .key = *key};
    memcpy(head.magic, magic, sizeof magic);
    file->size = front_bytes(&head) + sizeof(puna_fingerprint);
    return allocate(file, &head);
}

void puna_cache_file_plan(puna_cache_file *file, size_t block, int32_t table, int32_t end, uint64_t bytes) {
    file->blocks[block] = (puna_cache_block){.table = table, .end = end, .offset = file->size, .bytes = bytes};
    file->size += bytes;
}

puna_status puna_cache_file_create(puna_cache_file *file, const char *path, unsigned traits, puna_error *err) {
    return puna_draft_file_create_with(path, file->size, traits | PUNA_DRAFT_PRIVATE, &file->draft, err);
}

puna_status puna_cache_file_write(puna_cache_file *file, size_t block, const void *bytes, puna_error *err) {
    puna_cache_block *planned = &file->blocks[block];
    planned->checksum = puna_fingerprint_of(bytes, planned->bytes);
    return puna_draft_file_write(file->draft, planned->offset, bytes, planned->bytes, err);
}

puna_status puna_cache_file_publish(puna_cache_file *file, puna_error *err) {
    const uint64_t front = front_bytes(file->head);
    const puna_fingerprint checksum = puna_fingerprint_of(file->head, front);
    memcpy((char *)file->head + front, &checksum, sizeof checksum);
    PUNA_TRY(puna_draft_file_write(file->draft, 0, file->head, front + sizeof checksum, err));
    return puna_draft_file_publish(file->draft, err);
}
