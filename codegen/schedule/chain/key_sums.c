// Consumers that sum over the queries, as dK and dV do.
//
// A task that has all the queries sums them in its thread's matrix, and stores it at its end. Where
// heads are shared out, a head has a matrix whose blocks pass from task to task, or a few copies of
// one, for a last phase to store. Which holds depends on the thread count, so the code has both.
#include "codegen/schedule/chain/chain.h"

enum {
    BLOCK_COST = 1 << 14 // of storing one block of keys, in scalar operations
};

bool has_key_sums(const struct chain *chain) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_QUERIES)
            return true;
    }
    return false;
}

static const struct dim *is_shared(const struct chain *chain) {
    return are_several(chain, chain->grid.parts);
}

// The rows that a matrix has for the keys, in whole blocks.
static const struct dim *key_rows(const struct chain *chain) {
    return chain->grid.owns_keys ? chain->block_keys
                                 : times(chain->builder, chain->key_blocks, chain->block_keys);
}

static const struct expr *has_whole_head(const struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    return expr_binary(pool, OP_LE, index_dim(pool, chain->grid.parts), index_constant(pool, 1));
}

static axis_set head_axes(const struct chain *chain) {
    return chain->owned | chain->looped;
}

// The batch axes that a consumer keeps, of those that some other one sums over. Its matrix has the
// keys' rows for each position among them.
static axis_set kept_axes(const struct chain *chain, const struct chain_contraction *consumer) {
    return chain->summed & ~consumer->summed_batch;
}

// That of the current block's first key.
static const struct expr *key_row(struct chain *chain, const struct chain_contraction *consumer) {
    struct expr_pool *pool = chain->builder->pool;
    return index_step(pool, chain->grid.owns_keys ? index_constant(pool, 0) : chain->key.begin,
                      batch_position(chain, kept_axes(chain, consumer)), key_rows(chain));
}

static struct matrix own_matrix(struct chain *chain, const struct chain_contraction *consumer,
                                const struct expr *row) {
    struct builder *builder = chain->builder;
    const struct expr *owner =
        expr_select(builder->pool, has_whole_head(chain), builder->kernel->thread,
                    batch_position(chain, head_axes(chain)));
    const struct expr *copy =
        index_quotient(builder->pool, chain->task.part, chain->grid.key_parts);
    return partial_matrix(builder, &consumer->partials, owner, copy, row);
}

void begin_key_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct context *context = builder->context;
    const struct dim *copies = blocks_of(builder, chain->grid.parts, chain->grid.key_parts);
    const struct dim *matrices =
        dim_select(context, is_shared(chain),
                   times(builder, copies, batch_count(chain, head_axes(chain))), builder->threads);
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        enum dtype dtype = each->member->node->dtype;
        const struct dim *rows =
            times(builder, batch_count(chain, kept_axes(chain, each)), key_rows(chain));
        each->partials = plan_partials(builder, dtype, copies, matrices, rows, each->free->dim);
        each->sums = own_matrix(chain, each, key_row(chain, each));
        enter_if(builder, chain->task.is_first);
        enter_axes(chain, kept_axes(chain, each));
        enter_key_blocks(chain);
        clear_matrix(builder, each->sums, chain->block_keys, dtype);
        builder->body = outside;
    }
}

static void store_block(struct chain *chain, bool combines) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        struct span width = whole_span(builder, each->free);
        const struct expr *row = key_row(chain, each);
        enter_axes(chain, kept_axes(chain, each));
        struct matrix sums = combines ? combine_partials(builder, &each->partials,
                                                         batch_position(chain, head_axes(chain)),
                                                         row, chain->key, width)
                                      : own_matrix(chain, each, row);
        add_transposing_map(
            builder, chain->key, width,
            result_stores(chain->lowering, each->member, &each->labels,
                          load_matrix(builder, each->partials.dtype, sums, chain->key, width)));
        builder->body = outside;
    }
}

void finish_key_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    if (!has_key_sums(chain))
        return;
    enter_if(builder, has_whole_head(chain));
    enter_key_blocks(chain);
    store_block(chain, false);
    if (dim_equals(chain->grid.parts, 1))
        return;

    const struct dim *counts[] = {
        times(builder, is_shared(chain), batch_count(chain, head_axes(chain))), chain->key_blocks};
    const struct expr *indices[2];
    begin_grid(builder, counts, 2, fixed(builder, BLOCK_COST), indices);
    enter_position(chain, head_axes(chain), indices[0]);
    enter_let(builder, chain->key_block, indices[1]);
    store_block(chain, true);
}
