// What a forward pass saves for its backward pass. Contractions and reductions are saved, since
// they are dear to repeat, and elementwise work is not. Attention's scores are the exception: they
// are far larger than what they are computed from, and the fused backward kernel makes them again.
#include "ir/decisions.h"
#include "passes/autodiff/steps.h"

enum {
    CHEAP_DEPTH = 512,
    SHORT_SIDE = 4,
    FEW_ELEMENTS = 64 * 64,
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

// Kernels of every kind sum a product in the order of its depth, unless it has a short side or few
// elements. Such a product is also cheap to save.
static bool has_own_order(struct context *context, const struct node *contract) {
    struct contraction contraction = contraction_of(contract);
    for (int side = 0; side < 2; side++) {
        const struct dim *own = dim_constant(context, 1);
        for (int label = 0; label < contract->rank; label++)
            if (!has_axis(contraction.in_operand[1 - side], label))
                own = dim_mul(context, own, contraction.extents[label]);
        if (dim_is_constant(own) && own->constant <= SHORT_SIDE)
            return true;
    }
    const struct dim *elements = node_elements(context, contract);
    return dim_is_constant(elements) && elements->constant <= FEW_ELEMENTS;
}

// Where the backward pass decides on scores, they must be the forward pass's to the last bit. An
// extreme is taken again with them, since its gradient finds its place by equality.
static void keep_decisions_alike(const struct graph *graph, node_list backward,
                                 const bool *of_scores, bool *saved) {
    enum {
        DECIDES = 1,
        IS_COMPARED = 2, // and not by way of an exponential, as a softmax's maximum is
    };
    unsigned *marks = NEW(graph->context, unsigned, graph->node_count);
    for (int i = backward.count - 1; i >= 0; i--) {
        const struct node *node = backward.items[i];
        unsigned mark = marks[node->id];
        bool is_extreme = node->op == OP_REDUCE && is_decision(node);
        if ((mark & IS_COMPARED) && is_extreme && of_scores[node->operands[0]->id])
            saved[node->id] = false;
        if (mark && node->op == OP_CONTRACT && of_scores[node->id])
            saved[node->id] = has_own_order(graph->context, node);
        if (accumulates(node))
            mark = is_extreme ? mark : 0;
        else if (is_decision(node))
            mark = DECIDES | IS_COMPARED;
        else if (node->op == OP_EXP)
            mark &= DECIDES;
        for (int j = 0; j < node->operand_count; j++)
            marks[node->operands[j]->id] |= mark;
    }
}

static bool *find_dear_values(const struct graph *graph, node_list forward, node_list backward) {
    const unsigned *reaches = find_reaches(graph, forward);
    bool *saved = NEW(graph->context, bool, graph->node_count);
    bool *of_scores = NEW(graph->context, bool, graph->node_count);
    for (int i = 0; i < forward.count; i++) {
        const struct node *node = forward.items[i];
        for (int j = 0; j < node->operand_count; j++)
            of_scores[node->id] |= of_scores[node->operands[j]->id];
        if (accumulates(node)) {
            bool scores = is_scores(graph->context, node, reaches[node->id], of_scores[node->id]);
            of_scores[node->id] = scores;
            saved[node->id] = !scores;
        }
    }
    keep_decisions_alike(graph, backward, of_scores, saved);
    return saved;
}

struct demand {
    int uses; // by the backward pass, given what is saved
    struct node *user;
    bool in_forward;
};

static struct demand *find_demands(const struct graph *graph, node_list forward, node_list backward,
                                   node_list gradients, const bool *saved) {
    struct demand *demands = NEW(graph->context, struct demand, graph->node_count);
    for (int i = 0; i < forward.count; i++)
        demands[forward.items[i]->id].in_forward = true;
    for (int i = 0; i < gradients.count; i++)
        demands[gradients.items[i]->id].uses += 2;
    for (int i = backward.count - 1; i >= 0; i--) {
        struct node *node = backward.items[i];
        for (int j = 0; demands[node->id].uses && !saved[node->id] && j < node->operand_count;
             j++) {
            demands[node->operands[j]->id].uses++;
            demands[node->operands[j]->id].user = node;
        }
    }
    return demands;
}

// Follows a value while the backward pass needs it for one thing only, which the forward pass
// computes too and which is no larger: a bias, a cast to a narrow type, a residual sum.
static struct node *last_worth_saving(struct node *node, const struct demand *demands,
                                      const bool *saved) {
    struct node *best = node;
    while (demands[node->id].uses == 1) {
        node = demands[node->id].user;
        bool rearranges = node->op == OP_RESHAPE || node->op == OP_PERMUTE;
        if (!demands[node->id].in_forward || (!rearranges && node_class(node) != CLASS_ELEMENTWISE))
            break;
        if (dtype_table[node->dtype].bits > dtype_table[best->dtype].bits)
            break;
        if (!rearranges)
            best = node;
        if (saved[node->id])
            break;
    }
    return best;
}

bool *choose_saved_values(const struct graph *graph, node_list forward, node_list gradients) {
    node_list backward = nodes_below(graph->context, graph, gradients.items, gradients.count);
    bool *saved = find_dear_values(graph, forward, backward);
    const struct demand *demands = find_demands(graph, forward, backward, gradients, saved);
    for (int i = 0; i < forward.count; i++)
        if (saved[forward.items[i]->id] && accumulates(forward.items[i]))
            saved[last_worth_saving(forward.items[i], demands, saved)->id] = true;
    return saved;
}
