#include "codegen/index.h"

#include "codegen/range.h"

struct sum sum_of(struct context *context, const struct expr *const *index) {
    const struct expr *expr = *index;
    if (expr->kind == EXPR_SUM)
        return (struct sum){expr->dim, expr->operand_count, expr->operands, expr->coefficients};
    return (struct sum){dim_constant(context, 0), 1, index, NULL};
}

const struct dim *coefficient_of(struct context *context, struct sum sum, int i) {
    return sum.coefficients ? sum.coefficients[i] : dim_constant(context, 1);
}

const struct expr *index_dim(struct expr_pool *pool, const struct dim *dim) {
    return expr_intern(pool, (struct expr){.kind = EXPR_SUM, .dtype = DTYPE_S64, .dim = dim});
}

const struct expr *index_constant(struct expr_pool *pool, int64_t value) {
    return index_dim(pool, dim_constant(pool->context, value));
}

const struct dim *index_as_dim(const struct expr *index) {
    return index->kind == EXPR_SUM && index->operand_count == 0 ? index->dim : NULL;
}

const struct expr *index_step(struct expr_pool *pool, const struct expr *base, const struct expr *a,
                              const struct dim *stride) {
    struct context *context = pool->context;
    struct sum left = sum_of(context, &base), right = sum_of(context, &a);
    const struct expr **terms = NEW(context, const struct expr *, left.count + right.count);
    const struct dim **coefficients = NEW(context, const struct dim *, left.count + right.count);
    int count = 0;
    // Terms are in the order of their ids, so this is a merge.
    for (int i = 0, j = 0; i < left.count || j < right.count;) {
        bool from_left =
            j == right.count || (i < left.count && left.terms[i]->id <= right.terms[j]->id);
        const struct expr *term = from_left ? left.terms[i] : right.terms[j];
        const struct dim *coefficient =
            from_left ? coefficient_of(context, left, i++) : dim_constant(context, 0);
        if (j < right.count && right.terms[j] == term)
            coefficient = dim_add(context, coefficient,
                                  dim_mul(context, coefficient_of(context, right, j++), stride));
        if (!dim_equals(coefficient, 0)) {
            terms[count] = term;
            coefficients[count++] = coefficient;
        }
    }
    const struct dim *constant =
        dim_add(context, left.constant, dim_mul(context, right.constant, stride));
    if (count == 1 && dim_equals(coefficients[0], 1) && dim_equals(constant, 0))
        return terms[0];
    return expr_intern(pool, (struct expr){.kind = EXPR_SUM,
                                           .dtype = DTYPE_S64,
                                           .dim = constant,
                                           .operands = terms,
                                           .coefficients = coefficients,
                                           .operand_count = count});
}

const struct expr *index_add(struct expr_pool *pool, const struct expr *a, const struct expr *b) {
    return index_step(pool, a, b, dim_constant(pool->context, 1));
}

const struct expr *index_sub(struct expr_pool *pool, const struct expr *a, const struct expr *b) {
    return index_step(pool, a, b, dim_constant(pool->context, -1));
}

const struct expr *index_scale(struct expr_pool *pool, const struct expr *a, const struct dim *b) {
    return index_step(pool, index_constant(pool, 0), a, b);
}

static bool is_below(struct context *context, const struct expr *index, const struct dim *bound) {
    struct range range = index_range(context, index);
    return range.low && range.high && dim_is_nonnegative(range.low) &&
           dim_is_at_most(context, range.high, dim_offset(context, bound, -1));
}

// Splits `a` as whole * divisor + rest, term by term.
static const struct expr *take_multiples(struct expr_pool *pool, const struct expr *a,
                                         const struct dim *divisor, const struct expr **rest) {
    struct context *context = pool->context;
    struct sum sum = sum_of(context, &a);
    const struct dim *constant = dim_exact_div(context, sum.constant, divisor);
    const struct expr *whole = constant ? index_dim(pool, constant) : index_constant(pool, 0);
    for (int i = 0; i < sum.count; i++) {
        const struct dim *times = dim_exact_div(context, coefficient_of(context, sum, i), divisor);
        if (times)
            whole = index_step(pool, whole, sum.terms[i], times);
    }
    *rest = index_step(pool, a, whole, dim_scale(context, divisor, -1));
    return whole;
}

// a / divisor, where no term of `a` is a multiple of the divisor.
static const struct expr *divide_rest(struct expr_pool *pool, const struct expr *a,
                                      const struct dim *divisor) {
    struct context *context = pool->context;
    if (index_as_dim(a))
        return index_dim(pool, dim_floor_div(context, a->dim, divisor));
    if (is_below(context, a, divisor))
        return index_constant(pool, 0);
    if (a->kind == EXPR_QUOTIENT)
        return index_quotient(pool, a->operands[0], dim_mul(context, a->dim, divisor));

    // (x * c + y) / (c * d) is x / d when y is below c.
    for (int i = 0; a->kind == EXPR_SUM && i < a->operand_count; i++) {
        const struct dim *common = a->coefficients[i];
        bool proper = !dim_equals(common, 1) && dim_is_nonnegative(common);
        const struct dim *left = proper ? dim_exact_div(context, divisor, common) : NULL;
        const struct expr *rest = NULL;
        const struct expr *whole = left ? take_multiples(pool, a, common, &rest) : NULL;
        if (whole && is_below(context, rest, common))
            return index_quotient(pool, whole, left);
    }
    return expr_intern(pool, (struct expr){.kind = EXPR_QUOTIENT,
                                           .dtype = DTYPE_S64,
                                           .dim = divisor,
                                           .operands = &a,
                                           .operand_count = 1});
}

const struct expr *index_quotient(struct expr_pool *pool, const struct expr *a,
                                  const struct dim *divisor) {
    if (dim_equals(divisor, 0) || dim_equals(divisor, 1))
        return a;
    const struct expr *rest = NULL;
    const struct expr *whole = take_multiples(pool, a, divisor, &rest);
    return index_add(pool, whole, divide_rest(pool, rest, divisor));
}

const struct expr *index_remainder(struct expr_pool *pool, const struct expr *a,
                                   const struct dim *divisor) {
    return index_step(pool, a, index_quotient(pool, a, divisor),
                      dim_scale(pool->context, divisor, -1));
}

const struct expr *index_flatten(struct expr_pool *pool, const struct expr *const *indices,
                                 const struct dim *const *shape, int rank) {
    const struct expr *flat = index_constant(pool, 0);
    for (int i = 0; i < rank; i++)
        flat = index_step(pool, indices[i], flat, shape[i]);
    return flat;
}

// Each reshape of a remainder multiplies its coefficients, though its value stays below `elements`.
// Once they outgrow that, the sum is hidden in an op that arithmetic does not look through.
static const struct expr *contain_growth(struct expr_pool *pool, const struct expr *flat,
                                         const struct dim *elements) {
    bool divides = false;
    for (int i = 0; flat->kind == EXPR_SUM && i < flat->operand_count; i++)
        divides |= flat->operands[i]->kind == EXPR_QUOTIENT;
    if (!divides || index_bits(flat) <= dim_bits(elements) + 1)
        return flat;
    return expr_binary(pool, OP_OR, flat, index_constant(pool, 0));
}

void index_unflatten(struct expr_pool *pool, const struct expr *flat,
                     const struct dim *const *shape, int rank, const struct expr **indices) {
    if (rank > 1)
        flat = contain_growth(pool, flat, dim_product(pool->context, shape, rank));
    for (int i = rank - 1; i > 0; i--) {
        indices[i] = index_remainder(pool, flat, shape[i]);
        flat = index_quotient(pool, flat, shape[i]);
    }
    if (rank > 0)
        indices[0] = flat;
}

const struct dim *index_coefficient(struct context *context, const struct expr *index,
                                    const struct expr *term) {
    struct sum sum = sum_of(context, &index);
    for (int i = 0; i < sum.count; i++)
        if (sum.terms[i] == term)
            return coefficient_of(context, sum, i);
    return dim_constant(context, 0);
}

const struct dim *index_stride(struct context *context, const struct expr *index,
                               const struct expr *variable) {
    struct sum sum = sum_of(context, &index);
    for (int i = 0; i < sum.count; i++)
        if (sum.terms[i] != variable && expr_uses(context, sum.terms[i], variable))
            return NULL;
    return index_coefficient(context, index, variable);
}

static bool is_bounded(struct context *context, const struct expr *index) {
    struct range range = index_range(context, index);
    return range.low && range.high;
}

static const struct expr *fold_order(struct expr_pool *pool, enum op op, const struct expr *a,
                                     const struct expr *b) {
    struct context *context = pool->context;
    if (!is_bounded(context, a) || !is_bounded(context, b))
        return NULL;
    const struct expr *gap = index_sub(pool, b, a);
    if (op == OP_LT)
        gap = index_add(pool, gap, index_constant(pool, -1));
    bool holds = index_is_nonnegative(context, gap);
    if (!holds && !index_is_nonnegative(context, index_sub(pool, index_constant(pool, -1), gap)))
        return NULL;
    if (op == OP_MIN || op == OP_MAX)
        return holds == (op == OP_MIN) ? a : b;
    return expr_bool(pool, holds);
}

const struct expr *index_fold(struct expr_pool *pool, enum op op,
                              const struct expr *const *operands) {
    struct context *context = pool->context;
    const struct expr *a = operands[0], *b = operands[op_table[op].operand_count > 1];
    if (index_bits(a) > SAFE_BITS || index_bits(b) > SAFE_BITS)
        return NULL;
    bool small = index_bits(a) + index_bits(b) <= SAFE_BITS;
    switch (op) {
    case OP_NEG:
        return index_sub(pool, index_constant(pool, 0), a);
    case OP_ADD:
        return index_add(pool, a, b);
    case OP_SUB:
        return index_sub(pool, a, b);
    case OP_MUL:
        if (small && index_as_dim(b))
            return index_scale(pool, a, b->dim);
        return small && index_as_dim(a) ? index_scale(pool, b, a->dim) : NULL;
    case OP_DIV: {
        bool positive = index_as_dim(b) && dim_is_nonnegative(dim_offset(context, b->dim, -1));
        return small && positive && is_bounded(context, a) ? index_quotient(pool, a, b->dim) : NULL;
    }
    case OP_LT:
    case OP_LE:
    case OP_MIN:
    case OP_MAX:
        return fold_order(pool, op, a, b);
    default:
        return NULL;
    }
}
