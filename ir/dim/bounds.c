// What is known of a dim for every binding, and the minima and maxima that this cannot settle.
#include "ir/dim/draft.h"

static const struct dim *extreme(struct context *context, enum atom_kind kind, const struct dim *a,
                                 const struct dim *b) {
    if (dim_is_at_most(context, a, b))
        return kind == ATOM_MIN ? a : b;
    if (dim_is_at_most(context, b, a))
        return kind == ATOM_MIN ? b : a;
    int signs = dim_is_nonnegative(a) + dim_is_nonnegative(b);
    bool swap = dim_is_constant(a);
    return dim_atom(context, (struct atom){.kind = kind,
                                           .left = swap ? b : a,
                                           .right = swap ? a : b,
                                           .nonnegative = signs > (kind == ATOM_MIN)});
}

const struct dim *dim_min(struct context *context, const struct dim *a, const struct dim *b) {
    return extreme(context, ATOM_MIN, a, b);
}

const struct dim *dim_max(struct context *context, const struct dim *a, const struct dim *b) {
    return extreme(context, ATOM_MAX, a, b);
}

static const struct dim *is_positive(struct context *context, const struct dim *dim) {
    return dim_max(context, dim_min(context, dim, dim_constant(context, 1)),
                   dim_constant(context, 0));
}

// With a factor of 0 or 1 for each side, signs and multiples can still be read off the result.
const struct dim *dim_select(struct context *context, const struct dim *condition,
                             const struct dim *a, const struct dim *b) {
    if (a == b)
        return a;
    const struct dim *otherwise = dim_sub(context, dim_constant(context, 1), condition);
    return dim_add(context, dim_mul(context, is_positive(context, condition), a),
                   dim_mul(context, is_positive(context, otherwise), b));
}

bool dim_is_nonnegative(const struct dim *dim) {
    for (int i = 0; i < dim->term_count; i++) {
        if (dim->terms[i].coefficient < 0)
            return false;
        for (int j = 0; j < dim->terms[i].degree; j++)
            if (!dim->terms[i].factors[j]->nonnegative)
                return false;
    }
    return dim->constant >= 0;
}

// dim_is_at_most(), taking apart only the maxima of `b`, so that each pair of parts is tried once.
static bool is_at_most_a_part(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_is_constant(a) && dim_is_constant(b))
        return a->constant <= b->constant;
    const struct atom *most = dim_as_atom(b);
    if (most && most->kind == ATOM_MAX &&
        (is_at_most_a_part(context, a, most->left) || is_at_most_a_part(context, a, most->right)))
        return true;
    struct draft gap;
    draft_start(&gap);
    draft_add_scaled(&gap, b, 1);
    draft_add_scaled(&gap, a, -1);
    return !gap.overflows && !gap.too_complex && dim_is_nonnegative(draft_finish(context, &gap));
}

bool dim_is_at_most(struct context *context, const struct dim *a, const struct dim *b) {
    const struct atom *least = dim_as_atom(a);
    if (least && least->kind == ATOM_MIN &&
        (dim_is_at_most(context, least->left, b) || dim_is_at_most(context, least->right, b)))
        return true;
    return is_at_most_a_part(context, a, b);
}

static bool atom_is_multiple(const struct atom *atom, int64_t factor) {
    return (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) &&
           dim_is_multiple(atom->left, factor) && dim_is_multiple(atom->right, factor);
}

bool dim_is_multiple(const struct dim *dim, int64_t factor) {
    for (int i = 0; i <= dim->term_count; i++) {
        struct term term = term_at(dim, i);
        bool divides = term.coefficient % factor == 0;
        for (int j = 0; j < term.degree && !divides; j++)
            divides = atom_is_multiple(term.factors[j], factor);
        if (!divides)
            return false;
    }
    return true;
}
