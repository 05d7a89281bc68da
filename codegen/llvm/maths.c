// The polynomials with decimal coefficients are minimax fits for relative error, on the intervals
// that their comments give.
#include "codegen/llvm/maths.h"

#include "codegen/emit.h"

#include <float.h>
#include <math.h>

#define LN2 0.693147180559945309417
#define LN10 2.302585092994045684018
#define PI 3.14159265358979323846
#define SQRT_HALF 0.707106781186547524401

// Adding these rounds to a whole number, which is then the sum's low bits.
#define F32_ROUNDER 0x1.8p23
#define F64_ROUNDER 0x1.8p52

#define LIBRARY_FUNCTION(name) {#name, (void (*)(void))(name)}

// Each has the name of its op.
static const struct runtime_symbol library[] = {
    LIBRARY_FUNCTION(exp),   LIBRARY_FUNCTION(log),  LIBRARY_FUNCTION(tanh), LIBRARY_FUNCTION(erf),
    LIBRARY_FUNCTION(sin),   LIBRARY_FUNCTION(cos),  LIBRARY_FUNCTION(pow),  LIBRARY_FUNCTION(log2),
    LIBRARY_FUNCTION(log10), LIBRARY_FUNCTION(fmod),
};

const struct runtime_symbol *emit_runtime_symbols(int *count) {
    *count = COUNT_OF(library);
    return library;
}

static ssa call_library(struct code *code, enum op op, const ssa *operands) {
    const char *name = op_table[op].name;
    int count = op_table[op].operand_count;
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (!function) {
        LLVMTypeRef parameters[] = {code->f64, code->f64};
        function = LLVMAddFunction(code->module, name,
                                   LLVMFunctionType(code->f64, parameters, (unsigned)count, false));
    }
    if (!ssa_is_vector(operands[0]) && !ssa_is_vector(operands[count - 1]))
        return ssa_call(code, function, operands);
    struct lane_loop lanes = {.operands = {operands[0], count > 1 ? operands[1] : NULL}};
    lane_loop_open(code, &lanes);
    return lane_loop_close(code, &lanes, ssa_call(code, function, lanes.operands));
}

static ssa times_plus(struct code *code, ssa x, double factor, ssa addend) {
    return ssa_fma(code, x, ssa_real(x, factor), addend);
}

static ssa equals(struct code *code, ssa x, double value) {
    return ssa_compare_reals(code, LLVMRealOEQ, x, ssa_real(x, value));
}

static ssa is_below(struct code *code, ssa x, double value) {
    return ssa_less(code, x, ssa_real(x, value));
}

static ssa polynomial(struct code *code, ssa x, const double *coefficients, int count) {
    ssa sum = ssa_real(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        sum = ssa_fma(code, sum, x, ssa_real(x, coefficients[i]));
    return sum;
}

#define POLYNOMIAL(code, x, coefficients) polynomial(code, x, coefficients, COUNT_OF(coefficients))

ssa maths_round(struct code *code, ssa x) {
    if (target_has(code->target, TARGET_ROUNDING))
        return ssa_elementwise(code, "llvm.roundeven", &x, 1);
    ssa whole = ssa_real(x, ssa_element_type(x) == code->f64 ? 0x1p52 : 0x1p23);
    ssa size = ssa_abs(code, x);
    ssa rounded = ssa_sub(code, ssa_add(code, size, whole), whole);
    return ssa_select(code, ssa_less(code, size, whole), ssa_copy_sign(code, rounded, x), x);
}

ssa maths_floor(struct code *code, ssa x) {
    if (target_has(code->target, TARGET_ROUNDING))
        return ssa_elementwise(code, "llvm.floor", &x, 1);
    ssa nearest = maths_round(code, x);
    return ssa_select(code, ssa_less(code, x, nearest), ssa_sub(code, nearest, ssa_real(x, 1)),
                      nearest);
}

// x = n ln 2 + rest. The low bits of `biased` are n plus a bias.
struct reduced {
    ssa n, biased, rest;
};

// Unless it is `precise`, the rest is off by 2e-9 n.
static struct reduced reduce_by_ln2(struct code *code, ssa x, int bias, bool precise) {
    ssa rounder = ssa_real(x, F32_ROUNDER + bias);
    ssa sum = times_plus(code, x, 1 / LN2, rounder);
    ssa n = ssa_sub(code, sum, rounder);
    // With no FMA, only a short constant has an exact product.
    bool fuses = target_has(code->target, TARGET_FMA);
    double high = fuses ? (float)LN2 : 0x1.62e4p-1;
    ssa rest = times_plus(code, n, -high, x);
    if (precise || !fuses)
        rest = times_plus(code, n, high - LN2, rest);
    return (struct reduced){n, ssa_bits(code, sum), rest};
}

static ssa power_of_two(struct code *code, ssa biased) {
    int fraction = ssa_element_type(biased) == code->i64 ? F64_FRACTION : F32_FRACTION;
    return ssa_from_bits(code, ssa_immediate(code, LLVMShl, biased, fraction));
}

// exp on [-ln 2 / 2, ln 2 / 2].
static const double exp_series[] = {
    1, 1, 0.49999997, 0.16666545, 0.0416674353, 0.00836644694, 0.00138708716};

// The scaling instruction overflows and underflows by itself. A huge x leaves a huge rest, but the
// polynomial is positive everywhere, and an infinite scale wins even over NaN.
static ssa exp_by_scaling(struct code *code, ssa x) {
    enum {
        CURRENT_ROUNDING = 4
    };
    x = ssa_max(code, ssa_real(x, -128), x);
    struct reduced r = reduce_by_ln2(code, x, 0, !code->approximates_exp);
    ssa series = POLYNOMIAL(code, r.rest, exp_series);
    return ssa_call(
        code, ssa_intrinsic(code, "llvm.x86.avx512.mask.scalef.ps.512", NULL, 0),
        (ssa[]){series, r.n, series, LLVMConstAllOnes(code->i16), ssa_i32(code, CURRENT_ROUNDING)});
}

// Twice the series times 2^(n - 1), which reaches the largest float, and is 0 below 2^-125.5.
static ssa exp_flushing(struct code *code, ssa x) {
    double doubled[COUNT_OF(exp_series)];
    for (int i = 0; i < COUNT_OF(exp_series); i++)
        doubled[i] = 2 * exp_series[i];
    x = ssa_clamp(code, x, ssa_real(x, -87.5), ssa_real(x, 89));
    struct reduced r = reduce_by_ln2(code, x, F32_BIAS - 1, false);
    return ssa_mul(code, POLYNOMIAL(code, r.rest, doubled), power_of_two(code, r.biased));
}

static ssa inline_exp(struct code *code, ssa x) {
    if (code_is_avx512(code) && ssa_is_vector(x))
        return exp_by_scaling(code, x);
    if (code->approximates_exp)
        return exp_flushing(code, x);
    // Two factors of about 2^(n / 2) reach the denormals. Shifting drops the rounder's bits.
    x = ssa_clamp(code, x, ssa_real(x, -110), ssa_real(x, 89));
    struct reduced r = reduce_by_ln2(code, x, 2 * F32_BIAS, true);
    ssa half = ssa_immediate(code, LLVMLShr, r.biased, 1);
    ssa partial = ssa_mul(code, POLYNOMIAL(code, r.rest, exp_series), power_of_two(code, half));
    return ssa_mul(code, partial, power_of_two(code, ssa_sub(code, r.biased, half)));
}

// exp(x) - 1 for x in [-80, 0], with a small relative error.
static ssa exp_minus_one(struct code *code, ssa x) {
    struct reduced r = reduce_by_ln2(code, x, F32_BIAS, false);
    ssa curve = polynomial(code, r.rest, exp_series + 2, COUNT_OF(exp_series) - 2);
    ssa small = ssa_fma(code, ssa_mul(code, r.rest, r.rest), curve, r.rest);
    ssa scale = power_of_two(code, r.biased);
    return ssa_fma(code, small, scale, ssa_sub(code, scale, ssa_real(x, 1)));
}

static ssa inline_tanh(struct code *code, ssa x) {
    ssa size = ssa_min(code, ssa_real(x, 10), ssa_abs(code, x));
    ssa e = exp_minus_one(code, ssa_mul(code, size, ssa_real(x, -2)));
    return ssa_copy_sign(code, ssa_binary(code, LLVMFDiv, e, ssa_add(code, e, ssa_real(x, 2))), x);
}

enum {
    ERF_PIECES = 32, // as many as one permutation chooses from
    ERF_DEGREE = 5,
};

// At the last centre, erf has rounded to 1.
static const double ERF_SPACING = 17.0 / 128;

static double erf_taylor_coefficient(double centre, int power) {
    if (power == 0)
        return erf(centre);
    double previous = 0, derivative = 2 / sqrt(PI) * exp(-centre * centre), factorial = 1;
    for (int order = 1; order < power; order++) {
        double next = -2 * ((centre * derivative) + ((order - 1) * previous));
        previous = derivative;
        derivative = next;
        factorial *= order + 1;
    }
    return derivative / factorial;
}

static ssa look_up_erf_coefficient(struct code *code, ssa piece, int power) {
    ssa entries[ERF_PIECES];
    for (int i = 0; i < ERF_PIECES; i++)
        entries[i] = LLVMConstReal(code->f32, erf_taylor_coefficient(i * ERF_SPACING, power));
    return ssa_call(code, ssa_intrinsic(code, "llvm.x86.avx512.vpermi2var.ps.512", NULL, 0),
                    (ssa[]){LLVMConstVector(entries, ERF_PIECES / 2), piece,
                            LLVMConstVector(entries + (ERF_PIECES / 2), ERF_PIECES / 2)});
}

// A short series about the nearest of many centres takes a third of the multiplications.
static ssa erf_by_pieces(struct code *code, ssa x) {
    if (!ssa_is_vector(x))
        return ssa_lane(code, erf_by_pieces(code, ssa_splat(code, x, code->lanes)), 0);
    ssa rounder = ssa_real(x, F32_ROUNDER);
    ssa size = ssa_min(code, ssa_real(x, (ERF_PIECES - 1) * ERF_SPACING), ssa_abs(code, x));
    ssa piece = times_plus(code, size, 1 / ERF_SPACING, rounder);
    ssa rest = times_plus(code, ssa_sub(code, piece, rounder), -ERF_SPACING, size);
    ssa sum = NULL;
    for (int power = ERF_DEGREE; power >= 0; power--) {
        ssa coefficient = look_up_erf_coefficient(code, ssa_bits(code, piece), power);
        sum = sum ? ssa_fma(code, sum, rest, coefficient) : coefficient;
    }
    return ssa_copy_sign(code, sum, x);
}

static ssa inline_erf(struct code *code, ssa x) {
    if (code_is_avx512(code))
        return erf_by_pieces(code, x);
    // 1 + log(erfc(x)) / x on [0, 4.2], weighted by its effect on erf.
    static const double series[] = {-0.128379211,   -0.636616111,    -0.102818921,
                                    0.0193398874,   -0.000238633467, -0.00122255622,
                                    0.000368689245, -3.87432483e-05};
    ssa size = ssa_min(code, ssa_real(x, 4.2), ssa_abs(code, x));
    ssa exponent = ssa_fma(code, POLYNOMIAL(code, size, series), size, ssa_negate(code, size));
    return ssa_copy_sign(code, exp_minus_one(code, exponent), x);
}

// Splits a positive normal x into 2^exponent times a result in [sqrt(1/2), sqrt(2)).
static ssa split_exponent(struct code *code, ssa x, ssa *exponent) {
    int fraction = ssa_element_type(x) == code->f64 ? F64_FRACTION : F32_FRACTION;
    ssa start = ssa_bits(code, ssa_real(x, SQRT_HALF));
    ssa distance = ssa_sub(code, ssa_bits(code, x), start);
    ssa whole =
        ssa_resize(code, ssa_immediate(code, LLVMAShr, distance, fraction), code->i32, true);
    *exponent = ssa_convert(code, LLVMSIToFP, whole, ssa_element_type(x));
    ssa within = ssa_immediate(code, LLVMAnd, distance, (INT64_C(1) << fraction) - 1);
    return ssa_from_bits(code, ssa_add(code, within, start));
}

// Corrects the logarithm of an x that is 0, infinite or NaN.
static ssa with_log_limits(struct code *code, ssa x, ssa logarithm) {
    logarithm = ssa_select(code, is_below(code, x, INFINITY), logarithm, x);
    return ssa_select(code, equals(code, x, 0), ssa_real(x, -INFINITY), logarithm);
}

static ssa inline_log(struct code *code, ssa x) {
    // (log(1 + f) - f) / f^2 on [sqrt(1/2) - 1, sqrt(2) - 1].
    static const double series[] = {-0.499999881, 0.333333254,  -0.250016034,
                                    0.200020075,  -0.166086674, 0.141809359,
                                    -0.13245289,  0.129109621,  -0.0762456283};
    const double ln2_high = 0x1.62e4p-1;
    ssa is_tiny = is_below(code, x, FLT_MIN), n = NULL;
    ssa normal = ssa_select(code, is_tiny, ssa_mul(code, x, ssa_real(x, 0x1p23)), x);
    ssa f = ssa_sub(code, split_exponent(code, normal, &n), ssa_real(x, 1));
    n = ssa_select(code, is_tiny, ssa_sub(code, n, ssa_real(x, F32_FRACTION)), n);

    ssa low = ssa_fma(code, ssa_mul(code, f, f), POLYNOMIAL(code, f, series),
                      ssa_mul(code, n, ssa_real(x, LN2 - ln2_high)));
    ssa logarithm = times_plus(code, n, ln2_high, ssa_add(code, f, low));
    return ssa_select(code, is_below(code, x, 0), ssa_real(x, NAN),
                      with_log_limits(code, x, logarithm));
}

// sin or cos of an f64 below 2^24, to the precision of f32.
static ssa moderate_sine(struct code *code, enum op op, ssa x) {
    static const double taylor[] = {
        1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800};
    const double pi_high = 0x1.921fb54p1, pi_low = 1.984187159361081e-09;
    ssa rounder = ssa_real(x, F64_ROUNDER), phase = ssa_real(x, op == OP_COS ? 0.5 : 0);
    ssa sum = ssa_add(code, times_plus(code, x, 1 / PI, phase), rounder);
    ssa turns = ssa_sub(code, ssa_sub(code, sum, rounder), phase);
    ssa rest = times_plus(code, turns, -pi_low, times_plus(code, turns, -pi_high, x));
    ssa sine = ssa_mul(code, rest, POLYNOMIAL(code, ssa_mul(code, rest, rest), taylor));
    ssa sign = ssa_immediate(code, LLVMShl, ssa_bits(code, sum), 63);
    return ssa_from_bits(code, ssa_binary(code, LLVMXor, ssa_bits(code, sine), sign));
}

// `result` in the lanes that are `usual`, and in any others the C library's, all in f64.
static ssa or_library(struct code *code, enum op op, const ssa *operands, ssa usual, ssa result) {
    // A branch is not hoisted as an instruction is.
    struct scope *scope = scope_deeper(scope_of(code, usual), code->function.floor);
    struct scope *current = scope_enter(code, scope_deeper(scope, scope_of(code, result)));
    struct branch branch = {.condition = ssa_all(code, usual), .likely = true};
    branch_open(code, &branch);
    branch_else(code, &branch, result);
    // A lane's result must not depend on its neighbours.
    result = branch_close(code, &branch,
                          ssa_select(code, usual, result, call_library(code, op, operands)));
    scope_enter(code, current);
    return result;
}

static ssa to_f64(struct code *code, ssa x) {
    return ssa_convert(code, LLVMFPExt, x, code->f64);
}

static ssa to_f32(struct code *code, ssa x) {
    return ssa_convert(code, LLVMFPTrunc, x, code->f32);
}

static ssa inline_sine(struct code *code, enum op op, ssa x) {
    ssa wide = to_f64(code, x), is_moderate = is_below(code, ssa_abs(code, x), 0x1p24);
    return to_f32(code, or_library(code, op, &wide, is_moderate, moderate_sine(code, op, wide)));
}

// In f64, a quotient below 2^28 keeps its whole part, and that times an f32 is exact.
static ssa inline_fmod(struct code *code, ssa x, ssa y) {
    ssa wide[] = {to_f64(code, x), to_f64(code, y)};
    ssa a = ssa_abs(code, wide[0]), b = ssa_abs(code, wide[1]);
    ssa quotient = ssa_binary(code, LLVMFDiv, a, b);
    ssa rest = ssa_sub(code, a, ssa_mul(code, maths_floor(code, quotient), b));
    ssa usual = ssa_both(code, is_below(code, quotient, 0x1p28), is_below(code, b, INFINITY));
    return to_f32(code, or_library(code, OP_FMOD, wide, usual, ssa_copy_sign(code, rest, wide[0])));
}

// The logarithm of an f64 that is not negative, with 16 bits more than f32 has.
static ssa wide_log(struct code *code, ssa x) {
    static const double atanh_taylor[] = {2,       2.0 / 3,  2.0 / 5, 2.0 / 7,
                                          2.0 / 9, 2.0 / 11, 2.0 / 13};
    ssa one = ssa_real(x, 1), n = NULL;
    ssa m = split_exponent(code, x, &n);
    ssa s = ssa_binary(code, LLVMFDiv, ssa_sub(code, m, one), ssa_add(code, m, one));
    ssa logarithm = ssa_fma(code, s, POLYNOMIAL(code, ssa_mul(code, s, s), atanh_taylor),
                            ssa_mul(code, n, ssa_real(x, LN2)));
    return with_log_limits(code, x, logarithm);
}

static ssa inline_log_in_base(struct code *code, ssa x, double log_of_base) {
    ssa wide = wide_log(code, to_f64(code, x));
    return ssa_select(code, is_below(code, x, 0), ssa_real(x, NAN),
                      to_f32(code, ssa_mul(code, wide, ssa_real(wide, 1 / log_of_base))));
}

// size^y in f64, to the precision of f32.
static ssa positive_power(struct code *code, ssa size, ssa y) {
    static const double exp_taylor[] = {1,         1,         1.0 / 2,    1.0 / 6,    1.0 / 24,
                                        1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320};
    ssa x = ssa_mul(code, y, wide_log(code, size));
    x = ssa_clamp(code, x, ssa_real(y, -200), ssa_real(y, 200));
    ssa rounder = ssa_real(y, F64_ROUNDER + F64_BIAS);
    ssa sum = times_plus(code, x, 1 / LN2, rounder);
    ssa rest = times_plus(code, ssa_sub(code, sum, rounder), -LN2, x);
    return ssa_mul(code, POLYNOMIAL(code, rest, exp_taylor),
                   power_of_two(code, ssa_bits(code, sum)));
}

static ssa is_whole(struct code *code, ssa x) {
    return ssa_compare_reals(code, LLVMRealOEQ, maths_round(code, x), x);
}

static ssa inline_pow(struct code *code, ssa x, ssa y) {
    ssa size = ssa_abs(code, x);
    ssa power = to_f32(code, positive_power(code, to_f64(code, size), to_f64(code, y)));
    ssa is_one = ssa_binary(code, LLVMOr, equals(code, size, 1), equals(code, y, 0));
    power = ssa_select(code, is_one, ssa_real(x, 1), power);

    ssa whole = is_whole(code, y), even = is_whole(code, ssa_mul(code, y, ssa_real(y, 0.5)));
    ssa odd = ssa_select(code, even, LLVMConstNull(code->i1), whole);
    ssa negative = ssa_both(code, is_below(code, x, 0), is_below(code, size, INFINITY));
    power = ssa_select(code, odd, ssa_copy_sign(code, power, x), power);
    return ssa_select(code, whole, power, ssa_select(code, negative, ssa_real(x, NAN), power));
}

ssa maths_apply(struct code *code, enum op op, const ssa *operands) {
    if (ssa_element_type(operands[0]) == code->f64)
        return call_library(code, op, operands);
    switch (op) {
    case OP_EXP:
        return inline_exp(code, operands[0]);
    case OP_LOG:
        return inline_log(code, operands[0]);
    case OP_LOG2:
        return inline_log_in_base(code, operands[0], LN2);
    case OP_LOG10:
        return inline_log_in_base(code, operands[0], LN10);
    case OP_FMOD:
        return inline_fmod(code, operands[0], operands[1]);
    case OP_TANH:
        return inline_tanh(code, operands[0]);
    case OP_ERF:
        return inline_erf(code, operands[0]);
    case OP_POW:
        return inline_pow(code, operands[0], operands[1]);
    default:
        return inline_sine(code, op, operands[0]);
    }
}
