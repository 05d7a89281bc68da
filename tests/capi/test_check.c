// jit_graph_check() must pass what rounding explains and nothing else.
#include <gradfuse/jit.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define FLOATS(...) ((float[]){__VA_ARGS__})

// Whether `y` passes as `expression` of the vector `x`. Both are given as f32.
static bool passes(const char *expression, int64_t count, float *x, jit_dtype dtype, float *y) {
    char text[512];
    snprintf(text, sizeof text, "gradfuse 1\ninput x: f32[N]\noutput y = broadcast(%s, [N])\n",
             expression);
    jit_graph *graph;
    if (jit_graph_parse(NULL, text, strlen(text), "test", &graph) != JIT_OK)
        fail_msg("%s", jit_last_error());
    double storage[8];
    jit_tensor input = {x, JIT_F32, 1, &count}, output = {storage, dtype, 1, &count};
    assert_int_equal(jit_tensor_copy(&(jit_tensor){y, JIT_F32, 1, &count}, &output), JIT_OK);
    jit_difference difference = {.size = sizeof difference};
    jit_status status = jit_graph_check(graph, &input, 1, &output, 1, NULL, &difference);
    jit_graph_release(graph);
    assert_int_equal(status,
                     difference.error <= difference.tolerance ? JIT_OK : JIT_ERROR_MISMATCH);
    return status == JIT_OK;
}

static void the_allowance_follows_the_types(void **state) {
    (void)state;
    assert_true(passes("x * 3", 1, FLOATS(1), JIT_F32, FLOATS(3.0000005F)));
    assert_false(passes("x * 3", 1, FLOATS(1), JIT_F32, FLOATS(3.00001F)));
    assert_true(passes("f32(bf16(x * 3)) * 2", 1, FLOATS(1.001F), JIT_F32, FLOATS(6.006F)));
    assert_false(passes("f32(bf16(x * 3)) * 2", 1, FLOATS(1.001F), JIT_F32, FLOATS(6.2F)));
    assert_false(passes("flip(x, 0)", 1, FLOATS(1), JIT_F32, FLOATS(1.0000001F)));
    assert_false(passes("bf16(x)", 1, FLOATS(1.0075F), JIT_BF16, FLOATS(1)));
}

static void a_small_element_is_not_hidden_by_a_large_one(void **state) {
    (void)state;
    assert_false(passes("x * 2", 2, FLOATS(1e30F, 1), JIT_F32, FLOATS(2e30F, 2.001F)));
    assert_non_null(strstr(jit_last_error(), "output 'y' is 2.00099993 at [1]"));
}

static void a_cancelling_sum_is_judged_by_its_terms(void **state) {
    (void)state;
    float x[] = {1e6F, 0.01F, -1e6F};
    assert_true(passes("sum(x)", 3, x, JIT_F32, FLOATS(0, 0.01F, 0.0625F)));
    assert_false(passes("sum(x)", 3, x, JIT_F32, FLOATS(0, 0.01F, 5)));
}

static void nan_and_infinity_must_be_in_the_same_places(void **state) {
    (void)state;
    float x[] = {-1, 0, 1};
    assert_true(passes("log(x * 2)", 3, x, JIT_F32, FLOATS(NAN, -INFINITY, 0.6931472F)));
    assert_false(passes("log(x * 2)", 3, x, JIT_F32, FLOATS(0, -INFINITY, 0.6931472F)));
    assert_false(passes("log(x * 2)", 3, x, JIT_F32, FLOATS(NAN, INFINITY, 0.6931472F)));
    assert_false(passes("log(x * 2)", 3, x, JIT_F32, FLOATS(NAN, -INFINITY, NAN)));
    float closed[] = {-INFINITY, -INFINITY};
    assert_true(passes("safe_softmax(x * 2)", 2, closed, JIT_F32, FLOATS(0, 0)));
    assert_false(passes("safe_softmax(x * 2)", 2, closed, JIT_F32, FLOATS(0, NAN)));
    assert_false(passes("softmax(x * 2)", 2, closed, JIT_F32, FLOATS(0, 0)));
}

static void a_code_may_be_one_step_off_only_at_a_tie(void **state) {
    (void)state;
    float x[] = {0.25F, 0.42F};
    assert_true(passes("quantize(x, 0.1)", 2, x, JIT_S8, FLOATS(2, 4)));
    assert_true(passes("quantize(x, 0.1)", 2, x, JIT_S8, FLOATS(3, 4)));
    assert_false(passes("quantize(x, 0.1)", 2, x, JIT_S8, FLOATS(4, 4)));
    assert_false(passes("quantize(x, 0.1)", 2, x, JIT_S8, FLOATS(2, 5)));
    const char *through = "dequantize(quantize(x, 0.1), 2.0)";
    assert_true(passes(through, 2, x, JIT_F32, FLOATS(6, 8)));
    assert_false(passes(through, 2, x, JIT_F32, FLOATS(4, 8.1F)));
}

static void a_close_decision_may_go_either_way(void **state) {
    (void)state;
    const char *step = "select(x * 3 - 1 > 0, 5.0, 7.0)";
    assert_true(passes(step, 2, FLOATS(1 / 3.F, 0.34F), JIT_F32, FLOATS(5, 5)));
    assert_true(passes(step, 2, FLOATS(1 / 3.F, 0.34F), JIT_F32, FLOATS(7, 5)));
    assert_false(passes(step, 2, FLOATS(1 / 3.F, 0.34F), JIT_F32, FLOATS(7, 7)));
}

static void an_array_of_differences_may_be_older(void **state) {
    (void)state;
    const char *text = "gradfuse 1\ninput x: f32[]\noutput y = x\noutput z = -x\n";
    jit_graph *graph;
    assert_int_equal(jit_graph_parse(NULL, text, strlen(text), NULL, &graph), JIT_OK);
    jit_tensor x = {FLOATS(2), JIT_F32}, outputs[] = {x, {FLOATS(-3), JIT_F32}};
    struct {
        size_t size;
        double error;
    } older[3] = {{0}};
    assert_int_equal(jit_graph_check(graph, &x, 1, outputs, 2, NULL, (jit_difference *)older),
                     JIT_ERROR_INVALID);
    older[0].size = sizeof older[0];
    assert_int_equal(jit_graph_check(graph, &x, 1, outputs, 2, NULL, (jit_difference *)older),
                     JIT_ERROR_MISMATCH);
    assert_true(older[0].error == 0 && older[1].error == 0.5 && older[2].size == 0);
    jit_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_allowance_follows_the_types),
        cmocka_unit_test(a_small_element_is_not_hidden_by_a_large_one),
        cmocka_unit_test(a_cancelling_sum_is_judged_by_its_terms),
        cmocka_unit_test(nan_and_infinity_must_be_in_the_same_places),
        cmocka_unit_test(a_code_may_be_one_step_off_only_at_a_tie),
        cmocka_unit_test(a_close_decision_may_go_either_way),
        cmocka_unit_test(an_array_of_differences_may_be_older),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
