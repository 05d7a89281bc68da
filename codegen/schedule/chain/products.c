// The contractions of one block of queries: staging their operands, multiplying, and storing.
#include "codegen/schedule/chain/chain.h"

static bool uses_gemv(const struct chain *chain, const struct chain_contraction *contraction) {
    return chain->plan.algorithm == ALGORITHM_GEMV && contraction->kind != OVER_QUERIES;
}

// Where the keys go round, a block's sums wait in shared scratch for the next round.
static bool outlasts_round(const struct chain *chain, const struct chain_contraction *consumer) {
    return !dim_equals(chain->grid.key_parts, 1) && !consumer->summed_batch;
}

static struct matrix add_lasting_sums(struct chain *chain,
                                      const struct chain_contraction *consumer) {
    struct builder *builder = chain->builder;
    const struct dim *stride = padded_row(builder, consumer->free->dim);
    const struct dim *elements = times(builder, span_capacity(builder, chain->query), stride);
    const struct dim *is_shared = are_several(chain, chain->grid.key_parts);
    axis_set batch = batch_axes(chain->kernel);
    const struct expr *block = index_step(builder->pool, chain->query_block,
                                          batch_position(chain, batch), chain->query_blocks);
    return (struct matrix){
        add_shareable(builder, "sums", consumer->member->node->dtype, elements, is_shared,
                      times(builder, batch_count(chain, batch), chain->query_blocks)),
        index_scale(builder->pool, block, times(builder, elements, is_shared)), stride,
        fixed(builder, 1)};
}

void place_query_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            each->sums = outlasts_round(chain, each)
                             ? add_lasting_sums(chain, each)
                             : add_tile(builder, "sums", each->member->node->dtype,
                                        span_capacity(builder, chain->query), each->free->dim);
    }
}

const struct expr *query_sum(struct chain *chain, const struct chain_contraction *consumer) {
    return load_matrix(chain->builder, consumer->member->node->dtype, consumer->sums, chain->query,
                       whole_span(chain->builder, consumer->free));
}

void stage_queries(struct chain *chain) {
    struct builder *builder = chain->builder;
    EACH_CONTRACTION(each, chain) {
        if (!each->query_operand || each->sweep < 0)
            continue;
        struct span free = whole_span(builder, each->free);
        if (each->kind == OVER_QUERIES) {
            each->packed = stage_right(builder, packing_of(each->registers),
                                       (struct factor){each->query_operand, free, chain->query});
            continue;
        }
        enum dtype dtype = each->value->dtype;
        struct packing packing = packing_of(
            uses_gemv(chain, each) ? registers_for(chain, dtype, dtype) : each->registers);
        each->staged_queries =
            stage_left(builder, packing, (struct factor){each->query_operand, chain->query, free});
    }
}

void clear_query_sums(struct chain *chain, int first_sweep, int end_sweep) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_KEYS || each->sweep < first_sweep || each->sweep >= end_sweep)
            continue;
        if (outlasts_round(chain, each))
            enter_if(builder, chain->task.is_first);
        clear_matrix(builder, each->sums, span_capacity(builder, chain->query),
                     each->member->node->dtype);
        builder->body = outside;
    }
}

// Loops over blocks of a long depth or width, and gives the block. Each is whole panels.
static struct span enter_free_blocks(struct chain *chain,
                                     const struct chain_contraction *contraction) {
    struct builder *builder = chain->builder;
    struct span free = whole_span(builder, contraction->free);
    if (!chain->plan.block_depth)
        return free;
    const struct dim *size = fixed(builder, chain->plan.block_depth);
    if (contraction->kind != SCORES)
        size = dim_round_up(builder->context, size, tile_width(contraction->registers));
    return enter_blocks(builder, "block", free, size, NULL);
}

void add_scores(struct chain *chain, const struct chain_contraction *product,
                struct upcoming upcoming) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    struct span depth = whole_span(builder, product->free);
    enum dtype dtype = product->value->dtype;
    if (uses_gemv(chain, product)) {
        clear_matrix(builder, product->tile, chain->queries.extent, dtype);
        const struct expr *queries =
            load_matrix(builder, dtype, product->staged_queries, chain->query, depth);
        add_gemv(builder, (struct factor){queries, chain->query, depth},
                 key_factor(chain, product, depth), product->tile, dtype);
        return;
    }
    statement_list *outside = builder->body;
    depth = enter_free_blocks(chain, product);
    struct block_product block = {product->registers,
                                  chain->query,
                                  chain->key,
                                  depth,
                                  product->tile,
                                  expr_binary(pool, OP_LT, index_constant(pool, 0), depth.begin),
                                  .upcoming = {upcoming}};
    struct matrix left = product->staged_queries;
    const struct dim *grouping = fixed(builder, product->registers.instruction->depth);
    left.index = index_step(pool, left.index, index_quotient(pool, depth.begin, grouping),
                            left.column_stride);
    add_mma(builder, &block, left, key_panels(chain, product, depth));
    builder->body = outside;
}

void add_consumer(struct chain *chain, const struct chain_contraction *consumer) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    struct packing packing = packing_of(consumer->registers);
    bool over_keys = consumer->kind == OVER_KEYS;
    struct factor left = {
        load_matrix(builder, consumer->value->dtype, consumer->tile, chain->query, chain->key),
        over_keys ? chain->query : chain->key, over_keys ? chain->key : chain->query};
    if (uses_gemv(chain, consumer)) {
        add_gemv(builder, left, key_factor(chain, consumer, whole_span(builder, consumer->free)),
                 consumer->sums, consumer->member->node->dtype);
        return;
    }
    statement_list *outside = builder->body;
    struct matrix staged = stage_left(builder, packing, left);
    struct span width = enter_free_blocks(chain, consumer);
    struct block_product block = {consumer->registers, left.across,    width,
                                  left.depth,          consumer->sums, expr_bool(pool, true)};
    block.result.index = index_add(pool, block.result.index, width.begin);
    add_mma(builder, &block, staged,
            over_keys ? key_panels(chain, consumer, width)
                      : panels_from(builder, packing, consumer->packed, width.begin,
                                    index_constant(pool, 0)));
    builder->body = outside;
}

void finish_queries(struct chain *chain) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_KEYS)
            continue;
        struct span width = whole_span(builder, each->free);
        const struct expr *value =
            apply_row_factor(chain, each->row_factor, query_sum(chain, each));
        if (outlasts_round(chain, each))
            enter_if(builder, chain->task.is_last);
        if (each->summed_batch)
            add_store(
                builder, chain->query, width,
                total_store(chain->lowering, &each->total, chain->task.copy, &each->labels, value));
        else
            add_transposing_map(builder, chain->query, width,
                                result_stores(chain->lowering, each->member, &each->labels, value));
        builder->body = outside;
    }
    add_map(builder, single_span(builder), chain->query,
            space_stores(chain->lowering, &chain->point, true));
}
