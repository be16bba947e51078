/* Global functions: Jinja's, and the two that transformers adds. */
#include <string.h>

#include "base/calendar.h"
#include "jinja/builtin.h"
#include "jinja/print.h"

static j_value range(j_vm *vm, const j_call *call) {
    const bool has_start = call->arg[1].kind != J_ABSENT;
    const int64_t start = has_start ? puna_j_as_int(vm, call->arg[0]) : 0,
                  stop = puna_j_as_int(vm, call->arg[has_start]);
    const int64_t step = puna_j_as_int(vm, j_or(call->arg[2], j_int(1)));
    if (step == 0) puna_j_fail(vm, "a range's step cannot be zero");

    const uint64_t distance = step > 0 ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    const uint64_t stride = step > 0 ? (uint64_t)step : 0 - (uint64_t)step;
    const uint64_t count = (step > 0 ? start < stop : start > stop) ? (distance - 1) / stride + 1 : 0;
    if (count > PUNA_JINJA_MAX_RANGE)
        puna_j_fail_as(vm, PUNA_ERR_LIMIT, "a range may have at most %d items", PUNA_JINJA_MAX_RANGE);
    j_value *items = puna_j_alloc(vm, (size_t)count, sizeof *items);
    for (uint64_t i = 0; i < count; i++) items[i] = j_int((int64_t)((uint64_t)start + i * (uint64_t)step));
    return puna_j_list_of(vm, J_RANGE, (j_list){.items = items, .count = (size_t)count});
}

/* The variant is the kind. */
static j_value make_dict(j_vm *vm, const j_call *call) {
    j_value dict = puna_j_dict(vm);
    j_dict named = call->rest.named;
    if (call->rest.values.count > 1) puna_j_fail(vm, "all arguments but the first need a name");
    if (call->rest.values.count == 1) puna_j_update(vm, dict.dict, call->rest.values.items[0]);
    puna_j_update(vm, dict.dict, (j_value){.kind = J_DICT, .dict = &named});
    dict.kind = (j_kind)call->variant;
    return dict;
}

static j_value raise_exception(j_vm *vm, const j_call *call) {
    const j_text message = puna_j_str(vm, call->arg[0]);
    puna_j_fail(vm, "%.*s", (int)PUNA_MIN(message.length, sizeof vm->err->message), message.data);
}

/* ---- Objects with state, which they keep in a namespace or a list ---- */

static j_value join_next(j_vm *vm, const j_call *call) {
    j_list *state = call->self.list; /* what to give now, and ever after */
    const j_value result = state->items[0];
    (void)vm;
    *state = j_part(*state, state->count - 1, state->count);
    return result;
}

static j_value joiner(j_vm *vm, const j_call *call) {
    static const j_builtin next = {"joiner", join_next, "", 0};
    return puna_j_function(vm, &next, puna_j_pair(vm, J_PLAIN, j_word(""), j_or(call->arg[0], j_word(", "))));
}

/* The variant is 1 to step ahead, or 0 to go back to the start. Returns the item that was current. */
static j_value move_cycler(j_vm *vm, const j_call *call) {
    j_dict *state = call->self.dict;
    const j_value items = puna_j_item(vm, call->self, j_word("items"));
    const j_value current = puna_j_item(vm, call->self, j_word("current"));
    const j_value next = puna_j_operate(vm, J_ADD, puna_j_item(vm, call->self, j_word("pos")), j_int(1));
    const j_value position =
        call->variant ? puna_j_operate(vm, J_MODULO, next, j_size(puna_j_length(vm, items))) : j_int(0);
    puna_j_store(vm, state, j_word("pos"), position);
    puna_j_store(vm, state, j_word("current"), puna_j_item(vm, items, position));
    j_keep(vm);
    return call->variant ? current : j_none();
}

static j_value cycler(j_vm *vm, const j_call *call) {
    static const j_builtin methods[] = {{"next", move_cycler, "", 1}, {"reset", move_cycler, "", 0}};
    if (call->rest.values.count == 0) puna_j_fail(vm, "'cycler' needs at least one value");
    const j_value state = {.kind = J_NAMESPACE, .dict = puna_j_dict(vm).dict};
    puna_j_store(vm, state.dict, j_word("items"), puna_j_list_of(vm, J_TUPLE, call->rest.values));
    puna_j_store(vm, state.dict, j_word("pos"), j_int(0));
    puna_j_store(vm, state.dict, j_word("current"), call->rest.values.items[0]);
    for (size_t i = 0; i < PUNA_COUNT(methods); i++)
        puna_j_store(vm, state.dict, j_word(methods[i].name), puna_j_function(vm, &methods[i], state));
    return state;
}

/* ---- The clock ---- */

/* Names are English, as in Python, whatever the program's locale. */
static const char *time_name(const struct tm *now, char directive) {
    static const char *const days[] = {"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
    static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                         "July",    "August",   "September", "October", "November", "December"};
    if (directive == 'a' || directive == 'A') return days[now->tm_wday];
    if (directive == 'b' || directive == 'B' || directive == 'h') return months[now->tm_mon];
    if (directive == 'p') return now->tm_hour < 12 ? "AM" : "PM";
    if (directive == 'f') return "000000";
    return directive == 'z' || directive == 'Z' ? "" : NULL; /* Python's time has no zone */
}

static void write_time(j_vm *vm, j_text format, const struct tm *now);

/* False if there is no such directive. */
static bool write_time_part(j_vm *vm, char directive, bool unpadded, const struct tm *now) {
    const char *name = time_name(now, directive);
    if (name) {
        puna_j_write(vm, j_own((puna_str){name, strchr("abh", directive) ? 3 : strlen(name)}));
    } else if (directive == 'c' || directive == 'r') {
        write_time(vm, j_literal(directive == 'c' ? "%a %b %e %T %Y" : "%I:%M:%S %p"), now);
    } else if (directive && strchr("CdDeFgGHIjmMnRStTuUVwWxXyY%", directive)) {
        const char field = (char)(directive == 'x' ? 'D' : directive == 'X' ? 'T' : directive);
        char text[32];
        const size_t length = puna_time_field(text, sizeof text, field, now);
        j_put(vm, text + (unpadded && length > 0 ? PUNA_MIN(strspn(text, "0 "), length - 1) : 0));
    } else {
        return false;
    }
    return true;
}

static void write_time(j_vm *vm, j_text format, const struct tm *now) {
    for (size_t i = 0; i < format.length; i++) {
        const bool unpadded = i + 1 < format.length && format.data[i + 1] == '-';
        const size_t letter = i + 1 + unpadded;
        j_spend(vm, 8);
        if (format.data[i] == '%' && letter < format.length &&
            write_time_part(vm, format.data[letter], unpadded, now)) {
            i = letter;
        } else {
            puna_j_write(vm, j_sub(format, i, i + 1));
        }
    }
}

static j_value strftime_now(j_vm *vm, const j_call *call) {
    const struct tm now = vm->given->now ? *vm->given->now : puna_local_time();
    const size_t start = vm->out.used;
    j_spend(vm, 100);
    write_time(vm, puna_j_as_text(vm, call->arg[0]), &now);
    return j_string(puna_j_take(vm, start));
}

const j_builtin puna_j_functions[] = {
    {"range", range, "start stop? step?", 0},
    {"dict", make_dict, "*", J_DICT},
    {"namespace", make_dict, "*", J_NAMESPACE},
    {"joiner", joiner, "sep?", 0},
    {"cycler", cycler, "*", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0},
    {0},
};
