// Scores are a contraction that leads through a softmax to another, or that has batch axes and
// leads to an exponential or to another that has them, or whose chain would pay. So are
// the logits of a loss over many classes, if nothing else needs them.
#include "passes/query.h"
#include "passes/scores/cost.h"

// What a value reaches through elementwise work, views and reductions.
enum reach {
    REACHES_PRODUCT = 1,       // as its operand, or as a factor of its result, as P meets dP
    REACHES_SOFTMAX = 2,       // and through it a product
    REACHES_WHOLE_SOFTMAX = 4, // the same, with no broadcast or reduction before the softmax
    REACHES_EXP = 8,           // with no broadcast or reduction before it
    IS_SUMMED = 16,            // as it stands, or but for views, casts and selects
    REACHES_LOG = 32,          // as a row's value
    REACHES_LOG_SUM = 64,      // a sum that does
    REACHES_LOSS = 128,        // an exponential that does, with no broadcast before it
    REACHES_MEMORY = 256,      // at its own size: an output, or a view that no chain takes in
    OF_OWN_SIZE = REACHES_LOSS | REACHES_MEMORY,
};

enum {
    MOST_TERMS = 16
};

// Whether something that rows share is subtracted on the way to `x`, as given statistics are.
static bool is_shifted(const struct node *x, int *budget) {
    if (node_class(x) != CLASS_ELEMENTWISE || x->op == OP_EXP || (*budget)-- <= 0)
        return false;
    if (x->op == OP_SUB && x->operands[1]->op == OP_BROADCAST &&
        x->operands[1]->operands[0]->op != OP_CONSTANT)
        return true;
    for (int i = 0; (x->op == OP_ADD || x->op == OP_SUB) && i < x->operand_count; i++)
        if (is_shifted(x->operands[i], budget))
            return true;
    return false;
}

static unsigned reach_through_elementwise(const struct node *node, unsigned reach,
                                          struct cluster *const *clusters) {
    if (node->op == OP_EXP) {
        bool is_softmax = (reach & IS_SUMMED) || is_shifted(node->operands[0], &(int){MOST_TERMS});
        if (is_softmax && (reach & REACHES_PRODUCT))
            reach |= REACHES_SOFTMAX | REACHES_WHOLE_SOFTMAX;
        reach |= REACHES_EXP | (reach & REACHES_LOG_SUM ? REACHES_LOSS : 0);
    }
    reach |= node->op == OP_LOG ? REACHES_LOG : 0;
    if (node->op == OP_MUL && clusters[node->operands[0]->id] && clusters[node->operands[1]->id] &&
        clusters[node->id]->products > 1)
        reach |= REACHES_PRODUCT;
    return node->op == OP_CAST || node->op == OP_SELECT ? reach : reach & ~(unsigned)IS_SUMMED;
}

// What the operands of `node` reach by way of it.
static unsigned reach_through(struct context *context, const struct node *node, unsigned reach,
                              struct cluster *const *clusters) {
    switch (node_class(node)) {
    case CLASS_CONTRACT:
        return REACHES_PRODUCT;
    case CLASS_REDUCE:
        // A reduction that gives the scores stands in for their contraction.
        reach = reach & REACHES_WHOLE_SOFTMAX ? 0 : reach & ~(unsigned)(IS_SUMMED | REACHES_EXP);
        reach &= ~(unsigned)(OF_OWN_SIZE | REACHES_LOG_SUM);
        return reach | (!is_sum(node)         ? 0
                        : reach & REACHES_LOG ? IS_SUMMED | REACHES_LOG_SUM
                                              : IS_SUMMED);
    case CLASS_VIEW:
        if (node->op == OP_WINDOW || node->op == OP_BARRIER)
            return REACHES_MEMORY;
        // slice_logits() takes slices and their gradients out of the way.
        reach |= node->op == OP_CONCAT && !pads_with_zeros(context, node) ? REACHES_MEMORY : 0;
        return node->op == OP_BROADCAST && !same_shape(node, node->operands[0])
                   ? reach & ~(unsigned)(REACHES_WHOLE_SOFTMAX | REACHES_EXP | OF_OWN_SIZE)
                   : reach;
    case CLASS_ELEMENTWISE:
        return reach_through_elementwise(node, reach, clusters);
    case CLASS_GATHER:
        return (reach & REACHES_SOFTMAX) | REACHES_MEMORY;
    default:
        return REACHES_MEMORY;
    }
}

static const unsigned *find_reaches(const struct graph *graph, node_list order, node_list outputs,
                                    struct cluster *const *clusters) {
    unsigned *reaches = NEW(graph->context, unsigned, graph->node_count);
    for (int i = 0; i < outputs.count; i++)
        reaches[outputs.items[i]->id] = REACHES_MEMORY;
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i];
        unsigned reach = reach_through(graph->context, node, reaches[node->id], clusters);
        for (int j = 0; j < node->operand_count; j++)
            reaches[node->operands[j]->id] |= reach;
    }
    return reaches;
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

static bool is_larger_than_operands(struct context *context, const struct node *product) {
    const struct dim *operands = dim_add(context, node_elements(context, product->operands[0]),
                                         node_elements(context, product->operands[1]));
    return !dim_is_at_most(context, node_elements(context, product), operands);
}

// What is known of a contraction.
struct evidence {
    unsigned reach;
    const struct cluster *cluster;
    bool of_scores; // an operand is made of scores, as the probabilities are in P V
    bool has_weight;
};

// A backward pass has no logarithm, but it has the softmax and its products.
static bool gives_logits(const struct node *product, struct evidence evidence) {
    return (evidence.reach & (REACHES_LOSS | REACHES_WHOLE_SOFTMAX)) &&
           !(evidence.reach & REACHES_MEMORY) && has_many_classes(product);
}

static bool gives_scores(struct context *context, const struct node *product,
                         struct evidence evidence) {
    bool is_large = outgrows_operands(product) || is_larger_than_operands(context, product);
    if (!is_large && !is_shallow(product, DEEPEST_WITH_SOFTMAX))
        return false;
    if (evidence.reach & REACHES_SOFTMAX)
        return is_large || !evidence.has_weight;
    if (evidence.has_weight || evidence.of_scores)
        return false;
    // With no batch axis, a softmax that no product follows is a classifier's.
    bool goes_on = (evidence.reach & REACHES_EXP) || evidence.cluster->has_batched_consumer;
    return (goes_on && has_batch_axis(product)) ||
           chain_pays_without_softmax(product, evidence.cluster);
}

struct scores find_scores(const struct graph *graph, node_list order, node_list outputs,
                          bool has_weights) {
    struct context *context = graph->context;
    struct cluster *const *clusters = find_clusters(graph, order);
    const unsigned *reaches = find_reaches(graph, order, outputs, clusters);
    const bool *weights = find_weights(graph, order);
    int count = graph->node_count;
    struct scores scores = {NEW(context, bool, count), NEW(context, bool, count),
                            NEW(context, bool, count), NEW(context, bool, count),
                            NEW(context, bool, count)};
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        struct evidence evidence = {reaches[node->id], clusters[node->id]};
        for (int j = 0; j < node->operand_count; j++) {
            evidence.of_scores |= scores.is_made_of[node->operands[j]->id];
            scores.is_of_logits[node->id] |=
                scores.is_of_logits[node->operands[j]->id] && !accumulates(node);
            evidence.has_weight |= has_weights && weights[node->operands[j]->id];
        }
        bool is_candidate = node->op == OP_CONTRACT && !is_convolution(node);
        if (is_candidate && gives_logits(node, evidence)) {
            scores.is_source[node->id] = scores.pays_with_softmax[node->id] = true;
            scores.is_of_logits[node->id] = true;
        } else if (is_candidate && gives_scores(context, node, evidence)) {
            scores.is_source[node->id] = true;
            scores.pays_with_softmax[node->id] = chain_pays_with_softmax(node);
            scores.pays_without[node->id] = chain_pays_without_softmax(node, evidence.cluster);
        }
        scores.is_source[node->id] |=
            node->op == OP_REDUCE && (evidence.reach & REACHES_WHOLE_SOFTMAX);
        scores.is_made_of[node->id] =
            scores.is_source[node->id] || (evidence.of_scores && !accumulates(node));
    }
    return scores;
}
