#include "support/page_memory.h"

#include <string.h>

#include "base/alloc.h"
#include "support/test.h"

static void copy_page(void *user, int group, int32_t from, int32_t to) {
    page_memory *memory = user;
    memcpy(memory->slots[group][to], memory->slots[group][from], sizeof memory->slots[group][to]);
    memory->copies++;
    memory->copies_to_ram += to >= memory->options.pages[group];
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
    assert_int_equal(puna_cache_active_pages(memory->cache), 0);
    puna_cache_free(memory->cache);
    puna_free(memory);
}

/* A page in RAM will do unless a step is about to use it. */
static uint64_t *slot_of(page_memory *memory, const puna_sequence *sequence, int group, int32_t index, bool in_step) {
    const puna_cache_options *options = &memory->options;
    puna_batch_run run;
    puna_cache_describe(memory->cache, sequence, &run);
    if (options->recurrent[group]) index = 0;
    const int32_t page = run.pages[group][index / PUNA_PAGE_TOKENS];
    if (page < 0 || page >= options->pages[group] + (in_step ? 0 : options->ram_pages[group]))
        fail_msg("token %d is on page %d", index, page);
    return &memory->slots[group][page][index % PUNA_PAGE_TOKENS];
}

static void visit(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    uint64_t hash = 0;
    for (int32_t i = 0; i < sequence->length + count; i++) {
        hash = puna_random_bits(hash, (uint64_t)tokens[i]);
        for (int g = 0; g < memory->options.n_groups; g++) {
            const int32_t seen = memory->options.recurrent[g] ? 2 : memory->options.window[g];
            if (seen && i <= sequence->length - seen) continue;
            uint64_t *slot = slot_of(memory, sequence, g, i, count > 0);
            if (i >= sequence->length) *slot = hash;
            if (*slot != hash) fail_msg("group %d holds the wrong keys for token %d of %d", g, i, sequence->length);
        }
    }
}

void page_memory_write(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens, int32_t count) {
    visit(memory, sequence, tokens, count);
}

void page_memory_check(page_memory *memory, const puna_sequence *sequence, const puna_token *tokens) {
    visit(memory, sequence, tokens, 0);
}
