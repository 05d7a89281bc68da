// The axes and blocks of a chain, and the operands of its contractions.
#include "codegen/schedule/chain/chain.h"

enum {
    // A tile has this many register tiles of queries and about this many keys, to stay in L1.
    QUERY_TILES = 8,
    TILE_KEYS = 64,
    // Keys are split when there are few rows, few of them in all, and enough keys to share.
    SPLIT_QUERIES = 16,
    SPLIT_BATCH = 64,
    SPLIT_KEYS = 1024,
    // A shared sum's owners are too few when they give fewer tasks than this, and the batch that it
    // runs over is large enough to pay for private copies.
    FEW_TASKS = 8,
    LARGE_BATCH = 16,
    // For estimates of work: the depth of a product that takes as long as a row program does, and
    // the queries below which reading the keys is what takes the time.
    ROW_PROGRAM_DEPTH = 16,
    FEWEST_ROWS = 8,
};

const struct dim *batch_count(const struct chain *chain, axis_set set) {
    return axes_of(chain->builder, chain->kernel->shape, set).extent;
}

const struct expr *batch_position(struct chain *chain, axis_set set) {
    struct axes axes = axes_of(chain->builder, chain->kernel->shape, set);
    return flatten_axes(chain->builder, &axes, &chain->point);
}

void enter_position(struct chain *chain, axis_set set, const struct expr *position) {
    struct axes axes = axes_of(chain->builder, chain->kernel->shape, set);
    struct point values = {0};
    spread_axes(chain->builder, &axes, position, &values);
    for (int i = 0; i < axes.count; i++)
        enter_let(chain->builder, chain->point.at[axes.numbers[i]], values.at[axes.numbers[i]]);
}

void enter_axes(struct chain *chain, axis_set set) {
    for (int axis = 0; axis < chain->kernel->rank; axis++)
        if (has_axis(set, axis))
            enter_loop(chain->builder, chain->point.at[axis]);
}

const struct dim *head_work(struct chain *chain) {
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

static axis_set batch_axes(const struct chain *chain) {
    return all_axes(chain->kernel->rank) & ~chain->kernel->inner & ~chain->kernel->queries;
}

struct register_tile usual_tile(const struct chain *chain, enum dtype left, enum dtype right) {
    const struct target *target = chain->builder->target;
    return tile_for(target, best_instruction(target, left, right));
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
    product->registers =
        usual_tile(chain, product->query_operand->dtype, product->key_operand->dtype);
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
    const struct expr *other =
        lower_factor(chain->lowering, node, 1 - member->operand, &consumer->labels);
    *(consumer->kind == OVER_KEYS ? &consumer->key_operand : &consumer->query_operand) = other;
    consumer->registers = usual_tile(chain, scores->dtype, other->dtype);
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
        const struct dim *tasks = times(
            chain->builder, batch_count(chain, batch_axes(chain) & ~summed), chain->query_blocks);
        sum.is_owned = summed == sum.summed_batch &&
                       (!is_at_most(tasks, FEW_TASKS - 1) || is_at_most(batch, LARGE_BATCH - 1));
        sum.is_opened = sum.is_owned && reduce_op(member->node) == OP_ADD &&
                        dim_is_constant(batch) && batch->constant > 0;
    }
    if (sum.is_owned)
        chain->looped |= sum.summed_batch;
    PUSH(chain->builder->context, chain->sums, sum);
}

// Such a chain is better shared out by keys, which each share of its queries would pack again.
static bool is_long_forward(const struct chain *chain) {
    int results = 0;
    for (int i = 0; i < chain->kernel->members.count; i++)
        results += chain->kernel->members.items[i].role == MEMBER_CONSUMER;
    return results == 1 && !has_role(chain->kernel, MEMBER_SUM) &&
           !is_at_most(chain->keys.extent, SPLIT_KEYS - 1);
}

static void choose_blocks(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct target *target = builder->target;
    const struct dim *queries = chain->queries.extent;
    // Blocks are whole register tiles both ways, and an even number of steps of a depth.
    int unit = 2 * target->tuning->tile_rows;
    const struct dim *height = fixed(builder, (int64_t)QUERY_TILES * target->tuning->tile_rows);
    if (dim_is_constant(queries)) {
        const struct dim *batch = batch_count(chain, batch_axes(chain));
        const struct dim *count = blocks_of(builder, queries, height);
        if (is_at_most(times(builder, batch, count), 1) && queries->constant > SPLIT_QUERIES &&
            !is_long_forward(chain))
            count = fixed(builder, 2);
        height = even_block(builder, queries, count, unit);
    }
    int width = tile_width(usual_tile(chain, DTYPE_F32, DTYPE_F32));
    chain->block_queries = height;
    chain->block_keys = fixed(builder, (int64_t)(TILE_KEYS + width - 1) / width * width);
    chain->query_blocks = blocks_of(builder, queries, height);
    chain->key_blocks = blocks_of(builder, chain->keys.extent, chain->block_keys);
    chain->query_block = counter(builder, "query_block", chain->query_blocks);
    chain->key_block = counter(builder, "key_block", chain->key_blocks);
    chain->query = block_span(builder, expr_variable(builder->pool, "query", queries),
                              chain->query_block, height);
    chain->key = block_span(builder, expr_variable(builder->pool, "key", chain->keys.extent),
                            chain->key_block, chain->block_keys);
    chain->key_range =
        share_of(builder, chain->key_block, index_constant(builder->pool, 0), fixed(builder, 1));
    chain->is_gemv = is_at_most(queries, GEMV_ROWS) && queries->constant > 0;
}

static bool should_split_keys(struct chain *chain) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_QUERIES || each->summed_batch)
            return false;
    }
    const struct dim *batch = batch_count(chain, batch_axes(chain));
    return chain->sums.count == 0 &&
           (is_at_most(chain->queries.extent, SPLIT_QUERIES) || is_at_most(batch, FEW_TASKS - 1)) &&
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
