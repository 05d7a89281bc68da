// Single instructions.
//
// A pure one is built at most once, in front of every loop in which it does not change. Scalars and
// vectors mix freely: a scalar stands for the same value in each lane.
#pragma once

#include "codegen/llvm/code.h"

// The bits of a float's fraction, and the bias of its exponent.
enum {
    F32_FRACTION = 23,
    F32_BIAS = 127,
    F64_FRACTION = 52,
    F64_BIAS = 1023
};

bool ssa_is_vector(ssa x);
// 1 for a scalar.
int ssa_length(ssa x);
LLVMTypeRef ssa_element_type(ssa x);
bool ssa_is_real(ssa x);
// Whether `x` is a constant scalar integer, and which.
bool ssa_constant(ssa x, int64_t *value);

ssa ssa_i32(struct code *code, int64_t value);
ssa ssa_i64(struct code *code, int64_t value);
// A scalar of the element type of `like`.
ssa ssa_integer(ssa like, int64_t value);
ssa ssa_real(ssa like, double value);
// first, first + step, ... in each lane.
ssa ssa_sequence(struct code *code, LLVMTypeRef type, int64_t first, int64_t step);
ssa ssa_integers(LLVMTypeRef type, const int64_t *values, int count);

ssa ssa_splat(struct code *code, ssa x, int length);
// `x` as a whole vector, if it is not one yet.
ssa ssa_widen(struct code *code, ssa x);
ssa ssa_lane(struct code *code, ssa x, int lane);
// Lanes of `a` and then `b`, which may be NULL.
ssa ssa_shuffle(struct code *code, ssa a, ssa b, const int64_t *lanes, int count);
// `count` lanes, `step` apart.
ssa ssa_slice(struct code *code, ssa a, ssa b, int first, int step, int count);

// Alternate lanes from the low or high half of each `segment` lanes of `a` and `b`.
ssa ssa_interleave(struct code *code, ssa a, ssa b, int segment, int half);

ssa ssa_binary(struct code *code, LLVMOpcode opcode, ssa a, ssa b);
// With a constant integer on the right.
ssa ssa_immediate(struct code *code, LLVMOpcode opcode, ssa a, int64_t b);
// On floats or integers.
ssa ssa_add(struct code *code, ssa a, ssa b);
ssa ssa_sub(struct code *code, ssa a, ssa b);
ssa ssa_mul(struct code *code, ssa a, ssa b);
ssa ssa_negate(struct code *code, ssa x);
// a * b + c, rounded once where the target can.
ssa ssa_fma(struct code *code, ssa a, ssa b, ssa c);

ssa ssa_compare(struct code *code, LLVMIntPredicate predicate, ssa a, ssa b);
ssa ssa_compare_reals(struct code *code, LLVMRealPredicate predicate, ssa a, ssa b);
// On floats or signed integers. If either is NaN, `less` is false and the others give `b`.
ssa ssa_less(struct code *code, ssa a, ssa b);
ssa ssa_min(struct code *code, ssa a, ssa b);
ssa ssa_max(struct code *code, ssa a, ssa b);
// Keeps a NaN.
ssa ssa_clamp(struct code *code, ssa x, ssa low, ssa high);
ssa ssa_is_nan(struct code *code, ssa x);
ssa ssa_select(struct code *code, ssa condition, ssa a, ssa b);

// Masks are bools. NULL is one that is always true.
ssa ssa_both(struct code *code, ssa a, ssa b);
ssa ssa_mask_bits(struct code *code, ssa mask);
ssa ssa_any(struct code *code, ssa mask);
ssa ssa_all(struct code *code, ssa mask);

// These take the type of an element.
ssa ssa_convert(struct code *code, LLVMOpcode opcode, ssa x, LLVMTypeRef type);
ssa ssa_resize(struct code *code, ssa x, LLVMTypeRef type, bool is_signed);
// An f32 or f64 as the integer of the same bits, and back.
ssa ssa_bits(struct code *code, ssa real);
ssa ssa_from_bits(struct code *code, ssa bits);
// The same bits as another whole type.
ssa ssa_view(struct code *code, ssa x, LLVMTypeRef type);

// A pure function, to whose parameter types the arguments' bits are cast.
ssa ssa_call(struct code *code, ssa function, const ssa *arguments);
ssa ssa_intrinsic(struct code *code, const char *name, LLVMTypeRef *overloads, int count);
// An intrinsic whose operands and result have one type.
ssa ssa_elementwise(struct code *code, const char *name, const ssa *operands, int count);
ssa ssa_abs(struct code *code, ssa x);
ssa ssa_copy_sign(struct code *code, ssa magnitude, ssa sign);

// `pointer` plus `count` of `type`.
ssa ssa_advance(struct code *code, LLVMTypeRef type, ssa pointer, ssa count);
// A pure load, of memory that never changes.
ssa ssa_read(struct code *code, LLVMTypeRef type, ssa pointer);
// These stay in the current scope, and assume no alignment.
ssa ssa_load(struct code *code, LLVMTypeRef type, ssa pointer);
void ssa_store(struct code *code, ssa value, ssa pointer);
// Into the cache of that level, and those beyond it.
void ssa_prefetch(struct code *code, ssa pointer, int level);
