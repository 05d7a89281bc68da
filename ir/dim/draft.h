// Summing the terms of a polynomial on the stack, and interning the result as a dim.
#pragma once

#include "ir/dim.h"

enum {
    DRAFT_MAX_TERMS = 128
};

struct draft_term {
    int64_t coefficient;
    int degree;
    const struct atom *factors[DIM_MAX_DEGREE];
};

// Its terms are sorted and distinct. It is too large to clear, so draft_start() sets it up.
struct draft {
    int64_t constant;
    int count;
    bool overflows, too_complex;
    struct draft_term terms[DRAFT_MAX_TERMS];
};

static inline void draft_start(struct draft *draft) {
    draft->constant = 0;
    draft->count = 0;
    draft->overflows = draft->too_complex = false;
}

void draft_add_term(struct draft *draft, const struct draft_term *term);
void draft_add_product(struct draft *draft, struct term a, struct term b);
void draft_add_scaled(struct draft *draft, const struct dim *dim, int64_t scale);
const struct dim *draft_finish(struct context *context, const struct draft *draft);

// The dim that is one atom. `shape` need not have its serial, depth or size.
const struct dim *dim_atom(struct context *context, struct atom shape);
// The atom that `dim` is, or NULL.
const struct atom *dim_as_atom(const struct dim *dim);

// Term `i` of `dim`, where the one after the last is its constant.
static inline struct term term_at(const struct dim *dim, int i) {
    return i < dim->term_count ? dim->terms[i] : (struct term){.coefficient = dim->constant};
}
