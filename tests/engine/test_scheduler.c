#include "engine/scheduler.h"
#include "support/page_memory.h"
#include "support/test.h"

enum { CONTEXT = 512, JOBS = 12 };

typedef struct {
    puna_task task;
    int32_t final_length;
    int32_t next_output; /* the position whose logits are due */
    int32_t computed;
    bool live;
} job;

typedef struct {
    page_memory *memory;
    puna_scheduler scheduler;
    job jobs[JOBS];
    int n_jobs, steps;
} world;

enum { RECURRENT = -1 };

/* A second group has this window, or is RECURRENT. */
static void open_world(world *w, puna_limits limits, int32_t window) {
    const int32_t pages = puna_pages_for(CONTEXT) + limits.runs;
    const int32_t window_pages = limits.runs * (puna_pages_for(window) + 2) + puna_pages_for(limits.tokens);
    puna_cache_options options = {.n_groups = window ? 2 : 1,
                                  .pages = {pages, window == RECURRENT ? limits.runs : window_pages},
                                  .ram_pages = {0, window == RECURRENT ? 8 : 2},
                                  .window = {0, PUNA_MAX(window, 0)},
                                  .recurrent = {false, window == RECURRENT},
                                  .context = CONTEXT,
                                  .checkpoints = 8,
                                  .ram_is_near = true};
    *w = (world){.memory = page_memory_create(options)};
    assert_true(puna_scheduler_init(&w->scheduler, w->memory->cache, &limits));
    w->scheduler.policy = (puna_checkpoint_policy){.is_on = true, .slack = 32};
}

static void close_world(world *w) {
    for (int i = 0; i < w->n_jobs; i++) {
        assert_false(w->jobs[i].live);
        puna_task_free(&w->jobs[i].task);
    }
    puna_scheduler_free(&w->scheduler);
    page_memory_free(w->memory);
}

/* Prompts agree up to `shared` tokens. */
static job *add_job(world *w, int32_t prompt, int32_t shared, int32_t generated) {
    job *j = &w->jobs[w->n_jobs++];
    assert_true(puna_task_init(&j->task, w->memory->options.n_groups, prompt + generated));
    for (int32_t i = 0; i < prompt; i++) j->task.tokens[i] = i < shared ? i : -w->n_jobs;
    j->task.n_tokens = prompt;
    j->task.first_output = j->next_output = prompt - 1;
    j->task.reuse_prefix = j->live = true;
    j->final_length = prompt + generated;
    puna_scheduler_add(&w->scheduler, &j->task);
    return j;
}

static job *with_messages(job *j, int32_t *boundaries, size_t count) {
    const puna_prompt prompt = {
        .tokens.count = (size_t)j->task.n_tokens, .boundaries = boundaries, .n_boundaries = count};
    assert_true(puna_checkpoints_init(&j->task.checkpoints, &prompt));
    return j;
}

static void end_job(world *w, job *j) {
    puna_scheduler_remove(&w->scheduler, &j->task);
    j->live = false;
}

static void compute_batch(world *w) {
    const puna_scheduler *s = &w->scheduler;
    const puna_batch *batch = &s->batch;
    assert_true(batch->n_tokens <= s->limits.tokens && batch->n_runs <= s->limits.runs);
    assert_true(batch->n_outputs <= s->limits.outputs);
    for (int32_t r = 0, output = 0, at = 0; r < batch->n_runs; r++) {
        job *j = (job *)s->tasks[r];
        const puna_batch_run *run = &batch->runs[r];
        assert_true(run->first_token == at && run->n_tokens > 0 && run->cache_index == j->task.sequence.length);
        for (int32_t i = run->cache_index; i < run->cache_index + run->n_tokens; i++, at++) {
            assert_true(batch->tokens[at] == j->task.tokens[i] && batch->positions[at].axis[0] == i);
            if (output == batch->n_outputs || batch->outputs[output] != at) continue;
            assert_int_equal(i, j->next_output++);
            output++;
        }
        page_memory_write(w->memory, &j->task.sequence, j->task.tokens, run->n_tokens);
        j->computed += run->n_tokens;
    }
}

static bool is_generating(const puna_task *task) {
    return task->running && task->sequence.length == task->n_tokens - 1;
}

static bool step(world *w) {
    puna_scheduler *s = &w->scheduler;
    if (!puna_scheduler_plan(s)) return false;
    int32_t r = 0;
    for (const puna_task *task = s->running.first; task; task = task->next, r++)
        if (is_generating(task) && !puna_cache_is_recurrent(s->cache))
            assert_true(r < s->batch.n_runs && s->tasks[r] == task);
    compute_batch(w);
    puna_scheduler_commit(s);
    w->steps++;
    for (r = 0; r < s->batch.n_runs; r++) page_memory_check(w->memory, &s->tasks[r]->sequence, s->tasks[r]->tokens);

    for (r = 0; r < s->batch.n_runs; r++) {
        job *j = (job *)s->tasks[r];
        if (j->task.sequence.length < j->task.n_tokens) continue;
        assert_int_equal(j->next_output, j->task.n_tokens);
        j->task.tokens[j->task.n_tokens] = j->task.n_tokens;
        if (++j->task.n_tokens == j->final_length) end_job(w, j);
    }
    return true;
}

static void finish_all(world *w) {
    for (int steps = 0; step(w); steps++) assert_true(steps < 100 * CONTEXT);
}

TEST(a_long_prompt_does_not_hold_up_generation) {
    world w;
    open_world(&w, (puna_limits){.tokens = 32, .runs = 4, .outputs = 4}, 0);
    const job *talker = add_job(&w, 5, 0, 100);
    step(&w);
    const job *reader = add_job(&w, 310, 0, 1);
    for (int i = 0; i < 10; i++) step(&w);
    assert_int_equal(talker->task.n_tokens, 5 + 11);
    assert_false(reader->live);
    finish_all(&w);
    close_world(&w);
}

TEST(a_step_that_yields_a_token_reads_little_of_a_prompt) {
    world w;
    open_world(&w, (puna_limits){.tokens = 128, .runs = 2, .outputs = 2}, 0);
    w.scheduler.shared_tokens = 16;
    add_job(&w, 100, 0, 3);
    const job *reader = add_job(&w, 300, 0, 1);
    const int32_t read_after[] = {0, 16, 32, 160, 288, 300};
    for (size_t i = 0; i < PUNA_COUNT(read_after); i++) {
        assert_true(step(&w));
        assert_int_equal(reader->computed, read_after[i]);
    }
    close_world(&w);
}

TEST(prompts_that_arrive_together_compute_their_common_pages_once) {
    world w;
    open_world(&w, (puna_limits){.tokens = 512, .runs = 4, .outputs = 4}, 0);
    for (int i = 0; i < 4; i++) add_job(&w, 200, 192, 3);
    finish_all(&w);
    assert_int_equal(w.jobs[0].computed, 202);
    for (int i = 1; i < 4; i++) assert_int_equal(w.jobs[i].computed, 10);
    close_world(&w);
}

TEST(a_task_that_reuses_no_prefix_leaves_none) {
    world w;
    open_world(&w, (puna_limits){.tokens = 512, .runs = 4, .outputs = 4}, 0);
    const bool reuses[] = {false, true, false, true};
    const int32_t computed[] = {200, 200, 200, 1};
    for (int i = 0; i < 4; i++) {
        add_job(&w, 200, 200, 1)->task.reuse_prefix = reuses[i];
        finish_all(&w);
        assert_int_equal(w.jobs[i].computed, computed[i]);
    }
    close_world(&w);
}

TEST(a_window_is_kept_at_checkpoints_and_at_the_end) {
    const int32_t shared[] = {500, 270, 140}, computed[] = {1, 230, 500};
    for (int i = 0; i < 3; i++) {
        world w;
        open_world(&w, (puna_limits){.tokens = 64, .runs = 1, .outputs = 1}, 40);
        with_messages(add_job(&w, 500, 500, 1), (int32_t[]){270}, 1);
        finish_all(&w);
        const job *second = add_job(&w, 500, shared[i], 1);
        finish_all(&w);
        assert_int_equal(second->computed, computed[i]);
        close_world(&w);
    }
}

TEST(a_recurrent_prompt_is_cut_only_where_a_checkpoint_pays) {
    static const struct {
        bool reuse_prefix;
        int32_t slack, min_step;
        int steps;
    } cases[] = {{false, 32, 0, 1}, {true, 32, 0, 6}, {true, 32, 2048, 4}, {true, 160, 2048, 2}, {true, 500, 0, 1}};
    for (size_t i = 0; i < PUNA_COUNT(cases); i++) {
        world w;
        open_world(&w, (puna_limits){.tokens = 512, .runs = 1, .outputs = 1}, RECURRENT);
        w.scheduler.policy = (puna_checkpoint_policy){true, cases[i].slack, cases[i].min_step};
        int32_t boundaries[] = {0, 100, 110, 200, 300, 400, 495};
        with_messages(add_job(&w, 500, 500, 1), boundaries, PUNA_COUNT(boundaries))->task.reuse_prefix =
            cases[i].reuse_prefix;
        finish_all(&w);
        assert_int_equal(w.steps, cases[i].steps);
        close_world(&w);
    }
}

TEST(copies_of_a_recurrent_prompt_compute_only_its_tail) {
    world w;
    open_world(&w, (puna_limits){.tokens = 128, .runs = 4, .outputs = 4}, RECURRENT);
    for (int i = 0; i < 4; i++) with_messages(add_job(&w, 200, 200, 3), (int32_t[]){0, 195}, 2);
    finish_all(&w);
    for (int i = 0; i < 4; i++) assert_int_equal(w.jobs[i].computed, i ? 7 : 202);
    close_world(&w);
}

TEST(a_state_is_kept_where_prompts_were_seen_to_part) {
    world w;
    open_world(&w, (puna_limits){.tokens = 512, .runs = 1, .outputs = 1}, RECURRENT);
    for (int i = 0; i < 3; i++) with_messages(add_job(&w, 250, 100, 1), NULL, 0);
    finish_all(&w);
    for (int i = 0; i < 3; i++) assert_int_equal(w.jobs[i].computed, i < 2 ? 250 : 150);
    close_world(&w);
}

TEST(a_reply_that_comes_back_cut_short_is_not_computed_again) {
    world w;
    open_world(&w, (puna_limits){.tokens = 512, .runs = 1, .outputs = 1}, RECURRENT);
    add_job(&w, 10, 10, 400);
    finish_all(&w);
    add_job(&w, 420, 405, 1);
    finish_all(&w);
    assert_int_equal(w.jobs[1].computed, 420 - 3 * PUNA_PASSING_STEP);
    close_world(&w);
}

static void add_random_job(world *w, uint64_t *random) {
    const int32_t prompt = 1 + roll(random, 300), shared = roll(random, 300);
    job *j = add_job(w, prompt, shared, 1 + roll(random, CONTEXT - prompt));
    with_messages(j, (int32_t[]){roll(random, prompt)}, 1);
    j->task.reuse_prefix = roll(random, 4) > 0;
    if (roll(random, 5) == 0) j->task.first_output = j->next_output = 0;
}

TEST(every_task_finishes_with_each_of_its_logits_once) {
    uint64_t pauses = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        uint64_t random = seed;
        puna_limits limits = {.runs = 1 + roll(&random, 6)};
        limits.outputs = limits.runs + roll(&random, 8);
        limits.tokens = limits.outputs + roll(&random, 200);
        world w;
        open_world(&w, limits, seed % 3 == 0 ? 0 : seed % 3 == 1 ? RECURRENT : 1 + roll(&random, 200));
        while (w.n_jobs < JOBS) {
            add_random_job(&w, &random);
            for (int32_t steps = roll(&random, 30); steps > 0; steps--) step(&w);
            job *victim = &w.jobs[roll(&random, w.n_jobs)];
            if (victim->live && roll(&random, 6) == 0) end_job(&w, victim);
        }
        finish_all(&w);
        pauses += w.scheduler.pauses;
        close_world(&w);
    }
    assert_true(pauses > 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_does_not_hold_up_generation),
        cmocka_unit_test(a_step_that_yields_a_token_reads_little_of_a_prompt),
        cmocka_unit_test(prompts_that_arrive_together_compute_their_common_pages_once),
        cmocka_unit_test(a_task_that_reuses_no_prefix_leaves_none),
        cmocka_unit_test(a_window_is_kept_at_checkpoints_and_at_the_end),
        cmocka_unit_test(a_recurrent_prompt_is_cut_only_where_a_checkpoint_pays),
        cmocka_unit_test(copies_of_a_recurrent_prompt_compute_only_its_tail),
        cmocka_unit_test(a_state_is_kept_where_prompts_were_seen_to_part),
        cmocka_unit_test(a_reply_that_comes_back_cut_short_is_not_computed_again),
        cmocka_unit_test(every_task_finishes_with_each_of_its_logits_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
