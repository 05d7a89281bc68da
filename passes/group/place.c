// Places values in kernels, operands first.
//
// A value joins the last kernel that it depends on if it lines up with that kernel's space. So a
// kernel only ever depends on earlier ones, and no cycle can form. A value that joins none is free:
// each user computes it, as a matmul's prologue does.
#include "passes/group/grouping.h"

enum {
    // These keep LLVM's time linear in the graph, and the recursion that lowers a value shallow.
    LARGEST_FREE_VALUE = 160,
    HEAVIEST_GROUP = 320,
    SIBLING_WINDOW = 24,
    // A row is one thread's, so a few long ones are better summed in parts.
    FEW_ROWS = 16,
    LONG_ROW = 1 << 16,
    DEEPEST_UPDATE = 4096, // an epilogue takes a product's whole depth at once
};

// Gives the unmapped axes of `node` the rest of `axes`, in order. False if they do not fit.
static bool complete_map(struct axis_map *map, const struct node *node,
                         const struct dim *const *shape, axis_set axes) {
    axis_set used = mapped_axes(*map, all_axes(node->rank)), rest = axes & ~used;
    if ((used & ~axes) || node->rank != __builtin_popcount(axes))
        return false;
    struct axis_map full = *map;
    for (int axis = 0; axis < node->rank; axis++) {
        if (full.axes[axis] != NO_AXIS)
            continue;
        full.axes[axis] = (int8_t)__builtin_ctz(rest);
        rest &= rest - 1;
        if (shape[full.axes[axis]] != node->shape[axis])
            return false;
    }
    *map = full;
    return true;
}

// An update stays out of a kernel that must be done before any input is overwritten.
bool has_room(const struct group *group, const struct value_state *value) {
    return group->weight + weight_of(value) <= HEAVIEST_GROUP &&
           !(value->is_update && group->leads_to_check);
}

// Why a value may not join a group other than through its latest, or NULL.
static const char *obstacle_to_joining(const struct group *group, const struct value_state *value) {
    if (!is_later(group, value->latest))
        return "one needs the other's kernel to have finished, or a kernel that comes after it";
    if (group->kernel->prepares != value->is_constant)
        return "only one depends on constants alone, and is computed once";
    return has_room(group, value) ? NULL : "that kernel has no room for more ops";
}

static bool can_join(const struct group *group, const struct value_state *value) {
    return !obstacle_to_joining(group, value);
}

static bool has_space_of(const struct kernel *kernel, const struct node *node) {
    return same_shape(node, &(struct node){.shape = kernel->shape, .rank = kernel->rank});
}

static struct group *partners_group(const struct grouping *grouping, const struct node *node) {
    const struct node *partner = value_of(grouping, node)->partner;
    return partner ? value_of(grouping, partner)->home : NULL;
}

static bool has_rows(const struct kernel *kernel) {
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_ROW)
            return true;
    return false;
}

static void settle_value(struct grouping *grouping, struct group *group, struct node *node,
                         struct axis_map map, const struct node *follows) {
    struct member member = make_member(node, MEMBER_VALUE, map);
    member.follows = follows;
    settle(grouping, group, member, map);
}

static bool only_feeds_products(const struct grouping *grouping, const struct node *node) {
    node_list users = grouping->users[node->id];
    for (int i = 0; i < users.count; i++) {
        const struct node *user = users.items[i];
        if (!is_product(user) &&
            (node_class(user) != CLASS_VIEW || !only_feeds_products(grouping, user)))
            return false;
    }
    return !grouping->is_output[node->id];
}

static bool widens_codes(const struct grouping *grouping, const struct node *node) {
    return node->op == OP_CAST && node->operands[0]->dtype == DTYPE_S8 &&
           node->dtype == DTYPE_F32 && grouping->users[node->id].count == 1 &&
           !grouping->is_output[node->id];
}

// Whether `node` is part of the `codes * scales` of a product's operand. That is left to the
// product, which can then sum in integers.
static bool dequantizes_operand(const struct grouping *grouping, const struct node *node) {
    if (widens_codes(grouping, node))
        node = grouping->users[node->id].items[0];
    return node->op == OP_MUL &&
           (widens_codes(grouping, node->operands[0]) ||
            widens_codes(grouping, node->operands[1])) &&
           only_feeds_products(grouping, node);
}

static bool join_latest(struct grouping *grouping, struct node *node) {
    struct value_state *value = value_of(grouping, node);
    if (!value->aligned || value->is_left_free || !has_room(value->latest, value) ||
        dequantizes_operand(grouping, node))
        return false;
    const struct kernel *kernel = value->latest->kernel;
    const struct node *lead = value->follows;
    struct axis_map map = value->map;
    axis_set all = all_axes(kernel->rank);
    bool fits = false;
    if (lead)
        fits = complete_map(&map, node, lead->shape, all_axes(lead->rank));
    else if (kernel->kind != KERNEL_CHAIN && !value->stays_free)
        fits = complete_map(&map, node, kernel->shape, all);
    if (!fits && !lead && has_rows(kernel))
        fits = complete_map(&map, node, kernel->shape, all & ~kernel->inner);
    if (fits)
        settle_value(grouping, value->latest, node, map, lead);
    return fits;
}

// Whether a rows kernel can also reduce over `axes`, as rows or as a total across them.
static bool can_reduce(const struct group *group, axis_set axes, bool as_rows) {
    const struct kernel *kernel = group->kernel;
    if (kernel->kind != KERNEL_ROWS || group->sealed)
        return false;
    return !group->reduces || kernel->inner == (as_rows ? axes : all_axes(kernel->rank) & ~axes);
}

static bool is_sibling(const struct group *group, const struct node *space,
                       const struct value_state *value, axis_set axes, bool as_rows) {
    const struct kernel *kernel = group->kernel;
    return kernel->kind == KERNEL_ROWS && !group->sealed && can_join(group, value) &&
           has_space_of(kernel, space) && (!axes || can_reduce(group, axes, as_rows));
}

// A rows kernel over `space` for `node`: one that reads the same tensors if there is one, or else
// a new one. `axes` are those to reduce, if any.
static struct group *find_rows_kernel(struct grouping *grouping, struct node *node,
                                      const struct node *space, axis_set axes, bool as_rows) {
    struct value_state *value = value_of(grouping, node);
    struct group *asked = partners_group(grouping, node);
    if (asked && is_sibling(asked, space, value, axes, as_rows))
        return asked;
    if (asked && axes)
        value->refusal = can_join(asked, value) ? "a reduction joins a rows kernel of the same "
                                                  "space and axes, or a product of what it sums"
                                                : obstacle_to_joining(asked, value);

    // An optimiser has many tensors of one shape, and memory serves several of them together badly.
    bool is_choosy = value->is_update && node->rank > 0;
    // Siblings are made just after what they depend on, or just before now.
    int first = value->latest ? value->latest->level + 1 : 0, end = grouping->groups.count;
    for (int level = end - 1; level >= first; level--) {
        if (level < end - SIBLING_WINDOW && level >= first + SIBLING_WINDOW)
            level = first + SIBLING_WINDOW - 1;
        struct group *group = grouping->groups.items[level];
        if ((group->sources & value->sources) && is_sibling(group, space, value, axes, as_rows) &&
            (!is_choosy || shares_source(grouping, group, node)))
            return group;
    }
    return add_group(grouping, KERNEL_ROWS, space);
}

static struct group *rows_kernel_for(struct grouping *grouping, struct node *node,
                                     const struct node *space, axis_set axes, bool as_rows) {
    struct group *group = find_rows_kernel(grouping, node, space, axes, as_rows);
    PUSH(grouping->context, group->refusals,
         (struct refusal){value_of(grouping, node)->latest, why_not_latest(grouping, node)});
    return group;
}

static struct node *beneath_casts(struct node *node, struct axis_map *map) {
    while (node->op == OP_CAST || node->op == OP_PERMUTE) {
        *map = map_backward(node, *map);
        node = node->operands[0];
    }
    return node;
}

// Sums an operand of the partner's contraction while that kernel reads it anyway.
static bool join_as_side(struct grouping *grouping, struct node *sum) {
    const struct value_state *value = value_of(grouping, sum);
    struct group *group = partners_group(grouping, sum);
    if (!group || group->kernel->kind != KERNEL_MATMUL || !can_join(group, value))
        return false;
    struct node *product = group->kernel->members.items[0].node, *x = sum->operands[0];
    if (product->op != OP_CONTRACT)
        return false;
    struct contraction contraction = contraction_of(product);
    struct axis_map to_x = identity_map(x->rank);
    const struct node *base = beneath_casts(x, &to_x);
    for (int side = 0; side < 2; side++) {
        struct axis_map to_operand = identity_map(product->operands[side]->rank);
        if (beneath_casts(product->operands[side], &to_operand) != base)
            continue;
        struct axis_map labels = identity_map(0);
        for (int axis = 0; axis < base->rank; axis++)
            labels.axes[to_x.axes[axis]] = (int8_t)contraction.labels[side][to_operand.axes[axis]];
        if (mapped_axes(labels, node_axes(sum, 1)) != contraction.summed)
            continue;
        struct member member = make_member(sum, MEMBER_SIDE, labels);
        member.operand = side;
        settle(grouping, group, member, identity_map(sum->rank));
        return true;
    }
    return false;
}

// Whether the operands of both products divide the same result's axes between them in the same way.
static bool are_arranged_alike(const struct node *a, const struct node *b) {
    struct contraction first = contraction_of(a), second = contraction_of(b);
    axis_set kept = all_axes(a->rank);
    for (int side = 0; side < 2 && same_shape(a, b); side++)
        if (!((first.in_operand[0] ^ second.in_operand[side]) & kept) &&
            !((first.in_operand[1] ^ second.in_operand[1 - side]) & kept))
            return true;
    return false;
}

static const char *obstacle_to_update(const struct grouping *grouping, const struct node *product) {
    struct context *context = grouping->context;
    const struct value_state *value = value_of(grouping, product);
    const struct group *group = partners_group(grouping, product);
    if (value->partner->op != OP_CONTRACT || product->op != OP_CONTRACT ||
        !dtype_is(product->dtype, FAMILY_FLOAT))
        return "only a plain product of floats is formed beside another";
    if (!can_join(group, value))
        return obstacle_to_joining(group, value);
    if (group->kernel->kind != KERNEL_MATMUL)
        return "one is part of a chain";
    if (!are_arranged_alike(product, value->partner))
        return formatted(context,
                         "two products need the same rows and columns, but these give %s and %s",
                         type_text(context, grouping->graph, product),
                         type_text(context, grouping->graph, value->partner));
    struct contraction contraction = contraction_of(product);
    const struct dim *depth = dim_product(context, contraction.extents + product->rank,
                                          contraction.label_count - product->rank);
    if (!dim_is_constant(depth) || depth->constant < 1 || depth->constant > DEEPEST_UPDATE)
        return formatted(
            context, "a product that is formed beside another needs a constant depth from 1 to %d",
            DEEPEST_UPDATE);
    return NULL;
}

// Forms a product in the epilogue of its partner's.
static bool join_as_update(struct grouping *grouping, struct node *product) {
    struct value_state *value = value_of(grouping, product);
    if (!value->partner)
        return false;
    value->refusal = obstacle_to_update(grouping, product);
    if (value->refusal)
        return false;
    struct axis_map identity = identity_map(product->rank);
    settle(grouping, partners_group(grouping, product),
           make_member(product, MEMBER_PRODUCT, identity), identity);
    return true;
}

// Computes a value at each point of its partner's space.
static bool join_partner(struct grouping *grouping, struct node *node) {
    struct value_state *value = value_of(grouping, node);
    struct group *group = partners_group(grouping, node);
    if (!group || node_class(node) == CLASS_LEAF || value->stays_free)
        return false;
    enum kernel_kind kind = group->kernel->kind;
    if ((kind != KERNEL_ROWS && kind != KERNEL_MATMUL) || group->sealed)
        value->refusal = "only a rows kernel or a product takes in work that does not depend on it";
    else if (!has_space_of(group->kernel, node))
        value->refusal = "the shape of one is not the space of the other's kernel";
    else
        value->refusal = obstacle_to_joining(group, value);
    if (!value->refusal)
        settle_value(grouping, group, node, identity_map(node->rank), NULL);
    return !value->refusal;
}

static void place_product(struct grouping *grouping, struct node *node) {
    struct axis_map identity = identity_map(node->rank);
    value_of(grouping, node)->size = 1; // the operands are computed in loops of their own
    if (!join_as_update(grouping, node))
        settle(grouping, add_group(grouping, KERNEL_MATMUL, node),
               make_member(node, MEMBER_PRODUCT, identity), identity);
}

static bool has_few_long_rows(struct context *context, const struct node *reduce) {
    const struct dim *rows = node_elements(context, reduce);
    const struct dim *elements = node_elements(context, reduce->operands[0]);
    return dim_is_constant(rows) && rows->constant < FEW_ROWS &&
           (!dim_is_constant(elements) || elements->constant > rows->constant * LONG_ROW);
}

static void place_reduction(struct grouping *grouping, struct node *node) {
    const struct node *x = node->operands[0];
    const struct value_state *operand = value_of(grouping, x);
    axis_set axes = node_axes(node, 1);
    // Vectors run along memory, so they are reduced across only if the fastest axis is.
    int fastest = operand->fastest == NO_AXIS ? x->rank - 1 : operand->fastest;
    bool as_rows =
        x->rank > 0 && has_axis(axes, fastest) && !has_few_long_rows(grouping->context, node);

    struct group *group = operand->latest;
    struct axis_map map = operand->map;
    if (!operand->aligned || operand->follows || group != value_of(grouping, node)->latest ||
        !has_room(group, value_of(grouping, node)) ||
        !complete_map(&map, x, group->kernel->shape, all_axes(group->kernel->rank)) ||
        !can_reduce(group, mapped_axes(map, axes), as_rows)) {
        group = rows_kernel_for(grouping, node, x, axes, as_rows);
        map = identity_map(x->rank);
    }
    axis_set reduced = mapped_axes(map, axes);
    group->reduces = true;
    group->kernel->inner = as_rows ? reduced : all_axes(x->rank) & ~reduced;
    settle(grouping, group, make_member(node, as_rows ? MEMBER_ROW : MEMBER_SUM, map),
           as_rows ? map_reduced(node, map) : identity_map(node->rank));
}

// Whether a free value would be computed many times over, and is worth storing for that. Looking
// up in a table that is itself looked up costs two gathers for each element.
static bool is_repeated(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    node_list users = grouping->users[node->id];
    for (int i = 0; i < users.count; i++) {
        const struct node *user = users.items[i];
        bool is_table = user->op == OP_GATHER && user->operands[0] == node;
        int parts = user->op == OP_CONCAT ? value->parts + user->operand_count : 0;
        bool repeats =
            is_table || user->op == OP_BROADCAST || user->op == OP_REPEAT || parts > FEW_PARTS;
        bool is_appended_to = parts > FEW_PARTS && value->parts > 0 && users.count > 1;
        if ((repeats && value->costly) || (is_table && value->gathers) || is_appended_to)
            return true;
    }
    return users.count > 1 && value->costly > FEW_COSTLY;
}

// Arithmetic on concats, as in a rotary embedding's gradient, is too slow for each of several
// products to repeat as it packs. What is made of inputs alone may be weights, which stay as they
// are.
static bool is_shared_operand(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    node_list users = grouping->users[node->id];
    int products = 0;
    for (int i = 0; i < users.count; i++)
        products +=
            is_product(users.items[i]) && value_of(grouping, users.items[i])->label == LABEL_NONE;
    return products > 1 && value->parts > 0 && value->latest &&
           node_class(node) == CLASS_ELEMENTWISE;
}

static bool needs_a_kernel(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (grouping->is_output[node->id] || value->is_kept || value->is_staged || value->has_barrier ||
        value->size > LARGEST_FREE_VALUE)
        return true;
    return node->rank > 0 && !value->stays_free &&
           (is_repeated(grouping, node) || is_shared_operand(grouping, node) ||
            serves_windows(grouping, node));
}

// Nothing joins a write, since that would be work on all of the tensor that is written to.
static void place_write(struct grouping *grouping, struct node *node) {
    const struct node *updates = scatter_updates(node);
    settle(grouping, add_group(grouping, KERNEL_WRITE, updates),
           make_member(node, MEMBER_SUM, identity_map(updates->rank)), identity_map(node->rank));
    value_of(grouping, node)->aligned = false;
}

void place(struct grouping *grouping, struct node *node) {
    inherit(grouping, node);
    grouping->placed_count++;
    value_of(grouping, node)->must_store |=
        value_of(grouping, node)->is_kept || value_of(grouping, node)->is_staged;
    struct axis_map identity = identity_map(node->rank);
    if (is_product(node)) {
        place_product(grouping, node);
    } else if (node_class(node) == CLASS_LINE) {
        struct group *group =
            add_group(grouping, node->op == OP_SCAN ? KERNEL_SCAN : KERNEL_SORT, node);
        settle(grouping, group, make_member(node, MEMBER_LINE, identity), identity);
    } else if (node->op == OP_SCATTER_ADD) {
        struct group *group = add_group(grouping, KERNEL_ROWS, node->operands[0]);
        group->sealed = true;
        settle(grouping, group,
               make_member(node, MEMBER_SUM, identity_map(node->operands[0]->rank)), identity);
    } else if (node->op == OP_SCATTER_SET) {
        place_write(grouping, node);
    } else if (node->op == OP_REDUCE) {
        if (!join_as_side(grouping, node))
            place_reduction(grouping, node);
    } else if (node->op == OP_BROADCAST || !join_latest(grouping, node)) {
        if (join_partner(grouping, node) || !needs_a_kernel(grouping, node))
            return;
        struct value_state *value = value_of(grouping, node);
        struct group *group = rows_kernel_for(grouping, node, node, 0, false);
        value->must_store = true;
        settle_value(grouping, group, node, identity, NULL);
    }
}
