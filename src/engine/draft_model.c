#include "engine/draft_model.h"

#include <math.h>
#include <string.h>

#include "engine/options.h"
#include "engine/predictor_feed.h"
#include "engine/state.h"
#include "format/source.h"

enum {
    DEFAULT_CONTEXT = 16384, /* it is loaded first, and must leave memory to the model that it serves */
    PREDICTOR_CONTEXT = 65536,
    CONFIDENCES = 5,
    RECOVERY_STEPS = 256, /* in which a model that guessed badly regains most of its credit */
};

#define FIRST_HIT_RATE 0.8f
#define LEAST_STEP_COST 0.05f

struct puna_draft_model {
    puna_model *model;
    puna_engine *engine;
    puna_pick pick;
    int32_t least;
    float least_probability;
    float step_cost; /* in steps of the model that it serves */
    bool has_failed;
    /* A predictor's cache starts at the second token, for the first has no state before it. Otherwise zero. */
    int32_t skipped;
    puna_feed feed;
};

struct puna_shadow {
    puna_task task; /* first, so that the scheduler's tasks lead back here */
    puna_task *followed;
    puna_draft *draft;
    puna_states states; /* that a predictor has not used yet */
    bool is_scheduled;
    int32_t most, n_guessed;
    float least_chance;
    float probabilities[PUNA_MAX_DRAFT];    /* that the model gave its guesses */
    float hit_rate, hit_rates[CONFIDENCES]; /* of all guesses, and by their probability */
};

/* ---- Loading ---- */

/* A few special tokens may differ, as they do among the models of one family. Those are never guessed right. */
static puna_status check_vocabulary(const puna_tokenizer *ours, const puna_tokenizer *target, puna_error *err) {
    const int32_t size = PUNA_MAX(puna_vocabulary_of(ours).n_tokens, puna_vocabulary_of(target).n_tokens);
    int32_t differences = 0;
    for (puna_token token = 0; token < size; token++)
        differences += !puna_str_equal(puna_tokenizer_piece(ours, token), puna_tokenizer_piece(target, token));
    if (differences <= size / 100) return PUNA_OK;
    return puna_fail(
        err, PUNA_ERR_ARGUMENT,
        "its vocabulary is not the main model's: %d of %d tokens differ; choose a smaller model of the same family",
        differences, size);
}

/* Its engine is only ever scheduled by hand, so its model needs no tokenizer. */
static puna_status open_predictor(puna_draft_model *drafter, const puna_model *target,
                                  const puna_speculation_options *wish, puna_reporter reporter, puna_error *err) {
    const puna_network *main = target->network;
    const char *path = wish->model_path;
    puna_model *model = drafter->model = puna_calloc(1, sizeof *model);
    if (!model) return puna_fail_memory(err);
    model->reporter = reporter;
    const puna_network_options options = {.predictor = PUNA_PREDICTOR_ALONE,
                                          .quant = path ? NULL : main->quant,
                                          .overrides = wish->overrides,
                                          .reporter = &model->reporter};
    PUNA_TRY(puna_network_open(path ? path : main->source->path, &options, &model->network, err));
    const puna_network *own = model->network;
    if (strcmp(own->arch, main->arch) != 0 || own->vocab_size != main->vocab_size ||
        own->token_table->cols != main->token_table->cols)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s belongs to a %s model of width %zu, not to this %s of %zu",
                         own->source->path, own->arch, own->token_table->cols, main->arch, main->token_table->cols);
    drafter->skipped = 1;
    return PUNA_OK;
}

static puna_status open_model(puna_draft_model *drafter, const puna_model *target, const puna_speculation_options *wish,
                              puna_reporter reporter, puna_error *err) {
    if (wish->uses_predictor) return open_predictor(drafter, target, wish, reporter, err);
    puna_model_options model_options = PUNA_MODEL_OPTIONS_INIT;
    model_options.quant = wish->model_quant;
    model_options.reporter = reporter;
    PUNA_TRY(puna_model_load(wish->model_path, &model_options, &drafter->model, err));
    const puna_model *model = drafter->model;
    if (puna_network_embeds(model->network))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "it gives embeddings, and writes no tokens");
    return check_vocabulary(model->tokenizer, target->tokenizer, err);
}

static void take_measure(puna_draft_model *drafter, const puna_model *target, const puna_speculation_options *wish) {
    const puna_model *model = drafter->model;
    int32_t n_tokens = puna_vocabulary_of(target->tokenizer).n_tokens;
    if (model->tokenizer) n_tokens = PUNA_MIN(n_tokens, puna_vocabulary_of(model->tokenizer).n_tokens);
    const float share = puna_bytes_per_token(&model->network->graph) / puna_bytes_per_token(&target->network->graph);
    drafter->pick = (puna_pick){.count = 1, .n_tokens = n_tokens, .want_log_sum = true};
    drafter->least = wish->least;
    drafter->least_probability = wish->least_probability;
    drafter->step_cost = fmaxf(share, LEAST_STEP_COST);
    if (share > 0.5f)
        puna_log(&model->reporter, PUNA_LOG_WARNING,
                 "the draft model is %.0f%% of the main model's size, so it will seldom be worth asking",
                 100 * (double)share);
}

/* Its engine's options. */
typedef struct {
    puna_engine_options engine;
    puna_placement_options placement;
} settings;

static puna_status prepare(puna_draft_model *drafter, const puna_model *target, const puna_engine_options *options,
                           const puna_placement_options *placement, puna_reporter reporter, settings *own,
                           puna_error *err) {
    PUNA_TRY(open_model(drafter, target, &placement->speculation, reporter, err));
    take_measure(drafter, target, &placement->speculation);
    own->engine = (puna_engine_options)PUNA_ENGINE_OPTIONS_INIT;
    PUNA_TRY(puna_options_read(&own->engine, options, "puna_engine_options", err));
    own->engine.cache_type_k = own->engine.cache_type_v = NULL;
    const int32_t longest = drafter->skipped ? PREDICTOR_CONTEXT : DEFAULT_CONTEXT;
    if (own->engine.context == 0) own->engine.context = PUNA_MIN(drafter->model->network->trained_context, longest);
    own->placement =
        (puna_placement_options){.has_gpu_layers = placement->has_gpu_layers && placement->gpu_layers == 0,
                                 .batch_threads = placement->batch_threads,
                                 .has_checkpoints = true,
                                 .split = {PUNA_SPLIT_NONE, NULL, placement->split.has_main, placement->split.main},
                                 .speculation.uses_ngrams = true, /* for room to save recurrent states */
                                 .host_free = placement->host_free,
                                 .gpu_freed = placement->gpu_freed};
    return PUNA_OK;
}

static puna_claim claim_of(const puna_layout *layout) {
    return (puna_claim){puna_footprint_total(layout->demand.host), puna_footprint_total(layout->demand.gpu),
                        layout->devices[PUNA_SIDE_GPU]};
}

puna_status puna_draft_model_create(const puna_machine *machine, const puna_model *target,
                                    const puna_engine_options *options, const puna_placement_options *placement,
                                    puna_draft_model **out, puna_claim *claim, puna_error *err) {
    *out = NULL;
    puna_draft_model *drafter = puna_calloc(1, sizeof *drafter);
    if (!drafter) return puna_fail_memory(err);
    puna_log(&target->reporter, PUNA_LOG_INFO, "loading the draft model");
    settings own;
    puna_status status = prepare(drafter, target, options, placement, target->reporter, &own, err);
    if (status == PUNA_OK)
        status = puna_engine_create_on(machine, drafter->model, &own.engine, &own.placement, &drafter->engine, err);
    if (status != PUNA_OK) {
        puna_error_prefix(err, "the draft model");
        puna_draft_model_free(drafter);
        return status;
    }
    /* Memory that is measured from now on lacks all of a GPU's share, but of the host's only the weights. */
    *claim = claim_of(&drafter->engine->layout);
    if (!machine) claim->gpu = 0;
    if (!machine && !placement->host_free) claim->host -= drafter->engine->layout.demand.host.weights;
    puna_log(&target->reporter, PUNA_LOG_INFO, "loading the main model");
    *out = drafter;
    return PUNA_OK;
}

puna_status puna_draft_model_plan(const puna_machine *machine, const puna_model *target,
                                  const puna_engine_options *options, const puna_placement_options *placement,
                                  const puna_reporter *reporter, puna_claim *claim, puna_error *err) {
    puna_draft_model drafter = {0};
    puna_layout layout = {0};
    settings own;
    puna_status status = prepare(&drafter, target, options, placement, (puna_reporter){0}, &own, err);
    if (status == PUNA_OK) status = puna_layout_make(drafter.model, &own.engine, &own.placement, machine, &layout, err);
    if (status == PUNA_OK) {
        *claim = claim_of(&layout);
        puna_log(reporter, PUNA_LOG_INFO, "the draft model:");
        puna_layout_report(&layout, drafter.model->network, reporter);
        puna_log(reporter, PUNA_LOG_INFO, "the main model:");
    } else {
        puna_error_prefix(err, "the draft model");
    }
    puna_layout_free(&layout);
    puna_model_free(drafter.model);
    return status;
}

void puna_draft_model_free(puna_draft_model *drafter) {
    if (!drafter) return;
    puna_engine_free(drafter->engine);
    puna_model_free(drafter->model);
    puna_feed_free(&drafter->feed);
    puna_free(drafter);
}

static bool goes_on(puna_draft_model *drafter, puna_status status, const puna_error *why) {
    drafter->has_failed = status != PUNA_OK;
    if (drafter->has_failed)
        puna_log(&drafter->model->reporter, PUNA_LOG_WARNING, "going on without the draft model: %s", why->message);
    return !drafter->has_failed;
}

/* ---- A predictor's inputs ---- */

bool puna_draft_model_is_predictor(const puna_draft_model *drafter) { return drafter && drafter->skipped; }

bool puna_draft_model_follow(puna_draft_model *drafter, const puna_limits *main) {
    return !puna_draft_model_is_predictor(drafter) ||
           puna_feed_init(&drafter->feed, drafter->model->network->token_table, main, &drafter->engine->layout.limits);
}

bool puna_draft_model_read_states(puna_draft_model *drafter, puna_executor *main, int32_t n_tokens) {
    if (!puna_draft_model_is_predictor(drafter) || drafter->has_failed) return false;
    puna_error why;
    return goes_on(drafter, puna_executor_read_hidden(main, n_tokens, drafter->feed.seen, &why), &why);
}

void puna_shadow_show(const puna_draft_model *drafter, puna_shadow *shadow, const puna_batch_run *run) {
    const float *rows = drafter->feed.seen + (size_t)run->first_token * drafter->feed.table->cols;
    shadow->states = (puna_states){rows, run->cache_index, run->n_tokens};
}

/* ---- Shadows ---- */

puna_shadow *puna_shadow_create(const puna_draft_model *drafter, puna_task *followed, puna_draft *draft,
                                int32_t capacity) {
    puna_shadow *shadow = puna_malloc(1, sizeof *shadow);
    if (!shadow) return NULL;
    *shadow = (puna_shadow){.followed = followed, .draft = draft, .hit_rate = FIRST_HIT_RATE};
    for (int i = 0; i < CONFIDENCES; i++) shadow->hit_rates[i] = ((float)i + 1.5f) / (CONFIDENCES + 1);
    if (!puna_task_init(&shadow->task, drafter->model->network->graph.n_groups, capacity)) {
        puna_shadow_free(shadow);
        return NULL;
    }
    shadow->task.pick = drafter->pick;
    shadow->task.pick_is_fixed = true;
    shadow->task.reuse_prefix = followed->reuse_prefix;
    /* Adapters change the hidden states that a predictor's cache is made from. */
    if (drafter->skipped) shadow->task.sequence.variant = followed->sequence.variant;
    return shadow;
}

void puna_shadow_retire(puna_draft_model *drafter, puna_shadow *shadow) {
    if (!shadow || !shadow->is_scheduled) return;
    puna_scheduler_remove(&drafter->engine->scheduler, &shadow->task);
    shadow->is_scheduled = false;
}

void puna_shadow_free(puna_shadow *shadow) {
    if (shadow) puna_task_free(&shadow->task);
    puna_free(shadow);
}

static float *hit_rate_of(puna_shadow *shadow, int32_t guess) {
    return &shadow->hit_rates[PUNA_MIN((int)(shadow->probabilities[guess] * CONFIDENCES), CONFIDENCES - 1)];
}

/* Compares the last guesses with what came of them, and keeps what was computed for the right ones. */
static void review(const puna_draft_model *drafter, puna_shadow *shadow) {
    puna_task *task = &shadow->task;
    const puna_token *actual = shadow->followed->tokens + drafter->skipped;
    const int32_t n_new = shadow->followed->n_tokens - drafter->skipped - task->n_tokens;
    int32_t n_right = 0;
    for (bool is_hit = true; is_hit && n_right < PUNA_MIN(shadow->n_guessed, n_new); n_right += is_hit) {
        is_hit = task->tokens[task->n_tokens + n_right] == actual[task->n_tokens + n_right];
        puna_draft_learn(&shadow->hit_rate, is_hit);
        puna_draft_learn(hit_rate_of(shadow, n_right), is_hit);
    }
    if (shadow->n_guessed == 0 && shadow->hit_rate < FIRST_HIT_RATE)
        shadow->hit_rate += (FIRST_HIT_RATE - shadow->hit_rate) / RECOVERY_STEPS;
    /* The last token must be left to compute, since its logits give the next guess. */
    task->n_confirmed = PUNA_MIN(PUNA_MIN(n_right, task->n_ahead), PUNA_MAX(n_new - 1, 0));
    if (drafter->skipped) task->n_confirmed = 0; /* the true hidden states are known now */
    puna_scheduler_settle(&drafter->engine->scheduler, task);
    task->n_tokens = PUNA_MAX(task->n_tokens, task->sequence.length);
    task->first_output = PUNA_NO_OUTPUT;
    shadow->n_guessed = 0;
}

/* `chance` is that of the guesses so far. */
static bool wants_guess(const puna_draft_model *drafter, const puna_shadow *shadow, float chance) {
    return shadow->n_guessed < shadow->most &&
           (shadow->n_guessed < drafter->least || chance * shadow->hit_rate > shadow->least_chance);
}

void puna_shadow_ask(puna_draft_model *drafter, puna_shadow *shadow, int32_t most, float price) {
    if (drafter->has_failed) return;
    puna_scheduler *scheduler = &drafter->engine->scheduler;
    puna_task *task = &shadow->task;
    const puna_task *followed = shadow->followed;
    review(drafter, shadow);
    shadow->most = PUNA_MIN(most, scheduler->limits.context - followed->n_tokens);
    shadow->least_chance = price + drafter->step_cost;
    /* A draft from elsewhere costs nothing to make. */
    const bool has_better =
        shadow->draft->count > 0 && shadow->draft->chances[0] > shadow->hit_rate - drafter->step_cost;
    const bool guesses = !has_better && wants_guess(drafter, shadow, 1);
    const int32_t whole = followed->n_tokens - drafter->skipped;
    /* A predictor goes as far as it has states. A model of its own catches up only when it is needed. */
    const int32_t known = shadow->states.count ? shadow->states.first + shadow->states.count : 0;
    const int32_t end = drafter->skipped ? PUNA_MIN(PUNA_MIN(whole, known), scheduler->limits.context) : whole;
    if (drafter->skipped ? end <= task->n_tokens : !guesses) return;

    for (; task->n_tokens < end; task->n_tokens++) {
        const puna_token token = followed->tokens[task->n_tokens + drafter->skipped];
        task->tokens[task->n_tokens] = token >= 0 && token < drafter->pick.n_tokens ? token : 0;
    }
    if (guesses && end == whole) task->first_output = end - 1;
    if (!shadow->is_scheduled) puna_scheduler_add(scheduler, task);
    shadow->is_scheduled = true;
}

static void take_guess(puna_draft_model *drafter, puna_shadow *shadow, const puna_candidates *picked) {
    if (picked->count == 0) return;
    const float probability = expf(picked->top[0].logit - picked->log_sum);
    if (!(probability >= drafter->least_probability)) return;
    const int32_t guess = shadow->n_guessed++, at = shadow->task.n_tokens + guess;
    puna_draft *draft = shadow->draft;
    shadow->task.tokens[at] = shadow->followed->tokens[at + drafter->skipped] = picked->top[0].token;
    shadow->probabilities[guess] = fminf(probability, 1);
    draft->chances[guess] = (guess ? draft->chances[guess - 1] : 1) * *hit_rate_of(shadow, guess);
    draft->count = shadow->n_guessed;
    if (wants_guess(drafter, shadow, draft->chances[guess]))
        puna_scheduler_draft(&drafter->engine->scheduler, &shadow->task, shadow->n_guessed);
}

static puna_status step(puna_draft_model *drafter, const puna_candidates **picked, puna_error *err) {
    const puna_scheduler *scheduler = &drafter->engine->scheduler;
    puna_executor *executor = drafter->engine->executor;
    puna_batch batch = scheduler->batch;
    for (int32_t r = 0; drafter->skipped && r < batch.n_runs; r++)
        PUNA_TRY(
            puna_feed_run(&drafter->feed, &batch, &batch.runs[r], ((puna_shadow *)scheduler->tasks[r])->states, err));
    if (drafter->skipped) batch = puna_feed_batch(&drafter->feed, batch);
    puna_executor_launch(executor, &batch);
    PUNA_TRY(puna_executor_finish(executor, picked, err));
    if (!drafter->skipped || batch.n_outputs == 0) return PUNA_OK;
    return puna_executor_read_hidden(executor, batch.n_outputs, drafter->feed.guessed, err);
}

/* The next step writes over their rows. */
static void forget_states(puna_task_list shadows) {
    for (puna_task *task = shadows.first; task; task = task->next) ((puna_shadow *)task)->states.count = 0;
}

void puna_draft_model_run(puna_draft_model *drafter) {
    puna_scheduler *scheduler = &drafter->engine->scheduler;
    const puna_batch *batch = &scheduler->batch;
    while (!drafter->has_failed && puna_scheduler_plan(scheduler)) {
        const puna_candidates *picked = NULL;
        puna_error why;
        if (!goes_on(drafter, step(drafter, &picked, &why), &why)) return;
        puna_scheduler_commit(scheduler);
        for (int32_t r = 0, output = 0; output < batch->n_outputs; r++) {
            const puna_batch_run *run = &batch->runs[r];
            if (batch->outputs[output] >= run->first_token + run->n_tokens) continue;
            puna_shadow *shadow = (puna_shadow *)scheduler->tasks[r];
            if (drafter->skipped) {
                const float *state = drafter->feed.guessed + (size_t)output * drafter->feed.table->cols;
                shadow->states = (puna_states){state, run->cache_index + run->n_tokens, 1};
            }
            take_guess(drafter, shadow, &picked[output++]);
        }
        /* A long prompt is read a chunk at a time, between the main model's steps. */
        if (!drafter->skipped && batch->n_outputs < batch->n_runs) return;
    }
    forget_states(scheduler->running);
    forget_states(scheduler->waiting);
}
