#include "ir/build.h"

#include "ir/einsum.h"
#include "ir/scalar.h"

#define ATTRIBUTES(...) ((const struct attribute *[]){__VA_ARGS__})

static struct node *build_scalar(struct graph *graph, enum dtype dtype, union scalar value) {
    struct context *context = graph->context;
    uint64_t bytes = 0;
    scalar_store(dtype, &bytes, 0, value);
    size_t size = ((size_t)dtype_table[dtype].bits + 7) / 8;
    return graph_node(graph, OP_CONSTANT, NULL, 0,
                      ATTRIBUTES(attribute_dtype(context, dtype), attribute_list(context, NULL, 0),
                                 attribute_bytes(context, &bytes, size)));
}

struct node *build_real(struct graph *graph, enum dtype dtype, double value) {
    return build_scalar(graph, dtype, scalar_cast(DTYPE_F64, dtype, (union scalar){.real = value}));
}

struct node *build_integer(struct graph *graph, enum dtype dtype, int64_t value) {
    return build_scalar(graph, dtype,
                        scalar_cast(DTYPE_S64, dtype, (union scalar){.integer = value}));
}

struct node *build_full_like(struct graph *graph, const struct node *like, double value) {
    if (!like)
        return NULL;
    return build_broadcast(graph, build_real(graph, like->dtype, value), like->shape, like->rank,
                           NULL);
}

struct node *build_iota(struct graph *graph, const struct dim *size) {
    return graph_node(graph, OP_IOTA, NULL, 0, ATTRIBUTES(attribute_dim(graph->context, size)));
}

struct node *build_positions(struct graph *graph, const struct dim *const *shape, int rank,
                             int axis) {
    return build_broadcast(graph, build_iota(graph, shape[axis]), shape, rank, &axis);
}

struct node *build_dim(struct graph *graph, const struct dim *value) {
    if (dim_is_constant(value))
        return build_integer(graph, DTYPE_S64, value->constant);
    return graph_node(graph, OP_DIM, NULL, 0, ATTRIBUTES(attribute_dim(graph->context, value)));
}

struct node *build_permute(struct graph *graph, struct node *x, const int *order) {
    if (!x)
        return NULL;
    int unmoved = 0;
    while (unmoved < x->rank && order[unmoved] == unmoved)
        unmoved++;
    if (unmoved == x->rank)
        return x;
    return graph_node(graph, OP_PERMUTE, &x, 1,
                      ATTRIBUTES(attribute_integers(graph->context, order, x->rank)));
}

static bool has_shape(const struct node *x, const struct dim *const *shape, int rank) {
    return same_shape(x, &(struct node){.shape = shape, .rank = rank});
}

struct node *build_reshape(struct graph *graph, struct node *x, const struct dim *const *shape,
                           int rank) {
    if (!x || has_shape(x, shape, rank))
        return x;
    return graph_node(graph, OP_RESHAPE, &x, 1,
                      ATTRIBUTES(attribute_dims(graph->context, shape, rank)));
}

struct node *build_broadcast(struct graph *graph, struct node *x, const struct dim *const *shape,
                             int rank, const int *axes) {
    struct context *context = graph->context;
    if (!x || has_shape(x, shape, rank))
        return x;
    if (x->rank > rank)
        return fail(context, FAILURE_INVALID, "broadcast: %s does not fit %s",
                    type_text(context, graph, x), shape_text(context, graph, shape, rank));
    int last[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        last[i] = rank - x->rank + i;
    return graph_node(graph, OP_BROADCAST, &x, 1,
                      ATTRIBUTES(attribute_dims(context, shape, rank),
                                 attribute_integers(context, axes ? axes : last, x->rank)));
}

struct node *build_window(struct graph *graph, struct node *x, int axis,
                          const struct dim *const *shape, const struct dim *const *steps, int rank,
                          const struct dim *start) {
    struct context *context = graph->context;
    const struct attribute *attributes[] = {
        attribute_integer(context, axis), attribute_dims(context, shape, rank),
        attribute_dims(context, steps, rank), attribute_dim(context, start)};
    return graph_node(graph, OP_WINDOW, &x, 1, attributes);
}

struct node *build_slice(struct graph *graph, struct node *x, int axis, const struct dim *start,
                         const struct dim *size, int64_t step) {
    struct context *context = graph->context;
    struct node *slice =
        graph_node(graph, OP_SLICE, &x, 1,
                   ATTRIBUTES(attribute_integer(context, axis), attribute_dim(context, start),
                              attribute_dim(context, size), attribute_integer(context, step)));
    return slice && step == 1 && dim_equals(start, 0) && same_shape(slice, x) ? x : slice;
}

struct node *build_concat(struct graph *graph, struct node *const *parts, int count, int axis) {
    struct node *concat = graph_node(graph, OP_CONCAT, parts, count,
                                     ATTRIBUTES(attribute_integer(graph->context, axis)));
    return concat && count == 1 ? parts[0] : concat;
}

struct node *build_cast(struct graph *graph, struct node *x, enum dtype dtype) {
    if (!x || x->dtype == dtype)
        return x;
    return graph_node(graph, OP_CAST, &x, 1, ATTRIBUTES(attribute_dtype(graph->context, dtype)));
}

bool broadcast_together(struct graph *graph, enum op op, struct node **operands, int count) {
    struct context *context = graph->context;
    // Shapes line up at their ends, so the common one is built there.
    const struct dim *shape[MAX_RANK] = {0};
    const struct node *source[MAX_RANK] = {0};
    int rank = 0;
    for (int i = 0; i < count; i++) {
        const struct node *x = operands[i];
        if (!x)
            return false;
        rank = x->rank > rank ? x->rank : rank;
        for (int axis = 0, at = MAX_RANK - x->rank; axis < x->rank; axis++, at++) {
            if (!shape[at] || dim_equals(shape[at], 1)) {
                shape[at] = x->shape[axis];
                source[at] = x;
            } else if (shape[at] != x->shape[axis] && !dim_equals(x->shape[axis], 1)) {
                return fail(context, FAILURE_INVALID, "%s: %s and %s do not broadcast together",
                            op_table[op].name, type_text(context, graph, source[at]),
                            type_text(context, graph, x));
            }
        }
    }
    for (int i = 0; i < count; i++)
        operands[i] = build_broadcast(graph, operands[i], shape + MAX_RANK - rank, rank, NULL);
    return true;
}

struct node *build_elementwise(struct graph *graph, enum op op, struct node *const *operands,
                               int count) {
    if (count != op_table[op].operand_count)
        return graph_node(graph, op, operands, count, NULL);
    struct node *spread[OP_MAX_ELEMENTWISE_OPERANDS];
    for (int i = 0; i < count; i++)
        spread[i] = operands[i];
    return broadcast_together(graph, op, spread, count) ? graph_node(graph, op, spread, count, NULL)
                                                        : NULL;
}

struct node *build_unary(struct graph *graph, enum op op, struct node *x) {
    return build_elementwise(graph, op, &x, 1);
}

struct node *build_binary(struct graph *graph, enum op op, struct node *a, struct node *b) {
    return build_elementwise(graph, op, (struct node *[]){a, b}, 2);
}

struct node *build_reduce(struct graph *graph, enum op op, struct node *x, axis_set axes) {
    struct context *context = graph->context;
    x = x ? build_cast(graph, x, dtype_table[x->dtype].accumulator) : NULL;
    if (!x || !axes)
        return x;
    int list[MAX_RANK], count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(axes, axis))
            list[count++] = axis;
    return graph_node(graph, OP_REDUCE, &x, 1,
                      ATTRIBUTES(attribute_text(context, op_table[op].name),
                                 attribute_integers(context, list, count)));
}

struct node *build_contract(struct graph *graph, const char *spec, struct node *a, struct node *b) {
    return graph_node(graph, OP_CONTRACT, (struct node *[]){a, b}, 2,
                      ATTRIBUTES(attribute_text(graph->context, spec)));
}

struct node *build_labelled_contract(struct graph *graph, struct node *a, const int *a_labels,
                                     struct node *b, const int *b_labels, const int *labels,
                                     int rank) {
    if (!a || !b)
        return NULL;
    const int *parts[EINSUM_PARTS] = {a_labels, b_labels, labels};
    struct einsum einsum = {.ranks = {a->rank, b->rank, rank}};
    for (int part = 0; part < EINSUM_PARTS; part++)
        for (int axis = 0; axis < einsum.ranks[part]; axis++)
            einsum.labels[part][axis] = parts[part][axis];
    char spec[EINSUM_SPEC_SIZE];
    einsum_spell(&einsum, spec);
    return build_contract(graph, spec, a, b);
}
