#include "codegen/schedule/chain/masks/closed.h"

#include "codegen/substitute.h"

#include <math.h>
#include <string.h>

enum {
    MOST_CANDIDATES = 12
};

// Adding a score to a number this low leaves it as it is.
static const double absorbing = -1e30;

static const double lowest_f16 = -65504;

struct assumption {
    struct builder *builder;
    const struct expr *key, *mask;
    const struct expr *value;   // that the mask is taken to have
    const struct expr *ceiling; // which an additive one's is made of
    bool is_unsound;
    expr_list vanishing;
};

const struct expr *closes(struct builder *builder, const struct expr *highest,
                          const struct expr *mask) {
    if (mask->dtype == DTYPE_BOOL)
        return expr_unary(builder->pool, OP_NOT, highest);
    bool is_cast = mask->kind == EXPR_APPLY && mask->op == OP_CAST;
    bool is_f16 = mask->dtype == DTYPE_F16 || (is_cast && mask->operands[0]->dtype == DTYPE_F16);
    return expr_binary(builder->pool, OP_LE, highest,
                       expr_real(builder->pool, highest->dtype, is_f16 ? lowest_f16 : absorbing));
}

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

// Such a value is only an upper bound of what it stands for.
static bool is_bound(const struct assumption *assumption, const struct expr *value) {
    return assumption->ceiling &&
           expr_uses(assumption->builder->context, value, assumption->ceiling);
}

static bool absorbs(const struct assumption *assumption, const struct expr *low,
                    const struct expr *other) {
    bool is_low = low->kind == EXPR_LITERAL ? low->value.real <= absorbing
                                            : is_bound(assumption, low) && !varies(assumption, low);
    return is_low && varies(assumption, other);
}

// Whether an op on upper bounds gives one, or a bool that is right unless a whole row is closed.
static bool keeps_bound(const struct assumption *assumption, const struct expr *expr) {
    const struct expr *const *x = expr->operands;
    const struct expr *literal = x[expr->operand_count > 1 && x[0]->kind != EXPR_LITERAL];
    switch (expr->op) {
    case OP_ADD:
    case OP_MAX:
    case OP_NOT:
        return true;
    case OP_CAST:
        return dtype_is(expr->dtype, FAMILY_FLOAT);
    case OP_SUB:
        return !is_bound(assumption, x[1]);
    case OP_MUL:
    case OP_DIV:
        return literal->kind == EXPR_LITERAL && literal->value.real > 0 &&
               (expr->op == OP_MUL || literal == x[1]);
    case OP_EQ:
    case OP_NE:
        return literal->kind == EXPR_LITERAL && literal->value.real == -INFINITY;
    default:
        return false;
    }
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
        return is_zero(x[0]) || is_zero(x[1]) || absorbs(assumption, x[2], expr) ? x[2] : expr;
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
    if (original == assumption->mask)
        return assumption->value;
    if (rebuilt == original || rebuilt->kind != EXPR_APPLY || rebuilt->op != original->op)
        return rebuilt;
    const struct expr *simpler =
        dtype_is(rebuilt->dtype, FAMILY_FLOAT) ? simplify(assumption, rebuilt) : rebuilt;
    assumption->is_unsound |=
        simpler == rebuilt && is_bound(assumption, rebuilt) && !keeps_bound(assumption, rebuilt);
    return simpler;
}

// A maximum that is made from a bound is right only if its row's check shows the bound to be lower.
static bool is_checked(const struct assumption *assumption, const struct row_program *program,
                       int work) {
    const struct expr *result = program->works.items[work].result;
    for (int i = 0; i < assumption->vanishing.count; i++)
        if (result->dtype == DTYPE_BOOL ||
            expr_uses(assumption->builder->context, assumption->vanishing.items[i], result))
            return true;
    return false;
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
        bool picks =
            store->combine == OP_MAX || (store->combine == OP_MIN && value->dtype == DTYPE_BOOL);
        bool idle = is_row && !sums ? picks && !varies(assumption, value)
                                    : is_zero(value) && (sums || !store->combines);
        if (!idle || assumption->is_unsound)
            return false;
        PUSH(builder->context, closure->values, value);
    }
    for (int i = 0; i < program->works.count; i++)
        if (is_bound(assumption, closure->values.items[i]) && !is_checked(assumption, program, i))
            return false;
    closure->vanishing = assumption->vanishing;
    return true;
}

static bool same_exprs(expr_list a, expr_list b) {
    return a.count == b.count &&
           (a.count == 0 || memcmp(a.items, b.items, (size_t)a.count * sizeof(void *)) == 0);
}

// What is cheap to test before anything else is known, outermost first.
struct candidates {
    expr_list predicates, addends;
};

static struct candidates find_candidates(struct builder *builder, const struct row_program *program,
                                         const struct expr *query, const struct expr *key) {
    struct context *context = builder->context;
    expr_list roots = {0};
    struct candidates found = {0};
    for (int i = 0; i < program->works.count; i++)
        PUSH(context, roots, program->works.items[i].store.value);
    expr_list order = exprs_below(context, roots.items, roots.count);
    const bool *varies = exprs_using(builder->pool, order, key);
    const bool *by_query = exprs_using(builder->pool, order, query);
    bool *costly = NEW(context, bool, builder->pool->count);
    for (int i = 0; i < program->sources.count; i++)
        costly[program->sources.items[i].value->id] = true;
    for (int i = 0; i < order.count; i++)
        costly[order.items[i]->id] |=
            order.items[i]->kind == EXPR_APPLY && op_has(order.items[i]->op, TRAIT_COSTLY);
    spread_marks(order, costly);
    for (int i = order.count - 1; i >= 0; i--) {
        const struct expr *expr = order.items[i];
        if (expr->dtype == DTYPE_BOOL && (varies[expr->id] || by_query[expr->id]) &&
            !costly[expr->id] && found.predicates.count < MOST_CANDIDATES)
            PUSH(context, found.predicates, expr);
        bool adds = expr->kind == EXPR_APPLY && (expr->op == OP_ADD || expr->op == OP_FMA) &&
                    costly[expr->id] && dtype_is(expr->dtype, FAMILY_FLOAT);
        for (int j = expr->op == OP_FMA ? 2 : 0; adds && j < expr->operand_count; j++) {
            const struct expr *addend = expr->operands[j];
            if (varies[addend->id] && !costly[addend->id] && found.addends.count < MOST_CANDIDATES)
                PUSH(context, found.addends, addend);
        }
    }
    return found;
}

// Masks that close the program in the same way are as good as one another.
static bool joins(struct closure *found, struct assumption assumption,
                  const struct row_program *program) {
    struct closure closure = {.ceiling = assumption.ceiling};
    if (!close_works(&assumption, program, &closure))
        return false;
    if (!found->values.count)
        *found = closure;
    return same_exprs(found->values, closure.values) &&
           same_exprs(found->vanishing, closure.vanishing);
}

static struct closure find_predicate(struct builder *builder, const struct row_program *program,
                                     const struct expr *key, expr_list candidates) {
    struct expr_pool *pool = builder->pool;
    struct closure found = {0};
    for (int i = 0; i < 2 * candidates.count; i++) {
        const struct expr *predicate = candidates.items[i / 2];
        bool holds = i % 2 == 1;
        if ((found.is_open && expr_uses(builder->context, found.is_open, predicate)) ||
            !joins(&found, (struct assumption){builder, key, predicate, expr_bool(pool, holds)},
                   program))
            continue;
        const struct expr *is_open = holds ? expr_unary(pool, OP_NOT, predicate) : predicate;
        found.is_open = found.is_open ? expr_binary(pool, OP_AND, found.is_open, is_open) : is_open;
    }
    return found;
}

// Half of the ceiling leaves room for the scores that it absorbs.
static struct closure find_additive(struct builder *builder, const struct row_program *program,
                                    const struct expr *key, expr_list candidates) {
    struct expr_pool *pool = builder->pool;
    struct closure found = {0};
    const struct expr *ceiling = add_scalar(builder, "ceiling", DTYPE_F64);
    const struct expr *half = expr_binary(pool, OP_MUL, ceiling, expr_real(pool, DTYPE_F64, 0.5));
    for (int i = 0; i < candidates.count; i++) {
        const struct expr *mask = candidates.items[i];
        struct assumption assumption = {builder, key, mask, expr_cast(pool, half, mask->dtype),
                                        ceiling};
        if (joins(&found, assumption, program))
            PUSH(builder->context, found.additive, mask);
    }
    return found;
}

struct closure find_closure(struct builder *builder, const struct row_program *program,
                            const struct expr *query, const struct expr *key) {
    struct candidates candidates = find_candidates(builder, program, query, key);
    struct closure found = find_predicate(builder, program, key, candidates.predicates);
    return found.is_open || !candidates.addends.count
               ? found
               : find_additive(builder, program, key, candidates.addends);
}
