// What the elementwise ops compute. Floats are worked in f64 and then rounded to their type, which
// for the basic operations gives exactly what f32 arithmetic does.
#include "ir/scalar.h"

#include "ir/dim.h"

#include <math.h>

static uint32_t philox(uint64_t seed, uint64_t offset, uint64_t index) {
    uint64_t block = index & ~UINT64_C(3);
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    uint32_t words[4] = {(uint32_t)offset, (uint32_t)(offset >> 32), (uint32_t)block,
                         (uint32_t)(block >> 32)};
    for (int step = 0; step < 10; step++) {
        uint64_t first = UINT64_C(0xD2511F53) * words[0], second = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key[0];
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key[1];
        words[3] = (uint32_t)first;
        key[0] += 0x9E3779B9U;
        key[1] += 0xBB67AE85U;
    }
    return words[index & 3];
}

static uint64_t quotient(bool is_signed, uint64_t a, uint64_t b) {
    if (is_signed)
        return (uint64_t)dim_divide((int64_t)a, (int64_t)b);
    return b ? a / b : 0;
}

static uint64_t truncated_remainder(bool is_signed, uint64_t a, uint64_t b) {
    if (b == 0)
        return a;
    if (!is_signed)
        return a % b;
    return (int64_t)b == -1 ? 0 : (uint64_t)((int64_t)a % (int64_t)b);
}

static uint64_t shifted(enum op op, enum dtype dtype, uint64_t x, uint64_t count) {
    bool is_inside = count < (uint64_t)dtype_table[dtype].bits;
    if (op == OP_LEFT_SHIFT)
        return is_inside ? x << count : 0;
    uint64_t sign = dtype_is(dtype, FAMILY_SIGNED) && (int64_t)x < 0 ? UINT64_MAX : 0;
    return is_inside ? ((x ^ sign) >> count) ^ sign : sign;
}

#define CASE(op, field, expression)                                                                \
    case op:                                                                                       \
        for (int i = 0; i < count; i++)                                                            \
            results[i].field = (expression);                                                       \
        break

#define A (operands[0][i].real)
#define B (operands[1][i].real)
#define C (operands[2][i].real)

static void apply_to_reals(enum op op, int count, const union scalar *const *operands,
                           union scalar *results) {
    switch (op) {
        CASE(OP_NEG, real, -A);
        CASE(OP_ABS, real, fabs(A));
        CASE(OP_FLOOR, real, floor(A));
        CASE(OP_ROUND, real, nearbyint(A));
        CASE(OP_SQRT, real, sqrt(A));
        CASE(OP_EXP, real, exp(A));
        CASE(OP_LOG, real, log(A));
        CASE(OP_LOG2, real, log2(A));
        CASE(OP_LOG10, real, log10(A));
        CASE(OP_TANH, real, tanh(A));
        CASE(OP_ERF, real, erf(A));
        CASE(OP_SIN, real, sin(A));
        CASE(OP_COS, real, cos(A));
        CASE(OP_ADD, real, A + B);
        CASE(OP_SUB, real, A - B);
        CASE(OP_MUL, real, (A * B));
        CASE(OP_DIV, real, A / B);
        CASE(OP_FMOD, real, fmod(A, B));
        CASE(OP_POW, real, pow(A, B));
        CASE(OP_MIN, real, isnan(A) || A < B ? A : B);
        CASE(OP_MAX, real, isnan(A) || A > B ? A : B);
        CASE(OP_FMA, real, fma(A, B, C));
        CASE(OP_EQ, integer, A == B);
        CASE(OP_NE, integer, A != B);
        CASE(OP_LT, integer, A < B);
        CASE(OP_LE, integer, A <= B);
    default:
        break;
    }
}

// Unsigned arithmetic wraps, and flipping the top bit orders signed values.
#define X ((uint64_t)operands[0][i].integer)
#define Y ((uint64_t)operands[1][i].integer)
#define Z ((uint64_t)operands[2][i].integer)
#define BELOW(a, b) (((a) ^ sign) < ((b) ^ sign))
#define INTEGER_CASE(op, expression) CASE(op, integer, (int64_t)(expression))

static void apply_to_integers(enum op op, enum dtype dtype, int count,
                              const union scalar *const *operands, union scalar *results) {
    uint64_t sign = dtype_is(dtype, FAMILY_SIGNED) ? UINT64_C(1) << 63 : 0;
    switch (op) {
        INTEGER_CASE(OP_CHECK_INDEX, X);
        INTEGER_CASE(OP_NEG, -X);
        INTEGER_CASE(OP_ABS, (X & sign) ? -X : X);
        INTEGER_CASE(OP_NOT, dtype == DTYPE_BOOL ? X ^ 1 : ~X);
        INTEGER_CASE(OP_ADD, X + Y);
        INTEGER_CASE(OP_SUB, X - Y);
        INTEGER_CASE(OP_MUL, (X * Y));
        INTEGER_CASE(OP_DIV, quotient(sign != 0, X, Y));
        INTEGER_CASE(OP_FMOD, truncated_remainder(sign != 0, X, Y));
        INTEGER_CASE(OP_MIN, BELOW(X, Y) ? X : Y);
        INTEGER_CASE(OP_MAX, BELOW(X, Y) ? Y : X);
        INTEGER_CASE(OP_AND, (X & Y));
        INTEGER_CASE(OP_OR, X | Y);
        INTEGER_CASE(OP_XOR, X ^ Y);
        INTEGER_CASE(OP_LEFT_SHIFT, shifted(op, dtype, X, Y));
        INTEGER_CASE(OP_RIGHT_SHIFT, shifted(op, dtype, X, Y));
        INTEGER_CASE(OP_EQ, X == Y);
        INTEGER_CASE(OP_NE, X != Y);
        INTEGER_CASE(OP_LT, BELOW(X, Y));
        INTEGER_CASE(OP_LE, !BELOW(Y, X));
        INTEGER_CASE(OP_FMA, X * Y + Z);
        INTEGER_CASE(OP_PHILOX, philox(X, Y, Z));
    default:
        break;
    }
}

void scalars_apply(enum op op, enum dtype dtype, int count, const union scalar *const *operands,
                   union scalar *results) {
    if (op == OP_SELECT) {
        for (int i = 0; i < count; i++)
            results[i] = operands[operands[0][i].integer ? 1 : 2][i];
        return;
    }
    if (dtype_is(dtype, FAMILY_FLOAT))
        apply_to_reals(op, count, operands, results);
    else
        apply_to_integers(op, dtype, count, operands, results);
    if (op_result(op, dtype) == dtype)
        scalars_cast(dtype, dtype, count, results);
}

union scalar scalar_apply(enum op op, enum dtype dtype, const union scalar *operands) {
    const union scalar *runs[3] = {operands, operands, operands};
    for (int i = 1; i < op_table[op].operand_count && i < 3; i++)
        runs[i] = &operands[i];
    union scalar result = {0};
    scalars_apply(op, dtype, 1, runs, &result);
    return result;
}

union scalar scalar_identity(enum op reducer, enum dtype dtype) {
    if (dtype == DTYPE_BOOL)
        return (union scalar){.integer = reducer == OP_MIN || reducer == OP_MUL};
    union scalar value = {.real = reducer == OP_MUL};
    if (reducer == OP_MIN || reducer == OP_MAX)
        value.real = reducer == OP_MIN ? INFINITY : -INFINITY;
    return scalar_cast(DTYPE_F64, dtype, value);
}
