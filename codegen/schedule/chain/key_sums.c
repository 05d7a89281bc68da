// Consumers that sum over the queries, as dK and dV do.
//
// A task that has a whole head sums it in its thread's matrix, and stores it at its end. Where
// heads are shared out, each share has a matrix that outlasts its task, for a last phase to
// combine. Which holds depends on the thread count, so the code has both.
#include "codegen/schedule/chain/chain.h"

enum {
    BLOCK_COST = 1 << 14 // of storing one block of keys, in scalar operations
};

bool has_key_sums(struct chain *chain) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_QUERIES)
            return true;
    }
    return false;
}

// 1 if heads are shared out, and else 0.
static const struct dim *is_shared(const struct chain *chain) {
    return clamped(chain->builder, dim_offset(chain->builder->context, chain->parts, -1), 0,
                   fixed(chain->builder, 1));
}

static const struct expr *has_whole_head(const struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    return expr_binary(pool, OP_LE, index_dim(pool, chain->parts), index_constant(pool, 1));
}

static axis_set head_axes(const struct chain *chain) {
    return chain->owned | chain->looped;
}

// The batch axes that a consumer keeps, of those that some other one sums over. Its matrix has the
// keys' rows for each position among them.
static axis_set kept_axes(const struct chain *chain, const struct chain_contraction *consumer) {
    return chain->summed & ~consumer->summed_batch;
}

static const struct expr *key_row(struct chain *chain, const struct chain_contraction *consumer,
                                  const struct expr *key) {
    return index_step(chain->builder->pool, key, batch_position(chain, kept_axes(chain, consumer)),
                      chain->keys.extent);
}

static struct matrix own_matrix(struct chain *chain, const struct chain_contraction *consumer,
                                const struct expr *row) {
    struct builder *builder = chain->builder;
    const struct expr *owner =
        expr_select(builder->pool, has_whole_head(chain), builder->kernel->thread,
                    batch_position(chain, head_axes(chain)));
    return partial_matrix(builder, &consumer->partials, owner, chain->part, row);
}

void begin_key_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0);
    const struct dim *shares = times(builder, chain->parts, batch_count(chain, head_axes(chain)));
    const struct dim *is_whole = dim_sub(builder->context, fixed(builder, 1), is_shared(chain));
    const struct dim *matrices = dim_max(builder->context, times(builder, is_shared(chain), shares),
                                         times(builder, is_whole, builder->threads));
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        enum dtype dtype = each->member->node->dtype;
        const struct dim *rows =
            times(builder, batch_count(chain, kept_axes(chain, each)), chain->keys.extent);
        each->partials =
            plan_partials(builder, dtype, chain->parts, matrices, rows, each->free->dim);
        each->sums = own_matrix(chain, each, key_row(chain, each, zero));
        clear_matrix(builder, own_matrix(chain, each, zero), rows, dtype);
    }
}

static void store_block(struct chain *chain, bool combines) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        struct span width = whole_span(builder, each->free);
        const struct expr *row = key_row(chain, each, chain->key.begin);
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
    enter_loop(builder, chain->key_block);
    store_block(chain, false);
    if (dim_equals(chain->parts, 1))
        return;

    const struct dim *counts[] = {
        times(builder, is_shared(chain), batch_count(chain, head_axes(chain))), chain->key_blocks};
    const struct expr *indices[2];
    begin_grid(builder, counts, 2, fixed(builder, BLOCK_COST), indices);
    enter_position(chain, head_axes(chain), indices[0]);
    enter_let(builder, chain->key_block, indices[1]);
    store_block(chain, true);
}
