/* Python's two formatting languages, `%` and `str.format`. Both come down to a `spec` for each value. */
#include <math.h>
#include <string.h>

#include "jinja/builtin.h"
#include "jinja/print.h"

typedef struct {
    j_text fill;
    char align; /* <, >, ^, or = to fill after the sign; 0 for the type's own */
    char sign;  /* + or a space, for a number that is not negative */
    char group; /* , or _ between thousands */
    char type;
    bool alternate;
    int64_t width, precision; /* -1 for no precision */
    int64_t least_digits;
} spec;

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

/* ---- One value ---- */

static void write_aligned(j_vm *vm, const spec *s, j_text prefix, j_text body, char usual_align) {
    const int64_t room = PUNA_MAX(s->width - (int64_t)(prefix.length + puna_j_count_chars(vm, body)), 0);
    const int align = s->align ? s->align : usual_align;
    const int64_t left = align == '<' ? 0 : align == '^' ? room / 2 : room;
    if (align == '=') puna_j_write(vm, prefix);
    puna_j_write_times(vm, s->fill, left);
    if (align != '=') puna_j_write(vm, prefix);
    puna_j_write(vm, body);
    puna_j_write_times(vm, s->fill, room - left);
}

static void write_text(j_vm *vm, const spec *s, j_text text) {
    if (s->precision >= 0) text.length = puna_j_char_offset(vm, text, (size_t)s->precision);
    write_aligned(vm, s, j_literal(""), text, '<');
}

static j_text grouped(j_vm *vm, const spec *s, j_text number) {
    const bool is_decimal = !is_one_of(s->type, "bxXo");
    const size_t start = vm->out.used, size = is_decimal ? 3 : 4;
    size_t digits = 0;
    while (digits < number.length && (!is_decimal || j_is_digit(number.data[digits]))) digits++;
    for (size_t i = 0; i < digits; i++) {
        if (i > 0 && (digits - i) % size == 0) puna_j_write_char(vm, s->group, 0);
        puna_j_write(vm, j_sub(number, i, i + 1));
    }
    puna_j_write(vm, j_from(number, digits));
    return puna_j_take(vm, start);
}

static void write_number(j_vm *vm, const spec *s, bool negative, const char *base, j_text digits) {
    const size_t start = vm->out.used;
    if (negative || s->sign) puna_j_write_char(vm, negative ? '-' : s->sign, 0);
    j_put(vm, base);
    const j_text prefix = puna_j_take(vm, start);
    if (is_one_of(s->type, "XEFG")) digits = puna_j_recase(vm, digits, J_UPPER);
    write_aligned(vm, s, prefix, s->group ? grouped(vm, s, digits) : digits, '>');
}

static void write_integer(j_vm *vm, const spec *s, int64_t integer) {
    const unsigned base = s->type == 'b' ? 2 : s->type == 'o' ? 8 : is_one_of(s->type, "xX") ? 16 : 10;
    const char prefix[] = {'0', s->type, '\0'};
    char digits[64];
    size_t first = sizeof digits;
    uint64_t rest = integer < 0 ? 0 - (uint64_t)integer : (uint64_t)integer;
    do {
        digits[--first] = "0123456789abcdef"[rest % base];
        rest /= base;
    } while (rest > 0);
    const j_text text = j_own((puna_str){digits + first, sizeof digits - first});
    write_number(vm, s, integer < 0, s->alternate && base != 10 ? prefix : "",
                 puna_j_pad(vm, text, s->least_digits, j_literal("0"), J_LEFT));
}

/* With a precision but no type: as g, but a whole number keeps its ".0", and makes room for it. */
static void write_general(j_vm *vm, double number, int64_t precision) {
    const size_t start = vm->out.used;
    puna_j_write_rounded(vm, number, 'g', precision, false);
    const j_text text = puna_j_take(vm, start);
    int64_t whole;
    if (!puna_j_read_int(vm, text, 10, &whole)) {
        puna_j_write(vm, text);
    } else if ((int64_t)text.length < precision) {
        puna_j_write(vm, text);
        j_put(vm, ".0");
    } else {
        const j_text zero = j_literal("0"), decimals = puna_j_strip(vm, j_from(text, 1), &zero, J_RIGHT);
        puna_j_writef(vm, 0, "%c%s%.*se+%02zu", text.data[0], decimals.length ? "." : "", PUNA_STR_ARG(decimals),
                      text.length - 1);
    }
}

static void write_real(j_vm *vm, const spec *s, double real) {
    const size_t start = vm->out.used;
    const int64_t precision = s->precision < 0 ? 6 : s->precision;
    if (s->type == '%') {
        puna_j_write_rounded(vm, fabs(real) * 100, 'f', precision, s->alternate);
        j_put(vm, "%");
    } else if (s->type) {
        puna_j_write_rounded(vm, fabs(real), (char)(s->type == 'n' ? 'g' : s->type | 0x20), precision, s->alternate);
    } else if (s->precision >= 0) {
        write_general(vm, fabs(real), precision);
    } else {
        puna_j_write_float(vm, fabs(real));
    }
    write_number(vm, s, signbit(real) && !isnan(real), "", puna_j_take(vm, start));
}

/* A number may be the user's, so the character is taken to be. */
static j_text character(j_vm *vm, int64_t c) {
    if (c < 0 || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff)) puna_j_fail(vm, "the number is not a character");
    const size_t start = vm->out.used;
    puna_j_write_char(vm, (int32_t)c, PUNA_JINJA_INPUT);
    return puna_j_take(vm, start);
}

static void write_value(j_vm *vm, const spec *s, j_value value) {
    j_spend(vm, 8);
    if (s->type == 'c') {
        write_aligned(vm, s, j_literal(""), character(vm, puna_j_as_int(vm, value)), '>');
    } else if (is_one_of(s->type, "dboxX") || (j_is_int(value) && (!s->type || s->type == 'n'))) {
        write_integer(vm, s, puna_j_as_int(vm, value));
    } else if (is_one_of(s->type, "eEfFgGn%") || (value.kind == J_FLOAT && !s->type)) {
        write_real(vm, s, puna_j_as_float(vm, value));
    } else if (!s->type || s->type == 's') {
        write_text(vm, s, puna_j_as_text(vm, value));
    } else {
        puna_j_fail(vm, "the format has an unknown type");
    }
}

/* `conversion` is s, r or a. */
static j_value convert(j_vm *vm, j_value value, char conversion) {
    if (conversion == 's') return j_markup(puna_j_str(vm, value), value.safe);
    return j_string(puna_j_repr(vm, value, conversion == 'a'));
}

/* ---- Reading a format ---- */

/* Takes the next byte if it is in `set`; else gives 0. */
static char take(j_text *format, const char *set) {
    if (format->length == 0 || !is_one_of(format->data[0], set)) return '\0';
    *format = j_from(*format, 1);
    return format->data[-1];
}

static j_text take_until(j_vm *vm, j_text *format, const char *set) {
    size_t length = 0;
    while (length < format->length && !is_one_of(format->data[length], set)) length++;
    j_spend(vm, 1 + length);
    const j_text taken = j_sub(*format, 0, length);
    *format = j_from(*format, length);
    return taken;
}

static int64_t take_count(j_text *format) {
    int64_t count = 0;
    for (char digit; (digit = take(format, "0123456789"));) count = PUNA_MIN(count * 10 + (digit - '0'), INT32_MAX);
    return count;
}

static j_value named_value(j_vm *vm, const j_dict *named, j_text name) {
    const j_value *value = puna_j_lookup(vm, named, j_string(name));
    if (!value) puna_j_fail(vm, "the format has no value for '%.*s'", PUNA_STR_ARG(name));
    return *value;
}

static j_value value_at(j_vm *vm, j_list values, uint64_t index) {
    if (index >= values.count) puna_j_fail(vm, "the format needs more values");
    return values.items[index];
}

typedef struct {
    j_list values;
    size_t used;
    const j_dict *named;
    bool escapes;
} arguments;

/* ---- format % values ---- */

static int64_t take_percent_count(j_vm *vm, j_text *format, arguments *args) {
    if (!take(format, "*")) return take_count(format);
    const int64_t count = puna_j_as_int(vm, value_at(vm, args->values, args->used++));
    return PUNA_MAX(PUNA_MIN(count, INT32_MAX), -INT32_MAX);
}

static spec take_percent_spec(j_vm *vm, j_text *format, arguments *args) {
    spec s = {.fill = j_literal(" "), .align = '>', .precision = -1};
    bool zeros = false;
    for (char flag; (flag = take(format, "-+ #0"));) {
        if (flag == '-') s.align = '<';
        if (flag == '+' || (flag == ' ' && !s.sign)) s.sign = flag;
        s.alternate = s.alternate || flag == '#';
        zeros = zeros || flag == '0';
    }
    s.width = take_percent_count(vm, format, args);
    if (s.width < 0) {
        s.align = '<';
        s.width = -s.width;
    }
    if (take(format, ".")) s.precision = take_percent_count(vm, format, args);
    take(format, "hlL");
    s.type = take(format, "sracdiuoxXeEfFgG");
    if (!s.type) puna_j_fail(vm, "the format has an unknown type after %%");
    if (zeros && s.align == '>' && !is_one_of(s.type, "srac")) {
        s.fill = j_literal("0");
        s.align = '=';
    }
    s.least_digits = s.precision;
    return s;
}

static void write_percent_field(j_vm *vm, j_text *format, arguments *args) {
    j_value value = {.kind = J_ABSENT};
    if (take(format, "(")) {
        if (!args->named) puna_j_fail(vm, "a format with names needs a dict");
        value = named_value(vm, args->named, take_until(vm, format, ")"));
        take(format, ")");
    }
    spec s = take_percent_spec(vm, format, args);
    if (value.kind == J_ABSENT) value = value_at(vm, args->values, args->used++);
    if (is_one_of(s.type, "sra") || (s.type == 'c' && value.kind == J_STRING && puna_j_length(vm, value) == 1)) {
        value = convert(vm, value, (char)(s.type == 'c' ? 's' : s.type));
        if (args->escapes) value = puna_j_escape(vm, value);
        s.type = 's';
    } else if (is_one_of(s.type, "diu")) {
        if (value.kind == J_FLOAT) value = j_int(puna_j_truncate(vm, value.real));
        s.type = 'd';
    }
    write_value(vm, &s, value);
}

j_value puna_j_percent(j_vm *vm, j_value format, j_value values) {
    arguments args = {.values = j_is_tuple(values) ? *values.list : (j_list){.items = &values, .count = 1},
                      .named = values.kind == J_DICT ? values.dict : NULL,
                      .escapes = format.safe};
    const size_t start = vm->out.used;
    j_spend(vm, format.text.length);
    for (j_text rest = format.text; rest.length > 0;) {
        puna_j_write(vm, take_until(vm, &rest, "%"));
        if (!take(&rest, "%")) break;
        if (take(&rest, "%")) {
            j_put(vm, "%");
        } else {
            write_percent_field(vm, &rest, &args);
        }
    }
    const bool may_be_mapping =
        args.named || values.kind == J_UNDEFINED || (values.kind == J_LIST && !j_is_tuple(values));
    if (args.used < args.values.count && !may_be_mapping) puna_j_fail(vm, "the format has too many values");
    return j_markup(puna_j_take(vm, start), format.safe);
}

/* ---- format.format(values) ---- */

static spec parse_brace_spec(j_vm *vm, j_text format, bool for_number) {
    spec s = {.precision = -1};
    const size_t second = puna_j_char_offset(vm, format, 1);
    if (second < format.length && is_one_of(format.data[second], "<>^=")) {
        s.fill = j_sub(format, 0, second);
        format = j_from(format, second);
    }
    s.align = take(&format, "<>^=");
    if (!take(&format, "-")) s.sign = take(&format, "+ ");
    s.alternate = take(&format, "#");
    const bool zeros = take(&format, "0");
    if (zeros && !s.align && for_number) s.align = '=';
    if (s.fill.length == 0) s.fill = j_literal(zeros ? "0" : " ");
    s.width = take_count(&format);
    s.group = take(&format, ",_");
    if (take(&format, ".")) s.precision = take_count(&format);
    s.type = take(&format, "sbcdoxXneEfFgG%");
    if (format.length > 0) puna_j_fail(vm, "the format cannot be read from '%.*s'", PUNA_STR_ARG(format));
    return s;
}

static j_value index_or_name(j_text word) {
    j_text rest = word;
    const int64_t index = take_count(&rest);
    return word.length > 0 && rest.length == 0 ? j_int(index) : j_string(word);
}

/* Such as "", "0", "name", "user.name" or "rows[2]". */
static j_value take_field_value(j_vm *vm, j_text *format, arguments *args) {
    const j_value name = index_or_name(take_until(vm, format, ".[!:}"));
    j_value value = name.kind == J_INT     ? value_at(vm, args->values, (uint64_t)name.integer)
                    : name.text.length > 0 ? named_value(vm, args->named, name.text)
                                           : value_at(vm, args->values, args->used++);
    for (char step; (step = take(format, ".["));) {
        const j_text key = take_until(vm, format, step == '.' ? ".[!:}" : "]");
        value = step == '.' ? puna_j_attribute(vm, value, key) : puna_j_item(vm, value, index_or_name(key));
        take(format, "]");
    }
    return value;
}

static void write_brace_field(j_vm *vm, j_text *format, arguments *args) {
    j_value value = take_field_value(vm, format, args);
    if (take(format, "!")) {
        const char conversion = take(format, "sra");
        if (!conversion) puna_j_fail(vm, "the format needs s, r or a after !");
        value = convert(vm, value, conversion);
    }
    const size_t start = vm->out.used;
    j_enter(vm);
    if (take(format, ":")) puna_j_write(vm, take_until(vm, format, "{}"));
    while (take(format, "{")) {
        write_brace_field(vm, format, args);
        puna_j_write(vm, take_until(vm, format, "{}"));
    }
    j_leave(vm);
    if (!take(format, "}")) puna_j_fail(vm, "a field of the format is not closed");

    const j_text how = puna_j_take(vm, start);
    const spec s = parse_brace_spec(vm, how, j_is_number(value));
    if (how.length == 0) value = convert(vm, value, 's');
    write_value(vm, &s, args->escapes && value.kind == J_STRING ? puna_j_escape(vm, value) : value);
}

j_value puna_j_braces(j_vm *vm, j_value format, j_list values, const j_dict *named) {
    arguments args = {.values = values, .named = named, .escapes = format.safe};
    const size_t start = vm->out.used;
    for (j_text rest = format.text; rest.length > 0;) {
        puna_j_write(vm, take_until(vm, &rest, "{}"));
        const j_text brace = j_sub(rest, 0, 1);
        const char found[] = {take(&rest, "{}"), '\0'};
        if (!found[0]) break;
        if (take(&rest, found)) {
            puna_j_write(vm, brace);
        } else if (found[0] == '{') {
            write_brace_field(vm, &rest, &args);
        } else {
            puna_j_fail(vm, "the format has a single '}'");
        }
    }
    return j_markup(puna_j_take(vm, start), format.safe);
}
