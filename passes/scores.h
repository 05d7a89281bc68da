// The one analysis that finds attention. It goes by dataflow, so a length may equal a width, and it
// takes any graph of primitives: forward, backward or joint, in the normal form or not. Saving,
// distribute_sums() and grouping all ask it.
#pragma once

#include "ir/node.h"

enum {
    // Beyond these depths, computing scores again costs more than storing them. A softmax's are
    // fused at any depth if they would be the largest tensor.
    DEEPEST_WITH_SOFTMAX = 576,
    DEEPEST_WITHOUT = 256,
};

// Each has an item for each id.
struct scores {
    bool *is_source;    // a contraction that gives scores, or a reduction that stands in for one
    bool *is_made_of;   // a source, or what comes from one with nothing accumulated between
    bool *is_of_logits; // the same, where the source is the layer before a loss
    // Of a source: whether a chain would beat products that store it, if the chain takes in a
    // softmax of it, and if it does not.
    bool *pays_with_softmax, *pays_without;
};

// `order` lists primitives, operands first. With `has_weights`, constant inputs are taken for the
// weights of layers, and not for keys.
struct scores find_scores(const struct graph *graph, node_list order, node_list outputs,
                          bool has_weights);

// ---- products.c ---------------------------------------------------------------------------------

// The product of some extents, or INT64_MAX if it is symbolic.
int64_t extent_of(const struct dim *const *extents, axis_set axes);
// A symbolic depth is taken to be within any limit.
bool is_within(int64_t depth, int limit);
// Whether `node` is a contraction of floats whose depth is within `limit`.
bool is_shallow(const struct node *node, int limit);
// Whether a product is batched or square, as no classifier's is, and at least `length` each way.
bool spans_at_least(const struct node *node, int64_t length);
// Whether `node` is a contraction of floats that spans at least its own depth.
bool outgrows_operands(const struct node *node);
// Whether a contraction of floats is like a language model's head: many rows by a wide matrix.
bool has_many_classes(const struct node *node);
