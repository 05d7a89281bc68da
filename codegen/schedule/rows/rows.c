// The rows schedule: elementwise work, reductions and scatters.
//
// With row reductions, a task takes a few whole rows and sweeps them while they are in cache
// (sweeps.c). Without, it passes once through blocks of the space (one_pass.c).
#include "codegen/schedule/rows/rows.h"

#include "codegen/schedule/runs.h"
#include "codegen/schedule/schedules.h"

enum {
    // Up to this many threads, totals are cut by size alone, and so keep their bits.
    TOTAL_TASKS = 64,
    PART_ELEMENTS = 1 << 15,
    TERMS_PER_COPY = 32,       // at least, for each element of a private copy
    CACHED_ELEMENTS = 1 << 18, // a space this small is likely to be in cache already
    PREFETCH_ELEMENTS = 2048,
    UNROLLED_VECTORS = 8,
    MANY_STREAMS = 4, // which share that distance, so that what they fetch stays in L1
};

const struct dim *count_row_parts(struct lowering *lowering, const struct dim *owners,
                                  const struct dim *steps) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    const struct kernel *kernel = lowering->kernel;
    const struct dim *elements = dim_product(context, kernel->shape, kernel->rank);
    const struct dim *parts =
        dim_floor_div(context, elements, dim_scale(context, owners, PART_ELEMENTS));
    // The copies must stay small beside what is summed.
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        const struct dim *copy =
            dim_scale(context, node_elements(context, member->node), TERMS_PER_COPY);
        if (member->role == MEMBER_SUM)
            parts = dim_min(context, parts, dim_floor_div(context, elements, copy));
    }
    parts = clamped(builder, parts, 1, steps);
    const struct dim *most = blocks_of(builder, fixed(builder, TOTAL_TASKS), owners);
    // A total that needs no copies is not given any for the sake of more threads.
    if (!is_at_most(most, 1) && !dim_is_at_most(context, parts, most))
        most = dim_max(context, most, blocks_of(builder, builder->threads, owners));
    return clamped(builder, parts, 1, most);
}

total_list begin_row_totals(struct lowering *lowering, const struct dim *parts) {
    total_list totals = {0};
    for (int i = 0; i < lowering->kernel->members.count; i++) {
        const struct member *member = &lowering->kernel->members.items[i];
        if (member->role == MEMBER_SUM) {
            PUSH(lowering->builder->context, totals, plan_total(lowering, member, parts));
            clear_total(lowering, &totals.items[totals.count - 1]);
        }
    }
    return totals;
}

store_list element_stores(struct lowering *lowering, total_list totals, const struct expr *part,
                          const struct point *point) {
    store_list stores = space_stores(lowering, point, false);
    for (int i = 0; i < totals.count; i++)
        PUSH(lowering->builder->context, stores,
             contribution(lowering, &totals.items[i], part, point));
    return stores;
}

const struct expr *enter_part(struct builder *builder, const struct expr *part,
                              const struct dim *parts, const struct dim *steps) {
    const struct expr *step = counter(builder, "step", steps);
    enter_span(builder, share_of(builder, step, part, parts));
    return step;
}

// Whether it is memory that the map waits for.
static bool is_light(struct context *context, const struct map *map) {
    expr_list exprs = store_exprs(context, map->stores);
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i]->kind == EXPR_APPLY && op_has(exprs.items[i]->op, TRAIT_COSTLY))
            return false;
    return true;
}

static bool has_many_streams(struct context *context, const struct map *map) {
    expr_list exprs = store_exprs(context, map->stores);
    int streams = 0;
    for (int i = 0; i < exprs.count; i++)
        streams += exprs.items[i]->kind == EXPR_LOAD &&
                   exprs.items[i]->buffer->space == SPACE_ARGUMENT &&
                   expr_uses(context, exprs.items[i]->operands[0], map->columns.variable);
    return streams >= MANY_STREAMS;
}

void prefetch_ahead(const struct lowering *lowering, struct map *map, bool downwards) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    if (!map ||
        is_at_most(dim_product(builder->context, kernel->shape, kernel->rank), CACHED_ELEMENTS))
        return;
    const struct dim *width = span_capacity(builder, map->columns);
    if (is_at_most(width, PREFETCH_ELEMENTS - 1))
        map->prefetch_rows =
            (int)blocks_of(builder, fixed(builder, PREFETCH_ELEMENTS), width)->constant;
    else if (downwards)
        map->prefetch_rows = 1;
    else if (builder->target->tuning->prefetches_pages && is_light(builder->context, map))
        map->prefetches_pages = true;
    else if (has_many_streams(builder->context, map))
        map->prefetch_columns = PREFETCH_ELEMENTS / MANY_STREAMS;
    else
        map->prefetch_columns = PREFETCH_ELEMENTS;
}

struct map *add_row_map(const struct lowering *lowering, struct span rows, struct span columns,
                        store_list stores) {
    struct builder *builder = lowering->builder;
    struct map *map = add_map(builder, rows, columns, stores);
    const struct dim *vectors =
        blocks_of(builder, columns.variable->dim, fixed(builder, target_lanes(builder->target)));
    if (map && lowering->memory->plan->has_windows && is_at_most(vectors, UNROLLED_VECTORS) &&
        masks_columns(builder, stores, columns))
        map->unroll = (int)vectors->constant;
    return map;
}

static bool has_row_values(const struct kernel *kernel) {
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->role == MEMBER_ROW ||
            (member->role == MEMBER_VALUE && !member->follows && member->node->rank < kernel->rank))
            return true;
    }
    return false;
}

void schedule_rows(struct lowering *lowering) {
    struct probe probe = run_probe(lowering);
    if (has_row_values(lowering->kernel))
        schedule_sweeps(lowering, &probe);
    else if (probe.stores.count > 0)
        schedule_one_pass(lowering, &probe);
}
