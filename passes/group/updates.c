// What grouping must know of outputs that update inputs. None of it is needed for a right result,
// since the schedule copies an input that it cannot prove safe. It keeps those copies rare, and
// lets index checks come before the first write.
#include "passes/group/grouping.h"

static bool is_update(const struct plan *plan, const struct destination *at) {
    return plan->graph->outputs.items[at->output].updates != NULL;
}

static bool is_check(const struct plan *plan, const struct destination *at) {
    return at->output >= plan_output_count(plan);
}

void share_destinations(struct plan *plan, const bool *is_constant) {
    const int *uses = count_uses(plan->graph);
    for (int i = 0; i < plan->destinations.count; i++) {
        struct destination at = plan->destinations.items[i];
        if (at.node->op != OP_SCATTER_SET)
            continue;
        at.node = at.node->operands[0];
        if (at.node->op == OP_SCATTER_SET && uses[at.node->id] == 1 && !is_constant[at.node->id])
            PUSH(plan->graph->context, plan->destinations, at);
    }
}

// Checks come first, so that their kernels depend on no update. Scalars are next: one such as a
// step's number would else come between an optimiser's moments and its parameter, and part them.
node_list order_roots(struct grouping *grouping) {
    enum priority {
        CHECKS,
        SCALARS,
        OTHERS
    };
    const struct plan *plan = grouping->plan;
    bool updates = false;
    for (int i = 0; i < plan->destinations.count; i++)
        updates |= is_update(plan, &plan->destinations.items[i]);
    node_list roots = {0};
    for (enum priority priority = CHECKS; priority <= OTHERS; priority++) {
        for (int i = 0; i < plan->destinations.count; i++) {
            const struct destination *at = &plan->destinations.items[i];
            enum priority own = is_check(plan, at)    ? CHECKS
                                : at->node->rank == 0 ? SCALARS
                                                      : OTHERS;
            if (priority == (updates ? own : OTHERS))
                PUSH(grouping->context, roots, at->node);
        }
    }
    return roots;
}

static void mark_early_checks(struct grouping *grouping) {
    const struct plan *plan = grouping->plan;
    node_list order = grouping->order;
    bool *follows_update = NEW(grouping->context, bool, grouping->graph->node_count);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        follows_update[node->id] = value_of(grouping, node)->is_update && node->op != OP_INPUT;
        for (int j = 0; j < source_count(node); j++)
            follows_update[node->id] |= follows_update[node->operands[j]->id];
    }
    for (int i = 0; i < plan->destinations.count; i++) {
        const struct destination *at = &plan->destinations.items[i];
        if (is_check(plan, at) && !follows_update[at->node->id])
            value_of(grouping, at->node)->leads_to_check = true;
    }
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i];
        for (int j = 0; value_of(grouping, node)->leads_to_check && j < source_count(node); j++)
            value_of(grouping, node->operands[j])->leads_to_check = true;
    }
}

// The values that computing `node` may reach, of those that the walk has not visited yet.
static node_list reach(struct grouping *grouping, struct node *node, bool through_broadcasts) {
    node_list reached = {0};
    if (first_visit(grouping, node))
        PUSH(grouping->context, reached, node);
    for (int i = 0; i < reached.count; i++) {
        node = reached.items[i];
        bool ends = accumulates(node) || (node->op == OP_BROADCAST && !through_broadcasts);
        for (int j = 0; !ends && j < source_count(node); j++)
            if (first_visit(grouping, node->operands[j]))
                PUSH(grouping->context, reached, node->operands[j]);
    }
    return reached;
}

static bool may_load(struct grouping *grouping, struct node *node, const struct node *input) {
    begin_walk(grouping);
    return index_in(reach(grouping, node, true), input) >= 0;
}

bool shares_source(struct grouping *grouping, const struct group *group, struct node *node) {
    begin_walk(grouping);
    node_list own = reach(grouping, node, false);
    begin_walk(grouping);
    for (int i = 0; i < group->kernel->members.count; i++)
        reach(grouping, group->kernel->members.items[i].node, false);
    for (int i = 0; i < own.count; i++)
        if ((own.items[i]->op == OP_INPUT || accumulates(own.items[i])) &&
            !first_visit(grouping, own.items[i]))
            return true;
    return false;
}

// Updates such as `take(x, i) + 1` are stored first, which costs far less than a copy of `x`.
static void stage_operands(struct grouping *grouping, const struct node *scatter,
                           const struct node *input) {
    for (int i = 1; i < scatter->operand_count; i++) {
        struct node *operand = scatter->operands[i];
        if (operand != input && may_load(grouping, operand, input))
            value_of(grouping, operand)->is_staged = true;
    }
}

void mark_updates(struct grouping *grouping) {
    const struct plan *plan = grouping->plan;
    for (int i = 0; i < plan->destinations.count; i++) {
        const struct destination *at = &plan->destinations.items[i];
        if (!is_update(plan, at))
            continue;
        value_of(grouping, at->node)->is_update = true;
        if (at->node->op == OP_SCATTER_SET)
            stage_operands(grouping, at->node, plan->graph->outputs.items[at->output].updates);
    }
    mark_early_checks(grouping);
}
