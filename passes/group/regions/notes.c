// Tells the plan's reader why something that looks like attention was not fused.
#include "passes/group/regions/regions.h"

#include <stdarg.h>
#include <stdio.h>

void note_scores(struct grouping *grouping, const struct node *product, const char *format, ...) {
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    struct context *context = grouping->context;
    PUSH(context, grouping->plan->notes,
         formatted(context, "%s%sthe scores %s %s", product->place ? product->place : "",
                   product->place ? ": " : "", type_text(context, grouping->graph, product),
                   cause));
}

// A way from a batched product through elementwise work and views.
struct trail {
    const struct node *product;
    const struct node *obstacle; // the first view on it that a region cannot cross
};

void note_obstacles(struct grouping *grouping) {
    struct trail *trails = NEW(grouping->context, struct trail, grouping->graph->node_count);
    bool *noted = NEW(grouping->context, bool, grouping->graph->node_count);
    for (int i = 0; i < grouping->order.count; i++) {
        const struct node *node = grouping->order.items[i];
        if (value_of(grouping, node)->label != LABEL_NONE)
            continue;
        struct trail trail = {0};
        for (int j = 0; j < source_count(node) && !trail.product; j++)
            trail = trails[node->operands[j]->id];
        if (node->op == OP_CONTRACT) {
            trails[node->id].product = is_batched(node) ? node : NULL;
        } else if (trail.product && (passes_scores(node) || node_class(node) == CLASS_VIEW)) {
            if (!trail.obstacle && !passes_scores(node))
                trail.obstacle = node;
            trails[node->id] = trail;
        } else if (trail.product && trail.obstacle && node->op == OP_REDUCE &&
                   reduce_op(node) == OP_MAX && !noted[trail.product->id]) {
            noted[trail.product->id] = true;
            note_scores(grouping, trail.product,
                        "are not fused: a %s lies between them and the softmax",
                        op_table[trail.obstacle->op].name);
        }
    }
}
