// Decoding has few queries in all. Each sweep is then a phase whose tasks are segments of the keys.
#include "codegen/schedule/chain/chain.h"

enum {
    SEGMENT_BLOCKS = 4,
    COMBINING_COST = 1 << 10, // for one head, in scalar operations
};

// The index of a query's entry in what a segment of the current head leaves for later phases.
static const struct expr *segment_row(struct chain *chain, const struct expr *segment) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *slot =
        index_step(pool, segment, batch_position(chain, chain->owned), chain->segments);
    return index_scale(pool, slot, chain->queries.extent);
}

// Combines what the segments found for the rows in the sweeps before `sweep`.
static void gather_rows(struct chain *chain, int sweep) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    struct span segment = whole_span(builder, expr_variable(pool, "segment", chain->segments));
    const struct expr *query = chain->query.variable;
    store_list starts = {0}, stores = {0};
    for (int i = 0; i < chain->rows.count; i++) {
        const struct chain_row *row = &chain->rows.items[i];
        const struct work *work = &chain->program.works.items[row->work];
        enum dtype dtype = row->member->node->dtype;
        if (work->sweep >= sweep)
            continue;
        const struct expr *index = index_add(pool, segment_row(chain, segment.variable), query);
        PUSH(builder->context, starts,
             (struct store){row->results, query, identity_of(builder, work->store.combine, dtype)});
        PUSH(builder->context, stores,
             (struct store){row->results, query, expr_load(pool, dtype, row->segments, index, NULL),
                            .combines = true, .combine = work->store.combine});
    }
    add_map(builder, single_span(builder), chain->query, starts);
    add_map(builder, segment, chain->query, stores);
}

static void leave_rows(struct chain *chain, int sweep, const struct expr *segment) {
    struct builder *builder = chain->builder;
    const struct expr *query = chain->query.variable;
    store_list stores = {0};
    for (int i = 0; i < chain->rows.count; i++) {
        const struct chain_row *row = &chain->rows.items[i];
        if (chain->program.works.items[row->work].sweep == sweep)
            PUSH(builder->context, stores,
                 (struct store){row->segments,
                                index_add(builder->pool, segment_row(chain, segment), query),
                                expr_load(builder->pool, row->member->node->dtype, row->results,
                                          query, NULL)});
    }
    add_map(builder, single_span(builder), chain->query, stores);
}

void schedule_segments(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *heads = batch_count(chain, chain->owned);
    chain->segments = parts_for_threads(
        builder, heads, dim_floor_div(context, chain->key_blocks, fixed(builder, SEGMENT_BLOCKS)));
    const struct dim *units = times(builder, heads, chain->segments);
    const struct dim *rows = times(builder, units, chain->queries.extent);
    const struct expr *head = batch_position(chain, chain->owned), *zero = index_constant(pool, 0);
    // A sweep has about half of the products.
    const struct dim *cost =
        product_cost(builder, dim_floor_div(context, head_work(chain), fixed(builder, 2)));
    lower_chain(chain);
    for (int i = 0; i < chain->rows.count; i++)
        chain->rows.items[i].segments = add_scratch(builder, SPACE_SHARED, "segment_rows",
                                                    chain->rows.items[i].member->node->dtype, rows);
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            each->partials = plan_partials(builder, each->member->node->dtype, chain->segments,
                                           units, chain->queries.extent, each->free->dim);
    }

    for (int sweep = 0; sweep < chain->program.sweep_count; sweep++) {
        const struct expr *unit = begin_phase(builder, units, cost);
        const struct expr *segment = index_remainder(pool, unit, chain->segments);
        enter_position(chain, chain->owned, index_quotient(pool, unit, chain->segments));
        chain->key_range = share_of(builder, chain->key_block, segment, chain->segments);
        EACH_CONTRACTION(each, chain) {
            if (each->kind == OVER_KEYS)
                each->sums = partial_matrix(builder, &each->partials, head, segment, zero);
        }
        gather_rows(chain, sweep);
        stage_queries(chain, sweep, sweep + 1);
        clear_query_sums(chain, sweep, sweep + 1);
        clear_rows(chain, sweep, sweep + 1);
        add_chain_sweep(chain, sweep);
        leave_rows(chain, sweep, segment);
    }

    enter_position(chain, chain->owned,
                   begin_phase(builder, heads, fixed(builder, COMBINING_COST)));
    gather_rows(chain, chain->program.sweep_count);
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            each->sums = combine_partials(builder, &each->partials, head, zero, chain->query,
                                          whole_span(builder, each->free));
    }
    finish_queries(chain);
}
