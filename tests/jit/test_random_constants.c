// Random graphs with some inputs constant, compiled with pack_constants and run several times
// against the interpreter. See tests/support/property.h.
#include "tests/support/property.h"
#include "tests/support/random_graph.h"

#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static trial_generator inner;

static void with_constants(struct trial *trial, struct choices *choices) {
    inner(trial, choices);
    struct text text = {0};
    for (const char *line = trial->text; *line;) {
        int length = (int)strcspn(line, "\n");
        bool marks = strncmp(line, "input ", strlen("input ")) == 0 && !one_in(choices, 3);
        append(trial->context, &text, "%.*s%s\n", length, line, marks ? " constant" : "");
        line += length + (line[length] != 0);
    }
    trial->text = text_string(&text);
    trial->pack_constants = true;
    trial->evaluator = false;
    trial->rewrites.count = 0; // hoisting may take their work
}

static void holds(const char *name, trial_generator generate, int count) {
    inner = generate;
    assert_true(property_holds(name, with_constants, count));
}

static void primitives(void **state) {
    (void)state;
    holds("views", random_view_graph, 8);
    holds("reductions", random_reduction_graph, 12);
    holds("contractions", random_contraction_graph, 8);
    holds("matmuls", random_matmul_graph, 8);
    holds("mixed", random_mixed_graph, 12);
    holds("symbolic", random_symbolic_graph, 12);
}

static void attention(void **state) {
    (void)state;
    holds("forward", random_attention_forward, 4);
    holds("gradient", random_attention_gradient, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(primitives), cmocka_unit_test(attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
