#include "ir/dim/draft.h"

#include <string.h>

// With DRAFT_MAX_TERMS, these bound the recursion and the work of everything that walks a graph's
// dims. A schedule adds a bounded depth to those, and its dims are walked with their sharing.
enum {
    MAX_ATOM_DEPTH = 64,
    MAX_ATOM_SIZE = 1 << 14,
};

// Keys of the context's table start with what they stand for; attributes use other tags.
enum {
    TAG_DIM = -1,
    TAG_ATOM = -2
};

static int compare_factors(const struct draft_term *a, const struct draft_term *b) {
    if (a->degree != b->degree)
        return b->degree - a->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->factors[i] != b->factors[i])
            return a->factors[i]->serial - b->factors[i]->serial;
    return 0;
}

void draft_add_term(struct draft *draft, const struct draft_term *term) {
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
    } else if (draft->count == DRAFT_MAX_TERMS) {
        draft->too_complex = true;
    } else {
        memmove(slot + 1, slot, (size_t)(draft->count++ - at) * sizeof *slot);
        *slot = *term;
    }
}

void draft_add_product(struct draft *draft, struct term a, struct term b) {
    struct draft_term product; // clearing its factors would be most of the work
    product.degree = a.degree + b.degree;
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
    draft_add_term(draft, &product);
}

void draft_add_scaled(struct draft *draft, const struct dim *dim, int64_t scale) {
    for (int i = 0; scale != 0 && i <= dim->term_count; i++)
        draft_add_product(draft, term_at(dim, i), (struct term){.coefficient = scale});
}

static const struct dim *refuse(struct context *context, bool overflows) {
    if (overflows)
        fail(context, FAILURE_INVALID, "a size overflows 64 bits");
    else
        fail(context, FAILURE_LIMIT,
             "a symbolic size is too complex; the limits are %d terms of degree %d, nested %d "
             "deep, and %d parts in all",
             DRAFT_MAX_TERMS, DIM_MAX_DEGREE, MAX_ATOM_DEPTH - 1, MAX_ATOM_SIZE);
    return dim_constant(context, 0);
}

const struct dim *draft_finish(struct context *context, const struct draft *draft) {
    if (draft->overflows || draft->too_complex)
        return refuse(context, draft->overflows);

    int64_t key[2 + DRAFT_MAX_TERMS * (2 + DIM_MAX_DEGREE)];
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
    draft_start(&draft);
    draft.constant = value;
    return draft_finish(context, &draft);
}

// Counts `dim` into the atom above it. Sharing could make a tree exponential in its text.
static void measure(struct atom *above, const struct dim *dim) {
    for (int i = 0; dim && i < dim->term_count; i++) {
        for (int j = 0; j < dim->terms[i].degree; j++) {
            const struct atom *atom = dim->terms[i].factors[j];
            above->size += atom->size;
            above->size = above->size > MAX_ATOM_SIZE ? MAX_ATOM_SIZE + 1 : above->size;
            above->depth = atom->depth < above->depth ? above->depth : atom->depth + 1;
        }
    }
}

const struct dim *dim_atom(struct context *context, struct atom shape) {
    shape.depth = shape.size = 1;
    measure(&shape, shape.left);
    measure(&shape, shape.right);
    bool is_large = shape.depth > MAX_ATOM_DEPTH || shape.size > MAX_ATOM_SIZE;
    if (is_large && !context->derives_sizes)
        return refuse(context, false);
    int64_t key[] = {TAG_ATOM, shape.kind, shape.symbol, (intptr_t)shape.left,
                     (intptr_t)shape.right};
    void **slot = table_slot(context, &context->interned, key, sizeof key);
    if (!*slot) {
        shape.serial = table_count(&context->interned);
        *slot = duplicate(context, &shape, sizeof shape);
    }
    struct draft draft;
    draft_start(&draft);
    draft_add_term(&draft, &(struct draft_term){.coefficient = 1, .degree = 1, .factors = {*slot}});
    return draft_finish(context, &draft);
}

const struct dim *dim_symbol(struct context *context, int symbol) {
    return dim_atom(context,
                    (struct atom){.kind = ATOM_SYMBOL, .symbol = symbol, .nonnegative = true});
}

const struct atom *dim_as_atom(const struct dim *dim) {
    bool lone = dim->constant == 0 && dim->term_count == 1 && dim->terms[0].coefficient == 1 &&
                dim->terms[0].degree == 1;
    return lone ? dim->terms[0].factors[0] : NULL;
}

int dim_as_symbol(const struct dim *dim) {
    const struct atom *atom = dim_as_atom(dim);
    return atom && atom->kind == ATOM_SYMBOL ? atom->symbol : -1;
}
