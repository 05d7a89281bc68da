// Interval arithmetic on a mask, over a block of queries and a range of keys. A bound is an
// expression, or NULL if none is known. Those of integers are s64, and a bool's are whether it must
// be true and whether it may be.
#include "codegen/schedule/chain/chain.h"

#include <math.h>

enum side {
    LOW,
    HIGH
};

enum {
    LARGEST_FACTOR = 1 << 24
};

struct walk {
    struct chain *chain;
    struct expr_pool *pool;
    int level;
    struct table bounds;
    const struct expr *is_exact; // no integer wraps round, or the bounds mean nothing
};

static const struct expr *bound(struct walk *walk, const struct expr *value, enum side side);

static enum side opposite(enum side side) {
    return side == LOW ? HIGH : LOW;
}

static enum op toward(enum side side) {
    return side == LOW ? OP_MIN : OP_MAX;
}

static bool by_query(const struct walk *walk, const struct expr *value) {
    return expr_uses(walk->pool->context, value, walk->chain->query.variable);
}

static bool by_key(const struct walk *walk, const struct expr *value) {
    return expr_uses(walk->pool->context, value, walk->chain->key.variable);
}

static const struct expr *binary(const struct walk *walk, enum op op, const struct expr *a,
                                 const struct expr *b) {
    return a && b ? expr_binary(walk->pool, op, a, b) : NULL;
}

static const struct expr *cast(const struct walk *walk, const struct expr *x, enum dtype dtype) {
    return x ? expr_cast(walk->pool, x, dtype) : NULL;
}

static const struct expr *negation(const struct walk *walk, const struct expr *x) {
    return x ? expr_unary(walk->pool, x->dtype == DTYPE_BOOL ? OP_NOT : OP_NEG, x) : NULL;
}

static enum dtype bound_type(const struct expr *value) {
    return dtype_is(value->dtype, FAMILY_INTEGER) ? DTYPE_S64 : value->dtype;
}

// ---- Values that are looked at ------------------------------------------------------------------

// In a type that can be reduced.
static const struct expr *widened(const struct walk *walk, const struct expr *value) {
    bool is_narrow = dtype_is(value->dtype, FAMILY_FLOAT) && value->dtype != DTYPE_F64;
    return cast(walk, value, is_narrow ? DTYPE_F32 : bound_type(value));
}

static const struct expr *over_queries(struct walk *walk, const struct expr *value,
                                       enum side side) {
    struct mask *mask = &walk->chain->mask;
    const struct expr *wide = widened(walk, value);
    mask->is_loose = true;
    int i = 0;
    while (i < mask->query_bounds.count && (mask->query_bounds.items[i].value != wide ||
                                            mask->query_bounds.items[i].combine != toward(side)))
        i++;
    if (i == mask->query_bounds.count)
        PUSH(walk->pool->context, mask->query_bounds,
             combination(add_scalar(walk->chain->builder, "bound", wide->dtype), toward(side),
                         wide));
    const struct store *store = &mask->query_bounds.items[i];
    return cast(walk, expr_load(walk->pool, wide->dtype, store->buffer, store->index, NULL),
                bound_type(value));
}

static const struct expr *over_tile(struct walk *walk, const struct expr *value, enum side side) {
    walk->chain->mask.is_loose |= value->dtype != DTYPE_BOOL;
    return cast(walk, summary_of(walk->chain, widened(walk, value), toward(side), walk->level),
                bound_type(value));
}

// Whether it loads anything that varies with the key; or, with `each_score`, from a tensor that is
// as large as the scores, which a table of diagonals is not.
static bool loads_by_key(const struct walk *walk, const struct expr *value, bool each_score) {
    struct context *context = walk->pool->context;
    expr_list parts = exprs_below(context, &value, 1);
    for (int i = 0; i < parts.count; i++) {
        if (parts.items[i]->kind != EXPR_LOAD || !by_key(walk, parts.items[i]))
            continue;
        const struct expr *index = parts.items[i]->operands[0];
        const struct dim *stride = index_stride(context, index, walk->chain->key.variable);
        const struct dim *down = index_coefficient(context, index, walk->chain->query.variable);
        if (!each_score || (stride && !dim_equals(stride, 0) && by_query(walk, index) &&
                            !dim_equals(dim_add(context, stride, down), 0)))
            return true;
    }
    return false;
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static bool require_within(struct walk *walk, const struct expr *low, const struct expr *high,
                           enum dtype dtype) {
    if (!low || !high)
        return false;
    const struct expr *least =
        cast(walk, identity_of(walk->chain->builder, OP_MAX, dtype), DTYPE_S64);
    const struct expr *most =
        cast(walk, identity_of(walk->chain->builder, OP_MIN, dtype), DTYPE_S64);
    walk->is_exact = binary(
        walk, OP_AND, walk->is_exact,
        binary(walk, OP_AND, binary(walk, OP_LE, least, low), binary(walk, OP_LE, high, most)));
    return true;
}

// An s64 that is made from data must be small enough for its bounds' arithmetic not to overflow.
static const struct expr *operand_bound(struct walk *walk, const struct expr *value,
                                        enum side side) {
    if (value->dtype == DTYPE_S64) {
        struct range range = index_range(walk->pool->context, value);
        if (!(range.low && range.high && index_bits(value) <= SAFE_BITS) &&
            !require_within(walk, bound(walk, value, LOW), bound(walk, value, HIGH), DTYPE_S32))
            return NULL;
    }
    return bound(walk, value, side);
}

static const struct expr *scaled_bound(struct walk *walk, const struct expr *value,
                                       const struct expr *factor, enum side side) {
    union scalar constant;
    if (!expr_constant(factor, &constant))
        return NULL;
    double size = dtype_is(factor->dtype, FAMILY_FLOAT) ? constant.real : (double)constant.integer;
    if (size == 0 || !(fabs(size) <= LARGEST_FACTOR))
        return NULL;
    return binary(walk, OP_MUL, operand_bound(walk, value, size < 0 ? opposite(side) : side),
                  cast(walk, factor, bound_type(factor)));
}

// Terms that vary along the same axis are bounded together, since those of a remainder cancel.
static const struct expr *sum_bound(struct walk *walk, const struct expr *sum, enum side side) {
    struct expr_pool *pool = walk->pool;
    const struct expr *zero = index_constant(pool, 0), *total = index_dim(pool, sum->dim);
    const struct expr *groups[] = {zero, zero}; // by the key alone, and by the query alone
    for (int i = 0; i < sum->operand_count; i++) {
        const struct expr *term = sum->operands[i];
        bool along_queries = by_query(walk, term);
        if (along_queries != by_key(walk, term))
            groups[along_queries] =
                index_step(pool, groups[along_queries], term, sum->coefficients[i]);
        else
            total = binary(walk, OP_ADD, total,
                           scaled_bound(walk, term, index_dim(pool, sum->coefficients[i]), side));
    }
    for (int i = 0; i < COUNT_OF(groups); i++) {
        struct sum group = sum_of(pool->context, &groups[i]);
        const struct expr *own = zero;
        if (group.count == 1)
            own = scaled_bound(walk, group.terms[0],
                               index_dim(pool, coefficient_of(pool->context, group, 0)), side);
        else if (group.count > 1)
            own = groups[i] == sum ? NULL : operand_bound(walk, groups[i], side);
        total = binary(walk, OP_ADD, total, own);
    }
    return total;
}

static const struct expr *abs_bound(struct walk *walk, const struct expr *x, enum side side) {
    const struct expr *farthest = binary(walk, OP_MAX, operand_bound(walk, x, side),
                                         negation(walk, operand_bound(walk, x, opposite(side))));
    return binary(walk, OP_MAX, farthest, expr_real(walk->pool, bound_type(x), 0));
}

static bool is_positive_divisor(const struct expr *divisor) {
    union scalar constant;
    if (index_as_dim(divisor))
        return dim_is_nonnegative(divisor->dim);
    return expr_constant(divisor, &constant) &&
           (dtype_is(divisor->dtype, FAMILY_FLOAT) ? constant.real > 0 : constant.integer > 0);
}

// As if integers had no limits.
static const struct expr *arithmetic_bound(struct walk *walk, const struct expr *value,
                                           enum side side) {
    const struct expr *const *x = value->operands;
    switch (value->op) {
    case OP_CAST:
        if (dtype_is(x[0]->dtype, FAMILY_FLOAT) && !dtype_is(value->dtype, FAMILY_FLOAT))
            return NULL;
        return cast(walk, bound(walk, x[0], side), bound_type(value));
    case OP_NEG:
        return negation(walk, operand_bound(walk, x[0], opposite(side)));
    case OP_ABS:
        return abs_bound(walk, x[0], side);
    case OP_ADD:
    case OP_SUB:
        return binary(walk, value->op, operand_bound(walk, x[0], side),
                      operand_bound(walk, x[1], value->op == OP_ADD ? side : opposite(side)));
    case OP_MUL: {
        const struct expr *scaled = scaled_bound(walk, x[0], x[1], side);
        return scaled ? scaled : scaled_bound(walk, x[1], x[0], side);
    }
    case OP_DIV:
        if (!is_positive_divisor(x[1]))
            return NULL;
        return binary(walk, OP_DIV, bound(walk, x[0], side), bound(walk, x[1], side));
    case OP_MIN:
    case OP_MAX:
        return binary(walk, value->op, bound(walk, x[0], side), bound(walk, x[1], side));
    default:
        return NULL;
    }
}

// ---- Logic --------------------------------------------------------------------------------------

static const struct expr *is_surely_less(struct walk *walk, const struct expr *a,
                                         const struct expr *b, bool or_equal) {
    bool is_float = dtype_is(a->dtype, FAMILY_FLOAT); // whose infinite bounds may hide a NaN
    const struct expr *is_less = binary(walk, or_equal && !is_float ? OP_LE : OP_LT,
                                        bound(walk, a, HIGH), bound(walk, b, LOW));
    walk->chain->mask.is_loose |= !is_less || is_float;
    return is_less ? is_less : expr_bool(walk->pool, false);
}

static const struct expr *equality_bound(struct walk *walk, const struct expr *const *x,
                                         enum side side) {
    const struct expr *below = is_surely_less(walk, x[0], x[1], side == LOW);
    const struct expr *above = is_surely_less(walk, x[1], x[0], side == LOW);
    return side == LOW ? binary(walk, OP_AND, below, above)
                       : negation(walk, binary(walk, OP_OR, below, above));
}

static const struct expr *logic_bound(struct walk *walk, const struct expr *value, enum side side) {
    const struct expr *const *x = value->operands;
    if (op_has(value->op, TRAIT_PREDICATE) && x[0]->dtype == DTYPE_BOOL)
        return NULL;
    switch (value->op) {
    case OP_NOT:
        return negation(walk, bound(walk, x[0], opposite(side)));
    case OP_AND:
    case OP_OR:
        return binary(walk, value->op, bound(walk, x[0], side), bound(walk, x[1], side));
    case OP_LT:
    case OP_LE:
        return side == LOW ? is_surely_less(walk, x[0], x[1], value->op == OP_LE)
                           : negation(walk, is_surely_less(walk, x[1], x[0], value->op == OP_LT));
    case OP_EQ:
        return equality_bound(walk, x, side);
    case OP_NE:
        return negation(walk, equality_bound(walk, x, opposite(side)));
    default:
        return NULL;
    }
}

static const struct expr *select_bound(struct walk *walk, const struct expr *const *x,
                                       enum side side) {
    const struct expr *a = bound(walk, x[1], side), *b = bound(walk, x[2], side);
    if (!a || !b)
        return NULL;
    const struct expr *either = binary(walk, toward(side), a, b);
    return expr_select(walk->pool, bound(walk, x[0], LOW), a,
                       expr_select(walk->pool, bound(walk, x[0], HIGH), either, b));
}

static const struct expr *applied_bound(struct walk *walk, const struct expr *value,
                                        enum side side) {
    if (value->op == OP_SELECT)
        return select_bound(walk, value->operands, side);
    if (value->dtype == DTYPE_BOOL)
        return logic_bound(walk, value, side);
    bool may_wrap = dtype_is(value->dtype, FAMILY_INTEGER) && value->dtype != DTYPE_S64;
    if (may_wrap && !require_within(walk, arithmetic_bound(walk, value, LOW),
                                    arithmetic_bound(walk, value, HIGH), value->dtype))
        return NULL;
    return arithmetic_bound(walk, value, side);
}

// ---- Any value ----------------------------------------------------------------------------------

static const struct expr *variable_bound(struct walk *walk, const struct expr *variable,
                                         enum side side) {
    struct chain *chain = walk->chain;
    const struct key_level *level = &chain->mask.levels[walk->level];
    struct span span =
        variable == chain->query.variable
            ? chain->query
            : block_span(chain->builder, variable, level->range,
                         dim_scale(walk->pool->context, chain->block_keys, level->blocks));
    const struct expr *end = index_add(walk->pool, span.begin, span.count);
    return side == LOW ? span.begin : index_add(walk->pool, end, index_constant(walk->pool, -1));
}

static const struct expr *derived_bound(struct walk *walk, const struct expr *value,
                                        enum side side) {
    switch (value->kind) {
    case EXPR_VARIABLE:
        return variable_bound(walk, value, side);
    case EXPR_SUM:
        return sum_bound(walk, value, side);
    case EXPR_QUOTIENT: {
        const struct expr *dividend = bound(walk, value->operands[0], side);
        return dividend && dim_is_nonnegative(value->dim)
                   ? index_quotient(walk->pool, dividend, value->dim)
                   : NULL;
    }
    case EXPR_APPLY:
        return applied_bound(walk, value, side);
    default:
        return NULL;
    }
}

static const struct expr *find_bound(struct walk *walk, const struct expr *value, enum side side) {
    bool along_queries = by_query(walk, value), along_keys = by_key(walk, value);
    if (value->dtype == DTYPE_U64)
        return NULL;
    if (!along_queries && !along_keys)
        return cast(walk, value, bound_type(value));
    if (!along_keys && !index_stride(walk->pool->context, value, walk->chain->query.variable))
        return over_queries(walk, value, side);
    if (!along_queries && loads_by_key(walk, value, false))
        return over_tile(walk, value, side);
    const struct expr *derived = derived_bound(walk, value, side);
    if (derived || (along_queries && along_keys))
        return derived;
    return along_keys ? over_tile(walk, value, side) : over_queries(walk, value, side);
}

static const struct expr *bound(struct walk *walk, const struct expr *value, enum side side) {
    const int key[] = {value->id, side};
    void **slot = table_slot(walk->pool->context, &walk->bounds, key, sizeof key);
    if (!*slot) {
        const struct expr *found = find_bound(walk, value, side);
        walk->chain->mask.is_loose |= !found;
        if (!found && value->dtype == DTYPE_BOOL)
            found = expr_bool(walk->pool, side == HIGH);
        *slot = duplicate(walk->pool->context, (const void *)&found, sizeof(void *));
    }
    return *(const struct expr **)*slot;
}

// A mask that reads as much as a summary would is summarised whole, which is exact.
static const struct expr *highest_of(struct walk *walk, const struct expr *mask) {
    bool is_one_block = is_at_most(walk->chain->query_blocks, 1);
    return loads_by_key(walk, mask, !is_one_block) ? over_tile(walk, mask, HIGH)
                                                   : bound(walk, mask, HIGH);
}

// Any one additive mask can close a tile.
static void bound_level(struct chain *chain, int number) {
    struct builder *builder = chain->builder;
    const struct closure *closure = &chain->mask.closure;
    struct key_level *level = &chain->mask.levels[number];
    struct walk walk = {chain, builder->pool, number, .is_exact = expr_bool(builder->pool, true)};
    const struct expr *is_open =
        closure->is_open ? highest_of(&walk, closure->is_open) : expr_bool(builder->pool, true);
    level->highest = expr_real(builder->pool, DTYPE_F64, INFINITY);
    for (int i = 0; i < closure->additive.count; i++) {
        const struct expr *mask = closure->additive.items[i], *highest = highest_of(&walk, mask);
        if (!highest)
            continue;
        const struct expr *is_closed = closes(builder, highest, mask);
        is_open = binary(&walk, OP_AND, is_open, negation(&walk, is_closed));
        level->highest =
            expr_select(builder->pool, is_closed, cast(&walk, highest, DTYPE_F64), level->highest);
    }
    level->may_be_open = binary(&walk, OP_OR, is_open, negation(&walk, walk.is_exact));
}

bool bound_mask(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct mask *mask = &chain->mask;
    mask->levels[0] = (struct key_level){chain->key_blocks, chain->key_block, 1};
    for (mask->level_count = 1; mask->level_count < MOST_LEVELS; mask->level_count++) {
        const struct key_level *below = &mask->levels[mask->level_count - 1];
        if (is_at_most(below->count, FAN_OUT))
            break;
        const struct dim *count = blocks_of(builder, below->count, fixed(builder, FAN_OUT));
        mask->levels[mask->level_count] = (struct key_level){
            count, expr_variable(builder->pool, "range", count), below->blocks * FAN_OUT};
    }
    for (int level = 0; level < mask->level_count; level++)
        bound_level(chain, level);
    return mask->closure.is_open || mask->levels[0].may_be_open->kind != EXPR_LITERAL;
}
