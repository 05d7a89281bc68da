// Sums, products and quotients of dims, and substituting into them.
#include "ir/dim/draft.h"

static const struct dim *quotient_atom(struct context *context, const struct dim *a,
                                       const struct dim *b) {
    return dim_atom(context, (struct atom){
                                 .kind = ATOM_QUOTIENT,
                                 .left = a,
                                 .right = b,
                                 .nonnegative = dim_is_nonnegative(a) && dim_is_nonnegative(b),
                             });
}

// `dim` as one atom, which is not multiplied out. That hides equalities, which a graph's types
// depend on but a schedule only gains by.
static const struct dim *bracketed(struct context *context, const struct dim *dim) {
    return dim_is_constant(dim) ? dim : quotient_atom(context, dim, dim_constant(context, 1));
}

static const struct dim *combine(struct context *context, const struct dim *a, int64_t a_scale,
                                 const struct dim *b, int64_t b_scale) {
    struct draft draft;
    draft_start(&draft);
    draft_add_scaled(&draft, a, a_scale);
    draft_add_scaled(&draft, b, b_scale);
    if (draft.too_complex && context->derives_sizes)
        return combine(context, bracketed(context, a), a_scale, bracketed(context, b), b_scale);
    return draft_finish(context, &draft);
}

const struct dim *dim_add(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_equals(a, 0) || dim_equals(b, 0))
        return dim_equals(b, 0) ? a : b;
    return combine(context, a, 1, b, 1);
}

const struct dim *dim_sub(struct context *context, const struct dim *a, const struct dim *b) {
    return combine(context, a, 1, b, -1);
}

const struct dim *dim_offset(struct context *context, const struct dim *a, int64_t b) {
    return b == 0 ? a : combine(context, a, 1, &(struct dim){.constant = b}, 1);
}

const struct dim *dim_scale(struct context *context, const struct dim *a, int64_t b) {
    return b == 1 ? a : combine(context, a, b, a, 0);
}

const struct dim *dim_mul(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_equals(a, 1) || dim_equals(b, 1))
        return dim_equals(a, 1) ? b : a;
    struct draft draft;
    draft_start(&draft);
    for (int i = 0; i <= a->term_count; i++)
        for (int j = 0; j <= b->term_count; j++)
            draft_add_product(&draft, term_at(a, i), term_at(b, j));
    if (draft.too_complex && context->derives_sizes)
        return dim_mul(context, bracketed(context, a), bracketed(context, b));
    return draft_finish(context, &draft);
}

const struct dim *dim_product(struct context *context, const struct dim *const *dims, int count) {
    const struct dim *product = dim_constant(context, 1);
    for (int i = 0; i < count; i++)
        product = dim_mul(context, product, dims[i]);
    return product;
}

static bool divide_term(struct term a, struct term b, struct draft_term *quotient) {
    if (a.coefficient == INT64_MIN || a.coefficient % b.coefficient != 0)
        return false;
    *quotient = (struct draft_term){.coefficient = a.coefficient / b.coefficient};
    int matched = 0;
    for (int i = 0; i < a.degree; i++) {
        if (matched < b.degree && a.factors[i] == b.factors[matched])
            matched++;
        else
            quotient->factors[quotient->degree++] = a.factors[i];
    }
    return matched == b.degree;
}

const struct dim *dim_exact_div(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_equals(b, 0))
        return NULL;
    // Long division. Terms are in graded order, so each step lowers the leading one.
    const struct dim *quotient = dim_constant(context, 0);
    for (int step = 0; !dim_equals(a, 0); step++) {
        struct draft_term next;
        if (step > DRAFT_MAX_TERMS || !divide_term(term_at(a, 0), term_at(b, 0), &next))
            return NULL;
        struct draft draft;
        draft_start(&draft);
        draft_add_term(&draft, &next);
        const struct dim *part = draft_finish(context, &draft);
        quotient = dim_add(context, quotient, part);
        a = dim_sub(context, a, dim_mul(context, part, b));
    }
    return quotient;
}

static bool is_small_divisor(const struct dim *dim) {
    return dim_is_constant(dim) && dim->constant > 0 && dim->constant <= INT16_MAX;
}

const struct dim *dim_floor_div(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return dim_constant(context, dim_divide(a->constant, b->constant));
    if (dim_equals(b, 0))
        return b;
    const struct dim *exact = dim_exact_div(context, a, b);
    if (exact)
        return exact;
    if (!dim_is_constant(b) || b->constant < 0)
        return quotient_atom(context, a, b);

    // Whole multiples of a constant divisor come out of the quotient.
    struct draft whole;
    draft_start(&whole);
    whole.constant = dim_divide(a->constant, b->constant);
    for (int i = 0; i < a->term_count; i++) {
        struct draft_term part;
        if (divide_term(a->terms[i], term_at(b, 0), &part))
            draft_add_term(&whole, &part);
    }
    const struct dim *outside = draft_finish(context, &whole);
    const struct dim *rest = combine(context, a, 1, outside, -b->constant);
    if (dim_is_constant(rest))
        return outside;

    // (x // c + r) // b is (x + c * r) // (c * b), so halving again and again stays one atom.
    const struct atom *inner = dim_as_atom(dim_offset(context, rest, -rest->constant));
    if (inner && inner->kind == ATOM_QUOTIENT && is_small_divisor(inner->right) &&
        is_small_divisor(b)) {
        const struct dim *x =
            dim_offset(context, inner->left, inner->right->constant * rest->constant);
        return dim_add(context, outside,
                       dim_floor_div(context, x, dim_mul(context, inner->right, b)));
    }
    return dim_add(context, outside, quotient_atom(context, rest, b));
}

const struct dim *dim_ceil_div(struct context *context, const struct dim *a, const struct dim *b) {
    const struct dim *exact = dim_exact_div(context, a, b);
    if (exact)
        return exact;
    return dim_floor_div(context, dim_offset(context, dim_add(context, a, b), -1), b);
}

const struct dim *dim_round_up(struct context *context, const struct dim *a, int64_t multiple) {
    return dim_scale(context, dim_ceil_div(context, a, dim_constant(context, multiple)), multiple);
}

static const struct dim *substitute_atom(struct context *context, const struct atom *atom,
                                         const struct dim *const *symbols) {
    if (atom->kind == ATOM_SYMBOL)
        return symbols ? symbols[atom->symbol] : dim_symbol(context, atom->symbol);
    const struct dim *left = dim_substitute(context, atom->left, symbols);
    const struct dim *right = dim_substitute(context, atom->right, symbols);
    if (atom->kind == ATOM_QUOTIENT)
        return dim_floor_div(context, left, right);
    return atom->kind == ATOM_MIN ? dim_min(context, left, right) : dim_max(context, left, right);
}

const struct dim *dim_substitute(struct context *context, const struct dim *dim,
                                 const struct dim *const *symbols) {
    const struct dim *sum = dim_constant(context, dim->constant);
    for (int i = 0; i < dim->term_count; i++) {
        const struct dim *product = dim_constant(context, dim->terms[i].coefficient);
        for (int j = 0; j < dim->terms[i].degree; j++)
            product = dim_mul(context, product,
                              substitute_atom(context, dim->terms[i].factors[j], symbols));
        sum = dim_add(context, sum, product);
    }
    return sum;
}
