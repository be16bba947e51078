/* The public API: prompts, requests and their events. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/thread.h"
#include "support/mock_gpu.h"
#include "support/toy_model.h"

enum { CONTEXT = 100 };

static const toy_shape chatty = {
    .chat_template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{{ '<s>' if add_generation_prompt }}"};
static const puna_engine_options small = {
    .size = sizeof small, .device = "none", .threads = 2, .context = CONTEXT, .max_sequences = 2, .chunk_tokens = 16};
static const char hello[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"hello </s>\"}]}";

static puna_model *model;
static puna_engine *engine;

static int open_engine(void **state) {
    (void)state;
    model = toy_model_load(chatty);
    return puna_engine_create(model, &small, &engine, NULL) != PUNA_OK;
}

static int close_engine(void **state) {
    (void)state;
    puna_engine_free(engine);
    puna_model_free(model);
    return 0;
}

static puna_event last_event(puna_engine *of) {
    puna_event last = {0};
    for (const puna_event *event; (event = puna_next_event(of));) last = *event;
    return last;
}

static size_t count_token(const puna_prompt *prompt, puna_token token) {
    size_t length, count = 0;
    const puna_token *tokens = puna_prompt_tokens(prompt, &length);
    for (size_t i = 0; i < length; i++) count += tokens[i] == token;
    return count;
}

TEST(text_becomes_tokens_and_tokens_text) {
    puna_prompt *prompt, *back;
    puna_error err;
    assert_ok(puna_prompt_from_text(model, "a</s>", 5, PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL, &prompt, &err));
    assert_true(count_token(prompt, 1) == 1 && count_token(prompt, TOY_EOS) == 1);
    puna_prompt_free(prompt);

    assert_ok(puna_prompt_from_tokens(model, (puna_token[]){300, 301, TOY_FIRST_BYTE + '!', TOY_EOS}, 4, &back, &err));
    assert_string_equal(puna_prompt_text(back, NULL), "w300 w301!</s>");
    puna_prompt_free(back);

    assert_fails(puna_prompt_from_tokens(model, (puna_token[]){1, TOY_VOCAB}, 2, &back, &err), PUNA_ERR_ARGUMENT,
                 "token 1 of the prompt is 331");
    assert_fails(puna_prompt_from_text(model, "a", 1, 64, &back, &err), PUNA_ERR_ARGUMENT, "unknown prompt flags");
    assert_null(back);
}

TEST(a_control_token_in_a_message_stays_text) {
    puna_prompt *prompt;
    puna_error err;
    assert_ok(puna_prompt_from_chat(model, hello, &prompt, &err));
    assert_string_equal(puna_prompt_text(prompt, NULL), "<s>hello </s></s><s>");
    assert_true(count_token(prompt, 1) == 2 && count_token(prompt, TOY_EOS) == 1);
    puna_prompt_free(prompt);
    assert_fails(puna_prompt_from_chat(model, "{", &prompt, &err), PUNA_ERR_FORMAT, "the chat");
    assert_fails(puna_prompt_from_chat(model, NULL, &prompt, &err), PUNA_ERR_ARGUMENT, "no chat");
}

TEST(a_model_with_no_usable_template_loads_and_says_why) {
    puna_prompt *prompt;
    puna_error err;
    puna_model *plain = toy_model_load((toy_shape){0}), *broken = toy_model_load((toy_shape){.chat_template = "{% if"});
    assert_fails(puna_prompt_from_chat(plain, hello, &prompt, &err), PUNA_ERR_UNSUPPORTED, "has no chat template");
    assert_fails(puna_prompt_from_chat(broken, hello, &prompt, &err), PUNA_ERR_FORMAT, "puna-toy");
    puna_model_free(plain);
    puna_model_free(broken);
}

static int32_t cached_tokens_of_chat(puna_engine *on, const puna_model *of, char question) {
    char chat[1024];
    snprintf(chat, sizeof chat,
             "{\"messages\": [{\"role\": \"system\", \"content\": \"%0200d\"},"
             "{\"role\": \"user\", \"content\": \"%c%0600d\"}]}",
             0, question, 0);
    puna_prompt *prompt;
    puna_error err;
    assert_ok(puna_prompt_from_chat(of, chat, &prompt, &err));
    const puna_request_options options = toy_options(1);
    assert_ok(puna_submit(on, prompt, &options, NULL, &err));
    puna_prompt_free(prompt);
    return last_event(on).cached_tokens;
}

TEST(a_windowed_model_resumes_from_the_start_of_a_message) {
    puna_model *windowed = toy_model_load((toy_shape){.window = 20, .chat_template = chatty.chat_template});
    const puna_engine_options options = {
        .size = sizeof options, .device = "none", .max_sequences = 1, .chunk_tokens = 64};
    puna_engine *on_windowed;
    puna_error err;
    assert_ok(puna_engine_create(windowed, &options, &on_windowed, &err));
    assert_int_equal(cached_tokens_of_chat(on_windowed, windowed, 'a'), 0);
    assert_in_range(cached_tokens_of_chat(on_windowed, windowed, 'b'), 200, 215);
    puna_engine_free(on_windowed);
    puna_model_free(windowed);
}

TEST(a_reply_ends_at_its_limit_or_at_the_context) {
    static const struct {
        int32_t prompt, max_tokens, generated;
        puna_end_reason reason;
    } cases[] = {{40, 5, 5, PUNA_END_LENGTH},    {40, 0, 0, PUNA_END_LENGTH},
                 {90, -1, 10, PUNA_END_CONTEXT}, {90, INT32_MAX, 10, PUNA_END_CONTEXT},
                 {90, 10, 10, PUNA_END_LENGTH},  {CONTEXT, 1, 0, PUNA_END_CONTEXT}};
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        toy_reply reply;
        toy_ask(engine, model, i, cases[i].prompt, toy_options(cases[i].max_tokens), &reply);
        assert_int_equal(reply.end.reason, cases[i].reason);
        assert_int_equal(reply.n_tokens, cases[i].generated);
        assert_true(reply.progress == cases[i].prompt && reply.end.prompt_tokens == cases[i].prompt);
    }
}

TEST(a_prompt_can_be_scored_without_generating) {
    puna_request_options options = toy_options(0);
    options.logits = PUNA_LOGITS_ALL;
    toy_reply reply;
    for (int round = 0; round < 2; round++) {
        toy_ask(engine, model, 9, CONTEXT, options, &reply);
        assert_int_equal(reply.n_rows, CONTEXT);
    }
}

TEST(greedy_tokens_follow_the_logits_and_the_penalties) {
    puna_request_options options = toy_options(60);
    options.temperature = 0;
    options.presence_penalty = 1000;
    options.penalty_window = -1;
    bool used[TOY_VOCAB] = {[TOY_EOS] = true, [7] = true};
    toy_reply reply;
    toy_submit(engine, model, (puna_token[]){7}, 1, options, &reply);
    puna_token best = -1;
    for (const puna_event *event; (event = toy_next(engine));) {
        if (event->kind == PUNA_EVENT_TOKEN) {
            assert_int_equal(event->token, best);
            used[event->token] = true;
            best = -1;
        }
        for (puna_token t = 0; event->kind == PUNA_EVENT_LOGITS && t < TOY_VOCAB; t++)
            if (!used[t] && (best < 0 || event->logits[t] > event->logits[best])) best = t;
    }
    assert_int_equal(reply.n_tokens, 60);
}

TEST(a_seed_repeats_a_reply_and_no_seed_does_not) {
    puna_request_options options = toy_options(40);
    options.top_k = 0;
    options.top_p = 1;
    options.min_p = 0;
    toy_reply replies[4];
    for (int i = 0; i < 4; i++) {
        options.seed = i < 2 ? 5 : PUNA_RANDOM_SEED;
        toy_ask(engine, model, 1, 4, options, &replies[i]);
    }
    toy_assert_same(&replies[1], &replies[0], "the same seed");
    assert_memory_not_equal(replies[2].tokens, replies[3].tokens, sizeof replies[2].tokens);
}

TEST(text_comes_in_whole_characters_until_the_stop_token) {
    enum { B = TOY_FIRST_BYTE };
    static const puna_token script[] = {300, B + 0xe2, B + 0x82, B + 0xac, B + 0xff, B + 0xe2, TOY_EOS};
    static const char *const pieces[] = {" w300", "", "", "\xe2\x82\xac", "\xef\xbf\xbd", "", "", "\xef\xbf\xbd"};
    const puna_machine machine = mock_machine(1 << 30, 1 << 30);
    mock_gpu.script = script;
    puna_engine *scripted;
    puna_error err;
    assert_ok(puna_engine_create_on(&machine, model, NULL, NULL, &scripted, &err));
    toy_reply reply;
    toy_submit(scripted, model, script, 1, (puna_request_options)PUNA_REQUEST_OPTIONS_INIT, &reply);
    assert_int_equal(toy_next(scripted)->kind, PUNA_EVENT_PROGRESS);
    for (size_t i = 0; i < PUNA_COUNT(pieces); i++) assert_string_equal(toy_next(scripted)->text, pieces[i]);
    assert_int_equal(reply.end.reason, PUNA_END_STOP);
    puna_engine_free(scripted);
}

TEST(a_request_can_be_cancelled_at_any_stage) {
    puna_token tokens[60];
    toy_tokens(11, tokens, 60);
    toy_reply generating, reading, waiting, bystander, alone;
    toy_submit(engine, model, tokens, 2, toy_options(50), &generating);
    toy_submit(engine, model, tokens + 1, 59, toy_options(5), &reading);
    toy_submit(engine, model, tokens, 9, toy_options(5), &waiting);
    toy_submit(engine, model, tokens, 30, toy_options(5), &bystander);
    while (generating.n_tokens < 2) toy_next(engine);
    const toy_reply *const cancelled[] = {&generating, &reading, &waiting};
    for (int i = 0; i < 3; i++) puna_cancel(engine, cancelled[i]->id);
    toy_drain(engine);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(cancelled[i]->end.reason, PUNA_END_CANCELLED);
        assert_int_equal(cancelled[i]->n_tokens, i == 0 ? 2 : 0);
        puna_cancel(engine, cancelled[i]->id);
    }
    assert_true(reading.progress > 0 && reading.progress < 59 && waiting.progress == 0);
    toy_ask(engine, model, 11, 30, toy_options(5), &alone);
    toy_assert_same(&bystander, &alone, "beside cancellations");
}

enum { SUBMITTERS = 2, EACH = 40 };

typedef struct {
    puna_prompt *prompt;
    atomic_int submitters_done;
    int ends[PUNA_END_ERROR + 1];
} traffic;

static void submit_or_serve(void *user, int thread) {
    traffic *t = user;
    if (thread == 0) {
        for (bool last_round = false; !last_round;) {
            last_round = atomic_load(&t->submitters_done) == SUBMITTERS;
            for (const puna_event *event; (event = puna_next_event(engine));)
                if (event->kind == PUNA_EVENT_END) t->ends[event->reason]++;
        }
        return;
    }
    const puna_request_options options = toy_options(3);
    for (int i = 0; i < EACH; i++) {
        puna_request_id id;
        if (puna_submit(engine, t->prompt, &options, &id, NULL) == PUNA_OK && i % 2) puna_cancel(engine, id);
    }
    atomic_fetch_add(&t->submitters_done, 1);
}

TEST(other_threads_may_submit_and_cancel) {
    traffic t = {0};
    puna_pool *pool;
    puna_error err;
    assert_ok(puna_prompt_from_text(model, "hi", 2, 0, &t.prompt, &err));
    assert_ok(puna_pool_create(SUBMITTERS + 1, &pool, &err));
    puna_pool_run(pool, submit_or_serve, &t);
    assert_int_equal(t.ends[PUNA_END_LENGTH] + t.ends[PUNA_END_CANCELLED], SUBMITTERS * EACH);
    assert_true(t.ends[PUNA_END_LENGTH] >= SUBMITTERS * EACH / 2);
    puna_pool_free(pool);
    puna_prompt_free(t.prompt);
}

static puna_status submit(int32_t length, const void *options, puna_error *err) {
    puna_token tokens[TOY_CONTEXT] = {0};
    puna_prompt *prompt;
    PUNA_TRY(puna_prompt_from_tokens(model, tokens, (size_t)length, &prompt, err));
    const puna_status status = puna_submit(engine, prompt, options, NULL, err);
    puna_prompt_free(prompt);
    return status;
}

#define assert_refuses(field, value) \
    do { \
        puna_request_options bad = PUNA_REQUEST_OPTIONS_INIT; \
        bad.field = (value); \
        assert_fails(submit(1, &bad, &err), PUNA_ERR_ARGUMENT, #field); \
    } while (0)

TEST(bad_requests_are_refused_by_name) {
    puna_error err;
    assert_fails(submit(0, NULL, &err), PUNA_ERR_ARGUMENT, "empty");
    assert_fails(submit(CONTEXT + 1, NULL, &err), PUNA_ERR_LIMIT, "101 tokens, but the context holds 100");
    assert_refuses(size, 0);
    assert_refuses(max_tokens, -2);
    assert_refuses(temperature, NAN);
    assert_refuses(top_k, -1);
    assert_refuses(top_p, 1.5f);
    assert_refuses(min_p, -0.1f);
    assert_refuses(repeat_penalty, 0);
    assert_refuses(presence_penalty, INFINITY);
    assert_refuses(frequency_penalty, NAN);
    assert_refuses(penalty_window, -2);
    assert_refuses(logits, 3);
    assert_null(puna_next_event(engine));
}

TEST(options_of_older_and_newer_headers_are_understood) {
    puna_error err;
    struct {
        puna_request_options known;
        uint64_t added;
    } newer = {toy_options(2), 0};
    newer.known.size = sizeof newer;
    assert_ok(submit(1, &newer, &err));
    assert_int_equal(last_event(engine).generated_tokens, 2);
    newer.added = 1;
    assert_fails(submit(1, &newer, &err), PUNA_ERR_UNSUPPORTED, "upgrade");

    puna_request_options older = toy_options(1);
    older.size = offsetof(puna_request_options, temperature);
    older.temperature = NAN;
    assert_ok(submit(1, &older, &err));
    assert_int_equal(last_event(engine).generated_tokens, 1);
}

TEST(damaged_weights_end_a_request_with_an_error) {
    puna_model *broken = toy_model_load((toy_shape){.broken = true});
    puna_engine *on_broken;
    puna_error err;
    assert_ok(puna_engine_create(broken, &small, &on_broken, &err));
    toy_reply reply;
    toy_ask(on_broken, broken, 1, 3, toy_options(3), &reply);
    test_check_failure(reply.error.status, &reply.error, PUNA_ERR_FORMAT, "NaN");
    puna_engine_free(on_broken);
    puna_model_free(broken);
}

TEST(a_model_recommends_sampling_values) {
    puna_model *warm = toy_model_load((toy_shape){.temperature = 1.5f});
    assert_true(warm->request_defaults.temperature == 1.5f);
    puna_model_free(warm);
    warm = toy_model_load((toy_shape){.temperature = -1});
    assert_true(warm->request_defaults.temperature == 0.8f && strstr(toy_log, "general.sampling.temp"));
    puna_model_free(warm);
}

TEST(a_measurement_computes_the_tokens_that_it_claims) {
    const puna_machine machine = mock_machine(1 << 30, 1 << 30);
    puna_engine_options options = small;
    options.device = NULL;
    puna_engine *measured;
    puna_timing timing;
    puna_error err;
    assert_ok(puna_engine_create_on(&machine, model, &options, NULL, &measured, &err));
    const struct {
        puna_workload workload;
        long steps;
    } cases[] = {{{.sequences = 2, .depth = 8, .prompt = 32, .generated = 3}, 1 + 4 + 3},
                 {{.sequences = 2, .depth = 8, .prompt = 32, .generated = 3}, 1 + 4 + 3},
                 {{.sequences = 2, .prompt = 32, .generated = 3, .shared_prompt = true}, 2 + 3},
                 {{.sequences = 2, .generated = 3, .generate_singly = true}, 6}};
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        mock_gpu.steps = 0;
        assert_ok(puna_engine_measure(measured, &cases[i].workload, &timing, &err));
        assert_int_equal(mock_gpu.steps, cases[i].steps);
    }
    assert_fails(puna_engine_measure(measured, &(puna_workload){.sequences = 1, .prompt = CONTEXT + 1}, &timing, &err),
                 PUNA_ERR_LIMIT, "the context holds 100");
    puna_engine_free(measured);
}

static puna_status chat_once(void *path) {
    puna_model *loaded;
    puna_engine *created = NULL;
    puna_prompt *prompt = NULL;
    puna_request_options options = toy_options(3);
    options.top_k = 200;
    options.repeat_penalty = 1.1f;
    puna_status status = puna_model_load(path, NULL, &loaded, NULL);
    if (status == PUNA_OK) status = puna_engine_create(loaded, &small, &created, NULL);
    if (status == PUNA_OK) status = puna_prompt_from_chat(loaded, hello, &prompt, NULL);
    if (status == PUNA_OK) status = puna_submit(created, prompt, &options, NULL, NULL);
    if (status == PUNA_OK) assert_int_equal(last_event(created).generated_tokens, 3);
    puna_prompt_free(prompt);
    puna_engine_free(created);
    puna_model_free(loaded);
    return status;
}

TEST(each_allocation_from_load_to_reply_may_fail) {
    char *path = toy_model_write(chatty);
    test_each_allocation_failing(chat_once, path);
    remove(path);
    puna_free(path);
}

TEST(generating_allocates_nothing) {
    puna_request_options options = toy_options(80);
    options.top_k = 0;
    options.frequency_penalty = 0.1f;
    toy_reply reply;
    toy_submit(engine, model, (puna_token[]){9}, 1, options, &reply);
    const long before = test_allocations();
    toy_drain(engine);
    assert_int_equal(test_allocations(), before);
    assert_int_equal(reply.n_tokens, 80);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_becomes_tokens_and_tokens_text),
        cmocka_unit_test(a_control_token_in_a_message_stays_text),
        cmocka_unit_test(a_model_with_no_usable_template_loads_and_says_why),
        cmocka_unit_test(a_windowed_model_resumes_from_the_start_of_a_message),
        cmocka_unit_test(a_reply_ends_at_its_limit_or_at_the_context),
        cmocka_unit_test(a_prompt_can_be_scored_without_generating),
        cmocka_unit_test(greedy_tokens_follow_the_logits_and_the_penalties),
        cmocka_unit_test(a_seed_repeats_a_reply_and_no_seed_does_not),
        cmocka_unit_test(text_comes_in_whole_characters_until_the_stop_token),
        cmocka_unit_test(a_request_can_be_cancelled_at_any_stage),
        cmocka_unit_test(other_threads_may_submit_and_cancel),
        cmocka_unit_test(bad_requests_are_refused_by_name),
        cmocka_unit_test(options_of_older_and_newer_headers_are_understood),
        cmocka_unit_test(damaged_weights_end_a_request_with_an_error),
        cmocka_unit_test(a_model_recommends_sampling_values),
        cmocka_unit_test(a_measurement_computes_the_tokens_that_it_claims),
        cmocka_unit_test(each_allocation_from_load_to_reply_may_fail),
        cmocka_unit_test(generating_allocates_nothing),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
