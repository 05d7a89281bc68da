// How tasks share a chain. A task is a head, or a part of one when heads are too few.
//
// Parts take a head's blocks of queries in turn, which evens out a causal mask's work. If there are
// sums over the queries, the blocks of keys are dealt out too, and the tasks pass them on from
// round to round. Each task is then alone with its rows of dQ and with its rows of dK and dV, and
// every element gets its terms in a fixed order. With no dQ, nothing need be passed on.
#include "codegen/schedule/chain/chain.h"

enum {
    // For estimates of work: the depth of a product that takes as long as a row program does, and
    // the queries below which reading the keys is what takes the time.
    ROW_PROGRAM_DEPTH = 16,
    FEWEST_ROWS = 8,
    SEGMENT_BLOCKS = 4,
    // Tasks for each thread, where each needs a copy of the keys' sums.
    COPYING_TASKS = 2,
    SEGMENT_TASKS = 4, // for each thread, where blocks of queries may differ in their work
};

// The multiply-adds for one position among the owned axes.
static const struct dim *head_work(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct dim *depth = fixed(builder, ROW_PROGRAM_DEPTH);
    EACH_CONTRACTION(each, chain) {
        depth = dim_add(builder->context, depth, each->free->dim);
    }
    const struct dim *rows =
        dim_max(builder->context, chain->queries.extent, fixed(builder, FEWEST_ROWS));
    const struct dim *factors[] = {depth, rows, chain->keys.extent,
                                   batch_count(chain, chain->looped | chain->summed)};
    return dim_product(builder->context, factors, COUNT_OF(factors));
}

const struct dim *are_several(const struct chain *chain, const struct dim *parts) {
    return clamped(chain->builder, dim_offset(chain->builder->context, parts, -1), 0,
                   fixed(chain->builder, 1));
}

// A tile of a sum that has an owner must meet the same task at every position that it sums over.
static bool can_share_summed(const struct chain *chain) {
    for (int i = 0; i < chain->sums.count; i++)
        if (chain->sums.items[i].is_owned && (chain->sums.items[i].summed_batch & chain->summed))
            return false;
    return true;
}

// Where keys are too few to go round, groups of parts each have a copy of their sums. The copies
// stay smaller than the queries.
static void deal_keys(struct chain *chain, struct chain_grid *grid) {
    struct builder *builder = chain->builder;
    struct context *context = builder->context;
    const struct dim *rows =
        times(builder, batch_count(chain, chain->summed), chain->queries.extent);
    const struct dim *room =
        dim_floor_div(context, rows, dim_scale(context, chain->keys.extent, 2));
    grid->rounds = grid->key_parts = clamped(builder, grid->parts, 1, chain->key_blocks);
    const struct dim *copies = dim_floor_div(context, grid->parts, grid->key_parts);
    grid->parts = times(builder, grid->key_parts, clamped(builder, copies, 1, room));
}

static bool has_only_key_sums(const struct chain *chain) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            return false;
    }
    return has_key_sums(chain) && !has_role(chain->kernel, MEMBER_ROW);
}

const struct dim *tasks_per_head(const struct chain *chain) {
    const struct chain_grid *grid = &chain->grid;
    return times(chain->builder, grid->parts, grid->owns_keys ? grid->key_parts : grid->segments);
}

struct chain_grid cut_chain(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct context *context = builder->context;
    const struct dim *one = fixed(builder, 1), *heads = batch_count(chain, chain->owned);
    struct chain_grid grid = {one, one, one, one, .shares_summed = can_share_summed(chain)};
    if (chain->plan.split == SPLIT_COLUMNS && has_only_key_sums(chain)) {
        grid.owns_keys = true;
        grid.key_parts = dim_max(context, chain->key_blocks, one);
        return grid;
    }
    const struct dim *blocks = times(builder, chain->query_blocks,
                                     batch_count(chain, grid.shares_summed ? chain->summed : 0));
    const struct dim *worth =
        dim_floor_div(context, head_work(chain), fixed(builder, chain->plan.share_work));
    grid.parts = parts_for_threads(builder, heads, clamped(builder, worth, 1, blocks));
    if (!has_key_sums(chain))
        return grid;
    // A row reduction needs all its keys in one task, so then every part has a copy.
    if (has_role(chain->kernel, MEMBER_ROW))
        grid.parts =
            clamped(builder, grid.parts, 1,
                    blocks_of(builder, dim_scale(context, builder->threads, COPYING_TASKS), heads));
    else
        deal_keys(chain, &grid);
    return grid;
}

// The second round merges the segments.
void cut_segments(struct chain *chain) {
    struct builder *builder = chain->builder;
    if (chain->plan.split != SPLIT_COLUMNS || !chain->is_online)
        return;
    const struct dim *most =
        dim_floor_div(builder->context, chain->key_blocks, fixed(builder, SEGMENT_BLOCKS));
    const struct dim *heads = batch_count(chain, chain->owned);
    chain->grid.parts = dim_max(builder->context, chain->query_blocks, fixed(builder, 1));
    if (dim_equals(chain->grid.parts, 1)) {
        chain->grid.segments = parts_for_threads(builder, heads, most);
    } else {
        const struct dim *wanted =
            blocks_of(builder, dim_scale(builder->context, builder->threads, SEGMENT_TASKS),
                      times(builder, heads, chain->grid.parts));
        chain->grid.segments =
            clamped(builder, wanted, 1, dim_min(builder->context, most, builder->threads));
    }
    chain->grid.rounds = dim_offset(builder->context, are_several(chain, chain->grid.segments), 1);
}

// With copies of totals, there are as many tasks as copies, and each has a share of the units.
static const struct expr *begin_unit(struct chain *chain, const struct dim *copies) {
    struct builder *builder = chain->builder;
    const struct dim *units =
        times(builder, batch_count(chain, chain->owned), tasks_per_head(chain));
    const struct dim *cost = product_cost(builder, head_work(chain));
    if (!copies)
        return begin_phase(builder, units, cost);
    enter_let(
        builder, chain->task.copy,
        begin_phase(builder, copies, times(builder, cost, blocks_of(builder, units, copies))));
    const struct expr *unit = counter(builder, "unit", units);
    enter_span(builder, share_of(builder, unit, chain->task.copy, copies));
    return unit;
}

void begin_chain_task(struct chain *chain, const struct dim *copies) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct chain_grid *grid = &chain->grid;
    struct chain_task *task = &chain->task;
    const struct dim *reusers = batch_count(chain, chain->reusing);
    // Heads that read the same bias run one after another, while it is in cache.
    const struct dim *counts[] = {batch_count(chain, chain->owned & ~chain->reusing), reusers,
                                  grid->parts, grid->owns_keys ? grid->key_parts : grid->segments};
    const struct expr *indices[COUNT_OF(counts)];
    index_unflatten(pool, begin_unit(chain, copies), counts, COUNT_OF(counts), indices);
    enter_position(chain, chain->owned & ~chain->reusing, indices[0]);
    enter_position(chain, chain->reusing, indices[1]);
    task->part = named_index(builder, "part", indices[2], grid->parts);
    task->segment = grid->owns_keys ? index_constant(pool, 0)
                                    : named_index(builder, "segment", indices[3], grid->segments);

    const struct expr *round = repeat_phase(builder, grid->rounds);
    const struct expr *passed =
        index_remainder(pool, index_add(pool, task->part, round), grid->key_parts);
    task->key_part =
        named_index(builder, "key_part", grid->owns_keys ? indices[3] : passed, grid->key_parts);
    task->is_first = expr_binary(pool, OP_LE, round, index_constant(pool, 0));
    task->is_last = expr_binary(pool, OP_LE, index_dim(pool, grid->rounds),
                                index_add(pool, round, index_constant(pool, 1)));
}

void enter_query_blocks(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *earlier =
        index_scale(pool, batch_position(chain, chain->grid.shares_summed ? chain->summed : 0),
                    chain->query_blocks);
    struct span all = {chain->query_block, index_constant(pool, 0),
                       index_dim(pool, chain->query_blocks)};
    enter_cyclic_share(builder, all, index_sub(pool, chain->task.part, earlier), chain->grid.parts);
}

void enter_some_key_blocks(struct chain *chain, const struct expr *first,
                           const struct expr *count) {
    enter_cyclic_share(chain->builder, (struct span){chain->key_block, first, count},
                       chain->task.key_part, chain->grid.key_parts);
}

void enter_key_blocks(struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    enter_some_key_blocks(chain, index_constant(pool, 0), index_dim(pool, chain->key_blocks));
}
