// What is stored for the sake of windows, which read each element several times.
#include "passes/group/grouping.h"

// How many of a window's elements are the same one of its operand, up to MANY_WINDOWS.
static int overlap_of(const struct node *window) {
    if (window_rank(window) != 2)
        return 1;
    const struct dim *taps = window->shape[node_integer(window, 0) + 1],
                     *stride = window_step(window, 0);
    if (!dim_is_constant(taps) || !dim_is_constant(stride) || stride->constant < 1 ||
        taps->constant < 1)
        return 1;
    int64_t overlap = ((taps->constant - 1) / stride->constant) + 1;
    return overlap < MANY_WINDOWS ? (int)overlap : MANY_WINDOWS;
}

void count_windows(struct grouping *grouping) {
    for (int i = grouping->order.count - 1; i >= 0; i--) {
        const struct node *node = grouping->order.items[i];
        int windows = node_class(node) == CLASS_VIEW ? value_of(grouping, node)->windows : 0;
        if (node->op == OP_WINDOW) {
            grouping->plan->has_windows = true;
            windows = (windows ? windows : 1) * overlap_of(node);
        } else if (node->op == OP_CONCAT && windows == MANY_WINDOWS) { // it will be stored
            windows = 0;
        }
        for (int j = 0; windows && j < source_count(node); j++) {
            int *count = &value_of(grouping, node->operands[j])->windows;
            *count = *count + windows < MANY_WINDOWS ? *count + windows : MANY_WINDOWS;
        }
    }
}

// The work beneath a window is done first, and so is padding that many taps would test for. One
// element from each line of a tensor, as a depthwise filter's tap is, is gathered once for all
// uses.
bool serves_windows(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (value->is_left_free)
        return false;
    if (node_class(node) == CLASS_ELEMENTWISE || node->op == OP_GATHER)
        return value->windows > 0 && value->sources;
    if (node->op == OP_CONCAT)
        return value->windows == MANY_WINDOWS && value->sources;
    node_list users = grouping->users[node->id];
    if (users.count > 0 && users.items[0]->op == OP_CAST)
        users = grouping->users[users.items[0]->id];
    return node->op == OP_WINDOW && window_rank(node) == 0 && value->fastest == NO_AXIS &&
           users.count > 0 && users.items[0]->op == OP_BROADCAST;
}
