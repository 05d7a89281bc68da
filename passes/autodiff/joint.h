// A joint graph as the choice of what to save sees it: values that are each saved, or computed
// again, as a whole. For a pair they are the primitives. For a framework they are its own ops.
#pragma once

#include "passes/autodiff/steps.h"
#include "passes/scores.h"

typedef LIST(struct joint_value *) joint_list;

struct joint_value {
    struct node *node;
    node_list body; // the primitives that make `node` of the operands, in order
    joint_list operands;
    unsigned traits; // of enum joint_trait
    int position;    // among the joint graph's values
};

struct joint {
    struct graph *graph;
    joint_list values;      // operands first
    const int64_t *symbols; // typical values, or NULL
    bool rounds_alike;      // a value that both passes compute has the same bits in both
    // These are filled in by choose_saved_values().
    struct scores scores;
    bool *is_retaken; // by id: an extreme of scores, which the backward pass must find by itself
    bool *is_pinned;  // by id: scores that no other kernel would sum in the same order
};

static inline bool has_trait(const struct joint_value *value, unsigned traits) {
    return (value->traits & traits) != 0;
}

static inline bool is_given(const struct joint_value *value) {
    return value->node->op == OP_INPUT && value->operands.count == 0 &&
           !has_trait(value, JOINT_OPAQUE | JOINT_VIEW);
}

// Whether each element is made from a few of the operands'.
static inline bool is_cheap(const struct joint_value *value) {
    for (int i = 0; i < value->body.count; i++)
        if (accumulates(value->body.items[i]))
            return false;
    return !has_trait(value, JOINT_OPAQUE) || has_trait(value, JOINT_VIEW);
}

// ---- saving.c -----------------------------------------------------------------------------------

// Appends a value whose operands are in place. It inherits their being of the backward pass.
void add_joint_value(struct joint *joint, struct joint_value *value);
// Gives values the traits JOINT_SAVED and JOINT_COMPUTED.
void choose_saved_values(struct joint *joint);

// ---- deciding.c ---------------------------------------------------------------------------------

// Fills in `is_retaken` and `is_pinned`. `backward` is all that the gradients depend on.
void find_compared_scores(struct joint *joint, node_list backward);
// Saves each decision that the backward pass would otherwise take on a value rounded anew.
void save_decisions(struct joint *joint);
