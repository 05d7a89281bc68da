// Marks the open tiles of a block of queries, and checks that the others could be skipped.
#include "codegen/schedule/chain/chain.h"

static void set_flag(struct builder *builder, const struct buffer *flags, const struct expr *index,
                     const struct expr *value) {
    add_store(builder, single_span(builder), single_span(builder),
              (struct store){flags, index, value});
}

// Tests the mask on a tile's last row, which settles most open tiles, and then on all its rows.
static void mark_open_blocks(struct chain *chain, const struct buffer *skips) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0), *no = expr_bool(pool, false);
    statement_list *outside = builder->body;
    chain->open_blocks = add_scratch(builder, SPACE_LOCAL, "open", DTYPE_BOOL, chain->key_blocks);
    set_flag(builder, skips, zero, no);
    enter_span(builder, chain->key_range);
    statement_list *block = builder->body;
    set_flag(builder, chain->open_blocks, chain->key_block, no);

    const struct expr *thorough = expr_variable(pool, "thorough", fixed(builder, 2));
    const struct expr *is_closed = expr_unary(pool, OP_NOT, open_flag(chain));
    enter_loop(builder, thorough);
    enter_if(builder, is_closed);
    const struct expr *count = expr_select(pool, expr_binary(pool, OP_LE, thorough, zero),
                                           index_constant(pool, 1), chain->query.count);
    struct span rows = {
        chain->query.variable,
        index_sub(pool, index_add(pool, chain->query.begin, chain->query.count), count), count};
    add_store(builder, rows, chain->key,
              (struct store){chain->open_blocks, chain->key_block, chain->closure.is_open,
                             .combines = true, .combine = OP_MAX});
    builder->body = block;
    enter_if(builder, is_closed);
    set_flag(builder, skips, zero, expr_bool(pool, true));
    builder->body = outside;
}

// Runs the sweeps that the check needs, and runs them again on every tile if it fails.
static void add_checked_sweeps(struct chain *chain, const struct buffer *skips) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0), *yes = expr_bool(pool, true), *sound = yes;
    for (int i = 0; i < chain->closure.vanishing.count; i++)
        sound =
            expr_binary(pool, OP_AND, sound, vanishes(builder, chain->closure.vanishing.items[i]));
    const struct buffer *again =
        add_scratch(builder, SPACE_LOCAL, "again", DTYPE_BOOL, fixed(builder, 1));
    const struct expr *is_due = expr_load(pool, DTYPE_BOOL, again, zero, NULL);

    statement_list *outside = builder->body;
    set_flag(builder, again, zero, yes);
    enter_loop(builder, counter(builder, "attempt", fixed(builder, chain->checked_sweeps ? 2 : 1)));
    enter_if(builder, is_due);
    clear_rows(chain, 0, chain->checked_sweeps);
    for (int sweep = 0; sweep < chain->checked_sweeps; sweep++)
        add_chain_sweep(chain, sweep);
    set_flag(builder, again, zero, expr_bool(pool, false));
    enter_if(builder, expr_load(pool, DTYPE_BOOL, skips, zero, NULL));
    add_store(builder, single_span(builder), chain->query,
              (struct store){again, zero, expr_unary(pool, OP_NOT, sound), .combines = true,
                             .combine = OP_MAX});
    enter_if(builder, is_due);
    add_fill(builder, chain->open_blocks, zero, index_dim(pool, chain->key_blocks), yes);
    builder->body = outside;
}

void sweep_open_tiles(struct chain *chain) {
    struct builder *builder = chain->builder;
    if (chain->closure.is_open) {
        const struct buffer *skips =
            add_scratch(builder, SPACE_LOCAL, "skips", DTYPE_BOOL, fixed(builder, 1));
        mark_open_blocks(chain, skips);
        if (chain->closure.vanishing.count)
            add_checked_sweeps(chain, skips);
    }
    clear_rows(chain, chain->checked_sweeps, chain->program.sweep_count);
    for (int sweep = chain->checked_sweeps; sweep < chain->program.sweep_count; sweep++)
        add_chain_sweep(chain, sweep);
}
