// Decides which members reach memory, from the last kernel to the first.
//
// When later kernels want several values that all come from one, as a layer norm's backward wants
// dy, dy * gamma and dy * x, that one is stored and they compute the rest again.
#include "passes/group/grouping.h"

enum {
    // A value this cheap to compute from stored ones is not worth its own trip to memory.
    CHEAP_OPS = 6,
    CHEAP_LOADS = 2,
};

static struct member *member_of(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    return &value->home->kernel->members.items[value->member];
}

static void want(struct grouping *grouping, struct node *node, bool must_store) {
    struct value_state *value = value_of(grouping, node);
    value->must_store |= must_store;
    if (!value->is_wanted)
        PUSH(grouping->context, value->home->wanted, node);
    value->is_wanted = true;
}

// Follows what `group` computes `node` from, down to the members of earlier groups. A contraction,
// a window or a long concat reads its operands many times, so those are stored as they are.
static void demand(struct grouping *grouping, const struct group *group, struct node *node,
                   bool must_store) {
    const struct value_state *value = value_of(grouping, node);
    if (value->home && value->home->level < group->level && node->op != OP_INPUT) {
        want(grouping, node, must_store);
    } else if (first_visit(grouping, node)) {
        bool direct = is_product(node) || node->op == OP_WINDOW ||
                      (node->op == OP_CONCAT && node->operand_count > FEW_PARTS) ||
                      (must_store && node_class(node) == CLASS_VIEW);
        for (int i = 0; i < source_count(node); i++)
            demand(grouping, group, node->operands[i], direct);
    }
}

struct cost {
    int ops, loads;
};

// Adds the cost of computing `node` in another kernel.
static void add_cost(struct grouping *grouping, const struct group *group, const struct node *node,
                     struct cost *cost) {
    const struct value_state *value = value_of(grouping, node);
    if (!first_visit(grouping, node) || cost->ops > CHEAP_OPS)
        return;
    if (node->op == OP_BROADCAST)
        return;
    if (node->op == OP_INPUT ||
        (value->home && (value->home != group || member_of(grouping, node)->stored))) {
        cost->loads++;
        return;
    }
    bool costly = op_has(node->op, TRAIT_COSTLY) || accumulates(node);
    cost->ops += costly ? CHEAP_OPS + 1 : node_class(node) != CLASS_VIEW;
    for (int i = 0; i < source_count(node); i++)
        add_cost(grouping, group, node->operands[i], cost);
}

static bool is_cheap(struct grouping *grouping, const struct group *group,
                     const struct node *node) {
    struct cost cost = {0};
    begin_walk(grouping);
    add_cost(grouping, group, node, &cost);
    return cost.ops <= CHEAP_OPS && cost.loads <= CHEAP_LOADS;
}

static bool spans_space(const struct member *member, const struct kernel *kernel) {
    return !member->follows && member->node->rank == kernel->rank &&
           (member->role == MEMBER_VALUE || member->role == MEMBER_PRODUCT ||
            member->role == MEMBER_LINE);
}

// The last member that every value in `open` can be computed from, or NULL.
static struct member *common_source(struct grouping *grouping, const struct group *group,
                                    bool *open, int count) {
    struct kernel *kernel = group->kernel;
    for (int i = kernel->members.count - 1; i >= 0; i--) {
        struct member *member = &kernel->members.items[i];
        if (!open[i])
            continue;
        if (count == 1 || is_anchor(member))
            return member;
        count--;
        for (int j = 0; j < source_count(member->node); j++) {
            const struct value_state *operand = value_of(grouping, member->node->operands[j]);
            const struct member *source = &kernel->members.items[operand->member];
            if (operand->home == group && !open[operand->member] && !source->stored &&
                spans_space(source, kernel)) {
                open[operand->member] = true;
                count++;
            }
        }
    }
    return NULL;
}

// Makes what an unstored `node` is computed from available to later kernels.
static void provide(struct grouping *grouping, const struct group *group, struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (!first_visit(grouping, node) || node->op == OP_INPUT)
        return;
    if (value->home && value->home != group) {
        // Stored, so that no value is computed again through a long line of kernels.
        want(grouping, node, true);
        return;
    }
    struct member *member = value->home ? member_of(grouping, node) : NULL;
    if (member && (is_anchor(member) || value->must_store || node->rank < group->kernel->rank))
        member->stored |= is_anchor(member) || value->must_store || node_class(node) != CLASS_VIEW;
    for (int i = 0; (!member || !member->stored) && i < source_count(node); i++)
        provide(grouping, group, node->operands[i]);
}

// Stores the wanted values that lie too far along a line of costly ops from any stored one.
static void cut_costly_lines(struct grouping *grouping, const struct group *group) {
    struct kernel *kernel = group->kernel;
    int *costly = NEW(grouping->context, int, kernel->members.count);
    for (int i = 0; i < kernel->members.count; i++) {
        struct member *member = &kernel->members.items[i];
        const struct value_state *value = value_of(grouping, member->node);
        for (int j = 0; j < source_count(member->node); j++) {
            const struct value_state *operand = value_of(grouping, member->node->operands[j]);
            if (operand->home == group && costly[operand->member] > costly[i])
                costly[i] = costly[operand->member];
        }
        costly[i] += op_has(member->node->op, TRAIT_COSTLY);
        member->stored |= value->home == group && value->is_wanted && costly[i] > FEW_COSTLY;
        costly[i] = member->stored ? 0 : costly[i];
    }
}

static void choose_members(struct grouping *grouping, struct group *group) {
    struct kernel *kernel = group->kernel;
    bool *open = NEW(grouping->context, bool, kernel->members.count);
    int count = 0;
    for (int i = 0; i < kernel->members.count; i++) {
        struct member *member = &kernel->members.items[i];
        const struct value_state *value = value_of(grouping, member->node);
        if (value->home == group && value->is_wanted)
            member->stored = value->must_store || !spans_space(member, kernel);
    }
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        const struct value_state *value = value_of(grouping, member->node);
        open[i] = value->home == group && value->is_wanted && !member->stored &&
                  !is_cheap(grouping, group, member->node);
        count += open[i];
    }
    struct member *source = common_source(grouping, group, open, count);
    if (source)
        source->stored = true;
    cut_costly_lines(grouping, group);

    begin_walk(grouping);
    for (int i = 0; i < group->wanted.count; i++)
        provide(grouping, group, group->wanted.items[i]);
}

// Drops the members that neither are stored nor lead to one that is.
static void drop_unused(struct grouping *grouping, struct group *group) {
    struct kernel *kernel = group->kernel;
    int kept = 0;
    for (int i = 0; i < kernel->members.count; i++) {
        struct member member = kernel->members.items[i];
        bool reached = value_of(grouping, member.node)->visit == grouping->visit;
        if (member.stored || (reached && is_anchor(&member)))
            kernel->members.items[kept++] = member;
    }
    kernel->members.count = kept;
}

void choose_stores(struct grouping *grouping) {
    for (int i = 0; i < grouping->order.count; i++)
        if (grouping->is_output[grouping->order.items[i]->id])
            want(grouping, grouping->order.items[i], true);

    for (int level = grouping->groups.count - 1; level >= 0; level--) {
        struct group *group = grouping->groups.items[level];
        struct kernel *kernel = group->kernel;
        choose_members(grouping, group);
        begin_walk(grouping);
        for (int i = 0; i < kernel->members.count; i++) {
            if (!kernel->members.items[i].stored)
                continue;
            grouping->plan->stored_by[kernel->members.items[i].node->id] = kernel;
            demand(grouping, group, kernel->members.items[i].node, false);
            if (kernel->kind != KERNEL_ROWS && kernel->kind != KERNEL_CHAIN)
                demand(grouping, group, kernel->members.items[0].node, false);
        }
        drop_unused(grouping, group);
    }
}
