// The second half of split_axes: rebuilding each value on the factors of its axes.
//
// A rebuilt value holds the same elements in the same order, so a user that wants another shape
// only has to reshape it. That is right whatever the classes are, and changes nothing wherever
// they agree.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/instances.h"
#include "passes/normalize/view.h"

// An instance's new shape, in which its axis i has become the axes from first[i] to first[i + 1].
struct layout {
    struct shape shape;
    int first[MAX_RANK + 1];
};

// Axis `whole`, unless it is -1, stays as it is.
static struct layout layout_of(const struct instance *instance, int whole) {
    struct layout layout = {0};
    for (int axis = 0; axis < instance->node->rank; axis++) {
        if (axis == whole)
            shape_append(&layout.shape, instance->node->shape[axis]);
        else
            shape_append_factors(&layout.shape, instance->axes[axis]);
        layout.first[axis + 1] = layout.shape.rank;
    }
    return layout;
}

// Appends the new axes of `axis` to a list of `count`, and gives the new count.
static int append_axes(int *axes, int count, const struct layout *layout, int axis) {
    for (int i = layout->first[axis]; i < layout->first[axis + 1]; i++)
        axes[count++] = i;
    return count;
}

static struct node *in_shape(struct graph *graph, const struct instance *instance,
                             const struct dim *const *shape, int rank) {
    struct node *built = instance->built;
    // A constant is recognised as a scalar only if it is one.
    if (built && built->op == OP_CONSTANT && rank == 0) {
        const struct attribute *attributes[OP_MAX_ATTRIBUTES] = {
            built->attributes[0], attribute_dims(graph->context, shape, 0), built->attributes[2]};
        return graph_node(graph, OP_CONSTANT, NULL, 0, attributes);
    }
    return build_one_reshape(graph, built, shape, rank);
}

static struct node *as_written(struct graph *graph, const struct instance *instance) {
    return in_shape(graph, instance, instance->node->shape, instance->node->rank);
}

static struct node *as_split(struct graph *graph, const struct instance *instance, int whole) {
    struct shape shape = layout_of(instance, whole).shape;
    return in_shape(graph, instance, shape.extents, shape.rank);
}

// Rebuilds an op whose attributes name no axis. Its first `unsplit` operands keep their shapes.
static struct node *split_operands(struct graph *graph, const struct instance *instance,
                                   int unsplit) {
    const struct node *node = instance->node;
    struct node **operands = NEW(graph->context, struct node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++) {
        const struct instance *operand = instance->operands[i];
        operands[i] = i < unsplit ? as_written(graph, operand) : as_split(graph, operand, -1);
    }
    return graph_rebuild(graph, node, operands);
}

static struct node *split_iota(struct graph *graph, const struct instance *instance) {
    struct shape shape = layout_of(instance, -1).shape;
    if (shape.rank == 0)
        return build_integer(graph, DTYPE_S64, 0);
    struct node *sum = build_positions(graph, shape.extents, shape.rank, shape.rank - 1);
    const struct dim *stride = shape.extents[shape.rank - 1];
    for (int axis = shape.rank - 2; axis >= 0; axis--) {
        struct node *steps = build_binary(graph, OP_MUL, build_iota(graph, shape.extents[axis]),
                                          build_dim(graph, stride));
        steps = build_broadcast(graph, steps, shape.extents, shape.rank, &axis);
        sum = build_binary(graph, OP_ADD, steps, sum);
        stride = dim_mul(graph->context, stride, shape.extents[axis]);
    }
    return sum;
}

static struct node *split_permute(struct graph *graph, const struct instance *instance) {
    struct layout from = layout_of(instance->operands[0], -1);
    int order[MAX_RANK] = {0}, count = 0;
    for (int axis = 0; axis < instance->node->rank; axis++)
        count = append_axes(order, count, &from, node_axis(instance->node, 0, axis));
    return build_permute(graph, as_split(graph, instance->operands[0], -1), order);
}

static struct node *split_broadcast(struct graph *graph, const struct instance *instance) {
    const struct instance *operand = instance->operands[0];
    struct layout to = layout_of(instance, -1);
    int axes[MAX_RANK] = {0}, count = 0;
    for (int axis = 0; axis < operand->node->rank; axis++) {
        if (!dim_equals(operand->node->shape[axis], 1))
            count = append_axes(axes, count, &to, node_axis(instance->node, 1, axis));
    }
    return build_broadcast(graph, as_split(graph, operand, -1), to.shape.extents, to.shape.rank,
                           axes);
}

// An op that works along one axis.
static struct node *split_indexing(struct graph *graph, const struct instance *instance) {
    const struct node *node = instance->node;
    int axis = indexed_axis(node);
    if (axis < 0)
        return instance->operands[0]->built;
    struct node **operands = NEW(graph->context, struct node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = as_split(graph, instance->operands[i], axis);
    const struct attribute *attributes[OP_MAX_ATTRIBUTES] = {
        node->attributes[0], node->attributes[1], node->attributes[2], node->attributes[3]};
    attributes[op_takes_op(node->op)] =
        attribute_integer(graph->context, layout_of(instance, axis).first[axis]);
    return graph_node(graph, node->op, operands, node->operand_count, attributes);
}

// Each factor of a window's own axes gets a step, so no reshape follows.
static struct node *split_window(struct graph *graph, const struct instance *instance) {
    const struct node *node = instance->node;
    int axis = (int)node_integer(node, 0);
    struct layout to = layout_of(instance, -1);
    const struct dim *steps[MAX_RANK] = {0};
    for (int i = 0; i < window_rank(node); i++) {
        const struct dim *step = window_step(node, i);
        for (int factor = to.first[axis + i + 1] - 1; factor >= to.first[axis + i]; factor--) {
            steps[factor] = step;
            step = dim_mul(graph->context, step, to.shape.extents[factor]);
        }
    }
    int first = to.first[axis];
    return build_window(graph, as_split(graph, instance->operands[0], axis), first,
                        to.shape.extents + first, steps + first,
                        to.first[axis + window_rank(node)] - first, node_dim(node, 3));
}

static struct node *split_reduce(struct graph *graph, const struct instance *instance) {
    const struct instance *operand = instance->operands[0];
    struct layout from = layout_of(operand, -1);
    axis_set written = node_axes(instance->node, 1), axes = 0;
    for (int axis = 0; axis < operand->node->rank; axis++) {
        if (has_axis(written, axis))
            axes |= all_axes(from.first[axis + 1]) & ~all_axes(from.first[axis]);
    }
    if (!axes)
        return operand->built;
    return build_reduce(graph, reduce_op(instance->node), as_split(graph, operand, -1), axes);
}

static struct node *split_contract(struct graph *graph, const struct instance *instance) {
    struct contraction contraction = contraction_of(instance->node);
    struct layout layouts[2] = {layout_of(instance->operands[0], -1),
                                layout_of(instance->operands[1], -1)};
    // Each factor is labelled by its axis in the first operand that has it.
    int first[2 * MAX_RANK] = {0}, end[2 * MAX_RANK] = {0};
    for (int side = 1; side >= 0; side--) {
        for (int axis = 0; axis < instance->operands[side]->node->rank; axis++) {
            first[contraction.labels[side][axis]] = side * MAX_RANK + layouts[side].first[axis];
            end[contraction.labels[side][axis]] = side * MAX_RANK + layouts[side].first[axis + 1];
        }
    }
    int labels[3][MAX_RANK] = {0}, count = 0;
    for (int side = 0; side < 3; side++) {
        const struct instance *part = side < 2 ? instance->operands[side] : instance;
        count = 0;
        for (int axis = 0; axis < part->node->rank; axis++) {
            int label = side < 2 ? contraction.labels[side][axis] : axis;
            for (int factor = first[label]; factor < end[label]; factor++)
                labels[side][count++] = factor;
        }
    }
    return build_labelled_contract(graph, as_split(graph, instance->operands[0], -1), labels[0],
                                   as_split(graph, instance->operands[1], -1), labels[1], labels[2],
                                   count);
}

static bool fits(const struct instance *instance) {
    enum op op = instance->node->op;
    bool indexes = op == OP_SLICE || op == OP_REPEAT || op == OP_CONCAT ||
                   node_class(instance->node) == CLASS_LINE;
    int whole = indexes ? indexed_axis(instance->node) : -1;
    int operand_whole = op == OP_WINDOW ? (int)node_integer(instance->node, 0) : whole;
    for (int i = 0; i < instance->node->operand_count; i++) {
        if (layout_of(instance->operands[i], operand_whole).shape.rank > MAX_RANK)
            return false;
    }
    return layout_of(instance, whole).shape.rank <= MAX_RANK;
}

static struct node *split(struct graph *graph, const struct instance *instance) {
    struct node *node = instance->node;
    if (node->op == OP_RESHAPE)
        return instance->operands[0]->built;
    if (node_class(node) == CLASS_LEAF)
        return node->op == OP_IOTA && fits(instance) ? split_iota(graph, instance) : node;
    if (node->op == OP_CALL || node->op == OP_GROUPED_CONTRACT || !fits(instance))
        return split_operands(graph, instance, node->operand_count);
    switch (node->op) {
    case OP_PERMUTE:
        return split_permute(graph, instance);
    case OP_BROADCAST:
        return split_broadcast(graph, instance);
    case OP_SLICE:
    case OP_REPEAT:
    case OP_CONCAT:
    case OP_SCAN:
    case OP_RANKING:
        return split_indexing(graph, instance);
    case OP_WINDOW:
        return split_window(graph, instance);
    case OP_REDUCE:
        return split_reduce(graph, instance);
    case OP_CONTRACT:
        return split_contract(graph, instance);
    default:
        return split_operands(graph, instance, node->op == OP_GATHER || node->op == OP_SCATTER_SET);
    }
}

int split_axes(struct graph *graph) {
    struct instances instances = classify_axes(graph->context, graph);
    int changes = 0;
    for (int i = 0; i < instances.all.count; i++) {
        struct instance *instance = instances.all.items[i];
        const struct node *node = instance->node;
        int known = graph->node_count;
        instance->built = split(graph, instance);
        if (!instance->built)
            return 0;
        if (instance->built->id >= known) {
            instance->built->name = node->name;
            instance->built->place = node->place;
        }
        changes += node->op != OP_RESHAPE && instance->built != node;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        struct node *output = as_written(graph, instances.outputs[i]);
        if (!output)
            return 0;
        if (output != graph->outputs.items[i].node && changes == 0)
            changes = 1;
        graph->outputs.items[i].node = output;
    }
    return changes;
}
