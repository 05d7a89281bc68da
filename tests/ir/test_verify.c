// Each test damages a sound graph as a careless pass might.
#include "ir/build.h"
#include "ir/verify.h"

#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

struct fixture {
    struct context context;
    struct graph *graph;
    struct node *x, *negated, *y;
};

static struct node *add_vector(struct graph *graph, const char *name) {
    const struct dim *length = graph_symbol(graph, "N");
    return graph_add_input(graph, name, DTYPE_F32, &length, 1, NULL);
}

static int set_up(void **state) {
    struct fixture *f = *state = test_calloc(1, sizeof *f);
    f->graph = graph_create(&f->context, NULL);
    f->x = add_vector(f->graph, "x");
    f->negated = build_unary(f->graph, OP_NEG, f->x);
    f->y = build_binary(f->graph, OP_ADD, f->negated, f->x);
    graph_add_output(f->graph, "y", f->y, NULL);
    return !graph_verify(&f->context, f->graph);
}

static int tear_down(void **state) {
    context_release(&((struct fixture *)*state)->context);
    test_free(*state);
    return 0;
}

static void assert_fault(struct fixture *f, const char *words) {
    assert_false(graph_verify(&f->context, f->graph));
    if (!strstr(f->context.message, words))
        fail_msg("expected '%s' in '%s'", words, f->context.message);
}

static void set_operand(struct node *node, int index, struct node *operand) {
    ((struct node **)node->operands)[index] = operand;
}

static void wrong_type(void **state) {
    struct fixture *f = *state;
    f->y->dtype = DTYPE_F16;
    assert_fault(f, "should be f32[N]");
}

static void cycle(void **state) {
    struct fixture *f = *state;
    set_operand(f->negated, 0, f->y);
    assert_fault(f, "cycle");
}

static void value_of_another_graph(void **state) {
    struct fixture *f = *state;
    f->graph->outputs.items[0].node = add_vector(graph_create(&f->context, NULL), "other");
    assert_fault(f, "the input 'other' is of another graph");
}

static void input_without_a_port(void **state) {
    struct fixture *f = *state;
    f->graph->inputs.count = 0;
    assert_fault(f, "the input 'x' is not one of the graph's inputs");
}

static void unknown_symbol(void **state) {
    struct fixture *f = *state;
    graph_add_output(f->graph, "count", build_iota(f->graph, dim_symbol(&f->context, 1)), NULL);
    assert_fault(f, "a symbol that the graph lacks");
}

static void unknown_symbol_in_strides(void **state) {
    struct fixture *f = *state;
    const struct dim *stride = dim_symbol(&f->context, 1);
    graph_add_output(f->graph, "z", f->y, &stride);
    assert_fault(f, "'z' has strides");
}

static void value_that_is_not_interned(void **state) {
    struct fixture *f = *state;
    struct node *twin = duplicate(&f->context, f->negated, sizeof *twin);
    twin->id = f->graph->node_count++;
    graph_add_output(f->graph, "z", twin, NULL);
    assert_fault(f, "twice");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(wrong_type),
        TEST(cycle),
        TEST(value_of_another_graph),
        TEST(input_without_a_port),
        TEST(unknown_symbol),
        TEST(unknown_symbol_in_strides),
        TEST(value_that_is_not_interned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
