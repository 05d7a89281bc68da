// Taking into a region the users of its scores that a chain can serve tile by tile.
#include "passes/group/regions/regions.h"

// Narrows the queries to `allowed`, unless that loses the innermost of them.
static bool narrow_queries(struct score_region *region, axis_set allowed) {
    if (!contains(allowed, last_axis(region->queries)))
        return false;
    region->queries &= allowed;
    return true;
}

static bool accept_product(const struct grouping *grouping, struct score_region *region,
                           const struct node *product) {
    for (int side = 0; side < 2; side++)
        if (contains(own_axes(grouping, product, side), region->keys))
            return narrow_queries(region, own_axes(grouping, product, 1 - side));
    return false;
}

// Why a chain is no place for a contraction of scores whatever its axes, or NULL.
static const char *obstacle_to(const struct grouping *grouping, const struct score_region *region,
                               const struct node *user, int side) {
    struct context *context = grouping->context;
    if (user->dtype != region->seed->dtype)
        return formatted(context, "an %s product consumes them", dtype_table[user->dtype].name);
    struct contraction contraction = contraction_of(user);
    int64_t width = extent_of(contraction.extents,
                              contraction.in_operand[1 - side] & ~contraction.in_operand[side]);
    if (is_within(width, DEEPEST_WITH_SOFTMAX) || spans_at_least(region->seed, width) ||
        has_many_classes(region->seed) || value_of(grouping, region->seed)->asks_for_chain)
        return NULL;
    return formatted(context, "the values' width is over %d and over their length",
                     DEEPEST_WITH_SOFTMAX);
}

// A contraction of scores is delivered if it is a matrix product over the keys or the queries.
static bool accept_contraction(struct score_region *region, const struct node *user, int side,
                               struct axis_map map) {
    struct contraction contraction = contraction_of(user);
    axis_set summed = 0, own = 0;
    for (int axis = 0; axis < user->operands[side]->rank; axis++) {
        int label = contraction.labels[side][axis];
        if (has_axis(contraction.summed, label))
            summed |= axis_bit(map.axes[axis]);
        else if (!has_axis(contraction.in_operand[1 - side], label))
            own |= axis_bit(map.axes[axis]);
    }
    if (contains(summed, region->keys))
        return narrow_queries(region, own);
    return contains(own, region->keys) && narrow_queries(region, summed);
}

static void accept_user(struct grouping *grouping, struct score_region *region,
                        const struct node *score, struct node *user, struct user_summary *summary) {
    struct axis_map map = value_of(grouping, score)->region_map;
    int side = user->operands[0] != score;
    if (value_of(grouping, user)->label != LABEL_NONE)
        return;
    if (user->op == OP_REDUCE && mapped_axes(map, node_axes(user, 1)) == region->keys) {
        label(grouping, region, user, LABEL_ROW, map_reduced(user, map));
        return;
    }
    bool delivered = false;
    if (user->op == OP_CONTRACT) {
        const char *obstacle = obstacle_to(grouping, region, user, side);
        summary->obstacle = obstacle ? obstacle : summary->obstacle;
        delivered = !obstacle && accept_contraction(region, user, side, map);
    } else if (user->op == OP_REDUCE || (user->op == OP_SCATTER_ADD && side == 0)) {
        delivered = !grouping->fusions->disabled[FUSION_MASK_GRADIENT];
    }
    if (delivered) {
        label(grouping, region, user, LABEL_CONSUMER, map);
        value_of(grouping, user)->side = side;
    }
}

struct user_summary take_users(struct grouping *grouping, struct score_region *region) {
    struct user_summary summary = {0};
    int score_count = region->nodes.count;
    for (int i = 0; i < score_count; i++) {
        const struct node *node = region->nodes.items[i];
        if (node->op == OP_CONTRACT && !accept_product(grouping, region, node))
            unlabel(grouping, node);
        else
            summary.products += node->op == OP_CONTRACT;
    }
    for (int i = 0; i < score_count; i++) {
        const struct node *node = region->nodes.items[i];
        node_list users = grouping->users[node->id];
        for (int j = 0; is_score(grouping, region, node) && j < users.count; j++) {
            struct node *user = users.items[j];
            if (node_class(user) != CLASS_VIEW)
                accept_user(grouping, region, node, user, &summary);
            const struct value_state *value = value_of(grouping, user);
            summary.contractions += user->op == OP_CONTRACT && value->label == LABEL_CONSUMER &&
                                    value->region == region;
            summary.reductions += user->op == OP_REDUCE && value->region == region;
            if (value->region != region && user->op != OP_BESIDE)
                summary.unfused_user = user;
        }
        summary.has_output |= grouping->is_output[node->id];
    }
    return summary;
}
