// Loading rule files.
#include "tests/support/rewriting.h"

static void errors_give_place_and_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"input x: f32[]", "t.rules:2:1: expected `def`, `grad` or `rule`"},
        {"def f(x) = g(x)", "t.rules:2:12: unknown op `g`"},
        {"def f(x, x) = x", "t.rules:2:10: there is already a parameter `x`"},
        {"def f(x):\n  y = x", "t.rules:2:5: `f` can end without a result"},
        {"def f(x):\nreturn x", "t.rules:3:1: expected an indented block"},
        {"def f(x) = x\ndef f(y) = y", "t.rules:3:5: `f` is already defined, at t.rules:2:5"},
        {"def `builtin.exp`(x) = x", "`builtin.exp` is part of the language"},
        {"def f(x) = builtin.f(x)", "t.rules:2:12: unknown op `f`"},
        {"def f(x) = builtin.exp", "expected `(`"},
        {"grad y = exp(x): dz = dy", "t.rules:2:1: this gives no gradient"},
        {"grad y = exp(x): dx = dy * z", "t.rules:2:28: unknown name `z`"},
        {"grad y = shape(x): dx = dy", "expected a call of a primitive"},
        {"grad y = exp(x): dx = dy\ngrad y = exp(z): dz = y",
         "t.rules:3:1: this gradient can never"},
        {"rule r: x => x", "t.rules:2:7: expected what the rule promises"},
        {"rule r exact in expand: exp(x) => x", "t.rules:2:17: expected a phase of rules"},
        {"rule r exact: exp(x)\nrule s exact: log(x) => x", "t.rules:3:1: expected `=>`"},
        {"rule r exact: exp(x) =>", "expected a replacement"},
        {"rule r exact: exp(x) => y", "t.rules:2:25: unknown name `y`"},
        {"rule r exact: exp(transpose(x)) => y", "t.rules:2:36: unknown name `y`"},
        {"rule r exact: x => x", "t.rules:2:15: expected a pattern that starts with"},
        {"rule r exact: a = exp(x) => b = x", "this replaces nothing"},
        {"rule r exact: a = exp(x); b = log(y) => a = b",
         "t.rules:2:27: this root shares no value"},
        {"rule r exact: a? = exp(x) => x", "only a root after the first can be optional"},
        {"rule r exact in fuse: relu(x) => x", "t.rules:2:23: `relu` is a definition"},
        {"rule r exact: exp(x) => x\nrule r exact: log(x) => x", "there is already a rule `r`"},
        {"rule r exact: a * exp(b) => a\nrule s exact: exp(-c) * 2 => c when rank(c) == 1",
         "t.rules:3:6: rule `s` can never fire: `r` at t.rules:2:6"},
    };
    jit_rules *rules = parsed_rules("");
    const struct rule_set *before = rules->set;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(parse_rules_text(rules, cases[i][0]), JIT_ERROR_INVALID);
        assert_contains(jit_last_error(), cases[i][1]);
        assert_ptr_equal(rules->set, before);
    }
    jit_rules_release(rules);
}

static void narrower_rules_shadow_nothing(void **state) {
    (void)state;
    jit_rules_release(parsed_rules("rule a exact: x * x => x\n"
                                   "rule b exact: x * 2 => x\n"
                                   "rule c exact: x * y => x when rank(x) == 1\n"
                                   "rule d exact in layout: x * y => x\n"
                                   "rule e exact: x * y => x\n"
                                   "rule f exact: softmax(x) => x\n"
                                   "rule g exact: softmax(x, axis) => x\n"));
}

static void a_wildcard_is_none_of_the_named_variables(void **state) {
    (void)state;
    jit_rules *rules = parsed_rules("");
    // The first rule covers the second only if `_1` and `_` may differ.
    assert_int_equal(
        parse_rules_text(rules, "rule a exact: _1 - _ => _1\nrule b exact: x - y => x"),
        JIT_ERROR_INVALID);
    assert_contains(jit_last_error(), "rule `b` can never fire");
    jit_rules_release(rules);
}

static void gradients_with_many_names_load(void **state) {
    (void)state;
    struct context context = {0};
    struct text list = {0};
    for (int i = 0; i < 8 * TEXT_MAX_PATTERN; i++)
        append(&context, &list, "[v%d for v%d in [1]], ", i, i);
    jit_rules_release(parsed_rules(formatted(&context,
                                             "def f(x, l) = x\n"
                                             "grad y = f(x, [%s 1]): dx = dy\n"
                                             "grad y = f(x, [%s 2]): dx = dy",
                                             list.bytes, list.bytes)));
    context_release(&context);
}

static void the_digest_follows_the_text(void **state) {
    (void)state;
    jit_rules *sets[] = {parsed_rules("def f(x) = x + 1"), parsed_rules("def f(x) = x + 1"),
                         parsed_rules("def f(x) = x + 2")};
    const uint64_t *first = rule_set_library(sets[0]->set)->digest;
    assert_memory_equal(first, rule_set_library(sets[1]->set)->digest, 16);
    assert_memory_not_equal(first, rule_set_library(sets[2]->set)->digest, 16);
    for (int i = 0; i < COUNT_OF(sets); i++)
        jit_rules_release(sets[i]);
}

static void a_graph_keeps_the_set_that_it_was_made_with(void **state) {
    (void)state;
    jit_rules *rules = parsed_rules("def f(x) = g(x)\ndef g(x) = x + 1");
    jit_graph *graph = parsed_graph(rules, "input x: f32[]");
    assert_int_equal(parse_rules_text(rules, "def h(x) = f(x)"), JIT_OK);
    jit_rules_release(rules);
    jit_value *value = NULL;
    assert_int_equal(jit_graph_apply(graph, "f(x)", NULL, 0, &value), JIT_OK);
    assert_int_equal(jit_graph_apply(graph, "h(x)", NULL, 0, &value), JIT_ERROR_INVALID);
    jit_graph_release(graph);
}

static jit_status give_up(jit_graph *graph, void *data) {
    (void)graph;
    (void)data;
    return JIT_ERROR_UNSUPPORTED;
}

static void a_failing_pass_is_not_blamed_for_an_older_error(void **state) {
    (void)state;
    jit_rules *rules = parsed_rules("");
    jit_pass pass = {sizeof pass, .name = "split_axes", .run = give_up};
    assert_int_equal(jit_rules_add_pass(rules, &pass), JIT_OK);
    assert_int_equal(jit_rules_add_pass(rules, &pass), JIT_ERROR_INVALID);
    jit_graph *graph = parsed_graph(rules, "input x: f32[]"), *optimized = NULL;
    assert_int_equal(jit_graph_optimize(graph, NULL, &optimized, NULL), JIT_ERROR_UNSUPPORTED);
    assert_contains(jit_last_error(), "pass `split_axes`: failed: it returned an error of its own");
    jit_graph_release(graph);
    jit_rules_release(rules);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_give_place_and_cause),
        cmocka_unit_test(narrower_rules_shadow_nothing),
        cmocka_unit_test(a_wildcard_is_none_of_the_named_variables),
        cmocka_unit_test(gradients_with_many_names_load),
        cmocka_unit_test(the_digest_follows_the_text),
        cmocka_unit_test(a_graph_keeps_the_set_that_it_was_made_with),
        cmocka_unit_test(a_failing_pass_is_not_blamed_for_an_older_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
