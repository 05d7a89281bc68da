// The list of a block of queries' open tiles, among those that its task has.
#include "codegen/schedule/chain/chain.h"

#include <math.h>

// The terms of a conjunction that have no key.
static const struct expr *row_terms(struct chain *chain, const struct expr *is_open) {
    struct expr_pool *pool = chain->builder->pool;
    if (!expr_uses(pool->context, is_open, chain->key.variable))
        return is_open;
    if (is_open->kind != EXPR_APPLY || is_open->op != OP_AND)
        return expr_bool(pool, true);
    return expr_binary(pool, OP_AND, row_terms(chain, is_open->operands[0]),
                       row_terms(chain, is_open->operands[1]));
}

// Rows can be left out of a tile unless they have places in a stored tensor.
static bool can_trim_rows(const struct chain *chain) {
    for (int i = 0; i < chain->program.works.count; i++)
        if (!chain->program.works.items[i].member)
            return false;
    for (int i = 0; i < chain->sums.count; i++)
        if (chain->sums.items[i].is_opened)
            return false;
    return chain->plan.algorithm == ALGORITHM_GEMM;
}

void find_mask(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct mask *mask = &chain->mask;
    if (is_at_most(chain->key_blocks, 1))
        return;
    mask->closure =
        find_closure(builder, &chain->program, chain->query.variable, chain->key.variable);
    if (!mask->closure.values.count || !bound_mask(chain)) {
        *mask = (struct mask){0};
        return;
    }
    mask->blocks = add_scratch(builder, SPACE_LOCAL, "open", DTYPE_S64, chain->key_blocks);
    mask->count = add_scalar(builder, "open_count", DTYPE_S64);
    const struct expr *is_open_row =
        mask->closure.is_open ? row_terms(chain, mask->closure.is_open) : NULL;
    if (is_open_row && is_open_row->kind != EXPR_LITERAL && can_trim_rows(chain)) {
        mask->is_open_row = is_open_row;
        mask->open_rows = add_scalar(builder, "open_rows", DTYPE_S64);
    }
}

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

const struct expr *skips_keys(struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    if (!chain->mask.open_rows)
        return skips_tiles(chain);
    return expr_binary(
        pool, OP_OR, skips_tiles(chain),
        expr_binary(pool, OP_LE, chain->mask.open_rows, span_offset(chain->builder, chain->query)));
}

struct span open_queries(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct span open = chain->query;
    if (chain->mask.open_rows)
        open.count = expr_binary(builder->pool, OP_MIN,
                                 index_dim(builder->pool, span_capacity(builder, open)),
                                 chain->mask.open_rows);
    return open;
}

static void count_open_rows(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0);
    const struct expr *count =
        index_add(pool, span_offset(builder, chain->query), index_constant(pool, 1));
    assign(builder, chain->mask.open_rows, zero);
    add_store(builder, single_span(builder), chain->query,
              combination(chain->mask.open_rows, OP_MAX,
                          expr_select(pool, chain->mask.is_open_row, count, zero)));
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
    if (chain->mask.open_rows)
        assign(builder, chain->mask.open_rows, chain->query.count);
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
    if (mask->open_rows)
        count_open_rows(chain);
    assign(builder, mask->count, index_constant(pool, 0));
    if (mask->closure.ceiling)
        assign(builder, mask->closure.ceiling, expr_real(pool, DTYPE_F64, -INFINITY));
    for (int level = mask->level_count - 1; level >= 0; level--)
        enter_open_ranges(chain, level);
    if (mask->is_loose && mask->closure.is_open && mask->closure.is_open != mask->is_open_row) {
        const struct expr *is_open = add_scalar(builder, "is_open", DTYPE_BOOL);
        probe_tile(chain, is_open, mask->closure.is_open);
        enter_if(builder, is_open);
    }
    assign(builder, listed_block(chain, mask->count), chain->key_block);
    assign(builder, mask->count, index_add(pool, mask->count, index_constant(pool, 1)));
    builder->body = outside;
}
