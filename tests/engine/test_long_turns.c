/* What an agent's requests compute again, when one turn has more tool calls than there is room for checkpoints. */
#include "engine/scheduler.h"
#include "support/test.h"

enum { CALLS = 100, SYSTEM = 1000, QUESTION = 100, HEADER = 4, REASONING = 90, CALL = 40, RESULT = 400, SLACK = 256 };
enum { CONTEXT = 1 << 16, CHUNK = 512 };

typedef struct {
    puna_scheduler scheduler;
    puna_token tokens[CONTEXT], fresh;
    int32_t length, boundaries[2 * CALLS + 16];
    size_t n_boundaries;
} chat;

static void add_message(chat *c, int32_t count) {
    c->boundaries[c->n_boundaries++] = c->length;
    while (count-- > 0) c->tokens[c->length++] = c->fresh++;
}

/* Adds a reply, and returns how much of the prompt was cached. */
static int32_t ask(chat *c, bool opens_turn) {
    add_message(c, HEADER);
    puna_task task;
    assert_true(puna_task_init(&task, 2, CONTEXT));
    for (; task.n_tokens < c->length; task.n_tokens++) task.tokens[task.n_tokens] = c->tokens[task.n_tokens];
    task.first_output = c->length - 1;
    task.reuse_prefix = true;
    const puna_prompt prompt = {.tokens.count = (size_t)c->length,
                                .boundaries = c->boundaries,
                                .n_boundaries = c->n_boundaries,
                                .opens_turn = opens_turn};
    assert_true(puna_checkpoints_init(&task.checkpoints, &prompt));
    puna_scheduler_add(&c->scheduler, &task);

    int32_t cached = -1;
    for (const int32_t end = c->length + REASONING + CALL; c->length < end;) {
        assert_true(puna_scheduler_plan(&c->scheduler));
        if (cached < 0) cached = task.sequence.length;
        puna_scheduler_commit(&c->scheduler);
        if (task.sequence.length == task.n_tokens) task.tokens[task.n_tokens++] = c->tokens[c->length++] = c->fresh++;
    }
    puna_scheduler_remove(&c->scheduler, &task);
    puna_task_free(&task);
    return cached;
}

static void take_back_reply(chat *c, size_t boundary) {
    c->n_boundaries = boundary;
    c->length = c->boundaries[boundary];
}

static void copy_nothing(void *user, int group, int32_t from, int32_t to) {
    (void)user, (void)group, (void)from, (void)to;
}

static void converse(puna_cache_options options, puna_checkpoint_policy policy) {
    chat *c = puna_calloc(1, sizeof *c);
    options.n_groups = 2;
    options.pages[0] = 2 * puna_pages_for(CONTEXT);
    options.context = CONTEXT;
    options.checkpoints = 32;
    options.copy_page = copy_nothing;
    puna_cache *cache = puna_cache_create(&options);
    assert_true(puna_scheduler_init(&c->scheduler, cache, &(puna_limits){.tokens = CHUNK, .runs = 1, .outputs = 1}));
    c->scheduler.policy = policy;
    add_message(c, SYSTEM);
    add_message(c, QUESTION);
    ask(c, true);
    add_message(c, QUESTION + SLACK);
    const size_t turn = c->n_boundaries;
    ask(c, true);

    for (int call = 0; call < CALLS; call++) {
        const int32_t known = c->length;
        add_message(c, RESULT);
        assert_true(ask(c, false) >= known - SLACK);
        take_back_reply(c, c->n_boundaries - 1);
        const int32_t asked = c->length;
        assert_true(ask(c, false) >= asked - SLACK);
    }

    take_back_reply(c, turn); /* every reply since comes back without its reasoning */
    const int32_t unchanged = c->length;
    add_message(c, CALL + RESULT);
    add_message(c, QUESTION);
    assert_true(ask(c, true) >= unchanged - SLACK);
    puna_scheduler_free(&c->scheduler);
    puna_cache_free(cache);
    puna_free(c);
}

static const puna_checkpoint_policy on_cpu = {true, 32, 0}, on_gpu = {true, 160, 2048};

TEST(a_state_is_kept_where_the_turn_started) {
    for (int32_t in_ram = 6; in_ram < 100; in_ram *= 10) {
        puna_cache_options options = {.pages[1] = 4, .ram_pages[1] = in_ram, .recurrent[1] = true};
        converse(options, on_gpu);
        options.ram_is_near = true;
        converse(options, on_cpu);
    }
}

TEST(a_window_is_kept_where_the_turn_started) {
    const puna_cache_options options = {.pages[1] = 40, .ram_pages[1] = 60, .window[1] = 512};
    converse(options, on_cpu);
    converse(options, on_gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_state_is_kept_where_the_turn_started),
                                       cmocka_unit_test(a_window_is_kept_where_the_turn_started)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
