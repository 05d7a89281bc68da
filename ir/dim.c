#include "ir/dim.h"

#include <string.h>

// These bound the recursion and the work of everything that walks a dim.
enum {
    MAX_TERMS = 128,
    MAX_ATOM_DEPTH = 64,
    MAX_ATOM_SIZE = 1 << 14,
};

// Keys of the context's table start with what they stand for; attributes use other tags.
enum {
    TAG_DIM = -1,
    TAG_ATOM = -2
};

struct draft_term {
    int64_t coefficient;
    int degree;
    const struct atom *factors[DIM_MAX_DEGREE];
};

// A polynomial being summed. Its terms are sorted and distinct.
struct draft {
    int64_t constant;
    int count;
    bool overflows, too_complex;
    struct draft_term terms[MAX_TERMS];
};

static void start(struct draft *draft) {
    draft->constant = 0;
    draft->count = 0;
    draft->overflows = draft->too_complex = false;
}

static int compare_factors(const struct draft_term *a, const struct draft_term *b) {
    if (a->degree != b->degree)
        return b->degree - a->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->factors[i] != b->factors[i])
            return a->factors[i]->serial - b->factors[i]->serial;
    return 0;
}

static void add_term(struct draft *draft, const struct draft_term *term) {
    if (term->degree == 0) {
        draft->overflows |=
            __builtin_add_overflow(draft->constant, term->coefficient, &draft->constant);
        return;
    }
    int at = 0;
    while (at < draft->count && compare_factors(&draft->terms[at], term) < 0)
        at++;
    struct draft_term *slot = draft->terms + at;
    if (at < draft->count && compare_factors(slot, term) == 0) {
        draft->overflows |=
            __builtin_add_overflow(slot->coefficient, term->coefficient, &slot->coefficient);
    } else if (draft->count == MAX_TERMS) {
        draft->too_complex = true;
    } else {
        memmove(slot + 1, slot, (size_t)(draft->count++ - at) * sizeof *slot);
        *slot = *term;
    }
}

// Term `i` of `dim`, where the one after the last is its constant.
static struct term term_at(const struct dim *dim, int i) {
    return i < dim->term_count ? dim->terms[i] : (struct term){.coefficient = dim->constant};
}

static void add_product(struct draft *draft, struct term a, struct term b) {
    struct draft_term product = {.degree = a.degree + b.degree};
    draft->overflows |= __builtin_mul_overflow(a.coefficient, b.coefficient, &product.coefficient);
    draft->too_complex |= product.degree > DIM_MAX_DEGREE;
    if (product.coefficient == 0 || draft->too_complex)
        return;
    for (int i = 0, j = 0; i < a.degree || j < b.degree;) {
        bool from_a =
            j >= b.degree || (i < a.degree && a.factors[i]->serial < b.factors[j]->serial);
        int at = i + j;
        product.factors[at] = from_a ? a.factors[i++] : b.factors[j++];
    }
    add_term(draft, &product);
}

static void add_scaled(struct draft *draft, const struct dim *dim, int64_t scale) {
    for (int i = 0; i <= dim->term_count; i++)
        add_product(draft, term_at(dim, i), (struct term){.coefficient = scale});
}

static const struct dim *refuse(struct context *context, bool overflows) {
    if (overflows)
        fail(context, FAILURE_INVALID, "a size overflows 64 bits");
    else
        fail(context, FAILURE_LIMIT, "a symbolic size is too complex");
    return dim_constant(context, 0);
}

static const struct dim *finish(struct context *context, const struct draft *draft) {
    if (draft->overflows || draft->too_complex)
        return refuse(context, draft->overflows);

    int64_t key[2 + MAX_TERMS * (2 + DIM_MAX_DEGREE)];
    size_t length = 0;
    key[length++] = TAG_DIM;
    key[length++] = draft->constant;
    for (const struct draft_term *term = draft->terms; term < draft->terms + draft->count; term++) {
        if (term->coefficient == 0)
            continue;
        key[length++] = term->coefficient;
        key[length++] = term->degree;
        for (int i = 0; i < term->degree; i++)
            key[length++] = term->factors[i]->serial;
    }
    void **slot = table_slot(context, &context->interned, key, length * sizeof *key);
    if (*slot)
        return *slot;

    struct dim *dim = NEW(context, struct dim, 1);
    struct term *terms = NEW(context, struct term, draft->count);
    for (const struct draft_term *term = draft->terms; term < draft->terms + draft->count; term++) {
        if (term->coefficient == 0)
            continue;
        size_t bytes = (size_t)term->degree * sizeof(struct atom *);
        terms[dim->term_count++] = (struct term){term->coefficient, term->degree,
                                                 duplicate(context, term->factors, bytes)};
    }
    dim->constant = draft->constant;
    dim->terms = terms;
    return *slot = dim;
}

const struct dim *dim_constant(struct context *context, int64_t value) {
    struct draft draft;
    start(&draft);
    draft.constant = value;
    return finish(context, &draft);
}

// Counts `dim` into the atom above it. Sharing could make a tree exponential in its text.
static void measure(struct atom *above, const struct dim *dim) {
    for (int i = 0; dim && i < dim->term_count; i++) {
        for (int j = 0; j < dim->terms[i].degree; j++) {
            const struct atom *atom = dim->terms[i].factors[j];
            above->size += atom->size;
            above->depth = atom->depth < above->depth ? above->depth : atom->depth + 1;
        }
    }
}

static const struct dim *dim_atom(struct context *context, struct atom shape) {
    shape.depth = shape.size = 1;
    measure(&shape, shape.left);
    measure(&shape, shape.right);
    if (shape.depth > MAX_ATOM_DEPTH || shape.size > MAX_ATOM_SIZE)
        return refuse(context, false);
    int64_t key[] = {TAG_ATOM, shape.kind, shape.symbol, (intptr_t)shape.left,
                     (intptr_t)shape.right};
    void **slot = table_slot(context, &context->interned, key, sizeof key);
    if (!*slot) {
        shape.serial = table_count(&context->interned);
        *slot = duplicate(context, &shape, sizeof shape);
    }
    struct draft draft;
    start(&draft);
    add_term(&draft, &(struct draft_term){.coefficient = 1, .degree = 1, .factors = {*slot}});
    return finish(context, &draft);
}

const struct dim *dim_symbol(struct context *context, int symbol) {
    return dim_atom(context,
                    (struct atom){.kind = ATOM_SYMBOL, .symbol = symbol, .nonnegative = true});
}

static const struct atom *as_atom(const struct dim *dim) {
    bool lone = dim->constant == 0 && dim->term_count == 1 && dim->terms[0].coefficient == 1 &&
                dim->terms[0].degree == 1;
    return lone ? dim->terms[0].factors[0] : NULL;
}

int dim_as_symbol(const struct dim *dim) {
    const struct atom *atom = as_atom(dim);
    return atom && atom->kind == ATOM_SYMBOL ? atom->symbol : -1;
}

static const struct dim *combine(struct context *context, const struct dim *a, int64_t a_scale,
                                 const struct dim *b, int64_t b_scale) {
    struct draft draft;
    start(&draft);
    add_scaled(&draft, a, a_scale);
    add_scaled(&draft, b, b_scale);
    return finish(context, &draft);
}

const struct dim *dim_add(struct context *context, const struct dim *a, const struct dim *b) {
    return dim_equals(b, 0) ? a : combine(context, a, 1, b, 1);
}

const struct dim *dim_sub(struct context *context, const struct dim *a, const struct dim *b) {
    return combine(context, a, 1, b, -1);
}

const struct dim *dim_offset(struct context *context, const struct dim *a, int64_t b) {
    return combine(context, a, 1, &(struct dim){.constant = b}, 1);
}

const struct dim *dim_scale(struct context *context, const struct dim *a, int64_t b) {
    return combine(context, a, b, a, 0);
}

const struct dim *dim_mul(struct context *context, const struct dim *a, const struct dim *b) {
    if (dim_equals(a, 1) || dim_equals(b, 1))
        return dim_equals(a, 1) ? b : a;
    struct draft draft;
    start(&draft);
    for (int i = 0; i <= a->term_count; i++)
        for (int j = 0; j <= b->term_count; j++)
            add_product(&draft, term_at(a, i), term_at(b, j));
    return finish(context, &draft);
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
        if (step > MAX_TERMS || !divide_term(term_at(a, 0), term_at(b, 0), &next))
            return NULL;
        struct draft draft;
        start(&draft);
        add_term(&draft, &next);
        const struct dim *part = finish(context, &draft);
        quotient = dim_add(context, quotient, part);
        a = dim_sub(context, a, dim_mul(context, part, b));
    }
    return quotient;
}

static const struct dim *quotient_atom(struct context *context, const struct dim *a,
                                       const struct dim *b) {
    return dim_atom(context, (struct atom){
                                 .kind = ATOM_QUOTIENT,
                                 .left = a,
                                 .right = b,
                                 .nonnegative = dim_is_nonnegative(a) && dim_is_nonnegative(b),
                             });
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
    start(&whole);
    whole.constant = dim_divide(a->constant, b->constant);
    for (int i = 0; i < a->term_count; i++) {
        struct draft_term part;
        if (divide_term(a->terms[i], term_at(b, 0), &part))
            add_term(&whole, &part);
    }
    const struct dim *outside = finish(context, &whole);
    const struct dim *rest = combine(context, a, 1, outside, -b->constant);
    if (dim_is_constant(rest))
        return outside;

    // (x // c + r) // b is (x + c * r) // (c * b), so halving again and again stays one atom.
    const struct atom *inner = as_atom(dim_offset(context, rest, -rest->constant));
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
    const struct atom *most = as_atom(b);
    if (most && most->kind == ATOM_MAX &&
        (is_at_most_a_part(context, a, most->left) || is_at_most_a_part(context, a, most->right)))
        return true;
    struct draft gap;
    start(&gap);
    add_scaled(&gap, b, 1);
    add_scaled(&gap, a, -1);
    return !gap.overflows && !gap.too_complex && dim_is_nonnegative(finish(context, &gap));
}

bool dim_is_at_most(struct context *context, const struct dim *a, const struct dim *b) {
    const struct atom *least = as_atom(a);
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

static const struct dim *substitute_atom(struct context *context, const struct atom *atom,
                                         const struct dim *const *symbols) {
    if (atom->kind == ATOM_SYMBOL)
        return symbols ? symbols[atom->symbol] : dim_symbol(context, atom->symbol);
    const struct dim *left = dim_substitute(context, atom->left, symbols);
    const struct dim *right = dim_substitute(context, atom->right, symbols);
    return atom->kind == ATOM_QUOTIENT ? dim_floor_div(context, left, right)
                                       : extreme(context, atom->kind, left, right);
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
