// Scalar expressions of the tile IR. They are pure, immutable and interned.
//
// Index arithmetic has a normal form of its own, a sum of terms with dims as coefficients, so that
// views cancel and strides can be read off.
#pragma once

#include "ir/dim.h"
#include "ir/scalar.h"

enum buffer_space {
    SPACE_ARGUMENT, // a tensor that the caller passes
    SPACE_SHARED,   // scratch that all tasks of a kernel see
    SPACE_LOCAL,    // scratch of the running thread; a task finds anything in it
};

// Untyped memory: each access has a type, and counts in elements of that type.
struct buffer {
    enum buffer_space space;
    const char *name;
    int argument;
    const struct dim *offset; // of scratch: in bytes from its space's start; whole cache lines
    const struct dim *bytes;  // of scratch
    // Of local scratch: NULL, or shared scratch that takes its place while `is_shared` is positive.
    const struct buffer *shared;
    const struct dim *is_shared;
    bool is_packed; // it holds a copy of a product's operand
};

enum expr_kind {
    EXPR_LITERAL,  // `value`; never s64, whose constants are sums with no terms
    EXPR_VARIABLE, // s64: 0 <= it < `dim`
    EXPR_SUM,      // s64: `dim` plus each operand times its coefficient; no operand is a sum
    EXPR_QUOTIENT, // s64: the operand over `dim`, rounded down; any value if `dim` is 0
    EXPR_LOAD,     // buffer[operand 0]; if there is an operand 1 and it is false, 0 with no access
    EXPR_APPLY,    // the elementwise primitive `op`
};

struct expr {
    enum expr_kind kind;
    enum dtype dtype;
    int id; // below the pool's count, and above the id of each operand
    int operand_count;
    const struct expr *const *operands;
    const struct dim *dim;
    const struct dim *const *coefficients;
    const struct buffer *buffer;
    const char *name; // of a variable
    enum op op;
    union scalar value;
};

struct expr_pool {
    struct context *context;
    struct table interned;
    int count;
};

const struct expr *expr_literal(struct expr_pool *pool, enum dtype dtype, union scalar value);
const struct expr *expr_real(struct expr_pool *pool, enum dtype dtype, double value);
const struct expr *expr_bool(struct expr_pool *pool, bool value);
// Each call makes a new variable.
const struct expr *expr_variable(struct expr_pool *pool, const char *name,
                                 const struct dim *extent);
// `guard` may be NULL.
const struct expr *expr_load(struct expr_pool *pool, enum dtype dtype, const struct buffer *buffer,
                             const struct expr *index, const struct expr *guard);

// These fold constants and what ranges decide, and never change a value.
const struct expr *expr_cast(struct expr_pool *pool, const struct expr *x, enum dtype dtype);
const struct expr *expr_apply(struct expr_pool *pool, enum op op,
                              const struct expr *const *operands);
const struct expr *expr_unary(struct expr_pool *pool, enum op op, const struct expr *x);
const struct expr *expr_binary(struct expr_pool *pool, enum op op, const struct expr *a,
                               const struct expr *b);
const struct expr *expr_select(struct expr_pool *pool, const struct expr *condition,
                               const struct expr *a, const struct expr *b);

// Interns `shape` as it is.
const struct expr *expr_intern(struct expr_pool *pool, struct expr shape);
// `expr` on other operands.
const struct expr *expr_rebuild(struct expr_pool *pool, const struct expr *expr,
                                const struct expr *const *operands);

// Whether `expr` is a constant, and which.
bool expr_constant(const struct expr *expr, union scalar *value);

typedef LIST(const struct expr *) expr_list;

// Everything that `roots` are made of, operands first.
expr_list exprs_below(struct context *context, const struct expr *const *roots, int count);
bool expr_uses(struct context *context, const struct expr *expr, const struct expr *part);
