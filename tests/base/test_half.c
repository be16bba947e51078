#include <math.h>

#include "base/half.h"
#include "support/test.h"

/* Every finite value, by IEEE 754's definition, and both sides of the tie between it and the next. */
static void check_format(int fraction_bits, float (*widen)(uint16_t), uint16_t (*narrow)(float)) {
    const int one = 1 << fraction_bits, infinity = 0x8000 - one, bias = infinity / one / 2;
    for (int bits = 0; bits < infinity; bits++) {
        const int exponent = bits / one;
        const double step = ldexp(1, (exponent ? exponent : 1) - bias - fraction_bits);
        const double value = step * (bits % one + (exponent ? one : 0));
        assert_true(widen((uint16_t)bits) == value && widen((uint16_t)(bits | 0x8000)) == -value);
        assert_int_equal(narrow((float)-value), bits | 0x8000);
        const float tie = (float)(value + step / 2);
        assert_int_equal(narrow(nextafterf(tie, 0)), bits);
        assert_int_equal(narrow(tie), bits + bits % 2);
        assert_int_equal(narrow(nextafterf(tie, INFINITY)), bits + 1);
    }
    assert_true(widen(narrow(-INFINITY)) == -INFINITY);
    assert_true(isnan(widen(narrow(puna_float_from_bits(0x7f800001)))));
    assert_true(isnan(widen(narrow(puna_float_from_bits(0xffffffff)))));
}

TEST(f16_is_exact) { check_format(10, puna_f16_to_f32, puna_f32_to_f16); }

TEST(bf16_is_exact) { check_format(7, puna_bf16_to_f32, puna_f32_to_bf16); }

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(f16_is_exact), cmocka_unit_test(bf16_is_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
