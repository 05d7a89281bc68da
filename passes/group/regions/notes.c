// Tells the plan's reader why something that looks like attention was not fused.
#include "passes/group/regions/regions.h"

#include <stdarg.h>
#include <stdio.h>

void note_scores(struct grouping *grouping, const struct node *product, const char *format, ...) {
    const char **note = &value_of(grouping, product)->note;
    if (*note)
        return;
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    struct context *context = grouping->context;
    *note =
        formatted(context, "the scores %s %s", type_text(context, grouping->graph, product), cause);
    PUSH(context, grouping->plan->notes,
         product->place ? formatted(context, "%s: %s", product->place, *note) : *note);
}

// A way from a product through elementwise work and views.
struct trail {
    const struct node *product;
    const struct node *obstacle; // the first view on it that a region cannot cross
};

static bool is_on_trail(const struct node *node) {
    return passes_scores(node) || node_class(node) == CLASS_VIEW;
}

// For each id, whether a trail leads from the value to a contraction.
static const bool *find_consumed(const struct grouping *grouping) {
    bool *consumed = NEW(grouping->context, bool, grouping->graph->node_count);
    for (int i = grouping->order.count - 1; i >= 0; i--) {
        const struct node *node = grouping->order.items[i];
        if (node->op == OP_CONTRACT || (is_on_trail(node) && consumed[node->id]))
            for (int j = 0; j < source_count(node); j++)
                consumed[node->operands[j]->id] = true;
    }
    return consumed;
}

// A softmax's exp, of scores less something that a row shares.
static bool is_shifted_exp(const struct node *node) {
    const struct node *shifted = node->op == OP_EXP ? node->operands[0] : NULL;
    return shifted && shifted->op == OP_SUB && shifted->operands[1]->op == OP_BROADCAST &&
           shifted->operands[1]->operands[0]->op != OP_CONSTANT;
}

static void note_trail(struct grouping *grouping, struct trail trail) {
    const struct node *product = trail.product;
    if (trail.obstacle)
        note_scores(grouping, product, "are not fused: a %s lies between them and the softmax",
                    op_table[trail.obstacle->op].name);
    else if (!dtype_is(product->dtype, FAMILY_FLOAT))
        note_scores(grouping, product,
                    "are not fused: they are integers, so dequantise the operands");
    else if (!is_batched(product) && !is_shallow(product, DEEPEST_WITHOUT))
        note_scores(grouping, product,
                    "are not fused: they have no batch axis, and their depth is over %d",
                    DEEPEST_WITHOUT);
    else if (!is_shallow(product, DEEPEST_WITH_SOFTMAX))
        note_scores(grouping, product,
                    "are not fused: their depth is over %d and over their length",
                    DEEPEST_WITH_SOFTMAX);
}

void note_missed_softmaxes(struct grouping *grouping) {
    struct trail *trails = NEW(grouping->context, struct trail, grouping->graph->node_count);
    const bool *consumed = find_consumed(grouping);
    for (int i = 0; i < grouping->order.count; i++) {
        const struct node *node = grouping->order.items[i];
        struct trail *trail = &trails[node->id];
        if (value_of(grouping, node)->label != LABEL_NONE)
            continue;
        if (node->op == OP_CONTRACT)
            trail->product = node;
        for (int j = 0; is_on_trail(node) && j < source_count(node) && !trail->product; j++)
            *trail = trails[node->operands[j]->id];
        if (is_on_trail(node) && !passes_scores(node) && !trail->obstacle)
            trail->obstacle = node;
        // With no batch axis and no consumer, it is a classifier's.
        if (trail->product && is_shifted_exp(node) &&
            (is_batched(trail->product) || consumed[node->id]))
            note_trail(grouping, *trail);
    }
}
