// Random graphs of primitives, compiled against interpreted. See tests/support/property.h.
#include "tests/support/property.h"
#include "tests/support/random_graph.h"

#include <stdarg.h>

#include <cmocka.h>

static void elementwise(void **state) {
    (void)state;
    assert_true(property_holds("elementwise", random_elementwise_graph, 30));
}

static void views(void **state) {
    (void)state;
    assert_true(property_holds("views", random_view_graph, 30));
}

static void reductions(void **state) {
    (void)state;
    assert_true(property_holds("reductions", random_reduction_graph, 30));
}

static void contractions(void **state) {
    (void)state;
    assert_true(property_holds("contractions", random_contraction_graph, 30));
}

static void matmuls(void **state) {
    (void)state;
    assert_true(property_holds("matmuls", random_matmul_graph, 30));
}

static void scans(void **state) {
    (void)state;
    assert_true(property_holds("scans", random_scan_graph, 20));
}

static void sorts(void **state) {
    (void)state;
    assert_true(property_holds("sorts", random_sort_graph, 20));
}

static void groups(void **state) {
    (void)state;
    assert_true(property_holds("groups", random_grouped_graph, 20));
}

static void windows(void **state) {
    (void)state;
    assert_true(property_holds("windows", random_window_graph, 30));
}

static void mixed(void **state) {
    (void)state;
    assert_true(property_holds("mixed", random_mixed_graph, 20));
}

static void symbolic(void **state) {
    (void)state;
    assert_true(property_holds("symbolic", random_symbolic_graph, 30));
}

static void updates(void **state) {
    (void)state;
    assert_true(property_holds("updates", random_state_graph, 40));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementwise),  cmocka_unit_test(views),   cmocka_unit_test(reductions),
        cmocka_unit_test(contractions), cmocka_unit_test(matmuls), cmocka_unit_test(mixed),
        cmocka_unit_test(symbolic),     cmocka_unit_test(scans),   cmocka_unit_test(sorts),
        cmocka_unit_test(groups),       cmocka_unit_test(updates), cmocka_unit_test(windows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
