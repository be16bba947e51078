/* Split models within one process, against the same model whole. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/layout.h"
#include "split/split.h"
#include "support/mock_gpu.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

enum { PROMPT = 300, GENERATED = 6 };

static const toy_shape shapes[] = {
    {.layers = 4, .window = 40}, {.layers = 3, .recurrent = true}, {.layers = 3, .experts = 8, .wide = true}};

static puna_status create(const puna_model *model, const char *devices, int32_t chunk, puna_placement_options placement,
                          const puna_machine *machine, puna_engine **out, puna_error *err) {
    const puna_engine_options options = {sizeof options, devices, .threads = 1, .max_sequences = 2,
                                         .chunk_tokens = chunk};
    return puna_engine_create_on(machine, model, &options, &placement, out, err);
}

/* The second reply reuses the first's prompt. */
static void reply_of(const puna_model *model, const char *devices, int32_t chunk, puna_placement_options placement,
                     toy_reply *reply) {
    puna_engine *engine;
    puna_error err;
    assert_ok(create(model, devices, chunk, placement, NULL, &engine, &err));
    static toy_reply other;
    puna_token tokens[PROMPT];
    toy_tokens(2, tokens, PROMPT);
    toy_submit(engine, model, tokens, PROMPT / 3, toy_options(GENERATED), &other);
    toy_ask(engine, model, 1, PROMPT, toy_options(GENERATED), reply);
    toy_ask(engine, model, 1, PROMPT, toy_options(GENERATED), &other);
    toy_assert_same(&other, reply, "a reused prompt");
    assert_true(other.end.cached_tokens >= PROMPT / 2);
    puna_engine_free(engine);
}

TEST(a_pipeline_gives_the_same_bits) {
    static toy_reply expected, got;
    for (size_t i = 0; i < PUNA_COUNT(shapes); i++) {
        puna_model *model = toy_model_load(shapes[i]);
        reply_of(model, "CPU", 0, (puna_placement_options){0}, &expected);
        reply_of(model, "CPU,CPU,CPU", 1024, (puna_placement_options){.speculation.uses_ngrams = true}, &got);
        toy_assert_same(&got, &expected, "three shares");
        reply_of(model, "CPU,CPU,CPU", 0, (puna_placement_options){.split.proportions = "1,100,1"}, &got);
        toy_assert_same(&got, &expected, "all layers in the middle");
        puna_model_free(model);
    }
}

/* Long and short sums take different ways. */
TEST(sums_do_not_depend_on_the_chunk) {
    static toy_reply expected, got;
    const puna_placement_options tensor = {.split.mode = PUNA_SPLIT_TENSOR};
    puna_model *model = toy_model_load((toy_shape){.wide = true});
    reply_of(model, "CPU,CPU,CPU", 512, tensor, &expected);
    reply_of(model, "CPU,CPU,CPU", 17, tensor, &got);
    toy_assert_same(&got, &expected, "short chunks");
    puna_model_free(model);
}

/* ---- Pages ---- */

typedef struct {
    const puna_backend *backend;
    puna_program *program;
} runner;

static void run_page(runner r, const puna_graph *graph, int32_t page, int32_t cache_index, int32_t count,
                     float *logits) {
    puna_token tokens[PUNA_PAGE_TOKENS];
    puna_position positions[PUNA_PAGE_TOKENS];
    toy_tokens(1, tokens, count);
    for (int32_t i = 0; i < count; i++)
        positions[i] = (puna_position){{cache_index + i, cache_index + i, cache_index + i}};
    const int32_t pages[] = {page, 2}, last = count - 1;
    puna_batch_run run = {.n_tokens = count, .cache_index = cache_index};
    for (int g = 0; g < graph->n_groups; g++) run.pages[g] = pages;
    const puna_batch batch = {
        count, 1, 1, 0, tokens, positions, .runs = &run, .outputs = &last, .picks = &(puna_pick){0}};
    const puna_candidates *picked;
    puna_error err;
    assert_ok(r.backend->begin(r.program, &batch, &err));
    assert_ok(r.backend->run(r.program, 0, graph->n_ops, &err));
    assert_ok(r.backend->finish(r.program, &picked, &err));
    assert_ok(r.backend->read(r.program, graph->logits, 0, 1, logits, &err));
}

/* Page 0 of one goes to page 1 of the other, and both go on from there. */
static void hand_over(runner from, runner to, const puna_graph *graph) {
    static float bytes[1 << 18], expected[TOY_VOCAB], got[TOY_VOCAB];
    puna_error err;
    run_page(from, graph, 0, 0, PUNA_PAGE_TOKENS, expected);
    for (puna_cache_layer at = {0}; at.group < graph->n_groups; at.group++) {
        for (at.layer = 0; at.layer < graph->groups[at.group].layers; at.layer++) {
            memset(bytes, 0xff, sizeof bytes);
            assert_ok(from.backend->export_page(from.program, at, 0, bytes, &err));
            assert_ok(to.backend->import_page(to.program, at, 1, bytes, &err));
        }
    }
    run_page(from, graph, 0, PUNA_PAGE_TOKENS, 1, expected);
    run_page(to, graph, 1, PUNA_PAGE_TOKENS, 1, got);
    for (size_t i = 0; i < TOY_VOCAB; i++) assert_true(fabsf(got[i] - expected[i]) < 1e-3f);
}

static void trade_pages(const puna_network *network, puna_split_mode mode, const char *devices) {
    const puna_limits limits = {PUNA_PAGE_TOKENS, 1, 1, 2 * PUNA_PAGE_TOKENS, {3, 3, 3, 3}, PUNA_F32, PUNA_F32};
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_split_choice choice;
    puna_split *split;
    puna_plan plan;
    runner whole = {&puna_backend_ref};
    puna_error err;
    assert_ok(puna_split_choose(&(puna_split_options){mode}, devices, &machine.devices, true, &choice, &err));
    assert_ok(puna_split_open(network, &choice, NULL, &machine.devices, PLENTY, &split, &err));
    assert_ok(puna_split_load(split, &limits, NULL, &err));
    assert_ok(puna_plan_make(&network->graph, &limits, NULL, &plan, &err));
    assert_ok(whole.backend->create(&split->first.device, &plan, &(puna_program_options){1}, &whole.program, &err));
    const runner shares = {&split->backend, (puna_program *)split};
    hand_over(whole, shares, &network->graph);
    hand_over(shares, whole, &network->graph);
    whole.backend->destroy(whole.program);
    puna_plan_free(&plan);
    puna_split_close(split);
}

TEST(pages_have_the_canonical_form) {
    for (size_t i = 0; i < 2; i++) {
        puna_model *model = toy_model_load(shapes[i]);
        trade_pages(model->network, PUNA_SPLIT_LAYER, "ref,ref");
        trade_pages(model->network, PUNA_SPLIT_TENSOR, "ref,ref");
        trade_pages(model->network, PUNA_SPLIT_TENSOR, "ref,ref,ref");
        puna_model_free(model);
    }
}

TEST(a_piece_keeps_a_span_whole) {
    const puna_token tokens[10] = {0};
    const puna_position positions[10] = {0};
    const int32_t last_visible[] = {7, 8, 0, 4, 4, 4, 4, 5, 6, 7}, outputs[] = {1, 9};
    const puna_batch_run runs[] = {{0, 2, 7}, {2, 8, 0}};
    const puna_batch whole = {10, 2, 2, 0, tokens, positions, last_visible, .runs = runs, .outputs = outputs};
    puna_batch_piece piece = {.runs = (puna_batch_run[2]){0}, .outputs = (int32_t[2]){0}};
    assert_true(puna_piece_next(&whole, 4, &piece));
    assert_true(piece.batch.n_tokens == 7 && piece.batch.n_runs == 2 && piece.runs[1].n_tokens == 5);
    assert_true(puna_piece_next(&whole, 4, &piece));
    assert_true(piece.batch.n_tokens == 3 && piece.runs[0].cache_index == 5 && piece.runs[0].first_token == 0);
    assert_true(piece.first_output == 1 && piece.batch.n_outputs == 1 && piece.outputs[0] == 2);
    assert_false(puna_piece_next(&whole, 4, &piece));
}

/* ---- Flags ---- */

TEST(flags_choose_among_three_gpus) {
    static const struct {
        puna_split_options options;
        const char *devices, *outcome;
    } cases[] = {
        {{0}, NULL, ""},
        {{PUNA_SPLIT_NONE, "1,1"}, NULL, ""},
        {{PUNA_SPLIT_LAYER}, NULL, "CUDA0=0 CUDA1=0 CUDA2=0 "},
        {{0, "3/0/1"}, NULL, "CUDA0=3 CUDA2=1 "},
        {{0, "0,1"}, NULL, "CUDA1=1 "},
        {{PUNA_SPLIT_TENSOR, "1, 2 ,3.5,0", true, 2}, NULL, "CUDA2=3.5 CUDA0=1 CUDA1=2 "},
        {{PUNA_SPLIT_NONE, NULL, true, 1}, NULL, "CUDA1=0 "},
        {{0}, "CUDA1, CPU", "CUDA1=0 CPU=0 "},
        {{PUNA_SPLIT_NONE}, "CUDA1,CPU", "CUDA1=0 "},
        {{0, NULL, true, 3}, NULL, "numbered from 0 to 2"},
        {{0, "1,1,1,1"}, NULL, "4 shares for 3 devices"},
        {{0, "1,-1"}, NULL, "not a list of shares"},
        {{0, "nan"}, NULL, "not a list of shares"},
        {{0, "1,,1"}, NULL, "not a list of shares"},
        {{0}, "CUDA0,", "not a list of devices"},
    };
    static const puna_backend other = {0};
    const puna_device_list list = {{{NULL, 0, "CUDA0", "", true},
                                    {NULL, 1, "CUDA1", "", true},
                                    {NULL, 2, "CUDA2", "", true},
                                    {&other, 0, "Vulkan0", "", true, .same_as = "CUDA0"},
                                    {&other, 1, "Vulkan1", "", true, .is_integrated = true},
                                    {&other, 0, "CPU"}},
                                   6};
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        puna_split_choice choice;
        puna_error err;
        if (puna_split_choose(&cases[i].options, cases[i].devices, &list, true, &choice, &err) != PUNA_OK) {
            assert_true(cases[i].outcome[0] && strstr(err.message, cases[i].outcome));
            continue;
        }
        puna_buf text = {0};
        for (int s = 0; s < choice.terms.n_shares; s++)
            puna_buf_printf(&text, "%s=%g ", choice.devices[s], choice.terms.proportions[s]);
        assert_string_equal(puna_buf_str(&text).data, cases[i].outcome);
        assert_int_equal(choice.is_split, choice.terms.n_shares > 1);
        puna_buf_free(&text);
    }
}

/* ---- With a GPU ---- */

TEST(a_gpu_holds_only_its_share_and_its_failure_is_named) {
    static toy_reply expected, got;
    puna_request_options greedy = toy_options(GENERATED);
    greedy.temperature = 0;
    puna_model *model = toy_model_load((toy_shape){.layers = 4, .experts = 8});
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_engine *engine;
    puna_error err;
    assert_ok(create(model, "CUDA0", 64, (puna_placement_options){0}, &machine, &engine, &err));
    const uint64_t whole = mock_gpu.bytes_used;
    toy_ask(engine, model, 1, 9, greedy, &expected);
    puna_engine_free(engine);

    static const char *const lists[] = {"CUDA0,ref", "ref,CUDA0"};
    for (size_t i = 0; i < 2 * PUNA_COUNT(lists); i++) {
        const puna_placement_options placement = {.split = {i < 2 ? PUNA_SPLIT_LAYER : PUNA_SPLIT_TENSOR, "1,1"}};
        machine = mock_machine(whole - 1, PLENTY);
        assert_ok(create(model, lists[i % 2], 64, placement, &machine, &engine, &err));
        toy_ask(engine, model, 1, 9, greedy, &got);
        if (i < 2) toy_assert_same(&got, &expected, lists[i]);
        assert_memory_equal(got.tokens, expected.tokens, GENERATED * sizeof *got.tokens);
        assert_int_equal(mock_gpu.ops_run[PUNA_OP_ATTENTION], (i < 2 ? 2 : 4) * GENERATED);

        mock_gpu.calls_until_failure = 2;
        for (int again = 0; again < 2; again++) {
            toy_ask(engine, model, 2, 9, greedy, &got);
            assert_int_equal(got.end.reason, PUNA_END_ERROR);
            assert_non_null(strstr(got.error.message, i % 2 ? "share 1 (CUDA0): " : "share 0 (CUDA0): "));
        }
        puna_engine_free(engine);
    }
    puna_model_free(model);
}

typedef struct {
    int shares;
    int32_t gpu_layers;
    uint64_t gpu_bytes;
} outcome;

static outcome place_on_two_gpus(const puna_model *model, uint64_t each_free, puna_placement_options placement) {
    puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_device *devices = machine.devices.devices;
    devices[0].free_bytes = each_free;
    devices[machine.devices.count++] = devices[1];
    devices[1] = devices[0];
    strcpy(devices[1].name, "CUDA1");
    placement.has_margin = true;
    const puna_engine_options options = {sizeof options, .context = 64, .max_sequences = 1, .chunk_tokens = 4};
    puna_layout layout;
    puna_error err;
    assert_ok(puna_layout_make(model, &options, &placement, &machine, &layout, &err));
    const outcome got = {layout.split ? layout.split->n_shares : 1, layout.fit.gpu_layers,
                         puna_footprint_total(layout.demand.gpu)};
    puna_layout_free(&layout);
    return got;
}

TEST(a_second_gpu_comes_before_the_cpu) {
    puna_model *model = toy_model_load((toy_shape){.layers = 8, .wide = true});
    const uint64_t whole = place_on_two_gpus(model, PLENTY, (puna_placement_options){0}).gpu_bytes;
    const struct {
        uint64_t each_free;
        puna_placement_options placement;
        int shares;
        bool is_all_on_gpus;
    } cases[] = {
        {whole, {0}, 1, true},
        {whole * 3 / 4, {0}, 2, true},
        {whole * 3 / 4, {.has_gpu_layers = true, .gpu_layers = 99}, 2, true},
        {whole * 3 / 4, {.has_gpu_layers = true, .gpu_layers = 2}, 1, false},
        {whole * 3 / 4, {.split.mode = PUNA_SPLIT_NONE}, 1, false},
        {whole / 3, {0}, 1, false},
        /* As a router plans, for when its other models are gone. */
        {1, {.split.mode = PUNA_SPLIT_TENSOR, .gpu_freed = whole}, 2, true},
    };
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        const outcome got = place_on_two_gpus(model, cases[i].each_free, cases[i].placement);
        assert_int_equal(got.shares, cases[i].shares);
        assert_int_equal(got.gpu_layers == 9, cases[i].is_all_on_gpus);
    }
    puna_model_free(model);
}

TEST(what_a_split_cannot_do_is_refused) {
    puna_model *model = toy_model_load((toy_shape){.layers = 4});
    const puna_placement_options halves = {.split.proportions = "1,1"},
                                 some = {.has_gpu_layers = true, .gpu_layers = 2};
    puna_machine machine = mock_machine(1000, PLENTY);
    puna_engine *engine;
    puna_error err;
    assert_fails(create(model, "ref,CUDA0", 0, halves, &machine, &engine, &err), PUNA_ERR_MEMORY,
                 "share 1 (CUDA0): with a context");
    machine = mock_machine(PLENTY, PLENTY);
    assert_fails(create(model, "CUDA0,ref", 0, some, &machine, &engine, &err), PUNA_ERR_UNSUPPORTED, "-ngl cannot");
    assert_fails(create(model, "CUDA0,CUDA1", 0, halves, &machine, &engine, &err), PUNA_ERR_ARGUMENT,
                 "no device 'CUDA1'");
    mock_gpu.declined_kinds = 1U << PUNA_OP_ATTENTION;
    assert_fails(create(model, "ref,CUDA0", 0, halves, &machine, &engine, &err), PUNA_ERR_UNSUPPORTED, "single ops");
    puna_model_free(model);
}

typedef struct {
    const puna_model *model;
    puna_split_mode mode;
} attempt;

static puna_status try_split(void *user) {
    const attempt *a = user;
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    puna_engine *engine;
    const puna_status status =
        create(a->model, "ref,ref", 8, (puna_placement_options){.split.mode = a->mode}, &machine, &engine, NULL);
    puna_engine_free(engine);
    return status;
}

TEST(each_allocation_may_fail) {
    puna_model *model = toy_model_load((toy_shape){.recurrent = true});
    test_each_allocation_failing(try_split, &(attempt){model, PUNA_SPLIT_LAYER});
    test_each_allocation_failing(try_split, &(attempt){model, PUNA_SPLIT_TENSOR});
    puna_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pipeline_gives_the_same_bits),
        cmocka_unit_test(sums_do_not_depend_on_the_chunk),
        cmocka_unit_test(pages_have_the_canonical_form),
        cmocka_unit_test(a_piece_keeps_a_span_whole),
        cmocka_unit_test(flags_choose_among_three_gpus),
        cmocka_unit_test(a_gpu_holds_only_its_share_and_its_failure_is_named),
        cmocka_unit_test(a_second_gpu_comes_before_the_cpu),
        cmocka_unit_test(what_a_split_cannot_do_is_refused),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
