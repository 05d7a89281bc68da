// Classes of axes that must be split into the same factors, found by unification.
//
// A class is whole, or is the product of an outer and an inner class. Factors are smaller than
// their product, so the depth of a class is bounded by the bits and the degree of its extent.
#pragma once

#include "ir/graph.h"

struct axis_class {
    const struct dim *extent;
    struct axis_class *same; // towards the class's representative
    struct axis_class *outer, *inner;
};

typedef LIST(struct axis_class *) class_list;

struct axis_class *class_create(struct context *context, const struct dim *extent);

// Joins two classes of one extent. Neither may have been split yet.
void class_join(struct axis_class *a, struct axis_class *b);

// Splits and joins classes until both runs of axes, outermost first, have the same factors, or
// until they conflict as 2 x 3 and 3 x 2 do. Uses up both lists.
void class_match(struct context *context, class_list *a, class_list *b);

// A shape under construction. A rank above MAX_RANK says that it did not fit.
struct shape {
    int rank;
    const struct dim *extents[MAX_RANK];
};

void shape_append(struct shape *shape, const struct dim *extent);
// Appends the class's factors, of which the extent 1 has none.
void shape_append_factors(struct shape *shape, struct axis_class *axis);
