// A product whose depth is shared among tasks. Each part sums into a matrix of its own, and a later
// phase adds those up in order, so every run gives the same bits.
//
// Unlike a total, a partial matrix has padded rows, which an mma needs, and no phase clears it.
#pragma once

#include "codegen/schedule/builder.h"

struct partials {
    const struct buffer *buffer;
    enum dtype dtype;
    const struct dim *parts; // of each product
    const struct dim *rows, *row_stride;
};

// Shared scratch for `matrices` in all, each of that size.
struct partials plan_partials(struct builder *builder, enum dtype dtype, const struct dim *parts,
                              const struct dim *matrices, const struct dim *rows,
                              const struct dim *columns);

// The matrix for one part of product number `product`, from `row` on.
struct matrix partial_matrix(struct builder *builder, const struct partials *partials,
                             const struct expr *product, const struct expr *part,
                             const struct expr *row);

// Adds the later parts to the first, over the spans, whose rows start at `row`. Gives the first
// from there on.
struct matrix combine_partials(struct builder *builder, const struct partials *partials,
                               const struct expr *product, const struct expr *row, struct span rows,
                               struct span columns);
