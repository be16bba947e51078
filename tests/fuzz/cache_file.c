/* Any bytes as a saved slot. Its checksums are put right first, or no change would get past them. Its stamp, which
 * nothing else reads, chooses the kind of cache, and whether to leave them alone. */
#include <stdlib.h>
#include <string.h>

#include "cache/file.h"
#include "cache/store.h"
#include "fuzz/support/files.h"

enum { GROUPS = 2, PAGES = 5, RAM_PAGES = 2, CONTEXT = 512, WINDOW = 70, PAGE_BYTES = 8 };

static uint8_t pages[GROUPS][PAGES + RAM_PAGES][PAGE_BYTES];

static void copy_page(void *user, int group, int32_t from, int32_t to) {
    (void)user;
    memcpy(pages[group][to], pages[group][from], PAGE_BYTES);
}

static bool import_page(void *user, int group, int32_t page, const void *bytes) {
    (void)user;
    memcpy(pages[group][page], bytes, PAGE_BYTES);
    return true;
}

static puna_status identify(void *user, puna_fingerprint *weights, puna_error *err) {
    (void)user, (void)err;
    *weights = (puna_fingerprint){0};
    return PUNA_OK;
}

typedef struct {
    uint8_t *bytes;
    size_t size;
    puna_cache_head head;
} input;

static puna_cache_block *blocks_of(const input *in) { return (puna_cache_block *)(in->bytes + sizeof in->head); }

static bool has_data(const input *in, const puna_cache_block *block) {
    return block->offset <= in->size && block->bytes <= in->size - block->offset;
}

static void seal(input *in) {
    const uint64_t front = sizeof in->head + (uint64_t)in->head.n_blocks * sizeof(puna_cache_block) +
                           (uint64_t)in->head.n_tokens * sizeof(puna_token) + in->head.extra_bytes;
    if (front + sizeof(puna_fingerprint) > in->size) return;
    for (puna_cache_block *block = blocks_of(in); block < blocks_of(in) + in->head.n_blocks; block++)
        if (has_data(in, block)) block->checksum = puna_fingerprint_of(in->bytes + block->offset, block->bytes);
    const puna_fingerprint checksum = puna_fingerprint_of(in->bytes, front);
    memcpy(in->bytes + front, &checksum, sizeof checksum);
}

/* The page must be a block of the file that ends within these bounds. */
static void check_page(const input *in, const uint8_t *page, int32_t table, int32_t least_end, int32_t most_end) {
    for (const puna_cache_block *block = blocks_of(in); block < blocks_of(in) + in->head.n_blocks; block++)
        if (block->table == table && block->end >= least_end && block->end <= most_end && block->bytes == PAGE_BYTES &&
            has_data(in, block) && memcmp(in->bytes + block->offset, page, PAGE_BYTES) == 0)
            return;
    abort();
}

static void check_reuse(const input *in, puna_cache *cache, const puna_cache_options *options,
                        const puna_store_result *result) {
    puna_sequence sequence;
    if (!puna_sequence_init(&sequence, GROUPS, CONTEXT) || result->text.count > CONTEXT) abort();
    sequence.variant = result->text.variant;
    puna_cache_reuse(cache, &sequence, result->text.tokens, result->text.count);
    const int32_t length = sequence.length;
    if (length != result->cached) abort();
    for (int g = 0; length > 0 && g < GROUPS; g++) {
        if (options->recurrent[g]) {
            check_page(in, pages[g][sequence.state], PUNA_STATE_TABLE, length, length);
            continue;
        }
        const int32_t first_seen = options->window[g] ? PUNA_MAX(length - WINDOW + 1, 0) : 0;
        for (int32_t i = first_seen / PUNA_PAGE_TOKENS; i < sequence.n_pages; i++) {
            const int32_t end = (i + 1) * PUNA_PAGE_TOKENS;
            check_page(in, pages[g][sequence.pages[g][i]], g, PUNA_MIN(end, length), end);
        }
    }
    puna_cache_rollback(cache, &sequence, 0);
    puna_sequence_free(&sequence);
}

static void restore(const input *in, const char *path) {
    const uint64_t kind = in->head.key.stamp.low % 3;
    const puna_cache_options options = {.n_groups = GROUPS,
                                        .pages = {PAGES, PAGES},
                                        .ram_pages = {RAM_PAGES, RAM_PAGES},
                                        .window = {0, kind == 1 ? WINDOW : 0},
                                        .recurrent = {false, kind == 2},
                                        .context = CONTEXT,
                                        .checkpoints = 2,
                                        .copy_page = copy_page};
    const puna_store_options ways = {
        .page_bytes = {PAGE_BYTES, PAGE_BYTES}, .identify = identify, .import_page = import_page};
    puna_cache *cache = puna_cache_create(&options);
    puna_store *store;
    if (!cache || puna_store_create(&ways, &store, NULL) != PUNA_OK || puna_store_attach(store, cache, NULL) != PUNA_OK)
        abort();
    for (int i = 0; i < 2; i++) { /* the second time, the cache is short of room */
        if (puna_store_begin(store, PUNA_STORE_RESTORE, path, (puna_cache_text){0}, NULL) != PUNA_OK) abort();
        const puna_store_result *result;
        while (!(result = puna_store_take_result(store))) puna_store_work(store, true);
        if (result->error.status == PUNA_OK) check_reuse(in, cache, &options, result);
        if ((result->error.status != PUNA_OK && !result->error.message[0]) || puna_cache_active_pages(cache)) abort();
    }
    puna_store_free(store);
    puna_cache_free(cache);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const name = "slot";
    puna_str rest = {(const char *)data, size};
    input in = {.bytes = malloc(size + 1), .size = fuzz_next_part(&rest).length};
    memcpy(in.bytes, data, in.size);
    memcpy(&in.head, data, PUNA_MIN(in.size, sizeof in.head));
    if (in.head.key.stamp.high == 0) seal(&in);
    memset(pages, 0xa5, sizeof pages);
    fuzz_write_files((puna_str){(const char *)in.bytes, in.size}, &name, 1);
    restore(&in, fuzz_path_of(name));
    free(in.bytes);
    return 0;
}
