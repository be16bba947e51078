#include "grammar/schema/numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No zero leads the whole part, unless it is alone, and none trails the fraction. */
typedef struct {
    bool negative;
    char whole[DBL_MAX_10_EXP + 4], fraction[DBL_DECIMAL_DIG - DBL_MIN_10_EXP + DBL_DIG + 4];
} decimal;

bool puna_number_is_fraction(const json_t *value) {
    return json_is_real(value) && json_real_value(value) != floor(json_real_value(value));
}

/* A fraction is taken to be the shortest decimal that reads as it, which is what the schema's author wrote. */
static decimal decimal_of(const json_t *value) {
    const double size = fabs(json_number_value(value));
    decimal d = {.negative = json_number_value(value) < 0};
    if (json_is_integer(value)) {
        const unsigned long long bits = (unsigned long long)json_integer_value(value);
        snprintf(d.whole, sizeof d.whole, "%llu", d.negative ? 0 - bits : bits);
        return d;
    }
    snprintf(d.whole, sizeof d.whole, "%.0f", floor(size));
    char text[sizeof d.fraction + 32];
    for (int places = 1; puna_number_is_fraction(value) && places < (int)sizeof d.fraction; places++) {
        const int length = snprintf(text, sizeof text, "%.*f", places, size);
        if (strtod(text, NULL) != size) continue;
        memcpy(d.fraction, text + length - places, (size_t)places); /* the point depends on the locale */
        break;
    }
    return d;
}

static puna_expr digits(puna_exprs *x, size_t least, size_t most) {
    return puna_expr_repeat(x, puna_expr_range(x, '0', '9'), (uint32_t)least, (uint32_t)most);
}

static puna_expr zeros(puna_exprs *x, uint32_t least, uint32_t most) {
    return puna_expr_repeat(x, puna_expr_word(x, "0"), least, most);
}

/* The same digit and then `if_same`, or a higher one and then `if_higher`. */
static puna_expr compare_digit(puna_exprs *x, char digit, puna_expr if_same, puna_expr if_higher) {
    return puna_expr_alt(x, puna_expr_seq(x, puna_expr_range(x, (unsigned)digit, (unsigned)digit), if_same),
                         puna_expr_seq(x, puna_expr_range(x, (unsigned)digit + 1, '9'), if_higher));
}

/* Takes no notice of the sign. */
static puna_expr sizes_from(puna_exprs *x, const decimal *d, bool inclusive) {
    const puna_expr any = digits(x, 0, PUNA_UNBOUNDED), point = puna_expr_word(x, ".");
    const puna_expr any_fraction = puna_expr_maybe(x, puna_expr_seq(x, point, any));
    puna_expr rest = inclusive ? any : PUNA_SEQ(x, zeros(x, 0, PUNA_UNBOUNDED), puna_expr_range(x, '1', '9'), any);
    for (size_t i = strlen(d->fraction); i-- > 0;) rest = compare_digit(x, d->fraction[i], rest, any);
    rest = puna_expr_seq(x, point, rest);
    if (inclusive && !d->fraction[0]) rest = puna_expr_maybe(x, rest);
    const size_t length = strlen(d->whole);
    for (size_t i = length, left = 0; i-- > 0; left++)
        rest = compare_digit(x, d->whole[i], rest, puna_expr_seq(x, digits(x, left, left), any_fraction));
    return puna_expr_alt(x, rest, puna_expr_seq(x, digits(x, length + 1, PUNA_UNBOUNDED), any_fraction));
}

puna_expr puna_numbers_from(puna_exprs *x, const json_t *bound, bool inclusive) {
    const decimal d = decimal_of(bound);
    if (!d.negative) return sizes_from(x, &d, inclusive);
    return puna_expr_not(x, puna_expr_seq(x, puna_expr_word(x, "-"), sizes_from(x, &d, !inclusive)));
}

puna_expr puna_numbers_equal(puna_exprs *x, const json_t *value, bool any_zeros) {
    const decimal d = decimal_of(value);
    puna_expr fraction =
        PUNA_SEQ(x, puna_expr_word(x, "."), puna_expr_word(x, d.fraction), zeros(x, 0, any_zeros ? PUNA_UNBOUNDED : 0));
    if (!d.fraction[0]) fraction = any_zeros ? puna_expr_maybe(x, fraction) : PUNA_EMPTY;
    return PUNA_SEQ(x, puna_expr_word(x, d.negative ? "-" : ""), puna_expr_word(x, d.whole), fraction);
}

static puna_expr any_sign(puna_exprs *x) { return puna_expr_maybe(x, puna_expr_word(x, "-")); }

/* Spelling out a step's last zeros takes a state for each, where remainders take ten times as many for each. */
static puna_expr round_multiples(puna_exprs *x, uint32_t step) {
    uint32_t n_zeros = 0;
    for (; step % 10 == 0; step /= 10) n_zeros++;
    puna_expr head = digits(x, 1, PUNA_UNBOUNDED);
    if (step > 1) head = puna_expr_and(x, head, puna_expr_divides(x, step, 0, 0));
    const puna_expr whole = puna_expr_alt(x, zeros(x, 1, 1), puna_expr_seq(x, head, zeros(x, n_zeros, n_zeros)));
    const puna_expr fraction = puna_expr_seq(x, puna_expr_word(x, "."), zeros(x, 0, PUNA_UNBOUNDED));
    return PUNA_SEQ(x, any_sign(x), whole, puna_expr_maybe(x, fraction));
}

puna_expr puna_numbers_multiple(puna_exprs *x, const json_t *step) {
    const decimal d = decimal_of(step);
    const size_t n_whole = strlen(d.whole), n_decimals = strlen(d.fraction);
    uint64_t modulus = 0;
    for (size_t i = 0; i < n_whole + n_decimals && modulus <= UINT32_MAX; i++)
        modulus = modulus * 10 + (unsigned)((i < n_whole ? d.whole[i] : d.fraction[i - n_whole]) - '0');
    if (modulus == 0 || modulus > UINT32_MAX) return PUNA_NOTHING;
    if (n_decimals == 0 && modulus % 10 == 0) return round_multiples(x, (uint32_t)modulus);
    return puna_expr_divides(x, (uint32_t)modulus, 0, 2 * (uint32_t)n_decimals);
}

static puna_expr positive(puna_exprs *x, size_t least_digits, size_t most_digits) {
    return puna_expr_seq(x, puna_expr_range(x, '1', '9'), digits(x, least_digits - 1, most_digits - 1));
}

puna_expr puna_integer_syntax(puna_exprs *x) {
    static const decimal largest = {.whole = "9223372036854775807"};
    const puna_expr size = puna_expr_both(x, positive(x, 1, 19), puna_expr_not(x, sizes_from(x, &largest, false)));
    return puna_expr_alt(x, puna_expr_word(x, "0"), puna_expr_seq(x, any_sign(x), size));
}

puna_expr puna_exact_fraction_syntax(puna_exprs *x) {
    enum { MOST_LEADING_ZEROS = 30 };
    const puna_expr point = puna_expr_word(x, "."), zero_point = puna_expr_word(x, "0.");
    puna_expr rest = PUNA_NOTHING; /* of a number from 1 up, built from its last digit back */
    for (size_t left = 1; left < DBL_DIG; left++)
        rest = puna_expr_alt(x, puna_expr_seq(x, point, digits(x, 1, left)), puna_expr_seq(x, digits(x, 1, 1), rest));
    const puna_expr small = PUNA_SEQ(x, zero_point, zeros(x, 0, MOST_LEADING_ZEROS), positive(x, 1, DBL_DIG));
    const puna_expr size = puna_expr_alt(x, small, puna_expr_seq(x, positive(x, 1, 1), rest));
    return puna_expr_alt(x, puna_expr_seq(x, zero_point, zeros(x, 1, DBL_DIG)), puna_expr_seq(x, any_sign(x), size));
}

/* The exponent is kept short of where a double overflows. */
puna_expr puna_free_fraction_syntax(puna_exprs *x) {
    const puna_expr up = puna_expr_seq(x, puna_expr_maybe(x, puna_expr_word(x, "+")), digits(x, 1, 2));
    const puna_expr down = puna_expr_seq(x, puna_expr_word(x, "-"), digits(x, 1, 3));
    const puna_expr exponent =
        puna_expr_seq(x, puna_expr_alt(x, puna_expr_word(x, "e"), puna_expr_word(x, "E")), puna_expr_alt(x, up, down));
    const puna_expr fraction = PUNA_SEQ(x, puna_expr_word(x, "."), digits(x, 1, 20), puna_expr_maybe(x, exponent));
    return PUNA_SEQ(x, any_sign(x), puna_expr_alt(x, puna_expr_word(x, "0"), positive(x, 1, 19)),
                    puna_expr_alt(x, fraction, exponent));
}
