// Every elementwise op on every type, in vectors and in scalars.
#include "tests/support/tile_rig.h"

#include <stdarg.h>

#include <cmocka.h>
#include <math.h>

// Odd variants have one column, and so are scalar code. Even ones are whole vectors, since tails
// have tests of their own.
static struct map *map_for(struct rig *rig, int variant) {
    struct map *map = rig_map(rig);
    map->columns.count = rig_integer(rig, variant % 2 ? 1 : target_lanes(&rig->target));
    return map;
}

static void check(struct rig *rig, int variant) {
    rig_check(rig, variant % 2 ? 200 : 100, variant % 2 ? 1 : target_lanes(&rig->target), 0);
}

static void add_operation(struct rig *rig, struct map *map, enum op op,
                          const struct expr *const *operands) {
    enum dtype dtype = operands[1]->dtype;
    struct rig_argument *result = rig_output(rig, map, expr_apply(rig->pool, op, operands));
    result->either_zero = op == OP_MIN || op == OP_MAX;
    if (op_has(op, TRAIT_COSTLY) && dtype != DTYPE_F64)
        result->ulps = dtype == DTYPE_F32 ? 3 : 1;
}

static void check_operations(struct rig *rig, int variant) {
    enum dtype dtype = (enum dtype)(variant / 2);
    struct map *map = map_for(rig, variant);
    const struct expr *any[3], *small[3];
    for (int i = 0; i < 3; i++) {
        any[i] = rig_input(rig, dtype, FILL_ANY, NULL);
        small[i] = rig_input(rig, dtype, FILL_SMALL, NULL);
    }
    for (enum op op = OP_NEG; op <= OP_PHILOX; op++) {
        bool is_real = dtype_is(dtype, FAMILY_FLOAT);
        // The narrow floats share the maths of f32, so one of them stands for all.
        bool repeats_f32 = is_real && op_has(op, TRAIT_COSTLY) && dtype > DTYPE_BF16;
        if (!dtype_is(dtype, op_table[op].accepts) || repeats_f32 ||
            (op == OP_PHILOX && dtype != DTYPE_S64))
            continue;
        if (op == OP_SELECT)
            add_operation(rig, map, op,
                          (const struct expr *[]){rig_input(rig, DTYPE_BOOL, FILL_ANY, NULL),
                                                  any[0], any[1]});
        else
            add_operation(rig, map, op, op == OP_FMA && is_real ? small : any);
    }
    check(rig, variant);
}

static void test_operations(void **state) {
    (void)state;
    rig_for_targets(2 * DTYPE_COUNT, check_operations);
}

static void check_casts(struct rig *rig, int variant) {
    struct map *map = map_for(rig, variant);
    const struct expr *x = rig_input(rig, (enum dtype)(variant / 2), FILL_ANY, NULL);
    for (enum dtype to = 0; to < DTYPE_COUNT; to++)
        rig_output(rig, map, expr_cast(rig->pool, x, to));
    check(rig, variant);
}

static void test_casts(void **state) {
    (void)state;
    rig_for_targets(2 * DTYPE_COUNT, check_casts);
}

// A narrow result is rounded or wrapped before the next op sees it.
static void check_intermediates(struct rig *rig, int variant) {
    struct map *map = map_for(rig, variant);
    const struct expr *x = rig_input(rig, DTYPE_F32, FILL_ANY, NULL);
    for (enum dtype dtype = DTYPE_BF16; dtype < DTYPE_BOOL; dtype++) {
        const struct expr *narrow = expr_cast(rig->pool, x, dtype);
        const struct expr *square = expr_binary(rig->pool, OP_MUL, narrow, narrow);
        const struct expr *sum = expr_binary(rig->pool, OP_ADD, square, narrow);
        if (dtype_table[dtype].bits < 32)
            rig_output(rig, map, expr_cast(rig->pool, sum, DTYPE_F32));
    }
    check(rig, variant);
}

static void test_intermediates(void **state) {
    (void)state;
    rig_for_targets(2, check_intermediates);
}

static void check_constant_extrema(struct rig *rig, int variant) {
    static const double constants[] = {0, -INFINITY, NAN};
    struct map *map = map_for(rig, variant);
    const struct expr *x = rig_input(rig, DTYPE_F32, FILL_ANY, NULL);
    for (int i = 0; i < COUNT_OF(constants); i++) {
        const struct expr *constant = expr_real(rig->pool, DTYPE_F32, constants[i]);
        for (enum op op = OP_MIN; op <= OP_MAX; op++) {
            add_operation(rig, map, op, (const struct expr *[]){x, constant});
            add_operation(rig, map, op, (const struct expr *[]){constant, x});
        }
    }
    check(rig, variant);
}

static void test_constant_extrema(void **state) {
    (void)state;
    rig_for_targets(2, check_constant_extrema);
}

static void check_every_code(struct rig *rig, int variant) {
    enum {
        CODES = 1 << 16
    };
    static uint16_t codes[CODES], again[CODES];
    static float decoded[CODES];
    enum dtype dtype = (enum dtype)(DTYPE_BF16 + variant);
    struct map *map = rig_map(rig);
    const struct expr *x = rig_input(rig, dtype, FILL_ANY, NULL);
    rig_output(rig, map, expr_cast(rig->pool, x, DTYPE_F32));
    rig_output(rig, map, expr_unary(rig->pool, OP_NEG, x));
    for (int i = 0; i < CODES; i++)
        codes[i] = (uint16_t)i;
    rig_run(rig, (void *[]){codes, decoded, again}, 1, CODES, 0);
    for (int i = 0; i < CODES; i++) {
        double wanted = scalar_load(dtype, codes, i).real,
               negated = scalar_load(dtype, again, i).real;
        assert_true(isnan(wanted) ? isnan(decoded[i]) && isnan(negated)
                                  : decoded[i] == wanted && negated == -wanted);
    }
}

static void test_every_code(void **state) {
    (void)state;
    rig_for_targets(DTYPE_F8_E5M2 - DTYPE_BF16 + 1, check_every_code);
}

// Such kernels may round by another instruction.
static void check_flushing_bf16(struct rig *rig, int variant) {
    struct map *map = map_for(rig, variant);
    rig->kernel.flushes_denormals = true;
    const struct expr *x = rig_input(rig, DTYPE_F32, FILL_ANY, NULL);
    const struct expr *is_tiny = expr_binary(rig->pool, OP_LT, expr_unary(rig->pool, OP_ABS, x),
                                             expr_real(rig->pool, DTYPE_F32, 0x1p-126));
    x = expr_cast(rig->pool, expr_select(rig->pool, is_tiny, expr_real(rig->pool, DTYPE_F32, 0), x),
                  DTYPE_BF16);
    rig_output(rig, map, x);
    rig_output(rig, map, expr_cast(rig->pool, x, DTYPE_F32));
    check(rig, variant);
}

static void test_flushing_bf16(void **state) {
    (void)state;
    rig_for_targets(2, check_flushing_bf16);
}

// Fusing the product would leave its rounding error, which a softmax then exponentiates.
static void check_difference_of_product(struct rig *rig, int variant) {
    struct map *map = map_for(rig, variant);
    const struct expr *product =
        expr_binary(rig->pool, OP_MUL, rig_input(rig, DTYPE_F32, FILL_ANY, NULL),
                    expr_real(rig->pool, DTYPE_F32, 0.3));
    rig_output(rig, map, expr_binary(rig->pool, OP_SUB, product, product));
    check(rig, variant);
}

static void test_difference_of_product(void **state) {
    (void)state;
    rig_for_targets(2, check_difference_of_product);
}

static void test_long_chain(void **state) {
    (void)state;
    struct rig *rig = rig_open("host", true);
    struct map *map = map_for(rig, 0);
    const struct expr *x = rig_input(rig, DTYPE_U32, FILL_ANY, NULL), *y = x;
    for (int i = 0; i < 50000; i++)
        y = expr_binary(rig->pool, i % 2 ? OP_XOR : OP_MUL, y, i % 2 ? x : y);
    rig_output(rig, map, y);
    assert_non_null(rig_emit(rig, EMIT_LLVM_IR));
    assert_non_null(tile_text(&rig->context, &rig->kernel));
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_operations),    cmocka_unit_test(test_casts),
        cmocka_unit_test(test_intermediates), cmocka_unit_test(test_constant_extrema),
        cmocka_unit_test(test_every_code),    cmocka_unit_test(test_difference_of_product),
        cmocka_unit_test(test_long_chain),    cmocka_unit_test(test_flushing_bf16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
