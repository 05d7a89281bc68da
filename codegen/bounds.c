#include "codegen/bounds.h"

#include <math.h>

// Doubles count exactly up to here.
#define MAX_BOUND 0x1p52
// Larger atoms are not looked into, since they may share parts.
enum {
    MAX_ATOM_SIZE = 6
};

struct bounds bounds_unknown(void) {
    return (struct bounds){-INFINITY, INFINITY, 1};
}

static bool is_too_large(double bound) {
    return isfinite(bound) && fabs(bound) > MAX_BOUND;
}

static struct bounds make_bounds(double low, double high, int64_t alignment) {
    alignment = smaller(alignment, MAX_ALIGNMENT);
    if (is_too_large(low) || is_too_large(high))
        return (struct bounds){-INFINITY, INFINITY, alignment};
    return (struct bounds){low + 0.0, high + 0.0, alignment}; // never -0
}

static struct bounds bounds_of_constant(int64_t value) {
    uint64_t bits = (uint64_t)value | MAX_ALIGNMENT;
    return make_bounds((double)value, (double)value, (int64_t)(bits & -bits));
}

struct bounds bounds_add(struct bounds a, struct bounds b) {
    return make_bounds(a.low + b.low, a.high + b.high, smaller(a.alignment, b.alignment));
}

static double times(double a, double b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

struct bounds bounds_mul(struct bounds a, struct bounds b) {
    double p = times(a.low, b.low), q = times(a.low, b.high);
    double r = times(a.high, b.low), s = times(a.high, b.high);
    return make_bounds(fmin(fmin(p, q), fmin(r, s)), fmax(fmax(p, q), fmax(r, s)),
                       a.alignment * b.alignment);
}

struct bounds bounds_quotient(struct bounds a, struct bounds b) {
    if (b.low < 0)
        return bounds_unknown();
    if (b.low == b.high && b.low > 0)
        return make_bounds(floor(a.low / b.low), floor(a.high / b.low), 1);
    return make_bounds(fmin(a.low, 0), fmax(floor(a.high / fmax(b.low, 1)), 0), 1);
}

struct bounds bounds_min(struct bounds a, struct bounds b) {
    return make_bounds(fmin(a.low, b.low), fmin(a.high, b.high), smaller(a.alignment, b.alignment));
}

struct bounds bounds_max(struct bounds a, struct bounds b) {
    return make_bounds(fmax(a.low, b.low), fmax(a.high, b.high), smaller(a.alignment, b.alignment));
}

struct bounds bounds_either(struct bounds a, struct bounds b) {
    return make_bounds(fmin(a.low, b.low), fmax(a.high, b.high), smaller(a.alignment, b.alignment));
}

static struct bounds bounds_of_atom(const struct atom *atom) {
    struct bounds bounds = bounds_unknown();
    if (atom->kind != ATOM_SYMBOL && atom->size <= MAX_ATOM_SIZE) {
        struct bounds left = bounds_of_dim(atom->left), right = bounds_of_dim(atom->right);
        bounds = atom->kind == ATOM_QUOTIENT ? bounds_quotient(left, right)
                 : atom->kind == ATOM_MIN    ? bounds_min(left, right)
                                             : bounds_max(left, right);
    }
    if (atom->nonnegative)
        bounds.low = fmax(bounds.low, 0);
    return bounds;
}

struct bounds bounds_of_dim(const struct dim *dim) {
    struct bounds sum = bounds_of_constant(dim->constant);
    for (int i = 0; i < dim->term_count; i++) {
        const struct term *term = &dim->terms[i];
        struct bounds product = bounds_of_constant(term->coefficient);
        for (int j = 0; j < term->degree; j++)
            product = bounds_mul(product, bounds_of_atom(term->factors[j]));
        sum = bounds_add(sum, product);
    }
    return sum;
}

static bool same_term(const struct term *a, const struct term *b) {
    if (a->coefficient != b->coefficient || a->degree != b->degree)
        return false;
    for (int i = 0; i < a->degree; i++)
        if (a->factors[i] != b->factors[i])
            return false;
    return true;
}

bool dim_distance(const struct dim *a, const struct dim *b, int64_t *distance) {
    if (a->term_count != b->term_count)
        return false;
    for (int i = 0; i < a->term_count; i++)
        if (!same_term(&a->terms[i], &b->terms[i]))
            return false;
    return !__builtin_sub_overflow(a->constant, b->constant, distance);
}
