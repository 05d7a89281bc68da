// Building, reading and rewriting graphs through the public API.
#include "tests/support/rewriting.h"

#include <string.h>

#define OK(call) assert_int_equal(call, JIT_OK)

static void assert_graph_is(const jit_graph *graph, const char *text) {
    jit_graph *expected = parsed_graph(NULL, text);
    assert_same_structure(graph, expected);
    jit_graph_release(expected);
}

static jit_value *applied(jit_graph *graph, const char *expression, jit_value *operand) {
    jit_value *value = NULL;
    OK(jit_graph_apply(graph, expression, &operand, operand != NULL, &value));
    return value;
}

static void building_matches_text(void **state) {
    (void)state;
    jit_graph *graph = NULL;
    jit_value *operands[2], *y = NULL;
    float elements[] = {1, 2, 3, 4};
    OK(jit_graph_create(NULL, &graph));
    OK(jit_graph_input(graph, "x", "f32[B, 2] strides [1, B] constant", &operands[0]));
    OK(jit_graph_constant(graph,
                          &(jit_tensor){elements, JIT_F32, 2, (int64_t[]){2, 2}, (int64_t[]){1, 2}},
                          &operands[1]));
    OK(jit_graph_apply(graph, "softmax(matmul($0, $1) / B, axis=0)", operands, 2, &y));
    OK(jit_graph_output(graph, "y", y, "[4, 1]"));
    assert_graph_is(graph, "input x: f32[B, 2] strides [1, B] constant\n"
                           "w = constant(f32, [2, 2], [[1, 3], [2, 4]])\n"
                           "output y = softmax(matmul(x, w) / B, 0) strides [4, 1]");

    assert_string_equal(jit_value_op(y), "softmax");
    assert_string_equal(jit_value_op(jit_value_operand(y, 0)), "div");
    assert_null(jit_value_operand(y, 1));
    assert_int_equal(jit_value_dtype(y), JIT_F32);
    assert_int_equal(jit_value_rank(y), 2);
    assert_int_equal(jit_value_extent(y, 0), -1);
    assert_int_equal(jit_value_extent(y, 1), 2);
    static const char *const attributes[][2] = {
        {"axis", "0"}, {"shape", "[B, 2]"}, {"dtype", "f32"}};
    char *text = NULL;
    for (int i = 0; i < 3; i++) {
        OK(jit_value_attribute(graph, y, attributes[i][0], &text));
        assert_string_equal(text, attributes[i][1]);
        jit_text_release(text);
    }
    assert_int_equal(jit_value_attribute(graph, y, "order", &text), JIT_ERROR_INVALID);
    assert_contains(jit_last_error(), "expected axis, shape or dtype");
    jit_graph_release(graph);
}

static void a_hidden_op_is_told_from_what_hides_it(void **state) {
    (void)state;
    jit_rules *rules = parsed_rules("def exp(t) = t + 1\ndef gelu(t) = -t");
    jit_graph *graph = parsed_graph(rules, "input x: f32[3]");
    jit_rules_release(rules);
    static const char *const ops[] = {"exp", "builtin.exp", "gelu", "builtin.gelu"};
    static const char *const calls[] = {"exp(x)", "builtin.exp(x)", "gelu(x)", "builtin.gelu(x)"};
    for (int i = 0; i < 4; i++) {
        const jit_value *value = applied(graph, calls[i], NULL);
        assert_string_equal(jit_value_op(value), i < 2 ? "exp" : "gelu");
        for (int j = 0; j < 4; j++)
            assert_int_equal(jit_value_is_op(graph, value, ops[j]), i == j);
    }
    const jit_value *sine = applied(graph, "sin(x)", NULL);
    assert_true(jit_value_is_op(graph, sine, "sin") && jit_value_is_op(graph, sine, "builtin.sin"));
    assert_true(jit_value_is_op(graph, jit_value_operand(sine, 0), "builtin.input"));
    assert_false(jit_value_is_op(graph, sine, "nothing") || jit_value_is_op(graph, NULL, "sin"));
    jit_graph_release(graph);
}

static void a_failed_call_changes_nothing(void **state) {
    (void)state;
    jit_graph *graph = parsed_graph(NULL, "input x: f32[N]");
    jit_graph *other = parsed_graph(NULL, "input x: f32[N]");
    jit_value *x = applied(graph, "x", NULL), *foreign = applied(other, "x", NULL), *value = NULL;
    assert_int_equal(jit_graph_input(graph, "y", "f32[M, -1]", &value), JIT_ERROR_INVALID);
    assert_int_equal(jit_graph_input(graph, "x", "f32[K]", &value), JIT_ERROR_INVALID);
    assert_int_equal(jit_graph_apply(graph, "slice($0, 0, 0, 5) + $1", &x, 1, &value),
                     JIT_ERROR_INVALID);
    assert_string_equal(jit_last_error(), "expression:1:22: unknown name `$1`");
    assert_int_equal(jit_graph_apply(graph, "-$0", &foreign, 1, &value), JIT_ERROR_INVALID);
    assert_int_equal(jit_graph_output(graph, "o", x, "[P, Q]"), JIT_ERROR_INVALID);
    assert_null(value);
    OK(jit_graph_input(graph, "y", "f32[K]", &value));
    OK(jit_graph_output(graph, "o", value, NULL));
    assert_graph_is(graph, "input x: f32[N]; input y: f32[K]; output o = y");
    assert_int_equal(jit_graph_load(NULL, "/nonexistent/a.gf", &other), JIT_ERROR_IO);
    assert_int_equal(jit_graph_load(NULL, "/", &other), JIT_ERROR_IO);
    jit_graph_release(graph);
    jit_graph_release(other);
}

// Replaces each exp(x) by `data`, an expression of the exp itself and of x.
static jit_status replace_exponentials(jit_graph *graph, void *data) {
    jit_value *const *values = NULL;
    int count = 0;
    jit_status status = jit_graph_values(graph, &values, &count);
    for (int i = 0; i < count && status == JIT_OK; i++) {
        jit_value *operands[] = {values[i], jit_value_operand(values[i], 0)}, *replacement = NULL;
        if (!jit_value_is_op(graph, values[i], "exp"))
            continue;
        status = jit_graph_apply(graph, data, operands, 2, &replacement);
        if (status == JIT_OK)
            status = jit_graph_replace(graph, values[i], replacement);
    }
    return status;
}

static jit_status optimize_with(const jit_pass *pass, const jit_optimize_options *options,
                                jit_graph **result) {
    jit_rules *rules = parsed_rules("");
    OK(jit_rules_add_pass(rules, pass));
    jit_graph *graph = parsed_graph(rules, "input x: f32[3]; output o = exp(-exp(exp(x)))");
    jit_rules_release(rules);
    jit_status status = jit_graph_optimize(graph, options, result, NULL);
    jit_graph_release(graph);
    return status;
}

static void replacing_is_the_same_in_a_pass_and_outside(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"sin($1)", "input x: f32[3]; output o = sin(-sin(sin(x)))"},
        {"sin($0)", "input x: f32[3]; output o = sin(exp(-sin(exp(sin(exp(x))))))"},
        {"$1", "input x: f32[3]; output o = -x"},
    };
    for (int i = 0; i < 3; i++) {
        jit_graph *graph = parsed_graph(NULL, "input x: f32[3]; output o = exp(-exp(exp(x)))");
        OK(replace_exponentials(graph, (void *)cases[i][0]));
        assert_graph_is(graph, cases[i][1]);
        jit_graph_release(graph);
        jit_pass pass = {sizeof pass, "p", .run = replace_exponentials,
                         .data = (void *)cases[i][0]};
        OK(optimize_with(&pass, NULL, &graph));
        assert_graph_is(graph, cases[i][1]);
        jit_graph_release(graph);
    }
}

static void stale_handles_stand_for_what_they_became(void **state) {
    (void)state;
    jit_graph *graph = parsed_graph(NULL, "input x: f32[3]; output o = tanh(-exp(x))");
    jit_value *inner = applied(graph, "exp(x)", NULL), *outer = applied(graph, "-$0", inner);
    jit_value *fresh = applied(graph, "sin(x)", NULL);
    OK(jit_graph_replace(graph, inner, fresh));
    OK(jit_graph_replace(graph, fresh, applied(graph, "cos(x)", NULL)));
    OK(jit_graph_output(graph, "p", applied(graph, "-cos(x)", NULL), NULL));
    OK(jit_graph_replace(graph, outer, applied(graph, "abs($0)", inner)));
    assert_graph_is(graph, "input x: f32[3]; output o = tanh(abs(cos(x))); output p = abs(cos(x))");
    jit_graph_release(graph);
}

static void a_cycle_is_refused(void **state) {
    (void)state;
    const char *text = "input x: f32[3]; output o = sin(-exp(x))";
    jit_graph *graph = parsed_graph(NULL, text);
    assert_int_equal(
        jit_graph_replace(graph, applied(graph, "exp(x)", NULL), applied(graph, "-exp(x)", NULL)),
        JIT_ERROR_INVALID);
    assert_contains(jit_last_error(), "cycle");
    assert_graph_is(graph, text);
    jit_graph_release(graph);
}

static void passes_keep_their_place_and_name(void **state) {
    (void)state;
    jit_graph *graph = NULL;
    jit_pass pass = {sizeof pass, "mine", "1", "fuse", replace_exponentials, "relu($1)"};
    OK(optimize_with(&pass, NULL, &graph));
    assert_graph_is(graph, "input x: f32[3]; output o = max(-max(max(x, 0), 0), 0)");
    jit_graph_release(graph);
    OK(optimize_with(&pass, &(jit_optimize_options){sizeof(jit_optimize_options), NULL, "mine"},
                     &graph));
    assert_graph_is(graph, "input x: f32[3]; output o = exp(-exp(exp(x)))");
    jit_graph_release(graph);

    pass.data = "bf16($1)";
    assert_int_equal(optimize_with(&pass, NULL, &graph), JIT_ERROR_INVALID);
    assert_string_equal(jit_last_error(),
                        "pass `mine`: failed: the replacement is bf16[3]; expected f32[3]");

    jit_rules *rules = parsed_rules("");
    pass.after = "later";
    assert_int_equal(jit_rules_add_pass(rules, &pass), JIT_ERROR_INVALID);
    pass.after = NULL;
    pass.name = "builtin.simplify";
    assert_int_equal(jit_rules_add_pass(rules, &pass), JIT_ERROR_INVALID);
    assert_int_equal(jit_rules_load_plugin(rules, "/nonexistent/a.so"), JIT_ERROR_IO);
    jit_rules_release(rules);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(building_matches_text),
        cmocka_unit_test(a_hidden_op_is_told_from_what_hides_it),
        cmocka_unit_test(a_failed_call_changes_nothing),
        cmocka_unit_test(replacing_is_the_same_in_a_pass_and_outside),
        cmocka_unit_test(stale_handles_stand_for_what_they_became),
        cmocka_unit_test(a_cycle_is_refused),
        cmocka_unit_test(passes_keep_their_place_and_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
