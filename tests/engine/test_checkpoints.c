/* Checkpoints on a mock GPU, whose steps overlap with the events of the last, and with some layers on the host. */
#include <string.h>

#include "engine/ram_tier.h"
#include "engine/state.h"
#include "support/mock_gpu.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

enum { PROMPT = 200, CHECKPOINT = PROMPT - PUNA_PROMPT_TAIL / 2, TEXTS = 4 };

static puna_engine *open_engine(const puna_model *model, puna_placement_options placement) {
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    const puna_engine_options options = {.size = sizeof options, .context = 2048, .max_sequences = 1};
    puna_engine *engine;
    puna_error err;
    assert_ok(puna_engine_create_on(&machine, model, &options, &placement, &engine, &err));
    return engine;
}

/* Asks for several texts and then for the first again. Returns how much of it was cached. */
static int32_t come_back(const puna_model *model, puna_placement_options placement) {
    puna_engine *engine = open_engine(model, placement);
    toy_reply first, reply;
    for (uint64_t seed = 0; seed <= TEXTS; seed++)
        toy_ask(engine, model, seed % TEXTS, PROMPT, toy_options(2), seed ? &reply : &first);
    toy_assert_same(&reply, &first, "a checkpoint");
    puna_engine_free(engine);
    return reply.end.cached_tokens;
}

TEST(checkpoints_come_back_from_ram_to_both_devices) {
    puna_model *model = toy_model_load((toy_shape){.layers = 3, .recurrent = true});
    assert_int_equal(come_back(model, (puna_placement_options){.has_gpu_layers = true, .gpu_layers = 3}), CHECKPOINT);
    assert_int_equal(come_back(model, (puna_placement_options){.has_cache_ram = true}), 0);
    puna_model_free(model);
}

TEST(a_state_that_ran_ahead_of_a_cancellation_is_used_for_what_it_saw) {
    puna_model *model = toy_model_load((toy_shape){.recurrent = true});
    puna_engine *engine = open_engine(model, (puna_placement_options){0});
    puna_token tokens[TOY_CONTEXT];
    toy_tokens(1, tokens, TOY_CONTEXT);
    toy_reply reply, warm, cold;
    toy_submit(engine, model, tokens, PROMPT, toy_options(50), &reply);
    while (reply.n_tokens < 5) toy_next(engine);
    puna_cancel(engine, reply.id);
    toy_drain(engine);

    for (int32_t kept = reply.n_tokens; kept >= reply.n_tokens - 1; kept--) {
        toy_tokens(1, tokens, TOY_CONTEXT);
        memcpy(tokens + PROMPT, reply.tokens, (size_t)kept * sizeof *tokens);
        puna_request_options options = toy_options(2);
        toy_submit(engine, model, tokens, PROMPT + 10, options, &warm);
        options.reuse_prefix = false;
        toy_submit(engine, model, tokens, PROMPT + 10, options, &cold);
        toy_drain(engine);
        toy_assert_same(&warm, &cold, "after a cancellation");
        assert_int_equal(warm.end.cached_tokens, kept == reply.n_tokens ? PROMPT + kept : CHECKPOINT);
    }
    puna_engine_free(engine);
    puna_model_free(model);
}

TEST(the_ram_tier_holds_whole_checkpoints_within_its_limit) {
    const puna_graph graph = {.n_groups = 3,
                              .groups = {{.layers = 2, .state_floats = 1000},
                                         {.layers = 3, .kv_heads = 1, .head_size = 32, .window = 100},
                                         {.layers = 1, .kv_heads = 1, .head_size = 32}}};
    const puna_limits limits = {.context = 4096, .key_type = PUNA_F16, .value_type = PUNA_Q8_0};
    const uint64_t each = 2 * 4000 + 3 * 3 * PUNA_PAGE_TOKENS * (64 + 34);
    int32_t pages[PUNA_MAX_CACHE_GROUPS];
    assert_int_equal(puna_ram_tier_size(&graph, &limits, PUNA_RAM_FOR_CHECKPOINTS, 5 * each - 1, pages), 4 * each);
    assert_memory_equal(pages, ((int32_t[]){4, 12, 0}), 3 * sizeof *pages);
    puna_ram_tier tier;
    assert_true(puna_ram_tier_init(&tier, &graph, &limits, pages));
    assert_int_equal(tier.groups[0].bytes + tier.groups[1].bytes, 4 * each);
    puna_ram_tier_free(&tier);

    const uint64_t page = PUNA_PAGE_TOKENS * (64 + 34), limit = 4 * each + page - 1;
    const unsigned both = PUNA_RAM_FOR_CHECKPOINTS | PUNA_RAM_FOR_PAGES;
    assert_in_range(puna_ram_tier_size(&graph, &limits, both, limit, pages), limit - page + 1, limit);
    assert_memory_equal(pages, ((int32_t[]){2, 6, (int32_t)((limit - 2 * each) / page)}), 3 * sizeof *pages);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checkpoints_come_back_from_ram_to_both_devices),
        cmocka_unit_test(a_state_that_ran_ahead_of_a_cancellation_is_used_for_what_it_saw),
        cmocka_unit_test(the_ram_tier_holds_whole_checkpoints_within_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
