#include "passes/scores.h"

#include "passes/query.h"

enum {
    CHEAP_DEPTH = 512,
};

// What a value reaches through elementwise work, views and reductions.
enum reach {
    REACHES_CONTRACTION = 1,
    REACHES_BATCHED_CONTRACTION = 2,
    REACHES_SOFTMAX = 4,       // and through it a contraction
    REACHES_WHOLE_SOFTMAX = 8, // the same, with no broadcast or reduction before the softmax
    IS_SUMMED = 16,            // as it stands, or but for views, casts and selects
};

static bool is_broadcast_along(const struct node *node, int axis) {
    if (node->op != OP_BROADCAST)
        return false;
    for (int own = 0; own < node->operands[0]->rank; own++)
        if (node_axis(node, 1, own) == axis)
            return dim_equals(node->operands[0]->shape[own], 1);
    return true;
}

// A weight has no batch axes, so this tells a product of two activations from a linear layer.
static bool has_batch_axis(const struct node *contract) {
    struct contraction contraction = contraction_of(contract);
    axis_set varies[2] = {0};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < contract->operands[side]->rank; axis++)
            if (!is_broadcast_along(contract->operands[side], axis))
                varies[side] |= axis_bit(contraction.labels[side][axis]);
    return (varies[0] & varies[1] & ~contraction.summed) != 0;
}

// What the operands of `node` reach by way of it.
static unsigned reach_through(const struct node *node, unsigned reach) {
    switch (node_class(node)) {
    case CLASS_CONTRACT:
        return REACHES_CONTRACTION | (has_batch_axis(node) ? REACHES_BATCHED_CONTRACTION : 0);
    case CLASS_REDUCE:
        // A reduction that gives the scores stands in for their contraction.
        reach = reach & REACHES_WHOLE_SOFTMAX ? 0 : reach & ~(unsigned)IS_SUMMED;
        return reach | (is_sum(node) ? IS_SUMMED : 0);
    case CLASS_VIEW:
        return node->op == OP_BROADCAST && !same_shape(node, node->operands[0])
                   ? reach & ~(unsigned)REACHES_WHOLE_SOFTMAX
                   : reach;
    case CLASS_ELEMENTWISE:
        if (node->op == OP_EXP && (reach & IS_SUMMED) && (reach & REACHES_CONTRACTION))
            reach |= REACHES_SOFTMAX | REACHES_WHOLE_SOFTMAX;
        return node->op == OP_CAST || node->op == OP_SELECT ? reach : reach & ~(unsigned)IS_SUMMED;
    case CLASS_GATHER:
        return reach & REACHES_SOFTMAX;
    default:
        return 0;
    }
}

static unsigned *find_reaches(const struct graph *graph, node_list forward) {
    unsigned *reaches = NEW(graph->context, unsigned, graph->node_count);
    for (int i = forward.count - 1; i >= 0; i--) {
        const struct node *node = forward.items[i];
        unsigned reach = reach_through(node, reaches[node->id]);
        for (int j = 0; j < node->operand_count; j++)
            reaches[node->operands[j]->id] |= reach;
    }
    return reaches;
}

static bool is_cheap_for_its_size(struct context *context, const struct node *contract) {
    struct contraction contraction = contraction_of(contract);
    const struct dim *depth = dim_product(context, contraction.extents + contract->rank,
                                          contraction.label_count - contract->rank);
    const struct dim *operands = dim_add(context, node_elements(context, contract->operands[0]),
                                         node_elements(context, contract->operands[1]));
    return !dim_is_constant(depth) || depth->constant <= CHEAP_DEPTH ||
           !dim_is_at_most(context, node_elements(context, contract), operands);
}

// `of_scores` tells that an operand is computed from scores, as the probabilities are in P V.
static bool is_scores(struct context *context, const struct node *node, unsigned reach,
                      bool of_scores) {
    if (node->op != OP_CONTRACT)
        return node->op == OP_REDUCE && (reach & REACHES_WHOLE_SOFTMAX);
    bool feeds_attention = (reach & REACHES_SOFTMAX) || ((reach & REACHES_BATCHED_CONTRACTION) &&
                                                         has_batch_axis(node) && !of_scores);
    return feeds_attention && is_cheap_for_its_size(context, node);
}

// By id: the constant inputs, and what is made of them alone with nothing accumulated.
static const bool *find_weights(const struct graph *graph, node_list order) {
    bool *weights = NEW(graph->context, bool, graph->node_count);
    bool *varies = NEW(graph->context, bool, graph->node_count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const struct port *port = &graph->inputs.items[i];
        (port->constant ? weights : varies)[port->node->id] = true;
    }
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        varies[node->id] |= accumulates(node);
        for (int j = 0; j < node->operand_count; j++) {
            weights[node->id] |= weights[node->operands[j]->id];
            varies[node->id] |= varies[node->operands[j]->id];
        }
        weights[node->id] &= !varies[node->id];
    }
    return weights;
}

struct scores find_scores(const struct graph *graph, node_list order) {
    struct context *context = graph->context;
    const unsigned *reaches = find_reaches(graph, order);
    const bool *weights = find_weights(graph, order);
    struct scores scores = {NEW(context, bool, graph->node_count),
                            NEW(context, bool, graph->node_count)};
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        bool of_scores = false, has_weight = false;
        for (int j = 0; j < node->operand_count; j++) {
            of_scores |= scores.is_made_of[node->operands[j]->id];
            has_weight |= weights[node->operands[j]->id];
        }
        if (accumulates(node))
            of_scores = scores.is_source[node->id] =
                !has_weight && is_scores(context, node, reaches[node->id], of_scores);
        scores.is_made_of[node->id] = of_scores;
    }
    return scores;
}
