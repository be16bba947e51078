/* The `for` statement and its `loop` variable. */
#include "jinja/run.h"

struct j_loop {
    const j_stmt *statement;
    j_scope *scope; /* around the loop */
    j_list source;
    /* A loop's condition may read what its body changes, so items are tested only as they are needed. */
    size_t tested, n_accepted;
    size_t *accepted; /* positions in `source`; NULL if there is no condition */
    size_t index, depth;
    j_value last_changed;
};

static bool accepts(j_vm *vm, const j_loop *loop, j_value item) {
    const j_block *mark = vm->newest;
    j_scope *previous = puna_j_open_scope(vm, loop->scope);
    puna_j_assign(vm, loop->statement->target, item);
    const bool accepted = puna_j_truth(puna_j_evaluate(vm, loop->statement->condition));
    vm->scope = previous;
    puna_j_rewind(vm, mark);
    return accepted;
}

static bool has_item(j_vm *vm, j_loop *loop, size_t index) {
    while (loop->n_accepted <= index && loop->tested < loop->source.count) {
        const size_t position = loop->tested++;
        if (accepts(vm, loop, loop->source.items[position])) loop->accepted[loop->n_accepted++] = position;
    }
    return index < loop->n_accepted;
}

static j_value item_at(j_vm *vm, j_loop *loop, size_t index) {
    if (!has_item(vm, loop, index)) return (j_value){.kind = J_ABSENT};
    return loop->source.items[loop->accepted ? loop->accepted[index] : index];
}

static size_t length(j_vm *vm, j_loop *loop) {
    has_item(vm, loop, SIZE_MAX);
    return loop->n_accepted;
}

static void run_turn(j_vm *vm, j_loop *loop, j_value item) {
    const size_t start = vm->out.used;
    const j_block *mark = vm->newest;
    j_scope *previous = puna_j_open_scope(vm, loop->scope);
    puna_j_assign(vm, loop->statement->target, item);
    puna_j_bind(vm, J_SYMBOL_LOOP, (j_value){.kind = J_LOOP, .loop = loop});
    puna_j_execute(vm, loop->statement->body);
    vm->scope = previous;
    puna_j_rewind(vm, mark);
    if (item.kind == J_DICT && item.dict->is_section && vm->out.used > start) {
        vm->out.origins[start] |= PUNA_JINJA_SECTION_FIRST;
        vm->out.origins[vm->out.used - 1] |= PUNA_JINJA_SECTION_LAST;
    }
}

static void run(j_vm *vm, const j_stmt *statement, j_scope *scope, j_value items, size_t depth) {
    j_loop *loop = J_NEW(vm, j_loop, .statement = statement, .scope = scope, .depth = depth);
    /* Python refuses none, but templates that expect `tools` loop over it when there are no tools. */
    if (items.kind != J_NONE) loop->source = puna_j_iterate(vm, items);
    if (statement->condition) {
        loop->accepted = puna_j_alloc(vm, loop->source.count, sizeof *loop->accepted);
    } else {
        loop->tested = loop->n_accepted = loop->source.count;
    }

    bool finished_a_turn = false; /* Jinja runs `else` unless a turn reached the end of the body */
    for (size_t i = 0; has_item(vm, loop, i); i++) {
        loop->index = i;
        run_turn(vm, loop, item_at(vm, loop, i));
        const j_flow flow = vm->flow;
        vm->flow = J_FLOW_NEXT;
        if (flow == J_FLOW_BREAK) break;
        finished_a_turn = finished_a_turn || flow == J_FLOW_NEXT;
    }
    if (finished_a_turn || !statement->otherwise) return;
    j_scope *previous = vm->scope;
    vm->scope = scope;
    puna_j_execute_block(vm, statement->otherwise);
    vm->scope = previous;
}

void puna_j_execute_for(j_vm *vm, const j_stmt *statement) {
    const j_block *mark = vm->newest;
    const j_value items = puna_j_evaluate(vm, statement->value);
    vm->at = statement->at;
    run(vm, statement, vm->scope, items, 0);
    puna_j_rewind(vm, mark);
}

j_value puna_j_call_loop(j_vm *vm, const j_loop *loop, const j_args *args) {
    if (!loop->statement->recursive) puna_j_fail(vm, "only a loop marked 'recursive' can be called");
    if (args->values.count != 1 || args->named.count > 0) puna_j_fail(vm, "'loop' takes one argument");
    const size_t start = vm->out.used;
    run(vm, loop->statement, loop->scope, args->values.items[0], loop->depth + 1);
    return j_markup(puna_j_take(vm, start), vm->escapes);
}

j_value puna_j_loop_attribute(j_vm *vm, j_loop *loop, puna_str name) {
    const size_t index = loop->index;
    j_spend(vm, 3);
    if (puna_str_is(name, "index0")) return j_size(index);
    if (puna_str_is(name, "index")) return j_size(index + 1);
    if (puna_str_is(name, "first")) return j_bool(index == 0);
    if (puna_str_is(name, "last")) return j_bool(!has_item(vm, loop, index + 1));
    if (puna_str_is(name, "previtem") && index > 0) return item_at(vm, loop, index - 1);
    if (puna_str_is(name, "nextitem")) return item_at(vm, loop, index + 1);
    if (puna_str_is(name, "length")) return j_size(length(vm, loop));
    if (puna_str_is(name, "revindex")) return j_size(length(vm, loop) - index);
    if (puna_str_is(name, "revindex0")) return j_size(length(vm, loop) - index - 1);
    if (puna_str_is(name, "depth0")) return j_size(loop->depth);
    if (puna_str_is(name, "depth")) return j_size(loop->depth + 1);
    return (j_value){.kind = J_ABSENT};
}

static j_value cycle(j_vm *vm, const j_call *call) {
    const j_list choices = call->rest.values;
    if (choices.count == 0) puna_j_fail(vm, "'cycle' needs at least one value");
    return choices.items[call->self.loop->index % choices.count];
}

static j_value changed(j_vm *vm, const j_call *call) {
    const j_value now = puna_j_list_of(vm, J_TUPLE, call->rest.values);
    if (puna_j_equal(vm, now, call->self.loop->last_changed)) return j_bool(false);
    call->self.loop->last_changed = now;
    j_keep(vm);
    return j_bool(true);
}

const j_builtin puna_j_loop_methods[] = {
    {"cycle", cycle, "*", 0},
    {"changed", changed, "*", 0},
    {0},
};
