#include "engine/fit.h"
#include "support/test.h"

#define MIB(n) ((uint64_t)(n) << 20)

/* Ten layers of 100 MiB, and 400 MiB more of experts if it has them; an output of 100 MiB. A layer caches 1 MiB per
 * 256 tokens, and 8 tokens of a chunk take 1 MiB of scratch. */
typedef struct {
    puna_fit_problem problem;
    bool unmappable;
} model;

static puna_demand demand(void *user, const puna_fit *fit) {
    const model *m = user;
    puna_demand d = {0};
    for (int32_t layer = 0; layer <= 10; layer++) {
        puna_footprint *side = layer > 10 - fit->gpu_layers ? &d.gpu : &d.host;
        side->weights += MIB(100);
        side->scratch = MIB(fit->chunk_tokens) / 8;
        if (layer == 10) break;
        side->cache += MIB(fit->context) / 256;
        if (m->problem.has_experts) (layer < fit->cpu_expert_layers ? &d.host : side)->weights += MIB(400);
    }
    if (fit->keep_mapped && !m->unmappable) d.host.weights = 0;
    return d;
}

static model open_model(uint64_t gpu_mib, uint64_t host_mib, bool has_experts) {
    return (model){
        .problem = {.wish = {.context = 32768, .chunk_tokens = gpu_mib ? 4096 : 512, .gpu_layers = gpu_mib ? 11 : 0},
                    .open_context = true,
                    .open_chunk = true,
                    .open_layers = true,
                    .open_experts = true,
                    .layers = 10,
                    .has_experts = has_experts,
                    .gpu_free = MIB(gpu_mib),
                    .gpu_margin = MIB(100),
                    .host_free = MIB(host_mib),
                    .demand = demand}};
}

static puna_status solve(model m, puna_fit *fit, puna_error *err) {
    m.problem.user = &m;
    return puna_fit_solve(&m.problem, fit, err);
}

static void expect(model m, puna_fit expected) {
    puna_fit fit;
    puna_error err;
    assert_ok(solve(m, &fit, &err));
    assert_int_equal(fit.context, expected.context);
    assert_int_equal(fit.chunk_tokens, expected.chunk_tokens);
    assert_int_equal(fit.gpu_layers, expected.gpu_layers);
    assert_int_equal(fit.cpu_expert_layers, expected.cpu_expert_layers);
    assert_int_equal(fit.keep_mapped, expected.keep_mapped);
}

static void expect_refusal(model m, const char *words) {
    puna_fit fit;
    puna_error err;
    assert_fails(solve(m, &fit, &err), PUNA_ERR_MEMORY, words);
}

TEST(an_integrated_gpu_takes_its_memory_from_the_host) {
    const int on_gpu = 100 + 3 * 116 + 64, on_host = 7 * 116 + 64;
    model m = open_model(on_gpu + 100, on_gpu + on_host - 1, false);
    expect(m, (puna_fit){4096, 512, 4, 0, false});
    m.problem.gpu_is_integrated = true;
    expect(m, (puna_fit){4096, 512, 4, 0, true});
    m.problem.host_free += MIB(1);
    expect(m, (puna_fit){4096, 512, 4, 0, false});
}

TEST(a_gpu_gives_up_context_then_chunk_then_layers) {
    expect(open_model(1100 + 1280 + 512 + 100, 9999, false), (puna_fit){32768, 4096, 11, 0, false});
    expect(open_model(1100 + 1279 + 512 + 100, 9999, false), (puna_fit){32512, 4096, 11, 0, false});
    expect(open_model(1100 + 160 + 512 + 100, 9999, false), (puna_fit){4096, 4096, 11, 0, false});
    expect(open_model(1100 + 160 + 200 + 100, 9999, false), (puna_fit){4096, 1536, 11, 0, false});
    expect(open_model(100 + 3 * 116 + 64 + 100, 9999, false), (puna_fit){4096, 512, 4, 0, false});
    expect(open_model(150, 9999, false), (puna_fit){4096, 512, 0, 0, false});
}

TEST(experts_leave_the_gpu_before_anything_else_but_context) {
    expect(open_model(1100 + 3 * 400 + 160 + 512 + 100, 9999, true), (puna_fit){4096, 4096, 11, 7, false});
    expect(open_model(100 + 5 * 116 + 64 + 100, 9999, true), (puna_fit){4096, 512, 6, 10, false});
}

TEST(the_least_context_can_be_raised) {
    model m = open_model(1100 + 320 + 200 + 100, 9999, false);
    m.problem.least_context = 8192;
    expect(m, (puna_fit){8192, 1536, 11, 0, false});
}

TEST(what_the_user_set_is_kept) {
    model m = open_model(100 + 2 * 228 + 512 + 100, 9999, false);
    m.problem.open_context = m.problem.open_chunk = false;
    expect(m, (puna_fit){32768, 4096, 3, 0, false});

    m = open_model(1100 + 160 + 64, 9999, false); /* fits, but for the margin */
    m.problem.open_layers = m.problem.open_experts = false;
    expect(m, (puna_fit){4096, 512, 11, 0, false});
}

TEST(too_little_gpu_memory_names_the_sizes_and_a_flag) {
    model m = open_model(2048, 9999, false);
    m.problem.open_context = m.problem.open_layers = m.problem.open_experts = false;
    expect_refusal(m, "context of 32768 the model needs 2.8 GiB (weights 1.1 GiB, cache 1.2 GiB, scratch 512.0 MiB) of "
                      "GPU memory, but 2.0 GiB is free; try -c 8448");
    m.problem.open_context = true;
    m.problem.has_experts = true;
    expect_refusal(m, "try --n-cpu-moe 10");
    m.problem.gpu_free = MIB(1000);
    m.problem.has_experts = false;
    expect_refusal(m, "try -ngl 3");

    m = open_model(150, 9999, false);
    m.problem.needs_gpu = true;
    expect_refusal(m, "try --device none");
}

TEST(ram_gives_up_context_and_then_runs_from_the_mapping) {
    expect(open_model(0, 9999, false), (puna_fit){32768, 512, 0, 0, false});
    expect(open_model(0, 2000, false), (puna_fit){14848, 512, 0, 0, false});
    expect(open_model(0, 1100 + 160 + 64, false), (puna_fit){4096, 512, 0, 0, false});
    expect(open_model(0, 1000, false), (puna_fit){4096, 512, 0, 0, true});
    expect(open_model(0, 100, false), (puna_fit){768, 512, 0, 0, true});
}

TEST(what_cannot_be_mapped_and_does_not_fit_is_refused) {
    model m = open_model(0, 1000, false);
    m.unmappable = true;
    expect_refusal(m, "of RAM, but 1000.0 MiB is free; try a smaller --quant");
    m.unmappable = m.problem.open_context = false;
    expect_refusal(m, "try -c 23808");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_integrated_gpu_takes_its_memory_from_the_host),
        cmocka_unit_test(a_gpu_gives_up_context_then_chunk_then_layers),
        cmocka_unit_test(experts_leave_the_gpu_before_anything_else_but_context),
        cmocka_unit_test(the_least_context_can_be_raised),
        cmocka_unit_test(what_the_user_set_is_kept),
        cmocka_unit_test(too_little_gpu_memory_names_the_sizes_and_a_flag),
        cmocka_unit_test(ram_gives_up_context_and_then_runs_from_the_mapping),
        cmocka_unit_test(what_cannot_be_mapped_and_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
