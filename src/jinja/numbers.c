/* Numbers to and from text. The C library's decimal point depends on the locale, so it is never shown one,
 * and the one that it prints is replaced. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jinja/print.h"

enum { MAX_DIGITS = 17, MAX_PRECISION = 400, STEPS_PER_CONVERSION = 60, NO_DIGIT = 99 };

/* A positive number as d.ddd times ten to the exponent. */
typedef struct {
    char digits[MAX_DIGITS + 1];
    int count, exponent;
} decimal;

static decimal shortest(j_vm *vm, double number) {
    char text[48];
    for (int precision = 0; precision < MAX_DIGITS; precision++) {
        j_spend(vm, STEPS_PER_CONVERSION);
        snprintf(text, sizeof text, "%.*e", precision, number);
        if (strtod(text, NULL) == number) break;
    }
    decimal result = {0};
    const char *c = text;
    for (; *c != 'e'; c++)
        if (j_is_digit(*c)) result.digits[result.count++] = *c;
    result.exponent = (int)strtol(c + 1, NULL, 10);
    return result;
}

/* Writes the sign, and then true if that leaves digits to write. */
static bool write_sign_or_special(j_vm *vm, double number) {
    if (signbit(number) && !isnan(number)) j_put(vm, "-");
    if (!isfinite(number)) j_put(vm, isnan(number) ? "nan" : "inf");
    return isfinite(number);
}

void puna_j_write_float(j_vm *vm, double number) {
    if (!write_sign_or_special(vm, number)) return;
    const decimal d = shortest(vm, fabs(number));
    const int whole = d.exponent + 1; /* digits before the point */
    const char *const zeros = "000000000000000";
    if (d.exponent < -4 || d.exponent >= 16) {
        puna_j_writef(vm, 0, "%c%s%se%+03d", d.digits[0], d.count > 1 ? "." : "", d.digits + 1, d.exponent);
    } else if (whole <= 0) {
        puna_j_writef(vm, 0, "0.%.*s%s", -whole, zeros, d.digits);
    } else if (whole >= d.count) {
        puna_j_writef(vm, 0, "%s%.*s.0", d.digits, whole - d.count, zeros);
    } else {
        puna_j_writef(vm, 0, "%.*s.%s", whole, d.digits, d.digits + whole);
    }
}

void puna_j_write_rounded(j_vm *vm, double number, char conversion, int64_t precision, bool alternate) {
    if (precision > MAX_PRECISION) puna_j_fail_as(vm, PUNA_ERR_LIMIT, "more than %d digits", MAX_PRECISION);
    if (!write_sign_or_special(vm, number)) return;
    char format[8], text[2 * MAX_PRECISION];
    snprintf(format, sizeof format, "%%%s.*%c", alternate ? "#" : "", conversion);
    snprintf(text, sizeof text, format, (int)precision, fabs(number));
    j_spend(vm, STEPS_PER_CONVERSION + 2 * strlen(text));
    const size_t whole = strspn(text, "0123456789"), point = strcspn(text + whole, "0123456789e");
    puna_j_write(vm, j_own((puna_str){text, whole}));
    if (point > 0) j_put(vm, ".");
    j_put(vm, text + whole + point);
}

int64_t puna_j_truncate(j_vm *vm, double number) {
    if (!(number >= -0x1p63 && number < 0x1p63)) puna_j_fail_overflow(vm);
    return (int64_t)number;
}

int puna_j_digit_value(char c) {
    if (j_is_digit(c)) return c - '0';
    const int lower = c | 0x20;
    return lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : NO_DIGIT;
}

static bool skip(j_text *text, const char *any_of) {
    if (text->length == 0 || !text->data[0] || !strchr(any_of, text->data[0])) return false;
    *text = j_from(*text, 1);
    return true;
}

/* True for a minus. */
static bool skip_sign(j_text *text) { return !skip(text, "+") && skip(text, "-"); }

/* Takes the next digit, or gives -1. After the first, each may follow an underscore. */
static int take_digit(j_vm *vm, j_text *text, int64_t base, bool is_first) {
    j_text rest = *text;
    j_spend(vm, 1);
    if (!is_first) skip(&rest, "_");
    if (rest.length == 0 || puna_j_digit_value(rest.data[0]) >= base) return -1;
    *text = j_from(rest, 1);
    return puna_j_digit_value(rest.data[0]);
}

static int64_t skip_base_prefix(j_text *text, int64_t base) {
    j_text rest = *text;
    int64_t named = 0;
    if (skip(&rest, "0")) named = skip(&rest, "xX") ? 16 : skip(&rest, "oO") ? 8 : skip(&rest, "bB") ? 2 : 0;
    if (named == 0 || (base != 0 && base != named)) return base == 0 ? 10 : base;
    skip(&rest, "_");
    *text = rest;
    return named;
}

bool puna_j_read_int(j_vm *vm, j_text text, int64_t base, int64_t *out) {
    if (base < 0 || base == 1 || base > 36) return false;
    text = puna_j_strip(vm, text, NULL, J_BOTH);
    const bool negative = skip_sign(&text);
    base = skip_base_prefix(&text, base);
    int64_t number = 0;
    bool is_first = true, overflows = false;
    for (int digit; (digit = take_digit(vm, &text, base, is_first)) >= 0; is_first = false) {
        overflows = overflows || number > (INT64_MAX - digit) / base;
        if (!overflows) number = number * base + digit;
    }
    if (is_first || text.length > 0) return false;
    if (overflows) puna_j_fail_overflow(vm);
    *out = negative ? -number : number;
    return true;
}

/* Moves a run of digits to the output, and returns their count. */
static int64_t copy_digits(j_vm *vm, j_text *text) {
    int64_t count = 0;
    for (int digit; (digit = take_digit(vm, text, 10, count == 0)) >= 0; count++) puna_j_write_char(vm, '0' + digit, 0);
    return count;
}

static bool read_exponent(j_vm *vm, j_text *text, int64_t *exponent) {
    if (!skip(text, "eE")) return true;
    const bool negative = skip_sign(text);
    bool is_first = true;
    for (int digit; (digit = take_digit(vm, text, 10, is_first)) >= 0; is_first = false)
        *exponent = PUNA_MIN(*exponent * 10 + digit, INT32_MAX);
    if (negative) *exponent = -*exponent;
    return !is_first;
}

static bool read_magnitude(j_vm *vm, j_text text, double *out) {
    const puna_str word = j_bytes(text);
    if (puna_str_is_nocase(word, "inf") || puna_str_is_nocase(word, "infinity") || puna_str_is_nocase(word, "nan")) {
        *out = puna_str_is_nocase(word, "nan") ? NAN : INFINITY;
        return true;
    }
    const size_t start = vm->out.used;
    const int64_t whole = copy_digits(vm, &text), decimals = skip(&text, ".") ? copy_digits(vm, &text) : 0;
    int64_t exponent = 0;
    const bool valid = whole + decimals > 0 && read_exponent(vm, &text, &exponent) && text.length == 0;
    puna_j_writef(vm, 0, "e%" PRId64, exponent - decimals);
    puna_j_write_char(vm, '\0', 0);
    j_spend(vm, STEPS_PER_CONVERSION);
    *out = strtod(vm->out.bytes + start, NULL);
    vm->out.used = start;
    return valid;
}

bool puna_j_read_float(j_vm *vm, j_text text, double *out) {
    text = puna_j_strip(vm, text, NULL, J_BOTH);
    const bool negative = skip_sign(&text), valid = read_magnitude(vm, text, out);
    if (negative) *out = -*out;
    return valid;
}
