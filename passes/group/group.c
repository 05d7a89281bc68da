#include "ir/decisions.h"
#include "passes/group/grouping.h"

const char *const fusion_names[FUSION_COUNT] = {
    [FUSION_ATTENTION] = "fuse_attention",
    [FUSION_MASK_GRADIENT] = "extract_mask_gradient",
    [FUSION_HOISTING] = "hoist_constants",
};

// What `roots` need, operands first, and each after those of its precursors that do not depend on
// it.
static node_list precursors_first(struct grouping *grouping, struct node *const *roots, int count) {
    struct visit {
        struct node *node;
        int next;
        bool optional; // reached as a precursor
    };
    enum state {
        UNSEEN,
        OPEN,
        LISTED
    };
    struct context *context = grouping->context;
    enum state *states = NEW(context, enum state, grouping->graph->node_count);
    node_list order = {0};
    LIST(struct visit) stack = {0};
    for (int i = count - 1; i >= 0; i--)
        PUSH(context, stack, (struct visit){roots[i], -1});
    while (stack.count) {
        struct visit *visit = &stack.items[stack.count - 1];
        struct node *node = visit->node;
        node_list precursors = value_of(grouping, node)->precursors;
        if (states[node->id] == LISTED) {
            stack.count--;
        } else if (visit->next < 0 && states[node->id] == OPEN) {
            // A cycle: give up the precursor that led into it.
            for (bool optional = false; !optional;) {
                optional = stack.items[--stack.count].optional;
                if (stack.items[stack.count].next >= 0)
                    states[stack.items[stack.count].node->id] = UNSEEN;
            }
            visit = &stack.items[stack.count - 1];
            precursors = value_of(grouping, visit->node)->precursors;
            precursors.items[visit->next - source_count(visit->node)] = NULL;
        } else if (++visit->next < source_count(node)) {
            states[node->id] = OPEN;
            PUSH(context, stack, (struct visit){node->operands[visit->next], -1});
        } else if (visit->next < source_count(node) + precursors.count) {
            struct node *precursor = precursors.items[visit->next - source_count(node)];
            states[node->id] = OPEN;
            if (precursor)
                PUSH(context, stack, (struct visit){precursor, -1, true});
        } else {
            states[node->id] = LISTED;
            PUSH(context, order, node);
        }
    }
    return order;
}

struct round {
    node_list values, sinks;
};

// Either the constant values or the others.
static void place_all(struct grouping *grouping, bool constants) {
    struct context *context = grouping->context;
    grouping->prepares = constants;
    int count = 0;
    for (int i = 0; i < grouping->order.count; i++) {
        int needed = value_of(grouping, grouping->order.items[i])->round + 2;
        count = needed > count ? needed : count;
    }
    struct round *rounds = NEW(context, struct round, count);
    for (int i = 0; i < grouping->order.count; i++) {
        struct node *node = grouping->order.items[i];
        const struct value_state *value = value_of(grouping, node);
        if (value->is_constant != constants)
            continue;
        if (is_sink(grouping, node))
            PUSH(context, rounds[value->round].sinks, node);
        else if (value->label == LABEL_NONE || value->leaves_region)
            PUSH(context, rounds[value->round + value->leaves_region].values, node);
    }
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < rounds[i].values.count; j++)
            place(grouping, rounds[i].values.items[j]);
        build_chains(grouping, rounds[i].sinks);
    }
}

static node_list users_in(const void *grouping, const struct node *node) {
    return ((const struct grouping *)grouping)->users[node->id];
}

// Tells schedules where they may not trade a value's last bits for speed.
static void mark_decisions(const struct grouping *grouping, struct kernel *kernel) {
    struct context *context = grouping->context;
    for (int i = 0; i < kernel->members.count; i++) {
        struct member *member = &kernel->members.items[i];
        member->decides = member->role == MEMBER_PRODUCT &&
                          feeds_decision(context, member->node, users_in, grouping);
    }
    if (kernel->kind != KERNEL_CHAIN)
        return;
    node_list computed = kernel_footprint(context, grouping->plan, kernel).computed;
    for (int i = 0; i < computed.count; i++)
        kernel->exp_decides |= computed.items[i]->op == OP_EXP &&
                               feeds_decision(context, computed.items[i], users_in, grouping);
}

// By node id, once the plan has all its nodes. NULL on an error.
static const bool *constants_to_hoist(struct plan *plan, const struct fusions *fusions) {
    struct graph *graph = plan->graph;
    if (fusions->disabled[FUSION_HOISTING])
        return NEW(graph->context, bool, graph->node_count);
    int known = graph->node_count;
    const bool *found = find_constants(graph);
    if (!copy_constant_outputs(plan, found))
        return NULL;
    bool *is_constant = NEW(graph->context, bool, graph->node_count);
    for (int id = 0; id < known; id++)
        is_constant[id] = found[id];
    for (int i = 0; i < plan->destinations.count; i++)
        is_constant[plan->destinations.items[i].node->id] = false; // every run writes it
    return is_constant;
}

struct plan *group_kernels(struct graph *graph, struct fusions *fusions) {
    struct context *context = graph->context;
    struct plan *plan = NEW(context, struct plan, 1);
    plan->graph = graph;
    if (!extract_index_checks(plan))
        return NULL;
    plan->destinations = output_destinations(context, graph);
    const bool *is_constant = constants_to_hoist(plan, fusions);
    if (!is_constant)
        return NULL;
    share_destinations(plan, is_constant);
    struct grouping grouping = {
        .graph = graph,
        .context = context,
        .fusions = fusions,
        .plan = plan,
        .values = NEW(context, struct value_state, graph->node_count),
        .is_output = NEW(context, bool, graph->node_count),
    };
    grouping.plan->stored_by = NEW(context, const struct kernel *, graph->node_count);
    for (int id = 0; id < graph->node_count; id++)
        grouping.values[id].is_constant = is_constant[id];
    node_list roots = order_roots(&grouping);
    for (int i = 0; i < roots.count; i++)
        grouping.is_output[roots.items[i]->id] = true;
    read_requests(&grouping, graph_order(context, graph));
    grouping.order = precursors_first(&grouping, roots.items, roots.count);
    grouping.users = graph_users(context, graph, grouping.order);
    mark_updates(&grouping);
    count_windows(&grouping);

    if (!fusions->disabled[FUSION_ATTENTION])
        find_regions(&grouping);
    if (!fusions->disabled[FUSION_HOISTING])
        choose_kept_constants(&grouping);
    trace_regions(&grouping);
    place_all(&grouping, true);
    place_all(&grouping, false);
    choose_stores(&grouping);
    sequence_kernels(&grouping);
    explain_boundaries(&grouping);
    check_requests(&grouping);
    for (int i = 0; i < plan->kernels.count; i++) {
        mark_decisions(&grouping, plan->kernels.items[i]);
        fusions->firings[FUSION_HOISTING] += plan->kernels.items[i]->prepares;
    }
    return failed(context) ? NULL : grouping.plan;
}
