// Finds attention by dataflow. A region grows from a contraction of small depth through all the
// elementwise work on its result, and takes in other such contractions that feed that work. It is
// kept if it looks like scores: something that is much larger than what goes in and comes out.
#include "passes/group/grouping.h"

enum {
    // Beyond these depths, computing scores again costs more than storing them. A softmax's are
    // fused at any depth if they would be the largest tensor.
    DEEPEST_WITH_SOFTMAX = 576,
    DEEPEST_WITHOUT = 256,
    // Scores with no batch axis must be this many depths long each way, which an MLP's are not.
    LONG_IN_DEPTHS = 8,
    // Rows enough to pay for packing the keys. Further query axes are looped over.
    ENOUGH_ROWS = 256,
    LARGEST_REGION = 512,
};

struct search {
    struct grouping *grouping;
    bool *from_product; // by id: elementwise work leads here from a shallow contraction
    bool *tried;        // by id: it was in a region that was turned down
    bool needs_softmax;
};

// The product of some extents, or INT64_MAX if it is symbolic.
static int64_t extent_of(const struct dim *const *extents, axis_set axes) {
    int64_t product = 1;
    for (int axis = 0; axis < 2 * MAX_RANK; axis++)
        if (has_axis(axes, axis) &&
            (!dim_is_constant(extents[axis]) ||
             __builtin_mul_overflow(product, extents[axis]->constant, &product)))
            return INT64_MAX;
    return product;
}

static bool is_within(int64_t depth, int limit) {
    return depth <= limit || depth == INT64_MAX;
}

static bool is_shallow(const struct node *node, int limit) {
    if (node->op != OP_CONTRACT || !dtype_is(node->dtype, FAMILY_FLOAT))
        return false;
    struct contraction product = contraction_of(node);
    return is_within(extent_of(product.extents, product.summed), limit);
}

bool is_batched(const struct node *node) {
    struct contraction product = contraction_of(node);
    return (product.in_operand[0] & product.in_operand[1] & ~product.summed) != 0;
}

// Whether a product is batched or square, as no classifier's is, and at least `length` each way.
static bool spans_at_least(const struct node *node, int64_t length) {
    struct contraction product = contraction_of(node);
    int64_t rows = extent_of(product.extents, product.in_operand[0] & ~product.in_operand[1]);
    int64_t columns = extent_of(product.extents, product.in_operand[1] & ~product.in_operand[0]);
    return (is_batched(node) || rows == columns) && rows >= length && columns >= length;
}

static bool outgrows_operands(const struct node *node) {
    if (node->op != OP_CONTRACT || !dtype_is(node->dtype, FAMILY_FLOAT))
        return false;
    struct contraction product = contraction_of(node);
    return spans_at_least(node, extent_of(product.extents, product.summed));
}

static void label(struct grouping *grouping, struct region *region, struct node *node,
                  enum label kind, struct axis_map map) {
    struct value *value = value_of(grouping, node);
    if (value->label != LABEL_NONE)
        return;
    value->region = region;
    value->label = kind;
    value->region_map = map;
    PUSH(grouping->context, region->nodes, node);
}

static bool is_score(const struct grouping *grouping, const struct region *region,
                     const struct node *node) {
    const struct value *value = value_of(grouping, node);
    return value->region == region && value->label == LABEL_SCORE;
}

static void unlabel(struct grouping *grouping, const struct node *node) {
    value_of(grouping, node)->region = NULL;
    value_of(grouping, node)->label = LABEL_NONE;
}

static void flood(struct search *search, struct region *region) {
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
            if (search->from_product[node->operands[i]->id])
                label(grouping, region, node->operands[i], LABEL_SCORE, map_backward(node, map));
    }
}

// The space axes that only operand `side` of a product has.
static axis_set own_axes(const struct grouping *grouping, const struct node *product, int side) {
    struct contraction contraction = contraction_of(product);
    return mapped_axes(value_of(grouping, product)->region_map,
                       contraction.in_operand[side] & ~contraction.in_operand[1 - side]);
}

static bool contains(axis_set all, axis_set some) {
    return (all & some) == some;
}

static axis_set last_axis(axis_set axes) {
    return axes ? axis_bit(31 - __builtin_clz(axes)) : 0;
}

// What the region's reductions say the keys are, or 0. Only the keys have their maximum taken,
// while a sum may as well be a mask's gradient, so sums count only if they feed a broadcast.
static axis_set reduced_keys(const struct grouping *grouping, const struct region *region) {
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

static bool could_be_keys(const struct grouping *grouping, const struct region *region,
                          axis_set axes) {
    return contains(own_axes(grouping, region->seed, 0), axes) ||
           contains(own_axes(grouping, region->seed, 1), axes);
}

// The axes along which what is subtracted under an exp stays the same, or 0: a softmax's keys, when
// its statistics are given. Masks may be added or subtracted after them.
static axis_set shifted_keys(const struct grouping *grouping, const struct region *region,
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

// Whether there is a softmax, and its keys if it tells them.
static bool find_softmax(const struct grouping *grouping, const struct region *region,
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

// Splits the space in keys, queries and batch. False if the keys are not one operand's own.
static bool choose_axes(const struct grouping *grouping, struct region *region, axis_set keys) {
    axis_set own[2] = {own_axes(grouping, region->seed, 0), own_axes(grouping, region->seed, 1)};
    int side = keys ? contains(own[1], keys) : own[1] > own[0];
    region->keys = keys ? keys : own[side];
    if (!region->keys || !contains(own[side], region->keys))
        return false;
    axis_set rest = own[1 - side];
    while (rest && extent_of(region->seed->shape, region->queries) < ENOUGH_ROWS) {
        region->queries |= last_axis(rest);
        rest &= ~region->queries;
    }
    return true;
}

// Narrows the queries to `allowed`, unless that loses the innermost of them.
static bool narrow_queries(struct region *region, axis_set allowed) {
    if (!contains(allowed, last_axis(region->queries)))
        return false;
    region->queries &= allowed;
    return true;
}

static bool accept_product(const struct grouping *grouping, struct region *region,
                           const struct node *product) {
    for (int side = 0; side < 2; side++)
        if (contains(own_axes(grouping, product, side), region->keys))
            return narrow_queries(region, own_axes(grouping, product, 1 - side));
    return false;
}

// A contraction of scores is delivered if it is a matrix product over the keys or the queries.
static bool accept_contraction(struct region *region, const struct node *user, int side,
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
    int64_t width = extent_of(contraction.extents,
                              contraction.in_operand[1 - side] & ~contraction.in_operand[side]);
    if (user->dtype != region->seed->dtype ||
        !(is_within(width, DEEPEST_WITH_SOFTMAX) || spans_at_least(region->seed, width)))
        return false;
    if (contains(summed, region->keys))
        return narrow_queries(region, own);
    return contains(own, region->keys) && narrow_queries(region, summed);
}

static void accept_user(struct grouping *grouping, struct region *region, const struct node *score,
                        struct node *user) {
    struct axis_map map = value_of(grouping, score)->region_map;
    int side = user->operands[0] != score;
    if (value_of(grouping, user)->label != LABEL_NONE)
        return;
    if (user->op == OP_REDUCE && mapped_axes(map, node_axes(user, 1)) == region->keys) {
        label(grouping, region, user, LABEL_ROW, map_reduced(user, map));
        return;
    }
    bool delivered = false;
    if (user->op == OP_CONTRACT)
        delivered = accept_contraction(region, user, side, map);
    else if (user->op == OP_REDUCE || (user->op == OP_SCATTER_ADD && side == 0))
        delivered = !grouping->fusions->disabled[FUSION_MASK_GRADIENT];
    if (delivered) {
        label(grouping, region, user, LABEL_CONSUMER, map);
        value_of(grouping, user)->side = side;
    }
}

struct census {
    int products, contractions;
    const struct node *stranger; // a user that needs scores in memory
    bool has_output;
};

static struct census take_users(struct grouping *grouping, struct region *region) {
    struct census census = {0};
    int score_count = region->nodes.count;
    for (int i = 0; i < score_count; i++) {
        const struct node *node = region->nodes.items[i];
        if (node->op == OP_CONTRACT && !accept_product(grouping, region, node))
            unlabel(grouping, node);
        else
            census.products += node->op == OP_CONTRACT;
    }
    for (int i = 0; i < score_count; i++) {
        const struct node *node = region->nodes.items[i];
        node_list users = grouping->users[node->id];
        for (int j = 0; is_score(grouping, region, node) && j < users.count; j++) {
            struct node *user = users.items[j];
            if (node_class(user) != CLASS_VIEW)
                accept_user(grouping, region, node, user);
            const struct value *value = value_of(grouping, user);
            census.contractions += user->op == OP_CONTRACT && value->label == LABEL_CONSUMER &&
                                   value->region == region;
            if (value->region != region && user->op != OP_BESIDE)
                census.stranger = user;
        }
        census.has_output |= grouping->is_output[node->id];
    }
    return census;
}

static bool looks_like_scores(const struct region *region) {
    if (is_batched(region->seed))
        return true;
    struct contraction product = contraction_of(region->seed);
    int64_t depth = extent_of(product.extents, product.summed);
    int64_t keys = extent_of(product.extents, region->keys);
    int64_t rows = extent_of(product.extents, all_axes(region->seed->rank) & ~region->keys);
    return keys / LONG_IN_DEPTHS >= depth && rows / LONG_IN_DEPTHS >= depth;
}

static bool judge(struct search *search, struct region *region) {
    struct grouping *grouping = search->grouping;
    axis_set keys = 0;
    if (find_softmax(grouping, region, &keys) != search->needs_softmax)
        return false;
    if (region->nodes.count > LARGEST_REGION) {
        if (search->needs_softmax)
            note_scores(grouping, region->seed, "are not fused: they go through over %d ops",
                        LARGEST_REGION);
        return false;
    }
    if (!choose_axes(grouping, region, keys)) {
        if (search->needs_softmax)
            note_scores(
                grouping, region->seed,
                "are not fused: the softmax is over an axis that is neither keys nor queries");
        return false;
    }
    bool shallow = is_shallow(region->seed, DEEPEST_WITHOUT), large = looks_like_scores(region);
    if (search->needs_softmax ? !shallow && !large && !outgrows_operands(region->seed)
                              : !shallow || !large)
        return false;

    struct census census = take_users(grouping, region);
    if (!search->needs_softmax)
        return census.contractions > 0 && !census.stranger &&
               (!census.has_output || census.products > 1);
    bool fused = census.contractions > 0 || census.products > 1 ||
                 (is_batched(region->seed) && !census.stranger);
    if (census.stranger)
        note_scores(grouping, region->seed,
                    "are %s: a %s uses them in a way that does not follow tiles of "
                    "queries and keys",
                    fused ? "stored" : "not fused", op_table[census.stranger->op].name);
    return fused;
}

// Keeps what is made from positions and small tensors alone, such as a mask or dropout's draws,
// from being stored at the size of the scores.
static void free_operands(struct grouping *grouping, const struct region *region) {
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
            struct value *value = value_of(grouping, operand);
            bool follows =
                passes_scores(operand) || keeps_axes(operand) || operand->op == OP_GATHER;
            if (follows && !value->stays_free && value->label == LABEL_NONE) {
                value->stays_free = true;
                PUSH(grouping->context, stack, (struct step){operand, map});
            }
        }
    }
}

static void try_seed(struct search *search, struct node *seed) {
    struct grouping *grouping = search->grouping;
    struct region *region = NEW(grouping->context, struct region, 1);
    region->seed = seed;
    flood(search, region);
    if (judge(search, region)) {
        free_operands(grouping, region);
        return;
    }
    for (int i = 0; i < region->nodes.count; i++) {
        const struct node *node = region->nodes.items[i];
        search->tried[node->id] |= is_score(grouping, region, node);
        unlabel(grouping, node);
    }
}

// Says why a softmax of a product is left alone when only its depth or type is against it.
static void note_unfit_product(struct search *search, struct node *seed) {
    struct grouping *grouping = search->grouping;
    if (!is_batched(seed))
        return;
    struct region region = {.seed = seed};
    axis_set keys = 0;
    flood(search, &region);
    bool has_softmax = find_softmax(grouping, &region, &keys);
    if (has_softmax && !dtype_is(seed->dtype, FAMILY_FLOAT))
        note_scores(grouping, seed, "are not fused: they are integers, so dequantise the operands");
    else if (has_softmax)
        note_scores(grouping, seed, "are not fused: their depth is over %d and over their length",
                    DEEPEST_WITH_SOFTMAX);
    for (int i = 0; i < region.nodes.count; i++) {
        search->tried[region.nodes.items[i]->id] = true;
        unlabel(grouping, region.nodes.items[i]);
    }
}

void find_regions(struct grouping *grouping) {
    struct context *context = grouping->context;
    node_list order = grouping->order;
    struct search search = {grouping, NEW(context, bool, grouping->graph->node_count)};
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        search.from_product[node->id] =
            is_shallow(node, DEEPEST_WITH_SOFTMAX) || outgrows_operands(node);
        for (int j = 0; passes_scores(node) && j < source_count(node); j++)
            search.from_product[node->id] |= search.from_product[node->operands[j]->id];
    }
    // A softmax is the surest sign, so those regions claim their contractions first.
    for (int pass = 0; pass < 2; pass++) {
        search.needs_softmax = pass == 0;
        search.tried = NEW(context, bool, grouping->graph->node_count);
        for (int i = 0; i < order.count; i++) {
            struct node *node = order.items[i];
            if (node->op != OP_CONTRACT || search.tried[node->id] ||
                value_of(grouping, node)->label != LABEL_NONE)
                continue;
            if (search.from_product[node->id])
                try_seed(&search, node);
            else if (search.needs_softmax)
                note_unfit_product(&search, node);
        }
    }
    note_obstacles(grouping);
}
