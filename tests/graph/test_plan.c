#include "graph/plan.h"
#include "support/test.h"

static const puna_limits limits = {.tokens = 7, .outputs = 2};

static puna_value add_op(puna_graph *graph, size_t width, puna_value in, puna_value residual) {
    const puna_value out = puna_graph_add_value(graph, (puna_shape){width, PUNA_ROWS_TOKENS});
    assert_true(out && puna_graph_add_op(graph, &(puna_op){.in = in, .residual = residual, .out = out}));
    return out;
}

static puna_graph residual_stack(int layers) {
    puna_graph graph = {0};
    puna_value x = add_op(&graph, 64, 0, 0);
    for (int layer = 0; layer < layers; layer++) x = add_op(&graph, 64, add_op(&graph, 256, x, 0), x);
    return graph;
}

static uint32_t next_random(uint32_t *seed) { return (*seed = *seed * 1664525 + 1013904223) >> 8; }

static puna_graph random_graph(uint32_t seed) {
    puna_graph graph = {0};
    for (uint32_t n = 1; n <= 40; n++) {
        const size_t width = 1 + next_random(&seed) % 200;
        const puna_value recent = (puna_value)(n - 1 - next_random(&seed) % PUNA_MIN(n, 3));
        if (next_random(&seed) % 10 == 0)
            assert_true(puna_graph_add_value(&graph, (puna_shape){width, PUNA_ROWS_TOKENS}));
        else
            add_op(&graph, width, recent, (puna_value)(next_random(&seed) % n));
    }
    graph.hidden = (puna_value)(1 + next_random(&seed) % 40);
    return graph;
}

/* Each cell of scratch holds the number of the value that was last written there. */
static void stamp(const puna_plan *plan, puna_value *cells, puna_value value) {
    for (size_t i = 0; i < plan->graph->shapes[value].width * 7; i++) cells[plan->offsets[value] + i] = value;
}

static void assert_intact(const puna_plan *plan, const puna_value *cells, puna_value value) {
    for (size_t i = 0; i < plan->graph->shapes[value].width * 7; i++)
        if (cells[plan->offsets[value] + i] != value) fail_msg("value %d was overwritten", value);
}

static void simulate(const puna_plan *plan) {
    const puna_graph *graph = plan->graph;
    puna_value *cells = puna_calloc(plan->scratch_floats, sizeof *cells);
    bool written[41] = {false}, read[41] = {false};
    for (size_t i = 0; i < graph->n_ops; i++)
        written[graph->ops[i].out] = read[graph->ops[i].in] = read[graph->ops[i].residual] = true;
    for (puna_value v = 1; v <= 40; v++)
        if (!written[v]) stamp(plan, cells, v);
    for (size_t i = 0; i < graph->n_ops; i++) {
        stamp(plan, cells, graph->ops[i].out);
        assert_intact(plan, cells, graph->ops[i].in);
        assert_intact(plan, cells, graph->ops[i].residual);
    }
    for (puna_value v = 1; v <= 40; v++) {
        assert_int_equal(plan->offsets[v] % 64, 0);
        if (!written[v] || !read[v] || v == graph->hidden) assert_intact(plan, cells, v);
    }
    puna_free(cells);
}

TEST(no_value_is_overwritten_while_it_is_needed) {
    for (uint32_t seed = 0; seed < 200; seed++) {
        puna_error err;
        puna_plan plan;
        puna_graph graph = random_graph(seed);
        assert_ok(puna_plan_make(&graph, &limits, NULL, &plan, &err));
        simulate(&plan);
        puna_plan_free(&plan);
        puna_graph_free(&graph);
    }
}

TEST(layers_reuse_memory) {
    puna_error err;
    puna_plan plan;
    puna_graph graph = residual_stack(100);
    assert_ok(puna_plan_make(&graph, &limits, NULL, &plan, &err));
    assert_int_equal(plan.scratch_floats, 7 * (256 + 64 + 64 + 64)); /* hidden layer, input, output, result */
    assert_int_equal(plan.sites[200], PUNA_RUNS_HERE);
    puna_plan_free(&plan);
    puna_graph_free(&graph);
}

TEST(refuses_sizes_that_overflow) {
    puna_error err;
    puna_plan plan;
    puna_graph graph = {0};
    add_op(&graph, SIZE_MAX / 8, 0, 0);
    assert_fails(puna_plan_make(&graph, &limits, NULL, &plan, &err), PUNA_ERR_LIMIT, "7 tokens");
    puna_graph_free(&graph);
}

static puna_status plan_once(void *graph) {
    puna_plan plan;
    const puna_status status = puna_plan_make(graph, &limits, NULL, &plan, NULL);
    puna_plan_free(&plan);
    return status;
}

TEST(survives_failed_allocations) {
    puna_graph graph = residual_stack(2);
    test_each_allocation_failing(plan_once, &graph);
    puna_graph_free(&graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_value_is_overwritten_while_it_is_needed),
        cmocka_unit_test(layers_reuse_memory),
        cmocka_unit_test(refuses_sizes_that_overflow),
        cmocka_unit_test(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
