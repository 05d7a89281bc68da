#include "codegen/schedule/chain/closed.h"

#include "codegen/substitute.h"

#include <string.h>

enum {
    MOST_CANDIDATES = 12
};

// Adding a score to a number this low leaves it as it is.
static const double absorbing = -1e30;

struct assumption {
    struct builder *builder;
    const struct expr *key, *predicate;
    bool holds;
    expr_list vanishing;
};

bool is_zero(const struct expr *value) {
    union scalar constant;
    return expr_constant(value, &constant) &&
           (dtype_is(value->dtype, FAMILY_FLOAT) ? constant.real == 0 : constant.integer == 0);
}

const struct expr *vanishes(struct builder *builder, const struct expr *value) {
    double underflow = value->dtype == DTYPE_F64 ? -746 : -104;
    return expr_binary(builder->pool, OP_LT, value,
                       expr_real(builder->pool, value->dtype, underflow));
}

static bool varies(const struct assumption *assumption, const struct expr *value) {
    return expr_uses(assumption->builder->context, value, assumption->key);
}

static bool absorbs(const struct assumption *assumption, const struct expr *low,
                    const struct expr *other) {
    return low->kind == EXPR_LITERAL && low->value.real <= absorbing && varies(assumption, other);
}

// What an op comes to when an operand is closed, taking the others to be finite.
static const struct expr *simplify(struct assumption *assumption, const struct expr *expr) {
    const struct expr *const *x = expr->operands;
    const struct expr *zero = expr_real(assumption->builder->pool, expr->dtype, 0);
    switch (expr->op) {
    case OP_ADD:
        if (absorbs(assumption, x[0], x[1]) || is_zero(x[1]))
            return x[0];
        return absorbs(assumption, x[1], x[0]) || is_zero(x[0]) ? x[1] : expr;
    case OP_SUB:
        return absorbs(assumption, x[0], x[1]) ? x[0] : expr;
    case OP_MUL:
        return is_zero(x[0]) || is_zero(x[1]) ? zero : expr;
    case OP_DIV:
        return is_zero(x[0]) ? zero : expr;
    case OP_FMA:
        return is_zero(x[0]) || is_zero(x[1]) ? x[2] : expr;
    case OP_SELECT:
        return is_zero(x[1]) && is_zero(x[2]) ? zero : expr;
    case OP_EXP:
        if (varies(assumption, x[0]))
            return expr;
        for (int i = 0; i < assumption->vanishing.count; i++)
            if (assumption->vanishing.items[i] == x[0])
                return zero;
        PUSH(assumption->builder->context, assumption->vanishing, x[0]);
        return zero;
    default:
        return expr;
    }
}

static const struct expr *assume(const struct expr *original, const struct expr *rebuilt,
                                 void *data) {
    struct assumption *assumption = data;
    if (original == assumption->predicate)
        return expr_bool(assumption->builder->pool, assumption->holds);
    bool applies = rebuilt != original && rebuilt->kind == EXPR_APPLY &&
                   rebuilt->op == original->op && dtype_is(rebuilt->dtype, FAMILY_FLOAT);
    return applies ? simplify(assumption, rebuilt) : rebuilt;
}

// Fills in the closure's values and vanishing rows. False if some work would remain.
static bool close_works(struct assumption *assumption, const struct row_program *program,
                        struct closure *closure) {
    struct builder *builder = assumption->builder;
    for (int i = 0; i < program->works.count; i++) {
        const struct work *work = &program->works.items[i];
        const struct store *store = &work->store;
        const struct expr *value = expr_transform(builder->pool, store->value, assume, assumption);
        bool sums = (store->combines && store->combine == OP_ADD) || !store->buffer;
        bool is_row = work->member && work->member->role == MEMBER_ROW;
        // A plain store must be of zeros, which are exact; absorbed scores are only nearly so.
        bool idle = is_row && !sums ? store->combine == OP_MAX && !varies(assumption, value)
                                    : is_zero(value) && (sums || !store->combines);
        if (!idle)
            return false;
        PUSH(builder->context, closure->values, value);
    }
    closure->vanishing = assumption->vanishing;
    return true;
}

static bool same_exprs(expr_list a, expr_list b) {
    return a.count == b.count &&
           (a.count == 0 || memcmp(a.items, b.items, (size_t)a.count * sizeof(void *)) == 0);
}

// The predicates that are cheap to test before anything else is known, outermost first.
static expr_list find_candidates(struct builder *builder, const struct row_program *program,
                                 const struct expr *key) {
    struct context *context = builder->context;
    expr_list roots = {0}, candidates = {0};
    for (int i = 0; i < program->works.count; i++)
        PUSH(context, roots, program->works.items[i].store.value);
    expr_list order = exprs_below(context, roots.items, roots.count);
    const bool *varies = exprs_using(builder->pool, order, key);
    bool *costly = NEW(context, bool, builder->pool->count);
    for (int i = 0; i < program->sources.count; i++)
        costly[program->sources.items[i].value->id] = true;
    for (int i = 0; i < order.count; i++)
        costly[order.items[i]->id] |=
            order.items[i]->kind == EXPR_APPLY && op_has(order.items[i]->op, TRAIT_COSTLY);
    spread_marks(order, costly);
    for (int i = order.count - 1; i >= 0 && candidates.count < MOST_CANDIDATES; i--) {
        const struct expr *expr = order.items[i];
        if (expr->dtype == DTYPE_BOOL && varies[expr->id] && !costly[expr->id])
            PUSH(context, candidates, expr);
    }
    return candidates;
}

struct closure find_closure(struct builder *builder, const struct row_program *program,
                            const struct expr *key) {
    struct expr_pool *pool = builder->pool;
    struct closure found = {0};
    expr_list candidates = find_candidates(builder, program, key);
    for (int i = 0; i < 2 * candidates.count; i++) {
        struct assumption assumption = {builder, key, candidates.items[i / 2], i % 2 == 1};
        struct closure closure = {0};
        if ((found.is_open && expr_uses(builder->context, found.is_open, assumption.predicate)) ||
            !close_works(&assumption, program, &closure))
            continue;
        closure.is_open = assumption.holds ? expr_unary(pool, OP_NOT, assumption.predicate)
                                           : assumption.predicate;
        if (!found.is_open)
            found = closure;
        else if (same_exprs(found.values, closure.values) &&
                 same_exprs(found.vanishing, closure.vanishing))
            found.is_open = expr_binary(pool, OP_AND, found.is_open, closure.is_open);
    }
    return found;
}
