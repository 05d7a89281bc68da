#include "codegen/expr.h"

#include "codegen/index.h"

const struct expr *expr_intern(struct expr_pool *pool, struct expr shape) {
    struct context *context = pool->context;
    enum {
        HEAD = 4,
        USUAL_OPERANDS = 8
    };
    uint64_t usual[HEAD + 2 * USUAL_OPERANDS];
    int length = HEAD + 2 * shape.operand_count;
    uint64_t *key = length <= COUNT_OF(usual) ? usual : NEW(context, uint64_t, length);
    key[0] = shape.kind | (uint64_t)shape.dtype << 8 | (uint64_t)shape.op << 16;
    key[1] = (uintptr_t)shape.dim;
    key[2] = (uintptr_t)shape.buffer;
    key[3] = (uint64_t)shape.value.integer;
    for (int i = 0; i < shape.operand_count; i++) {
        key[HEAD + 2 * i] = (uintptr_t)shape.operands[i];
        key[HEAD + 2 * i + 1] = shape.coefficients ? (uintptr_t)shape.coefficients[i] : 0;
    }
    void **slot = table_slot(context, &pool->interned, key, (size_t)length * sizeof *key);
    if (*slot)
        return *slot;

    size_t bytes = (size_t)shape.operand_count * sizeof(void *);
    shape.operands = duplicate(context, shape.operands, bytes);
    if (shape.coefficients)
        shape.coefficients = duplicate(context, shape.coefficients, bytes);
    shape.id = pool->count++;
    return *slot = duplicate(context, &shape, sizeof shape);
}

const struct expr *expr_literal(struct expr_pool *pool, enum dtype dtype, union scalar value) {
    if (dtype == DTYPE_S64)
        return index_constant(pool, value.integer);
    return expr_intern(pool, (struct expr){.kind = EXPR_LITERAL, .dtype = dtype, .value = value});
}

const struct expr *expr_real(struct expr_pool *pool, enum dtype dtype, double value) {
    return expr_literal(pool, dtype, scalar_cast(DTYPE_F64, dtype, (union scalar){.real = value}));
}

const struct expr *expr_bool(struct expr_pool *pool, bool value) {
    return expr_literal(pool, DTYPE_BOOL, (union scalar){.integer = value});
}

const struct expr *expr_variable(struct expr_pool *pool, const char *name,
                                 const struct dim *extent) {
    struct expr *variable = NEW(pool->context, struct expr, 1);
    *variable = (struct expr){.kind = EXPR_VARIABLE,
                              .dtype = DTYPE_S64,
                              .id = pool->count++,
                              .name = name,
                              .dim = extent};
    return variable;
}

bool expr_constant(const struct expr *expr, union scalar *value) {
    const struct dim *dim = index_as_dim(expr);
    if (dim && dim_is_constant(dim))
        value->integer = dim->constant;
    else if (expr->kind == EXPR_LITERAL)
        *value = expr->value;
    else
        return false;
    return true;
}

const struct expr *expr_load(struct expr_pool *pool, enum dtype dtype, const struct buffer *buffer,
                             const struct expr *index, const struct expr *guard) {
    if (guard && guard->kind == EXPR_LITERAL) {
        if (!guard->value.integer)
            return expr_real(pool, dtype, 0);
        guard = NULL;
    }
    return expr_intern(pool, (struct expr){.kind = EXPR_LOAD,
                                           .dtype = dtype,
                                           .buffer = buffer,
                                           .operands = (const struct expr *[]){index, guard},
                                           .operand_count = guard ? 2 : 1});
}

// Whether each value of `from` is also a value of `to`.
static bool widens(enum dtype from, enum dtype to) {
    const struct dtype_info *narrow = &dtype_table[from], *wide = &dtype_table[to];
    if (narrow->family == FAMILY_FLOAT || wide->family == FAMILY_FLOAT)
        return narrow->family == wide->family && wide->bits >= 32 && narrow->bits < wide->bits;
    return narrow->bits < wide->bits &&
           (narrow->family != FAMILY_SIGNED || wide->family == FAMILY_SIGNED) && to != DTYPE_BOOL;
}

const struct expr *expr_cast(struct expr_pool *pool, const struct expr *x, enum dtype dtype) {
    union scalar value;
    if (x->dtype == dtype)
        return x;
    if (expr_constant(x, &value))
        return expr_literal(pool, dtype, scalar_cast(x->dtype, dtype, value));
    if (x->kind == EXPR_APPLY && x->op == OP_CAST && widens(x->operands[0]->dtype, x->dtype))
        return expr_cast(pool, x->operands[0], dtype);
    return expr_intern(
        pool,
        (struct expr){
            .kind = EXPR_APPLY, .op = OP_CAST, .dtype = dtype, .operands = &x, .operand_count = 1});
}

static const struct expr *fold_logic(enum op op, const struct expr *const *operands) {
    for (int side = 0; side < 2; side++) {
        const struct expr *known = operands[side], *other = operands[1 - side];
        if (known->kind == EXPR_LITERAL)
            return (known->value.integer != 0) == (op == OP_AND) ? other : known;
    }
    return operands[0] == operands[1] ? operands[0] : NULL;
}

static const struct expr *fold(struct expr_pool *pool, enum op op, enum dtype dtype,
                               const struct expr *const *operands) {
    const struct expr *first = operands[0];
    if (op == OP_SELECT && first->kind == EXPR_LITERAL)
        return operands[first->value.integer ? 1 : 2];
    if (op == OP_SELECT)
        return operands[1] == operands[2] ? operands[1] : NULL;
    if (op == OP_NOT && first->kind == EXPR_APPLY && first->op == OP_NOT)
        return first->operands[0];
    if (dtype == DTYPE_BOOL && (op == OP_AND || op == OP_OR))
        return fold_logic(op, operands);
    return dtype == DTYPE_S64 ? index_fold(pool, op, operands) : NULL;
}

const struct expr *expr_apply(struct expr_pool *pool, enum op op,
                              const struct expr *const *operands) {
    int count = op_table[op].operand_count;
    enum dtype dtype = operands[count - 1]->dtype;
    enum dtype result = op_result(op, dtype);

    union scalar values[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
    int known = 0;
    while (known < count && expr_constant(operands[known], &values[known]))
        known++;
    if (known == count)
        return expr_literal(pool, result, scalar_apply(op, dtype, values));
    const struct expr *folded = fold(pool, op, dtype, operands);
    if (folded)
        return folded;
    return expr_intern(pool, (struct expr){.kind = EXPR_APPLY,
                                           .op = op,
                                           .dtype = result,
                                           .operands = operands,
                                           .operand_count = count});
}

const struct expr *expr_unary(struct expr_pool *pool, enum op op, const struct expr *x) {
    return expr_apply(pool, op, (const struct expr *[3]){x});
}

const struct expr *expr_binary(struct expr_pool *pool, enum op op, const struct expr *a,
                               const struct expr *b) {
    return expr_apply(pool, op, (const struct expr *[3]){a, b});
}

const struct expr *expr_select(struct expr_pool *pool, const struct expr *condition,
                               const struct expr *a, const struct expr *b) {
    return expr_apply(pool, OP_SELECT, (const struct expr *[3]){condition, a, b});
}

const struct expr *expr_rebuild(struct expr_pool *pool, const struct expr *expr,
                                const struct expr *const *operands) {
    switch (expr->kind) {
    case EXPR_SUM: {
        const struct expr *sum = index_dim(pool, expr->dim);
        for (int i = 0; i < expr->operand_count; i++)
            sum = index_step(pool, sum, operands[i], expr->coefficients[i]);
        return sum;
    }
    case EXPR_QUOTIENT:
        return index_quotient(pool, operands[0], expr->dim);
    case EXPR_LOAD:
        return expr_load(pool, expr->dtype, expr->buffer, operands[0],
                         expr->operand_count > 1 ? operands[1] : NULL);
    case EXPR_APPLY:
        return expr->op == OP_CAST ? expr_cast(pool, operands[0], expr->dtype)
                                   : expr_apply(pool, expr->op, operands);
    default:
        return expr;
    }
}

expr_list exprs_below(struct context *context, const struct expr *const *roots, int count) {
    struct visit {
        const struct expr *expr;
        int next;
    };
    int bound = 0;
    for (int i = 0; i < count; i++)
        bound = roots[i]->id >= bound ? roots[i]->id + 1 : bound;
    bool *seen = NEW(context, bool, bound);
    LIST(struct visit) stack = {0};
    expr_list order = {0};
    struct expr top = {.operands = roots, .operand_count = count};
    PUSH(context, stack, (struct visit){&top, 0});
    while (stack.count) {
        struct visit *visit = &stack.items[stack.count - 1];
        if (visit->next == visit->expr->operand_count) {
            if (--stack.count)
                PUSH(context, order, visit->expr);
            continue;
        }
        const struct expr *operand = visit->expr->operands[visit->next++];
        if (!seen[operand->id]) {
            seen[operand->id] = true;
            PUSH(context, stack, (struct visit){operand, 0});
        }
    }
    return order;
}

bool expr_uses(struct context *context, const struct expr *expr, const struct expr *part) {
    if (expr->id <= part->id || expr->operand_count == 0)
        return expr == part;
    expr_list parts = exprs_below(context, &expr, 1);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i] == part)
            return true;
    return false;
}
