// The contractions of one block of queries: staging their operands, multiplying, and storing.
#include "codegen/schedule/chain/chain.h"

static bool uses_gemv(const struct chain *chain, const struct chain_contraction *contraction) {
    return chain->is_gemv && contraction->kind != OVER_QUERIES;
}

// The operand that has the keys, over a span of them.
static struct factor key_factor(struct chain *chain, const struct chain_contraction *contraction,
                                struct span keys) {
    struct span free = whole_span(chain->builder, contraction->free);
    return contraction->kind == SCORES ? (struct factor){contraction->key_operand, keys, free}
                                       : (struct factor){contraction->key_operand, free, keys};
}

// Whether an operand is packed once for all blocks of queries, and not tile by tile. One that needs
// no transposing is cheap to pack again, so a backward pass over many keys spends no memory on it.
static bool stays_packed(struct chain *chain, const struct chain_contraction *contraction) {
    enum {
        MANY_KEYS = 2048
    };
    if (is_at_most(chain->query_blocks, 1))
        return false;
    return contraction->kind == SCORES || !has_key_sums(chain) ||
           is_at_most(chain->keys.extent, MANY_KEYS - 1);
}

void pack_keys(struct chain *chain) {
    struct span all = whole_span(chain->builder, chain->key.variable);
    EACH_CONTRACTION(each, chain) {
        if (each->key_operand && each->sweep >= 0 && stays_packed(chain, each))
            each->packed = stage_right(chain->builder, packing_of(each->registers),
                                       key_factor(chain, each, all));
    }
}

static struct panels key_panels(struct chain *chain, const struct chain_contraction *contraction) {
    struct builder *builder = chain->builder;
    if (!stays_packed(chain, contraction))
        return stage_right(builder, packing_of(contraction->registers),
                           key_factor(chain, contraction, chain->key));
    const struct expr *zero = index_constant(builder->pool, 0), *begin = chain->key.begin;
    bool across = contraction->kind == SCORES;
    return panels_from(builder, packing_of(contraction->registers), contraction->packed,
                       across ? begin : zero, across ? zero : begin);
}

void stage_queries(struct chain *chain, int first_sweep, int end_sweep) {
    struct builder *builder = chain->builder;
    EACH_CONTRACTION(each, chain) {
        if (!each->query_operand || each->sweep < first_sweep || each->sweep >= end_sweep)
            continue;
        struct span free = whole_span(builder, each->free);
        if (each->kind == OVER_QUERIES) {
            each->packed = stage_right(builder, packing_of(each->registers),
                                       (struct factor){each->query_operand, free, chain->query});
            continue;
        }
        enum dtype dtype = each->value->dtype;
        struct packing packing =
            packing_of(chain->is_gemv ? usual_tile(chain, dtype, dtype) : each->registers);
        each->staged_queries =
            stage_left(builder, packing, (struct factor){each->query_operand, chain->query, free});
    }
}

void clear_query_sums(struct chain *chain, int first_sweep, int end_sweep) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS && each->sweep >= first_sweep && each->sweep < end_sweep)
            clear_matrix(chain->builder, each->sums, span_capacity(chain->builder, chain->query),
                         each->member->node->dtype);
    }
}

void add_scores(struct chain *chain, const struct chain_contraction *product,
                struct upcoming upcoming) {
    struct builder *builder = chain->builder;
    struct span depth = whole_span(builder, product->free);
    enum dtype dtype = product->value->dtype;
    if (uses_gemv(chain, product)) {
        clear_matrix(builder, product->tile, chain->queries.extent, dtype);
        const struct expr *queries =
            load_matrix(builder, dtype, product->staged_queries, chain->query, depth);
        add_gemv(builder, (struct factor){queries, chain->query, depth},
                 key_factor(chain, product, chain->key), product->tile, dtype);
        return;
    }
    struct block_product block = {product->registers,  chain->query,
                                  chain->key,          depth,
                                  product->tile,       expr_bool(builder->pool, false),
                                  .upcoming = upcoming};
    add_mma(builder, &block, product->staged_queries, key_panels(chain, product));
}

void add_consumer(struct chain *chain, const struct chain_contraction *consumer) {
    struct builder *builder = chain->builder;
    const struct expr *tile =
        load_matrix(builder, consumer->value->dtype, consumer->tile, chain->query, chain->key);
    struct block_product block = {
        consumer->registers, chain->query,   whole_span(builder, consumer->free),
        chain->key,          consumer->sums, expr_bool(builder->pool, true)};
    if (consumer->kind == OVER_QUERIES) {
        block.rows = chain->key;
        block.depth = chain->query;
        block.result.index = index_step(builder->pool, block.result.index, chain->key.begin,
                                        block.result.row_stride);
    }
    struct factor left = {tile, block.rows, block.depth};
    if (uses_gemv(chain, consumer)) {
        add_gemv(builder, left, key_factor(chain, consumer, chain->key), consumer->sums,
                 consumer->member->node->dtype);
        return;
    }
    struct matrix staged = stage_left(builder, packing_of(consumer->registers), left);
    add_mma(builder, &block, staged,
            consumer->kind == OVER_KEYS ? key_panels(chain, consumer) : consumer->packed);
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
            add_transposing_map(builder, chain->query, width,
                                result_stores(chain->lowering, each->member, &each->labels, value));
    }
    add_map(builder, single_span(builder), chain->query,
            space_stores(chain->lowering, &chain->point, true));
}
