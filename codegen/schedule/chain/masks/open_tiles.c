// The list of a block of queries' open tiles, among those that its task has.
#include "codegen/schedule/chain/chain.h"

#include <math.h>

static const struct expr *own_count(struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    struct span own = {
        .count = index_sub(pool, index_dim(pool, chain->key_blocks), chain->task.key_part)};
    return count_blocks(chain->builder, own, chain->grid.key_parts);
}

struct tiles open_tiles(struct chain *chain) {
    return (struct tiles){index_constant(chain->builder->pool, 0),
                          chain->mask.blocks ? chain->mask.count : own_count(chain)};
}

const struct expr *skips_tiles(struct chain *chain) {
    return expr_binary(chain->builder->pool, OP_LT, chain->mask.count, own_count(chain));
}

static const struct expr *own_block(struct chain *chain, const struct expr *place) {
    return index_step(chain->builder->pool, chain->task.key_part, place, chain->grid.key_parts);
}

const struct expr *listed_block(struct chain *chain, const struct expr *place) {
    return chain->mask.blocks
               ? expr_load(chain->builder->pool, DTYPE_S64, chain->mask.blocks, place, NULL)
               : own_block(chain, place);
}

void open_every_tile(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct expr *place = expr_variable(builder->pool, "place", chain->key_blocks);
    add_store(builder, single_span(builder),
              (struct span){place, index_constant(builder->pool, 0), own_count(chain)},
              assignment(listed_block(chain, place), own_block(chain, place)));
    assign(builder, chain->mask.count, own_count(chain));
}

struct span inner_ranges(struct chain *chain, int level) {
    struct builder *builder = chain->builder;
    const struct key_level *levels = chain->mask.levels;
    struct span all = whole_span(builder, levels[level - 1].range);
    return level == chain->mask.level_count
               ? all
               : inner_block(builder, all, levels[level].range, fixed(builder, FAN_OUT));
}

static void bound_queries(struct chain *chain) {
    struct builder *builder = chain->builder;
    store_list bounds = chain->mask.query_bounds, starts = {0};
    for (int i = 0; i < bounds.count; i++)
        PUSH(builder->context, starts,
             (struct store){
                 bounds.items[i].buffer, bounds.items[i].index,
                 identity_of(builder, bounds.items[i].combine, bounds.items[i].value->dtype)});
    add_map(builder, single_span(builder), single_span(builder), starts);
    add_map(builder, single_span(builder), chain->query, bounds);
}

static void enter_open_ranges(struct chain *chain, int level) {
    struct builder *builder = chain->builder;
    const struct key_level *own = &chain->mask.levels[level];
    const struct expr *ceiling = chain->mask.closure.ceiling;
    struct span ranges = inner_ranges(chain, level + 1);
    if (level == 0)
        enter_some_key_blocks(chain, ranges.begin, ranges.count);
    else
        enter_span(builder, ranges);
    statement_list *closed = enter_if(builder, own->may_be_open), *open = builder->body;
    builder->body = closed;
    if (ceiling)
        assign(builder, ceiling, expr_binary(builder->pool, OP_MAX, ceiling, own->highest));
    builder->body = open;
}

void list_open_tiles(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    struct mask *mask = &chain->mask;
    if (!mask->blocks)
        return;
    statement_list *outside = builder->body;
    bound_queries(chain);
    assign(builder, mask->count, index_constant(pool, 0));
    if (mask->closure.ceiling)
        assign(builder, mask->closure.ceiling, expr_real(pool, DTYPE_F64, -INFINITY));
    for (int level = mask->level_count - 1; level >= 0; level--)
        enter_open_ranges(chain, level);
    if (mask->is_loose && mask->closure.is_open) {
        const struct expr *is_open = add_scalar(builder, "is_open", DTYPE_BOOL);
        probe_tile(chain, is_open, mask->closure.is_open);
        enter_if(builder, is_open);
    }
    assign(builder, listed_block(chain, mask->count), chain->key_block);
    assign(builder, mask->count, index_add(pool, mask->count, index_constant(pool, 1)));
    builder->body = outside;
}
