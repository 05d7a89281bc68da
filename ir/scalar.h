// Single elements on the host: reading, writing, converting and computing them.
#pragma once

#include "ir/op.h"

#include <stdint.h>

// A float of any type is held exactly in `real`. An integer or a bool is held in `integer`,
// extended by its sign if it has one.
union scalar {
    double real;
    int64_t integer;
};

// `index` counts elements, and may be negative. An even 4-bit element is a byte's low half.
union scalar scalar_load(enum dtype dtype, const void *data, int64_t index);
void scalar_store(enum dtype dtype, void *data, int64_t index, union scalar value);

union scalar scalar_cast(enum dtype from, enum dtype to, union scalar value);

// Any elementwise op but cast. `dtype` is the type of the last operand.
union scalar scalar_apply(enum op op, enum dtype dtype, const union scalar *operands);

// What a reducer gives over no elements.
union scalar scalar_identity(enum op reducer, enum dtype dtype);

// The same on runs of `count` elements. A result may be one of the operands.
void scalars_load(enum dtype dtype, const void *data, int64_t index, int64_t stride, int count,
                  union scalar *values);
void scalars_store(enum dtype dtype, void *data, int64_t index, int64_t stride, int count,
                   const union scalar *values);
void scalars_cast(enum dtype from, enum dtype to, int count, union scalar *values);
void scalars_apply(enum op op, enum dtype dtype, int count, const union scalar *const *operands,
                   union scalar *results);

// The smallest positive normal value of a float type.
double float_smallest(enum dtype dtype);
