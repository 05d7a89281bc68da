// Holding the finished plan against each request to fuse, and telling why one is not met.
#include "passes/group/grouping.h"

#include <string.h>

typedef LIST(const struct kernel *) kernel_list;

// By id: the kernels that compute a value.
static kernel_list *find_makers(const struct plan *plan) {
    struct context *context = plan->graph->context;
    kernel_list *makers = NEW(context, kernel_list, plan->graph->node_count);
    for (int i = 0; i < plan->kernels.count; i++) {
        node_list computed = kernel_footprint(context, plan, plan->kernels.items[i]).computed;
        for (int j = 0; j < computed.count; j++)
            PUSH(context, makers[computed.items[j]->id], plan->kernels.items[i]);
    }
    return makers;
}

static kernel_list in_both(struct context *context, kernel_list a, kernel_list b) {
    kernel_list both = {0};
    for (int i = 0; i < a.count; i++)
        for (int j = 0; j < b.count; j++)
            if (a.items[i] == b.items[j])
                PUSH(context, both, a.items[i]);
    return both;
}

static const char *title_of(const struct graph *graph, const struct node *node) {
    struct context *context = graph->context;
    if (node->name)
        return formatted(context, "`%s`", node->name);
    return formatted(
        context, "the %s%s%s that gives %s", is_product(node) ? "product" : op_table[node->op].name,
        node->place ? " at " : "", node->place ? node->place : "", type_text(context, graph, node));
}

static const char *why_apart(const struct grouping *grouping, const struct node *const nodes[2],
                             const struct kernel *const kernels[2]) {
    const struct plan *plan = grouping->plan;
    for (int i = 0; i < 2; i++) {
        const struct value_state *value = value_of(grouping, nodes[i]);
        if (value->asks_for_chain && value->label == LABEL_NONE)
            return value->note ? value->note
                   : grouping->fusions->disabled[FUSION_ATTENTION]
                       ? "fuse_attention is disabled"
                       : "only a chain could hold both, and their axes are not those of queries "
                         "and keys";
    }
    for (int i = 0; i < plan->boundaries.count; i++) {
        const struct boundary *boundary = &plan->boundaries.items[i];
        if ((boundary->from == kernels[0] && boundary->to == kernels[1]) ||
            (boundary->from == kernels[1] && boundary->to == kernels[0]))
            return boundary->reason;
    }
    for (int i = 0; i < 2; i++)
        if (value_of(grouping, nodes[i])->refusal)
            return value_of(grouping, nodes[i])->refusal;
    return formatted(grouping->context,
                     "they belong to a %s kernel and a %s kernel, and kernels are never merged",
                     kernel_name(kernels[0]), kernel_name(kernels[1]));
}

// NULL if one kernel computes all of its parts.
static const char *why_unmet(const struct grouping *grouping, const struct request *request,
                             const kernel_list *makers) {
    struct context *context = grouping->context;
    const struct node *last = NULL;
    kernel_list common = {0};
    for (int i = 0; i < COUNT_OF(request->parts); i++) {
        const struct node *part = request->parts[i];
        if (!part)
            continue;
        kernel_list own = makers[part->id];
        if (own.count == 0)
            return formatted(context, "no kernel computes %s, %s", title_of(grouping->graph, part),
                             part->op == OP_INPUT             ? "which is an input"
                             : node_class(part) == CLASS_LEAF ? "which takes no work"
                                                              : "since no output needs it");
        kernel_list both = last ? in_both(context, common, own) : own;
        if (last && both.count == 0)
            return formatted(context, "%s and %s cannot share a kernel: %s",
                             title_of(grouping->graph, last), title_of(grouping->graph, part),
                             why_apart(grouping, (const struct node *[]){last, part},
                                       (const struct kernel *[]){common.items[0], own.items[0]}));
        common = both;
        last = part;
    }
    return NULL;
}

void check_requests(struct grouping *grouping) {
    struct context *context = grouping->context;
    const kernel_list *makers = NULL;
    for (int i = 0; i < grouping->requests.count; i++) {
        const struct node *beside = grouping->requests.items[i].beside;
        const char *unmet = beside->attributes[0]->text;
        if (strcmp(unmet, "ignore") == 0)
            continue;
        makers = makers ? makers : find_makers(grouping->plan);
        const char *reason = why_unmet(grouping, &grouping->requests.items[i], makers);
        if (!reason)
            continue;
        bool fails = strcmp(unmet, "fail") == 0;
        const char *message =
            formatted(context, "%s%s`%s` does not hold: %s", beside->place ? beside->place : "",
                      beside->place ? ": " : "", fails ? "fuse" : "beside", reason);
        if (fails)
            fail(context, FAILURE_INVALID, "%s", message);
        PUSH(context, grouping->plan->warnings, message);
    }
}
