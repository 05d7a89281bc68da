// A chain of permutes and broadcasts as one map of axes, and how a reshape's axes correspond.
#pragma once

#include "ir/node.h"

enum {
    SPREAD = -1
};

struct axis_view {
    struct node *base; // neither a permute nor a broadcast
    int rank;
    const struct dim *shape[MAX_RANK];
    int source[MAX_RANK]; // the base's axis for each axis, or SPREAD
};

struct axis_view view_of(struct node *node);
// Also looks through a cast of numbers to their own accumulator type, which loses nothing.
struct axis_view view_before_widening(struct node *node);
// The view with only the axes in `kept`, which include all that it varies over.
struct axis_view view_narrowed(const struct axis_view *view, axis_set kept);
// At most one broadcast of one permute.
struct node *build_view(struct graph *graph, const struct axis_view *view);

// The axes along which `node` is not a broadcast.
axis_set varying_axes(struct node *node);
// `node` with only the axes in `kept`, which include all that it varies over.
struct node *build_narrowed(struct graph *graph, struct node *node, axis_set kept);
// The reverse: the axes of `node` become the axes `kept` of the shape of `like`.
struct node *build_widened(struct graph *graph, struct node *node, axis_set kept,
                           const struct node *like);
// A reshape that takes the place of any that `node` ends with.
struct node *build_one_reshape(struct graph *graph, struct node *node,
                               const struct dim *const *shape, int rank);

// The place of `axis` among `axes`.
static inline int axis_rank(axis_set axes, int axis) {
    return __builtin_popcount(axes & all_axes(axis));
}

// The shortest runs of a reshape's axes that hold the same elements before and after it. A
// reshape of no elements has none.
struct reshape_groups {
    int count;
    axis_set from[MAX_RANK + 1], to[MAX_RANK + 1];
};

struct reshape_groups reshape_groups(struct context *context, const struct node *reshape);
