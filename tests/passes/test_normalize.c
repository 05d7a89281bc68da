// Random graphs that are mostly views, held against the interpreter after each pass. They compute
// in integers, so that reassociating must change nothing at all.
#include "ir/build.h"
#include "ir/compare.h"
#include "ir/verify.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"

#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    MAX_PORTS = 64,
    MAX_ELEMENTS = 1500,
    STEPS = 24,
};

static const int64_t symbols[] = {2, 3};

struct maker {
    struct context *context;
    struct graph *graph;
    node_list values;
    unsigned seed;
};

static int below(struct maker *maker, int limit) {
    return (rand_r(&maker->seed) >> 8) % limit;
}

static int64_t bound(const struct dim *dim) {
    int64_t value = 0;
    assert_true(dim_evaluate(dim, symbols, &value));
    return value;
}

static const struct dim *some_extent(struct maker *maker) {
    static const int extents[] = {1, 1, 2, 2, 3, 4, 6, 12};
    if (below(maker, 5) == 0)
        return dim_symbol(maker->context, below(maker, 2));
    int extent = below(maker, 80) ? extents[below(maker, COUNT_OF(extents))] : 0;
    return dim_constant(maker->context, extent);
}

static struct node *some_input(struct maker *maker, const struct dim *const *shape, int rank) {
    const char *name = formatted(maker->context, "x%d", maker->graph->inputs.count);
    enum dtype dtype = below(maker, 2) ? DTYPE_S8 : DTYPE_S32;
    return build_cast(maker->graph, graph_add_input(maker->graph, name, dtype, shape, rank, NULL),
                      DTYPE_S32);
}

static void shuffle(struct maker *maker, int *items, int count) {
    for (int i = 0; i < count; i++) {
        int j = below(maker, i + 1);
        items[i] = items[j];
        items[j] = i;
    }
}

static struct node *permuted(struct maker *maker, struct node *x) {
    int order[MAX_RANK] = {0};
    shuffle(maker, order, x->rank);
    return build_permute(maker->graph, x, order);
}

// Merges some axes, and splits some by what divides them.
static struct node *reshaped(struct maker *maker, struct node *x) {
    const struct dim *shape[2 * MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        const struct dim *extent = x->shape[axis], *factor = some_extent(maker);
        if (rank && below(maker, 2))
            extent = dim_mul(maker->context, shape[--rank], extent);
        const struct dim *rest =
            dim_equals(factor, 0) ? NULL : dim_exact_div(maker->context, extent, factor);
        shape[rank++] = rest ? rest : extent;
        if (rest)
            shape[rank++] = factor;
    }
    return rank > 7 ? x : build_reshape(maker->graph, x, shape, rank);
}

static struct node *spread(struct maker *maker, struct node *x) {
    const struct dim *shape[MAX_RANK];
    int axes[MAX_RANK], added = below(maker, x->rank + 1);
    shape[added] = some_extent(maker);
    for (int axis = 0; axis < x->rank; axis++) {
        axes[axis] = axis + (axis >= added);
        shape[axes[axis]] = dim_equals(x->shape[axis], 1) ? some_extent(maker) : x->shape[axis];
    }
    return build_broadcast(maker->graph, x, shape, x->rank + 1, axes);
}

// Another value of the shape of `x`.
static struct node *partner(struct maker *maker, struct node *x) {
    const struct dim *elements = node_elements(maker->context, x), *shape[MAX_RANK];
    struct node *other = maker->values.items[below(maker, maker->values.count)];
    if (node_elements(maker->context, other) == elements)
        return build_reshape(maker->graph, other, x->shape, x->rank);
    if (below(maker, 4) == 0) {
        struct node *count = build_iota(maker->graph, elements);
        return build_cast(maker->graph, build_reshape(maker->graph, count, x->shape, x->rank),
                          DTYPE_S32);
    }
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = below(maker, 2) ? x->shape[axis] : dim_constant(maker->context, 1);
    return build_broadcast(maker->graph, some_input(maker, shape, x->rank), x->shape, x->rank,
                           NULL);
}

static struct node *contracted(struct maker *maker, struct node *x) {
    int labels[2][MAX_RANK] = {0}, kept[MAX_RANK] = {0}, rank = 0;
    struct node *y = partner(maker, x);
    axis_set only_x = (axis_set)below(maker, 256) & all_axes(x->rank);
    only_x &= (axis_set)below(maker, 256);
    y = build_reduce(maker->graph, OP_MAX, y, only_x);
    for (int axis = 0; axis < x->rank; axis++) {
        labels[0][axis] = axis;
        if (!has_axis(only_x, axis))
            labels[1][axis_rank(~only_x, axis)] = axis;
        if (has_axis(only_x, axis) || below(maker, 3))
            kept[rank++] = axis;
    }
    return build_labelled_contract(maker->graph, x, labels[0], y, labels[1], kept, rank);
}

static struct node *indexed(struct maker *maker, struct node *x, int axis) {
    struct context *context = maker->context;
    const struct dim *extent = x->shape[axis], *two = dim_constant(context, 2);
    switch (below(maker, 4)) {
    case 0:
        return build_concat(maker->graph, (struct node *[]){x, partner(maker, x)}, 2, axis);
    case 1:
        return graph_node(maker->graph, OP_REPEAT, &x, 1,
                          (const struct attribute *[]){
                              attribute_integer(context, axis), attribute_dim(context, two),
                              attribute_dim(context, dim_mul(context, extent, two))});
    default:
        if (bound(extent) == 0)
            return x;
        return build_slice(maker->graph, x, axis, dim_offset(context, extent, -1),
                           below(maker, 2) ? extent : dim_constant(context, 1), -1);
    }
}

static struct node *looked_up(struct maker *maker, struct node *x) {
    struct node *table = maker->values.items[below(maker, maker->values.count)];
    struct node *operands[1 + MAX_RANK] = {table};
    for (int i = 1; i <= table->rank; i++)
        operands[i] = build_binary(maker->graph, OP_AND, i == 1 ? x : partner(maker, x),
                                   build_integer(maker->graph, DTYPE_S32, 1));
    if (below(maker, 2))
        return graph_node(maker->graph, OP_GATHER, operands, 1 + table->rank, NULL);
    operands[0] = x;
    const struct attribute *shape = attribute_dims(maker->context, table->shape, table->rank);
    return graph_node(maker->graph, OP_SCATTER_ADD, operands, 1 + table->rank, &shape);
}

static struct node *some_step(struct maker *maker, struct node *x) {
    static const enum op ops[] = {OP_ADD, OP_MUL, OP_SUB};
    switch (below(maker, 12)) {
    case 0:
    case 1:
        return permuted(maker, x);
    case 2:
    case 3:
        return build_binary(maker->graph, ops[below(maker, COUNT_OF(ops))], x, partner(maker, x));
    case 4:
        return spread(maker, x);
    case 5:
        return build_reduce(maker->graph, below(maker, 4) ? OP_ADD : OP_MIN, x,
                            x->rank ? axis_bit(below(maker, x->rank)) : 0);
    case 6:
        return contracted(maker, x);
    case 7:
        return x->rank ? indexed(maker, x, below(maker, x->rank)) : x;
    case 8:
        return maker->graph->inputs.count < MAX_PORTS / 3 ? looked_up(maker, x) : x;
    default:
        return reshaped(maker, x);
    }
}

static struct graph *some_graph(struct context *context, unsigned seed) {
    struct maker maker = {context, graph_create(context, NULL), .seed = seed};
    graph_symbol(maker.graph, "B");
    graph_symbol(maker.graph, "S");
    const struct dim *shape[] = {some_extent(&maker), some_extent(&maker), some_extent(&maker)};
    PUSH(context, maker.values, some_input(&maker, shape, COUNT_OF(shape)));
    for (int step = 0; step < STEPS; step++) {
        int last = maker.values.count - 1;
        struct node *x = maker.values.items[below(&maker, 6) ? last : below(&maker, last + 1)];
        struct node *y = some_step(&maker, x);
        assert_string_equal(context->message, "");
        if (y->rank <= 7 && bound(node_elements(context, y)) <= MAX_ELEMENTS)
            PUSH(context, maker.values, y);
    }
    graph_add_output(maker.graph, "last", maker.values.items[maker.values.count - 1], NULL);
    graph_add_output(maker.graph, "any", maker.values.items[below(&maker, maker.values.count)],
                     NULL);
    return maker.graph;
}

static void fill_inputs(const struct interpreter *interpreter, unsigned seed,
                        struct tensor *inputs) {
    for (int i = 0; i < interpreter->graph->inputs.count; i++) {
        const struct node *input = interpreter->graph->inputs.items[i].node;
        int64_t shape[MAX_RANK];
        assert_true(interpret_shape(interpreter, input, shape));
        inputs[i] = tensor_wrap(input->dtype, input->rank, shape, NULL, NULL);
        inputs[i].data = NEW(interpreter->context, int32_t, tensor_elements(&inputs[i]));
        for (int64_t at = 0; at < tensor_elements(&inputs[i]); at++)
            scalar_store(input->dtype, inputs[i].data, at,
                         (union scalar){.integer = rand_r(&seed) % 19 - 9});
    }
}

static int (*const passes[])(struct graph *) = {split_axes, sink_broadcasts, fold_operands,
                                                fold_sums};

static void assert_same_values(const struct interpreter *interpreter, const struct tensor *inputs,
                               const struct tensor *expected, unsigned seed) {
    struct tensor actual[2];
    assert_true(interpret_graph(interpreter, inputs, actual));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(actual[i].rank, expected[i].rank);
        assert_memory_equal(actual[i].shape, expected[i].shape, actual[i].rank * sizeof(int64_t));
        struct difference difference = compare_exactly(&expected[i], &actual[i]);
        if (!difference_is_allowed(&difference))
            fail_msg("output %d of graph %u has changed", i, seed);
        tensor_release(&actual[i]);
    }
}

static void passes_keep_values(void **state) {
    (void)state;
    int changes[COUNT_OF(passes)] = {0};
    for (unsigned seed = 1; seed <= 1500; seed++) {
        struct context context = {0};
        struct graph *graph = some_graph(&context, seed);
        struct interpreter interpreter = {&context, graph, symbols, 1};
        struct tensor inputs[MAX_PORTS], expected[2];
        fill_inputs(&interpreter, seed, inputs);
        assert_true(interpret_graph(&interpreter, inputs, expected));
        // Any pass may be turned off, so none may rely on the one before.
        for (int pass = seed % 4 ? 0 : (int)(seed / 4) % COUNT_OF(passes); pass < COUNT_OF(passes);
             pass++) {
            changes[pass] += passes[pass](graph);
            graph_verify(&context, graph);
            assert_string_equal(context.message, "");
            assert_same_values(&interpreter, inputs, expected, seed);
        }
        tensor_release(&expected[0]);
        tensor_release(&expected[1]);
        context_release(&context);
    }
    for (int pass = 0; pass < COUNT_OF(passes); pass++)
        assert_true(changes[pass] > 100);
}

static void passes_settle(void **state) {
    (void)state;
    for (unsigned seed = 1; seed <= 1500; seed++) {
        struct context context = {0};
        struct graph *graph = some_graph(&context, seed);
        const struct node *before = NULL;
        for (int round = 0; round < 6; round++) {
            before = graph->outputs.items[0].node;
            for (int pass = 0; pass < COUNT_OF(passes); pass++)
                passes[pass](graph);
        }
        if (graph->outputs.items[0].node != before || failed(&context))
            fail_msg("graph %u keeps changing", seed);
        context_release(&context);
    }
}

static struct node *input_of(struct graph *graph, const int *extents, int rank) {
    const struct dim *shape[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = dim_constant(graph->context, extents[axis]);
    return graph_add_input(graph, formatted(graph->context, "x%d", graph->inputs.count), DTYPE_F32,
                           shape, rank, NULL);
}

static void a_long_chain_takes_linear_work(void **state) {
    (void)state;
    enum {
        LINKS = 20000
    };
    struct context context = {0};
    struct graph *graph = graph_create(&context, NULL);
    struct node *flat = input_of(graph, (int[]){24}, 1), *box = input_of(graph, (int[]){4, 6}, 2);
    struct node *x = flat;
    for (int i = 0; i < LINKS; i++) {
        const struct node *like = i % 2 ? flat : box;
        x = build_reshape(graph, build_binary(graph, OP_MUL, x, x), like->shape, like->rank);
    }
    graph_add_output(graph, "y", x, NULL);
    for (int pass = 0; pass < COUNT_OF(passes); pass++)
        passes[pass](graph);
    assert_int_equal(graph_order(&context, graph).count, LINKS + 3);
    assert_true(graph->node_count < 4 * LINKS);
    context_release(&context);
}

static void too_many_factors_stay_merged(void **state) {
    (void)state;
    struct context context = {0};
    struct graph *graph = graph_create(&context, NULL);
    struct node *twos = input_of(graph, (int[]){2, 2, 2, 2, 2, 2, 2, 2, 2}, 9);
    const struct dim *extent = dim_constant(&context, 512);
    struct node *row = build_reshape(graph, build_unary(graph, OP_EXP, twos), &extent, 1);
    struct node *outer = build_contract(graph, "i,j->ij", row, row);
    graph_add_output(graph, "y", outer, NULL);
    split_axes(graph);
    assert_true(graph_verify(&context, graph));
    assert_ptr_equal(graph->outputs.items[0].node, outer);
    context_release(&context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_keep_values),
        cmocka_unit_test(passes_settle),
        cmocka_unit_test(a_long_chain_takes_linear_work),
        cmocka_unit_test(too_many_factors_stay_merged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
