// The elementwise primitives, on registers.
#pragma once

#include "codegen/llvm/convert.h"

// Whether the op's result is a value of its type with no rounding or wrapping.
bool operation_fits(enum op op);

// Any elementwise op but cast, short of fit_element(). `dtype` is the type of the last operand.
ssa operation_unfitted(struct code *code, enum op op, enum dtype dtype, const ssa *operands);

// A reducer. The result depends on `total` through as few instructions as can be.
ssa operation_combine(struct code *code, enum op op, enum dtype dtype, ssa total, ssa value);
// A reducer over the lanes of a vector.
ssa operation_reduce(struct code *code, enum op op, enum dtype dtype, ssa vector);

enum {
    REDUCED_TOGETHER = 4
};

// The same for that many vectors, in far fewer instructions. Gives the results as one vector.
ssa operation_reduce_together(struct code *code, enum op op, enum dtype dtype, const ssa *vectors);
