#include "codegen/llvm/operation.h"

#include "codegen/llvm/maths.h"

#include <math.h>

bool operation_fits(enum op op) {
    return op == OP_MIN || op == OP_MAX || op == OP_SELECT || op == OP_AND || op == OP_OR ||
           op == OP_XOR || op_has(op, TRAIT_PREDICATE);
}

static ssa compare(struct code *code, enum op op, enum dtype dtype, ssa a, ssa b) {
    static const struct {
        LLVMRealPredicate real;
        LLVMIntPredicate with_sign, without_sign;
    } predicates[OP_COUNT] = {
        [OP_EQ] = {LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ},
        [OP_NE] = {LLVMRealUNE, LLVMIntNE, LLVMIntNE},
        [OP_LT] = {LLVMRealOLT, LLVMIntSLT, LLVMIntULT},
        [OP_LE] = {LLVMRealOLE, LLVMIntSLE, LLVMIntULE},
    };
    if (dtype_is(dtype, FAMILY_FLOAT))
        return ssa_compare_reals(code, predicates[op].real, a, b);
    bool is_signed = dtype_is(dtype, FAMILY_SIGNED);
    return ssa_compare(code, is_signed ? predicates[op].with_sign : predicates[op].without_sign, a,
                       b);
}

static bool is_constant_number(ssa x) {
    LLVMBool is_inexact = false;
    return LLVMIsAConstantFP(x) && !isnan(LLVMConstRealGetDouble(x, &is_inexact));
}

static ssa extremum(struct code *code, enum op op, enum dtype dtype, ssa a, ssa b) {
    bool is_max = op == OP_MAX;
    if (dtype == DTYPE_BOOL)
        return ssa_binary(code, is_max ? LLVMOr : LLVMAnd, a, b);
    if (!dtype_is(dtype, FAMILY_FLOAT))
        return ssa_select(code, compare(code, OP_LT, dtype, a, b), is_max ? b : a, is_max ? a : b);
    if (code->target->architecture == ARCHITECTURE_AARCH64)
        return ssa_elementwise(code, is_max ? "llvm.maximum" : "llvm.minimum", (ssa[]){a, b}, 2);

    // The plain instruction passes on a NaN in its second operand.
    ssa (*pick)(struct code *, ssa, ssa) = is_max ? ssa_max : ssa_min;
    if (is_constant_number(a))
        return pick(code, a, b);
    if (is_constant_number(b))
        return pick(code, b, a);
    return ssa_select(code, ssa_is_nan(code, b), b, pick(code, b, a));
}

static ssa divide_integers(struct code *code, enum dtype dtype, ssa a, ssa b) {
    ssa zero = ssa_integer(a, 0), one = ssa_integer(a, 1);
    ssa by_zero = ssa_compare(code, LLVMIntEQ, b, zero);
    b = ssa_select(code, by_zero, one, b);
    if (dtype_is(dtype, FAMILY_UNSIGNED))
        return ssa_select(code, by_zero, zero, ssa_binary(code, LLVMUDiv, a, b));

    // The instruction traps on the lowest integer over -1.
    ssa negates = ssa_compare(code, LLVMIntEQ, b, ssa_integer(a, -1));
    a = ssa_select(code, negates, ssa_negate(code, a), a);
    b = ssa_select(code, negates, one, b);
    ssa quotient = ssa_binary(code, LLVMSDiv, a, b);
    ssa rounded_up = ssa_both(code, ssa_compare(code, LLVMIntNE, ssa_mul(code, quotient, b), a),
                              ssa_less(code, ssa_binary(code, LLVMXor, a, b), zero));
    quotient = ssa_select(code, rounded_up, ssa_sub(code, quotient, one), quotient);
    return ssa_select(code, by_zero, zero, quotient);
}

static ssa remainder_of_integers(struct code *code, enum dtype dtype, ssa a, ssa b) {
    ssa one = ssa_integer(a, 1), by_zero = ssa_compare(code, LLVMIntEQ, b, ssa_integer(a, 0));
    bool is_signed = dtype_is(dtype, FAMILY_SIGNED);
    b = ssa_select(code, by_zero, one, b);
    if (is_signed) // the instruction traps on the lowest integer over -1
        b = ssa_select(code, ssa_compare(code, LLVMIntEQ, b, ssa_integer(a, -1)), one, b);
    return ssa_select(code, by_zero, a, ssa_binary(code, is_signed ? LLVMSRem : LLVMURem, a, b));
}

// The instructions give poison for a count as large as the register's bits.
static ssa shift(struct code *code, enum op op, enum dtype dtype, ssa x, ssa count) {
    ssa most = ssa_integer(count, dtype_table[dtype].bits - 1);
    ssa is_inside = ssa_compare(code, LLVMIntULE, count, most);
    count = ssa_select(code, is_inside, count, most);
    if (op == OP_RIGHT_SHIFT && dtype_is(dtype, FAMILY_SIGNED))
        return ssa_binary(code, LLVMAShr, x, count);
    ssa shifted = ssa_binary(code, op == OP_LEFT_SHIFT ? LLVMShl : LLVMLShr, x, count);
    return ssa_select(code, is_inside, shifted, ssa_integer(x, 0));
}

ssa operation_unfitted(struct code *code, enum op op, enum dtype dtype, const ssa *operands) {
    const ssa *x = operands;
    switch (op) {
    case OP_NEG:
        return ssa_negate(code, x[0]);
    case OP_ABS:
        return dtype_is(dtype, FAMILY_UNSIGNED) ? x[0] : ssa_abs(code, x[0]);
    case OP_FLOOR:
        return maths_floor(code, x[0]);
    case OP_ROUND:
        return maths_round(code, x[0]);
    case OP_SQRT:
        return ssa_elementwise(code, "llvm.sqrt", x, 1);
    case OP_NOT:
        return ssa_immediate(code, LLVMXor, x[0], -1);
    case OP_ADD:
        return ssa_add(code, x[0], x[1]);
    case OP_SUB:
        return ssa_sub(code, x[0], x[1]);
    case OP_MUL:
        return ssa_mul(code, x[0], x[1]);
    case OP_DIV:
        return dtype_is(dtype, FAMILY_FLOAT) ? ssa_binary(code, LLVMFDiv, x[0], x[1])
                                             : divide_integers(code, dtype, x[0], x[1]);
    case OP_FMOD:
        return dtype_is(dtype, FAMILY_FLOAT) ? maths_apply(code, op, x)
                                             : remainder_of_integers(code, dtype, x[0], x[1]);
    case OP_MIN:
    case OP_MAX:
        return extremum(code, op, dtype, x[0], x[1]);
    case OP_AND:
        return ssa_binary(code, LLVMAnd, x[0], x[1]);
    case OP_OR:
        return ssa_binary(code, LLVMOr, x[0], x[1]);
    case OP_XOR:
        return ssa_binary(code, LLVMXor, x[0], x[1]);
    case OP_LEFT_SHIFT:
    case OP_RIGHT_SHIFT:
        return shift(code, op, dtype, x[0], x[1]);
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE:
        return compare(code, op, dtype, x[0], x[1]);
    case OP_FMA:
        return ssa_fma(code, x[0], x[1], x[2]);
    case OP_SELECT:
        return ssa_select(code, x[0], x[1], x[2]);
    case OP_PHILOX:
        return philox_word(code, x[0], x[1], x[2]);
    case OP_EXP:
    case OP_LOG:
    case OP_LOG2:
    case OP_LOG10:
    case OP_TANH:
    case OP_ERF:
    case OP_SIN:
    case OP_COS:
    case OP_POW:
        return maths_apply(code, op, x);
    default:
        abandon(code->context, FAILURE_INTERNAL, "no code for %s", op_table[op].name);
    }
}

ssa operation_combine(struct code *code, enum op op, enum dtype dtype, ssa total, ssa value) {
    ssa result = operation_unfitted(code, op, dtype, (ssa[3]){total, value});
    return operation_fits(op) ? result : fit_element(code, dtype, result);
}

static ssa fold_to_length(struct code *code, enum op op, enum dtype dtype, ssa vector, int length) {
    for (int half = ssa_length(vector) / 2; half >= length; half /= 2) {
        ssa low = ssa_slice(code, vector, NULL, 0, 1, half);
        vector =
            operation_combine(code, op, dtype, low, ssa_slice(code, vector, NULL, half, 1, half));
    }
    return vector;
}

ssa operation_reduce(struct code *code, enum op op, enum dtype dtype, ssa vector) {
    // LLVM is slow to make sense of shuffled masks.
    if (dtype == DTYPE_BOOL && (op == OP_MAX || op == OP_OR)) {
        LLVMTypeRef bits = LLVMIntTypeInContext(code->llvm, LLVMGetVectorSize(LLVMTypeOf(vector)));
        return ssa_compare(code, LLVMIntNE, ssa_view(code, vector, bits), LLVMConstNull(bits));
    }
    ssa pair = fold_to_length(code, op, dtype, vector, 2), first = ssa_lane(code, pair, 0);
    return operation_combine(code, op, dtype, first, ssa_lane(code, pair, 1));
}

// Even lanes hold all that `a` did, and odd lanes `b`.
static ssa fold_pair(struct code *code, enum op op, enum dtype dtype, ssa a, ssa b) {
    ssa low = ssa_interleave(code, a, b, REDUCED_TOGETHER, 0);
    return operation_combine(code, op, dtype, low, ssa_interleave(code, a, b, REDUCED_TOGETHER, 1));
}

ssa operation_reduce_together(struct code *code, enum op op, enum dtype dtype, const ssa *vectors) {
    ssa even = fold_pair(code, op, dtype, vectors[0], vectors[2]);
    ssa odd = fold_pair(code, op, dtype, vectors[1], vectors[3]);
    return fold_to_length(code, op, dtype, fold_pair(code, op, dtype, even, odd), REDUCED_TOGETHER);
}
