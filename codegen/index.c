#include "codegen/index.h"

// Any s64 expression, seen as a sum.
struct sum {
    const struct dim *constant;
    int count;
    const struct expr *const *terms;
    const struct dim *const *coefficients; // NULL for one term that stands alone
};

static struct sum sum_of(struct context *context, const struct expr *const *index) {
    const struct expr *expr = *index;
    if (expr->kind == EXPR_SUM)
        return (struct sum){expr->dim, expr->operand_count, expr->operands, expr->coefficients};
    return (struct sum){dim_constant(context, 0), 1, index, NULL};
}

static const struct dim *coefficient_of(struct context *context, struct sum sum, int i) {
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

// An upper bound on the bits of any number in `dim`. A graph may compute with integers of any size,
// and those must wrap rather than overflow a dim.
static int bits_of(const struct dim *dim) {
    uint64_t all = (uint64_t)(dim->constant < 0 ? ~dim->constant : dim->constant);
    int degree = 0;
    for (int i = 0; i < dim->term_count; i++) {
        int64_t coefficient = dim->terms[i].coefficient;
        all |= (uint64_t)(coefficient < 0 ? ~coefficient : coefficient);
        degree = dim->terms[i].degree > degree ? dim->terms[i].degree : degree;
    }
    return 64 - __builtin_clzll(all | 1) + 4 * degree;
}

enum {
    SAFE_BITS = 58
};

static int index_bits(const struct expr *index) {
    int most = index->kind == EXPR_SUM ? bits_of(index->dim) : 1;
    for (int i = 0; index->kind == EXPR_SUM && i < index->operand_count; i++) {
        int bits = bits_of(index->coefficients[i]);
        most = bits > most ? bits : most;
    }
    return most;
}

// Each reshape of a remainder multiplies its coefficients, though its value stays below `elements`.
// Once they outgrow that, the sum is hidden in an op that arithmetic does not look through.
static const struct expr *contain_growth(struct expr_pool *pool, const struct expr *flat,
                                         const struct dim *elements) {
    bool divides = false;
    for (int i = 0; flat->kind == EXPR_SUM && i < flat->operand_count; i++)
        divides |= flat->operands[i]->kind == EXPR_QUOTIENT;
    if (!divides || index_bits(flat) <= bits_of(elements) + 1)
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

static const struct dim *add_bound(struct context *context, const struct dim *total,
                                   const struct dim *bound, const struct dim *coefficient) {
    if (!total || !bound || bits_of(total) > SAFE_BITS ||
        bits_of(bound) + bits_of(coefficient) > SAFE_BITS)
        return NULL;
    return dim_add(context, total, dim_mul(context, bound, coefficient));
}

static struct range add_range(struct context *context, struct range total, struct range part,
                              const struct dim *coefficient) {
    bool rises = dim_is_nonnegative(coefficient);
    if (!rises && (bits_of(coefficient) > SAFE_BITS ||
                   !dim_is_nonnegative(dim_scale(context, coefficient, -1))))
        return (struct range){0};
    return (struct range){
        add_bound(context, total.low, rises ? part.low : part.high, coefficient),
        add_bound(context, total.high, rises ? part.high : part.low, coefficient)};
}

// Finds c * (x - d * (x / d)) among the terms, whose range is far tighter than that of its parts.
// Takes it out of `coefficients` and adds it to `total`.
static void take_remainder(struct context *context, const struct expr *sum, int quotient_at,
                           const struct dim **coefficients, struct range *total) {
    const struct expr *quotient = sum->operands[quotient_at];
    if (index_bits(sum) + index_bits(quotient->operands[0]) > SAFE_BITS)
        return;
    const struct dim *scale =
        dim_exact_div(context, dim_scale(context, coefficients[quotient_at], -1), quotient->dim);
    if (!scale || dim_equals(scale, 0))
        return;
    struct sum dividend = sum_of(context, quotient->operands);
    int *places = NEW(context, int, dividend.count);
    for (int i = 0; i < dividend.count; i++) {
        while (places[i] < sum->operand_count && sum->operands[places[i]] != dividend.terms[i])
            places[i]++;
        const struct dim *wanted = dim_mul(context, coefficient_of(context, dividend, i), scale);
        if (places[i] == sum->operand_count || coefficients[places[i]] != wanted)
            return;
    }
    const struct dim *zero = dim_constant(context, 0);
    for (int i = 0; i < dividend.count; i++)
        coefficients[places[i]] = zero;
    coefficients[quotient_at] = zero;
    const struct dim *low = dim_sub(context, zero, dividend.constant);
    const struct dim *high = dim_add(context, low, dim_offset(context, quotient->dim, -1));
    *total = add_range(context, *total, (struct range){low, high}, scale);
}

static struct range sum_range(struct context *context, const struct expr *sum) {
    const struct dim **coefficients =
        duplicate(context, sum->coefficients, (size_t)sum->operand_count * sizeof(struct dim *));
    struct range total = {sum->dim, sum->dim};
    for (int i = 0; i < sum->operand_count; i++)
        if (sum->operands[i]->kind == EXPR_QUOTIENT)
            take_remainder(context, sum, i, coefficients, &total);
    for (int i = 0; i < sum->operand_count && (total.low || total.high); i++)
        if (!dim_equals(coefficients[i], 0))
            total =
                add_range(context, total, index_range(context, sum->operands[i]), coefficients[i]);
    return total;
}

static struct range quotient_range(struct context *context, const struct expr *quotient) {
    struct range dividend = index_range(context, quotient->operands[0]), range = {0};
    if (dividend.low && dim_is_nonnegative(dividend.low))
        range.low = dim_constant(context, 0);
    if (dividend.high) {
        const struct dim *count =
            dim_exact_div(context, dim_offset(context, dividend.high, 1), quotient->dim);
        range.high = count ? dim_offset(context, count, -1)
                           : dim_floor_div(context, dividend.high, quotient->dim);
    }
    return range;
}

struct range index_range(struct context *context, const struct expr *index) {
    switch (index->kind) {
    case EXPR_VARIABLE:
        return (struct range){dim_constant(context, 0), dim_offset(context, index->dim, -1)};
    case EXPR_SUM:
        return sum_range(context, index);
    case EXPR_QUOTIENT:
        return quotient_range(context, index);
    default:
        break;
    }
    // A block's length, min(block, what is left), is at most the block.
    if (index->kind == EXPR_APPLY && index->op == OP_MIN && index_as_dim(index->operands[0]))
        return (struct range){.high = index->operands[0]->dim};
    return (struct range){0};
}

bool index_is_nonnegative(struct context *context, const struct expr *index) {
    const struct dim *low = index_range(context, index).low;
    return low && dim_is_nonnegative(low);
}

bool index_is_multiple(const struct expr *index, int64_t factor) {
    if (factor == 1)
        return true;
    if (index->kind == EXPR_APPLY && index->op == OP_MIN && index_as_dim(index->operands[0]))
        return index_is_multiple(index->operands[0], factor) &&
               index_is_multiple(index->operands[1], factor);
    if (index->kind != EXPR_SUM || !dim_is_multiple(index->dim, factor))
        return false;
    for (int i = 0; i < index->operand_count; i++)
        if (!dim_is_multiple(index->coefficients[i], factor) &&
            !index_is_multiple(index->operands[i], factor))
            return false;
    return true;
}

const struct dim *index_stride(struct context *context, const struct expr *index,
                               const struct expr *variable) {
    struct sum sum = sum_of(context, &index);
    const struct dim *stride = dim_constant(context, 0);
    for (int i = 0; i < sum.count; i++) {
        if (sum.terms[i] == variable)
            stride = coefficient_of(context, sum, i);
        else if (expr_uses(context, sum.terms[i], variable))
            return NULL;
    }
    return stride;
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
