// The tile IR's meaning, one element at a time.
#include "tests/support/tile_rig.h"

#include <stdlib.h>

struct walk {
    struct rig *rig;
    const int64_t *symbols;
    union scalar *values; // by id
};

static int64_t dim_value(const struct walk *walk, const struct dim *dim) {
    int64_t value = 0;
    if (!dim_evaluate(dim, walk->symbols, &value))
        abort();
    return value;
}

static void *touch(struct walk *walk, const struct buffer *buffer, enum dtype dtype,
                   int64_t index) {
    struct rig_argument *argument = &walk->rig->arguments[buffer->argument];
    int64_t bits = dtype_table[dtype].bits, low = index * bits / 8;
    int64_t high = (((index + 1) * bits) + 7) / 8;
    if (index < 0 || high * 8 > (int64_t)RIG_ELEMENTS * dtype_table[argument->dtype].bits)
        abort();
    argument->low = low < argument->low ? low : argument->low;
    argument->high = high > argument->high ? high : argument->high;
    return argument->expected;
}

static union scalar load(struct walk *walk, const struct buffer *buffer, enum dtype dtype,
                         int64_t index) {
    return scalar_load(dtype, touch(walk, buffer, dtype, index), index);
}

static void store(struct walk *walk, const struct buffer *buffer, enum dtype dtype, int64_t index,
                  union scalar value) {
    scalar_store(dtype, touch(walk, buffer, dtype, index), index, value);
}

static int64_t integer(const struct walk *walk, const struct expr *expr) {
    return walk->values[expr->id].integer;
}

static union scalar sum_value(const struct walk *walk, const struct expr *sum) {
    uint64_t total = (uint64_t)dim_value(walk, sum->dim);
    for (int i = 0; i < sum->operand_count; i++)
        total += (uint64_t)integer(walk, sum->operands[i]) *
                 (uint64_t)dim_value(walk, sum->coefficients[i]);
    return (union scalar){.integer = (int64_t)total};
}

static union scalar value_of(struct walk *walk, const struct expr *expr) {
    union scalar operands[3] = {{0}};
    for (int i = 0; i < expr->operand_count && i < 3; i++)
        operands[i] = walk->values[expr->operands[i]->id];
    switch (expr->kind) {
    case EXPR_LITERAL:
        return expr->value;
    case EXPR_VARIABLE:
        return walk->values[expr->id];
    case EXPR_SUM:
        return sum_value(walk, expr);
    case EXPR_QUOTIENT:
        operands[1].integer = dim_value(walk, expr->dim);
        return scalar_apply(OP_DIV, DTYPE_S64, operands);
    case EXPR_LOAD:
        if (expr->operand_count > 1 && !operands[1].integer)
            return (union scalar){0};
        return load(walk, expr->buffer, expr->dtype, operands[0].integer);
    default:
        break;
    }
    enum dtype dtype = expr->operands[expr->operand_count - 1]->dtype;
    return expr->op == OP_CAST ? scalar_cast(dtype, expr->dtype, operands[0])
                               : scalar_apply(expr->op, dtype, operands);
}

static void evaluate_all(struct walk *walk, expr_list exprs) {
    for (int i = 0; i < exprs.count; i++)
        walk->values[exprs.items[i]->id] = value_of(walk, exprs.items[i]);
}

static int64_t evaluate_one(struct walk *walk, const struct expr *expr) {
    evaluate_all(walk, exprs_below(&walk->rig->context, &expr, 1));
    return integer(walk, expr);
}

static void walk_store(struct walk *walk, const struct store *item) {
    enum dtype dtype = item->value->dtype;
    int64_t index = integer(walk, item->index);
    if (item->guard && !integer(walk, item->guard))
        return;
    union scalar operands[] = {{0}, walk->values[item->value->id]};
    if (item->spreads)
        touch(walk, item->buffer, dtype, index + target_lanes(&walk->rig->target) - 1);
    if (item->combines) {
        operands[0] = load(walk, item->buffer, dtype, index);
        operands[1] = scalar_apply(item->combine, dtype, operands);
    }
    store(walk, item->buffer, dtype, index, operands[1]);
}

static void walk_map(struct walk *walk, const struct statement *statement) {
    const struct map *map = &statement->map;
    expr_list roots = statement_exprs(&walk->rig->context, statement);
    expr_list exprs = exprs_below(&walk->rig->context, roots.items, roots.count);
    int64_t rows = evaluate_one(walk, map->rows.count), top = evaluate_one(walk, map->rows.begin);
    int64_t columns = evaluate_one(walk, map->columns.count);
    int64_t left = evaluate_one(walk, map->columns.begin);
    for (int64_t i = 0; i < rows * columns; i++) {
        walk->values[map->rows.variable->id].integer = top + (i / columns);
        walk->values[map->columns.variable->id].integer = left + (i % columns);
        evaluate_all(walk, exprs);
        for (int j = 0; j < map->stores.count; j++)
            walk_store(walk, &map->stores.items[j]);
    }
}

static int64_t element_at(const struct walk *walk, const struct matrix *matrix, int64_t row,
                          int64_t column) {
    return integer(walk, matrix->index) + (row * dim_value(walk, matrix->row_stride)) +
           (column * dim_value(walk, matrix->column_stride));
}

static union scalar add_pair_products(const union scalar *terms) {
    int64_t a = terms[0].integer, b = terms[1].integer;
    int64_t sum = terms[2].integer + ((int64_t)(int16_t)a * (int16_t)b) + ((a >> 16) * (b >> 16));
    return (union scalar){.integer = (int32_t)sum};
}

static void walk_product(struct walk *walk, const struct mma *mma, int64_t row, int64_t column) {
    const struct instruction *instruction = mma->tile.instruction;
    bool takes_words = instruction->form == FORM_PAIRS;
    int width = tile_width(mma->tile), group = takes_words ? 1 : instruction->depth;
    int64_t c = element_at(walk, &mma->c, row, column);
    union scalar terms[3] = {{0}};
    if (integer(walk, mma->accumulate))
        terms[2] = load(walk, mma->c.buffer, instruction->sum, c);
    for (int64_t k = 0; k < integer(walk, mma->depth); k++) {
        int64_t a = element_at(walk, &mma->a, row, k);
        int64_t b = element_at(walk, &mma->b.matrix, k, column % width) +
                    (column / width * dim_value(walk, mma->b.panel_stride));
        for (int i = 0; i < group; i++) {
            terms[0] = load(walk, mma->a.buffer, instruction->left, (a * group) + i);
            terms[1] = load(walk, mma->b.matrix.buffer, instruction->right, (b * group) + i);
            terms[2] = takes_words ? add_pair_products(terms)
                                   : scalar_apply(OP_FMA, instruction->sum, terms);
        }
    }
    store(walk, mma->c.buffer, instruction->sum, c, terms[2]);
}

static void walk_mma(struct walk *walk, const struct mma *mma) {
    int lanes = mma->tile.lanes;
    int64_t columns = integer(walk, mma->columns);
    if (!mma->is_ragged)
        columns = (columns + lanes - 1) / lanes * lanes;
    for (int64_t i = 0; i < integer(walk, mma->rows) * columns; i++)
        walk_product(walk, mma, i / columns, i % columns);
}

static void walk_transpose(struct walk *walk, const struct transpose *move) {
    enum dtype dtype = move->element_bytes == 8 ? DTYPE_U64 : DTYPE_U32;
    for (int64_t i = 0; i < integer(walk, move->rows); i++)
        for (int64_t j = 0; j < integer(walk, move->columns); j++)
            store(walk, move->to.buffer, dtype, element_at(walk, &move->to, j, i),
                  load(walk, move->from.buffer, dtype, element_at(walk, &move->from, i, j)));
}

static void walk_body(struct walk *walk, statement_list body);

static void walk_statement(struct walk *walk, const struct statement *statement) {
    if (statement->kind == STATEMENT_MAP) {
        walk_map(walk, statement);
        return;
    }
    expr_list roots = statement_exprs(&walk->rig->context, statement);
    evaluate_all(walk, exprs_below(&walk->rig->context, roots.items, roots.count));
    if (statement->kind == STATEMENT_MMA) {
        walk_mma(walk, &statement->mma);
    } else if (statement->kind == STATEMENT_TRANSPOSE) {
        walk_transpose(walk, &statement->transpose);
    } else if (statement->kind == STATEMENT_IF) {
        walk_body(walk,
                  integer(walk, statement->condition) ? statement->body : statement->otherwise);
    } else {
        int64_t begin = integer(walk, statement->loop.begin);
        int64_t end = begin + integer(walk, statement->loop.count);
        for (int64_t i = begin; i < end; i++) {
            walk->values[statement->loop.variable->id].integer = i;
            walk_body(walk, statement->body);
        }
    }
}

static void walk_body(struct walk *walk, statement_list body) {
    for (int i = 0; i < body.count; i++)
        walk_statement(walk, body.items[i]);
}

void rig_walk(struct rig *rig, const int64_t *symbols) {
    struct walk walk = {rig, symbols, NEW(&rig->context, union scalar, rig->pool->count)};
    walk_body(&walk, rig->kernel.phases.items[0]->body);
}
