/* split_logits MODE DEVICES SHARES QUANT CHUNK_TOKENS MODEL...
 * For each model, writes a 64-bit count and then that many floats: the logits, or the embeddings, of fixed requests
 * that are batched, share a prefix and go on token by token. SHARES and QUANT may be "-". Works under mpirun too. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/state.h"
#include "split/orders.h"
#include "split/ranks.h"

enum { LONG = 84, SHORT = 50, SINGLE_STEPS = 3, FIRST_MODEL_ARGUMENT = 6 };

typedef struct {
    puna_model *model;
    puna_engine *engine;
    puna_buf floats[2]; /* by the request's number */
} trial;

static void print_line(void *user, puna_log_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s: %s\n", level == PUNA_LOG_WARNING ? "warning" : "info", line);
}

static puna_status submit(trial *t, int number, int count, puna_logits_mode logits, puna_error *err) {
    puna_token tokens[LONG + SINGLE_STEPS];
    for (int i = 0; i < count; i++) tokens[i] = 3 + (i * i * 7 + i * 31 + number * 101) % 250;
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.max_tokens = 1;
    options.logits = puna_network_embeds(t->model->network) ? PUNA_LOGITS_NONE : logits;
    options.user = &t->floats[number];
    puna_prompt *prompt;
    PUNA_TRY(puna_prompt_from_tokens(t->model, tokens, (size_t)count, &prompt, err));
    const puna_status status = puna_submit(t->engine, prompt, &options, NULL, err);
    puna_prompt_free(prompt);
    return status;
}

static puna_status drain(trial *t, int32_t least_cached, puna_error *err) {
    for (const puna_event *event; (event = puna_next_event(t->engine));) {
        if (event->kind == PUNA_EVENT_LOGITS)
            puna_buf_add(event->user, event->logits, puna_model_vocab_size(t->model) * sizeof(float));
        if (event->kind != PUNA_EVENT_END) continue;
        if (event->error) return puna_fail(err, event->error->status, "%s", event->error->message);
        if (event->embedding) puna_buf_add(event->user, event->embedding, event->embedding_length * sizeof(float));
        if (event->cached_tokens < least_cached)
            return puna_fail(err, PUNA_ERR_LIMIT, "only %d tokens were reused", event->cached_tokens);
    }
    return PUNA_OK;
}

static puna_status ask(trial *t, puna_error *err) {
    /* A GPU would rather compute so few tokens again than keep a state for them. */
    const bool reuses =
        !puna_layout_uses(&t->engine->layout, PUNA_SIDE_GPU) || !puna_cache_is_recurrent(t->engine->cache);
    PUNA_TRY(submit(t, 1, SHORT, PUNA_LOGITS_GENERATED, err));
    PUNA_TRY(submit(t, 0, LONG, PUNA_LOGITS_GENERATED, err));
    PUNA_TRY(drain(t, 0, err));
    for (int more = 1; more <= SINGLE_STEPS && !puna_network_embeds(t->model->network); more++) {
        PUNA_TRY(submit(t, 0, LONG + more, PUNA_LOGITS_GENERATED, err));
        PUNA_TRY(drain(t, reuses ? SHORT : 0, err));
    }
    PUNA_TRY(submit(t, 1, SHORT, PUNA_LOGITS_ALL, err));
    PUNA_TRY(drain(t, 0, err));
    const uint64_t count = (t->floats[0].length + t->floats[1].length) / sizeof(float);
    fwrite(&count, sizeof count, 1, stdout);
    for (int i = 0; i < 2; i++) fwrite(t->floats[i].data, 1, t->floats[i].length, stdout);
    return PUNA_OK;
}

static const char *optional(const char *argument) { return strcmp(argument, "-") != 0 ? argument : NULL; }

static puna_status lead(trial *t, char **argv, puna_ranks *ranks, puna_error *err) {
    puna_engine_options options = PUNA_ENGINE_OPTIONS_INIT;
    options.device = argv[2];
    options.threads = 1;
    options.context = PUNA_MIN(256, t->model->network->trained_context);
    options.max_sequences = 2;
    options.chunk_tokens = atoi(argv[5]);
    options.cache_type_k = options.cache_type_v = optional(argv[4]) && strcmp(argv[4], "f32") == 0 ? "f32" : NULL;
    const puna_split_mode mode = argv[1][0] == 'l'   ? PUNA_SPLIT_LAYER
                                 : argv[1][0] == 't' ? PUNA_SPLIT_TENSOR
                                                     : PUNA_SPLIT_NONE;
    const puna_placement_options placement = {
        .split = {
            .mode = mode, .proportions = optional(argv[3]), .job = ranks, .splits_alone = mode != PUNA_SPLIT_NONE}};
    PUNA_TRY(puna_engine_create_placed(t->model, &options, &placement, &t->engine, err));
    return ask(t, err);
}

static puna_status try_model(const char *path, char **argv, puna_ranks *ranks, puna_error *err) {
    const bool follows = ranks && ranks->link->rank > 0;
    puna_model_options options = PUNA_MODEL_OPTIONS_INIT;
    options.quant = optional(argv[4]);
    options.reporter.log = follows ? NULL : print_line;
    trial t = {0};
    PUNA_TRY(puna_model_load(path, &options, &t.model, err));
    const puna_status status =
        follows ? puna_ranks_follow(ranks, t.model->network, NULL, err) : lead(&t, argv, ranks, err);
    puna_engine_free(t.engine);
    puna_model_free(t.model);
    for (int i = 0; i < 2; i++) puna_buf_free(&t.floats[i]);
    return status;
}

static void give_up(void *user, const puna_error *why) {
    (void)user;
    fprintf(stderr, "%s\n", why->message);
    _Exit(1);
}

int main(int argc, char **argv) {
    puna_error err;
    puna_ranks ranks = {0};
    const puna_ranks_options options = {.timeout_seconds = 60, .on_failure = give_up};
    puna_status status = puna_ranks_announced_size() ? puna_ranks_join(&options, 1, &ranks, &err) : PUNA_OK;
    for (int i = FIRST_MODEL_ARGUMENT; i < argc && status == PUNA_OK; i++) {
        if (ranks.link && ranks.link->rank == 0 && i > FIRST_MODEL_ARGUMENT) puna_dismiss_followers(ranks.link);
        status = try_model(argv[i], argv, ranks.link ? &ranks : NULL, &err);
        if (status != PUNA_OK) give_up(NULL, &err);
    }
    if (status != PUNA_OK) give_up(NULL, &err);
    puna_ranks_leave(&ranks);
    return 0;
}
