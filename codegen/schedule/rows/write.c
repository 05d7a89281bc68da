// The schedule of scatter_set: the tensor is copied to the result's place unless it is there
// already, and then the updates are stored.
//
// Updates that differ along an axis that an index tells apart cannot meet, so tasks and vectors run
// along those. The other axes are walked in row-major order by one task, so the last update stays.
#include "codegen/schedule/rows/rows.h"
#include "codegen/schedule/schedules.h"

enum {
    LEAST_COLUMNS = 64, // of a task, so that threads seldom share a cache line
};

// False if there was nothing to copy.
static bool copy_tensor(struct lowering *lowering, const struct member *member) {
    struct builder *builder = lowering->builder;
    int8_t axes[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        axes[axis] = (int8_t)axis;
    struct result_block block = begin_result(builder, member->node, fixed(builder, 1));
    const struct expr *value = lower_at(lowering, member->node->operands[0], axes, &block.point);
    store_list stores = result_stores(lowering, member, &block.point, value);
    add_map(builder, block.rows, block.columns, stores);
    builder->kernel->phases.count -= stores.count == 0;
    return stores.count > 0;
}

static store_list update_stores(struct lowering *lowering, const struct member *member,
                                const struct point *point) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    const struct node *node = member->node;
    struct point target = {0};
    const struct expr *guard = scatter_target(lowering, member, point, &target);
    const struct expr *value = lower_at(lowering, scatter_updates(node), member->axes, point);
    layout_list layouts = member_layouts(lowering, member);
    store_list stores = {0};
    for (const struct layout *layout = layouts.items; stores.count < layouts.count; layout++)
        PUSH(builder->context, stores,
             (struct store){storage_buffer(lowering, layout->storage),
                            layout_index(lowering, layout, node, target.at),
                            expr_cast(pool, value, layout->dtype), guard});
    return stores;
}

static struct probe probe_updates(struct lowering *lowering, const struct member *member) {
    const struct kernel *kernel = lowering->kernel;
    struct probe probe = {lowering->builder, kernel};
    for (int axis = 0; axis < kernel->rank; axis++)
        probe.point.at[axis] = counter(probe.builder, "axis", kernel->shape[axis]);
    probe.stores = update_stores(lowering, member, &probe.point);
    for (int i = 1; i <= member->node->rank; i++)
        probe.kept |= distinguished_axes(
            &probe, lower_at(lowering, member->node->operands[i], member->axes, &probe.point));
    return probe;
}

static void store_updates(struct lowering *lowering, const struct member *member) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    struct probe probe = probe_updates(lowering, member);
    int column = best_axis(&probe, probe.kept, 1, 2);
    axis_set across = column == NO_AXIS ? 0 : axis_bit(column);
    struct axes columns = axes_of(builder, kernel->shape, across);
    struct axes outer = axes_of(builder, kernel->shape, probe.kept & ~across);
    struct axes rows = axes_of(builder, kernel->shape, all_axes(kernel->rank) & ~probe.kept);
    const struct dim *shares =
        blocks_of(builder, builder->threads, clamped(builder, outer.extent, 1, builder->threads));
    const struct dim *width = is_at_most(columns.extent, LEAST_COLUMNS)
                                  ? fixed(builder, LEAST_COLUMNS)
                                  : even_block(builder, columns.extent, shares, LEAST_COLUMNS);
    const struct dim *counts[] = {outer.extent, blocks_of(builder, columns.extent, width)};
    const struct dim *elements =
        times(builder, rows.extent, clamped(builder, columns.extent, 1, width));
    const struct expr *task[2];
    begin_grid(builder, counts, 2, dim_scale(builder->context, elements, ELEMENT_COST), task);

    struct span in_order = whole_span(builder, expr_variable(builder->pool, "row", rows.extent));
    struct span together =
        block_span(builder, expr_variable(builder->pool, "column", columns.extent), task[1], width);
    struct point point = {0};
    spread_axes(builder, &outer, task[0], &point);
    spread_axes(builder, &rows, in_order.variable, &point);
    spread_axes(builder, &columns, together.variable, &point);
    add_map(builder, in_order, together, update_stores(lowering, member, &point));
}

void schedule_write(struct lowering *lowering) {
    struct context *context = lowering->builder->context;
    const struct member *member = lowering->kernel->members.items;
    if (!copy_tensor(lowering, member))
        lowering->step.bytes =
            dim_scale(context, bytes_of(context, scatter_updates(member->node)), 2);
    store_updates(lowering, member);
}
