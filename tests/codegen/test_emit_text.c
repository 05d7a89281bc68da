// The target table, and the tile IR's text as a cache key.
#include "tests/support/tile_rig.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void test_named_targets(void **state) {
    (void)state;
    struct context context = {0};
    struct target host, named, runnable;
    assert_true(target_find(&context, "host", true, &host));
    for (int i = 0; target_name(i); i++) {
        assert_true(target_find(&context, target_name(i), false, &named));
        assert_true(target_find(&context, target_name(i), true, &runnable));
        assert_true((named.tuning->tile_rows + 1) * named.tuning->tile_vectors <
                    named.vector_registers);
        assert_int_equal(runnable.vector_bytes, named.vector_bytes);
        assert_int_equal(runnable.architecture, host.architecture);
        assert_int_equal(runnable.traits & ~named.traits, 0);
    }
    context_release(&context);
}

static void test_default_target(void **state) {
    (void)state;
    struct context context = {0};
    struct target target;
    setenv("GRADFUSE_TARGET", "sse2", 1);
    assert_true(target_find(&context, NULL, true, &target));
    assert_string_equal(target.name, "sse2");
    setenv("GRADFUSE_TARGET", "avx3", 1);
    assert_false(target_find(&context, NULL, true, &target));
    assert_non_null(strstr(context.message, "GRADFUSE_TARGET: unknown target 'avx3'"));
    assert_non_null(strstr(context.message, "avx2"));
    unsetenv("GRADFUSE_TARGET");
    context_release(&context);
}

enum change {
    OTHER_IDS,
    OTHER_SYMBOL,
    HARMLESS_CHANGES,
    SIGN_OF_ZERO = HARMLESS_CHANGES,
    COUNT_IS_MULTIPLE,
    SHORT_VARIABLE,
    UNROLLED,
    PREFETCHING,
    PREFETCHING_PAGES,
    FLUSHING,
    SPREADING,
    NEIGHBOURING_OFFSET,
    UNCHANGED,
};

static char *text_after(enum change change) {
    struct rig *rig = rig_open("avx2", false);
    struct context *context = &rig->context;
    if (change == OTHER_IDS)
        expr_unary(rig->pool, OP_ABS, rig->column);
    if (change == SHORT_VARIABLE)
        rig->column = expr_variable(rig->pool, "column", dim_constant(context, 1000));
    if (change == OTHER_SYMBOL)
        rig->n = index_dim(rig->pool, dim_symbol(context, 7));
    if (change == COUNT_IS_MULTIPLE)
        rig->n = index_dim(rig->pool, dim_scale(context, rig->n->dim, 8));
    rig->kernel.flushes_denormals = change == FLUSHING;

    struct map *map = rig_map(rig);
    map->unroll = change == UNROLLED ? 2 : 0;
    map->prefetch_rows = change == PREFETCHING;
    map->prefetches_pages = change == PREFETCHING_PAGES;
    const struct expr *start = change == NEIGHBOURING_OFFSET ? rig->n : rig->k;
    const struct expr *index =
        rig_step(rig, index_add(rig->pool, start, rig_integer(rig, 1)), rig->column, 1);
    const struct expr *value =
        expr_binary(rig->pool, OP_ADD, rig_input(rig, DTYPE_F32, FILL_ANY, index),
                    expr_real(rig->pool, DTYPE_F32, change == SIGN_OF_ZERO ? -0.0 : 0));
    PUSH(context, map->stores,
         (struct store){rig_argument(rig, DTYPE_F32, FILL_ANY), rig->row, value, NULL, true, OP_ADD,
                        change == SPREADING});
    tile_collect_scalars(&rig->kernel);
    char *text = strdup(tile_text(context, &rig->kernel));
    rig_close(rig);
    return text;
}

static void test_text_is_a_key(void **state) {
    (void)state;
    char *plain = text_after(UNCHANGED);
    assert_non_null(strstr(plain, "arg1[row.2] add= add(arg0[column.3 + $2]:f32, 0:f32)\n"));
    for (enum change change = 0; change < UNCHANGED; change++) {
        char *text = text_after(change);
        assert_int_equal(strcmp(text, plain) == 0, change < HARMLESS_CHANGES);
        free(text);
    }
    free(plain);
}

static void test_faulty_kernel_is_an_error(void **state) {
    (void)state;
    struct rig *rig = rig_open("avx2", false);
    rig_output(rig, rig_map(rig), expr_variable(rig->pool, "stray", rig->k->dim));
    tile_collect_scalars(&rig->kernel);
    struct text object = {0};
    assert_false(emit_kernel(&rig->context, &rig->target, &rig->kernel, "kernel", WHOLE_KERNEL,
                             EMIT_OBJECT, &object));
    assert_int_equal(rig->context.failure, FAILURE_INTERNAL);
    assert_non_null(strstr(rig->context.message, "stray"));
    rig_close(rig);
}

// Only sin and cos may call out, for their huge arguments.
static void test_maths_is_inline(void **state) {
    (void)state;
    for (int i = 0; target_name(i); i++) {
        struct rig *rig = rig_open(target_name(i), false);
        struct map *map = rig_map(rig);
        map->columns.count = rig_integer(rig, target_lanes(&rig->target));
        const struct expr *x = rig_input(rig, DTYPE_F32, FILL_ANY, NULL);
        for (enum op op = OP_NEG; op <= OP_ERF; op++)
            x = expr_unary(rig->pool, op, x);
        x = expr_binary(rig->pool, OP_POW, x, x);
        for (enum dtype dtype = DTYPE_BF16; dtype <= DTYPE_F8_E5M2; dtype++)
            x = expr_cast(rig->pool, x, dtype);
        rig_output(rig, map, x);
        const char *text = rig_emit(rig, EMIT_ASSEMBLY);
        assert_null(
            strstr(text, rig->target.architecture == ARCHITECTURE_X86_64 ? "\tcall" : "\tbl\t"));
        rig_close(rig);
    }
}

// A trait says what a CPU can do, and not by which architecture's instruction.
static void test_traits_bring_no_foreign_instructions(void **state) {
    (void)state;
    struct rig *rig = rig_open("neon", false);
    rig->target.traits |= TARGET_BF16_DOT;
    rig->kernel.flushes_denormals = true;
    struct map *map = rig_map(rig);
    rig_output(rig, map,
               expr_cast(rig->pool, rig_input(rig, DTYPE_F32, FILL_ANY, NULL), DTYPE_BF16));
    assert_null(strstr(rig_emit(rig, EMIT_LLVM_IR), "llvm.x86"));
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_named_targets),
        cmocka_unit_test(test_default_target),
        cmocka_unit_test(test_text_is_a_key),
        cmocka_unit_test(test_faulty_kernel_is_an_error),
        cmocka_unit_test(test_maths_is_inline),
        cmocka_unit_test(test_traits_bring_no_foreign_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
