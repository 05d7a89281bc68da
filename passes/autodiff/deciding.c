// Keeps the backward pass from deciding anything otherwise than the forward pass did. A decision
// is a discontinuous function of floats, such as a comparison. docs/numerics.md has the promise.
#include "ir/decisions.h"
#include "passes/autodiff/joint.h"

enum {
    SHORT_SIDE = 4,
    FEW_ELEMENTS = 64 * 64,
};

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

static bool is_extreme(const struct node *node) {
    return node->op == OP_REDUCE && is_decision(node);
}

enum mark {
    IS_DECIDED_ON = 1,
    IS_COMPARED = 2, // and not by way of an exponential, as a softmax's maximum is
};

static const unsigned *mark_decided(const struct graph *graph, node_list backward) {
    unsigned *marks = NEW(graph->context, unsigned, graph->node_count);
    for (int i = backward.count - 1; i >= 0; i--) {
        const struct node *node = backward.items[i];
        unsigned mark = marks[node->id];
        if (accumulates(node))
            mark = is_extreme(node) ? mark : 0;
        else if (is_decision(node))
            mark = IS_DECIDED_ON | IS_COMPARED;
        else if (node->op == OP_EXP)
            mark &= IS_DECIDED_ON;
        for (int j = 0; j < node->operand_count; j++)
            marks[node->operands[j]->id] |= mark;
    }
    return marks;
}

// An extreme's gradient finds its place by equality, and a mask of the ties is too large to save.
void find_compared_scores(struct joint *joint, node_list backward) {
    const struct graph *graph = joint->graph;
    const unsigned *marks = mark_decided(graph, backward);
    const bool *of_scores = joint->scores.is_made_of;
    joint->is_retaken = NEW(graph->context, bool, graph->node_count);
    joint->is_pinned = NEW(graph->context, bool, graph->node_count);
    for (int i = 0; i < backward.count; i++) {
        const struct node *node = backward.items[i];
        bool retaken = is_extreme(node) && of_scores[node->operands[0]->id];
        for (int j = 0; !accumulates(node) && j < node->operand_count; j++)
            retaken |= joint->is_retaken[node->operands[j]->id];
        joint->is_retaken[node->id] = retaken && (marks[node->id] & IS_COMPARED);
        joint->is_pinned[node->id] = joint->rounds_alike && marks[node->id] &&
                                     node->op == OP_CONTRACT && of_scores[node->id] &&
                                     has_own_order(graph->context, node);
    }
}

// ---- Passes that may round differently ----------------------------------------------------------

static bool has_floats(const struct joint_value *value) {
    return dtype_is(value->node->dtype, FAMILY_FLOAT);
}

static bool decides(const struct joint_value *value) {
    bool found = has_trait(value, JOINT_OPAQUE);
    for (int i = 0; i < value->body.count; i++)
        found |= is_decision(value->body.items[i]);
    return has_trait(value, JOINT_DECIDES) || (found && !has_floats(value));
}

// Whether it rounds nothing, or else once and in one way.
static bool is_exact(const struct joint_value *value) {
    for (int i = 0; i < value->body.count; i++) {
        const struct node *node = value->body.items[i];
        bool computes = node_class(node) == CLASS_ELEMENTWISE || accumulates(node);
        bool picks = op_has(node->op, TRAIT_EXACT) || is_extreme(node);
        if (computes && dtype_is(node->dtype, FAMILY_FLOAT) && !picks && node->op != OP_CAST)
            return false;
    }
    return !has_trait(value, JOINT_OPAQUE) || has_trait(value, JOINT_VIEW);
}

// Whether it finds the ties of an extreme that the backward pass has taken by itself.
static bool decides_alone(const struct joint *joint, const struct joint_value *value) {
    bool found = false;
    for (int i = 0; i < value->operands.count; i++)
        found |= joint->is_retaken[value->operands.items[i]->node->id];
    return found && value->node->op == OP_EQ && has_trait(value, JOINT_BACKWARD);
}

// By position: what elementwise work makes of the inputs, which every program rounds alike where
// something is decided on it.
static const bool *find_reproduced(const struct joint *joint) {
    bool *found = NEW(joint->graph->context, bool, joint->values.count);
    for (int i = 0; i < joint->values.count; i++) {
        const struct joint_value *value = joint->values.items[i];
        found[i] = is_cheap(value) && !has_trait(value, JOINT_BACKWARD);
        for (int j = 0; j < value->operands.count; j++)
            found[i] &=
                found[value->operands.items[j]->position] || !has_floats(value->operands.items[j]);
    }
    return found;
}

void save_decisions(struct joint *joint) {
    const bool *reproduced = find_reproduced(joint);
    bool *inexact = NEW(joint->graph->context, bool, joint->values.count);
    for (int i = 0; i < joint->values.count; i++) {
        struct joint_value *value = joint->values.items[i];
        if (!has_trait(value, JOINT_COMPUTED))
            continue;
        bool stays = has_trait(value, JOINT_INCOMING), doubtful = false;
        for (int j = 0; j < value->operands.count; j++) {
            struct joint_value *operand = value->operands.items[j];
            doubtful |= inexact[operand->position];
            if (stays && has_trait(value, JOINT_DECIDES) && inexact[operand->position])
                operand->traits |= JOINT_SAVED;
        }
        if (stays)
            continue;
        if (!decides(value))
            inexact[i] = has_floats(value) && (doubtful || !is_exact(value));
        else if (doubtful && !reproduced[i] && !decides_alone(joint, value))
            value->traits |= JOINT_SAVED | JOINT_DECIDES;
    }
}
