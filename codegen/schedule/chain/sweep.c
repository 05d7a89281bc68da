// One sweep of a block of queries over the keys: the row program's maps, between the products.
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
    const struct expr *query = span_offset(builder, chain->query);
    store_list hoisted = {0};
    for (int i = 0; i < order.count; i++) {
        for (int j = 0; by_key[order.items[i]->id] && j < order.items[i]->operand_count; j++) {
            const struct expr *part = order.items[i]->operands[j];
            if (by_key[part->id] || !by_query[part->id] || loads[part->id] ||
                part->kind != EXPR_APPLY || !dtype_is(part->dtype, FAMILY_FLOAT))
                continue;
            const struct buffer *buffer = add_scratch(builder, SPACE_LOCAL, "hoisted", part->dtype,
                                                      span_capacity(builder, chain->query));
            PUSH(builder->context, hoisted, (struct store){buffer, query, part});
            loads[part->id] = expr_load(pool, part->dtype, buffer, query, NULL);
        }
    }
    add_map(builder, single_span(builder), chain->query, hoisted);
    for (int i = 0; hoisted.count && i < stores.count; i++)
        stores.items[i].value = expr_replace(pool, stores.items[i].value, loads);
}

// A closed tile still takes part in a row's maximum, and its place in a stored tensor gets zeros.
static void add_closed_tile(struct chain *chain, int sweep) {
    struct builder *builder = chain->builder;
    store_list by_row = {0}, by_element = {0};
    for (int i = 0; i < chain->closure.values.count; i++) {
        const struct work *work = &chain->program.works.items[i];
        struct store store = work->store;
        store.value = chain->closure.values.items[i];
        if (work->sweep != sweep)
            continue;
        store.guard = opens_sum(chain, work);
        if (!work->member || store.guard) {
            store.combines = false;
            PUSH(builder->context, by_element, store);
        } else if (store.spreads && store.combine == OP_MAX &&
                   store.value != identity_of(builder, OP_MAX, store.value->dtype)) {
            PUSH(builder->context, by_row, store);
        }
    }
    add_map(builder, chain->query, single_span(builder), by_row);
    add_map(builder, chain->query, chain->key, by_element);
}

const struct expr *open_flag(struct chain *chain) {
    return expr_load(chain->builder->pool, DTYPE_BOOL, chain->open_blocks, chain->key_block, NULL);
}

static void add_key_blocks(struct chain *chain, int sweep, store_list stores) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    enter_span(builder, chain->key_range);
    statement_list *closed = enter_if(
        builder, chain->closure.is_open ? open_flag(chain) : expr_bool(builder->pool, true));
    upcoming_list blocks = upcoming_blocks(builder, stores, chain->query, chain->key);
    int fetched = 0;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != SCORES || each->sweep != sweep)
            continue;
        bool fetches = !chain->is_gemv && fetched < blocks.count;
        add_scores(chain, each, fetches ? blocks.items[fetched++] : (struct upcoming){0});
    }
    struct map *map = add_map(builder, chain->query, chain->key, stores);
    if (map)
        map->prefetch_columns = (int)chain->block_keys->constant;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != SCORES && each->sweep == sweep)
            add_consumer(chain, each);
    }
    builder->body = closed;
    add_closed_tile(chain, sweep);
    builder->body = outside;
}

static struct span lane_span(struct builder *builder) {
    const struct dim *lanes = fixed(builder, target_lanes(builder->target));
    return whole_span(builder, expr_variable(builder->pool, "lane", lanes));
}

void clear_rows(struct chain *chain, int first_sweep, int end_sweep) {
    struct builder *builder = chain->builder;
    struct span lane = lane_span(builder);
    store_list lanes = {0}, results = {0};
    for (int i = 0; i < chain->rows.count; i++) {
        const struct chain_row *row = &chain->rows.items[i];
        const struct work *work = &chain->program.works.items[row->work];
        if (work->sweep < first_sweep || work->sweep >= end_sweep)
            continue;
        const struct expr *identity =
            identity_of(builder, work->store.combine, row->member->node->dtype);
        const struct expr *index = index_add(builder->pool, work->store.index, lane.variable);
        PUSH(builder->context, lanes, (struct store){row->lanes, index, identity});
        PUSH(builder->context, results,
             (struct store){row->results, span_offset(builder, chain->query), identity});
    }
    add_map(builder, chain->query, lane, lanes);
    add_map(builder, single_span(builder), chain->query, results);
}

void add_chain_sweep(struct chain *chain, int sweep) {
    struct builder *builder = chain->builder;
    store_list stores = open_stores(chain, sweep), folds = {0};
    hoist_row_values(chain, stores);
    add_key_blocks(chain, sweep, stores);

    struct span lane = lane_span(builder);
    for (int i = 0; i < chain->rows.count; i++) {
        const struct chain_row *row = &chain->rows.items[i];
        const struct work *work = &chain->program.works.items[row->work];
        const struct expr *index = index_add(builder->pool, work->store.index, lane.variable);
        if (work->sweep == sweep)
            PUSH(builder->context, folds,
                 (struct store){
                     row->results, span_offset(builder, chain->query),
                     expr_load(builder->pool, row->member->node->dtype, row->lanes, index, NULL),
                     .combines = true, .combine = work->store.combine});
    }
    add_map(builder, chain->query, lane, folds);
}
