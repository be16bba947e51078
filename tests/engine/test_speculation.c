/* Whatever is drafted, a request gives the events that it gives without drafts. */
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "engine/state.h"
#include "sample/random.h"
#include "support/mock_gpu.h"
#include "support/toy_model.h"

#define PLENTY ((uint64_t)1 << 36)

enum { PROMPT = 100, GENERATED = 45, KINDS = 6, RIGHT = 0 };

typedef struct {
    const char *name;
    toy_shape shape;
    bool on_gpu;
} subject;

typedef struct answer {
    toy_reply reply; /* first, since events lead to it */
    uint64_t logprobs_hash;
    const struct answer *known; /* where the drafts come from */
    uint64_t wrong_one_in;
} answer;

static const subject *current;
static puna_model *model;
static answer expected[KINDS], got[KINDS];

static void guess_from_known(puna_request *request, int32_t most) {
    const answer *a = request->options.user;
    puna_task *task = &request->task;
    for (int32_t i = 0; i < most; i++) {
        const int32_t at = task->n_tokens + i;
        const bool is_wrong = a->wrong_one_in && puna_random_bits(request->id, (uint64_t)at) % a->wrong_one_in == 0;
        task->tokens[at] = (a->known->reply.tokens[at - request->prompt_tokens] + is_wrong) % TOY_VOCAB;
        request->draft.chances[request->draft.count++] = 1 - (float)i / 1000;
    }
}

static puna_engine *open_with(puna_speculation_options speculation, int32_t context, int32_t chunk) {
    const puna_machine machine = mock_machine(PLENTY, PLENTY);
    const puna_engine_options options = {.size = sizeof options,
                                         .device = current->on_gpu ? NULL : "none",
                                         .threads = 1,
                                         .context = context,
                                         .max_sequences = 4,
                                         .chunk_tokens = chunk};
    const puna_placement_options placement = {.speculation = speculation};
    puna_engine *engine;
    puna_error err;
    assert_ok(puna_engine_create_on(current->on_gpu ? &machine : NULL, model, &options, &placement, &engine, &err));
    return engine;
}

static puna_engine *open_engine(int32_t most, int32_t context, int32_t chunk) {
    puna_engine *engine = open_with((puna_speculation_options){.uses_ngrams = most > 0, .most = most}, context, chunk);
    if (most > 0) engine->speculation.guess = guess_from_known;
    return engine;
}

static void submit(puna_engine *engine, int kind, answer *a, uint64_t wrong_one_in) {
    static const puna_logit_bias likelier_end = {TOY_EOS, 3};
    puna_request_options options = toy_options(GENERATED);
    puna_sampling sampling = puna_sampling_defaults;
    options.user = a;
    if (kind == 1) options.temperature = 0, options.reuse_prefix = false;
    if (kind == 2) options.top_k = 0, options.presence_penalty = 2, options.n_logprobs = 3;
    if (kind == 3) options.grammar = "root ::= ([a-f] [0-9] \" w30\" [0-9]){9}", options.n_logprobs = 2;
    if (kind == 4) sampling.mirostat = 2, sampling.dry_multiplier = 2, sampling.dry_allowed_length = 1;
    if (kind == 5) options.ignore_eos = false, options.logit_bias = &likelier_end, options.n_logit_bias = 1;

    puna_token tokens[PROMPT];
    toy_tokens((uint64_t)kind, tokens, PROMPT);
    *a = (answer){.known = &expected[kind], .wrong_one_in = wrong_one_in};
    const puna_prompt prompt = {.tokens = {tokens, PROMPT}};
    puna_error err;
    assert_ok(puna_submit_with(engine, &prompt, &options, (puna_request_extras){&sampling}, &a->reply.id, &err));
}

static void drain(puna_engine *engine) {
    for (const puna_event *event; (event = toy_next(engine));) {
        answer *a = event->user;
        if (!event->n_top_logprobs) continue;
        a->logprobs_hash = XXH64(&event->logprob, sizeof event->logprob, a->logprobs_hash);
        a->logprobs_hash = XXH64(event->top_logprobs, event->n_top_logprobs * sizeof(puna_logprob), a->logprobs_hash);
    }
    assert_int_equal(puna_cache_active_pages(engine->cache), 0);
}

static void expect_same(int kind, const char *what) {
    toy_assert_same(&got[kind].reply, &expected[kind].reply, what);
    assert_int_equal(got[kind].reply.n_rows, expected[kind].reply.n_rows);
    assert_int_equal(got[kind].logprobs_hash, expected[kind].logprobs_hash);
    assert_string_equal(got[kind].reply.text, expected[kind].reply.text);
}

static void right_drafts_save_steps(void) {
    puna_engine *engine = open_engine(7, 0, 0);
    submit(engine, 1, &got[1], RIGHT);
    const long allocations = test_allocations();
    drain(engine);
    assert_int_equal(test_allocations(), allocations);
    expect_same(1, "right drafts");
    const puna_engine_record *record = puna_engine_history(engine);
    assert_int_equal(record->steps, 1 + PUNA_CEIL_DIV(GENERATED - 1, 8));
    assert_int_equal(record->drafts.drafts, record->steps - 1);
    assert_int_equal(record->drafts.accepted, GENERATED - record->steps);
    assert_int_equal(record->event_drafts.tokens, record->drafts.accepted);
    puna_engine_free(engine);
}

/* Later rounds start from the pages and checkpoints that drafts left. */
static void any_drafts_leave_the_answers_alone(void) {
    puna_engine *engine = open_engine(9, 0, 0);
    for (uint64_t wrong_one_in = 0; wrong_one_in < 8; wrong_one_in = 3 * wrong_one_in + 1) {
        const puna_draft_counts before = engine->record.drafts;
        for (int kind = 0; kind < KINDS; kind++) {
            submit(engine, kind, &got[kind], wrong_one_in);
            drain(engine);
            expect_same(kind, "alone");
        }
        assert_true(engine->record.drafts.tokens > before.tokens);
        assert_int_equal(engine->record.drafts.accepted == before.accepted, wrong_one_in == 1);
    }
    puna_engine_free(engine);
}

static void share_the_batch(int32_t context, int32_t chunk) {
    puna_engine *engine = open_engine(PUNA_MAX_DRAFT, context, chunk);
    for (int kind = 0; kind < KINDS; kind++) submit(engine, kind, &got[kind], 5);
    drain(engine);
    for (int kind = 0; kind < KINDS; kind++) expect_same(kind, "in a batch");
    assert_true(engine->record.drafts.accepted > 0);
    if (context) assert_true(engine->scheduler.pauses > 0);
    puna_engine_free(engine);
}

/* As for a stop string. What the request leaves in the cache must be fit to go on from. */
static void stop_within_a_draft(int32_t stop) {
    puna_engine *engine = open_engine(20, 0, 0);
    submit(engine, 0, got, RIGHT);
    while (got->reply.n_tokens < stop) toy_next(engine);
    assert_true(puna_engine_has_event(engine));
    puna_cancel(engine, got->reply.id);
    drain(engine);
    assert_int_equal(got->reply.n_tokens, stop);
    assert_int_equal(got->reply.end.reason, PUNA_END_CANCELLED);

    puna_token tokens[PROMPT + GENERATED];
    toy_tokens(0, tokens, PROMPT);
    memcpy(tokens + PROMPT, expected->reply.tokens, (GENERATED - 1) * sizeof *tokens);
    toy_submit(engine, model, tokens, PROMPT + GENERATED - 1, toy_options(1), &got->reply);
    drain(engine);
    assert_int_equal(got->reply.row_hashes[PROMPT + GENERATED - 2], expected->reply.row_hashes[PROMPT + GENERATED - 2]);
    if (!current->shape.recurrent) assert_int_equal(got->reply.end.cached_tokens, PROMPT + stop - 1);
    puna_engine_free(engine);
}

static void a_failure_ends_the_request_and_no_more(void) {
    puna_engine *engine = open_engine(3, 0, 0);
    for (long calls = 1; calls <= 16; calls += 3) {
        submit(engine, 2, &got[2], 3);
        while (got[2].reply.n_tokens < 2) toy_next(engine);
        mock_gpu.calls_until_failure = calls;
        drain(engine);
        assert_int_equal(got[2].reply.error.status, PUNA_ERR_DEVICE);
    }
    submit(engine, 2, &got[2], 3);
    drain(engine);
    expect_same(2, "after failures");
    puna_engine_free(engine);
}

static puna_engine *open_drafted_by(toy_shape shape, int32_t context, int32_t chunk) {
    char *path = toy_model_write(shape);
    puna_engine *engine =
        open_with((puna_speculation_options){.model_path = path, .most = 4, .least = 4}, context, chunk);
    engine->speculation.least = 0;
    engine->speculation.token_cost = engine->speculation.batch_cost = 0; /* so that even poor drafts are verified */
    remove(path);
    puna_free(path);
    return engine;
}

/* A copy of the model guesses every greedy token, provided that its own cache has followed the text. */
static void a_model_drafts_for_itself(void) {
    puna_engine *engine = open_drafted_by(current->shape, 0, 0);
    submit(engine, 1, &got[1], RIGHT);
    drain(engine);
    expect_same(1, "drafted by itself");
    assert_int_equal(engine->record.steps, 1 + PUNA_CEIL_DIV(GENERATED - 1, 5));

    /* Under a grammar most guesses are wrong, and it must go back. When that ends, they are all right again. */
    puna_request_options options = toy_options(GENERATED);
    options.temperature = 0;
    options.grammar = "root ::= [a-f]{6} (<[300]> | !<[300]>)*";
    toy_reply *reply = &got->reply;
    toy_submit(engine, model, (puna_token[]){1, 300}, 2, options, reply);
    while (reply->n_tokens < 12) toy_next(engine);
    const puna_draft_counts early = engine->record.event_drafts;
    drain(engine);
    const puna_draft_counts late = engine->record.event_drafts;
    assert_true(early.accepted + 4 < early.tokens);
    assert_true(late.accepted - early.accepted >= (GENERATED - 12) * 2 / 3);
    puna_engine_free(engine);
}

static void another_model_drafts(toy_shape shape, int32_t context, int32_t chunk) {
    puna_engine *engine = open_drafted_by(shape, context, chunk);
    for (int kind = 0; kind < KINDS; kind++) submit(engine, kind, &got[kind], RIGHT);
    drain(engine);
    for (int kind = 0; kind < KINDS; kind++) expect_same(kind, "drafted by another");
    assert_int_equal(engine->record.drafts.tokens > 0, !shape.broken);
    puna_engine_free(engine);
}

static void check_subject(void **state) {
    current = *state;
    model = toy_model_load(current->shape);
    puna_engine *engine = open_engine(0, 0, 0);
    for (int kind = 0; kind < KINDS; kind++) submit(engine, kind, &expected[kind], RIGHT);
    drain(engine);
    assert_int_equal(engine->record.drafts.drafts, 0);
    puna_engine_free(engine);

    right_drafts_save_steps();
    any_drafts_leave_the_answers_alone();
    share_the_batch(4 * PUNA_PAGE_TOKENS, 0);
    stop_within_a_draft(25);
    a_model_drafts_for_itself();
    if (current->on_gpu) {
        a_failure_ends_the_request_and_no_more();
    } else {
        share_the_batch(0, 7);
        another_model_drafts(current->shape, 4 * PUNA_PAGE_TOKENS, 0);
        another_model_drafts(
            (toy_shape){.recurrent = !current->shape.recurrent, .window = current->shape.recurrent ? 20 : 0}, 0, 16);
        another_model_drafts((toy_shape){.broken = true}, 0, 0);
    }
    puna_model_free(model);
}

static subject subjects[] = {
    {"dense"},
    {"experts", {.experts = 4}},
    {"window", {.window = 50}},
    {"recurrent", {.recurrent = true}},
    {"window, on a GPU", {.window = 50}, true},
    {"recurrent, on a GPU", {.recurrent = true}, true},
};

int main(void) {
    struct CMUnitTest tests[PUNA_COUNT(subjects)];
    for (size_t i = 0; i < PUNA_COUNT(subjects); i++)
        tests[i] =
            (struct CMUnitTest){.name = subjects[i].name, .test_func = check_subject, .initial_state = &subjects[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
