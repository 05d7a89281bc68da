#include "passes/group/axis_map.h"

#include <string.h>

static struct axis_map empty_map(void) {
    struct axis_map map;
    memset(map.axes, NO_AXIS, sizeof map.axes);
    return map;
}

struct axis_map identity_map(int rank) {
    struct axis_map map = empty_map();
    for (int axis = 0; axis < rank; axis++)
        map.axes[axis] = (int8_t)axis;
    return map;
}

axis_set mapped_axes(struct axis_map map, axis_set of) {
    axis_set axes = 0;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (has_axis(of, axis) && map.axes[axis] != NO_AXIS)
            axes |= axis_bit(map.axes[axis]);
    return axes;
}

bool keeps_axes(const struct node *node) {
    return node->op == OP_PERMUTE || node->op == OP_BROADCAST || node->op == OP_BESIDE;
}

// The result axis that a view's operand axis runs along, or NO_AXIS if it is stretched.
static int result_axis(const struct node *view, int axis) {
    if (view->op == OP_BROADCAST) {
        int to = node_axis(view, 1, axis);
        return view->shape[to] == view->operands[0]->shape[axis] ? to : NO_AXIS;
    }
    int to = 0;
    while (node_axis(view, 0, to) != axis)
        to++;
    return to;
}

struct axis_map map_forward(const struct node *node, struct axis_map operand) {
    if (node->op != OP_PERMUTE && node->op != OP_BROADCAST)
        return operand;
    struct axis_map result = empty_map();
    for (int axis = 0; axis < node->operands[0]->rank; axis++)
        if (result_axis(node, axis) != NO_AXIS)
            result.axes[result_axis(node, axis)] = operand.axes[axis];
    return result;
}

struct axis_map map_backward(const struct node *node, struct axis_map result) {
    if (node->op != OP_PERMUTE && node->op != OP_BROADCAST)
        return result;
    struct axis_map operand = empty_map();
    for (int axis = 0; axis < node->operands[0]->rank; axis++)
        if (result_axis(node, axis) != NO_AXIS)
            operand.axes[axis] = result.axes[result_axis(node, axis)];
    return operand;
}

struct axis_map map_reduced(const struct node *reduce, struct axis_map operand) {
    struct axis_map result = empty_map();
    axis_set reduced = node_axes(reduce, 1);
    for (int axis = 0, kept = 0; axis < reduce->operands[0]->rank; axis++)
        if (!has_axis(reduced, axis))
            result.axes[kept++] = operand.axes[axis];
    return result;
}

bool merge_maps(struct axis_map *map, struct axis_map other, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        int8_t theirs = other.axes[axis];
        if (theirs == NO_AXIS || theirs == map->axes[axis])
            continue;
        if (map->axes[axis] != NO_AXIS || has_axis(mapped_axes(*map, all_axes(rank)), theirs))
            return false;
        map->axes[axis] = theirs;
    }
    return true;
}
