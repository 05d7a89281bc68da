// What is known of a value: inherited from its operands, and reset when a kernel takes it.
#include "passes/group/grouping.h"

#include <string.h>

enum {
    PADDED_LOAD_SIZE = 32
};

struct group *add_group(struct grouping *grouping, enum kernel_kind kind,
                        const struct node *space) {
    struct group *group = NEW(grouping->context, struct group, 1);
    group->level = grouping->groups.count;
    group->kernel = NEW(grouping->context, struct kernel, 1);
    group->kernel->kind = kind;
    group->kernel->prepares = grouping->prepares;
    group->kernel->rank = space->rank;
    for (int axis = 0; axis < space->rank; axis++)
        group->kernel->shape[axis] = space->shape[axis];
    PUSH(grouping->context, grouping->groups, group);
    return group;
}

struct member make_member(struct node *node, enum member_role role, struct axis_map map) {
    struct member member = {.node = node, .role = role};
    memcpy(member.axes, map.axes, sizeof member.axes);
    return member;
}

static uint64_t source_bit(const struct grouping *grouping) {
    return (uint64_t)1 << (grouping->placed_count % 64);
}

void settle(struct grouping *grouping, struct group *group, struct member member,
            struct axis_map map) {
    struct node *node = member.node;
    struct value_state *value = value_of(grouping, node);
    bool leads =
        member.role == MEMBER_SUM || member.role == MEMBER_CONSUMER || member.role == MEMBER_SIDE;
    group->weight += weight_of(value);
    group->sources |= value->sources;
    group->leads_to_check |= value->leads_to_check;
    value->home = value->latest = group;
    value->member = group->kernel->members.count;
    value->aligned = true;
    value->map = map;
    value->follows = leads ? node : member.follows;
    value->size = 1;
    value->gathers = false;
    value->costly = value->parts = 0;
    if (is_anchor(&member)) {
        value->fastest = node->rank - 1;
        value->sources = source_bit(grouping);
    }
    member.fastest = value->fastest;
    PUSH(grouping->context, group->kernel->members, member);
}

// The ops of `node` down to values with a home. Past a view that moves its elements, nothing is
// shared, since each path asks for other positions.
static int count_ops(struct grouping *grouping, const struct node *node, bool is_root) {
    const struct value_state *value = value_of(grouping, node);
    if (!first_visit(grouping, node))
        return 0;
    // No arithmetic is computed beneath a window, so one is a single load, with its padding.
    if (!is_root && !value->home && node->op == OP_WINDOW)
        return 1 + (value->size / PADDED_LOAD_SIZE);
    if (!is_root && (value->home || node_class(node) != CLASS_ELEMENTWISE))
        return value->home ? 0 : value->size;
    int count = 1;
    for (int i = 0; i < source_count(node); i++)
        count += count_ops(grouping, node->operands[i], false);
    return count;
}

static int fastest_of_reshape(struct context *context, const struct node *reshape,
                              int operand_axis) {
    const struct node *x = reshape->operands[0];
    const struct dim *after =
        dim_product(context, x->shape + operand_axis + 1, x->rank - operand_axis - 1);
    for (int axis = reshape->rank - 1; axis >= 0; axis--)
        if (!dim_equals(reshape->shape[axis], 1) &&
            dim_product(context, reshape->shape + axis + 1, reshape->rank - axis - 1) == after)
            return axis;
    return NO_AXIS;
}

// Of a window's own axes, that is the longest with a step of 1, or else the first.
static int fastest_of_window(struct context *context, const struct node *window, int operand_axis) {
    int axis = (int)node_integer(window, 0), added = window_rank(window), best = NO_AXIS;
    if (operand_axis != axis)
        return operand_axis < axis ? operand_axis : operand_axis + added - 1;
    for (int i = axis; i < axis + added; i++)
        if (dim_equals(window_step(window, i - axis), 1) &&
            (best == NO_AXIS || dim_is_at_most(context, window->shape[best], window->shape[i])))
            best = i;
    return best == NO_AXIS && added > 0 ? axis : best;
}

static int fastest_axis(const struct grouping *grouping, const struct node *node) {
    if (node->op == OP_INPUT) {
        const struct port *port = &grouping->graph->inputs.items[node_integer(node, 0)];
        const struct dim *const *strides = port_strides(grouping->context, port);
        for (int axis = node->rank - 1; axis >= 0; axis--)
            if (dim_equals(strides[axis], 1) && !dim_equals(node->shape[axis], 1))
                return axis;
    }
    if (node->op == OP_BROADCAST || node->op == OP_GATHER)
        return NO_AXIS;
    for (int i = 0; i < source_count(node); i++) {
        int axis = value_of(grouping, node->operands[i])->fastest;
        if (axis == NO_AXIS)
            continue;
        if (node->op == OP_WINDOW)
            return fastest_of_window(grouping->context, node, axis);
        if (node->op == OP_RESHAPE)
            return fastest_of_reshape(grouping->context, node, axis);
        return node->op == OP_PERMUTE ? map_backward(node, identity_map(node->rank)).axes[axis]
                                      : axis;
    }
    return NO_AXIS;
}

void inherit(struct grouping *grouping, struct node *node) {
    struct value_state *value = value_of(grouping, node);
    value->gathers = node->op == OP_GATHER && node->rank > 0;
    value->costly = value->parts = 0;
    value->sources = node->op == OP_INPUT ? source_bit(grouping) : 0;
    for (int i = 0; i < source_count(node); i++) {
        const struct value_state *operand = value_of(grouping, node->operands[i]);
        // To varying work, what is prepared is like an input.
        if (operand->is_constant == value->is_constant && is_later(operand->latest, value->latest))
            value->latest = operand->latest;
        if (operand->costly > value->costly && node->operands[i]->rank > 0)
            value->costly = operand->costly;
        value->gathers |= operand->gathers;
        value->parts = operand->parts > value->parts ? operand->parts : value->parts;
        if (node->op != OP_BROADCAST)
            value->sources |= operand->sources;
    }
    value->costly += op_has(node->op, TRAIT_COSTLY);
    value->parts += node->op == OP_CONCAT ? node->operand_count - 1 : 0;
    begin_walk(grouping);
    value->size = count_ops(grouping, node, true);
    value->fastest = accumulates(node) ? node->rank - 1 : fastest_axis(grouping, node);

    value->aligned = value->latest && (node_class(node) == CLASS_ELEMENTWISE || keeps_axes(node));
    value->map = identity_map(0);
    for (int i = 0, seen = 0; value->aligned && i < source_count(node); i++) {
        const struct value_state *operand = value_of(grouping, node->operands[i]);
        if (operand->latest != value->latest)
            continue;
        value->aligned = operand->aligned && (!seen++ || operand->follows == value->follows) &&
                         merge_maps(&value->map, map_forward(node, operand->map), node->rank);
        value->follows = operand->follows;
    }
}
