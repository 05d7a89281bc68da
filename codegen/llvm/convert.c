#include "codegen/llvm/convert.h"

#include <math.h>

enum {
    F32_INFINITY = 0x7f800000,
    F32_NAN = 0x7fc00000
};

// A float with fewer exponent bits than f32. Codes are without the sign.
struct minifloat {
    int bits, fraction, bias;
    int overflow; // the first code that is not finite
    int nan;
};

static const struct minifloat minifloats[DTYPE_COUNT] = {
    [DTYPE_F16] = {16, 10, 15, 0x7c00, 0x7e00},
    [DTYPE_F8_E5M2] = {8, 2, 15, 0x7c, 0x7e},
    [DTYPE_F8_E4M3] = {8, 3, 7, 0x7f, 0x7f},
};

LLVMTypeRef register_type(struct code *code, enum dtype dtype) {
    bool is_wide = dtype_table[dtype].bits == 64;
    if (dtype_is(dtype, FAMILY_FLOAT))
        return is_wide ? code->f64 : code->f32;
    if (dtype == DTYPE_BOOL)
        return code->i1;
    return is_wide ? code->i64 : code->i32;
}

LLVMTypeRef memory_type(struct code *code, enum dtype dtype) {
    int bits = dtype_table[dtype].bits;
    if (bits == 8 || bits == 16)
        return bits == 8 ? code->i8 : code->i16;
    return register_type(code, dtype);
}

ssa register_constant(struct code *code, enum dtype dtype, union scalar value) {
    ssa zero = LLVMConstNull(register_type(code, dtype));
    return dtype_is(dtype, FAMILY_FLOAT) ? ssa_real(zero, value.real)
                                         : ssa_integer(zero, value.integer);
}

// After this, dropping the low `count` bits rounds to nearest even.
static ssa add_rounding_bias(struct code *code, ssa bits, int count) {
    ssa odd = ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMLShr, bits, count), 1);
    return ssa_add(code, ssa_immediate(code, LLVMAdd, bits, (1 << (count - 1)) - 1), odd);
}

// A word whose high half is the nearest bf16.
static ssa round_bf16(struct code *code, ssa x) {
    return ssa_select(code, ssa_is_nan(code, x), ssa_i32(code, F32_NAN),
                      add_rounding_bias(code, ssa_bits(code, x), 16));
}

// The instruction flushes denormals, so it serves only where they are flushed anyway.
static bool converts_to_bf16(const struct code *code, ssa x) {
    return code_is_avx512(code) && target_has(code->target, TARGET_BF16_DOT) &&
           code->flushes_denormals && ssa_is_vector(x) && ssa_length(x) == code->lanes;
}

static ssa encode_bf16(struct code *code, ssa x, bool fits) {
    if (!fits && converts_to_bf16(code, x)) {
        ssa convert = ssa_intrinsic(code, "llvm.x86.avx512bf16.cvtneps2bf16.512", NULL, 0);
        return ssa_convert(code, LLVMBitCast, ssa_call(code, convert, &x), code->i16);
    }
    ssa word = fits ? ssa_bits(code, x) : round_bf16(code, x);
    return ssa_resize(code, ssa_immediate(code, LLVMLShr, word, 16), code->i16, false);
}

// Neither direction computes with a denormal f32, which would be slow or flushed.
static ssa decode_minifloat(struct code *code, const struct minifloat *format, ssa bits) {
    int sign_bit = 1 << (format->bits - 1);
    ssa word = ssa_resize(code, bits, code->i32, true);
    ssa magnitude = ssa_immediate(code, LLVMAnd, word, sign_bit - 1);
    ssa aligned = ssa_immediate(code, LLVMShl, magnitude, F32_FRACTION - format->fraction);
    ssa normal = ssa_immediate(code, LLVMAdd, aligned, (F32_BIAS - format->bias) << F32_FRACTION);
    ssa is_finite = ssa_less(code, magnitude, ssa_i32(code, format->overflow));
    ssa large =
        ssa_select(code, is_finite, normal, ssa_immediate(code, LLVMOr, aligned, F32_INFINITY));

    ssa count = ssa_convert(code, LLVMSIToFP, magnitude, code->f32);
    ssa small =
        ssa_mul(code, count, ssa_real(count, ldexp(1, 1 - format->bias - format->fraction)));
    ssa is_small = ssa_less(code, magnitude, ssa_i32(code, 1 << format->fraction));
    return ssa_copy_sign(code, ssa_select(code, is_small, small, ssa_from_bits(code, large)),
                         ssa_from_bits(code, word));
}

static ssa encode_minifloat(struct code *code, const struct minifloat *format, ssa x) {
    int dropped = F32_FRACTION - format->fraction;
    ssa size = ssa_abs(code, x);
    ssa rounded = ssa_immediate(code, LLVMLShr,
                                add_rounding_bias(code, ssa_bits(code, size), dropped), dropped);
    ssa normal =
        ssa_immediate(code, LLVMSub, rounded, (F32_BIAS - format->bias) << format->fraction);
    normal = ssa_min(code, normal, ssa_i32(code, format->overflow));

    // The last place of this is worth the smallest subnormal, so adding it rounds.
    ssa anchor = ssa_real(x, ldexp(1, 1 - format->bias + dropped));
    ssa small = ssa_sub(code, ssa_bits(code, ssa_add(code, size, anchor)), ssa_bits(code, anchor));
    ssa is_small = ssa_less(code, size, ssa_real(x, ldexp(1, 1 - format->bias)));

    ssa magnitude = ssa_select(code, ssa_is_nan(code, x), ssa_i32(code, format->nan),
                               ssa_select(code, is_small, small, normal));
    ssa sign = ssa_immediate(code, LLVMShl, ssa_immediate(code, LLVMLShr, ssa_bits(code, x), 31),
                             format->bits - 1);
    return ssa_resize(code, ssa_binary(code, LLVMOr, magnitude, sign),
                      format->bits == 8 ? code->i8 : code->i16, false);
}

static ssa decode_f16(struct code *code, ssa bits) {
    if (!target_has(code->target, TARGET_F16_CONVERT))
        return decode_minifloat(code, &minifloats[DTYPE_F16], bits);
    return ssa_convert(code, LLVMFPExt, ssa_convert(code, LLVMBitCast, bits, code->f16), code->f32);
}

static ssa encode_f16(struct code *code, ssa x) {
    if (!target_has(code->target, TARGET_F16_CONVERT))
        return encode_minifloat(code, &minifloats[DTYPE_F16], x);
    return ssa_convert(code, LLVMBitCast, ssa_convert(code, LLVMFPTrunc, x, code->f16), code->i16);
}

static ssa decode_f8(struct code *code, enum dtype dtype, ssa bits) {
    if (!target_has(code->target, TARGET_F16_CONVERT))
        return decode_minifloat(code, &minifloats[dtype], bits);
    ssa half = ssa_resize(code, bits, code->i16, true);
    if (dtype == DTYPE_F8_E5M2)
        return decode_f16(code, ssa_immediate(code, LLVMShl, half, 8));

    // Under an exponent bit of 0, it is the f16 of a 256th of the value. Adding one to the code of
    // NaN carries into that bit, and setting it makes a NaN.
    half = ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMShl, half, 7), 0xbfff);
    ssa carry = ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMAdd, half, 0x80), 0x4000);
    ssa scaled = decode_f16(code, ssa_binary(code, LLVMOr, half, carry));
    return ssa_mul(code, scaled, ssa_real(scaled, 256));
}

static ssa wrap_integer(struct code *code, enum dtype dtype, ssa x) {
    int bits = dtype_table[dtype].bits;
    if (bits >= 32 || dtype == DTYPE_BOOL)
        return x;
    if (dtype_is(dtype, FAMILY_UNSIGNED))
        return ssa_immediate(code, LLVMAnd, x, (1 << bits) - 1);
    return ssa_immediate(code, LLVMAShr, ssa_immediate(code, LLVMShl, x, 32 - bits), 32 - bits);
}

ssa decode_element(struct code *code, enum dtype dtype, ssa bits) {
    switch (dtype) {
    case DTYPE_BF16:
        bits = ssa_resize(code, bits, code->i32, false);
        return ssa_from_bits(code, ssa_immediate(code, LLVMShl, bits, 16));
    case DTYPE_F16:
        return decode_f16(code, bits);
    case DTYPE_F8_E4M3:
    case DTYPE_F8_E5M2:
        return decode_f8(code, dtype, bits);
    case DTYPE_S8:
    case DTYPE_U8:
        return ssa_resize(code, bits, code->i32, dtype == DTYPE_S8);
    case DTYPE_S4:
    case DTYPE_U4:
        return wrap_integer(code, dtype, bits);
    case DTYPE_BOOL:
        return ssa_compare(code, LLVMIntNE, bits, ssa_integer(bits, 0));
    default:
        return bits;
    }
}

ssa encode_element(struct code *code, enum dtype dtype, ssa value, bool fits) {
    switch (dtype) {
    case DTYPE_BF16:
        return encode_bf16(code, value, fits);
    case DTYPE_F16:
        return encode_f16(code, value);
    case DTYPE_F8_E4M3:
    case DTYPE_F8_E5M2:
        if (!fits)
            value = decode_f16(code, encode_f16(code, value));
        return encode_minifloat(code, &minifloats[dtype], value);
    case DTYPE_S8:
    case DTYPE_U8:
    case DTYPE_BOOL:
        return ssa_resize(code, value, code->i8, false);
    default:
        return value;
    }
}

ssa fit_element(struct code *code, enum dtype dtype, ssa value) {
    if (dtype == DTYPE_BF16 && !converts_to_bf16(code, value))
        return ssa_from_bits(code,
                             ssa_immediate(code, LLVMAnd, round_bf16(code, value), 0xffff0000));
    if (is_narrow_float(dtype))
        return decode_element(code, dtype, encode_element(code, dtype, value, false));
    return dtype_is(dtype, FAMILY_FLOAT) ? value : wrap_integer(code, dtype, value);
}

// Whether a register's top bit is a sign, or is always clear.
static bool reads_as_signed(enum dtype dtype) {
    return dtype != DTYPE_U32 && dtype != DTYPE_U64 && dtype != DTYPE_BOOL;
}

static ssa saturate(struct code *code, enum dtype to, ssa x) {
    int digits = dtype_table[to].bits - dtype_is(to, FAMILY_SIGNED);
    double limit = ldexp(1, digits);
    LLVMTypeRef type = register_type(code, to);
    ssa zero = ssa_real(x, 0);
    if (dtype_is(to, FAMILY_SIGNED))
        x = ssa_max(code, ssa_select(code, ssa_is_nan(code, x), zero, x), ssa_real(x, -limit));
    else
        x = ssa_max(code, x, zero);
    if (digits < F32_FRACTION)
        return ssa_convert(code, LLVMFPToSI, ssa_min(code, x, ssa_real(x, limit - 1)), type);

    ssa whole = ssa_convert(code, reads_as_signed(to) ? LLVMFPToSI : LLVMFPToUI, x, type);
    return ssa_select(code, ssa_less(code, x, ssa_real(x, limit)), whole,
                      ssa_integer(whole, (int64_t)(UINT64_MAX >> (64 - digits))));
}

ssa convert_element(struct code *code, enum dtype from, enum dtype to, ssa value) {
    LLVMTypeRef type = register_type(code, to);
    bool from_real = dtype_is(from, FAMILY_FLOAT), to_real = dtype_is(to, FAMILY_FLOAT);
    if (to == DTYPE_BOOL)
        return from_real ? ssa_compare_reals(code, LLVMRealUNE, value, ssa_real(value, 0))
                         : ssa_compare(code, LLVMIntNE, value, ssa_integer(value, 0));
    if (from_real && to_real)
        return ssa_convert(code, to == DTYPE_F64 ? LLVMFPExt : LLVMFPTrunc, value, type);
    if (from_real)
        return saturate(code, to, value);
    if (!to_real)
        return ssa_resize(code, value, type, dtype_is(from, FAMILY_SIGNED));
    if (from == DTYPE_BOOL)
        return ssa_select(code, value, LLVMConstReal(type, 1), LLVMConstNull(type));
    return ssa_convert(code, reads_as_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, type);
}
