// The axes and blocks of a chain, and the operands of its contractions.
#include "codegen/schedule/chain/chain.h"

enum {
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

axis_set batch_axes(const struct kernel *kernel) {
    return all_axes(kernel->rank) & ~kernel->inner & ~kernel->queries;
}

axis_set batch_axes_of(const struct chain *chain, const struct expr *value) {
    axis_set axes = 0;
    for (int axis = 0; axis < chain->kernel->rank; axis++)
        if (has_axis(batch_axes(chain->kernel), axis) &&
            chain->point.at[axis]->kind == EXPR_VARIABLE &&
            expr_uses(chain->builder->context, value, chain->point.at[axis]))
            axes |= axis_bit(axis);
    return axes;
}

const struct expr *add_row_values(struct chain *chain, const char *name, enum dtype dtype) {
    struct builder *builder = chain->builder;
    const struct buffer *buffer =
        add_scratch(builder, SPACE_LOCAL, name, dtype, span_capacity(builder, chain->query));
    return expr_load(builder->pool, dtype, buffer, span_offset(builder, chain->query), NULL);
}

static void arrange_product(struct chain *chain, struct chain_contraction *product) {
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
        registers_for(chain, product->query_operand->dtype, product->key_operand->dtype);
}

static void arrange_consumer(struct chain *chain, struct chain_contraction *consumer) {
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
    consumer->summed_batch = summed & batch_axes(chain->kernel);
    const struct expr *other =
        lower_factor(chain->lowering, node, 1 - member->operand, &consumer->labels);
    *(consumer->kind == OVER_KEYS ? &consumer->key_operand : &consumer->query_operand) = other;
    consumer->registers = registers_for(chain, scores->dtype, other->dtype);
    if (consumer->kind == OVER_QUERIES)
        chain->summed |= consumer->summed_batch;
}

// A sum that keeps queries and keys is as large as a head's scores, so it gets no copies if that
// can be helped. The batch axes that it runs over are then looped over inside a task.
static void arrange_sum(struct chain *chain, const struct member *member) {
    struct chain_sum sum = {.total.member = member};
    if (member->node->op == OP_REDUCE) {
        axis_set summed = 0, dropped = node_axes(member->node, 1);
        for (int axis = 0; axis < chain->kernel->rank; axis++)
            summed |= has_axis(dropped, axis) ? axis_bit(member->axes[axis]) : 0;
        sum.summed_batch = summed & batch_axes(chain->kernel);
        const struct dim *batch = batch_count(chain, sum.summed_batch);
        const struct dim *tasks =
            times(chain->builder, batch_count(chain, batch_axes(chain->kernel) & ~summed),
                  chain->query_blocks);
        sum.is_owned = summed == sum.summed_batch &&
                       (!is_at_most(tasks, FEW_TASKS - 1) || is_at_most(batch, LARGE_BATCH - 1));
        sum.is_opened = sum.is_owned && reduce_op(member->node) == OP_ADD &&
                        dim_is_constant(batch) && batch->constant > 0;
    }
    if (sum.is_owned)
        chain->looped |= sum.summed_batch;
    PUSH(chain->builder->context, chain->sums, sum);
}

static void cut_blocks(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct dim *queries = chain->queries.extent;
    const struct dim *height = fixed(builder, chain->plan.block_queries);
    chain->block_keys = fixed(builder, chain->plan.block_keys);
    chain->query_blocks = blocks_of(builder, queries, height);
    chain->key_blocks = blocks_of(builder, chain->keys.extent, chain->block_keys);
    chain->query_block = counter(builder, "query_block", chain->query_blocks);
    chain->key_block = counter(builder, "key_block", chain->key_blocks);
    chain->query = block_span(builder, expr_variable(builder->pool, "query", queries),
                              chain->query_block, height);
    chain->key = block_span(builder, expr_variable(builder->pool, "key", chain->keys.extent),
                            chain->key_block, chain->block_keys);
}

void arrange_chain(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct kernel *kernel = chain->kernel;
    chain->queries = axes_of(builder, kernel->shape, kernel->queries);
    chain->keys = axes_of(builder, kernel->shape, kernel->inner);
    cut_blocks(chain);
    for (int axis = 0; axis < kernel->rank; axis++) {
        if (has_axis(batch_axes(chain->kernel), axis))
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
            arrange_sum(chain, member);
        else if (member->role == MEMBER_PRODUCT)
            arrange_product(chain, &contraction);
        else if (member->role == MEMBER_CONSUMER)
            arrange_consumer(chain, &contraction);
        if (contraction.free)
            PUSH(builder->context, chain->contractions, contraction);
    }
    chain->looped &= ~chain->summed;
    chain->owned = batch_axes(chain->kernel) & ~chain->looped & ~chain->summed;
}
