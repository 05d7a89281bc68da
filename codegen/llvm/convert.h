// Element types in memory and in registers.
//
// In registers, a float narrower than f32 is the f32 of the same value, and an integer narrower
// than 32 bits is extended to that.
#pragma once

#include "codegen/llvm/ssa.h"
#include "ir/scalar.h"

static inline bool is_narrow_float(enum dtype dtype) {
    return dtype_is(dtype, FAMILY_FLOAT) && dtype_table[dtype].bits < 32;
}

static inline bool is_nibble(enum dtype dtype) {
    return dtype_table[dtype].bits == 4;
}

LLVMTypeRef register_type(struct code *code, enum dtype dtype);
// Of an element's bits. A 4-bit element is at the bottom of an i32, and the rest may be anything.
LLVMTypeRef memory_type(struct code *code, enum dtype dtype);
ssa register_constant(struct code *code, enum dtype dtype, union scalar value);

ssa decode_element(struct code *code, enum dtype dtype, ssa bits);
// Rounds or wraps `value`, unless it `fits` the type already.
ssa encode_element(struct code *code, enum dtype dtype, ssa value, bool fits);
// A register's contents, rounded or wrapped to `dtype`.
ssa fit_element(struct code *code, enum dtype dtype, ssa value);

// A cast, short of fit_element().
ssa convert_element(struct code *code, enum dtype from, enum dtype to, ssa value);
