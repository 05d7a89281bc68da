// Telling which of a region's axes are keys and which are queries.
#include "passes/group/regions/regions.h"

enum {
    // Rows enough to pay for packing the keys. Further query axes are looped over.
    ENOUGH_ROWS = 256
};

axis_set own_axes(const struct grouping *grouping, const struct node *product, int side) {
    struct contraction contraction = contraction_of(product);
    return mapped_axes(value_of(grouping, product)->region_map,
                       contraction.in_operand[side] & ~contraction.in_operand[1 - side]);
}

// What the region's reductions say the keys are, or 0. Only the keys have their maximum taken,
// while a sum may as well be a mask's gradient, so sums count only if they feed a broadcast.
static axis_set reduced_keys(const struct grouping *grouping, const struct score_region *region) {
    axis_set keys = 0;
    for (int i = 0; i < region->nodes.count; i++) {
        const struct node *node = region->nodes.items[i];
        node_list users = grouping->users[node->id];
        for (int j = 0; j < users.count; j++) {
            const struct node *user = users.items[j];
            if (user->op != OP_REDUCE)
                continue;
            axis_set axes = mapped_axes(value_of(grouping, node)->region_map, node_axes(user, 1));
            if (reduce_op(user) == OP_MAX && dtype_is(user->dtype, FAMILY_FLOAT))
                return axes;
            node_list further = grouping->users[user->id];
            for (int hop = 0; hop < 4 && further.count && !keys; hop++) {
                if (further.items[0]->op == OP_BROADCAST && same_shape(further.items[0], node))
                    keys = axes;
                further = grouping->users[further.items[0]->id];
            }
        }
    }
    return keys;
}

static bool could_be_keys(const struct grouping *grouping, const struct score_region *region,
                          axis_set axes) {
    return contains(own_axes(grouping, region->seed, 0), axes) ||
           contains(own_axes(grouping, region->seed, 1), axes);
}

// The axes along which what is subtracted under an exp stays the same, or 0: a softmax's keys, when
// its statistics are given. Masks may be added or subtracted after them.
static axis_set shifted_keys(const struct grouping *grouping, const struct score_region *region,
                             const struct node *exp) {
    axis_set found = 0;
    const struct node *sum = exp->operands[0];
    while (is_score(grouping, region, sum) && (sum->op == OP_ADD || sum->op == OP_SUB)) {
        const struct node *shift = sum->operands[1];
        if (sum->op == OP_SUB && shift->op == OP_BROADCAST &&
            shift->operands[0]->op != OP_CONSTANT) {
            found = mapped_axes(value_of(grouping, sum)->region_map, ~node_axes(shift, 1));
            if (could_be_keys(grouping, region, found))
                break;
        }
        sum = sum->operands[!is_score(grouping, region, sum->operands[0])];
    }
    return found;
}

bool find_softmax(const struct grouping *grouping, const struct score_region *region,
                  axis_set *keys) {
    axis_set reduced = reduced_keys(grouping, region), shifted = 0;
    bool has_exp = false;
    for (int i = 0; i < region->nodes.count; i++) {
        const struct node *node = region->nodes.items[i];
        has_exp |= node->op == OP_EXP;
        if (node->op == OP_EXP && !shifted)
            shifted = shifted_keys(grouping, region, node);
    }
    *keys = reduced ? reduced : shifted;
    return has_exp && *keys;
}

bool choose_axes(const struct grouping *grouping, struct score_region *region, axis_set keys) {
    axis_set own[2] = {own_axes(grouping, region->seed, 0), own_axes(grouping, region->seed, 1)};
    int side = keys ? contains(own[1], keys) : own[1] > own[0];
    region->keys = keys ? keys : own[side];
    if (!region->keys || !contains(own[side], region->keys))
        return false;
    axis_set rest = own[1 - side];
    bool is_deep = !is_shallow(region->seed, DEEPEST_WITHOUT); // its blocks of queries are tall
    while (rest && (is_deep || extent_of(region->seed->shape, region->queries) < ENOUGH_ROWS)) {
        region->queries |= last_axis(rest);
        rest &= ~region->queries;
    }
    return true;
}
