// Finds the first k keys of a long line without sorting it.
//
// The line is cut in at least 2k blocks. The k-th lowest of their minima is a bound that at least k
// keys meet, and seldom many more. Only the blocks whose minimum meets it are read again.
#include "codegen/schedule/sort/sort.h"

enum {
    SHORTEST_BLOCK = 8,
    LONGEST_BLOCK = 64,
};

struct minima {
    const struct buffer *buffer;
    const struct dim *block_size, *count;
};

static const struct expr *minimum_of(const struct sorter *sorter, struct minima minima,
                                     const struct expr *block) {
    return expr_load(sorter->builder->pool, sorter->dtype, minima.buffer, block, NULL);
}

static struct span enter_block(const struct sorter *sorter, struct minima minima,
                               const struct expr **block) {
    struct span all = items_span(sorter, index_dim(sorter->builder->pool, sorter->length));
    return enter_blocks(sorter->builder, "block", all, minima.block_size, block);
}

static struct minima find_minima(const struct sorter *sorter) {
    struct builder *builder = sorter->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *units = dim_floor_div(context, sorter->length,
                                            dim_scale(context, sorter->count, 4L * SHORTEST_BLOCK));
    struct minima minima = {
        .block_size = dim_scale(
            context, clamped(builder, units, 1, fixed(builder, LONGEST_BLOCK / SHORTEST_BLOCK)),
            SHORTEST_BLOCK)};
    minima.count = blocks_of(builder, sorter->length, minima.block_size);
    minima.buffer = add_scratch(builder, SPACE_LOCAL, "minima", sorter->dtype, minima.count);
    add_fill(builder, minima.buffer, index_constant(pool, 0), index_dim(pool, minima.count),
             key_constant(sorter, UINT64_MAX));
    statement_list *outside = builder->body;
    const struct expr *block = NULL;
    struct span items = enter_block(sorter, minima, &block);
    const struct expr *key =
        key_at(sorter, item_index(sorter, index_constant(pool, 0), items.variable));
    add_store(builder, single_span(builder), items,
              (struct store){minima.buffer, block, key, .combines = true, .combine = OP_MIN});
    builder->body = outside;
    return minima;
}

// The k-th lowest minimum is the highest key that fewer than k are below. Finds it a bit at a time.
static const struct expr *find_bound(const struct sorter *sorter, struct minima minima) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    int bits = dtype_table[sorter->dtype].bits;
    struct cell bound = add_cell(builder, "bound", key_constant(sorter, 0));
    statement_list *outside = builder->body;
    const struct expr *bit = counter(builder, "bit", fixed(builder, bits));
    enter_loop(builder, bit);
    const struct expr *trial = expr_binary(
        pool, OP_OR, cell_value(builder, bound),
        expr_binary(pool, OP_RIGHT_SHIFT, key_constant(sorter, UINT64_C(1) << (bits - 1)),
                    expr_cast(pool, bit, sorter->dtype)));

    struct cell below = add_cell(builder, "below", key_constant(sorter, 0));
    struct span blocks = whole_span(builder, expr_variable(pool, "block", minima.count));
    const struct expr *is_below =
        expr_binary(pool, OP_LT, minimum_of(sorter, minima, blocks.variable), trial);
    struct store tally = cell_store(builder, below, expr_cast(pool, is_below, sorter->dtype));
    tally.combines = true;
    tally.combine = OP_ADD;
    add_store(builder, single_span(builder), blocks, tally);

    const struct expr *is_short =
        expr_binary(pool, OP_LT, expr_cast(pool, cell_value(builder, below), DTYPE_S64),
                    index_dim(pool, sorter->count));
    set_cell(builder, bound, expr_select(pool, is_short, trial, cell_value(builder, bound)));
    builder->body = outside;
    return cell_value(builder, bound);
}

// Moves the keys that meet the bound to the front, and counts them in `kept`.
static void keep_within_bound(const struct sorter *sorter, struct cell kept) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0), *block = NULL;
    struct minima minima = find_minima(sorter);
    const struct expr *bound = find_bound(sorter, minima);
    struct span items = enter_block(sorter, minima, &block);
    enter_if(builder, expr_binary(pool, OP_LE, minimum_of(sorter, minima, block), bound));
    enter_span(builder, items);
    const struct expr *key = key_at(sorter, item_index(sorter, zero, items.variable));
    enter_if(builder, expr_binary(pool, OP_LE, key, bound));
    const struct expr *next = cell_value(builder, kept), *to = item_index(sorter, zero, next);
    struct store stores[] = {
        {sorter->keys, to, key},
        {sorter->positions, to, items.variable},
        cell_store(builder, kept, index_add(pool, next, index_constant(pool, 1)))};
    add_map(builder, single_span(builder), single_span(builder),
            (store_list){stores, COUNT_OF(stores)});
}

static const struct expr *is_worth_selecting(const struct sorter *sorter) {
    struct builder *builder = sorter->builder;
    struct context *context = builder->context;
    const struct dim *least = dim_max(context, fixed(builder, FEW_KEYS + 1),
                                      dim_scale(context, sorter->count, 2L * SHORTEST_BLOCK));
    if (sorter->count == sorter->length)
        return expr_bool(builder->pool, false);
    return expr_binary(builder->pool, OP_LE, index_dim(builder->pool, least),
                       index_dim(builder->pool, sorter->length));
}

const struct expr *select_keys(const struct sorter *sorter) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *all = index_dim(pool, sorter->length), *selects = is_worth_selecting(sorter);
    statement_list *outside = builder->body, *keeps_all = enter_if(builder, selects);
    statement_list *keeps_few = builder->body;
    builder->body = keeps_all;
    struct span items = items_span(sorter, all);
    add_store(builder, single_span(builder), items,
              (struct store){sorter->positions,
                             item_index(sorter, index_constant(pool, 0), items.variable),
                             items.variable});
    builder->body = outside;
    if (selects == expr_bool(pool, false))
        return all;

    builder->body = keeps_few;
    struct cell kept = add_cell(builder, "kept", index_constant(pool, 0));
    keep_within_bound(sorter, kept);
    builder->body = outside;
    return named_index(builder, "kept", expr_select(pool, selects, cell_value(builder, kept), all),
                       dim_offset(builder->context, sorter->length, 1));
}
