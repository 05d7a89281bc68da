// Small questions that several passes ask of nodes.
#pragma once

#include "ir/value.h"

static inline bool is_sum(const struct node *node) {
    return node->op == OP_REDUCE && reduce_op(node) == OP_ADD;
}

// Whether an element of `node` is made from many of its operands' elements.
static inline bool accumulates(const struct node *node) {
    return node->op == OP_REDUCE || is_product(node) || node_class(node) == CLASS_SCATTER ||
           node_class(node) == CLASS_LINE;
}

// A cast among bf16, f16 and f32: what a pass that approximates may drop.
bool is_half_cast(const struct node *node);

// Whether a contraction keeps an axis that both operands have.
bool is_batched(const struct node *node);

bool is_all_zeros(struct context *context, struct node *node);

// Whether `node` is a concat of one value and zeros, as the gradient of a slice is.
bool pads_with_zeros(struct context *context, const struct node *node);

// The first position of `node`, or -1.
int index_in(node_list nodes, const struct node *node);

// For each id, how many operands of live nodes and how many outputs it is.
int *count_uses(const struct graph *graph);

node_list output_nodes(const struct graph *graph);
