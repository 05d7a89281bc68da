#include "ir/scalar.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static double rounded(enum dtype dtype, double value) {
    return scalar_cast(DTYPE_F64, dtype, (union scalar){.real = value}).real;
}

static int64_t truncated(enum dtype dtype, double value) {
    return scalar_cast(DTYPE_F64, dtype, (union scalar){.real = value}).integer;
}

static int64_t on_integers(enum op op, enum dtype dtype, int64_t a, int64_t b) {
    return scalar_apply(op, dtype, (union scalar[]){{.integer = a}, {.integer = b}}).integer;
}

static void narrow_floats_round_to_even_and_overflow(void **state) {
    (void)state;
    assert_true(rounded(DTYPE_BF16, 1.00390625) == 1 &&
                rounded(DTYPE_BF16, 1.01171875) == 1.015625);
    assert_true(rounded(DTYPE_F16, 65519) == 65504 && rounded(DTYPE_F16, 65520) == INFINITY);
    assert_true(rounded(DTYPE_F16, 0x1p-25) == 0 && rounded(DTYPE_F16, 0x1.8p-24) == 0x1p-23);
    assert_true(rounded(DTYPE_F8_E4M3, 464) == 448 && isnan(rounded(DTYPE_F8_E4M3, 465)));
    assert_true(isnan(rounded(DTYPE_F8_E4M3, INFINITY)) &&
                rounded(DTYPE_F8_E4M3, 0x1p-9) == 0x1p-9);
    assert_true(rounded(DTYPE_F8_E5M2, 61400) == 57344 && isinf(rounded(DTYPE_F8_E5M2, 61440)));
    // Just over a tie for fp8, but f16 rounds it onto the tie first.
    assert_true(rounded(DTYPE_F8_E4M3, 1.0625 + 0x1p-13) == 1);
    assert_true(signbit(rounded(DTYPE_F16, -1e-30)) && isnan(rounded(DTYPE_BF16, NAN)));
}

// Each code comes back from its value, and a tie goes to the even one of two neighbours.
static void every_code_round_trips(void **state) {
    (void)state;
    for (enum dtype dtype = DTYPE_BF16; dtype <= DTYPE_F8_E5M2; dtype++) {
        for (int i = 0; i < 1 << dtype_table[dtype].bits; i++) {
            uint16_t code = (uint16_t)i, next = (uint16_t)(i + 1), stored = 0;
            union scalar value = scalar_load(dtype, &code, 0);
            double above = scalar_load(dtype, &next, 0).real;
            if (isnan(value.real))
                continue;
            scalar_store(dtype, &stored, 0, value);
            assert_int_equal(stored, code);
            if (isfinite(value.real) && isfinite(above))
                assert_true(rounded(dtype, (value.real + above) / 2) ==
                            (i % 2 ? above : value.real));
        }
    }
}

static void four_bit_values_are_packed_low_half_first(void **state) {
    (void)state;
    uint8_t bytes[] = {0xF1, 0x00};
    assert_int_equal(scalar_load(DTYPE_U4, bytes, 0).integer, 1);
    assert_int_equal(scalar_load(DTYPE_U4, bytes, 1).integer, 15);
    assert_int_equal(scalar_load(DTYPE_S4, bytes + 1, -1).integer, -1);
    scalar_store(DTYPE_S4, bytes, 0, (union scalar){.integer = -8});
    scalar_store(DTYPE_U4, bytes, 3, (union scalar){.integer = 9});
    assert_memory_equal(bytes, "\xF8\x90", 2);
}

static void casts_to_integers_saturate_or_wrap(void **state) {
    (void)state;
    assert_int_equal(truncated(DTYPE_S8, -1.9), -1);
    assert_int_equal(truncated(DTYPE_S4, 300), 7);
    assert_int_equal(truncated(DTYPE_U8, -3), 0);
    assert_int_equal(truncated(DTYPE_S32, NAN), 0);
    assert_int_equal(truncated(DTYPE_S64, -INFINITY), INT64_MIN);
    assert_int_equal(truncated(DTYPE_U64, 1e30), -1);
    assert_int_equal(truncated(DTYPE_BOOL, NAN), 1);
    assert_int_equal(scalar_cast(DTYPE_S32, DTYPE_S8, (union scalar){.integer = 200}).integer, -56);
    union scalar past_a_tie = {.integer = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1};
    assert_true(scalar_cast(DTYPE_S64, DTYPE_F32, past_a_tie).real == 0x1p60 + 0x1p37);
}

static void integer_arithmetic_is_total(void **state) {
    (void)state;
    assert_int_equal(on_integers(OP_DIV, DTYPE_S32, -7, 2), -4);
    assert_int_equal(on_integers(OP_DIV, DTYPE_S32, 7, 0), 0);
    assert_int_equal(on_integers(OP_DIV, DTYPE_S64, INT64_MIN, -1), INT64_MIN);
    assert_int_equal(on_integers(OP_ADD, DTYPE_U8, 250, 10), 4);
    assert_int_equal(on_integers(OP_LT, DTYPE_U64, -1, 1), 0);
    assert_int_equal(on_integers(OP_MAX, DTYPE_S8, -1, 1), 1);
    assert_int_equal(on_integers(OP_NOT, DTYPE_BOOL, 1, 0), 0);
    assert_int_equal(scalar_identity(OP_MAX, DTYPE_S32).integer, INT32_MIN);
}

static void philox_gives_the_draws_of_onednn(void **state) {
    (void)state;
    static const uint32_t draws[] = {0x5bbd83b1, 0x68784c85, 0x172067aa, 0x2e6b75b7,
                                     0xa29385a7, 0x73c40ac3, 0x0535e529, 0x1776ecb0};
    for (int i = 0; i < 8; i++) {
        union scalar operands[] = {{.integer = 42}, {.integer = 7}, {.integer = i}};
        assert_int_equal(scalar_apply(OP_PHILOX, DTYPE_S64, operands).integer, draws[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_floats_round_to_even_and_overflow),
        cmocka_unit_test(every_code_round_trips),
        cmocka_unit_test(four_bit_values_are_packed_low_half_first),
        cmocka_unit_test(casts_to_integers_saturate_or_wrap),
        cmocka_unit_test(integer_arithmetic_is_total),
        cmocka_unit_test(philox_gives_the_draws_of_onednn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
