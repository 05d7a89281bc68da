// Element types.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The values are those of the public jit_dtype, so a new one goes last.
enum dtype {
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_S64,
    DTYPE_U64,
    DTYPE_S32,
    DTYPE_U32,
    DTYPE_S8,
    DTYPE_U8,
    DTYPE_S4,
    DTYPE_U4,
    DTYPE_BOOL,
    DTYPE_COUNT,
};

// Bits, so that an op can name the families that it accepts.
enum family {
    FAMILY_FLOAT = 1,
    FAMILY_SIGNED = 2,
    FAMILY_UNSIGNED = 4,
    FAMILY_BOOL = 8,
    FAMILY_INTEGER = FAMILY_SIGNED | FAMILY_UNSIGNED,
    FAMILY_NUMBER = FAMILY_FLOAT | FAMILY_INTEGER,
    FAMILY_LOGIC = FAMILY_INTEGER | FAMILY_BOOL,
    FAMILY_ANY = FAMILY_NUMBER | FAMILY_BOOL,
};

struct dtype_info {
    const char *name;
    enum family family;
    int bits;               // in memory; a bool is a byte, and any but 0 is true
    int precision;          // of a float: significant bits, the hidden one included
    enum dtype accumulator; // what its sums are kept in
};

extern const struct dtype_info dtype_table[DTYPE_COUNT];

static inline bool dtype_is(enum dtype dtype, enum family family) {
    return (dtype_table[dtype].family & family) != 0;
}

bool dtype_from_name(const char *name, size_t length, enum dtype *dtype);
