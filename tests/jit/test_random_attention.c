// Random attention graphs: they fuse, and match the interpreter. See tests/support/property.h.
#include "tests/support/property.h"
#include "tests/support/random_graph.h"

#include <stdarg.h>

#include <cmocka.h>

static void forward(void **state) {
    (void)state;
    assert_true(property_holds("forward", random_attention_forward, 20));
}

static void backward(void **state) {
    (void)state;
    assert_true(property_holds("backward", random_attention_backward, 20));
}

static void gradient(void **state) {
    (void)state;
    assert_true(property_holds("gradient", random_attention_gradient, 15));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forward),
        cmocka_unit_test(backward),
        cmocka_unit_test(gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
