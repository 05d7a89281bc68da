// A softmax's division by its sum can wait until after P V, which spares a whole sweep. The
// undivided sums may leave their type's range where the quotients would not. A block in which they
// may have is done again, dividing first by the sums that it now knows.
#include "codegen/schedule/chain/chain.h"

#include <math.h>

enum {
    LARGE_FACTOR = 1 << 10
};

static bool scales_freely(enum dtype dtype) {
    return dtype == DTYPE_F64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16 || dtype == DTYPE_F16;
}

// `value` with the early factor in place of the one that the whole row shares and that is known
// last. That is multiplied into `factor`.
static const struct expr *split_row_factor(struct chain *chain, const struct expr *value,
                                           struct row_factor *factor) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *const *x = value->operands;
    if (value->kind != EXPR_APPLY)
        return value;
    // Rounding is relative within a type's range, so it is the same before as after.
    bool keeps_scale =
        value->op == OP_CAST && scales_freely(value->dtype) && scales_freely(x[0]->dtype);
    factor->is_narrow |= value->dtype == DTYPE_F16;
    if (keeps_scale)
        return expr_cast(pool, split_row_factor(chain, x[0], factor), value->dtype);
    if (value->op == OP_SELECT && (is_zero(x[1]) || is_zero(x[2]))) {
        const struct expr *keeps = is_zero(x[2]) ? x[0] : expr_unary(pool, OP_NOT, x[0]);
        const struct expr *kept = split_row_factor(chain, x[is_zero(x[2]) ? 1 : 2], factor);
        if (!expr_uses(pool->context, keeps, chain->key.variable)) {
            factor->is_kept = expr_binary(pool, OP_AND, factor->is_kept, keeps);
            return kept;
        }
        factor->is_masked = true;
        return expr_select(pool, keeps, kept, expr_real(pool, value->dtype, 0));
    }
    for (int side = 1; side >= 0 && (value->op == OP_MUL || (value->op == OP_DIV && side));
         side--) {
        const struct expr *operands[] = {x[0], x[1]};
        int sweep = earliest_sweep(pool->context, &chain->program, x[side]);
        if (sweep <= earliest_sweep(pool->context, &chain->program, x[1 - side]))
            continue;
        if (!expr_uses(pool->context, x[side], chain->key.variable)) {
            factor->value = expr_binary(pool, value->op, factor->value,
                                        expr_cast(pool, x[side], factor->value->dtype));
            return expr_binary(pool, OP_MUL, x[1 - side],
                               expr_cast(pool, factor->early, value->dtype));
        }
        if (value->op == OP_MUL) {
            operands[side] = split_row_factor(chain, x[side], factor);
            return expr_apply(pool, OP_MUL, operands);
        }
    }
    if (value->op == OP_DIV)
        return expr_binary(pool, OP_DIV, split_row_factor(chain, x[0], factor), x[1]);
    return value;
}

const struct expr *defer_row_factor(struct chain *chain, struct chain_contraction *consumer,
                                    const struct expr *value) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    if (consumer->kind != OVER_KEYS || is_at_most(chain->key_blocks, 1) ||
        !scales_freely(value->dtype))
        return value;
    if (has_key_sums(chain))
        return value; // that sweep is needed anyway
    if (chain->sums.count > 0)
        return value; // their sweeps cannot be repeated
    if (dim_is_at_most(pool->context, chain->keys.extent, consumer->free->dim))
        return value; // scaling so few terms costs no more than checking their sums
    enum dtype dtype = consumer->member->node->dtype;
    struct row_factor factor = {expr_real(pool, dtype, 1), expr_bool(pool, true),
                                .early = add_row_values(chain, "early", dtype)};
    const struct expr *rest = split_row_factor(chain, value, &factor);
    if (earliest_sweep(pool->context, &chain->program, rest) ==
        earliest_sweep(pool->context, &chain->program, value))
        return value;
    consumer->row_factor = factor;
    if (!chain->repeats)
        chain->repeats = add_scalar(builder, "repeats", DTYPE_BOOL);
    return rest;
}

void set_early_factors(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    store_list stores = {0};
    EACH_CONTRACTION(each, chain) {
        struct row_factor factor = each->row_factor;
        if (factor.value)
            PUSH(builder->context, stores,
                 assignment(factor.early, expr_select(pool, chain->repeats, factor.value,
                                                      expr_real(pool, factor.value->dtype, 1))));
    }
    add_map(builder, single_span(builder), chain->query, stores);
}

// A sum has overflowed if it is not finite. Its terms may have underflowed if its factor is large,
// which that of a softmax that subtracts its maximum never is.
void check_deferred_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    EACH_CONTRACTION(each, chain) {
        struct row_factor factor = each->row_factor;
        if (!factor.value)
            continue;
        enum dtype dtype = each->member->node->dtype;
        const struct expr *infinity = expr_real(pool, dtype, INFINITY);
        const struct expr *is_finite =
            expr_binary(pool, OP_LT, expr_unary(pool, OP_ABS, query_sum(chain, each)), infinity);
        add_store(builder, chain->query, whole_span(builder, each->free),
                  combination(chain->repeats, OP_MAX,
                              expr_binary(pool, OP_AND, factor.is_kept,
                                          expr_unary(pool, OP_NOT, is_finite))));
        const struct expr *size = expr_unary(pool, OP_ABS, factor.value);
        const struct expr *limit = expr_real(pool, dtype, factor.is_narrow ? 2 : LARGE_FACTOR);
        add_store(builder, single_span(builder), chain->query,
                  combination(chain->repeats, OP_MAX,
                              expr_binary(pool, OP_AND, expr_binary(pool, OP_LT, limit, size),
                                          expr_binary(pool, OP_LT, size, infinity))));
    }
}

const struct expr *apply_row_factor(struct chain *chain, struct row_factor factor,
                                    const struct expr *sum) {
    struct expr_pool *pool = chain->builder->pool;
    if (!factor.value)
        return sum;
    // A row with no terms is 0, though its factor is likely to be infinite.
    const struct expr *is_empty =
        factor.is_masked ? expr_binary(pool, OP_EQ, sum, expr_real(pool, sum->dtype, 0))
                         : expr_binary(pool, OP_LE, index_dim(pool, chain->keys.extent),
                                       index_constant(pool, 0));
    const struct expr *scaled =
        expr_select(pool, expr_binary(pool, OP_OR, is_empty, chain->repeats), sum,
                    expr_binary(pool, OP_MUL, sum, factor.value));
    return expr_select(pool, factor.is_kept, scaled, expr_real(pool, sum->dtype, 0));
}
