/* The methods of numbers and of bytes, which are lists of integers that print in their own way. */
#include <math.h>

#include "jinja/builtin.h"

/* ---- Numbers ---- */

static j_value count_bits(j_vm *vm, const j_call *call) {
    (void)vm;
    const uint64_t bits = (uint64_t)call->self.integer;
    int64_t count = 0;
    for (uint64_t size = call->self.integer < 0 ? 0 - bits : bits; size; size /= 2) count += call->variant || size % 2;
    return j_int(count);
}

static j_value is_integer(j_vm *vm, const j_call *call) {
    const double number = puna_j_as_float(vm, call->self);
    return j_bool(isfinite(number) && number == floor(number));
}

static j_value conjugate(j_vm *vm, const j_call *call) {
    (void)vm;
    return puna_j_number_attribute(call->self, puna_str_of("real"));
}

static j_value integer_ratio(j_vm *vm, const j_call *call) {
    if (j_is_int(call->self)) return puna_j_pair(vm, J_TUPLE, j_int(call->self.integer), j_int(1));
    double above = call->self.real, below = 1;
    for (; above != floor(above) && below < 0x1p63; below *= 2) above *= 2;
    if (!(fabs(above) < 0x1p63 && below < 0x1p63)) puna_j_fail_overflow(vm);
    return puna_j_pair(vm, J_TUPLE, j_int((int64_t)above), j_int((int64_t)below));
}

const j_builtin puna_j_integer_methods[] = {
    {"bit_length", count_bits, "", true},
    {"bit_count", count_bits, "", false},
    {0},
};

const j_builtin puna_j_number_methods[] = {
    {"is_integer", is_integer, "", 0},
    {"conjugate", conjugate, "", 0},
    {"as_integer_ratio", integer_ratio, "", 0},
    {0},
};

j_value puna_j_number_attribute(j_value number, puna_str name) {
    const bool is_int = j_is_int(number);
    if (puna_str_is(name, "real") || (is_int && puna_str_is(name, "numerator")))
        return is_int ? j_int(number.integer) : number;
    if (puna_str_is(name, "imag")) return is_int ? j_int(0) : j_float(0);
    return is_int && puna_str_is(name, "denominator") ? j_int(1) : (j_value){.kind = J_ABSENT};
}

/* ---- Bytes ---- */

enum { ASCII = 0x7f, LATIN_1 = 0xff, UTF_8 = 0x10ffff }; /* each is its highest character */

static int32_t encoding_of(j_vm *vm, j_value given) {
    static const struct {
        const char *name;
        int32_t encoding;
    } names[] = {{"utf-8", UTF_8},    {"utf8", UTF_8},      {"utf_8", UTF_8},    {"ascii", ASCII},
                 {"us-ascii", ASCII}, {"latin-1", LATIN_1}, {"latin1", LATIN_1}, {"iso-8859-1", LATIN_1}};
    const j_text name = puna_j_as_text(vm, j_or(given, j_word("utf-8")));
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (puna_str_is_nocase(j_bytes(name), names[i].name)) return names[i].encoding;
    puna_j_fail_as(vm, PUNA_ERR_UNSUPPORTED, "the encoding must be utf-8, ascii or latin-1, not '%.*s'",
                   PUNA_STR_ARG(name));
}

/* Whether what does not fit the encoding is replaced, rather than left out. */
static bool replaces(j_vm *vm, j_value errors) {
    const puna_str handling = j_bytes(puna_j_as_text(vm, j_or(errors, j_word("strict"))));
    if (puna_str_is(handling, "ignore")) return false;
    if (puna_str_is(handling, "replace")) return true;
    puna_j_fail(vm, "the text does not fit the encoding; pass errors='ignore' or errors='replace'");
}

j_value puna_j_encode(j_vm *vm, const j_call *call) {
    const int32_t encoding = encoding_of(vm, call->arg[0]);
    const j_text text = call->self.text;
    const j_value bytes = puna_j_list(vm, J_BYTES, text.length);
    for (size_t at = 0; at < text.length;) {
        const int32_t c = encoding == UTF_8 ? (uint8_t)text.data[at++] : puna_j_next_char(vm, text, &at);
        if (c <= encoding || replaces(vm, call->arg[1])) puna_j_push(vm, bytes.list, j_int(c <= encoding ? c : '?'));
    }
    return bytes;
}

/* The bytes of the first character, or of as much of one as is there; `*c` is then -1. */
static size_t read_utf8(j_list bytes, int32_t *c) {
    const int64_t first = bytes.items[0].integer;
    const size_t width = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    int64_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    int64_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    int64_t code = first & 0x7f >> width;
    size_t length = 1;
    for (; first >= 0xc2 && first <= 0xf4 && length < PUNA_MIN(width, bytes.count); length++, low = 0x80, high = 0xbf) {
        const int64_t next = bytes.items[length].integer;
        if (next < low || next > high) break;
        code = code << 6 | (next & 0x3f);
    }
    *c = length == width ? (int32_t)code : -1;
    return length;
}

/* Bytes keep no origin, so the text counts as input and cannot form a control token. */
static j_value decode(j_vm *vm, const j_call *call) {
    const int32_t encoding = encoding_of(vm, call->arg[0]);
    const size_t start = vm->out.used;
    for (j_list rest = *call->self.list; rest.count > 0;) {
        int32_t c = (int32_t)rest.items[0].integer;
        rest = j_part(rest, encoding == UTF_8 && c > ASCII ? read_utf8(rest, &c) : 1, rest.count);
        const bool fits = c >= 0 && c <= encoding;
        j_spend(vm, 1);
        if (fits || replaces(vm, call->arg[1])) puna_j_write_char(vm, fits ? c : 0xfffd, PUNA_JINJA_INPUT);
    }
    return j_string(puna_j_take(vm, start));
}

static j_value hex(j_vm *vm, const j_call *call) {
    const size_t start = vm->out.used;
    for (size_t i = 0; i < call->self.list->count; i++)
        puna_j_writef(vm, PUNA_JINJA_INPUT, "%02x", (unsigned)call->self.list->items[i].integer);
    return j_string(puna_j_take(vm, start));
}

const j_builtin puna_j_bytes_methods[] = {
    {"decode", decode, "encoding? errors?", 0},
    {"hex", hex, "", 0},
    {0},
};
