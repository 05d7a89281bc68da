// Sweeps of a block of queries over its open tiles: the row program's maps, between the products.
#include "codegen/schedule/chain/chain.h"

#include "codegen/substitute.h"

// Whether this is the first of the batches that a sum runs over, if its first batch is to store.
static const struct expr *opens_sum(struct chain *chain, const struct work *work) {
    struct expr_pool *pool = chain->builder->pool;
    for (int i = 0; i < chain->sums.count; i++) {
        const struct chain_sum *sum = &chain->sums.items[i];
        if (sum->total.member == work->member && sum->is_opened)
            return expr_binary(pool, OP_LE, batch_position(chain, sum->summed_batch),
                               index_constant(pool, 0));
    }
    return NULL;
}

static store_list open_stores(struct chain *chain, int sweep) {
    struct expr_pool *pool = chain->builder->pool;
    store_list stores = {0};
    for (int i = 0; i < chain->program.works.count; i++) {
        const struct work *work = &chain->program.works.items[i];
        struct store store = work->store;
        if (work->sweep != sweep || !store.buffer)
            continue;
        const struct expr *opens = opens_sum(chain, work);
        if (opens) {
            const struct expr *sum = expr_load(pool, store.value->dtype, store.buffer, store.index,
                                               expr_unary(pool, OP_NOT, opens));
            store.value = expr_binary(pool, OP_ADD, sum, store.value);
            store.combines = false;
        }
        PUSH(pool->context, stores, store);
    }
    return stores;
}

// Computes what is the same for all keys once for the sweep, and with vectors over the queries.
static void hoist_row_values(struct chain *chain, store_list stores) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    expr_list order = store_exprs(builder->context, stores);
    const bool *by_key = exprs_using(pool, order, chain->key.variable);
    const bool *by_query = exprs_using(pool, order, chain->query.variable);
    const struct expr **loads = NEW(builder->context, const struct expr *, pool->count);
    store_list hoisted = {0};
    for (int i = 0; i < order.count; i++) {
        for (int j = 0; by_key[order.items[i]->id] && j < order.items[i]->operand_count; j++) {
            const struct expr *part = order.items[i]->operands[j];
            if (by_key[part->id] || !by_query[part->id] || loads[part->id] ||
                part->kind != EXPR_APPLY || !dtype_is(part->dtype, FAMILY_FLOAT))
                continue;
            loads[part->id] = add_row_values(chain, "hoisted", part->dtype);
            PUSH(builder->context, hoisted, assignment(loads[part->id], part));
        }
    }
    add_map(builder, single_span(builder), chain->query, hoisted);
    for (int i = 0; hoisted.count && i < stores.count; i++)
        stores.items[i].value = expr_replace(pool, stores.items[i].value, loads);
}

void clear_closed_tiles(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    store_list stores = {0};
    for (int i = 0; i < chain->mask.closure.values.count; i++) {
        const struct work *work = &chain->program.works.items[i];
        struct store store = {work->store.buffer, work->store.index,
                              chain->mask.closure.values.items[i], opens_sum(chain, work)};
        if (!work->member || store.guard)
            PUSH(builder->context, stores, store);
    }
    if (!stores.count)
        return;
    statement_list *outside = builder->body;
    const struct expr *next = add_scalar(builder, "next", DTYPE_S64);
    const struct expr *is_listed = expr_binary(pool, OP_LT, next, chain->mask.count);
    const struct expr *listed = expr_load(pool, DTYPE_S64, chain->mask.blocks, next, is_listed);
    assign(builder, next, index_constant(pool, 0));
    enter_if(builder, skips_tiles(chain));
    enter_key_blocks(chain);
    statement_list *closed =
        enter_if(builder, expr_binary(pool, OP_AND, is_listed,
                                      expr_binary(pool, OP_EQ, listed, chain->key_block)));
    assign(builder, next, index_add(pool, next, index_constant(pool, 1)));
    builder->body = closed;
    add_map(builder, chain->query, chain->key, stores);
    builder->body = outside;
}

static void add_tiles(struct chain *chain, int sweep, store_list stores, struct tiles tiles) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    enter_span(builder, (struct span){chain->slot, index_constant(builder->pool, 0), tiles.count});
    enter_let(builder, chain->key_block,
              listed_block(chain, index_add(builder->pool, tiles.first, chain->slot)));
    upcoming_list blocks = upcoming_blocks(builder, stores, chain->query, chain->key);
    int fetched = 0;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != SCORES || each->sweep != sweep)
            continue;
        bool fetches = chain->plan.algorithm == ALGORITHM_GEMM && fetched < blocks.count;
        add_scores(chain, each, fetches ? blocks.items[fetched++] : (struct upcoming){0});
    }
    struct map *map = add_map(builder, chain->query, chain->key, stores);
    if (map)
        map->prefetch_columns = (int)chain->plan.block_keys;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != SCORES && each->sweep == sweep)
            add_consumer(chain, each);
    }
    builder->body = outside;
}

// Skipped tiles still take part in a row's maximum.
static const struct expr *first_partial(struct chain *chain, const struct chain_row *row) {
    enum op combine = work_of(chain, row)->store.combine;
    const struct expr *identity = identity_of(chain->builder, combine, row->result->dtype);
    if (!chain->mask.blocks || combine == OP_ADD)
        return identity;
    return expr_select(chain->builder->pool, skips_keys(chain),
                       chain->mask.closure.values.items[row->work], identity);
}

void add_chain_sweep(struct chain *chain, int sweep, struct tiles tiles) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    if (sweep >= chain->program.sweep_count)
        return;
    struct span lane = whole_span(
        builder, expr_variable(pool, "lane", fixed(builder, target_lanes(builder->target))));
    store_list stores = open_stores(chain, sweep), starts = {0}, folds = {0};
    EACH_ROW(row, chain) {
        const struct work *work = work_of(chain, row);
        if (work->sweep != sweep)
            continue;
        const struct expr *partial =
            expr_load(pool, row->result->dtype, row->lanes,
                      index_add(pool, work->store.index, lane.variable), NULL);
        PUSH(builder->context, starts, assignment(partial, first_partial(chain, row)));
        PUSH(builder->context, folds, combination(row->result, work->store.combine, partial));
    }
    add_map(builder, chain->query, lane, starts);
    hoist_row_values(chain, stores);
    struct span block = chain->query;
    chain->query = open_queries(chain);
    add_tiles(chain, sweep, stores, tiles);
    chain->query = block;
    add_map(builder, chain->query, lane, folds);
}

// An online softmax that is repeated keeps its maximum, which its early factors were made with.
void clear_sweeps(struct chain *chain, int first_sweep, int end_sweep) {
    struct builder *builder = chain->builder;
    store_list stores = {0};
    EACH_ROW(row, chain) {
        const struct work *work = work_of(chain, row);
        if (work->sweep < first_sweep || work->sweep >= end_sweep)
            continue;
        const struct expr *start = identity_of(builder, work->store.combine, row->result->dtype);
        if (chain->is_online && chain->repeats && work->store.combine == OP_MAX)
            start = expr_select(builder->pool, chain->repeats, row->result, start);
        PUSH(builder->context, stores, assignment(row->result, start));
    }
    add_map(builder, single_span(builder), chain->query, stores);
    clear_query_sums(chain, first_sweep, end_sweep);
}

void run_sweeps(struct chain *chain, int first_sweep, int end_sweep, struct tiles tiles) {
    clear_sweeps(chain, first_sweep, end_sweep);
    if (chain->is_online && first_sweep < end_sweep)
        sweep_online(chain, tiles);
    for (int sweep = first_sweep; !chain->is_online && sweep < end_sweep; sweep++)
        add_chain_sweep(chain, sweep, tiles);
}
