// Stable sorts of keys and their positions: by counting for a few, and by radix for many.
#include "codegen/schedule/sort/sort.h"

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
};

// A key's rank is the number of keys that come before it. That takes no branch and no shuffle.
static void order_by_counting(const struct sorter *sorter, const struct expr *count) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0), *one = index_constant(pool, 1);
    count = expr_binary(pool, OP_MIN, index_constant(pool, FEW_KEYS), count);
    const struct buffer *ranks =
        add_scratch(builder, SPACE_LOCAL, "ranks", sorter->dtype, fixed(builder, FEW_KEYS));
    add_fill(builder, ranks, zero, count, key_constant(sorter, 0));

    struct span others = items_span(sorter, count), items = items_span(sorter, count);
    const struct expr *own = item_index(sorter, zero, items.variable), *key = key_at(sorter, own);
    const struct expr *other = key_at(sorter, item_index(sorter, zero, others.variable));
    const struct expr *wins_tie =
        expr_binary(pool, OP_AND, expr_binary(pool, OP_EQ, other, key),
                    expr_binary(pool, OP_LT, others.variable, items.variable));
    const struct expr *comes_before =
        expr_binary(pool, OP_OR, expr_binary(pool, OP_LT, other, key), wins_tie);
    add_store(builder, others, items,
              (struct store){ranks, items.variable, expr_cast(pool, comes_before, sorter->dtype),
                             .combines = true, .combine = OP_ADD});

    const struct expr *rank =
        expr_cast(pool, expr_load(pool, sorter->dtype, ranks, items.variable, NULL), DTYPE_S64);
    add_store(
        builder, items, single_span(builder),
        (struct store){sorter->positions, item_index(sorter, one, rank), position_at(sorter, own)});
    set_cell(builder, sorter->side, one);
}

struct pass {
    struct span items;
    const struct expr *side, *shift;
};

static const struct expr *digit_of(const struct sorter *sorter, struct pass pass,
                                   const struct expr *key) {
    struct expr_pool *pool = sorter->builder->pool;
    return expr_binary(pool, OP_AND, expr_binary(pool, OP_RIGHT_SHIFT, key, pass.shift),
                       key_constant(sorter, DIGITS - 1));
}

// Small integers and narrow floats have digits that all keys share, and those need no pass.
static void enter_if_digits_differ(const struct sorter *sorter, struct pass pass) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = key_constant(sorter, 0);
    const struct expr *change = expr_binary(
        pool, OP_XOR, key_at(sorter, item_index(sorter, pass.side, pass.items.variable)),
        key_at(sorter, item_index(sorter, pass.side, index_constant(pool, 0))));
    struct cell differs = add_cell(builder, "differs", zero);
    struct store store = cell_store(builder, differs, digit_of(sorter, pass, change));
    store.combines = true;
    store.combine = OP_MAX;
    add_store(builder, single_span(builder), pass.items, store);
    enter_if(builder, expr_binary(pool, OP_NE, cell_value(builder, differs), zero));
}

static void distribute(const struct sorter *sorter, struct pass pass) {
    struct builder *builder = sorter->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *one = index_constant(pool, 1);
    const struct expr *from = item_index(sorter, pass.side, pass.items.variable);
    const struct expr *key = key_at(sorter, from), *other_side = index_sub(pool, one, pass.side);
    const struct expr *digit = expr_cast(pool, digit_of(sorter, pass, key), DTYPE_S64);

    // Each digit is counted one place further on, so that the scan gives where its keys start.
    struct matrix starts =
        add_tile(builder, "starts", DTYPE_S64, fixed(builder, 1), fixed(builder, DIGITS + 1));
    clear_matrix(builder, starts, fixed(builder, 1), DTYPE_S64);
    add_store(builder, pass.items, single_span(builder),
              (struct store){starts.buffer, index_add(pool, digit, one), one, .combines = true,
                             .combine = OP_ADD});
    add_scan(builder, (struct scan){starts, one, index_constant(pool, DIGITS), OP_ADD, DTYPE_S64});

    const struct expr *next = expr_load(pool, DTYPE_S64, starts.buffer, digit, NULL);
    const struct expr *to = item_index(sorter, other_side, next);
    struct store stores[] = {{sorter->keys, to, key},
                             {sorter->positions, to, position_at(sorter, from)},
                             {starts.buffer, digit, index_add(pool, next, one)}};
    add_map(builder, pass.items, single_span(builder), (store_list){stores, COUNT_OF(stores)});
    set_cell(builder, sorter->side, other_side);
}

static void order_by_radix(const struct sorter *sorter, const struct expr *count) {
    struct builder *builder = sorter->builder;
    const struct expr *place =
        counter(builder, "place", fixed(builder, dtype_table[sorter->dtype].bits / DIGIT_BITS));
    enter_loop(builder, place);
    struct pass pass = {
        items_span(sorter, count),
        named_index(builder, "side", cell_value(builder, sorter->side), fixed(builder, 2)),
        expr_cast(builder->pool, index_scale(builder->pool, place, fixed(builder, DIGIT_BITS)),
                  sorter->dtype)};
    enter_if_digits_differ(sorter, pass);
    distribute(sorter, pass);
}

void order_keys(const struct sorter *sorter, const struct expr *count) {
    struct builder *builder = sorter->builder;
    statement_list *outside = builder->body;
    statement_list *many = enter_if(
        builder, expr_binary(builder->pool, OP_LE, count, index_constant(builder->pool, FEW_KEYS)));
    order_by_counting(sorter, count);
    builder->body = many;
    order_by_radix(sorter, count);
    builder->body = outside;
}
