#include "engine/speculation.h"

enum { DEFAULT_MOST = 15 };

/* The costs are estimates, so a draft must promise more than to break even. */
#define LEAST_GAIN 1.05f

static void guess_from_ngrams(puna_request *request, int32_t most) {
    puna_ngrams_guess(&request->ngrams, request->task.tokens, request->task.n_tokens, most, &request->draft);
}

void puna_speculation_init(puna_speculation *speculation, const puna_layout *layout) {
    const puna_speculation_options *options = &layout->speculation;
    const bool has_experts = puna_has_experts(layout->graph); /* each token brings weights of its own */
    *speculation = (puna_speculation){.model = speculation->model,
                                      .most = PUNA_MIN(options->most ? options->most : DEFAULT_MOST, PUNA_MAX_DRAFT),
                                      .least = options->least};
    if (options->uses_ngrams) speculation->guess = guess_from_ngrams;
    float state_bytes = 0;
    for (const puna_cache_group *g = layout->graph->groups; g < layout->graph->groups + layout->graph->n_groups; g++)
        state_bytes += (float)g->layers * (float)(g->state_floats * sizeof(float));
    speculation->state_cost = 2 * state_bytes / (2 * state_bytes + puna_bytes_per_token(layout->graph));
    if (puna_layout_uses(layout, PUNA_SIDE_HOST)) {
        speculation->token_cost = has_experts ? 0.6f : 0.3f;
    } else {
        speculation->token_cost = has_experts ? 0.12f : 0.02f;
        speculation->batch_cost = 0.6f; /* one token has a kernel of its own */
    }
}

bool puna_speculation_prepare(const puna_speculation *speculation, puna_request *request) {
    if (speculation->guess && !puna_ngrams_init(&request->ngrams, request->max_length)) return false;
    if (!speculation->model) return true;
    request->shadow = puna_shadow_create(speculation->model, &request->task, &request->draft, request->max_length);
    return request->shadow;
}

void puna_speculation_observe(const puna_speculation *speculation, puna_executor *executor,
                              const puna_scheduler *scheduler) {
    const puna_batch *batch = &scheduler->batch;
    if (!puna_draft_model_read_states(speculation->model, executor, batch->n_tokens)) return;
    for (int32_t r = 0; r < batch->n_runs; r++)
        puna_shadow_show(speculation->model, puna_request_of(scheduler->tasks[r])->shadow, &batch->runs[r]);
}

static void ask_for_nothing(puna_draft_model *drafter, puna_task_list tasks) {
    for (puna_task *task = tasks.first; task; task = task->next)
        puna_shadow_ask(drafter, puna_request_of(task)->shadow, 0, 0);
}

/* A step as it would be with the drafts so far. */
typedef struct {
    int32_t tokens;
    float yield; /* the tokens that it is expected to give */
    float extra_cost;
} forecast;

static float rate_of(const puna_speculation *speculation, forecast step) {
    const float batch_cost = step.tokens > 1 ? speculation->batch_cost : 0;
    return step.yield / (1 + batch_cost + speculation->token_cost * (float)(step.tokens - 1) + step.extra_cost);
}

/* The step without drafts. It has no tokens if a prompt is to be read, which keeps the device busy anyway, or if a task
 * is paused. */
static forecast plain_step(const puna_scheduler *scheduler) {
    forecast step = {.yield = (float)scheduler->running.count};
    if (scheduler->waiting.first && scheduler->running.count < scheduler->limits.runs) return (forecast){0};
    for (puna_task *task = scheduler->running.first; task; task = task->next) {
        if (task->n_tokens == puna_request_of(task)->prompt_tokens) return (forecast){0};
        step.tokens += task->n_tokens - task->sequence.length;
    }
    return step;
}

/* The last token of a reply is never computed. */
static int32_t longest_draft(const puna_speculation *speculation, const puna_scheduler *scheduler, puna_task *task) {
    const int32_t left = puna_request_of(task)->max_length - 1 - task->n_tokens;
    return PUNA_MIN(PUNA_MIN(speculation->most, left), puna_scheduler_draft_room(scheduler, task));
}

static float next_chance(const puna_request *request) {
    return request->n_chosen < request->draft.count ? request->draft.chances[request->n_chosen] : 0;
}

/* Adds the likeliest token that is left to its request's choice, and returns that request; NULL if there is none. */
static puna_request *choose_next(const puna_speculation *speculation, const puna_scheduler *scheduler, forecast *step) {
    puna_request *best = puna_request_of(scheduler->running.first);
    for (puna_task *task = best->task.next; task; task = task->next)
        if (next_chance(puna_request_of(task)) > next_chance(best)) best = puna_request_of(task);
    const float chance = next_chance(best), before = best->n_chosen ? best->draft.chances[best->n_chosen - 1] : 1;
    if (chance <= 0) return NULL;
    best->n_chosen++;
    step->tokens++;
    step->yield += chance;
    if (puna_cache_is_recurrent(scheduler->cache)) {
        /* If the draft fails here, the next step computes the tokens before again. */
        const float repeated = (before - chance) * (float)best->n_chosen;
        step->extra_cost += speculation->token_cost * repeated + (best->n_chosen == 1 ? speculation->state_cost : 0);
    }
    return best;
}

/* Takes tokens in the order of their chances, as far as gives the most tokens in a given time. Returns how many. */
static int32_t choose(const puna_speculation *speculation, const puna_scheduler *scheduler, forecast step,
                      int32_t room) {
    puna_request *order[PUNA_MAX_DRAFT];
    int32_t count = 0, best_count = 0;
    float best_rate = LEAST_GAIN * rate_of(speculation, step);
    while (count < room && (order[count] = choose_next(speculation, scheduler, &step))) {
        count++;
        if (rate_of(speculation, step) <= best_rate) continue;
        best_rate = rate_of(speculation, step);
        best_count = count;
    }
    while (count > best_count) order[--count]->n_chosen--;
    return count;
}

void puna_speculate(puna_speculation *speculation, puna_scheduler *scheduler) {
    if (!puna_speculation_is_on(speculation)) return;
    const forecast plain = plain_step(scheduler);
    const puna_limits *limits = &scheduler->limits;
    const int32_t room = PUNA_MIN(limits->outputs - plain.tokens, PUNA_MAX_DRAFT);
    /* A predictor must use each step's hidden states before the next, whether or not it guesses. */
    const bool must_follow = puna_draft_model_is_predictor(speculation->model);
    if (must_follow) ask_for_nothing(speculation->model, scheduler->waiting);
    if (plain.tokens == 0 || room <= 0) {
        if (!must_follow) return;
        ask_for_nothing(speculation->model, scheduler->running);
        puna_draft_model_run(speculation->model);
        return;
    }

    const float price = speculation->token_cost * rate_of(speculation, plain);
    for (puna_task *task = scheduler->running.first; task; task = task->next) {
        puna_request *request = puna_request_of(task);
        const int32_t most = PUNA_MIN(longest_draft(speculation, scheduler, task), room);
        request->draft.count = request->n_chosen = 0;
        if (most > 0 && speculation->guess) speculation->guess(request, most);
        if (request->shadow) puna_shadow_ask(speculation->model, request->shadow, most, price);
    }
    if (speculation->model) puna_draft_model_run(speculation->model);
    int32_t spare = room - choose(speculation, scheduler, plain, room);

    /* No draft may take a page that a task needs for its own token. */
    if (!puna_scheduler_reserve_all(scheduler)) return;
    for (puna_task *task = scheduler->running.first; task; task = task->next) {
        const puna_request *request = puna_request_of(task);
        const int32_t count = PUNA_MAX(request->n_chosen, speculation->least), added = count - request->n_chosen;
        if (request->n_chosen == 0 || count > request->draft.count || added > spare) continue;
        spare -= added;
        puna_scheduler_draft(scheduler, task, count);
    }
}
