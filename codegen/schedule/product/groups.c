// Where the groups of a grouped product begin and end. Offsets are data, so each is brought inside
// the extent before it is used.
#include "codegen/schedule/product/task.h"

// offsets[group], but from `low` to `high`.
static const struct expr *offset_within(const struct product *product, const struct expr *group,
                                        const struct expr *low, const struct expr *high) {
    struct expr_pool *pool = product->builder->pool;
    const struct expr *offset = lower_at(product->lowering, product->member->node->operands[2],
                                         (const int8_t[]){0}, &(struct point){{group}});
    return expr_binary(pool, OP_MIN, high,
                       expr_binary(pool, OP_MAX, low, expr_cast(pool, offset, DTYPE_S64)));
}

static const struct expr *end_of(struct builder *builder, struct span span) {
    return index_add(builder->pool, span.begin, span.count);
}

// The part of `span` that the current group has. Its count is negative if the offsets fall.
static struct span group_within(const struct product *product, struct span span) {
    struct expr_pool *pool = product->builder->pool;
    const struct expr *group = product->batch_index, *zero = index_constant(pool, 0);
    const struct expr *end = end_of(product->builder, span);
    const struct expr *previous =
        expr_binary(pool, OP_MAX, zero, index_add(pool, group, index_constant(pool, -1)));
    const struct expr *begin =
        expr_select(pool, expr_binary(pool, OP_LT, zero, group),
                    offset_within(product, previous, span.begin, end), span.begin);
    return (struct span){span.variable, begin,
                         index_sub(pool, offset_within(product, group, span.begin, end), begin)};
}

struct span ungrouped_rows(const struct product *product, struct span block) {
    struct builder *builder = product->builder;
    const struct expr *end = end_of(builder, block);
    const struct expr *last =
        index_dim(builder->pool, dim_offset(builder->context, product->batch.extent, -1));
    const struct expr *begin = offset_within(product, last, block.begin, end);
    return (struct span){block.variable, begin, index_sub(builder->pool, end, begin)};
}

struct span enter_row_groups(const struct product *product, struct span block) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    enter_loop(builder, product->batch_index);
    struct span rows = group_within(product, block);
    enter_if(builder, expr_binary(pool, OP_LT, index_constant(pool, 0), rows.count));
    const struct dim *most = span_capacity(builder, block);
    rows.begin = named_index(builder, "first_row", rows.begin, product->rows.extent);
    rows.count =
        named_index(builder, "group_rows", rows.count, dim_offset(builder->context, most, 1));
    if (product->plan.algorithm != ALGORITHM_GEMV)
        return rows;
    struct span each = {expr_variable(pool, "only_row", product->rows.extent), rows.begin,
                        rows.count};
    enter_span(builder, each);
    return (struct span){rows.variable, each.variable, index_constant(pool, 1)};
}

struct span enter_depth_group(const struct product *product) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct expr *zero = index_constant(pool, 0);
    struct span steps = group_within(product, whole_span(builder, product->step));
    enter_let(builder, product->first_step,
              expr_select(pool, expr_binary(pool, OP_LT, zero, steps.count), steps.begin, zero));
    return (struct span){product->step, zero,
                         named_index(builder, "group_steps",
                                     expr_binary(pool, OP_MAX, zero, steps.count),
                                     dim_offset(builder->context, product->depth.extent, 1))};
}
