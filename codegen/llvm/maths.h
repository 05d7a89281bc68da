// Transcendental functions and random numbers, on scalars or vectors.
#pragma once

#include "codegen/llvm/ssa.h"
#include "ir/op.h"

// exp, log, tanh, erf, sin, cos or pow. It is inline for f32, and calls the C library for f64.
ssa maths_apply(struct code *code, enum op op, const ssa *operands);

ssa maths_floor(struct code *code, ssa x);
// Ties go to even.
ssa maths_round(struct code *code, ssa x);

ssa philox_word(struct code *code, ssa seed, ssa offset, ssa index);
// The words at `first`, `first` + 1 and so on, for scalar operands. It is `aligned` if `first` is
// known to be a multiple of four.
ssa philox_sequence(struct code *code, ssa seed, ssa offset, ssa first, bool aligned);
