// A sum moves back through values that nothing else uses, until a contraction or another sum can
// take it. Grouped-query attention's dK and dV become single contractions this way.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"
#include "passes/query.h"

// How many values may stand between the sum and what takes it.
enum {
    MAX_DISTANCE = 8
};

struct folder {
    struct graph *graph;
    int *uses;           // of each original node
    struct table shared; // the rebuilt nodes that have several users
    int changes;
};

// Each of these gives the sum of `node` over `axes` in its accumulator type, or else NULL.
static struct node *fold(struct folder *folder, struct node *node, axis_set axes, int distance);

static struct node *into_contract(struct graph *graph, const struct node *node, axis_set axes) {
    struct contraction contraction = contraction_of(node);
    axis_set taken = axes & contraction.in_operand[0] & contraction.in_operand[1], rest = 0;
    if (!taken)
        return NULL;
    int labels[MAX_RANK] = {0}, rank = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        if (has_axis(taken, axis))
            continue;
        if (has_axis(axes, axis))
            rest |= axis_bit(rank);
        labels[rank++] = axis;
    }
    struct node *result =
        build_labelled_contract(graph, node->operands[0], contraction.labels[0], node->operands[1],
                                contraction.labels[1], labels, rank);
    return rest ? build_reduce(graph, OP_ADD, result, rest) : result;
}

static struct node *into_sum(struct graph *graph, const struct node *node, axis_set axes) {
    if (reduce_op(node) != OP_ADD)
        return NULL;
    axis_set inner = node_axes(node, 1), all = inner;
    for (int axis = 0; axis < node->operands[0]->rank; axis++) {
        if (!has_axis(inner, axis) && has_axis(axes, axis_rank(~inner, axis)))
            all |= axis_bit(axis);
    }
    return build_reduce(graph, OP_ADD, node->operands[0], all);
}

static struct node *through_permute(struct folder *folder, const struct node *node, axis_set axes,
                                    int distance) {
    axis_set inner = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        if (has_axis(axes, axis))
            inner |= axis_bit(node_axis(node, 0, axis));
    }
    int order[MAX_RANK] = {0}, rank = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        if (!has_axis(axes, axis))
            order[rank++] = axis_rank(~inner, node_axis(node, 0, axis));
    }
    return build_permute(folder->graph, fold(folder, node->operands[0], inner, distance), order);
}

// A product or quotient with a factor that is the same all along the summed axes.
static struct node *through_scale(struct folder *folder, const struct node *node, axis_set axes,
                                  int distance) {
    if (node->op == OP_DIV && !dtype_is(node->dtype, FAMILY_FLOAT))
        return NULL;
    int side = node->op == OP_MUL && (varying_axes(node->operands[1]) & axes) ? 0 : 1;
    if (varying_axes(node->operands[side]) & axes)
        return NULL;
    struct node *sum = fold(folder, node->operands[1 - side], axes, distance);
    if (!sum)
        return NULL;
    struct axis_view wide = view_of(node->operands[side]);
    struct axis_view scale = view_narrowed(&wide, ~axes);
    scale.base = build_cast(folder->graph, scale.base, sum->dtype);
    if (!scale.base)
        return NULL;
    return build_binary(folder->graph, node->op, sum, build_view(folder->graph, &scale));
}

static struct node *fold(struct folder *folder, struct node *node, axis_set axes, int distance) {
    if (distance++ > MAX_DISTANCE || table_find(&folder->shared, &node->id, sizeof node->id))
        return NULL;
    switch (node->op) {
    case OP_CONTRACT:
        return into_contract(folder->graph, node, axes);
    case OP_REDUCE:
        return into_sum(folder->graph, node, axes);
    case OP_PERMUTE:
        return through_permute(folder, node, axes, distance);
    case OP_MUL:
    case OP_DIV:
        return through_scale(folder, node, axes, distance);
    default:
        return NULL;
    }
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    struct folder *folder = data;
    struct node *result = NULL;
    if (is_sum(rebuilt))
        result = fold(folder, rebuilt->operands[0], node_axes(rebuilt, 1), 0);
    if (result)
        folder->changes++;
    else
        result = rebuilt;
    if (folder->uses[original->id] > 1)
        *table_slot(graph->context, &folder->shared, &result->id, sizeof result->id) = result;
    return result;
}

int fold_sums(struct graph *graph) {
    struct folder folder = {graph, .uses = count_uses(graph)};
    graph_transform(graph, visit, &folder);
    return folder.changes;
}
