/* An engine's life, and the requests and events that cross its border. */
#include "base/system.h"
#include "engine/files.h"
#include "engine/options.h"
#include "engine/state.h"
#include "format/source.h"

/* Enough for any token of a real vocabulary, so that the buffer does not grow while generating. */
enum { TEXT_RESERVE = 4096 };

static puna_cache *create_cache(const puna_engine *engine) {
    const puna_graph *graph = &engine->model->network->graph;
    puna_cache_options options = {.n_groups = graph->n_groups,
                                  .context = engine->layout.limits.context,
                                  .checkpoints = engine->layout.checkpoints,
                                  .ram_is_near = !puna_layout_uses(&engine->layout, PUNA_SIDE_GPU),
                                  .copy_page = puna_executor_copy_page,
                                  .user = engine->executor};
    for (int g = 0; g < graph->n_groups; g++) {
        options.pages[g] = engine->layout.limits.pages[g];
        options.ram_pages[g] = engine->layout.ram_pages[g];
        options.window[g] = graph->groups[g].window;
        options.recurrent[g] = graph->groups[g].state_floats > 0;
    }
    return puna_cache_create(&options);
}

static void settle_weights(const puna_engine *engine) {
    if (engine->layout.fit.keep_mapped) return; /* locking would read in more than RAM holds */
    const puna_catalog *catalog = &engine->model->network->source->catalog;
    for (size_t i = 0; engine->layout.load_mode == PUNA_LOAD_UNCACHED && i < catalog->n_files; i++)
        puna_file_uncache(catalog->files[i]);
    puna_error why;
    if (engine->layout.load_mode == PUNA_LOAD_LOCKED && puna_lock_memory(&why) != PUNA_OK)
        puna_log(&engine->model->reporter, PUNA_LOG_WARNING, "%s", why.message);
}

static puna_status start(puna_engine *engine, puna_error *err) {
    const puna_model *model = engine->model;
    const puna_limits *limits = &engine->layout.limits;
    puna_layout_report(&engine->layout, model->network, &model->reporter);
    if (engine->layout.ram_bytes)
        puna_log(&model->reporter, PUNA_LOG_INFO, "evicted cache may take up to %s of RAM; --cache-ram limits it",
                 puna_size(engine->layout.ram_bytes).text);
    PUNA_TRY(puna_executor_create(&engine->layout, &model->reporter, &engine->executor, err));

    engine->cache = create_cache(engine);
    engine->lock = puna_mutex_create();
    const puna_pooling *pooling = &model->network->pooling;
    const size_t row = pooling->size ? (size_t)pooling->width : model->network->vocab_size;
    const size_t spare_rows = pooling->size ? PUNA_CEIL_DIV(puna_embedding_spare(pooling), row) : 1;
    engine->logits = puna_malloc((size_t)limits->outputs + spare_rows, row * sizeof *engine->logits);
    /* Logits for each output; progress and a token for each run. */
    engine->notices = puna_malloc((size_t)limits->outputs + 2 * (size_t)limits->runs, sizeof *engine->notices);
    const bool ok = engine->cache && engine->lock && engine->logits && engine->notices &&
                    puna_scheduler_init(&engine->scheduler, engine->cache, limits) &&
                    PUNA_RESERVE(engine->text.data, engine->text.capacity, TEXT_RESERVE);
    if (!ok) return puna_fail_memory(err);
    engine->text.data[0] = '\0';
    PUNA_TRY(puna_encoders_init(&engine->encoders, &engine->layout, &model->reporter, &engine->scheduler, err));
    engine->scheduler.shared_tokens = engine->layout.shared_tokens;
    if (!model->network->is_causal) engine->scheduler.packed_tokens = engine->layout.fit.chunk_tokens;
    engine->scheduler.store = engine->store;
    engine->scheduler.policy = engine->layout.policy;
    puna_speculation_init(&engine->speculation, &engine->layout);
    if (!puna_draft_model_follow(engine->speculation.model, limits)) return puna_fail_memory(err);
    if (engine->store) PUNA_TRY(puna_store_attach(engine->store, engine->cache, err));
    settle_weights(engine);
    return PUNA_OK;
}

static bool needs_draft_model(const puna_model *model, const puna_placement_options *placement) {
    return placement && puna_drafts_with_weights(&placement->speculation) && !puna_network_embeds(model->network);
}

/* The draft model comes first, so that the main one is fitted to the memory that is left. */
static puna_status lay_out(puna_engine *engine, const puna_machine *machine, const puna_engine_options *options,
                           const puna_placement_options *placement, puna_error *err) {
    if (!needs_draft_model(engine->model, placement))
        return puna_layout_make(engine->model, options, placement, machine, &engine->layout, err);
    puna_placement_options beside = *placement;
    PUNA_TRY(puna_draft_model_create(machine, engine->model, options, placement, &engine->speculation.model,
                                     &beside.claimed, err));
    return puna_layout_make(engine->model, options, &beside, machine, &engine->layout, err);
}

puna_status puna_layout_foresee(const puna_model *model, const puna_engine_options *options,
                                const puna_placement_options *placement, const puna_machine *machine,
                                const puna_reporter *reporter, puna_layout *layout, puna_error *err) {
    if (!needs_draft_model(model, placement)) return puna_layout_make(model, options, placement, machine, layout, err);
    *layout = (puna_layout){0};
    puna_placement_options beside = *placement;
    PUNA_TRY(puna_draft_model_plan(machine, model, options, placement, reporter, &beside.claimed, err));
    return puna_layout_make(model, options, &beside, machine, layout, err);
}

/* Sets `*failed_gpu` if a GPU would not take the model. */
static puna_status create(const puna_machine *machine, const puna_model *model, const puna_engine_options *options,
                          const puna_placement_options *placement, puna_engine **out, puna_device *failed_gpu,
                          puna_error *err) {
    *out = NULL;
    puna_engine *engine = puna_calloc(1, sizeof *engine);
    if (!engine) return puna_fail_memory(err);
    engine->model = model;
    puna_status status = lay_out(engine, machine, options, placement, err);
    if (status == PUNA_OK && placement) status = puna_engine_open_store(engine, &placement->tiers, err);
    if (status == PUNA_OK) {
        status = start(engine, err);
        if ((status == PUNA_ERR_DEVICE || status == PUNA_ERR_MEMORY) && !engine->executor && !engine->layout.split)
            *failed_gpu = *puna_layout_device(&engine->layout);
    }
    if (status == PUNA_OK)
        *out = engine;
    else
        puna_engine_free(engine);
    return status;
}

puna_status puna_engine_create_on(const puna_machine *machine, const puna_model *model,
                                  const puna_engine_options *options, const puna_placement_options *placement,
                                  puna_engine **out, puna_error *err) {
    puna_device failed = {0};
    puna_error why = {0};
    const puna_status status = create(machine, model, options, placement, out, &failed, &why);
    if (status == PUNA_OK) return status;
    puna_engine_options settings = PUNA_ENGINE_OPTIONS_INIT;
    /* Whoever names a device wants that one or none. */
    if (!failed.is_gpu || puna_options_read(&settings, options, "puna_engine_options", NULL) != PUNA_OK ||
        settings.device)
        return puna_fail(err, status, "%s", why.message);
    puna_log(&model->reporter, PUNA_LOG_WARNING, "running on the CPU, since %s failed: %s", failed.name, why.message);
    settings.device = "none";
    return create(machine, model, &settings, placement, out, &failed, err);
}

puna_status puna_engine_create_placed(const puna_model *model, const puna_engine_options *options,
                                      const puna_placement_options *placement, puna_engine **out, puna_error *err) {
    return puna_engine_create_on(NULL, model, options, placement, out, err);
}

puna_status puna_engine_create(const puna_model *model, const puna_engine_options *options, puna_engine **out,
                               puna_error *err) {
    return puna_engine_create_on(NULL, model, options, NULL, out, err);
}

void puna_engine_free(puna_engine *engine) {
    if (!engine) return;
    puna_engine_close_store(engine);
    puna_executor_free(engine->executor); /* waits for a step that may still be reading the requests */
    for (puna_request *request = engine->oldest, *later; request; request = later) {
        later = request->later;
        puna_request_free(request);
    }
    puna_request_free(engine->spent);
    puna_draft_model_free(engine->speculation.model);
    puna_encoders_free(&engine->encoders);
    puna_token_index_free(engine->token_index);
    puna_scheduler_free(&engine->scheduler);
    puna_cache_free(engine->cache);
    puna_layout_free(&engine->layout);
    puna_mutex_free(engine->lock);
    puna_free(engine->logits);
    puna_free(engine->notices);
    puna_buf_free(&engine->text);
    puna_free(engine);
}

puna_status puna_engine_describe_flags(const puna_model *model, const puna_engine_options *options,
                                       const puna_placement_options *placement, puna_buf *out, puna_error *err) {
    puna_layout layout;
    const puna_status status = puna_layout_foresee(model, options, placement, NULL, NULL, &layout, err);
    const puna_fit *fit = &layout.fit;
    if (status == PUNA_OK) {
        puna_buf_printf(out, "-c %d -ngl %d", fit->context, fit->gpu_layers);
        if (fit->cpu_expert_layers > 0) puna_buf_printf(out, " -ncmoe %d", fit->cpu_expert_layers);
        if (fit->chunk_tokens < layout.wish.chunk_tokens) puna_buf_printf(out, " -ub %d", fit->chunk_tokens);
        puna_buf_add_text(out, "\n");
    }
    puna_layout_free(&layout);
    return out->failed ? puna_fail_memory(err) : status;
}

const puna_engine_record *puna_engine_history(const puna_engine *engine) { return &engine->record; }

bool puna_engine_has_event(const puna_engine *engine) {
    return engine->next_notice < engine->n_notices || engine->first_ended || engine->is_verifying;
}

bool puna_engine_speculates(const puna_engine *engine) { return puna_speculation_is_on(&engine->speculation); }

const puna_engine_options *puna_engine_settings(const puna_engine *engine) { return &engine->layout.settings; }

const puna_device *puna_engine_device(const puna_engine *engine) { return puna_layout_device(&engine->layout); }

/* Keeps `made` unless another thread came first, and returns the index in use. */
static const puna_token_index *share_token_index(puna_engine *engine, puna_token_index *made) {
    puna_mutex_lock(engine->lock);
    if (!engine->token_index) engine->token_index = made;
    const puna_token_index *index = engine->token_index;
    puna_mutex_unlock(engine->lock);
    if (made != index) puna_token_index_free(made);
    return index;
}

static puna_status constrain(puna_engine *engine, puna_request *request, const puna_grammar *grammar, puna_error *err) {
    if (!grammar && !request->options.grammar && !request->options.json_schema) return PUNA_OK;
    puna_token_index *made = NULL;
    /* It takes many steps' time, so it is made outside the lock. */
    if (!share_token_index(engine, NULL)) PUNA_TRY(puna_token_index_create(engine->model->tokenizer, &made, err));
    return puna_request_constrain(request, engine->model, grammar, share_token_index(engine, made), err);
}

puna_status puna_submit_with(puna_engine *engine, const puna_prompt *prompt, const puna_request_options *options,
                             puna_request_extras extras, puna_request_id *id, puna_error *err) {
    puna_request *request;
    PUNA_TRY(puna_request_create(engine->model, prompt, options, extras.sampling, engine->layout.limits.context,
                                 &request, err));
    if (request->options.logits == PUNA_LOGITS_ALL)
        request->task.first_output = PUNA_MIN(extras.first_logits, request->prompt_tokens - 1);
    puna_status status = puna_encoders_accept(&engine->encoders, engine->model, prompt, &request->task, err);
    if (status == PUNA_OK) status = constrain(engine, request, extras.grammar, err);
    if (status == PUNA_OK && !puna_speculation_prepare(&engine->speculation, request)) status = puna_fail_memory(err);
    if (status != PUNA_OK) {
        puna_request_free(request);
        return status;
    }
    puna_mutex_lock(engine->lock);
    request->id = ++engine->last_id;
    if (id) *id = request->id;
    request->earlier = engine->newest;
    *(engine->newest ? &engine->newest->later : &engine->oldest) = request;
    engine->newest = request;
    engine->has_news = true;
    puna_mutex_unlock(engine->lock);
    return PUNA_OK;
}

puna_status puna_submit(puna_engine *engine, const puna_prompt *prompt, const puna_request_options *options,
                        puna_request_id *id, puna_error *err) {
    return puna_submit_with(engine, prompt, options, (puna_request_extras){0}, id, err);
}

void puna_cancel(puna_engine *engine, puna_request_id id) {
    puna_mutex_lock(engine->lock);
    puna_request *request = engine->oldest;
    while (request && request->id != id) request = request->later;
    if (request) request->cancel_asked = engine->has_news = true;
    puna_mutex_unlock(engine->lock);
}

static const puna_event *with_text(puna_engine *engine) {
    engine->event.text = engine->text.data;
    engine->event.text_length = engine->text.length;
    return &engine->event;
}

static const puna_event *hand_out_notice(puna_engine *engine) {
    const puna_notice *notice = &engine->notices[engine->next_notice++];
    puna_request *request = notice->request;
    engine->record.event_drafts = request->drafts;
    engine->event = (puna_event){.kind = notice->kind,
                                 .request = request->id,
                                 .user = request->options.user,
                                 .position = notice->position,
                                 .logits = notice->logits};
    if (notice->kind == PUNA_EVENT_PROGRESS) {
        const int64_t until = request->prompt_done_ns ? request->prompt_done_ns : puna_now_ns();
        engine->event.prompt_tokens = request->prompt_tokens;
        engine->event.cached_tokens = request->cached_tokens;
        engine->event.prompt_seconds = (double)(until - request->started_ns) * 1e-9;
    }
    if (notice->kind == PUNA_EVENT_TOKEN) {
        const puna_token token = engine->event.token = request->task.tokens[notice->position];
        engine->event.logprob = request->logprobs.chosen;
        engine->event.top_logprobs = request->logprobs.top;
        engine->event.n_top_logprobs = (size_t)request->logprobs.count;
        if (!puna_model_is_stop(engine->model, token))
            puna_detokenize(engine->model->tokenizer, &request->detokenizer, token, &engine->text);
    }
    return with_text(engine);
}

static const puna_event *hand_out_end(puna_engine *engine) {
    puna_request *request = engine->spent = engine->first_ended;
    engine->first_ended = request->next_ended;
    puna_mutex_lock(engine->lock);
    *(request->earlier ? &request->earlier->later : &engine->oldest) = request->later;
    *(request->later ? &request->later->earlier : &engine->newest) = request->earlier;
    puna_mutex_unlock(engine->lock);

    engine->event = puna_request_summary(request);
    engine->record.event_drafts = request->drafts;
    puna_detokenize_end(&request->detokenizer, &engine->text);
    return with_text(engine);
}

const puna_event *puna_next_event(puna_engine *engine) {
    puna_request_free(engine->spent);
    engine->spent = NULL;
    engine->text.failed = false;
    puna_buf_truncate(&engine->text, 0);
    for (;;) {
        if (engine->next_notice < engine->n_notices) return hand_out_notice(engine);
        if (engine->first_ended) return hand_out_end(engine);
        if (engine->in_flight || engine->is_verifying) {
            (engine->in_flight ? puna_step_finish : puna_step_verify)(engine);
            /* A GPU gets its next step first, and computes it while the events are handed out. */
            if (!engine->is_verifying && puna_executor_is_asynchronous(engine->executor)) puna_step_launch(engine);
        } else {
            puna_step_launch(engine);
            if (engine->in_flight || engine->first_ended || puna_step_report_encoding(engine)) continue;
            if (!engine->scheduler.waiting.first || !puna_store_is_busy(engine->store)) return NULL;
            puna_store_work(engine->store, true);
        }
    }
}
