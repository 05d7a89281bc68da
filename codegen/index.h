// Arithmetic on s64 expressions in their normal form.
#pragma once

#include "codegen/expr.h"

const struct expr *index_dim(struct expr_pool *pool, const struct dim *dim);
const struct expr *index_constant(struct expr_pool *pool, int64_t value);
const struct expr *index_add(struct expr_pool *pool, const struct expr *a, const struct expr *b);
const struct expr *index_sub(struct expr_pool *pool, const struct expr *a, const struct expr *b);
const struct expr *index_scale(struct expr_pool *pool, const struct expr *a, const struct dim *b);
// base + a * stride
const struct expr *index_step(struct expr_pool *pool, const struct expr *base, const struct expr *a,
                              const struct dim *stride);
const struct expr *index_quotient(struct expr_pool *pool, const struct expr *a,
                                  const struct dim *divisor);
const struct expr *index_remainder(struct expr_pool *pool, const struct expr *a,
                                   const struct dim *divisor);

// The dim that `index` is, or NULL if it has terms.
const struct dim *index_as_dim(const struct expr *index);

// Any s64 expression, seen as a sum.
struct sum {
    const struct dim *constant;
    int count;
    const struct expr *const *terms;
    const struct dim *const *coefficients; // NULL for one term that stands alone
};

// The result may point to `index`.
struct sum sum_of(struct context *context, const struct expr *const *index);
const struct dim *coefficient_of(struct context *context, struct sum sum, int i);
// What `term` is multiplied by; 0 if it is not one of the terms.
const struct dim *index_coefficient(struct context *context, const struct expr *index,
                                    const struct expr *term);
// How far `index` moves when `variable` grows by one, or NULL if that is not always the same.
const struct dim *index_stride(struct context *context, const struct expr *index,
                               const struct expr *variable);

// A position in a row-major box from one for each of its axes, and back.
const struct expr *index_flatten(struct expr_pool *pool, const struct expr *const *indices,
                                 const struct dim *const *shape, int rank);
void index_unflatten(struct expr_pool *pool, const struct expr *flat,
                     const struct dim *const *shape, int rank, const struct expr **indices);

// A primitive on s64 operands in the normal form, or NULL if it has none.
const struct expr *index_fold(struct expr_pool *pool, enum op op,
                              const struct expr *const *operands);
