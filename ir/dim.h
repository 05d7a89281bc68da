// Symbolic integers: extents, strides, offsets and sizes.
//
// A dim is a polynomial over atoms, kept canonical and interned, so equal pointers mean equal
// values. Symbols that stand for extents are never negative. Arithmetic never returns NULL: on
// overflow it fails the context and gives 0.
#pragma once

#include "ir/context.h"

enum {
    DIM_MAX_DEGREE = 16
};

enum atom_kind {
    ATOM_SYMBOL,
    ATOM_QUOTIENT, // rounds down; 0 when the divisor is 0
    ATOM_MIN,
    ATOM_MAX,
};

struct atom {
    enum atom_kind kind;
    int serial; // order of creation, which is the order of a term's factors
    int symbol;
    bool nonnegative;
    int depth, size; // of its tree, in atoms
    const struct dim *left, *right;
};

struct term {
    int64_t coefficient;
    int degree;
    const struct atom *const *factors;
};

struct dim {
    int64_t constant;
    int term_count;
    const struct term *terms;
};

static inline bool dim_is_constant(const struct dim *dim) {
    return dim->term_count == 0;
}

static inline bool dim_equals(const struct dim *dim, int64_t value) {
    return dim_is_constant(dim) && dim->constant == value;
}

const struct dim *dim_constant(struct context *context, int64_t value);
// Symbols are numbered; the graph keeps their names.
const struct dim *dim_symbol(struct context *context, int symbol);
// The symbol that `dim` is, or -1.
int dim_as_symbol(const struct dim *dim);
// The first symbol in `dim` that `wanted` accepts, or -1.
int dim_find_symbol(const struct dim *dim, bool (*wanted)(int symbol, void *data), void *data);

const struct dim *dim_add(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_sub(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_mul(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_offset(struct context *context, const struct dim *a, int64_t b);
const struct dim *dim_scale(struct context *context, const struct dim *a, int64_t b);
const struct dim *dim_floor_div(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_ceil_div(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_round_up(struct context *context, const struct dim *a, int64_t multiple);
const struct dim *dim_min(struct context *context, const struct dim *a, const struct dim *b);
const struct dim *dim_max(struct context *context, const struct dim *a, const struct dim *b);
// `a` where `condition` is positive, and `b` elsewhere.
const struct dim *dim_select(struct context *context, const struct dim *condition,
                             const struct dim *a, const struct dim *b);
const struct dim *dim_product(struct context *context, const struct dim *const *dims, int count);

// a / b if that is known to leave no remainder, else NULL.
const struct dim *dim_exact_div(struct context *context, const struct dim *a, const struct dim *b);

// Facts that hold for every binding. False means "not known".
bool dim_is_nonnegative(const struct dim *dim);
bool dim_is_at_most(struct context *context, const struct dim *a, const struct dim *b);
bool dim_is_multiple(const struct dim *dim, int64_t factor);
// A longer search than dim_is_at_most(), among the bindings for which no fact is negative.
bool dim_proves_at_most(struct context *context, const struct dim *const *facts, int fact_count,
                        const struct dim *a, const struct dim *b);

// The value of an ATOM_QUOTIENT.
int64_t dim_divide(int64_t a, int64_t b);
// False on overflow. Allocates nothing.
bool dim_evaluate(const struct dim *dim, const int64_t *symbols, int64_t *value);

// Rebuilds `dim` in `context`, with symbol i replaced by symbols[i], or kept if `symbols` is NULL.
const struct dim *dim_substitute(struct context *context, const struct dim *dim,
                                 const struct dim *const *symbols);

// Such as "B*S + (S + 31) // 32". Without `names`, symbols are s0, s1 and so on.
const char *dim_text(struct context *context, const struct dim *dim, const char *const *names);

struct dim_words {
    const char *const *symbols;
    const char *min, *max;
};

// The same where `min` and `max` may have other names too.
const char *dim_text_in(struct context *context, const struct dim *dim,
                        const struct dim_words *words);
