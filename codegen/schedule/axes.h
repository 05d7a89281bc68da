// Positions in a space, and sets of its axes that one loop walks.
#pragma once

#include "codegen/schedule/builder.h"
#include "ir/node.h"

enum {
    MAX_LABELS = 2 * MAX_RANK
};

// A position: an index for each axis of a space, or for each label of a contraction.
struct point {
    const struct expr *at[MAX_LABELS];
};

// Some axes of a space, walked as one in row-major order.
struct axes {
    int count;
    int numbers[MAX_LABELS];
    const struct dim *shape[MAX_LABELS];
    const struct dim *extent;
};

// In the order of their numbers.
struct axes axes_of(const struct builder *builder, const struct dim *const *shape, axis_set set);
axis_set set_of(const struct axes *axes);

// From a position among the axes to the point's index on each, and back.
void spread_axes(struct builder *builder, const struct axes *axes, const struct expr *flat,
                 struct point *point);
const struct expr *flatten_axes(struct builder *builder, const struct axes *axes,
                                const struct point *point);
