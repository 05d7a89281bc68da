// How each type is stored, and conversions between types.
#include "ir/scalar.h"

#include <float.h>
#include <math.h>
#include <string.h>

// The floats whose exponent is narrower than f32's.
struct format {
    int fraction_bits, bias;
    uint32_t sign, largest, overflow, nan; // encodings
};

static const struct format formats[] = {
    [DTYPE_F16] = {10, 15, 0x8000, 0x7bff, 0x7c00, 0x7e00},
    [DTYPE_F8_E4M3] = {3, 7, 0x80, 0x7e, 0x7f, 0x7f},
    [DTYPE_F8_E5M2] = {2, 15, 0x80, 0x7b, 0x7c, 0x7e},
};

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float power_of_two(int exponent) {
    return float_of((uint32_t)(exponent + 127) << 23);
}

// bits / 2^shift, with ties going to even.
static inline uint32_t shift_rounding(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

static inline float decode(const struct format *format, uint32_t code) {
    uint32_t magnitude = code & (format->sign - 1);
    float value;
    if (magnitude > format->largest)
        value = magnitude == format->overflow && magnitude != format->nan ? INFINITY : NAN;
    else if (magnitude >> format->fraction_bits == 0)
        value = (float)magnitude * power_of_two(1 - format->bias - format->fraction_bits);
    else
        value = float_of((magnitude << (23 - format->fraction_bits)) +
                         ((uint32_t)(127 - format->bias) << 23));
    return float_of(bits_of(value) | (uint32_t)((code & format->sign) != 0) << 31);
}

static inline uint32_t encode(const struct format *format, float value) {
    uint32_t sign = (bits_of(value) >> 31) * format->sign;
    float magnitude = fabsf(value);
    if (isnan(value))
        return sign | format->nan;
    if (magnitude < power_of_two(1 - format->bias)) {
        // Adding 2^23 leaves the rounded count of subnormal steps in the low bits.
        float steps = magnitude * power_of_two(format->bias + format->fraction_bits - 1);
        return sign | (bits_of(steps + 0x1p23F) - bits_of(0x1p23F));
    }
    uint32_t code = shift_rounding(bits_of(magnitude) - ((uint32_t)(127 - format->bias) << 23),
                                   23 - format->fraction_bits);
    return sign | (code > format->largest ? format->overflow : code);
}

static inline float round_to(enum dtype dtype, float value) {
    return decode(&formats[dtype], encode(&formats[dtype], value));
}

static inline uint32_t encode_bf16(float value) {
    return isnan(value) ? (bits_of(value) >> 16) | 0x40 : shift_rounding(bits_of(value), 16);
}

double float_smallest(enum dtype dtype) {
    if (dtype == DTYPE_F64)
        return DBL_MIN;
    if (dtype == DTYPE_F32 || dtype == DTYPE_BF16)
        return FLT_MIN;
    return power_of_two(1 - formats[dtype].bias);
}

// Tensors need not be aligned, so elements move by memcpy.
#define LOAD(type, field, expression)                                                              \
    for (int i = 0; i < count; i++) {                                                              \
        type x;                                                                                    \
        memcpy(&x, (const char *)data + (index + i * stride) * (int64_t)sizeof x, sizeof x);       \
        values[i].field = (expression);                                                            \
    }                                                                                              \
    break

#define STORE(type, expression)                                                                    \
    for (int i = 0; i < count; i++) {                                                              \
        union scalar x = values[i];                                                                \
        type y = (type)(expression);                                                               \
        memcpy((char *)data + (index + i * stride) * (int64_t)sizeof y, &y, sizeof y);             \
    }                                                                                              \
    break

static inline __attribute__((always_inline)) void load(enum dtype dtype, const void *data,
                                                       int64_t index, int64_t stride, int count,
                                                       union scalar *values) {
    switch (dtype) {
    case DTYPE_F64:
        LOAD(double, real, x);
    case DTYPE_F32:
        LOAD(float, real, x);
    case DTYPE_BF16:
        LOAD(uint16_t, real, float_of((uint32_t)x << 16));
    case DTYPE_F16:
        LOAD(uint16_t, real, decode(&formats[DTYPE_F16], x));
    case DTYPE_F8_E4M3:
    case DTYPE_F8_E5M2:
        LOAD(uint8_t, real, decode(&formats[dtype], x));
    case DTYPE_S64:
    case DTYPE_U64:
        LOAD(int64_t, integer, x);
    case DTYPE_S32:
        LOAD(int32_t, integer, x);
    case DTYPE_U32:
        LOAD(uint32_t, integer, x);
    case DTYPE_S8:
        LOAD(uint8_t, integer, (x ^ 0x80) - 0x80);
    case DTYPE_U8:
        LOAD(uint8_t, integer, x);
    case DTYPE_S4:
    case DTYPE_U4:
        for (int i = 0, sign = dtype == DTYPE_S4 ? 8 : 0; i < count; i++) {
            int64_t element = index + i * stride;
            int code = (((const uint8_t *)data)[element >> 1] >> (element & 1) * 4) & 15;
            values[i].integer = (code ^ sign) - sign;
        }
        break;
    case DTYPE_BOOL:
        LOAD(uint8_t, integer, x != 0);
    case DTYPE_COUNT:
        __builtin_unreachable();
    }
}

// The usual strides get loops of their own, which the C compiler can vectorise.
void scalars_load(enum dtype dtype, const void *data, int64_t index, int64_t stride, int count,
                  union scalar *values) {
    if (stride == 1) {
        load(dtype, data, index, 1, count, values);
    } else if (stride == 0 && count > 0) {
        union scalar value = {0};
        load(dtype, data, index, 0, 1, &value);
        for (int i = 0; i < count; i++)
            values[i] = value;
    } else {
        load(dtype, data, index, stride, count, values);
    }
}

void scalars_store(enum dtype dtype, void *data, int64_t index, int64_t stride, int count,
                   const union scalar *values) {
    switch (dtype) {
    case DTYPE_F64:
        STORE(double, x.real);
    case DTYPE_F32:
        STORE(float, x.real);
    case DTYPE_BF16:
        STORE(uint16_t, encode_bf16((float)x.real));
    case DTYPE_F16:
        STORE(uint16_t, encode(&formats[DTYPE_F16], (float)x.real));
    case DTYPE_F8_E4M3:
    case DTYPE_F8_E5M2:
        STORE(uint8_t, encode(&formats[dtype], round_to(DTYPE_F16, (float)x.real)));
    case DTYPE_S64:
    case DTYPE_U64:
        STORE(int64_t, x.integer);
    case DTYPE_S32:
    case DTYPE_U32:
        STORE(uint32_t, x.integer);
    case DTYPE_S8:
    case DTYPE_U8:
        STORE(uint8_t, x.integer);
    case DTYPE_S4:
    case DTYPE_U4:
        for (int i = 0; i < count; i++) {
            int64_t element = index + i * stride;
            uint8_t *byte = (uint8_t *)data + (element >> 1);
            int shift = (int)(element & 1) * 4;
            *byte = (uint8_t)((*byte & (0xf0 >> shift)) | (values[i].integer & 15) << shift);
        }
        break;
    case DTYPE_BOOL:
        STORE(uint8_t, x.integer != 0);
    case DTYPE_COUNT:
        __builtin_unreachable();
    }
}

static void round_reals(enum dtype to, int count, union scalar *values) {
    if (to == DTYPE_F64)
        return;
    if (to == DTYPE_F32) {
        for (int i = 0; i < count; i++)
            values[i].real = (float)values[i].real;
    } else if (to == DTYPE_BF16) {
        for (int i = 0; i < count; i++)
            values[i].real = float_of(encode_bf16((float)values[i].real) << 16);
    } else {
        for (int i = 0; i < count; i++)
            values[i].real = round_to(DTYPE_F16, (float)values[i].real);
        for (int i = 0; i < count && to != DTYPE_F16; i++)
            values[i].real = round_to(to, (float)values[i].real);
    }
}

static int64_t saturate(enum dtype to, double value) {
    int bits = dtype_table[to].bits;
    double half = (double)(UINT64_C(1) << (bits - 1));
    uint64_t ones = UINT64_MAX >> (64 - bits);
    if (isnan(value))
        return 0;
    if (dtype_is(to, FAMILY_UNSIGNED))
        return (int64_t)(value <= 0 ? 0 : value >= 2 * half ? ones : (uint64_t)value);
    int64_t largest = (int64_t)(ones >> 1);
    return value <= -half ? -largest - 1 : value >= half ? largest : (int64_t)value;
}

static void wrap(enum dtype to, int count, union scalar *values) {
    int spare = 64 - dtype_table[to].bits;
    bool is_signed = dtype_is(to, FAMILY_SIGNED);
    for (int i = 0; i < count; i++) {
        uint64_t high = (uint64_t)values[i].integer << spare;
        values[i].integer = is_signed ? (int64_t)high >> spare : (int64_t)(high >> spare);
    }
}

// Going to f32 by way of f64 would round twice.
static double real_of_integer(enum dtype from, enum dtype to, int64_t value) {
    if (from == DTYPE_U64)
        return to == DTYPE_F64 ? (double)(uint64_t)value : (float)(uint64_t)value;
    return to == DTYPE_F64 ? (double)value : (float)value;
}

void scalars_cast(enum dtype from, enum dtype to, int count, union scalar *values) {
    bool from_float = dtype_is(from, FAMILY_FLOAT);
    if (dtype_is(to, FAMILY_FLOAT)) {
        for (int i = 0; i < count && !from_float; i++)
            values[i].real = real_of_integer(from, to, values[i].integer);
        round_reals(to, count, values);
    } else if (to == DTYPE_BOOL) {
        for (int i = 0; i < count; i++)
            values[i].integer = from_float ? values[i].real != 0 : values[i].integer != 0;
    } else if (from_float) {
        for (int i = 0; i < count; i++)
            values[i].integer = saturate(to, values[i].real);
    } else {
        wrap(to, count, values);
    }
}

union scalar scalar_load(enum dtype dtype, const void *data, int64_t index) {
    union scalar value;
    scalars_load(dtype, data, index, 0, 1, &value);
    return value;
}

void scalar_store(enum dtype dtype, void *data, int64_t index, union scalar value) {
    scalars_store(dtype, data, index, 0, 1, &value);
}

union scalar scalar_cast(enum dtype from, enum dtype to, union scalar value) {
    scalars_cast(from, to, 1, &value);
    return value;
}
