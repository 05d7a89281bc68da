#include "passes/normalize/instances.h"

#include "passes/normalize/view.h"
#include "passes/query.h"

// Bounds both the work for each use and the depth of instantiate().
enum {
    MAX_REPEATED_NODES = 48
};

struct facts {
    bool generated; // from positions and scalars alone
    int repeated;   // how many instances each use makes, or 0 if the uses share `instance`
    struct instance *instance;
};

struct classifier {
    struct context *context;
    struct facts *facts;
    struct instances instances;
    class_list from, to;
};

int indexed_axis(const struct node *node) {
    if (node_class(node) == CLASS_LINE)
        return line_axis(node);
    int axis = (int)node_integer(node, 0);
    bool forwards = node->op != OP_SLICE || node_integer(node, 3) == 1;
    bool whole = node->op != OP_REPEAT && node->operand_count == 1 && forwards &&
                 same_shape(node, node->operands[0]);
    return whole ? -1 : axis;
}

static struct facts facts_of(const struct facts *facts, const struct node *node) {
    enum op_class op_class = node_class(node);
    bool moves = op_class == CLASS_VIEW && node->operand_count == 1 && node->op != OP_BARRIER;
    bool generated = node->op == OP_IOTA || moves || op_class == CLASS_ELEMENTWISE;
    int size = 1;
    for (int i = 0; i < node->operand_count; i++) {
        generated &= facts[node->operands[i]->id].generated;
        size += facts[node->operands[i]->id].repeated;
    }
    if (node->rank == 0)
        return (struct facts){.generated = true};
    bool is_free = generated || moves || op_class == CLASS_LEAF || node->op == OP_CAST;
    return (struct facts){generated, is_free && size <= MAX_REPEATED_NODES ? size : 0, NULL};
}

// Gives `axis` as the class at `slot`, or joins it with the one that is there.
static void share(struct axis_class **slot, struct axis_class *axis) {
    if (*slot)
        class_join(*slot, axis);
    else
        *slot = axis;
}

// Joins the axes of the operands from `first` on with `axes`, all but `skipped`.
static void share_operands(const struct instance *instance, int first, int skipped,
                           struct axis_class **axes) {
    for (int i = first; i < instance->node->operand_count; i++) {
        const struct instance *operand = instance->operands[i];
        for (int axis = 0; axis < operand->node->rank; axis++) {
            if (axis != skipped)
                share(&axes[axis], operand->axes[axis]);
        }
    }
}

static void share_labels(const struct instance *instance) {
    struct contraction contraction = contraction_of(instance->node);
    struct axis_class *labels[2 * MAX_RANK] = {0};
    for (int side = 0; side < 2; side++) {
        const struct instance *operand = instance->operands[side];
        for (int axis = 0; axis < operand->node->rank; axis++)
            share(&labels[contraction.labels[side][axis]], operand->axes[axis]);
    }
    for (int axis = 0; axis < instance->node->rank; axis++)
        instance->axes[axis] = labels[axis];
}

// Takes each axis of a one-operand op from the operand's axis that it is.
static void inherit_axes(const struct instance *instance) {
    const struct node *node = instance->node;
    const struct instance *operand = instance->operands[0];
    axis_set kept = node->op == OP_REDUCE ? ~node_axes(node, 1) : ~(axis_set)0;
    for (int i = 0; i < operand->node->rank; i++) {
        if (node->op == OP_PERMUTE) {
            instance->axes[i] = operand->axes[node_axis(node, 0, i)];
        } else if (has_axis(kept, i)) {
            int axis = node->op == OP_BROADCAST ? node_axis(node, 1, i) : axis_rank(kept, i);
            if (node->shape[axis] == operand->node->shape[i])
                instance->axes[axis] = operand->axes[i];
        }
    }
}

static void inherit_around_window(const struct instance *instance) {
    const struct instance *operand = instance->operands[0];
    int axis = (int)node_integer(instance->node, 0), added = window_rank(instance->node);
    for (int i = 0; i < operand->node->rank; i++) {
        if (i != axis)
            instance->axes[i < axis ? i : i + added - 1] = operand->axes[i];
    }
}

static void relate_axes(const struct instance *instance) {
    const struct node *node = instance->node;
    struct axis_class *updates[MAX_RANK] = {0};
    switch (node->op) {
    case OP_PERMUTE:
    case OP_BROADCAST:
    case OP_REDUCE:
    case OP_BESIDE:
    case OP_BARRIER:
        inherit_axes(instance);
        break;
    case OP_SLICE:
    case OP_REPEAT:
    case OP_CONCAT:
    case OP_SCAN:
    case OP_RANKING:
        share_operands(instance, 0, indexed_axis(node), instance->axes);
        break;
    case OP_WINDOW:
        inherit_around_window(instance);
        break;
    case OP_GATHER:
        share_operands(instance, 1, -1, instance->axes);
        break;
    case OP_SCATTER_ADD:
        share_operands(instance, 0, -1, updates);
        break;
    case OP_SCATTER_SET:
        share_operands(instance, 1, -1, updates);
        break;
    case OP_CONTRACT:
        share_labels(instance);
        break;
    default:
        if (node_class(node) == CLASS_ELEMENTWISE)
            share_operands(instance, 0, -1, instance->axes);
    }
}

static struct instance *instantiate(struct classifier *classifier, struct node *node) {
    if (classifier->facts[node->id].instance)
        return classifier->facts[node->id].instance;
    struct context *context = classifier->context;
    struct instance *instance = NEW(context, struct instance, 1);
    instance->node = node;
    instance->operands = NEW(context, struct instance *, node->operand_count);
    instance->axes = NEW(context, struct axis_class *, node->rank);
    for (int i = 0; i < node->operand_count; i++)
        instance->operands[i] = instantiate(classifier, node->operands[i]);
    relate_axes(instance);
    for (int axis = 0; axis < node->rank; axis++) {
        if (!instance->axes[axis])
            instance->axes[axis] = class_create(context, node->shape[axis]);
    }
    PUSH(context, classifier->instances.all, instance);
    return instance;
}

static void list_axes(struct context *context, class_list *list, const struct instance *instance,
                      axis_set axes) {
    for (int axis = 0; axis < instance->node->rank; axis++) {
        if (has_axis(axes, axis))
            PUSH(context, *list, instance->axes[axis]);
    }
}

static void match_reshape(struct classifier *classifier, const struct instance *reshape) {
    struct context *context = classifier->context;
    struct reshape_groups groups = reshape_groups(context, reshape->node);
    for (int i = 0; i < groups.count; i++) {
        list_axes(context, &classifier->from, reshape->operands[0], groups.from[i]);
        list_axes(context, &classifier->to, reshape, groups.to[i]);
        class_match(context, &classifier->from, &classifier->to);
    }
}

// Where reshapes conflict, the first wins. One of an input or a constant goes last, since it does
// little harm by staying.
static void match_reshapes(struct classifier *classifier, bool of_stored_leaves) {
    for (int i = 0; i < classifier->instances.all.count; i++) {
        const struct instance *instance = classifier->instances.all.items[i];
        if (instance->node->op != OP_RESHAPE)
            continue;
        enum op source = instance->node->operands[0]->op;
        bool is_stored = source == OP_INPUT || source == OP_CONSTANT || source == OP_SCATTER_SET;
        if (is_stored == of_stored_leaves)
            match_reshape(classifier, instance);
    }
}

// The instance of an input that `instance` only moves or converts, or NULL.
static const struct instance *input_behind(const struct classifier *classifier,
                                           const struct instance *instance) {
    for (; classifier->facts[instance->node->id].repeated; instance = instance->operands[0]) {
        enum op op = instance->node->op;
        if (op != OP_CAST && op != OP_PERMUTE && op != OP_RESHAPE)
            return op == OP_INPUT ? instance : NULL;
    }
    return NULL;
}

// Gives `input` as the instance at `slot`, or splits it and the one that is there alike.
static void match_input(struct classifier *classifier, const struct instance **slot,
                        const struct instance *input) {
    if (!*slot)
        *slot = input;
    for (int axis = 0; axis < input->node->rank; axis++) {
        list_axes(classifier->context, &classifier->from, *slot, axis_bit(axis));
        list_axes(classifier->context, &classifier->to, input, axis_bit(axis));
        class_match(classifier->context, &classifier->from, &classifier->to);
    }
}

// These two uses of an input are related after all: its sum can share a kernel with a contraction
// of it, as a bias's gradient does, but only if they split it alike.
static void match_summed_inputs(struct classifier *classifier, int input_count) {
    struct context *context = classifier->context;
    const struct instance **summed = NEW(context, const struct instance *, input_count);
    for (int i = 0; i < classifier->instances.all.count; i++) {
        const struct instance *user = classifier->instances.all.items[i];
        const struct instance *input =
            is_sum(user->node) ? input_behind(classifier, user->operands[0]) : NULL;
        if (input)
            match_input(classifier, &summed[node_integer(input->node, 0)], input);
    }
    for (int i = 0; i < classifier->instances.all.count; i++) {
        const struct instance *user = classifier->instances.all.items[i];
        for (int side = 0; user->node->op == OP_CONTRACT && side < 2; side++) {
            const struct instance *input = input_behind(classifier, user->operands[side]);
            if (input && summed[node_integer(input->node, 0)])
                match_input(classifier, &summed[node_integer(input->node, 0)], input);
        }
    }
}

struct instances classify_axes(struct context *context, const struct graph *graph) {
    struct classifier classifier = {context,
                                    .facts = NEW(context, struct facts, graph->node_count)};
    node_list order = graph_order(context, graph);
    for (int i = 0; i < order.count; i++) {
        struct facts *facts = &classifier.facts[order.items[i]->id];
        *facts = facts_of(classifier.facts, order.items[i]);
        if (!facts->repeated)
            facts->instance = instantiate(&classifier, order.items[i]);
    }
    classifier.instances.outputs = NEW(context, struct instance *, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++)
        classifier.instances.outputs[i] = instantiate(&classifier, graph->outputs.items[i].node);
    match_reshapes(&classifier, false);
    match_reshapes(&classifier, true);
    match_summed_inputs(&classifier, graph->inputs.count);
    return classifier.instances;
}
