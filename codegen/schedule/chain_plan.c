#include "codegen/schedule/chain.h"

#include <stdlib.h>

enum {
    // A tile has this many register tiles of queries and about this many keys, to stay in L1.
    QUERY_TILES = 16,
    TILE_KEYS = 64,
    // Keys are split when there are few rows, few of them in all, and enough keys to share.
    SPLIT_QUERIES = 16,
    SPLIT_BATCH = 64,
    SPLIT_KEYS = 1024,
    // A shared sum's owners are too few when they give fewer tasks than this, and the batch that it
    // runs over is large enough to pay for private copies.
    FEW_TASKS = 8,
    LARGE_BATCH = 16,
};

const struct dim *batch_count(const struct chain *chain, axis_set set) {
    return axes_of(chain->builder, chain->kernel->shape, set).extent;
}

const struct expr *batch_position(struct chain *chain, axis_set set) {
    struct axes axes = axes_of(chain->builder, chain->kernel->shape, set);
    return flatten_axes(chain->builder, &axes, &chain->point);
}

static axis_set batch_axes(const struct chain *chain) {
    return all_axes(chain->kernel->rank) & ~chain->kernel->inner & ~chain->kernel->queries;
}

static void plan_product(struct chain *chain, struct chain_contraction *product) {
    const struct node *node = product->member->node;
    struct contraction contraction = contraction_of(node);
    int key_side = 0;
    for (int label = 0; label < node->rank; label++) {
        product->labels.at[label] = chain->point.at[product->member->axes[label]];
        if (has_axis(chain->kernel->inner, product->member->axes[label]))
            key_side = has_axis(contraction.in_operand[1], label);
    }
    struct axes depth = axes_of(chain->builder, contraction.extents, contraction.summed);
    product->free = expr_variable(chain->builder->pool, "depth", depth.extent);
    spread_axes(chain->builder, &depth, product->free, &product->labels);
    product->query_operand = lower_factor(chain->lowering, node, 1 - key_side, &product->labels);
    product->key_operand = lower_factor(chain->lowering, node, key_side, &product->labels);
    product->mma = choose_mma(chain->builder->target, product->query_operand->dtype, product->key_operand->dtype);
}

static void plan_consumer(struct chain *chain, struct chain_contraction *consumer) {
    const struct member *member = consumer->member;
    const struct node *node = member->node, *scores = node->operands[member->operand];
    struct contraction contraction = contraction_of(node);
    axis_set summed = 0;
    for (int axis = 0; axis < scores->rank; axis++) {
        int label = contraction.labels[member->operand][axis];
        consumer->labels.at[label] = chain->point.at[member->axes[axis]];
        if (has_axis(contraction.summed, label))
            summed |= axis_bit(member->axes[axis]);
    }
    struct axes width = axes_of(chain->builder, contraction.extents,
                                all_axes(node->rank) & ~contraction.in_operand[member->operand]);
    consumer->free = expr_variable(chain->builder->pool, "width", width.extent);
    spread_axes(chain->builder, &width, consumer->free, &consumer->labels);
    consumer->kind = summed & chain->kernel->inner ? OVER_KEYS : OVER_QUERIES;
    consumer->summed_batch = summed & batch_axes(chain);
    const struct expr *other = lower_factor(chain->lowering, node, 1 - member->operand, &consumer->labels);
    *(consumer->kind == OVER_KEYS ? &consumer->key_operand : &consumer->query_operand) = other;
    consumer->mma = choose_mma(chain->builder->target, scores->dtype, other->dtype);
    if (consumer->kind == OVER_QUERIES)
        chain->summed |= consumer->summed_batch;
}

// A sum that keeps queries and keys is as large as a head's scores, so it gets no copies if that
// can be helped. The batch axes that it runs over are then looped over inside a task.
static void plan_sum(struct chain *chain, const struct member *member) {
    struct chain_sum sum = {.total.member = member};
    if (member->node->op == OP_REDUCE) {
        axis_set summed = 0, dropped = node_axes(member->node, 1);
        for (int axis = 0; axis < chain->kernel->rank; axis++)
            summed |= has_axis(dropped, axis) ? axis_bit(member->axes[axis]) : 0;
        sum.summed_batch = summed & batch_axes(chain);
        const struct dim *batch = batch_count(chain, sum.summed_batch);
        const struct dim *tasks = times(chain->builder, batch_count(chain, batch_axes(chain) & ~summed), chain->query_blocks);
        sum.is_owned = summed == sum.summed_batch &&
                       (!is_at_most(tasks, FEW_TASKS - 1) || is_at_most(batch, LARGE_BATCH - 1));
        sum.is_opened = sum.is_owned && reduce_op(member->node) == OP_ADD && dim_is_constant(batch) && batch->constant > 0;
    }
    if (sum.is_owned)
        chain->looped |= sum.summed_batch;
    PUSH(chain->builder->context, chain->sums, sum);
}

static void choose_blocks(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct target *target = builder->target;
    const struct dim *queries = chain->queries.extent;
    // Blocks are whole register tiles both ways, and an even number of steps of a depth.
    int unit = 2 * target->tile_rows;
    const struct dim *height = fixed(builder, (int64_t)tuned("BQ", QUERY_TILES) * target->tile_rows);
    if (dim_is_constant(queries)) {
        const struct dim *batch = batch_count(chain, batch_axes(chain));
        const struct dim *count = blocks_of(builder, queries, height);
        if (is_at_most(times(builder, batch, count), 1) && queries->constant > SPLIT_QUERIES)
            count = fixed(builder, 2);
        height = even_block(builder, queries, count, unit);
    }
    int width = panel_width(target, MMA_F32);
    chain->block_queries = height;
    chain->block_keys = fixed(builder, (int64_t)(tuned("BK", TILE_KEYS) + width - 1) / width * width);
    chain->query_blocks = blocks_of(builder, queries, height);
    chain->key_blocks = blocks_of(builder, chain->keys.extent, chain->block_keys);
    chain->query_block = counter(builder, "query_block", chain->query_blocks);
    chain->key_block = counter(builder, "key_block", chain->key_blocks);
    chain->query = block_span(builder, expr_variable(builder->pool, "query", queries), chain->query_block, height);
    chain->key = block_span(builder, expr_variable(builder->pool, "key", chain->keys.extent), chain->key_block, chain->block_keys);
    chain->key_range = share_of(builder, chain->key_block, index_constant(builder->pool, 0), fixed(builder, 1));
    chain->streamed = is_at_most(queries, STREAMED_ROWS) && queries->constant > 0;
    chain->packs_keys = !is_at_most(chain->query_blocks, 1);
}

static bool should_split_keys(const struct chain *chain) {
    for (int i = 0; i < chain->contractions.count; i++)
        if (chain->contractions.items[i].kind == OVER_QUERIES || chain->contractions.items[i].summed_batch)
            return false;
    const struct dim *batch = batch_count(chain, batch_axes(chain));
    return chain->sums.count == 0 && is_at_most(chain->queries.extent, SPLIT_QUERIES) &&
           dim_equals(chain->query_blocks, 1) && !is_at_most(chain->keys.extent, SPLIT_KEYS - 1) &&
           (!dim_is_constant(batch) || batch->constant < SPLIT_BATCH);
}

void plan_chain(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct kernel *kernel = chain->kernel;
    chain->queries = axes_of(builder, kernel->shape, kernel->queries);
    chain->keys = axes_of(builder, kernel->shape, kernel->inner);
    choose_blocks(chain);
    for (int axis = 0; axis < kernel->rank; axis++) {
        if (has_axis(batch_axes(chain), axis))
            chain->point.at[axis] = counter(builder, "batch", kernel->shape[axis]);
        else
            chain->lowering->order[axis] += (has_axis(kernel->inner, axis) ? 2 : 1) * MAX_RANK;
    }
    spread_axes(builder, &chain->queries, chain->query.variable, &chain->point);
    spread_axes(builder, &chain->keys, chain->key.variable, &chain->point);

    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        struct chain_contraction contraction = {member};
        if (member->role == MEMBER_SUM)
            plan_sum(chain, member);
        else if (member->role == MEMBER_PRODUCT)
            plan_product(chain, &contraction);
        else if (member->role == MEMBER_CONSUMER)
            plan_consumer(chain, &contraction);
        if (contraction.free)
            PUSH(builder->context, chain->contractions, contraction);
    }
    chain->looped &= ~chain->summed;
    chain->owned = batch_axes(chain) & ~chain->looped & ~chain->summed;
    chain->splits_keys = should_split_keys(chain);
}

static struct matrix add_score_tile(struct chain *chain, const char *name, enum dtype dtype) {
    struct builder *builder = chain->builder;
    const struct dim *elements = times(builder, span_capacity(builder, chain->query), chain->block_keys);
    return (struct matrix){add_scratch(builder, SPACE_LOCAL, name, dtype, elements),
                           index_constant(builder->pool, 0), chain->block_keys, fixed(builder, 1)};
}

static void lower_product(struct chain *chain, struct chain_contraction *product) {
    struct builder *builder = chain->builder;
    const struct node *node = product->member->node;
    product->tile = add_score_tile(chain, "scores", node->dtype);
    product->value = expr_load(builder->pool, node->dtype, product->tile.buffer,
                               tile_index(builder, product->tile, chain->query, chain->key), NULL);
    PUSH(builder->context, chain->program.sources, (struct source){product->value, 0, true});
    bind_anchor(chain->lowering, node, product->value);
}

static void lower_row(struct chain *chain, const struct member *member) {
    struct builder *builder = chain->builder;
    enum dtype dtype = member->node->dtype;
    const struct dim *height = span_capacity(builder, chain->query);
    const struct dim *lanes = fixed(builder, target_lanes(builder->target));
    struct chain_row row = {member, chain->program.works.count,
                            add_scratch(builder, SPACE_LOCAL, "lanes", dtype, times(builder, height, lanes)),
                            add_scratch(builder, SPACE_LOCAL, "rows", dtype, height)};
    const struct expr *query = span_offset(builder, chain->query);
    add_row_reduction(chain->lowering, &chain->program, member, &chain->point,
                      (struct store){row.lanes, index_scale(builder->pool, query, lanes), .spreads = true},
                      expr_load(builder->pool, dtype, row.results, query, NULL));
    PUSH(builder->context, chain->rows, row);
}

static bool scales_freely(enum dtype dtype) {
    return dtype == DTYPE_F64 || dtype == DTYPE_F32 || dtype == DTYPE_BF16;
}

// `value` without the factor that the whole row shares and that is known last. That is multiplied
// into `factor`.
static const struct expr *split_row_factor(struct chain *chain, const struct expr *value,
                                           const struct expr **factor) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *const *x = value->operands;
    if (value->kind != EXPR_APPLY)
        return value;
    // Rounding to bf16 is relative, over all of f32's range, so it is the same before as after.
    bool keeps_scale = value->op == OP_CAST && scales_freely(value->dtype) && scales_freely(x[0]->dtype);
    if (keeps_scale)
        return expr_cast(pool, split_row_factor(chain, x[0], factor), value->dtype);
    if (value->op == OP_SELECT && is_zero(x[2]))
        return expr_select(pool, x[0], split_row_factor(chain, x[1], factor), x[2]);
    for (int side = 1; side >= 0 && (value->op == OP_MUL || (value->op == OP_DIV && side)); side--) {
        const struct expr *operands[] = {x[0], x[1]};
        int sweep = earliest_sweep(pool->context, &chain->program, x[side]);
        if (sweep <= earliest_sweep(pool->context, &chain->program, x[1 - side]))
            continue;
        if (!expr_uses(pool->context, x[side], chain->key.variable)) {
            *factor = expr_binary(pool, value->op, *factor, expr_cast(pool, x[side], (*factor)->dtype));
            return x[1 - side];
        }
        if (value->op == OP_MUL) {
            operands[side] = split_row_factor(chain, x[side], factor);
            return expr_apply(pool, OP_MUL, operands);
        }
    }
    if (value->op == OP_DIV)
        return expr_binary(pool, OP_DIV, split_row_factor(chain, x[0], factor), x[1]);
    return value;
}

// A softmax's division by its sum can wait until after P V, which spares a whole sweep.
static const struct expr *defer_row_factor(struct chain *chain, struct chain_contraction *consumer,
                                           const struct expr *value) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    if (consumer->kind != OVER_KEYS || is_at_most(chain->key_blocks, 1) || !scales_freely(value->dtype))
        return value;
    for (int i = 0; i < chain->contractions.count; i++)
        if (chain->contractions.items[i].kind == OVER_QUERIES)
            return value; // that sweep is needed anyway
    const struct expr *one = expr_real(pool, consumer->member->node->dtype, 1), *factor = one;
    const struct expr *rest = split_row_factor(chain, value, &factor);
    if (earliest_sweep(pool->context, &chain->program, rest) == earliest_sweep(pool->context, &chain->program, value))
        return value;
    const struct expr *has_keys = expr_binary(pool, OP_LT, index_constant(pool, 0), index_dim(pool, chain->keys.extent));
    consumer->row_factor = expr_select(pool, has_keys, factor, one);
    return rest;
}

// A consumer's work has no place yet: it gets a tile when its sweep is built.
static void lower_consumer(struct chain *chain, struct chain_contraction *consumer) {
    const struct member *member = consumer->member;
    const struct expr *value = lower_at(chain->lowering, member->node->operands[member->operand], member->axes, &chain->point);
    value = defer_row_factor(chain, consumer, value);
    if (mma_grouping(consumer->mma) == 1 || (chain->streamed && consumer->kind == OVER_KEYS))
        value = expr_cast(chain->builder->pool, value, member->node->dtype);
    add_work(chain->builder->context, &chain->program, (struct store){.value = value}, member);
}

// Nothing may be added up for good before the closed tiles are known to be idle.
static void find_closed_tiles(struct chain *chain) {
    struct context *context = chain->builder->context;
    struct row_program *program = &chain->program;
    if (chain->splits_keys || is_at_most(chain->key_blocks, 1))
        return;
    chain->closure = find_closure(chain->builder, program, chain->key.variable);
    for (int i = 0; i < chain->closure.vanishing.count; i++) {
        int sweep = earliest_sweep(context, program, chain->closure.vanishing.items[i]);
        chain->checked_sweeps = sweep > chain->checked_sweeps ? sweep : chain->checked_sweeps;
    }
    for (int i = 0; i < program->works.count; i++) {
        struct work *work = &program->works.items[i];
        bool is_row = work->member && work->member->role == MEMBER_ROW;
        if (!is_row && work->sweep < chain->checked_sweeps)
            work->sweep = chain->checked_sweeps;
    }
}

static struct saving saving_of(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct dim *tile = times(builder, span_capacity(builder, chain->query), chain->block_keys);
    struct matrix block = {NULL, index_scale(builder->pool, chain->key_block, tile), chain->block_keys, fixed(builder, 1)};
    struct saving saving = {SPACE_LOCAL, times(builder, tile, chain->key_blocks)};
    if (chain->splits_keys) {
        block.index = index_step(builder->pool, block.index, batch_position(chain, chain->owned), saving.elements);
        saving.space = SPACE_SHARED;
        saving.elements = times(builder, saving.elements, batch_count(chain, chain->owned));
    }
    chain->saved_tile = block;
    saving.index = tile_index(builder, block, chain->query, chain->key);
    return saving;
}

static struct chain_contraction *contraction_for(struct chain *chain, const struct member *member) {
    struct chain_contraction *contraction = chain->contractions.items;
    while (contraction->member != member)
        contraction++;
    return contraction;
}

// Gives each value that is consumed a tile: where it is saved anyway, or over scores that its sweep
// has no more use for, so that little of L1 is touched.
static void place_consumed(struct chain *chain, int sweep) {
    struct builder *builder = chain->builder;
    struct row_program *program = &chain->program;
    int next_product = 0;
    for (int i = 0; i < program->works.count; i++) {
        struct work *work = &program->works.items[i];
        if (work->sweep != sweep || !work->member || work->member->role != MEMBER_CONSUMER)
            continue;
        struct chain_contraction *consumer = contraction_for(chain, work->member);
        consumer->sweep = sweep;
        consumer->value = work->store.value;
        for (int j = 0; j < chain->contractions.count && !consumer->tile.buffer; j++) {
            const struct chain_contraction *other = &chain->contractions.items[j];
            if (other->kind != SCORES && other->value == consumer->value && other->sweep == sweep)
                consumer->tile = other->tile;
        }
        if (!consumer->tile.buffer && work->saved_in) {
            consumer->tile = chain->saved_tile;
            consumer->tile.buffer = work->saved_in;
        }
        if (consumer->tile.buffer)
            continue;
        while (next_product < chain->contractions.count && !consumer->tile.buffer) {
            const struct chain_contraction *product = &chain->contractions.items[next_product++];
            if (product->kind == SCORES && product->value->dtype == consumer->value->dtype)
                consumer->tile = product->tile;
        }
        if (!consumer->tile.buffer)
            consumer->tile = add_score_tile(chain, "consumed", consumer->value->dtype);
        work->store.buffer = consumer->tile.buffer;
        work->store.index = tile_index(builder, consumer->tile, chain->query, chain->key);
    }
}

static void place_products(struct chain *chain) {
    const struct row_program *program = &chain->program;
    for (int i = 0; i < chain->contractions.count; i++) {
        struct chain_contraction *product = &chain->contractions.items[i];
        if (product->kind != SCORES)
            continue;
        product->sweep = -1;
        for (int j = 0; j < program->works.count; j++) {
            const struct store *store = &program->works.items[j].store;
            const struct expr *parts[] = {store->value, store->index, store->guard};
            for (int k = 0; k < COUNT_OF(parts); k++)
                if (parts[k] && expr_uses(chain->builder->context, parts[k], product->value))
                    product->sweep = program->works.items[j].sweep;
        }
    }
}

static void find_reuse(struct chain *chain) {
    struct context *context = chain->builder->context;
    expr_list values = {0};
    for (int i = 0; i < chain->program.works.count; i++)
        PUSH(context, values, chain->program.works.items[i].store.value);
    expr_list all = exprs_below(context, values.items, values.count);
    for (int i = 0; i < all.count; i++) {
        const struct expr *load = all.items[i];
        if (load->kind != EXPR_LOAD || load->buffer->space != SPACE_ARGUMENT ||
            !expr_uses(context, load, chain->query.variable) || !expr_uses(context, load, chain->key.variable))
            continue;
        for (int axis = 0; axis < chain->kernel->rank; axis++)
            if (has_axis(chain->owned, axis) && !expr_uses(context, load, chain->point.at[axis]))
                chain->reusing |= axis_bit(axis);
    }
}

void lower_chain(struct chain *chain) {
    struct context *context = chain->builder->context;
    for (int i = 0; i < chain->contractions.count; i++)
        if (chain->contractions.items[i].kind == SCORES)
            lower_product(chain, &chain->contractions.items[i]);
    for (int i = 0; i < chain->kernel->members.count; i++)
        if (chain->kernel->members.items[i].role == MEMBER_ROW)
            lower_row(chain, &chain->kernel->members.items[i]);
    for (int i = 0; i < chain->contractions.count; i++)
        if (chain->contractions.items[i].kind != SCORES)
            lower_consumer(chain, &chain->contractions.items[i]);
    const struct expr *only = index_constant(chain->builder->pool, 0);
    for (int i = 0; i < chain->sums.count; i++) {
        const struct chain_sum *sum = &chain->sums.items[i];
        add_work(context, &chain->program,
                 contribution(chain->lowering, &sum->total, sum->is_owned ? only : chain->copy, &chain->point), sum->total.member);
    }
    store_list stores = space_stores(chain->lowering, &chain->point, false);
    for (int i = 0; i < stores.count; i++)
        add_work(context, &chain->program, stores.items[i], NULL);

    find_reuse(chain);
    find_closed_tiles(chain);
    save_between_sweeps(chain->builder, &chain->program, chain->key.variable, saving_of(chain));
    place_products(chain);
    for (int sweep = 0; sweep < chain->program.sweep_count; sweep++)
        place_consumed(chain, sweep);
}
