/* Filters on text. Most take any value, as its string. */
#include <string.h>

#include "jinja/builtin.h"
#include "jinja/print.h"

static j_value to_string(j_vm *vm, const j_call *call) { return j_markup(puna_j_str(vm, call->self), call->self.safe); }

static j_value mark_safe(j_vm *vm, const j_call *call) { return j_markup(puna_j_str(vm, call->self), true); }

/* The variant escapes a safe string too. */
static j_value escape(j_vm *vm, const j_call *call) {
    return puna_j_escape(vm, call->variant ? j_string(puna_j_str(vm, call->self)) : call->self);
}

static j_value recase(j_vm *vm, const j_call *call) {
    return j_markup(puna_j_recase(vm, puna_j_str(vm, call->self), (j_case)call->variant), call->self.safe);
}

static bool precedes_word(int32_t c) { return puna_j_is_space(c) || (c > 0 && c < 0x80 && strchr("-({[<", c)); }

/* Unlike the method of that name, it starts no word after an apostrophe or a digit. */
static j_value title(j_vm *vm, const j_call *call) {
    const j_text text = puna_j_str(vm, call->self);
    const size_t start = vm->out.used;
    for (size_t first = 0, end; first < text.length; first = end) {
        size_t second = first;
        bool ended = precedes_word(puna_j_next_char(vm, text, &second));
        for (end = second; !ended && end < text.length;) ended = precedes_word(puna_j_next_char(vm, text, &end));
        puna_j_write(vm, puna_j_recase(vm, j_sub(text, first, second), J_UPPER));
        puna_j_write(vm, puna_j_recase(vm, j_sub(text, second, end), J_LOWER));
    }
    return j_string(puna_j_take(vm, start));
}

static j_value trim(j_vm *vm, const j_call *call) {
    const bool has_set = j_given(call->arg[0]);
    const j_text set = has_set ? puna_j_as_text(vm, call->arg[0]) : j_literal("");
    return j_markup(puna_j_strip(vm, puna_j_str(vm, call->self), has_set ? &set : NULL, J_BOTH), call->self.safe);
}

static j_value replace(j_vm *vm, const j_call *call) {
    const j_text text = puna_j_str(vm, call->self), old = puna_j_str(vm, call->arg[0]);
    return j_string(puna_j_replace(vm, text, old, puna_j_str(vm, call->arg[1]), j_int_or(vm, call->arg[2], -1)));
}

static j_value center(j_vm *vm, const j_call *call) {
    const int64_t width = j_int_or(vm, call->arg[0], 80);
    return j_markup(puna_j_pad(vm, puna_j_str(vm, call->self), width, j_literal(" "), J_BOTH), call->self.safe);
}

static j_value format(j_vm *vm, const j_call *call) {
    j_dict named = call->rest.named;
    if (named.count > 0 && call->rest.values.count > 0) puna_j_fail(vm, "'format' takes values or names, not both");
    const j_value values =
        named.count > 0 ? (j_value){.kind = J_DICT, .dict = &named} : puna_j_list_of(vm, J_TUPLE, call->rest.values);
    return puna_j_percent(vm, to_string(vm, call), values);
}

static j_value indent(j_vm *vm, const j_call *call) {
    const j_value width = j_or(call->arg[0], j_int(4));
    const j_text margin = (width.kind == J_STRING ? width : puna_j_operate(vm, J_MULTIPLY, j_word(" "), width)).text;
    const j_list lines =
        puna_j_split_lines(vm, puna_j_concat(vm, puna_j_as_text(vm, call->self), j_literal("\n")), false);
    const size_t start = vm->out.used;
    for (size_t i = 0; i < lines.count; i++) {
        const j_text line = lines.items[i].text;
        if (i > 0) j_put(vm, "\n");
        if (i == 0 ? puna_j_truth(call->arg[1]) : line.length > 0 || puna_j_truth(call->arg[2]))
            puna_j_write(vm, margin);
        puna_j_write(vm, line);
    }
    return j_markup(puna_j_take(vm, start), call->self.safe);
}

static j_value truncate_text(j_vm *vm, const j_call *call) {
    const j_value end = j_or(call->arg[2], j_word("..."));
    const int64_t length = j_int_or(vm, call->arg[0], 255), leeway = j_int_or(vm, call->arg[3], 5);
    const int64_t end_length = (int64_t)puna_j_length(vm, end);
    if (length < end_length || leeway < 0) puna_j_fail(vm, "the length is too small for the ending");
    if ((int64_t)puna_j_length(vm, call->self) - leeway <= length) return call->self;
    j_text text = puna_j_as_text(vm, call->self);
    text.length = puna_j_char_offset(vm, text, (size_t)(length - end_length));
    const size_t space = puna_j_truth(call->arg[1]) ? SIZE_MAX : puna_j_find_last(vm, text, j_literal(" "));
    return puna_j_operate(vm, J_ADD, j_markup(j_sub(text, 0, PUNA_MIN(space, text.length)), call->self.safe), end);
}

static j_value count_words(j_vm *vm, const j_call *call) {
    const j_text text = puna_j_str(vm, call->self);
    size_t count = 0;
    bool in_word = false;
    for (size_t next = 0; next < text.length;) {
        const bool was_in_word = in_word;
        in_word = puna_j_is_word(puna_j_next_char(vm, text, &next));
        count += in_word && !was_in_word;
    }
    return j_size(count);
}

const j_builtin puna_j_text_filters[] = {
    {"string", to_string, "", 0},
    {"safe", mark_safe, "", 0},
    {"escape", escape, "", false},
    {"e", escape, "", false},
    {"forceescape", escape, "", true},
    {"lower", recase, "", J_LOWER},
    {"upper", recase, "", J_UPPER},
    {"capitalize", recase, "", J_CAPITALIZE},
    {"title", title, "", 0},
    {"trim", trim, "chars?", 0},
    {"replace", replace, "old new count?", 0},
    {"center", center, "width?", 0},
    {"format", format, "*", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"wordcount", count_words, "", 0},
    {0},
};
