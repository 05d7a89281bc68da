// The rule engine. The rules here are about matching, and most of them are not true.
#include "tests/support/rewriting.h"

#include <string.h>

#define INPUTS                                                                                     \
    "input x: f32[4, 4]; input y: f32[4, 4]; input z: f32[4, 4]; input v: f32[4]; input s: "       \
    "f32[]\n"

// `before` and `after` follow INPUTS. A NULL `after` is `before`.
static void assert_rewrites(const char *rule_text, const char *before, const char *after) {
    struct context context = {0};
    jit_rules *rules = parsed_rules(rule_text);
    jit_graph *graph = parsed_graph(rules, formatted(&context, INPUTS "%s", before)),
              *result = NULL;
    jit_graph *expected =
        parsed_graph(rules, formatted(&context, INPUTS "%s", after ? after : before));
    jit_optimize_options options = {sizeof options, .passes = "inline,simplify"};
    if (jit_graph_optimize(graph, &options, &result, NULL) != JIT_OK)
        fail_msg("%s", jit_last_error());
    assert_same_structure(result, expected);
    jit_graph_release(graph);
    jit_graph_release(result);
    jit_graph_release(expected);
    jit_rules_release(rules);
    context_release(&context);
}

static void commutative_operands_match_in_both_orders(void **state) {
    (void)state;
    const char *rule = "rule r exact: a * b + exp(a) => a - b";
    assert_rewrites(rule, "output o = exp(x) + y * x", "output o = x - y");
    assert_rewrites(rule, "output o = exp(z) + y * x", NULL);
    assert_rewrites("rule r exact: a - exp(b) => a", "output o = exp(x) - y", NULL);
    rule = "rule r exact: contract(\"mk,kn->mn\", a, exp(b)) => a - b";
    assert_rewrites(rule, "output o = contract(\"ij,hi->hj\", exp(y), x)", "output o = x - y");
    assert_rewrites(rule, "output o = contract(\"ij,ih->hj\", exp(y), x)", NULL);
}

static void numbers_match_exactly(void **state) {
    (void)state;
    assert_rewrites("rule r exact: a * (1 / 10) => a", "output o = 0.1 * bf16(x)",
                    "output o = bf16(x)");
    assert_rewrites("rule r exact: a * 0.1 => a", "output o = x * 0.1000001", NULL);
    assert_rewrites("rule r exact: a + 0 => a", "output o = x + -0.0", NULL);
    assert_rewrites("rule r exact: a * 0.5 => a", "output o = s32(x) * 0", NULL);
}

static void options_match_by_meaning(void **state) {
    (void)state;
    const char *rule = "rule r exact: log(softmax(a)) => log_softmax(a)";
    assert_rewrites(rule, "output o = log(softmax(x, 1))", "output o = log_softmax(x)");
    assert_rewrites(rule, "output o = log(softmax(x, 0))", NULL);
    rule = "rule r exact: reduce(add, a, [-1]) => reduce(max, a, [0])";
    assert_rewrites(rule, "output o = reduce(add, x, [1])", "output o = reduce(max, x, [0])");
    assert_rewrites(rule, "output o = reduce(add, x, [0]) + reduce(min, x, [1])", NULL);
    rule = "rule r exact: permute(permute(a, p), inverse(p)) => a";
    assert_rewrites(rule, "output o = transpose(transpose(x))", "output o = x");
    assert_rewrites(rule, "output o = permute(permute(unsqueeze(x, 0), [1, 2, 0]), [1, 2, 0])",
                    NULL);
}

static void patterns_see_through_implied_broadcasts(void **state) {
    (void)state;
    const char *rule = "rule r exact: a / sum(a, -1, keep_dims=true) => a";
    assert_rewrites(rule, "output o = x / sum(x, 1, keep_dims=true)", "output o = x");
    rule = "rule r exact: a + exp(b) => a - b";
    assert_rewrites(rule, "output o = x + exp(v)", "output o = x - v");
    assert_rewrites(rule, "output o = x + broadcast(exp(v), [4, 4], [0])", NULL);
}

static void guards_and_types_hold_a_rule_back(void **state) {
    (void)state;
    const char *rule = "rule r exact: -e; e = exp(a); when uses(e) == 1 => a";
    assert_rewrites(rule, "output o = -exp(x)", "output o = x");
    assert_rewrites(rule, "output o = -exp(x); output p = exp(x)", NULL);
    assert_rewrites("rule r exact: exp(a) => bf16(a)", "output o = exp(x)", NULL);
    assert_rewrites("rule r exact: exp(a) => a when shape(a)[1] == 4", "output o = exp(v)", NULL);
    assert_rewrites("rule r exact: exp(a) => 2", "output o = exp(v)", "output o = full([4], 2)");
    assert_rewrites("rule r exact: exp(a) => concat(split(a, [2, shape(a)[0] - 2]), 0)",
                    "input u: f32[N]; output o = exp(u)", NULL);
}

static void replacements_are_rewritten_too(void **state) {
    (void)state;
    assert_rewrites("rule r exact: -exp(a) => exp(-a)\nrule t exact: -(-a) => a",
                    "output o = -exp(exp(exp(-x)))", "output o = exp(exp(exp(x)))");
}

static void added_definitions_are_opened_unless_they_are_matched(void **state) {
    (void)state;
    assert_rewrites("def f(a) = g(a) + 1\ndef g(a) = relu(relu(a))\n"
                    "rule r exact: relu(relu(a)) => relu(a)",
                    "output o = f(x)", "output o = relu(x) + 1");
    assert_rewrites("def f(a) = g(a) + 1\ndef g(a) = -a\nrule r exact: g(a) + 1 => a",
                    "output o = f(x) * g(y)", "output o = x * g(y)");
}

static void further_roots_are_found_among_users(void **state) {
    (void)state;
    const char *rule = "rule r exact:\n a = exp(g * p)\n b = tanh(g + q)\n c? = sum(g, 0)\n"
                       " => a, b = p, q\n c = amax(g, 0)";
    assert_rewrites(rule, "output b = tanh(z + x); output a = exp(y * x)",
                    "output b = z; output a = y");
    assert_rewrites(rule,
                    "output d = sum(x, 1); output c = sum(x, 0)\n"
                    "output b = tanh(x + z); output a = exp(x * y) + b",
                    "output d = sum(x, 1); output c = amax(x, 0); output b = z; output a = y + z");
    assert_rewrites(rule, "output a = exp(x * y); output c = sum(x, 0)", NULL);
}

static void a_root_may_be_part_of_its_replacement(void **state) {
    (void)state;
    assert_rewrites("rule r exact: a = exp(g); b = log(g) => b = beside(b, a)",
                    "output a = exp(x); output b = -log(x)",
                    "output a = exp(x); output b = -beside(log(x), a)");
}

static void cycles_are_refused(void **state) {
    (void)state;
    const char *rule = "rule r exact: a = g * w; b = exp(g) => b = beside(b, a)";
    assert_rewrites(rule, "output a = x * tanh(exp(x))", NULL);
    // Either match is fine alone, and the two together are a cycle.
    assert_rewrites(rule, "output a = x * -exp(y); output b = y * -exp(x)",
                    "output a = x * -exp(y); output b = y * -beside(exp(x), a)");
}

static void regions_are_captured_whole(void **state) {
    (void)state;
    const char *rule = "rule r exact: permute(@f(a), p) => @f(permute(a, p))";
    assert_rewrites(rule, "u = reshape(x, [2, 8]); output o = transpose(gelu(u * s) + exp(u) * 2)",
                    "u = transpose(reshape(x, [2, 8])); output o = gelu(u * s) + exp(u) * 2");
    assert_rewrites(rule, "output o = transpose(softmax(x))", NULL);
    assert_rewrites("rule r exact: permute(@f(matmul(a, b)), p) => @f(a)",
                    "output o = transpose(matmul(x, y) + z)", NULL);
    assert_rewrites("rule r exact: @f(matmul(a, b) + c, ...) => @f(a - c)",
                    "output o = relu(z + matmul(x, y)) * v", "output o = relu(x - z) * v");
    assert_rewrites("rule r exact: sum(@f(matmul(a, b), softmax(c))) => amax(@f(a, c))",
                    "output o = sum(tanh(softmax(z)) - matmul(x, y))",
                    "output o = amax(tanh(z) - x)");
}

static void inline_definitions_are_taken_apart(void **state) {
    (void)state;
    const char *rule = "rule r exact: matmul(transpose(a), square(b)) => a - b";
    assert_rewrites(rule, "output o = matmul(permute(-x, [1, 0]), y * y)", "output o = -x - y");
    assert_rewrites(rule, "output o = matmul(transpose(x), y * z)", NULL);
    assert_rewrites(rule, "output o = matmul(flip(x, 0), y * y)", NULL);
    rule = "rule r exact: transpose(exp(a), i, j) => exp(transpose(a, i, j)) * j";
    assert_rewrites(rule, "u = reshape(x, [2, 2, 4]); output o = transpose(exp(u), 0, 2)",
                    "u = reshape(x, [2, 2, 4]); output o = exp(transpose(u, 0, 2)) * 2");
    assert_rewrites("rule r exact: where(a < b, a, 0) => b", "output o = select(x < y, x, 0)",
                    "output o = y");
    assert_rewrites("rule r exact: a + square(b) => a - b", "output o = v * v + x",
                    "output o = x - v");
    assert_rewrites("def g(a) = -a\ninline def f(a) = g(exp(a)) * 2\n"
                    "rule r exact: b = log(a); c = f(a) => c = b",
                    "output b = log(x); output c = f(x)", "output b = log(x); output c = b");
}

static void looping_rules_are_named(void **state) {
    (void)state;
    static const char *const loops[] = {
        "rule ping exact: exp(a) => log(a)\nrule pong exact: log(a) => exp(a)",
        "rule ping exact: exp(a) => log(-a)\nrule pong exact: log(a) => -exp(a)",
        "rule ping exact: b = exp(a); c = tanh(a) => b = log(a)\nrule pong exact: log(a) => exp(a)",
    };
    for (int i = 0; i < COUNT_OF(loops); i++) {
        jit_rules *rules = parsed_rules("rule bystander exact: sin(a) => a");
        assert_int_equal(parse_rules_text(rules, loops[i]), JIT_OK);
        jit_graph *graph = parsed_graph(rules, INPUTS "output o = exp(sin(x)) + tanh(x)"), *result;
        assert_int_equal(jit_graph_optimize(graph, NULL, &result, NULL), JIT_ERROR_LIMIT);
        assert_contains(jit_last_error(), "firing: `ping` (t.rules:2:6), `pong` (t.rules:3:6)");
        assert_null(strstr(jit_last_error(), "bystander"));
        jit_graph_release(graph);
        jit_rules_release(rules);
    }
}

// Each value is used twice, and a rule carries a negation from one end to the other.
static void long_chains_need_no_stack(void **state) {
    (void)state;
    enum {
        LENGTH = 10000
    };
    struct context context = {0};
    struct text before = {0}, after = {0};
    append(&context, &before, "t0 = -x\n");
    append(&context, &after, "t0 = x\n");
    for (int i = 1; i <= LENGTH; i++) {
        append(&context, &before, "t%d = t%d + t%d\n", i, i - 1, i - 1);
        append(&context, &after, "t%d = t%d + t%d\n", i, i - 1, i - 1);
    }
    append(&context, &before, "output o = t%d", LENGTH);
    append(&context, &after, "output o = -t%d", LENGTH);
    assert_rewrites("rule r exact: -a + -b => -(a + b)", before.bytes, after.bytes);
    context_release(&context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commutative_operands_match_in_both_orders),
        cmocka_unit_test(numbers_match_exactly),
        cmocka_unit_test(options_match_by_meaning),
        cmocka_unit_test(patterns_see_through_implied_broadcasts),
        cmocka_unit_test(guards_and_types_hold_a_rule_back),
        cmocka_unit_test(replacements_are_rewritten_too),
        cmocka_unit_test(added_definitions_are_opened_unless_they_are_matched),
        cmocka_unit_test(further_roots_are_found_among_users),
        cmocka_unit_test(a_root_may_be_part_of_its_replacement),
        cmocka_unit_test(cycles_are_refused),
        cmocka_unit_test(regions_are_captured_whole),
        cmocka_unit_test(inline_definitions_are_taken_apart),
        cmocka_unit_test(looping_rules_are_named),
        cmocka_unit_test(long_chains_need_no_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
