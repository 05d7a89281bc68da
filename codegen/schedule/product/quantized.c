// Recognises a lowered operand as codes with their scales and zero points, however it was spelled.
#include "codegen/schedule/product/product.h"
#include "codegen/substitute.h"

#include <math.h>

enum {
    SHORTEST_PERIOD = 8,
    LARGEST_ZERO = 1024,
};

static bool applies(const struct expr *expr, enum op op) {
    return expr->kind == EXPR_APPLY && expr->op == op;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

// For how many steps `value` is sure to stay the same, from each multiple of that on. 0 for all.
static int64_t period_of(const struct product *product, const struct expr *value) {
    expr_list parts = value ? exprs_below(product->builder->context, &value, 1) : (expr_list){0};
    int64_t period = 0;
    for (int i = 0; i < parts.count; i++) {
        const struct expr *part = parts.items[i];
        bool divides = part->kind == EXPR_QUOTIENT && dim_is_constant(part->dim);
        for (int j = 0; j < part->operand_count; j++)
            if (part->operands[j] == product->step)
                period = common_divisor(period, divides ? part->dim->constant : 1);
    }
    return period;
}

static bool is_shared_by_steps(const struct product *product, const struct expr *value) {
    return period_of(product, value) % SHORTEST_PERIOD == 0;
}

static bool is_narrow(enum dtype dtype) {
    return dtype_table[dtype].bits < 32 && dtype != DTYPE_BOOL;
}

// The one load of 4-bit codes through which `value` depends on its position, or NULL.
static const struct expr *only_nibbles(const struct product *product, const struct expr *value) {
    struct expr_pool *pool = product->builder->pool;
    expr_list parts = exprs_below(pool->context, &value, 1);
    for (int i = 0; i < parts.count; i++) {
        const struct expr *codes = parts.items[i];
        if (codes->kind != EXPR_LOAD || dtype_table[codes->dtype].bits != 4)
            continue;
        const struct expr *entry =
            expr_variable(pool, "code", fixed(product->builder, TABLE_ENTRIES));
        const struct expr *rest =
            expr_substitute(pool, value, codes, expr_cast(pool, entry, codes->dtype));
        const struct expr *positions[] = {product->step, product->row, product->column};
        bool varies = false;
        for (int j = 0; j < COUNT_OF(positions); j++)
            varies |= expr_uses(pool->context, rest, positions[j]);
        return varies ? NULL : codes;
    }
    return NULL;
}

static bool is_half(enum dtype dtype) {
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

static bool casts_small_integer(const struct expr *value) {
    return applies(value, OP_CAST) && is_small_integer(value->operands[0]->dtype);
}

static const struct expr *widened_codes(const struct expr *value) {
    if (!applies(value, OP_CAST) || !is_narrow(value->operands[0]->dtype))
        return NULL;
    const struct expr *codes = value->operands[0];
    // Both 16-bit floats hold every 8-bit integer.
    return is_half(codes->dtype) && casts_small_integer(codes) ? codes->operands[0] : codes;
}

static bool is_small_whole(const struct expr *value) {
    return value->kind == EXPR_LITERAL && fabs(value->value.real) <= LARGEST_ZERO &&
           value->value.real == trunc(value->value.real);
}

// `value`, with a zero point that it subtracts in integers subtracted in f32, which is as exact.
static const struct expr *subtracting_reals(struct expr_pool *pool, const struct expr *value) {
    if (!applies(value, OP_CAST) || !applies(value->operands[0], OP_SUB))
        return value;
    const struct expr *difference = value->operands[0], *codes = difference->operands[0];
    if (difference->dtype != DTYPE_S32 && difference->dtype != DTYPE_S64)
        return value;
    const struct expr *zero = expr_cast(pool, difference->operands[1], DTYPE_F32);
    if (!casts_small_integer(codes) || !(casts_small_integer(zero) || is_small_whole(zero)))
        return value;
    return expr_binary(pool, OP_SUB, expr_cast(pool, codes, DTYPE_F32), zero);
}

// An f32 that is codes, codes less a zero point, or any function of 4-bit codes.
static struct quantized recognise_unscaled(const struct product *product,
                                           const struct expr *value) {
    value = subtracting_reals(product->builder->pool, value);
    struct quantized found = {widened_codes(value), .rounding = DTYPE_F32};
    if (found.codes && !(is_half(found.codes->dtype) && only_nibbles(product, value)))
        return found;
    if (applies(value, OP_SUB) && widened_codes(value->operands[0]) &&
        is_shared_by_steps(product, value->operands[1])) {
        found.codes = widened_codes(value->operands[0]);
        if (is_small_whole(value->operands[1]))
            found.zero = (int)value->operands[1]->value.real;
        else
            found.zeros = value->operands[1];
        return found;
    }
    found.codes = only_nibbles(product, value);
    found.table = value;
    return found;
}

static const struct expr *either(struct expr_pool *pool, const struct expr *condition,
                                 const struct expr *a, const struct expr *b) {
    if (!a)
        return NULL;
    bool widened =
        widened_codes(a) && widened_codes(b) && a->operands[0]->dtype == b->operands[0]->dtype;
    if (!widened)
        return expr_select(pool, condition, a, b);
    return expr_cast(pool, expr_select(pool, condition, a->operands[0], b->operands[0]), a->dtype);
}

static bool share_table(struct expr_pool *pool, const struct quantized *a,
                        const struct quantized *b) {
    return a->table == (b->table ? expr_substitute(pool, b->table, b->codes, a->codes) : NULL);
}

// A concat of operands in one format is in that format too.
static struct quantized recognise_choice(const struct product *product, const struct expr *select) {
    struct expr_pool *pool = product->builder->pool;
    const struct expr *condition = select->operands[0];
    struct quantized a = recognise_quantized(product, select->operands[1]);
    struct quantized b = recognise_quantized(product, select->operands[2]);
    if (!a.codes || !b.codes || a.codes->dtype != b.codes->dtype || !share_table(pool, &a, &b) ||
        !a.scales != !b.scales || !a.zeros != !b.zeros || a.zero != b.zero ||
        a.rounding != b.rounding ||
        ((a.scales || a.zeros) && !is_shared_by_steps(product, condition)))
        return (struct quantized){0};
    const struct expr *codes = expr_select(pool, condition, a.codes, b.codes);
    a.table = a.table ? expr_substitute(pool, a.table, a.codes, codes) : NULL;
    a.codes = codes;
    a.scales = either(pool, condition, a.scales, b.scales);
    a.zeros = either(pool, condition, a.zeros, b.zeros);
    return a;
}

static struct quantized recognise_real(const struct product *product, const struct expr *value) {
    for (int side = 0; applies(value, OP_MUL) && side < 2; side++) {
        if (!is_shared_by_steps(product, value->operands[1 - side]))
            continue;
        struct quantized found = recognise_unscaled(product, value->operands[side]);
        found.scales = value->operands[1 - side];
        if (found.codes)
            return found;
    }
    return recognise_unscaled(product, value);
}

// The f32 that a 16-bit float is the rounding of, or NULL.
static const struct expr *unrounded(struct expr_pool *pool, const struct expr *value) {
    if (applies(value, OP_MUL))
        return expr_binary(pool, OP_MUL, expr_cast(pool, value->operands[0], DTYPE_F32),
                           expr_cast(pool, value->operands[1], DTYPE_F32));
    return applies(value, OP_CAST) && value->operands[0]->dtype == DTYPE_F32 ? value->operands[0]
                                                                             : NULL;
}

struct quantized recognise_quantized(const struct product *product, const struct expr *value) {
    if (value->dtype == DTYPE_F32 && widened_codes(value) && is_half(widened_codes(value)->dtype))
        return recognise_quantized(product, value->operands[0]);
    struct quantized found = {0};
    const struct expr *real =
        is_half(value->dtype) ? unrounded(product->builder->pool, value) : NULL;
    if (applies(value, OP_SELECT))
        found = recognise_choice(product, value);
    if (!found.codes && value->dtype == DTYPE_F32) {
        found = recognise_real(product, value);
    } else if (real) {
        found = recognise_real(product, real);
        found.rounding = value->dtype;
    }
    if (is_narrow(value->dtype) &&
        (!found.codes || dtype_table[found.codes->dtype].bits >= dtype_table[value->dtype].bits))
        found = (struct quantized){value, .rounding = DTYPE_F32};
    if (found.zeros && !found.scales)
        found.scales = expr_real(product->builder->pool, DTYPE_F32, 1);
    found.period =
        common_divisor(period_of(product, found.scales), period_of(product, found.zeros));
    return found;
}
