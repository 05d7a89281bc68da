// Lays tiles over the scores that passes/scores.h finds. A region grows from their contraction
// through all the elementwise work on its result, and takes in other shallow contractions that feed
// that work. It is kept if a chain can serve its users.
#include "passes/group/regions/regions.h"

enum {
    LARGEST_REGION = 512,
};

struct search {
    struct grouping *grouping;
    struct scores scores;
    bool *from_product; // by id: elementwise work leads here from a shallow contraction
    bool *tried;        // by id: it was in a region that was turned down
    bool needs_softmax;
};

static bool is_constant(const struct search *search, const struct node *node) {
    return value_of(search->grouping, node)->is_constant;
}

// Whether a region takes in the work that leads to `node` from a contraction. A constant one is
// better hoisted, unless it is part of the scores of a softmax.
static bool takes_in(const struct search *search, const struct score_region *region,
                     const struct node *node) {
    return search->from_product[node->id] &&
           (search->needs_softmax ||
            is_constant(search, node) == is_constant(search, region->seed));
}

static void flood(struct search *search, struct score_region *region) {
    struct grouping *grouping = search->grouping;
    label(grouping, region, region->seed, LABEL_SCORE, identity_map(region->seed->rank));
    for (int next = 0; next < region->nodes.count; next++) {
        struct node *node = region->nodes.items[next];
        struct axis_map map = value_of(grouping, node)->region_map;
        node_list users = grouping->users[node->id];
        for (int i = 0; i < users.count; i++) {
            struct node *user = users.items[i];
            if (passes_scores(user) && (user->op != OP_BESIDE || user->operands[0] == node))
                label(grouping, region, user, LABEL_SCORE, map_forward(user, map));
        }
        for (int i = 0; passes_scores(node) && i < source_count(node); i++)
            if (takes_in(search, region, node->operands[i]))
                label(grouping, region, node->operands[i], LABEL_SCORE, map_backward(node, map));
    }
}

// Whether tiles can be laid over the region. `keys` may be 0.
static bool can_tile(struct grouping *grouping, struct score_region *region, axis_set keys) {
    return region->nodes.count <= LARGEST_REGION && choose_axes(grouping, region, keys);
}

static bool judge_with_softmax(struct grouping *grouping, struct score_region *region,
                               axis_set keys) {
    const struct node *seed = region->seed;
    if (!can_tile(grouping, region, keys)) {
        if (region->nodes.count > LARGEST_REGION)
            note_scores(grouping, seed, "are not fused: they go through over %d ops",
                        LARGEST_REGION);
        else
            note_scores(
                grouping, seed,
                "are not fused: the softmax is over an axis that is neither keys nor queries");
        return false;
    }
    struct user_summary summary = take_users(grouping, region);
    bool stands_alone = is_batched(seed) || (has_many_classes(seed) && !summary.has_output);
    bool fused = value_of(grouping, seed)->asks_for_chain || summary.contractions > 0 ||
                 summary.products > 1 || (stands_alone && !summary.unfused_user);
    const char *fate = fused ? "stored" : "not fused";
    if (summary.obstacle)
        note_scores(grouping, seed, "are %s: %s", fate, summary.obstacle);
    else if (summary.unfused_user)
        note_scores(grouping, seed,
                    "are %s: a %s uses them in a way that does not follow tiles of "
                    "queries and keys",
                    fate, op_table[summary.unfused_user->op].name);
    return fused;
}

// Most such regions are no attention at all, so only a near miss is noted.
static bool judge_without_softmax(struct grouping *grouping, struct score_region *region,
                                  axis_set keys) {
    if (!can_tile(grouping, region, keys))
        return false;
    struct user_summary summary = take_users(grouping, region);
    if (summary.obstacle)
        note_scores(grouping, region->seed, "are not fused: %s", summary.obstacle);
    bool pays = !summary.unfused_user && (!summary.has_output || summary.products > 1);
    if (value_of(grouping, region->seed)->asks_for_chain)
        return summary.contractions > 0 || summary.reductions > 0;
    return summary.contractions > 0 && pays;
}

static bool judge(struct search *search, struct score_region *region) {
    struct grouping *grouping = search->grouping;
    axis_set keys = 0;
    if (find_softmax(grouping, region, &keys) != search->needs_softmax)
        return false;
    return search->needs_softmax ? judge_with_softmax(grouping, region, keys)
                                 : judge_without_softmax(grouping, region, keys);
}

// Keeps what is made from positions and small tensors alone, such as a mask or dropout's draws,
// from being stored at the size of the scores.
static void free_operands(struct grouping *grouping, const struct score_region *region) {
    struct step {
        struct node *node;
        struct axis_map map;
    };
    LIST(struct step) stack = {0};
    for (int i = 0; i < region->nodes.count; i++) {
        struct node *node = region->nodes.items[i];
        if (passes_scores(node) || node->op == OP_SCATTER_ADD)
            PUSH(grouping->context, stack,
                 (struct step){node, value_of(grouping, node)->region_map});
    }
    while (stack.count) {
        struct step step = stack.items[--stack.count];
        struct axis_map map = map_backward(step.node, step.map);
        axis_set axes = mapped_axes(map, all_axes(MAX_RANK));
        if (!(axes & region->keys) || !(axes & region->queries))
            continue;
        for (int i = step.node->op == OP_GATHER; i < source_count(step.node); i++) {
            struct node *operand = step.node->operands[i];
            struct value_state *value = value_of(grouping, operand);
            bool follows =
                passes_scores(operand) || keeps_axes(operand) || operand->op == OP_GATHER;
            if (follows && !value->stays_free && value->label == LABEL_NONE) {
                value->stays_free = true;
                PUSH(grouping->context, stack, (struct step){operand, map});
            }
        }
    }
}

// Whether a constant product would be computed on every run for no good reason. Scores that outgrow
// their operands are too large to keep.
static bool hinders_hoisting(const struct search *search, const struct score_region *region) {
    const struct node *seed = region->seed;
    if (!is_constant(search, seed) || (search->needs_softmax && outgrows_operands(seed)))
        return false;
    for (int i = 0; i < region->nodes.count; i++)
        if (!is_constant(search, region->nodes.items[i]))
            return true;
    return false;
}

static void try_seed(struct search *search, struct node *seed) {
    struct grouping *grouping = search->grouping;
    struct score_region *region = NEW(grouping->context, struct score_region, 1);
    region->seed = seed;
    flood(search, region);
    if (judge(search, region) && !hinders_hoisting(search, region)) {
        free_operands(grouping, region);
        return;
    }
    for (int i = 0; i < region->nodes.count; i++) {
        const struct node *node = region->nodes.items[i];
        search->tried[node->id] |= is_score(grouping, region, node) &&
                                   is_constant(search, node) == is_constant(search, seed);
        unlabel(grouping, node);
    }
}

// Whether a product has an operand and its shape in common with one that a request puts in a chain,
// as a gated layer's two have.
static bool accompanies_request(const struct grouping *grouping, const struct node *node) {
    if (grouping->requests.count == 0 || node->op != OP_CONTRACT)
        return false;
    for (int side = 0; side < 2; side++) {
        node_list users = grouping->users[node->operands[side]->id];
        for (int i = 0; i < users.count; i++)
            if (value_of(grouping, users.items[i])->asks_for_chain &&
                users.items[i]->dtype == node->dtype && same_shape(users.items[i], node))
                return true;
    }
    return false;
}

void find_regions(struct grouping *grouping) {
    struct context *context = grouping->context;
    node_list order = grouping->order;
    struct search search = {
        grouping, find_scores(grouping->graph, order, output_nodes(grouping->graph), false),
        NEW(context, bool, grouping->graph->node_count)};
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        search.from_product[node->id] =
            is_shallow(node, DEEPEST_WITH_SOFTMAX) || outgrows_operands(node) ||
            search.scores.pays_with_softmax[node->id] || accompanies_request(grouping, node);
        for (int j = 0; passes_scores(node) && j < source_count(node); j++)
            search.from_product[node->id] |= search.from_product[node->operands[j]->id];
    }
    // A softmax is the surest sign, so those regions claim their contractions first.
    for (int pass = 0; pass < 2; pass++) {
        search.needs_softmax = pass == 0;
        search.tried = NEW(context, bool, grouping->graph->node_count);
        const bool *pays = pass == 0 ? search.scores.pays_with_softmax : search.scores.pays_without;
        for (int i = 0; i < order.count; i++) {
            struct node *node = order.items[i];
            const struct value_state *value = value_of(grouping, node);
            if ((pays[node->id] || value->asks_for_chain) && !search.tried[node->id] &&
                value->label == LABEL_NONE)
                try_seed(&search, node);
        }
    }
    note_missed_softmaxes(grouping);
}
