// What an expression of the language gives: a tensor, or something known at compile time.
#pragma once

#include "ir/node.h"
#include "ir/scalar.h"

enum value_kind {
    VALUE_NONE,
    VALUE_TENSOR,
    VALUE_BOOL,
    VALUE_DIM, // any integer, constant or not
    VALUE_REAL,
    VALUE_DTYPE,
    VALUE_TEXT,
    VALUE_LIST,
    VALUE_REGION,
};

// Elementwise nodes that a rule has captured, as a function of `holes`.
struct region {
    node_list holes;
    node_list nodes; // operands first; the last is the result
};

// A zeroed value is `none`.
struct value {
    enum value_kind kind;
    int count; // of a list's items
    union {
        struct node *node;
        bool truth;
        const struct dim *dim;
        double real;
        enum dtype dtype;
        const char *text;
        const struct value *items;
        const struct region *region;
    };
};

// `none` for NULL.
static inline struct value value_tensor(struct node *node) {
    return (struct value){.kind = node ? VALUE_TENSOR : VALUE_NONE, .node = node};
}

static inline struct value value_bool(bool truth) {
    return (struct value){.kind = VALUE_BOOL, .truth = truth};
}

static inline struct value value_dim(const struct dim *dim) {
    return (struct value){.kind = VALUE_DIM, .dim = dim};
}

static inline struct value value_integer(struct context *context, int64_t integer) {
    return value_dim(dim_constant(context, integer));
}

static inline struct value value_real(double real) {
    return (struct value){.kind = VALUE_REAL, .real = real};
}

static inline struct value value_dtype(enum dtype dtype) {
    return (struct value){.kind = VALUE_DTYPE, .dtype = dtype};
}

// Neither of these copies what it is given.
static inline struct value value_text(const char *text) {
    return (struct value){.kind = VALUE_TEXT, .text = text};
}

static inline struct value value_list(const struct value *items, int count) {
    return (struct value){.kind = VALUE_LIST, .count = count, .items = items};
}

struct value value_dims(struct context *context, const struct dim *const *dims, int count);
struct value value_integers(struct context *context, const int *integers, int count);
struct value value_tensors(struct context *context, struct node *const *nodes, int count);

// Whether two values are known to be the same. A whole real equals its integer.
bool value_equals(struct value a, struct value b);

static inline bool value_is_integer(struct value value) {
    return value.kind == VALUE_DIM && dim_is_constant(value.dim);
}

// Whether `value` is a real, a constant integer or a bool, which it then gives as a real.
bool value_as_real(struct value value, double *real);
// An element of that type.
struct value value_scalar(struct context *context, enum dtype dtype, union scalar element);

// The rank-0 value that every element of `node` repeats, or NULL.
struct node *splat_source(struct node *node);
// The number or bool that every element of `node` is, or `none`.
struct value splat_value(struct context *context, struct node *node);
