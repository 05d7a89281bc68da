// What is known about each expression of a statement before any code is built for it.
#include "codegen/llvm/emitter.h"

#include <math.h>

enum {
    MAX_HEIGHT = 24,
    MAX_STRIDE = 1 << 24
};

bool same_buffer(const struct buffer *a, const struct buffer *b) {
    if (a->space != b->space)
        return false;
    return a->space == SPACE_ARGUMENT ? a->argument == b->argument : a->offset == b->offset;
}

static bool is_finite(struct bounds bounds) {
    return isfinite(bounds.low) && isfinite(bounds.high);
}

static struct facts *operand_facts(const struct emitter *emitter, const struct expr *expr, int i) {
    return facts_of(emitter, expr->operands[i]);
}

bool term_is_linear(const struct emitter *emitter, const struct expr *sum, int term) {
    enum spread spread = operand_facts(emitter, sum, term)->spread;
    const struct dim *coefficient = sum->coefficients[term];
    if (spread != SPREAD_LINEAR)
        return spread == SPREAD_UNIFORM;
    return dim_is_constant(coefficient) && coefficient->constant >= -MAX_STRIDE &&
           coefficient->constant <= MAX_STRIDE;
}

bool divides_sequence(const struct emitter *emitter, const struct expr *index) {
    if (index->kind != EXPR_QUOTIENT)
        return false;
    const struct facts *dividend = operand_facts(emitter, index, 0);
    return dividend->spread != SPREAD_UNIFORM && dividend->stride == 1 && dividend->is_moderate &&
           bounds_of_dim(index->dim).low >= 0;
}

static void analyse_variable(const struct emitter *emitter, const struct expr *expr,
                             struct facts *facts, int64_t alignment) {
    facts->bounds = (struct bounds){0, bounds_of_dim(expr->dim).high - 1, 1};
    facts->bounds.high = fmax(facts->bounds.high, 0);
    facts->is_moderate = true;
    facts->by_row = emitter->map && expr == emitter->map->rows.variable;
    facts->by_column = emitter->map && expr == emitter->map->columns.variable;
    if (facts->by_column && !emitter->is_scalar) {
        facts->spread = SPREAD_LINEAR;
        facts->stride = 1;
        facts->bounds.alignment = alignment;
    }
}

static void analyse_sum(const struct emitter *emitter, const struct expr *expr,
                        struct facts *facts) {
    facts->bounds = bounds_of_dim(expr->dim);
    facts->spread = SPREAD_UNIFORM;
    // A sum may wrap if the graph's own large numbers are in it. Extents alone are far too small.
    bool is_moderate = !dim_is_constant(expr->dim) || is_finite(facts->bounds);
    bool has_extents = !is_finite(facts->bounds);
    for (int i = 0; i < expr->operand_count; i++) {
        const struct facts *term = operand_facts(emitter, expr, i);
        struct bounds coefficient = bounds_of_dim(expr->coefficients[i]);
        facts->bounds = bounds_add(facts->bounds, bounds_mul(term->bounds, coefficient));
        is_moderate &= term->is_moderate &&
                       (!dim_is_constant(expr->coefficients[i]) || is_finite(coefficient));
        has_extents |= !is_finite(term->bounds) || !is_finite(coefficient);
        if (!term_is_linear(emitter, expr, i)) {
            facts->spread = SPREAD_VARYING;
        } else if (term->spread == SPREAD_LINEAR) {
            facts->stride = expr->coefficients[i]->constant;
            facts->spread = facts->spread == SPREAD_VARYING ? SPREAD_VARYING : SPREAD_LINEAR;
        }
    }
    facts->is_moderate = is_moderate && (has_extents || is_finite(facts->bounds));
}

static void analyse_quotient(const struct emitter *emitter, const struct expr *expr,
                             struct facts *facts) {
    const struct facts *dividend = operand_facts(emitter, expr, 0);
    struct bounds divisor = bounds_of_dim(expr->dim);
    facts->bounds = bounds_quotient(dividend->bounds, divisor);
    facts->is_moderate = dividend->is_moderate;

    // No multiple of the divisor falls inside an aligned group of columns.
    int64_t group = smaller(dividend->bounds.alignment, divisor.alignment);
    if (dividend->spread == SPREAD_LINEAR && divides_sequence(emitter, expr) &&
        group >= emitter->code->lanes) {
        facts->spread = SPREAD_UNIFORM;
        facts->run = (int)smaller(facts->run, group / emitter->code->lanes);
    }
}

static void bound_application(const struct emitter *emitter, const struct expr *expr,
                              struct facts *facts) {
    const struct facts *last = operand_facts(emitter, expr, expr->operand_count - 1);
    if (expr->op == OP_CAST) {
        enum dtype from = expr->operands[0]->dtype;
        facts->is_moderate = dtype_is(from, FAMILY_LOGIC) && dtype_table[from].bits <= 32;
        if (facts->is_moderate)
            facts->bounds = (struct bounds){-0x1p31, 0x1p32, 1};
    } else if (expr->op == OP_MIN || expr->op == OP_MAX || expr->op == OP_SELECT) {
        const struct facts *other = operand_facts(emitter, expr, expr->operand_count - 2);
        facts->bounds = expr->op == OP_MIN   ? bounds_min(other->bounds, last->bounds)
                        : expr->op == OP_MAX ? bounds_max(other->bounds, last->bounds)
                                             : bounds_either(other->bounds, last->bounds);
        facts->is_moderate = other->is_moderate && last->is_moderate;
        if (facts->spread != SPREAD_UNIFORM)
            facts->bounds.alignment = 1;
    }
}

static const struct expr *sole_nibbles(const struct emitter *emitter, const struct expr *expr) {
    if (expr->kind == EXPR_LOAD)
        return is_nibble(expr->dtype) ? expr : NULL;
    const struct expr *source = NULL;
    for (int i = 0; expr->kind == EXPR_APPLY && i < expr->operand_count; i++) {
        const struct facts *operand = operand_facts(emitter, expr, i);
        if (operand->spread == SPREAD_UNIFORM)
            continue;
        if (!operand->nibbles || (source && source != operand->nibbles))
            return NULL;
        source = operand->nibbles;
    }
    return source;
}

static struct facts inherited_facts(const struct emitter *emitter, const struct expr *expr) {
    struct facts facts = {.run = WHOLE_STEP, .bounds = bounds_unknown()};
    for (int i = 0; i < expr->operand_count; i++) {
        const struct facts *operand = operand_facts(emitter, expr, i);
        facts.by_row |= operand->by_row;
        facts.by_column |= operand->by_column;
        facts.run = (int)smaller(facts.run, operand->run);
        if (operand->spread != SPREAD_UNIFORM)
            facts.spread = SPREAD_VARYING;
        if (!operand->is_checkpoint && operand->height >= facts.height)
            facts.height = operand->height + 1;
    }
    facts.is_checkpoint = facts.height >= MAX_HEIGHT && expr->kind != EXPR_SUM;
    return facts;
}

static void analyse(struct emitter *emitter, const struct expr *expr, int64_t alignment) {
    struct facts facts = inherited_facts(emitter, expr);
    if (expr->kind == EXPR_VARIABLE)
        analyse_variable(emitter, expr, &facts, alignment);
    else if (expr->kind == EXPR_SUM)
        analyse_sum(emitter, expr, &facts);
    else if (expr->kind == EXPR_QUOTIENT)
        analyse_quotient(emitter, expr, &facts);
    else if (expr->kind == EXPR_APPLY && expr->dtype == DTYPE_S64)
        bound_application(emitter, expr, &facts);

    if (!facts.is_moderate)
        facts.bounds = (struct bounds){-INFINITY, INFINITY, facts.bounds.alignment};
    if (facts.spread == SPREAD_VARYING) {
        facts.run = 1;
        facts.nibbles = facts.is_checkpoint ? NULL : sole_nibbles(emitter, expr);
    }
    *facts_of(emitter, expr) = facts;
}

void analyse_statement(struct emitter *emitter, const struct statement *statement) {
    struct code *code = emitter->code;
    expr_list roots = statement_exprs(code->context, statement);
    emitter->exprs = exprs_below(code->context, roots.items, roots.count);
    emitter->map = statement->kind == STATEMENT_MAP ? &statement->map : NULL;
    emitter->is_scalar = true;
    emitter->part = 0;
    emitter->mask = NULL;
    emitter->load_scope = emitter->row_scope = emitter->column_scope = code->function.scope;
    code->function.floor = code->function.scope;
    for (int i = 0; i < emitter->exprs.count; i++)
        analyse(emitter, emitter->exprs.items[i], 1);
}

void analyse_step(struct emitter *emitter, int64_t alignment) {
    for (int i = 0; i < emitter->exprs.count; i++)
        if (facts_of(emitter, emitter->exprs.items[i])->by_column)
            analyse(emitter, emitter->exprs.items[i], alignment);
}
