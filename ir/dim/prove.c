// Proving that a dim is not negative, given that some others are not. It bounds each atom, and
// cancels terms against the facts, as Fourier-Motzkin elimination does.
#include "ir/dim/draft.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_FACTS = 256,
    MOST_ELIMINATIONS = 4, // one after another
    MOST_STEPS = 200,
};

struct prover {
    struct context *context;
    const struct dim *const *facts;
    int fact_count, steps;
};

// Whole numbers, which a long double holds exactly, or infinities.
struct bounds {
    long double low, high;
};

static struct bounds bounds_of(const struct prover *prover, const struct dim *dim);

static long double times(long double a, long double b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

static struct bounds product_bounds(struct bounds a, struct bounds b) {
    long double corners[] = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low),
                             times(a.high, b.high)};
    return (struct bounds){fminl(fminl(corners[0], corners[1]), fminl(corners[2], corners[3])),
                           fmaxl(fmaxl(corners[0], corners[1]), fmaxl(corners[2], corners[3]))};
}

static struct bounds bounds_by_definition(const struct prover *prover, const struct atom *atom) {
    struct bounds any = {atom->nonnegative ? 0 : -INFINITY, INFINITY};
    if (atom->kind == ATOM_SYMBOL)
        return any;
    struct bounds a = bounds_of(prover, atom->left), b = bounds_of(prover, atom->right);
    if (atom->kind == ATOM_MIN)
        return (struct bounds){fminl(a.low, b.low), fminl(a.high, b.high)};
    if (atom->kind == ATOM_MAX)
        return (struct bounds){fmaxl(a.low, b.low), fmaxl(a.high, b.high)};
    if (a.low < 0 || b.low < 1)
        return any;
    return (struct bounds){floorl(a.low / b.high), floorl(a.high / b.low)};
}

static struct bounds atom_bounds(const struct prover *prover, const struct atom *atom) {
    struct bounds bounds = bounds_by_definition(prover, atom);
    for (int i = 0; i < prover->fact_count; i++) {
        const struct dim *fact = prover->facts[i];
        if (fact->term_count != 1 || fact->terms->degree != 1 || fact->terms->factors[0] != atom)
            continue;
        long double root = -(long double)fact->constant / fact->terms->coefficient;
        if (fact->terms->coefficient > 0)
            bounds.low = fmaxl(bounds.low, ceill(root));
        else
            bounds.high = fminl(bounds.high, floorl(root));
    }
    return bounds;
}

static struct bounds bounds_of(const struct prover *prover, const struct dim *dim) {
    struct bounds sum = {dim->constant, dim->constant};
    for (int i = 0; i < dim->term_count; i++) {
        const struct term *term = &dim->terms[i];
        struct bounds product = {term->coefficient, term->coefficient};
        for (int j = 0; j < term->degree; j++)
            product = product_bounds(product, atom_bounds(prover, term->factors[j]));
        sum = (struct bounds){sum.low + product.low, sum.high + product.high};
    }
    return sum;
}

// x * a + y * b + z, or NULL if that is too large to be a dim.
static const struct dim *combination(struct context *context, int64_t x, const struct dim *a,
                                     int64_t y, const struct dim *b, int64_t z) {
    struct draft sum;
    draft_start(&sum);
    sum.constant = z;
    draft_add_scaled(&sum, a, x);
    draft_add_scaled(&sum, b, y);
    return sum.overflows || sum.too_complex ? NULL : draft_finish(context, &sum);
}

static int64_t coefficient_in(const struct dim *dim, const struct term *like) {
    for (int i = 0; i < dim->term_count; i++)
        if (dim->terms[i].degree == like->degree &&
            memcmp((const void *)dim->terms[i].factors, (const void *)like->factors,
                   (size_t)like->degree * sizeof(struct atom *)) == 0)
            return dim->terms[i].coefficient;
    return 0;
}

static bool prove(struct prover *prover, const struct dim *goal, int depth);

// If a * goal - b * fact is above -a, so is a * goal, and the goal is a whole number above -1.
static bool prove_by(struct prover *prover, const struct dim *goal, const struct term *term,
                     const struct dim *fact, int depth) {
    int64_t a = fact ? coefficient_in(fact, term) : 0, b = term->coefficient;
    if (a == 0 || (a > 0) != (b > 0) || a == INT64_MIN || b == INT64_MIN || prover->steps-- <= 0)
        return false;
    const struct dim *rest =
        combination(prover->context, llabs(a), goal, -llabs(b), fact, llabs(a) - 1);
    return rest && prove(prover, rest, depth + 1);
}

// A quotient is within one of its dividend over its divisor.
static bool prove_by_dividend(struct prover *prover, const struct dim *goal,
                              const struct term *term, int depth) {
    const struct atom *atom = term->factors[0];
    if (!dim_is_constant(atom->right) || atom->right->constant < 1)
        return false;
    const struct dim itself = {0, 1, &(struct term){1, 1, term->factors}};
    int64_t divisor = atom->right->constant;
    const struct dim *fact =
        term->coefficient > 0
            ? combination(prover->context, divisor, &itself, -1, atom->left, divisor - 1)
            : combination(prover->context, -divisor, &itself, 1, atom->left, 0);
    return prove_by(prover, goal, term, fact, depth);
}

// A minimum or maximum is one of its sides. Either will do if the other could only raise the goal.
static bool prove_by_sides(struct prover *prover, const struct dim *goal, const struct term *term,
                           int depth) {
    const struct atom *atom = term->factors[0];
    const struct dim *rest =
        combination(prover->context, 1, goal, -1, &(struct dim){0, 1, term}, 0);
    bool either_serves = (atom->kind == ATOM_MAX) == (term->coefficient > 0);
    for (int i = 0; i < 2; i++) {
        if (!rest || prover->steps-- <= 0)
            return false;
        const struct dim *with_side = combination(prover->context, 1, rest, term->coefficient,
                                                  i ? atom->right : atom->left, 0);
        if ((with_side && prove(prover, with_side, depth + 1)) == either_serves)
            return either_serves;
    }
    return !either_serves;
}

static bool prove(struct prover *prover, const struct dim *goal, int depth) {
    if (bounds_of(prover, goal).low >= 0)
        return true;
    for (int i = 0; i < goal->term_count && depth < MOST_ELIMINATIONS; i++) {
        const struct term *term = &goal->terms[i];
        for (int j = 0; j < prover->fact_count; j++)
            if (prove_by(prover, goal, term, prover->facts[j], depth))
                return true;
        enum atom_kind kind = term->factors[0]->kind;
        if (term->degree == 1 && kind != ATOM_SYMBOL &&
            (kind == ATOM_QUOTIENT ? prove_by_dividend : prove_by_sides)(prover, goal, term, depth))
            return true;
    }
    return false;
}

bool dim_proves_at_most(struct context *context, const struct dim *const *facts, int fact_count,
                        const struct dim *a, const struct dim *b) {
    if (dim_is_at_most(context, a, b))
        return true;
    struct prover prover = {context, facts, fact_count < MOST_FACTS ? fact_count : MOST_FACTS,
                            MOST_STEPS};
    const struct dim *gap = combination(context, 1, b, -1, a, 0);
    return gap && prove(&prover, gap, 0);
}
