#include "codegen/schedule/sort/sort.h"

#include "codegen/schedule/schedules.h"

enum {
    KEY_COST = 16,       // in scalar operations
    LONG_LINE = 1 << 16, // scratch for which is not given to threads that have no line
};

struct cell add_cell(struct builder *builder, const char *name, const struct expr *value) {
    struct cell cell = {add_scratch(builder, SPACE_LOCAL, name, value->dtype, fixed(builder, 1)),
                        value->dtype};
    set_cell(builder, cell, value);
    return cell;
}

const struct expr *cell_value(struct builder *builder, struct cell cell) {
    return expr_load(builder->pool, cell.dtype, cell.buffer, index_constant(builder->pool, 0),
                     NULL);
}

struct store cell_store(struct builder *builder, struct cell cell, const struct expr *value) {
    return (struct store){cell.buffer, index_constant(builder->pool, 0), value};
}

void set_cell(struct builder *builder, struct cell cell, const struct expr *value) {
    add_store(builder, single_span(builder), single_span(builder),
              cell_store(builder, cell, value));
}

const struct expr *key_constant(const struct sorter *sorter, uint64_t bits) {
    return expr_literal(
        sorter->builder->pool, sorter->dtype,
        scalar_cast(DTYPE_U64, sorter->dtype, (union scalar){.integer = (int64_t)bits}));
}

struct span items_span(const struct sorter *sorter, const struct expr *count) {
    struct expr_pool *pool = sorter->builder->pool;
    return (struct span){expr_variable(pool, "item", sorter->length), index_constant(pool, 0),
                         count};
}

const struct expr *item_index(const struct sorter *sorter, const struct expr *side,
                              const struct expr *item) {
    struct expr_pool *pool = sorter->builder->pool;
    return index_step(pool, index_add(pool, sorter->first, item), side, sorter->length);
}

const struct expr *key_at(const struct sorter *sorter, const struct expr *index) {
    return expr_load(sorter->builder->pool, sorter->dtype, sorter->keys, index, NULL);
}

const struct expr *position_at(const struct sorter *sorter, const struct expr *index) {
    return expr_load(sorter->builder->pool, DTYPE_S64, sorter->positions, index, NULL);
}

static uint64_t sign_bit(const struct sorter *sorter) {
    return UINT64_C(1) << (dtype_table[sorter->dtype].bits - 1);
}

// Both zeros get one key, and every NaN the highest.
static const struct expr *key_of_float(const struct sorter *sorter, const struct expr *bits) {
    struct expr_pool *pool = sorter->builder->pool;
    uint64_t infinity = sorter->dtype == DTYPE_U32 ? 0x7F800000 : UINT64_C(0x7FF) << 52;
    const struct expr *middle = key_constant(sorter, sign_bit(sorter));
    const struct expr *size =
        expr_binary(pool, OP_AND, bits, key_constant(sorter, sign_bit(sorter) - 1));
    const struct expr *key = expr_select(pool, expr_binary(pool, OP_EQ, size, bits),
                                         expr_binary(pool, OP_OR, middle, size),
                                         expr_binary(pool, OP_SUB, middle, size));
    return expr_select(pool, expr_binary(pool, OP_LT, key_constant(sorter, infinity), size),
                       key_constant(sorter, UINT64_MAX), key);
}

// Memory has no type, so a float's bits are had by loading it as an integer.
static const struct expr *bits_of(const struct sorter *sorter, const struct expr *value,
                                  struct span items, const struct expr *index) {
    struct builder *builder = sorter->builder;
    value = expr_cast(builder->pool, value, dtype_table[value->dtype].accumulator);
    if (is_plain_load(value))
        return expr_load(builder->pool, sorter->dtype, value->buffer, value->operands[0], NULL);
    add_store(builder, single_span(builder), items, (struct store){sorter->keys, index, value});
    return key_at(sorter, index);
}

static void store_keys(const struct sorter *sorter, const struct expr *value, struct span items,
                       bool descends) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *index = item_index(sorter, index_constant(pool, 0), items.variable);
    const struct expr *key = dtype_is(value->dtype, FAMILY_FLOAT)
                                 ? key_of_float(sorter, bits_of(sorter, value, items, index))
                                 : expr_cast(pool, value, sorter->dtype);
    uint64_t flipped = (dtype_is(value->dtype, FAMILY_SIGNED) ? sign_bit(sorter) : 0) ^
                       (descends ? UINT64_MAX : 0);
    add_store(builder, single_span(builder), items,
              (struct store){sorter->keys, index,
                             expr_binary(pool, OP_XOR, key, key_constant(sorter, flipped))});
}

static void reserve_items(struct sorter *sorter, const struct expr *line, const struct dim *lines) {
    struct builder *builder = sorter->builder;
    const struct dim *items = dim_scale(builder->context, sorter->length, 2);
    const struct dim *is_shared =
        clamped(builder, dim_sub(builder->context, builder->threads, lines), 0,
                clamped(builder, dim_offset(builder->context, sorter->length, -LONG_LINE), 0,
                        fixed(builder, 1)));
    sorter->keys = add_shareable(builder, "keys", sorter->dtype, items, is_shared, lines);
    sorter->positions = add_shareable(builder, "positions", DTYPE_S64, items, is_shared, lines);
    sorter->first = index_scale(builder->pool, line, times(builder, is_shared, items));
}

void schedule_sort(struct lowering *lowering) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    const struct member *member = &lowering->kernel->members.items[0];
    const struct node *node = member->node, *x = node->operands[0];
    int axis = line_axis(node);
    struct sorter sorter = {builder, dtype_table[x->dtype].bits > 32 ? DTYPE_U64 : DTYPE_U32,
                            x->shape[axis], node->shape[axis]};
    struct axes lines = axes_of(builder, node->shape, all_axes(node->rank) & ~axis_bit(axis));
    const struct expr *line =
        begin_phase(builder, lines.extent, dim_scale(builder->context, sorter.length, KEY_COST));
    struct point point = {0};
    spread_axes(builder, &lines, line, &point);
    reserve_items(&sorter, line, lines.extent);
    sorter.side = add_cell(builder, "side", index_constant(pool, 0));

    struct span items = items_span(&sorter, index_dim(pool, sorter.length));
    point.at[axis] = items.variable;
    store_keys(&sorter, lower_at(lowering, x, member->axes, &point), items,
               reduce_op(node) == OP_MAX);
    order_keys(&sorter, select_keys(&sorter));

    struct span wanted = whole_span(builder, expr_variable(pool, "rank", sorter.count));
    point.at[axis] = wanted.variable;
    bind_anchor(lowering, node,
                position_at(&sorter, item_index(&sorter, cell_value(builder, sorter.side),
                                                wanted.variable)));
    add_map(builder, single_span(builder), wanted, space_stores(lowering, &point, false));
}
