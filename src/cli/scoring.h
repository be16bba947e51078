/* What `perplexity` and `imatrix` share: a model that is run over the chunks of a text. */
#pragma once

#include "cli/args.h"
#include "convert/scorer.h"

/* A zeroed one is closed. It must not move once it is open. */
typedef struct {
    puna_model *model;
    puna_scorer scorer;
} puna_scoring_run;

/* Each step needs those before it. Close the run even after a failure. */
puna_status puna_scoring_load(const puna_args *args, puna_scoring_run *run, puna_error *err);
/* Release `out->tokens` with puna_free, even after a failure. */
puna_status puna_scoring_read_text(const puna_args *args, const puna_model *model, puna_corpus *out, puna_error *err);
puna_status puna_scoring_start(const puna_args *args, const puna_corpus *corpus, puna_scoring_run *run,
                               puna_error *err);
void puna_scoring_close(puna_scoring_run *run);

/* Fails if `path` is the text or a file of the model, or cannot be written. */
puna_status puna_scoring_check_output(const puna_args *args, const puna_model *model, const char *path,
                                      puna_error *err);
