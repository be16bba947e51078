/* Runs batches over the devices of a layout, carrying values between them. Only creation allocates. */
#pragma once

#include "engine/layout.h"

typedef struct puna_executor puna_executor;

/* Loads the weights. The layout must outlive the executor. */
puna_status puna_executor_create(const puna_layout *layout, const puna_reporter *reporter, puna_executor **out,
                                 puna_error *err);
void puna_executor_free(puna_executor *executor);

/* Is shown each op before it runs, and may read its inputs from the program. Ops then run one by one, unfused. */
typedef struct {
    void (*see)(void *user, const puna_op *op, const puna_batch *batch, const puna_backend *backend,
                puna_program *program);
    void *user;
} puna_watcher;

void puna_executor_watch(puna_executor *executor, puna_watcher watcher);

/* Whether `launch` returns before the work is done. */
bool puna_executor_is_asynchronous(const puna_executor *executor);

/* As puna_cache_options wants it. A failure fails the next step. */
void puna_executor_copy_page(void *executor, int group, int32_t from, int32_t to);

/* Between steps, copies a page of either tier from or to its canonical form. False if that, or anything since the last
 * step, has failed. */
bool puna_executor_move_page(puna_executor *executor, int group, int32_t page, uint8_t *bytes, bool is_inward);

/* Every launch is followed by a `finish`, which reports any failure. The batch stays unchanged until then. */
void puna_executor_launch(puna_executor *executor, const puna_batch *batch);
/* `*picked` has an entry per output. It and the logits last until the next launch. */
puna_status puna_executor_finish(puna_executor *executor, const puna_candidates **picked, puna_error *err);
/* All rows of the graph's hidden state, in the last step. */
puna_status puna_executor_read_hidden(puna_executor *executor, int32_t count, float *rows, puna_error *err);
/* The back end's own row if the host can reach it, and otherwise a copy in `spare`. */
puna_status puna_executor_view_logits(puna_executor *executor, int32_t output, float *spare, float **row,
                                      puna_error *err);
/* Hidden states, where the graph has no logits. */
puna_status puna_executor_read_logits(puna_executor *executor, int32_t first_output, int32_t count, float *rows,
                                      puna_error *err);
