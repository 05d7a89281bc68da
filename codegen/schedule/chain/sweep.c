// The statements for one block of queries.
#include "codegen/schedule/chain/chain.h"

#include "codegen/substitute.h"

static bool is_streamed(const struct chain *chain, const struct chain_contraction *contraction) {
    return chain->streamed && contraction->kind != OVER_QUERIES;
}

// The operand that has the keys, over a span of them.
static struct factor key_factor(struct chain *chain, const struct chain_contraction *contraction,
                                struct span keys) {
    struct span free = whole_span(chain->builder, contraction->free);
    return contraction->kind == SCORES ? (struct factor){contraction->key_operand, keys, free}
                                       : (struct factor){contraction->key_operand, free, keys};
}

// Whether an operand is packed once for all blocks of queries, and not tile by tile. One that needs
// no turning is cheap to pack again, so a backward pass over many keys spends no memory on it.
static bool stays_packed(struct chain *chain, const struct chain_contraction *contraction) {
    enum {
        MANY_KEYS = 2048
    };
    if (is_at_most(chain->query_blocks, 1))
        return false;
    return contraction->kind == SCORES || !sums_over_queries(chain) ||
           is_at_most(chain->keys.extent, MANY_KEYS - 1);
}

void pack_keys(struct chain *chain) {
    struct span all = whole_span(chain->builder, chain->key.variable);
    EACH_CONTRACTION(each, chain) {
        if (each->key_operand && each->sweep >= 0 && stays_packed(chain, each))
            each->packed = stage_right(chain->builder, each->mma, key_factor(chain, each, all));
    }
}

static struct panels key_panels(struct chain *chain, const struct chain_contraction *contraction) {
    struct builder *builder = chain->builder;
    if (!stays_packed(chain, contraction))
        return stage_right(builder, contraction->mma, key_factor(chain, contraction, chain->key));
    const struct expr *zero = index_constant(builder->pool, 0), *begin = chain->key.begin;
    bool across = contraction->kind == SCORES;
    return panels_from(builder, contraction->mma, contraction->packed, across ? begin : zero,
                       across ? zero : begin);
}

void stage_queries(struct chain *chain, int first_sweep, int end_sweep) {
    struct builder *builder = chain->builder;
    EACH_CONTRACTION(each, chain) {
        if (!each->query_operand || each->sweep < first_sweep || each->sweep >= end_sweep)
            continue;
        struct span free = whole_span(builder, each->free);
        if (each->kind == OVER_QUERIES) {
            each->packed = stage_right(builder, each->mma,
                                       (struct factor){each->query_operand, free, chain->query});
            continue;
        }
        enum mma_kind kind =
            chain->streamed ? choose_mma(builder->target, each->value->dtype, each->value->dtype)
                            : each->mma;
        each->staged_queries =
            stage_left(builder, kind, (struct factor){each->query_operand, chain->query, free});
    }
}

static void clear_matrix(struct builder *builder, struct matrix matrix, const struct dim *rows,
                         enum dtype dtype) {
    add_fill(builder, matrix.buffer, matrix.index,
             index_dim(builder->pool, times(builder, rows, matrix.row_stride)),
             expr_real(builder->pool, dtype, 0));
}

void clear_query_sums(struct chain *chain, int first_sweep, int end_sweep) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS && each->sweep >= first_sweep && each->sweep < end_sweep)
            clear_matrix(chain->builder, each->sums, span_capacity(chain->builder, chain->query),
                         each->member->node->dtype);
    }
}

static void add_scores(struct chain *chain, const struct chain_contraction *product) {
    struct builder *builder = chain->builder;
    struct span depth = whole_span(builder, product->free);
    enum dtype dtype = product->value->dtype;
    if (is_streamed(chain, product)) {
        clear_matrix(builder, product->tile, chain->queries.extent, dtype);
        const struct expr *queries =
            load_matrix(builder, dtype, product->staged_queries, chain->query, depth);
        stream_product(builder, (struct factor){queries, chain->query, depth},
                       key_factor(chain, product, chain->key), product->tile, dtype);
        return;
    }
    struct block_product block = {product->mma, chain->query,  chain->key,
                                  depth,        product->tile, expr_bool(builder->pool, false)};
    add_mma(builder, &block, product->staged_queries, key_panels(chain, product));
}

static void add_consumer(struct chain *chain, const struct chain_contraction *consumer) {
    struct builder *builder = chain->builder;
    const struct expr *tile =
        load_matrix(builder, consumer->value->dtype, consumer->tile, chain->query, chain->key);
    struct block_product block = {
        consumer->mma, chain->query,   whole_span(builder, consumer->free),
        chain->key,    consumer->sums, expr_bool(builder->pool, true)};
    if (consumer->kind == OVER_QUERIES) {
        block.rows = chain->key;
        block.depth = chain->query;
        block.result.index = index_step(builder->pool, block.result.index, chain->key.begin,
                                        block.result.row_stride);
    }
    struct factor left = {tile, block.rows, block.depth};
    if (is_streamed(chain, consumer)) {
        stream_product(builder, left, key_factor(chain, consumer, chain->key), consumer->sums,
                       consumer->member->node->dtype);
        return;
    }
    struct matrix staged = stage_left(builder, consumer->mma, left);
    add_mma(builder, &block, staged,
            consumer->kind == OVER_KEYS ? key_panels(chain, consumer) : consumer->packed);
}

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
    EACH_CONTRACTION(each, chain) {
        if (each->kind == SCORES && each->sweep == sweep)
            add_scores(chain, each);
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

void finish_queries(struct chain *chain) {
    struct builder *builder = chain->builder;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_KEYS)
            continue;
        struct span width = whole_span(builder, each->free);
        const struct expr *value =
            load_matrix(builder, each->member->node->dtype, each->sums, chain->query, width);
        value = apply_row_factor(chain, each->row_factor, value);
        if (each->summed_batch)
            add_store(
                builder, chain->query, width,
                total_store(chain->lowering, &each->total, chain->copy, &each->labels, value));
        else
            add_turned_map(builder, chain->query, width,
                           result_stores(chain->lowering, each->member, &each->labels, value));
    }
    add_map(builder, single_span(builder), chain->query,
            space_stores(chain->lowering, &chain->point, true));
}
