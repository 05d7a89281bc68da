// Compile-time values: what a node holds beside its operands. Interned, so equal pointers mean
// equal values; reals are equal when their bits are.
#pragma once

#include "ir/dim.h"
#include "ir/dtype.h"

enum attribute_kind {
    ATTRIBUTE_DIM, // any integer, constant or not
    ATTRIBUTE_REAL,
    ATTRIBUTE_DTYPE,
    ATTRIBUTE_TEXT, // any bytes, with a NUL after them
    ATTRIBUTE_LIST,
};

struct attribute {
    enum attribute_kind kind;
    size_t count; // of bytes or items
    union {
        const struct dim *dim;
        double real;
        enum dtype dtype;
        const char *text;
        const struct attribute *const *items;
    };
};

const struct attribute *attribute_dim(struct context *context, const struct dim *dim);
const struct attribute *attribute_integer(struct context *context, int64_t value);
const struct attribute *attribute_real(struct context *context, double value);
const struct attribute *attribute_dtype(struct context *context, enum dtype dtype);
const struct attribute *attribute_text(struct context *context, const char *text);
const struct attribute *attribute_bytes(struct context *context, const void *bytes, size_t size);
const struct attribute *attribute_list(struct context *context,
                                       const struct attribute *const *items, int count);
const struct attribute *attribute_dims(struct context *context, const struct dim *const *dims,
                                       int count);
const struct attribute *attribute_integers(struct context *context, const int *values, int count);

// Rebuilds `attribute` in `context`; `symbols` is as for dim_substitute().
const struct attribute *attribute_substitute(struct context *context,
                                             const struct attribute *attribute,
                                             const struct dim *const *symbols);
