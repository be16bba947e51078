/* Runs the op suite on every instruction set, and shows that it catches back ends that are slightly wrong. */
#include <string.h>

#include "backend/check/check.h"
#include "backend/devices.h"
#include "support/test.h"

typedef struct {
    int cases, declined, verdicts[3];
    puna_buf details;
} totals;

static void add_result(void *user, const puna_check_result *result) {
    totals *sum = user;
    sum->cases += result->cases;
    sum->declined += result->declined;
    sum->verdicts[result->verdict]++;
    puna_buf_add_text(&sum->details, result->details);
}

TEST(every_instruction_set_agrees_with_ref) {
    puna_error err;
    puna_device_list list;
    puna_devices_find(&list, false);
    totals sum = {0};
    size_t failed;
    const puna_check_options options = {.threads = 2, .report = add_result, .user = &sum};
    assert_ok(puna_check(list.devices, PUNA_MAX(list.count - 1, 1), &options, &failed, &err));
    if (failed || sum.declined) fail_msg("%s", puna_buf_str(&sum.details).data);
    assert_true(sum.cases > 500);
    puna_buf_free(&sum.details);
}

/* ---- A back end that is `ref` on an altered copy of the graph ---- */

typedef enum {
    NO_FAULT,
    ONE_WRONG_BLOCK,
    LAST_ELEMENT_ZERO,
    NO_BIAS,
    WRONG_ACTIVATION,
    WRONG_EPSILON,
    WINDOW_ONE_SHORT,
    ALWAYS_CAUSAL,
    SCALE_OFF_BY_2_PERCENT,
    ONE_PAIR_UNROTATED,
    KEYS_UNNORMED,
    ROUTES_UNNORMALIZED,
    ONE_WRONG_EXPERT_ROW,
    TIES_REVERSED,
    COPY_DOES_NOTHING,
    STALE_BATCH,
    CREATE_FAILS,
    DECLINES,
} fault;

static struct {
    fault fault;
    puna_plan plan;
    puna_graph graph;
    puna_op ops[32];
    puna_tensor tensor;
    const puna_tensor *original;
    puna_batch batch;
    const puna_token *first_tokens;
    puna_candidates picked[32];
} faulty;

static puna_status read_wrongly(const puna_tensor *tensor, puna_slice slice, void *into, puna_error *err) {
    PUNA_TRY(faulty.original->read(faulty.original, slice, into, err));
    const size_t wrong = faulty.fault == ONE_WRONG_BLOCK ? puna_type_of(tensor->type)->block_weights : tensor->cols;
    memset((char *)into + puna_tensor_bytes(tensor) - puna_row_bytes(tensor->type, wrong), 0,
           puna_row_bytes(tensor->type, wrong));
    return PUNA_OK;
}

static void damage(const puna_tensor **tensor) {
    faulty.original = *tensor;
    faulty.tensor = **tensor;
    faulty.tensor.read = read_wrongly;
    *tensor = &faulty.tensor;
}

static void alter_graph(puna_op *first, puna_op *last) {
    switch (faulty.fault) {
    case ONE_WRONG_BLOCK: damage(&first->matmul.parts[0].weight); break;
    case NO_BIAS: first->matmul.parts[2].bias = NULL; break;
    case WRONG_ACTIVATION: first->matmul.act = PUNA_ACT_GELU_TANH; break;
    case WRONG_EPSILON: first->norm.eps = 1e-6f; break;
    case WINDOW_ONE_SHORT: faulty.graph.groups[0].window--; break;
    case SCALE_OFF_BY_2_PERCENT: last->attention.scale *= 1.02f; break;
    case ONE_PAIR_UNROTATED: first->rope_store.rope.pairs--; break;
    case KEYS_UNNORMED: first->rope_store.k_norm.kind = PUNA_NORM_NONE; break;
    case ROUTES_UNNORMALIZED: first->route.normalize = false; break;
    case ONE_WRONG_EXPERT_ROW: damage(&first->experts.down); break;
    default: break;
    }
}

static puna_status faulty_supports(const puna_device *device, const puna_graph *graph, const puna_limits *limits,
                                   const puna_op *op, puna_error *err) {
    if (faulty.fault == DECLINES) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "no kernel");
    return puna_backend_ref.supports(device, graph, limits, op, err);
}

static puna_status faulty_create(const puna_device *device, const puna_plan *plan, const puna_program_options *options,
                                 puna_program **out, puna_error *err) {
    if (faulty.fault == CREATE_FAILS) return puna_fail(err, PUNA_ERR_DEVICE, "the device is gone");
    faulty.plan = *plan;
    faulty.graph = *plan->graph;
    faulty.graph.ops = memcpy(faulty.ops, plan->graph->ops, plan->graph->n_ops * sizeof(puna_op));
    faulty.plan.graph = &faulty.graph;
    faulty.first_tokens = NULL;
    alter_graph(&faulty.ops[0], &faulty.ops[faulty.graph.n_ops - 1]);
    return puna_backend_ref.create(device, &faulty.plan, options, out, err);
}

static puna_status faulty_begin(puna_program *program, const puna_batch *batch, puna_error *err) {
    faulty.batch = *batch;
    if (!faulty.first_tokens) faulty.first_tokens = batch->tokens;
    if (faulty.fault == STALE_BATCH) faulty.batch.tokens = faulty.first_tokens;
    if (faulty.fault == ALWAYS_CAUSAL) faulty.batch.last_visible = NULL;
    return puna_backend_ref.begin(program, &faulty.batch, err);
}

static puna_status faulty_read(puna_program *program, puna_value value, size_t first_row, size_t n_rows, float *rows,
                               puna_error *err) {
    PUNA_TRY(puna_backend_ref.read(program, value, first_row, n_rows, rows, err));
    if (faulty.fault == LAST_ELEMENT_ZERO) rows[n_rows * faulty.graph.shapes[value].width - 1] = 0;
    return PUNA_OK;
}

static puna_status faulty_finish(puna_program *program, const puna_candidates **picked, puna_error *err) {
    PUNA_TRY(puna_backend_ref.finish(program, picked, err));
    if (faulty.fault != TIES_REVERSED || !*picked) return PUNA_OK;
    *picked = memcpy(faulty.picked, *picked, (size_t)faulty.batch.n_outputs * sizeof **picked);
    for (int32_t i = 0; i < faulty.batch.n_outputs; i++) {
        puna_candidate *top = faulty.picked[i].top, best = top[0];
        if (top[1].logit != best.logit) continue;
        top[0] = top[1];
        top[1] = best;
    }
    return PUNA_OK;
}

static puna_status faulty_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    return puna_backend_ref.copy_page(program, group, faulty.fault == COPY_DOES_NOTHING ? to : from, to, err);
}

static puna_status check_faulty(fault chosen, const char *filter, totals *sum, size_t *failed, puna_error *err) {
    puna_backend backend = puna_backend_ref;
    backend.supports = faulty_supports;
    backend.create = faulty_create;
    backend.begin = faulty_begin;
    backend.read = faulty_read;
    backend.finish = faulty_finish;
    backend.copy_page = faulty_copy_page;
    faulty.fault = chosen;
    const puna_device device = {.backend = &backend, .name = "faulty"};
    const puna_check_options options = {.filter = filter, .threads = 1, .report = add_result, .user = sum};
    return puna_check(&device, 1, &options, failed, err);
}

static size_t failures_with(fault chosen, const char *filter, totals *sum) {
    puna_error err;
    size_t failed;
    assert_ok(check_faulty(chosen, filter, sum, &failed, &err));
    return failed;
}

TEST(each_fault_is_caught) {
    static const struct {
        fault fault;
        const char *name;
    } traps[] = {
        {ONE_WRONG_BLOCK, "matmul/Q4_0/longest-rows"},
        {ONE_WRONG_BLOCK, "matmul/Q6_K/long-rows"},
        {ONE_WRONG_BLOCK, "matmul/F16/33x576"},
        {LAST_ELEMENT_ZERO, "matmul/Q8_0/1003x32"},
        {NO_BIAS, "matmul/Q4_K/odd-parts"},
        {WRONG_ACTIVATION, "matmul/Q5_0/gated"},
        {WRONG_EPSILON, "norm/rms/extremes"},
        {WINDOW_ONE_SHORT, "attention/F16/window-300"},
        {ALWAYS_CAUSAL, "attention/Q8_0/spans"},
        {SCALE_OFF_BY_2_PERCENT, "attention/F16/page-edge"},
        {ONE_PAIR_UNROTATED, "rope_store/F16/adjacent"},
        {KEYS_UNNORMED, "rope_store/Q8_0/head-norms"},
        {ROUTES_UNNORMALIZED, "route/2-of-7"},
        {ONE_WRONG_EXPERT_ROW, "experts/Q4_0/crowded"},
        {TIES_REVERSED, "candidates/1003"},
        {COPY_DOES_NOTHING, "pages/F16"},
        {STALE_BATCH, "layer/llama-Q4_0"},
        {CREATE_FAILS, "select_rows/7"},
    };
    for (size_t i = 0; i < PUNA_COUNT(traps); i++) {
        totals sum = {0};
        assert_int_equal(failures_with(NO_FAULT, traps[i].name, &sum), 0);
        if (failures_with(traps[i].fault, traps[i].name, &sum) != 1) fail_msg("%s missed its fault", traps[i].name);
        const char *replay = strstr(puna_buf_str(&sum.details).data, "puna check --device faulty --filter ");
        assert_true(replay && strstr(replay, traps[i].name));
        assert_true(sum.verdicts[PUNA_CHECK_PASSED] == 1 && sum.verdicts[PUNA_CHECK_FAILED] == 1);
        puna_buf_free(&sum.details);
    }
}

TEST(goes_on_after_a_failure) {
    totals sum = {0};
    assert_int_equal(failures_with(CREATE_FAILS, "NORM/rms/7,select_rows", &sum), 7);
    assert_int_equal(sum.verdicts[PUNA_CHECK_FAILED], 2);
    assert_non_null(strstr(sum.details.data, "the device is gone"));
    puna_buf_free(&sum.details);
}

TEST(a_declined_op_is_no_pass) {
    totals sum = {0};
    assert_int_equal(failures_with(DECLINES, "pages", &sum), 0);
    assert_true(sum.verdicts[PUNA_CHECK_DECLINED] == 1 && sum.verdicts[PUNA_CHECK_PASSED] == 0);
    assert_non_null(strstr(sum.details.data, "no kernel"));
    puna_buf_free(&sum.details);
}

TEST(a_filter_must_match_whole_parts) {
    puna_error err;
    size_t failed;
    totals sum = {0};
    assert_fails(check_faulty(NO_FAULT, "mat,,4_0", &sum, &failed, &err), PUNA_ERR_ARGUMENT, "no case matches");
}

static void ignore_result(void *user, const puna_check_result *result) { (void)user, (void)result; }

static puna_status check_ref(void *device) {
    size_t failed;
    const puna_check_options options = {.filter = "attention/F16/first-token", .threads = 1, .report = ignore_result};
    return puna_check(device, 1, &options, &failed, NULL);
}

TEST(survives_failed_allocations) {
    puna_device_list list;
    puna_devices_find(&list, false);
    test_each_allocation_failing(check_ref, &list.devices[list.count - 1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_set_agrees_with_ref),
        cmocka_unit_test(each_fault_is_caught),
        cmocka_unit_test(goes_on_after_a_failure),
        cmocka_unit_test(a_declined_op_is_no_pass),
        cmocka_unit_test(a_filter_must_match_whole_parts),
        cmocka_unit_test(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
