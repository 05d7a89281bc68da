#include "codegen/schedule/totals.h"

enum {
    BLOCK_ELEMENTS = 8192,
    VISIT_COST = 4, // in scalar operations
};

struct total plan_total(struct lowering *lowering, const struct member *member,
                        const struct dim *parts) {
    struct builder *builder = lowering->builder;
    const struct node *node = member->node;
    struct total total = {member, node->op == OP_REDUCE ? reduce_op(node) : OP_ADD, parts};
    if (!member->stored || !dim_equals(parts, 1))
        total.copies = add_scratch(builder, SPACE_SHARED, "partial", node->dtype,
                                   times(builder, parts, node_elements(builder->context, node)));
    return total;
}

struct store total_store(struct lowering *lowering, const struct total *total,
                         const struct expr *part, const struct point *result,
                         const struct expr *value) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct node *node = total->member->node;
    struct store store = {.buffer = total->copies};
    if (total->copies)
        store.index = index_step(pool, index_flatten(pool, result->at, node->shape, node->rank),
                                 part, node_elements(pool->context, node));
    else
        store = member_place(lowering, total->member, result);
    store.value = value;
    store.combines = true;
    store.combine = total->combine;
    return store;
}

struct store contribution(struct lowering *lowering, const struct total *total,
                          const struct expr *part, const struct point *point) {
    const struct member *member = total->member;
    const struct node *node = member->node;
    const struct expr *value = lower_at(lowering, node->operands[0], member->axes, point);
    if (node->op == OP_REDUCE) {
        struct point result = reduced_point(member, point);
        return total_store(lowering, total, part, &result, value);
    }
    struct point result = {0};
    const struct expr *guard = scatter_target(lowering, member, point, &result);
    struct store store = total_store(lowering, total, part, &result, value);
    store.guard = guard;
    return store;
}

struct result_block begin_result(struct builder *builder, const struct node *node,
                                 const struct dim *visits) {
    struct context *context = builder->context;
    axis_set last = node->rank ? axis_bit(node->rank - 1) : 0;
    struct axes rows = axes_of(builder, node->shape, all_axes(node->rank) & ~last);
    struct axes columns = axes_of(builder, node->shape, last);
    const struct dim *most = fixed(builder, BLOCK_ELEMENTS);
    const struct dim *width = clamped(builder, columns.extent, 1, most);
    const struct dim *height = rows_within(builder, BLOCK_ELEMENTS, width, rows.extent);
    const struct dim *counts[] = {blocks_of(builder, rows.extent, height),
                                  blocks_of(builder, columns.extent, most)};
    const struct dim *cost = times(builder, times(builder, width, height), visits);
    const struct expr *indices[2];
    begin_grid(builder, counts, 2, dim_scale(context, cost, VISIT_COST), indices);
    struct result_block block = {
        block_span(builder, expr_variable(builder->pool, "row", rows.extent), indices[0], height),
        block_span(builder, expr_variable(builder->pool, "column", columns.extent), indices[1],
                   most),
    };
    spread_axes(builder, &rows, block.rows.variable, &block.point);
    spread_axes(builder, &columns, block.columns.variable, &block.point);
    return block;
}

void clear_total(struct lowering *lowering, const struct total *total) {
    struct builder *builder = lowering->builder;
    const struct node *node = total->member->node;
    struct result_block block = begin_result(builder, node, total->parts);
    const struct expr *part = counter(builder, "part", total->parts);
    enter_loop(builder, part);
    struct store store = total_store(lowering, total, part, &block.point,
                                     identity_of(builder, total->combine, node->dtype));
    store.combines = false;
    add_store(builder, block.rows, block.columns, store);
}

static const struct expr *copy_value(struct lowering *lowering, const struct total *total,
                                     const struct expr *part, const struct point *result) {
    struct store place = total_store(lowering, total, part, result, NULL);
    return expr_load(lowering->builder->pool, total->member->node->dtype, place.buffer, place.index,
                     NULL);
}

void finish_total(struct lowering *lowering, const struct total *total) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *first = index_constant(pool, 0);
    struct result_block block = begin_result(builder, total->member->node, total->parts);
    statement_list *task = builder->body;
    if (!dim_equals(total->parts, 1)) {
        const struct expr *part = enter_later_parts(builder, total->parts);
        add_store(builder, block.rows, block.columns,
                  total_store(lowering, total, first, &block.point,
                              copy_value(lowering, total, part, &block.point)));
        builder->body = task;
    }
    store_list stores = result_stores(lowering, total->member, &block.point,
                                      copy_value(lowering, total, first, &block.point));
    add_map(builder, block.rows, block.columns, stores);
    // A result that was summed in its place may leave nothing to do.
    if (task->count == 0)
        builder->kernel->phases.count--;
}
