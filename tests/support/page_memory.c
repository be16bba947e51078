#include "support/page_memory.h"

#include <string.h>

#include "base/alloc.h"
#include "support/test.h"

static void copy_page(void *user, int group, int32_t from, int32_t to) {
    page_memory *memory = user;
    memcpy(memory->slots[group][to], memory->slots[group][from], sizeof memory->slots[group][to]);
    memory->copies++;
}

page_memory *page_memory_create(puna_cache_options options) {
    page_memory *memory = puna_calloc(1, sizeof *memory);
    options.copy_page = copy_page;
    options.user = memory;
    memory->options = options;
    memory->cache = puna_cache_create(&options);
    assert_non_null(memory->cache);
    return memory;
}

void page_memory_free(page_memory *memory) {
    for (int g = 0; g < memory->options.n_groups; g++) assert_int_equal(puna_cache_active_pages(memory->cache, g), 0);
    puna_cache_free(memory->cache);
    puna_free(memory);
}

static int32_t page_of(const page_memory *memory, const puna_sequence *sequence, int group, int32_t index) {
    const int32_t page = sequence->pages[group][index / PUNA_PAGE_TOKENS];
    if (page < 0 || page >= memory->options.pages[group]) fail_msg("token %d is on page %d", index, page);
    return page;
}

void page_memory_write(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    uint64_t hash = 0;
    for (int32_t i = 0; i < sequence->length + count; i++) {
        hash = puna_random_bits(hash, (uint64_t)tokens[i]);
        for (int g = 0; i >= sequence->length && g < memory->options.n_groups; g++)
            memory->slots[g][page_of(memory, sequence, g, i)][i % PUNA_PAGE_TOKENS] = hash;
    }
}

void page_memory_check(const page_memory *memory, const puna_sequence *sequence, const puna_token *tokens) {
    uint64_t hash = 0;
    for (int32_t i = 0; i < sequence->length; i++) {
        hash = puna_random_bits(hash, (uint64_t)tokens[i]);
        for (int g = 0; g < memory->options.n_groups; g++) {
            const int32_t window = memory->options.window[g];
            if (window && i <= sequence->length - window) continue;
            if (memory->slots[g][page_of(memory, sequence, g, i)][i % PUNA_PAGE_TOKENS] != hash)
                fail_msg("group %d holds the wrong keys for token %d of %d", g, i, sequence->length);
        }
    }
}
