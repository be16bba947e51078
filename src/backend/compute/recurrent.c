/* The recurrent mixers. */
#include "backend/compute/program.h"

enum { THREADS = 128 };

_Static_assert(CONV_TOKENS >= PUNA_MAX_TAPS - 1, "only a run's first block may need the state");

static state_args state_of(const puna_task *task) {
    const puna_compute *gpu = task->gpu;
    const puna_cache_layer layer = *puna_op_cache_layer(task->op);
    return (state_args){.pages = gpu->layers[layer.group][layer.layer],
                        .runs = gpu->batch.address + gpu->packed.runs,
                        .page_tables = gpu->batch.address + gpu->packed.page_tables,
                        .cache_group = layer.group,
                        .floats = (int)gpu->plan->graph->groups[layer.group].state_floats};
}

void puna_launch_conv(const puna_task *task) {
    const puna_conv_op *op = &task->op->conv;
    const conv_args args = {.state = state_of(task),
                            .x = puna_floats_on(task->x, op->first),
                            .weights = puna_copy_of(task, op->weights),
                            .bias = puna_copy_of(task, op->bias),
                            .y = task->y,
                            .x_stride = task->x_width,
                            .width = task->y_width,
                            .act = (int)op->act};
    const int32_t runs = task->gpu->packed.shape.runs, longest = task->rows - runs + 1;
    PUNA_LAUNCH(task, (&(puna_variant){"conv", THREADS, .sizes = {op->taps}}), false, &args, runs,
                PUNA_CEIL_DIV(args.width, THREADS), PUNA_CEIL_DIV(longest, CONV_TOKENS));
}

void puna_launch_compress(const puna_task *task) {
    const puna_compress_op *op = &task->op->compress;
    const compress_args args = {state_of(task), task->x,       puna_copy_of(task, op->bias),
                                task->y,        task->y_width, op->stride};
    PUNA_LAUNCH(task, (&(puna_variant){"compress", THREADS, .sizes = {op->overlap ? 2 : 1}}), false, &args,
                task->gpu->packed.shape.runs, PUNA_CEIL_DIV(args.size, THREADS));
}

static void launch_recurrent(const puna_task *task, recurrent_args args, int32_t key_size, bool decays_by_element) {
    args.state = state_of(task);
    args.x = task->x, args.x_stride = task->x_width;
    args.gates = task->second, args.gates_stride = task->second_width;
    args.y = task->y;
    const puna_variant variant = {"recurrent", THREADS,
                                  .sizes = {key_size, task->op->kind == PUNA_OP_DELTA, decays_by_element}};
    PUNA_LAUNCH(task, &variant, false, &args, task->gpu->packed.shape.runs, args.heads,
                PUNA_CEIL_DIV(args.value_size, STATE_COLUMNS));
}

void puna_launch_scan(const puna_task *task) {
    const puna_scan_op *op = &task->op->scan;
    const recurrent_args args = {.decay_bias = puna_copy_of(task, op->step_bias),
                                 .rates = puna_copy_of(task, op->rates),
                                 .skip = puna_copy_of(task, op->skip),
                                 .heads = op->heads,
                                 .key_heads = op->groups,
                                 .value_size = op->head_size,
                                 .decay_first = op->step_first,
                                 .least = op->least_step};
    launch_recurrent(task, args, op->state_size, false);
}

void puna_launch_delta(const puna_task *task) {
    const puna_delta_op *op = &task->op->delta;
    const recurrent_args args = {.decay_bias = puna_copy_of(task, op->decay_bias),
                                 .rates = puna_copy_of(task, op->rates),
                                 .heads = op->heads,
                                 .key_heads = op->key_heads,
                                 .value_size = op->value_size,
                                 .keys_cycle = op->keys_cycle,
                                 .decay_first = op->decay_first,
                                 .beta_first = op->beta_first,
                                 .least = op->eps};
    launch_recurrent(task, args, op->key_size, op->decay_by_element);
}
