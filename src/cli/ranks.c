#include "cli/ranks.h"

#include <stdlib.h>

#include "base/terminal.h"
#include "cli/load.h"
#include "cli/options.h"
#include "cli/routing.h"
#include "split/ranks.h"

enum { DEFAULT_TIMEOUT_SECONDS = 10, GRACE_SECONDS = 1 };

enum {
    SPLITTING_COMMANDS = PUNA_CMD_RUN | PUNA_CMD_SERVE | PUNA_CMD_BENCH | PUNA_CMD_BATCHED_BENCH | PUNA_CMD_EMBED |
                         PUNA_CMD_PERPLEXITY | PUNA_CMD_FIT,
    COMMANDS_WITH_MEDIA = PUNA_CMD_RUN | PUNA_CMD_SERVE | PUNA_CMD_FIT
};

typedef struct {
    puna_ranks job;
    puna_console *console;
} rank;

static puna_split_mode mode_named(const char *name) {
    if (!name) return PUNA_SPLIT_UNSET;
    if (puna_str_is_nocase(puna_str_of(name), "none")) return PUNA_SPLIT_NONE;
    return puna_str_is_nocase(puna_str_of(name), "layer") ? PUNA_SPLIT_LAYER : PUNA_SPLIT_TENSOR;
}

puna_split_options puna_split_options_of(const puna_args *args) {
    const puna_split_mode mode = mode_named(args->split.mode);
    return (puna_split_options){.mode = mode,
                                .proportions = args->split.proportions,
                                .has_main = args->split.main.given,
                                .main = args->split.main.value,
                                .job = mode == PUNA_SPLIT_NONE ? NULL : args->split.job};
}

/* The first rank's requests have failed by now, and their errors get time to reach the clients. The others speak only
 * if it is not there to end the job. */
static void end_job(void *user, const puna_error *why) {
    const rank *r = user;
    if (puna_ranks_announced_rank() > 0) puna_sleep_seconds(2 * GRACE_SECONDS + 1);
    fprintf(stderr, "error: the job ends, since %s\n", why->message);
    if (puna_ranks_announced_rank() == 0) puna_sleep_seconds(GRACE_SECONDS);
    puna_ranks_abort(&r->job);
    _Exit(EXIT_FAILURE);
}

/* What holds for all the values that `bench` gives its flags in turn. */
typedef struct {
    puna_args first; /* a job has only one model */
    int most_threads;
    bool splits;
} survey;

static puna_status survey_args(const puna_args *args, survey *s, puna_error *err) {
    *s = (survey){*args, PUNA_MAX(PUNA_MAX(args->threads.value, args->batch_threads.value), 0), false};
    for (size_t i = args->bench.n_sweep; i-- > 0;) {
        PUNA_TRY(puna_args_set(&s->first, args->bench.sweep[i].option, args->bench.sweep[i].text, err));
        s->most_threads = PUNA_MAX(s->most_threads, s->first.threads.value);
        s->splits |= mode_named(s->first.split.mode) > PUNA_SPLIT_NONE;
    }
    s->splits |= mode_named(s->first.split.mode) != PUNA_SPLIT_NONE;
    return PUNA_OK;
}

/* Only the first rank runs encoders, but a model that has them is built to take their results. */
static puna_status follow(const rank *r, const puna_command *command, const puna_args *args, puna_error *err) {
    r->console->verbosity = args->verbose ? r->console->verbosity : 0;
    puna_model *model;
    puna_error why;
    (command->bit & COMMANDS_WITH_MEDIA ? puna_load_model_with_encoders : puna_load_model)(args, &model, NULL, &why);
    const puna_status status = puna_ranks_follow(&r->job, model ? model->network : NULL, &why, err);
    puna_model_free(model);
    return status;
}

puna_status puna_run_command(const puna_command *command, const puna_args *args, puna_error *err) {
    if (!(command->bit & SPLITTING_COMMANDS) || puna_ranks_announced_size() < 2) return command->main(args, err);
    survey s;
    PUNA_TRY(survey_args(args, &s, err));
    if (!s.splits) return command->main(args, err);
    if (command->bit == PUNA_CMD_SERVE && puna_routing_is_wanted(args))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                         "a job of several ranks serves one model, which never sleeps; name it with -m or -hf");

    rank r = {.console = args->console};
    const int timeout = args->split.timeout.given ? args->split.timeout.value : DEFAULT_TIMEOUT_SECONDS;
    puna_status status = puna_ranks_join(&(puna_ranks_options){timeout, end_job, &r}, s.most_threads, &r.job, err);
    if (status != PUNA_OK) return status;
    puna_args leading = *args;
    leading.split.job = &r.job;
    status = r.job.link->rank == 0 ? command->main(&leading, err) : follow(&r, command, &s.first, err);
    fflush(stdout);
    puna_ranks_leave(&r.job);
    return status;
}
