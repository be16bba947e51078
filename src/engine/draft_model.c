#include "engine/draft_model.h"

#include <math.h>

#include "engine/options.h"
#include "engine/state.h"

enum {
    DEFAULT_CONTEXT = 16384, /* it is loaded first, and must leave memory to the model that it serves */
    CONFIDENCES = 5,
    EXPERTS_PER_USED = 8, /* roughly */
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
};

struct puna_shadow {
    puna_task task; /* first, so that the scheduler's tasks lead back here */
    puna_task *followed;
    puna_draft *draft;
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

static float bytes_per_token(const puna_graph *graph) {
    uint64_t bytes = 0;
    for (const puna_op *op = graph->ops; op < graph->ops + graph->n_ops; op++) {
        const puna_tensor *tensors[PUNA_MAX_PARTS];
        const int count = op->kind == PUNA_OP_EMBED ? 0 : puna_op_tensors(op, tensors);
        for (int t = 0; t < count; t++)
            bytes += puna_tensor_bytes(tensors[t]) / (puna_is_of_experts(op) ? EXPERTS_PER_USED : 1);
    }
    return (float)bytes;
}

static puna_status start_engine(puna_draft_model *drafter, const puna_machine *machine,
                                const puna_engine_options *options, const puna_placement_options *placement,
                                puna_error *err) {
    puna_engine_options settings = PUNA_ENGINE_OPTIONS_INIT;
    PUNA_TRY(puna_options_read(&settings, options, "puna_engine_options", err));
    settings.cache_type_k = settings.cache_type_v = NULL;
    if (settings.context == 0) settings.context = PUNA_MIN(drafter->model->network->trained_context, DEFAULT_CONTEXT);
    const puna_placement_options own = {.has_gpu_layers = placement->has_gpu_layers && placement->gpu_layers == 0,
                                        .batch_threads = placement->batch_threads,
                                        .has_checkpoints = true,
                                        .split.mode = PUNA_SPLIT_NONE,
                                        .speculation.uses_ngrams = true /* for room to save recurrent states */};
    return puna_engine_create_on(machine, drafter->model, &settings, &own, &drafter->engine, err);
}

static puna_status load(puna_draft_model *drafter, const puna_model *target, const puna_speculation_options *options,
                        puna_error *err) {
    puna_model_options model_options = PUNA_MODEL_OPTIONS_INIT;
    model_options.quant = options->model_quant;
    model_options.reporter = target->reporter;
    PUNA_TRY(puna_model_load(options->model_path, &model_options, &drafter->model, err));
    const puna_model *model = drafter->model;
    if (puna_network_embeds(model->network))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "it gives embeddings, and writes no tokens");
    PUNA_TRY(check_vocabulary(model->tokenizer, target->tokenizer, err));

    const int32_t n_tokens =
        PUNA_MIN(puna_vocabulary_of(model->tokenizer).n_tokens, puna_vocabulary_of(target->tokenizer).n_tokens);
    const float share = bytes_per_token(&model->network->graph) / bytes_per_token(&target->network->graph);
    drafter->pick = (puna_pick){.count = 1, .n_tokens = n_tokens, .want_log_sum = true};
    drafter->least = options->least;
    drafter->least_probability = options->least_probability;
    drafter->step_cost = fmaxf(share, LEAST_STEP_COST);
    if (share > 0.5f)
        puna_log(&model->reporter, PUNA_LOG_WARNING,
                 "the draft model is %.0f%% of the main model's size, so it will seldom be worth asking",
                 100 * (double)share);
    return PUNA_OK;
}

puna_status puna_draft_model_create(const puna_machine *machine, const puna_model *target,
                                    const puna_engine_options *options, const puna_placement_options *placement,
                                    puna_draft_model **out, puna_error *err) {
    *out = NULL;
    puna_draft_model *drafter = puna_calloc(1, sizeof *drafter);
    if (!drafter) return puna_fail_memory(err);
    puna_log(&target->reporter, PUNA_LOG_INFO, "loading the draft model");
    puna_status status = load(drafter, target, &placement->speculation, err);
    if (status == PUNA_OK) status = start_engine(drafter, machine, options, placement, err);
    if (status != PUNA_OK) {
        puna_error_prefix(err, "the draft model");
        puna_draft_model_free(drafter);
        return status;
    }
    puna_log(&target->reporter, PUNA_LOG_INFO, "loading the main model");
    *out = drafter;
    return PUNA_OK;
}

void puna_draft_model_free(puna_draft_model *drafter) {
    if (!drafter) return;
    puna_engine_free(drafter->engine);
    puna_model_free(drafter->model);
    puna_free(drafter);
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
static void review(puna_scheduler *scheduler, puna_shadow *shadow) {
    puna_task *task = &shadow->task;
    const int32_t n_new = shadow->followed->n_tokens - task->n_tokens;
    int32_t n_right = 0;
    for (bool is_hit = true; is_hit && n_right < PUNA_MIN(shadow->n_guessed, n_new); n_right += is_hit) {
        is_hit = task->tokens[task->n_tokens + n_right] == shadow->followed->tokens[task->n_tokens + n_right];
        puna_draft_learn(&shadow->hit_rate, is_hit);
        puna_draft_learn(hit_rate_of(shadow, n_right), is_hit);
    }
    if (shadow->n_guessed == 0 && shadow->hit_rate < FIRST_HIT_RATE)
        shadow->hit_rate += (FIRST_HIT_RATE - shadow->hit_rate) / RECOVERY_STEPS;
    /* The last token must be left to compute, since its logits give the next guess. */
    task->n_confirmed = PUNA_MIN(PUNA_MIN(n_right, task->n_ahead), PUNA_MAX(n_new - 1, 0));
    puna_scheduler_settle(scheduler, task);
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
    review(scheduler, shadow);
    shadow->most = PUNA_MIN(most, scheduler->limits.context - followed->n_tokens);
    shadow->least_chance = price + drafter->step_cost;
    /* A draft from elsewhere costs nothing to make. */
    const bool has_better =
        shadow->draft->count > 0 && shadow->draft->chances[0] > shadow->hit_rate - drafter->step_cost;
    if (has_better || !wants_guess(drafter, shadow, 1)) return;

    for (; task->n_tokens < followed->n_tokens; task->n_tokens++) {
        const puna_token token = followed->tokens[task->n_tokens];
        task->tokens[task->n_tokens] = token >= 0 && token < drafter->pick.n_tokens ? token : 0;
    }
    task->first_output = task->n_tokens - 1;
    if (!shadow->is_scheduled) puna_scheduler_add(scheduler, task);
    shadow->is_scheduled = true;
}

static void take_guess(puna_draft_model *drafter, puna_shadow *shadow, const puna_candidates *picked) {
    if (picked->count == 0) return;
    const float probability = expf(picked->top[0].logit - picked->log_sum);
    if (!(probability >= drafter->least_probability)) return;
    const int32_t guess = shadow->n_guessed++, at = shadow->task.n_tokens + guess;
    puna_draft *draft = shadow->draft;
    shadow->task.tokens[at] = shadow->followed->tokens[at] = picked->top[0].token;
    shadow->probabilities[guess] = fminf(probability, 1);
    draft->chances[guess] = (guess ? draft->chances[guess - 1] : 1) * *hit_rate_of(shadow, guess);
    draft->count = shadow->n_guessed;
    if (wants_guess(drafter, shadow, draft->chances[guess]))
        puna_scheduler_draft(&drafter->engine->scheduler, &shadow->task, shadow->n_guessed);
}

void puna_draft_model_run(puna_draft_model *drafter) {
    puna_scheduler *scheduler = &drafter->engine->scheduler;
    const puna_batch *batch = &scheduler->batch;
    while (!drafter->has_failed && puna_scheduler_plan(scheduler)) {
        const puna_candidates *picked;
        puna_error why;
        puna_executor_launch(drafter->engine->executor, batch);
        drafter->has_failed = puna_executor_finish(drafter->engine->executor, &picked, &why) != PUNA_OK;
        if (drafter->has_failed) {
            puna_log(&drafter->model->reporter, PUNA_LOG_WARNING, "going on without the draft model: %s", why.message);
            return;
        }
        puna_scheduler_commit(scheduler);
        for (int32_t r = 0, output = 0; output < batch->n_outputs; r++)
            if (batch->outputs[output] < batch->runs[r].first_token + batch->runs[r].n_tokens)
                take_guess(drafter, (puna_shadow *)scheduler->tasks[r], &picked[output++]);
        /* A long prompt is read a chunk at a time, between the main model's steps. */
        if (batch->n_outputs < batch->n_runs) return;
    }
}
