#include "codegen/range.h"

#include "codegen/index.h"

int dim_bits(const struct dim *dim) {
    uint64_t all = (uint64_t)(dim->constant < 0 ? ~dim->constant : dim->constant);
    int degree = 0;
    for (int i = 0; i < dim->term_count; i++) {
        int64_t coefficient = dim->terms[i].coefficient;
        all |= (uint64_t)(coefficient < 0 ? ~coefficient : coefficient);
        degree = dim->terms[i].degree > degree ? dim->terms[i].degree : degree;
    }
    return 64 - __builtin_clzll(all | 1) + 4 * degree;
}

int index_bits(const struct expr *index) {
    int most = index->kind == EXPR_SUM ? dim_bits(index->dim) : 1;
    for (int i = 0; index->kind == EXPR_SUM && i < index->operand_count; i++) {
        int bits = dim_bits(index->coefficients[i]);
        most = bits > most ? bits : most;
    }
    return most;
}

static const struct dim *add_bound(struct context *context, const struct dim *total,
                                   const struct dim *bound, const struct dim *coefficient) {
    if (!total || !bound || dim_bits(total) > SAFE_BITS ||
        dim_bits(bound) + dim_bits(coefficient) > SAFE_BITS)
        return NULL;
    return dim_add(context, total, dim_mul(context, bound, coefficient));
}

static struct range add_range(struct context *context, struct range total, struct range part,
                              const struct dim *coefficient) {
    bool rises = dim_is_nonnegative(coefficient);
    if (!rises && (dim_bits(coefficient) > SAFE_BITS ||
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

bool index_is_nibble(const struct expr *index) {
    if (index->kind != EXPR_APPLY || index->op != OP_CAST)
        return false;
    const struct expr *code = index->operands[0];
    bool masks =
        code->kind == EXPR_APPLY && code->op == OP_AND && dtype_table[code->dtype].bits <= 32;
    for (int i = 0; masks && i < 2; i++)
        if (code->operands[i]->kind == EXPR_LITERAL && code->operands[i]->value.integer == 15)
            return true;
    return code->dtype == DTYPE_U4;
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
