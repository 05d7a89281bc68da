// Variants that know a symbol's value.
#include "tests/support/engine.h"

#include <stdlib.h>

enum {
    MOST_ROWS = 9,
    SIDE = 300,
};

static float x[MOST_ROWS * SIDE], w[SIDE * SIDE], y[MOST_ROWS * SIDE];

static int fill(void **state) {
    (void)state;
    for (int i = 0; i < MOST_ROWS * SIDE; i++)
        x[i] = (float)((i % 7) - 3);
    for (int i = 0; i < SIDE * SIDE; i++)
        w[i] = (float)((i % 11) - 5);
    return 0;
}

static void assert_product(int rows, int side, float added) {
    for (int i = 0; i < rows * side; i++) {
        float sum = added;
        for (int k = 0; k < side; k++)
            sum += x[(i / side * side) + k] * w[(i % side * side) + k];
        assert_true(y[i] == sum);
    }
}

static jit_program *linear_program(jit_cache *cache, int side) {
    return program_from(
        graph_from("input x: f32[B, S, %d]\ninput w: f32[%d, %d]\noutput y = linear(x, w)", side,
                   side, side),
        COMPILE_OPTIONS(.cache = cache));
}

static void run_linear(const jit_program *program, int batch, int length, int side,
                       const jit_run_options *options) {
    assert_ok(jit_program_run(program, TENSORS(DENSE(x, batch, length, side), DENSE(w, side, side)),
                              TENSORS(DENSE(y, batch, length, side)), options));
    assert_product(batch * length, side, 0);
}

static void test_few_rows_compile_once_each(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program = linear_program(cache, SIDE);
    static const struct {
        int batch, length, misses;
    } runs[] = {{1, 9, 1}, {3, 3, 1}, {5, 1, 1}, {0, 1, 1}, {1, 1, 2},
                {1, 8, 2}, {1, 1, 2}, {2, 2, 3}, {1, 1, 3}};
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        run_linear(program, runs[i].batch, runs[i].length, SIDE, NULL);
        assert_int_equal(cache_info(cache).misses, runs[i].misses);
    }
    jit_program_release(program);
    jit_cache_release(cache);
}

static void test_a_small_product_is_not_worth_a_compile(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program = linear_program(cache, 40);
    for (int length = 1; length <= MOST_ROWS; length++)
        run_linear(program, 1, length, 40, NULL);
    assert_int_equal(cache_info(cache).misses, 1);
    jit_program_release(program);
    jit_cache_release(cache);
}

static void test_asking_for_the_workspace_compiles_ahead(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program = linear_program(cache, SIDE);
    size_t bytes = 0;
    assert_ok(jit_program_workspace(program, RUN_OPTIONS(.symbols = DIMS(1, 1)), &bytes));
    assert_int_equal(cache_info(cache).misses, 2);
    void *workspace = malloc(bytes + 1);
    run_linear(program, 1, 1, SIDE, RUN_OPTIONS(.workspace = workspace, .workspace_bytes = bytes));
    assert_int_equal(cache_info(cache).misses, 2);
    free(workspace);
    jit_program_release(program);
    jit_cache_release(cache);
}

static void test_few_rows_with_other_strides(void **state) {
    (void)state;
    jit_program *program = linear_program(NULL, SIDE);
    static float spread[2 * SIDE];
    for (size_t i = 0; i < SIDE; i++)
        spread[2 * i] = x[i];
    for (int turn = 0; turn < 2; turn++) {
        run_linear(program, 1, 1, SIDE, NULL);
        memset(y, 0, sizeof y);
        assert_ok(jit_program_run(
            program, TENSORS(STRIDED(spread, DIMS(0, 0, 2), 1, 1, SIDE), DENSE(w, SIDE, SIDE)),
            TENSORS(DENSE(y, 1, 1, SIDE)), NULL));
        assert_product(1, SIDE, 0);
    }
    jit_program_release(program);
}

static void test_the_workspace_is_that_of_the_declared_strides(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program = linear_program(cache, SIDE);
    assert_ok(jit_program_run(program,
                              TENSORS(STRIDED(x, DIMS(0, 0, 2), 1, 1, SIDE), DENSE(w, SIDE, SIDE)),
                              TENSORS(DENSE(y, 1, 1, SIDE)), NULL));
    size_t bytes = 0;
    assert_ok(jit_program_workspace(program, RUN_OPTIONS(.symbols = DIMS(1, 1)), &bytes));
    assert_int_equal(cache_info(cache).misses, 3);
    run_linear(program, 1, 1, SIDE, NULL);
    assert_int_equal(cache_info(cache).misses, 3);
    jit_program_release(program);
    jit_cache_release(cache);
}

// The code that packs never runs while the weights are away.
static void test_constants_that_come_back_are_packed_again(void **state) {
    (void)state;
    jit_program *program = program_from(
        graph_from("input x: f32[B, S, %d]\ninput w: f32[%d, %d] constant\noutput y = linear(x, w)",
                   SIDE, SIDE, SIDE),
        COMPILE_OPTIONS(.pack_constants = true));
    static float elsewhere[SIDE * SIDE];
    for (int turn = 0; turn < 2; turn++) {
        run_linear(program, 1, MOST_ROWS, SIDE, NULL);
        assert_ok(jit_program_run(program,
                                  TENSORS(DENSE(x, 1, 1, SIDE), DENSE(elsewhere, SIDE, SIDE)),
                                  TENSORS(DENSE(y, 1, 1, SIDE)), NULL));
        for (int i = 0; i < SIDE * SIDE; i++)
            w[i] = -w[i];
    }
    jit_program_release(program);
}

// The shapes put either operand on the left, so that some results are stored through a transpose.
static void test_summing_in_place_works_beside_a_transposed_operand(void **state) {
    (void)state;
    static const int sides[] = {3, 8, 33, 64};
    static float total[64 * 64];
    for (int shape = 0; shape < 16; shape++) {
        int rows = sides[shape / 4], columns = sides[shape % 4];
        jit_program *program = program_from(
            graph_from("input t: f32[%d, %d]\ninput a: f32[%d, %d]\ninput b: f32[%d, %d]\n"
                       "input u: f32[%d, %d]\n"
                       "output y = t + matmul(a, b, transpose_a=true, transpose_b=true) * "
                       "permute(u, [1, 0])",
                       rows, columns, SIDE, rows, columns, SIDE, columns, rows),
            NULL);
        for (int i = 0; i < rows * columns; i++)
            total[i] = (float)i;
        assert_ok(jit_program_run(program,
                                  TENSORS(DENSE(total, rows, columns), DENSE(w, SIDE, rows),
                                          DENSE(w, columns, SIDE), DENSE(w, columns, rows)),
                                  TENSORS(DENSE(total, rows, columns)), NULL));
        for (int i = 0; i < rows * columns; i++) {
            int row = i / columns, column = i % columns;
            float sum = 0;
            for (int k = 0; k < SIDE; k++)
                sum += w[(k * rows) + row] * w[(column * SIDE) + k];
            assert_true(total[i] == (float)i + (sum * w[(column * rows) + row]));
        }
        jit_program_release(program);
    }
}

static void test_summing_in_place_works_for_any_rows(void **state) {
    (void)state;
    jit_program *program =
        program_from(graph_from("input t: f32[M, %d]\ninput x: f32[M, %d]\ninput w: f32[%d, "
                                "%d]\noutput y = t + linear(x, w)",
                                SIDE, SIDE, SIDE, SIDE),
                     NULL);
    for (int rows = 1; rows <= MOST_ROWS; rows += 4) {
        for (int i = 0; i < rows * SIDE; i++)
            y[i] = 2;
        assert_ok(jit_program_run(
            program, TENSORS(DENSE(y, rows, SIDE), DENSE(x, rows, SIDE), DENSE(w, SIDE, SIDE)),
            TENSORS(DENSE(y, rows, SIDE)), NULL));
        assert_product(rows, SIDE, 2);
    }
    jit_program_release(program);
}

static void test_a_named_stride_of_one_is_known(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program = program_from(graph_from("input x: f32[N] strides [A]\noutput y = x * 2"),
                                        COMPILE_OPTIONS(.cache = cache));
    for (int stride = 3; stride >= 1; stride--) {
        assert_ok(jit_program_run(program, TENSORS(STRIDED(x, DIMS(stride), 50)),
                                  TENSORS(DENSE(y, 50)), NULL));
        for (ptrdiff_t i = 0; i < 50; i++)
            assert_true(y[i] == 2 * x[i * stride]);
        assert_int_equal(cache_info(cache).misses, stride == 1 ? 2 : 1);
    }
    jit_program_release(program);
    jit_cache_release(cache);
}

static void test_an_unused_input_is_not_worth_a_compile(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(16);
    jit_program *program =
        program_from(graph_from("input x: f32[8]\ninput u: f32[N]\noutput y = x * 2"),
                     COMPILE_OPTIONS(.cache = cache));
    assert_ok(
        jit_program_run(program, TENSORS(DENSE(x, 8), DENSE(w, 1)), TENSORS(DENSE(y, 8)), NULL));
    assert_int_equal(cache_info(cache).misses, 1);
    jit_program_release(program);
    jit_cache_release(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_few_rows_compile_once_each),
        cmocka_unit_test(test_a_small_product_is_not_worth_a_compile),
        cmocka_unit_test(test_asking_for_the_workspace_compiles_ahead),
        cmocka_unit_test(test_few_rows_with_other_strides),
        cmocka_unit_test(test_the_workspace_is_that_of_the_declared_strides),
        cmocka_unit_test(test_constants_that_come_back_are_packed_again),
        cmocka_unit_test(test_summing_in_place_works_beside_a_transposed_operand),
        cmocka_unit_test(test_summing_in_place_works_for_any_rows),
        cmocka_unit_test(test_a_named_stride_of_one_is_known),
        cmocka_unit_test(test_an_unused_input_is_not_worth_a_compile),
    };
    return cmocka_run_group_tests(tests, fill, NULL);
}
