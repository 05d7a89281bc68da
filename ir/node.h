// Reading nodes.
#pragma once

#include "ir/graph.h"

static inline enum op_class node_class(const struct node *node) {
    return op_table[node->op].op_class;
}

static inline const struct dim *node_dim(const struct node *node, int attribute) {
    return node->attributes[attribute]->dim;
}

static inline int64_t node_integer(const struct node *node, int attribute) {
    return node_dim(node, attribute)->constant;
}

// Item `i` of a list of axes.
static inline int node_axis(const struct node *node, int attribute, int i) {
    return (int)node->attributes[attribute]->items[i]->dim->constant;
}

// The axis that a scan or a ranking works along.
static inline int line_axis(const struct node *node) {
    return (int)node_integer(node, 1);
}

// How many axes a window puts in the place of one, and the step of each.
static inline int window_rank(const struct node *window) {
    return (int)window->attributes[1]->count;
}

static inline const struct dim *window_step(const struct node *window, int i) {
    return window->attributes[2]->items[i]->dim;
}

// Whether `node` is a window, or only arranges the elements of one.
bool is_windowed(const struct node *node);

static inline bool is_convolution(const struct node *node) {
    return node->op == OP_CONTRACT &&
           (is_windowed(node->operands[0]) || is_windowed(node->operands[1]));
}

static inline bool is_product(const struct node *node) {
    return node->op == OP_CONTRACT || node->op == OP_GROUPED_CONTRACT;
}

// Whether a grouped contraction has groups of rows, and not of the depth.
static inline bool groups_rows(const struct node *grouped) {
    return grouped->operands[1]->rank == 3;
}

// What a scatter_set writes.
static inline struct node *scatter_updates(const struct node *scatter) {
    return scatter->operands[scatter->operand_count - 1];
}

axis_set node_axes(const struct node *node, int attribute);
// Also of a scan or a ranking.
enum op reduce_op(const struct node *reduce);
bool same_shape(const struct node *a, const struct node *b);
const struct dim *node_elements(struct context *context, const struct node *node);

// A contraction's axes as labels. Result axis i has label i, and summed labels follow those.
struct contraction {
    int label_count;
    int labels[2][MAX_RANK]; // of each axis of each operand
    axis_set in_operand[2];
    axis_set summed;
    const struct dim *extents[2 * MAX_RANK];
};

// The groups of a grouped one are a label that both operands count as having.
struct contraction contraction_of(const struct node *contract);

// Such as "[B, 64]" and "f32[B, 64]".
const char *shape_text(struct context *context, const struct graph *graph,
                       const struct dim *const *shape, int rank);
const char *type_text(struct context *context, const struct graph *graph, const struct node *node);
