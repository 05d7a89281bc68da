// Each op is computed without the axes along which nothing that it reads varies, and its result is
// broadcast along them. Operands are visited first, so one sweep carries a broadcast all the way.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"

#include <string.h>

// Rebuilds `node` with only the axes `kept` of its operands from `first` on.
static struct node *on_axes(struct graph *graph, const struct node *node, int first, axis_set kept,
                            const struct attribute *const *attributes) {
    struct node **operands = NEW(graph->context, struct node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++) {
        struct node *operand = node->operands[i];
        operands[i] = i < first ? operand : build_narrowed(graph, operand, kept);
    }
    return graph_node(graph, node->op, operands, node->operand_count, attributes);
}

static axis_set operands_vary(const struct node *node, int first) {
    axis_set axes = 0;
    for (int i = first; i < node->operand_count; i++)
        axes |= varying_axes(node->operands[i]);
    return axes;
}

// For an op whose operands from `first` on have its own shape.
static struct node *sink_pointwise(struct graph *graph, struct node *node, int first) {
    axis_set kept = operands_vary(node, first);
    if (kept == all_axes(node->rank))
        return node;
    return build_widened(graph, on_axes(graph, node, first, kept, node->attributes), kept, node);
}

// A slice, repeat or concat.
static struct node *sink_indexing(struct graph *graph, struct node *node) {
    int axis = (int)node_integer(node, 0);
    axis_set kept = operands_vary(node, 0);
    if (node->operand_count == 1 && !has_axis(kept, axis))
        return build_widened(graph, build_narrowed(graph, node->operands[0], kept), kept, node);
    kept |= axis_bit(axis);
    if (kept == all_axes(node->rank))
        return node;
    const struct attribute *attributes[OP_MAX_ATTRIBUTES];
    memcpy((void *)attributes, (const void *)node->attributes, sizeof attributes);
    attributes[0] = attribute_integer(graph->context, axis_rank(kept, axis));
    return build_widened(graph, on_axes(graph, node, 0, kept, attributes), kept, node);
}

static struct node *sink_window(struct graph *graph, struct node *node) {
    struct node *operand = node->operands[0];
    int axis = (int)node_integer(node, 0), added = window_rank(node);
    axis_set kept = varying_axes(operand);
    if (kept == all_axes(operand->rank))
        return node;
    axis_set result_kept = (kept & all_axes(axis)) | (kept >> (axis + 1) << (axis + added));
    if (!has_axis(kept, axis))
        return build_widened(graph, build_narrowed(graph, operand, kept), result_kept, node);
    const struct attribute *attributes[OP_MAX_ATTRIBUTES];
    memcpy((void *)attributes, (const void *)node->attributes, sizeof attributes);
    attributes[0] = attribute_integer(graph->context, axis_rank(kept, axis));
    return build_widened(graph, on_axes(graph, node, 0, kept, attributes),
                         result_kept | (all_axes(added) << axis), node);
}

static struct node *sink_reduce(struct graph *graph, struct node *node) {
    struct node *operand = node->operands[0];
    axis_set reduced = node_axes(node, 1), kept = varying_axes(operand) | reduced;
    if (kept == all_axes(operand->rank))
        return node;
    axis_set narrow_reduced = 0, result_kept = 0;
    for (int axis = 0; axis < operand->rank; axis++) {
        if (has_axis(reduced, axis))
            narrow_reduced |= axis_bit(axis_rank(kept, axis));
        else if (has_axis(kept, axis))
            result_kept |= axis_bit(axis_rank(~reduced, axis));
    }
    struct node *narrow = build_narrowed(graph, operand, kept);
    return build_widened(graph, build_reduce(graph, reduce_op(node), narrow, narrow_reduced),
                         result_kept, node);
}

static struct node *sink_reshape(struct graph *graph, struct node *node) {
    struct node *operand = node->operands[0];
    if (operand->op != OP_BROADCAST)
        return build_one_reshape(graph, operand, node->shape, node->rank);
    axis_set varying = varying_axes(operand);
    axis_set from = all_axes(operand->rank), to = all_axes(node->rank);
    struct reshape_groups groups = reshape_groups(graph->context, node);
    for (int i = 0; i < groups.count; i++) {
        if (!(groups.from[i] & varying)) {
            from &= ~groups.from[i];
            to &= ~groups.to[i];
        }
    }
    const struct dim *shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        if (has_axis(to, axis))
            shape[rank++] = node->shape[axis];
    }
    struct node *narrow = build_narrowed(graph, operand, from);
    return build_widened(graph, build_one_reshape(graph, narrow, shape, rank), to, node);
}

static struct node *sink(struct graph *graph, struct node *node) {
    switch (node->op) {
    case OP_PERMUTE:
    case OP_BROADCAST:
        return build_narrowed(graph, node, all_axes(node->rank));
    case OP_RESHAPE:
        return sink_reshape(graph, node);
    case OP_SLICE:
    case OP_REPEAT:
    case OP_CONCAT:
        return sink_indexing(graph, node);
    case OP_WINDOW:
        return sink_window(graph, node);
    case OP_GATHER:
        return sink_pointwise(graph, node, 1);
    case OP_REDUCE:
        return sink_reduce(graph, node);
    default:
        return node_class(node) == CLASS_ELEMENTWISE ? sink_pointwise(graph, node, 0) : node;
    }
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *changes) {
    (void)original;
    struct node *result = sink(graph, rebuilt);
    *(int *)changes += result != rebuilt;
    return result;
}

int sink_broadcasts(struct graph *graph) {
    int changes = 0;
    graph_transform(graph, visit, &changes);
    return changes;
}
