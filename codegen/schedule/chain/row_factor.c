// A softmax's division by its sum can wait until after P V, which spares a whole sweep.
#include "codegen/schedule/chain/chain.h"

static bool scales_freely(enum dtype dtype) {
    return dtype == DTYPE_F64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16;
}

// `value` without the factor that the whole row shares and that is known last. That is multiplied
// into `factor`.
static const struct expr *split_row_factor(struct chain *chain, const struct expr *value,
                                           struct row_factor *factor) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *const *x = value->operands;
    if (value->kind != EXPR_APPLY)
        return value;
    // Rounding to bf16 is relative, over all of f32's range, so it is the same before as after.
    bool keeps_scale =
        value->op == OP_CAST && scales_freely(value->dtype) && scales_freely(x[0]->dtype);
    if (keeps_scale)
        return expr_cast(pool, split_row_factor(chain, x[0], factor), value->dtype);
    if (value->op == OP_SELECT && is_zero(x[2])) {
        factor->is_masked = true;
        return expr_select(pool, x[0], split_row_factor(chain, x[1], factor), x[2]);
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
            return x[1 - side];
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
    struct row_factor factor = {expr_real(pool, consumer->member->node->dtype, 1)};
    const struct expr *rest = split_row_factor(chain, value, &factor);
    if (earliest_sweep(pool->context, &chain->program, rest) ==
        earliest_sweep(pool->context, &chain->program, value))
        return value;
    consumer->row_factor = factor;
    return rest;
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
    return expr_select(pool, is_empty, sum, expr_binary(pool, OP_MUL, sum, factor.value));
}
