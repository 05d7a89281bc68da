// Cuts regions into chain kernels.
//
// A sink is something that a region must deliver. A sink may depend on another, as attention's
// backward does on its forward, so sinks are taken in rounds. Each round's chain computes the
// scores that it needs afresh, and loads only the row statistics that an earlier round found.
#include "passes/group/grouping.h"
#include "passes/scores.h"

#include <string.h>

// Bounds the recursion that computes row values inside a chain.
enum {
    DEEPEST_ROW_VALUE = 64
};

static bool same_map(struct axis_map a, struct axis_map b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

// Labels `node` as a row value if it is made of row values of one region that line up.
static void label_row_value(struct grouping *grouping, struct node *node, int *depths) {
    struct value_state *value = value_of(grouping, node);
    if (node_class(node) != CLASS_ELEMENTWISE && !keeps_axes(node))
        return;
    struct score_region *region = NULL;
    struct axis_map map = identity_map(0);
    for (int i = 0; i < source_count(node); i++) {
        const struct value_state *operand = value_of(grouping, node->operands[i]);
        if (operand->label != LABEL_ROW)
            continue;
        if ((region && operand->region != region) || operand->is_constant != value->is_constant ||
            !merge_maps(&map, map_forward(node, operand->region_map), node->rank))
            return;
        region = operand->region;
        if (depths[node->operands[i]->id] >= depths[node->id])
            depths[node->id] = depths[node->operands[i]->id] + 1;
    }
    if (region && depths[node->id] <= DEEPEST_ROW_VALUE) {
        value->region = region;
        value->label = LABEL_ROW;
        value->region_map = map;
    }
}

// Whether operand `i` can be handed to `node` inside a tile.
static bool stays_inside(const struct grouping *grouping, const struct node *node, int i) {
    const struct value_state *user = value_of(grouping, node);
    const struct value_state *used = value_of(grouping, node->operands[i]);
    if (used->label == LABEL_CONSUMER || user->region != used->region)
        return false;
    if (node->op == OP_CONTRACT)
        return user->label == LABEL_CONSUMER && i == user->side && used->label == LABEL_SCORE;
    if (node->op == OP_REDUCE || (user->label == LABEL_ROW && used->label == LABEL_ROW))
        return true;
    struct axis_map wanted = map_backward(node, user->region_map), merged = wanted;
    return merge_maps(&merged, used->region_map, node->operands[i]->rank) &&
           same_map(merged, wanted);
}

static bool is_row_value(const struct grouping *grouping, const struct node *node) {
    return value_of(grouping, node)->label == LABEL_ROW && node->op != OP_REDUCE;
}

static bool contracts_queries(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (node->op != OP_CONTRACT || value->label != LABEL_CONSUMER)
        return false;
    struct contraction contraction = contraction_of(node);
    for (int axis = 0; axis < node->operands[value->side]->rank; axis++)
        if (has_axis(contraction.summed, contraction.labels[value->side][axis]) &&
            !has_axis(value->region->keys, value->region_map.axes[axis]))
            return true;
    return false;
}

// Sums over the queries, as dV is, join their region's last chain. It has the rows' statistics, so
// its tasks can share out the keys.
static void postpone_key_sums(struct grouping *grouping) {
    for (int i = 0; i < grouping->order.count; i++) {
        const struct node *node = grouping->order.items[i];
        struct value_state *value = value_of(grouping, node);
        if (contracts_queries(grouping, node))
            value->round = value->region->last_round;
        for (int j = 0; j < source_count(node); j++) {
            const struct value_state *operand = value_of(grouping, node->operands[j]);
            bool leaves = operand->label != LABEL_NONE && !stays_inside(grouping, node, j);
            if (operand->round + leaves > value->round)
                value->round = operand->round + leaves;
        }
    }
}

void trace_regions(struct grouping *grouping) {
    node_list order = grouping->order;
    int *depths = NEW(grouping->context, int, grouping->graph->node_count);
    for (int i = 0; i < order.count; i++) {
        struct node *node = order.items[i];
        struct value_state *value = value_of(grouping, node);
        if (value->label == LABEL_NONE)
            label_row_value(grouping, node, depths);
        value->leaves_region = value->label != LABEL_NONE && grouping->is_output[node->id];
        for (int j = 0; j < source_count(node); j++) {
            struct value_state *operand = value_of(grouping, node->operands[j]);
            bool leaves = operand->label != LABEL_NONE && !stays_inside(grouping, node, j);
            operand->leaves_region |= leaves;
            if (operand->round + leaves > value->round)
                value->round = operand->round + leaves;
        }
        if (contracts_queries(grouping, node) && value->round > value->region->last_round)
            value->region->last_round = value->round;
    }
    postpone_key_sums(grouping);
    // A row value that leaves is placed like any other value, after the reductions beneath it.
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i];
        if (!is_row_value(grouping, node) || !value_of(grouping, node)->leaves_region)
            continue;
        for (int j = 0; j < source_count(node); j++) {
            struct value_state *operand = value_of(grouping, node->operands[j]);
            operand->leaves_region |= operand->label == LABEL_ROW;
        }
    }
}

bool is_sink(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    return value->label == LABEL_CONSUMER ||
           (value->leaves_region && !is_row_value(grouping, node));
}

static void add_to_chain(struct grouping *grouping, struct group *chain, struct node *node) {
    struct value_state *value = value_of(grouping, node);
    if (value->label == LABEL_CONSUMER) {
        enum member_role role = node->op == OP_CONTRACT ? MEMBER_CONSUMER : MEMBER_SUM;
        struct member member = make_member(node, role, value->region_map);
        member.operand = value->side;
        settle(grouping, chain, member, identity_map(node->rank));
        return;
    }
    if (node->op == OP_REDUCE) {
        struct axis_map operand = value_of(grouping, node->operands[0])->region_map;
        settle(grouping, chain, make_member(node, MEMBER_ROW, operand), value->region_map);
        return;
    }
    enum member_role role = node->op == OP_CONTRACT ? MEMBER_PRODUCT : MEMBER_VALUE;
    struct member member = make_member(node, role, value->region_map);
    if (value->label == LABEL_SCORE && value->leaves_region) {
        settle(grouping, chain, member, value->region_map);
        value->aligned = false;
        value->must_store = true;
    } else if (role == MEMBER_PRODUCT) {
        PUSH(grouping->context, chain->kernel->members, member);
    }
}

// Whether operand `i` is of the region, and reaches `node` without being stored.
static bool follows_inside(struct grouping *grouping, struct node *node, int i) {
    return value_of(grouping, node->operands[i])->label != LABEL_NONE &&
           stays_inside(grouping, node, i);
}

// Adds what `node` needs of its region that no earlier chain stores, and then `node`.
static void gather_chain(struct grouping *grouping, struct group *chain, struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (!first_visit(grouping, node) || value->home)
        return;
    for (int i = 0; i < source_count(node); i++)
        if (follows_inside(grouping, node, i))
            gather_chain(grouping, chain, node->operands[i]);
    add_to_chain(grouping, chain, node);
}

// A gradient of the scores is what a second product, such as dO V, is needed for.
static bool delivers_mask_gradient(const struct grouping *grouping, const struct kernel *chain) {
    int products = 0;
    bool delivers = false;
    for (int i = 0; i < chain->members.count; i++) {
        const struct member *member = &chain->members.items[i];
        products += member->role == MEMBER_PRODUCT;
        bool summed = member->role == MEMBER_SUM ||
                      (member->role == MEMBER_ROW && grouping->is_output[member->node->id] &&
                       is_sum(member->node));
        delivers |= products > 1 && (summed || member->role == MEMBER_VALUE);
    }
    return delivers;
}

static void add_chain(struct grouping *grouping, const struct score_region *region,
                      node_list members) {
    struct group *chain = add_group(grouping, KERNEL_CHAIN, region->seed);
    chain->kernel->inner = region->keys;
    chain->kernel->queries = region->queries;
    begin_walk(grouping);
    for (int i = 0; i < members.count; i++)
        gather_chain(grouping, chain, members.items[i]);
    grouping->fusions->firings[FUSION_ATTENTION]++;
    if (!grouping->fusions->disabled[FUSION_MASK_GRADIENT])
        grouping->fusions->firings[FUSION_MASK_GRADIENT] +=
            delivers_mask_gradient(grouping, chain->kernel);
}

// Adds the row reductions that `node` needs and that no chain has yet.
static void find_rows(struct grouping *grouping, struct node *node, node_list *rows) {
    const struct value_state *value = value_of(grouping, node);
    if (!first_visit(grouping, node) || value->home)
        return;
    for (int i = 0; i < source_count(node); i++)
        if (follows_inside(grouping, node, i))
            find_rows(grouping, node->operands[i], rows);
    if (value->label == LABEL_ROW && node->op == OP_REDUCE)
        PUSH(grouping->context, *rows, node);
}

static bool waits_for_rows(struct grouping *grouping, struct node *node) {
    node_list rows = {0};
    begin_walk(grouping);
    if (value_of(grouping, node)->label != LABEL_NONE)
        find_rows(grouping, node, &rows);
    return rows.count > 0;
}

// Whether scores are an exponential times factors that wait for no row or are the same along one.
static bool is_weighted_exp(struct grouping *grouping, struct node *node) {
    if (node->op == OP_EXP || !passes_scores(node))
        return node->op == OP_EXP;
    struct node *waiting = NULL;
    for (int i = 0; i < source_count(node); i++) {
        struct node *operand = node->operands[i];
        if (value_of(grouping, operand)->label != LABEL_SCORE || !waits_for_rows(grouping, operand))
            continue;
        if (waiting || node->op == OP_ADD || node->op == OP_SUB)
            return false;
        waiting = operand;
    }
    return waiting && is_weighted_exp(grouping, waiting);
}

// Whether a sink can be delivered while the rows' results are still being found.
static bool keeps_pace(struct grouping *grouping, struct node *sink) {
    const struct value_state *value = value_of(grouping, sink);
    if (value->label == LABEL_ROW)
        return true;
    if (sink->op != OP_CONTRACT || value->label != LABEL_CONSUMER ||
        contracts_queries(grouping, sink))
        return false;
    struct node *scores = sink->operands[value->side];
    return !waits_for_rows(grouping, scores) || is_weighted_exp(grouping, scores);
}

// Rows over a vocabulary are too long to save. So what must wait for a whole row goes to a second
// chain, which computes the logits again.
static void add_chains(struct grouping *grouping, node_list sinks) {
    const struct score_region *region = value_of(grouping, sinks.items[0])->region;
    node_list early = {0}, late = {0};
    for (int i = 0; has_many_classes(region->seed) && i < sinks.count; i++) {
        node_list *own = keeps_pace(grouping, sinks.items[i]) ? &early : &late;
        PUSH(grouping->context, *own, sinks.items[i]);
    }
    int paced = early.count;
    begin_walk(grouping);
    for (int i = 0; i < late.count; i++)
        find_rows(grouping, late.items[i], &early);
    bool splits = early.count > paced;
    if (splits)
        add_chain(grouping, region, early);
    add_chain(grouping, region, splits ? late : sinks);
}

void build_chains(struct grouping *grouping, node_list sinks) {
    struct table by_region = {0};
    LIST(node_list *) lists = {0};
    for (int i = 0; i < sinks.count; i++) {
        const struct score_region *region = value_of(grouping, sinks.items[i])->region;
        void **slot = table_slot(grouping->context, &by_region, &region->seed->id, sizeof(int));
        if (!*slot) {
            *slot = NEW(grouping->context, node_list, 1);
            PUSH(grouping->context, lists, *slot);
        }
        PUSH(grouping->context, *(node_list *)*slot, sinks.items[i]);
    }
    for (int i = 0; i < lists.count; i++)
        add_chains(grouping, *lists.items[i]);
}
