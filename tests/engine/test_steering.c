/* Grammars, logit bias and log-probabilities, through the public API. */
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "support/toy_model.h"

static const puna_engine_options small = {.size = sizeof small, .device = "none", .threads = 1, .context = 256};

static puna_model *model;
static puna_engine *engine;
static puna_prompt *prompt;
static toy_reply replies[3];

static int open_engine(void **state) {
    (void)state;
    model = toy_model_load((toy_shape){0});
    return puna_engine_create(model, &small, &engine, NULL) != PUNA_OK ||
           puna_prompt_from_tokens(model, (puna_token[]){1, 300}, 2, &prompt, NULL) != PUNA_OK;
}

static int close_engine(void **state) {
    (void)state;
    puna_prompt_free(prompt);
    puna_engine_free(engine);
    puna_model_free(model);
    return 0;
}

static puna_request_options seeded(uint64_t seed) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.seed = seed;
    options.max_tokens = 40;
    return options;
}

TEST(requests_in_one_batch_follow_their_own_grammars) {
    for (uint64_t seed = 0; seed < 12; seed++) {
        puna_request_options options[3] = {seeded(seed), seeded(seed), toy_options(8)};
        options[0].grammar = "root ::= \" w30\" [0-9] \"é\"{2}";
        options[0].top_k = 0;
        options[0].ignore_eos = seed % 2;
        options[1].json_schema = "{\"type\": \"integer\", \"minimum\": 250, \"maximum\": 260}";
        for (int i = 0; i < 3; i++) toy_submit(engine, model, (puna_token[]){1, 300}, 2, options[i], &replies[i]);
        toy_drain(engine);
        assert_true(replies[0].end.reason == PUNA_END_STOP && replies[1].end.reason == PUNA_END_STOP);
        assert_memory_equal(replies[0].text, " w30", 4);
        assert_string_equal(replies[0].text + 5, "éé");
        json_t *number = json_loads(replies[1].text, JSON_DECODE_ANY, NULL);
        assert_in_range(json_integer_value(number), 250, 260);
        json_decref(number);

        toy_submit(engine, model, (puna_token[]){1, 300}, 2, options[2], &replies[0]);
        toy_drain(engine);
        toy_assert_same(&replies[2], &replies[0], "beside grammars");
    }
}

TEST(a_bias_forces_or_bans_a_token) {
    puna_request_options options = seeded(1);
    options.max_tokens = 3;
    options.logit_bias = (puna_logit_bias[]){{301, 1000}, {302, 2000}, {302, -INFINITY}};
    options.n_logit_bias = 3;
    toy_ask(engine, model, 1, 4, options, replies);
    assert_string_equal(replies->text, " w301 w301 w301");

    options.grammar = "root ::= <[302]>";
    toy_ask(engine, model, 1, 4, options, replies);
    assert_int_equal(replies->end.reason, PUNA_END_ERROR);
    assert_non_null(strstr(replies->error.message, "the logit bias may ban"));
}

TEST(logprobs_come_from_the_raw_logits) {
    puna_request_options options = toy_options(6);
    options.grammar = "root ::= [a-z]+";
    options.top_k = 0;
    options.presence_penalty = 3;
    options.n_logprobs = 3;
    puna_error err;
    assert_ok(puna_submit(engine, prompt, &options, NULL, &err));
    double expected[TOY_VOCAB] = {0};
    int checked = 0;
    for (const puna_event *event; (event = puna_next_event(engine));) {
        double total = 0;
        for (int t = 0; event->logits && t < TOY_VOCAB; t++) total += exp((double)event->logits[t]);
        for (int t = 0; event->logits && t < TOY_VOCAB; t++) expected[t] = event->logits[t] - log(total);
        if (event->kind != PUNA_EVENT_TOKEN) continue;
        assert_true(fabs(event->logprob - expected[event->token]) < 1e-4 && event->n_top_logprobs == 3);
        for (int rank = 0; rank < 3; rank++, checked++) {
            const puna_logprob got = event->top_logprobs[rank];
            int better = 0;
            for (int t = 0; t < TOY_VOCAB; t++) better += expected[t] > expected[got.token];
            assert_true(better == rank && fabs(got.logprob - expected[got.token]) < 1e-4);
        }
    }
    assert_int_equal(checked, 18);
}

TEST(bad_requests_are_refused) {
    puna_error err;
    puna_request_options options = seeded(1);
    options.grammar = "root ::= root \"a\" | \"b\"";
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_FORMAT, "left-recursive");
    options.json_schema = "{";
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "only one grammar");
    options.grammar = NULL;
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_FORMAT, "json_schema: invalid JSON");

    options = seeded(1);
    options.n_logit_bias = 1;
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "logit_bias is NULL");
    options.logit_bias = &(puna_logit_bias){TOY_VOCAB, 1};
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "for token 331");
    options.logit_bias = &(puna_logit_bias){-1, 1};
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "for token -1");
    options.logit_bias = &(puna_logit_bias){1, NAN};
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "must be a number");
    options = seeded(1);
    options.n_logprobs = SIZE_MAX;
    assert_fails(puna_submit(engine, prompt, &options, NULL, &err), PUNA_ERR_ARGUMENT, "n_logprobs");
    assert_null(puna_next_event(engine));
}

TEST(an_unenforced_keyword_is_reported) {
    puna_request_options options = seeded(1);
    options.json_schema = "{\"uniqueItems\": true}";
    toy_ask(engine, model, 1, 4, options, replies);
    assert_non_null(strstr(toy_log, "\"uniqueItems\" is not enforced"));
}

static puna_status ask_with_everything(void *user) {
    puna_request_options options = seeded(1);
    options.max_tokens = 6;
    options.top_k = 0;
    options.grammar = user;
    options.n_logprobs = 2;
    puna_sampling sampling = puna_sampling_defaults;
    sampling.dry_multiplier = 1;
    puna_status status = puna_submit_with(engine, prompt, &options, (puna_request_extras){&sampling, NULL}, NULL, NULL);
    for (const puna_event *event; (event = puna_next_event(engine));)
        if (event->error) status = event->error->status;
    return status;
}

TEST(any_allocation_may_fail) { test_each_allocation_failing(ask_with_everything, "root ::= [a-z]{2,9} \"</s>\""); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail), /* first, while the engine has no token index */
        cmocka_unit_test(requests_in_one_batch_follow_their_own_grammars),
        cmocka_unit_test(a_bias_forces_or_bans_a_token),
        cmocka_unit_test(logprobs_come_from_the_raw_logits),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(an_unenforced_keyword_is_reported),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
