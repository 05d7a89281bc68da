// The rows schedule: elementwise work, reductions and scatters.
//
// With row reductions, a task takes a few whole rows and sweeps them while they are in cache.
// Without, it streams once through blocks of the space.
#include "codegen/schedule/columns.h"
#include "codegen/schedule/row_program.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/totals.h"
#include "codegen/substitute.h"

enum {
    SWEPT_ELEMENTS = 2048,     // of the rows swept together, so that they stay in L1
    STREAMED_ELEMENTS = 16384, // of a block
    // Also the most terms that one register adds up, which bounds a long sum's rounding error.
    CHUNK_COLUMNS = 4096,
    TURNED_SIDE = 64, // of a block that is transposed
    LONGEST_SAVED_ROW = 1 << 20,
    // Totals are cut by size and not by thread count, so their bits do not depend on it.
    TOTAL_TASKS = 64,
    PART_ELEMENTS = 1 << 15,
    ELEMENT_COST = 2,
    GROUP_ROWS = 4,
    LIGHT_TERM = 16,           // expressions; a heavier one is not limited by memory
    CACHED_ELEMENTS = 1 << 18, // a space this small is likely to be in cache already
    PREFETCH_ELEMENTS = 2048,
};

typedef LIST(struct total) total_list;

// Lowers everything once to see the accesses. Gives the axes that keep the totals' elements apart.
static axis_set run_probe(struct lowering *lowering, struct probe *probe) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    static const struct buffer nowhere = {.space = SPACE_LOCAL};
    const struct expr *zero = index_constant(builder->pool, 0);
    axis_set kept = all_axes(kernel->rank);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        const struct node *node = member->node;
        if (member->role == MEMBER_ROW) {
            const struct expr *term =
                lower_at(lowering, node->operands[0], member->axes, &probe->point);
            PUSH(builder->context, probe->stores, (struct store){&nowhere, zero, term});
            bind_anchor(lowering, node,
                        expr_load(builder->pool, node->dtype, &nowhere, zero, NULL));
        } else if (member->role == MEMBER_SUM) {
            struct total total = {member, OP_ADD, fixed(builder, 1), &nowhere};
            PUSH(builder->context, probe->stores,
                 contribution(lowering, &total, zero, &probe->point));
            kept = node->op == OP_REDUCE ? kernel->inner : 0;
            for (int j = 1; j < node->operand_count; j++)
                kept |= distinguished_axes(
                    probe, lower_at(lowering, node->operands[j], member->axes, &probe->point));
        }
    }
    store_list stores = space_stores(lowering, &probe->point, false);
    for (int i = 0; i < stores.count; i++)
        PUSH(builder->context, probe->stores, stores.items[i]);
    return kept;
}

// How many private copies the totals get, when `owners` tasks each have `steps` to share out.
static const struct dim *count_parts(struct lowering *lowering, const struct dim *owners,
                                     const struct dim *steps) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    const struct kernel *kernel = lowering->kernel;
    const struct dim *elements = dim_product(context, kernel->shape, kernel->rank);
    const struct dim *parts =
        dim_min(context, blocks_of(builder, fixed(builder, TOTAL_TASKS), owners),
                dim_floor_div(context, elements, dim_scale(context, owners, PART_ELEMENTS)));
    // The copies must stay small beside what is summed.
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        const struct dim *copy = dim_scale(context, node_elements(context, member->node), 32);
        if (member->role == MEMBER_SUM)
            parts = dim_min(context, parts, dim_floor_div(context, elements, copy));
    }
    return clamped(builder, parts, 1, steps);
}

static total_list begin_totals(struct lowering *lowering, const struct dim *parts) {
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

static bool has_role(const struct kernel *kernel, enum member_role role) {
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == role)
            return true;
    return false;
}

// Loops over the `steps` that are part `part` of `parts`, and gives the step.
static const struct expr *enter_part(struct builder *builder, const struct expr *part,
                                     const struct dim *parts, const struct dim *steps) {
    const struct expr *step = counter(builder, "step", steps);
    enter_span(builder, share_of(builder, step, part, parts));
    return step;
}

// Tasks take neighbouring blocks in turn: those further along a row, or with `downwards`, below.
static void prefetch_ahead(const struct lowering *lowering, struct map *map, bool downwards) {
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
    else
        map->prefetch_columns = PREFETCH_ELEMENTS;
}

// Column totals take several rows at a step. That reads several streams at once, which memory
// serves faster than one, and visits the totals less often. Gives the rows that are left.
static struct span add_row_groups(struct lowering *lowering, struct span rows, struct span columns,
                                  store_list stores) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    if (stores.count != 1 || exprs_below(context, &stores.items[0].value, 1).count > LIGHT_TERM)
        return rows;
    struct store store = stores.items[0];
    if (!store.combines || store.guard || expr_uses(context, store.index, rows.variable))
        return rows;

    const struct dim *size = fixed(builder, GROUP_ROWS);
    struct span groups = {
        expr_variable(pool, "group", dim_floor_div(context, rows.variable->dim, size)),
        index_constant(pool, 0), index_quotient(pool, rows.count, size)};
    const struct expr *first = index_step(pool, rows.begin, groups.variable, size);
    for (int i = 0; i < GROUP_ROWS; i++) {
        const struct expr *term = expr_substitute(pool, stores.items[0].value, rows.variable,
                                                  index_add(pool, first, index_constant(pool, i)));
        store.value = i ? expr_binary(pool, store.combine, store.value, term) : term;
    }
    add_store(builder, groups, columns, store);
    return (struct span){rows.variable, index_step(pool, rows.begin, groups.count, size),
                         index_remainder(pool, rows.count, size)};
}

static void schedule_stream(struct lowering *lowering, const struct probe *probe, axis_set kept) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    const struct kernel *kernel = lowering->kernel;
    axis_set all = all_axes(kernel->rank), summed = all & ~kept;
    int read_along = best_axis(probe, all, 2, 1), written_along = best_axis(probe, all, 0, 1);
    bool keeps_columns = read_along == NO_AXIS || has_axis(kept, read_along);
    bool turns = !summed && read_along != NO_AXIS &&
                 scattered_stores(builder, probe->stores, probe->point.at[read_along]) >
                     scattered_stores(builder, probe->stores, probe->point.at[written_along]);
    if (!turns && !summed && read_along != NO_AXIS &&
        scattered_operands(builder, probe->stores, probe->point.at[read_along])) {
        // The operands disagree, so small square blocks keep the gathered ones in cache.
        written_along = best_axis(probe, all & ~axis_bit(read_along), 1, 0);
        turns = written_along != NO_AXIS && !has_role(kernel, MEMBER_SUM) &&
                scattered_operands(builder, probe->stores, probe->point.at[written_along]) <=
                    scattered_operands(builder, probe->stores, probe->point.at[read_along]);
    }

    struct axes columns =
        merged_axes(probe, read_along,
                    (keeps_columns ? kept : summed) & ~(turns ? axis_bit(written_along) : 0));
    axis_set rest = all & ~set_of(&columns);
    struct axes rows = turns ? merged_axes(probe, written_along, rest)
                             : axes_of(builder, kernel->shape, summed ? rest & summed : rest);
    struct axes outer = axes_of(builder, kernel->shape, rest & ~set_of(&rows));

    const struct dim *chunk = fixed(builder, turns    ? TURNED_SIDE
                                             : summed ? CHUNK_COLUMNS
                                                      : STREAMED_ELEMENTS);
    const struct dim *width = clamped(builder, columns.extent, 1, chunk);
    const struct dim *block = fixed(builder, turns ? TURNED_SIDE * TURNED_SIDE : STREAMED_ELEMENTS);
    const struct dim *height =
        clamped(builder, dim_floor_div(context, block, width), 1, rows.extent);
    const struct dim *one = fixed(builder, 1),
                     *row_blocks = blocks_of(builder, rows.extent, height);
    const struct dim *chunks = blocks_of(builder, columns.extent, chunk);

    // Blocks that add to the same elements are steps of one owner's parts.
    const struct dim *step_counts[] = {summed ? row_blocks : one, keeps_columns ? one : chunks};
    const struct dim *counts[] = {outer.extent, summed ? one : row_blocks,
                                  keeps_columns ? chunks : one, NULL};
    const struct dim *steps = dim_product(context, step_counts, 2);
    const struct dim *parts = count_parts(lowering, dim_product(context, counts, 3), steps);
    counts[3] = parts;
    total_list totals = begin_totals(lowering, parts);

    const struct dim *cost =
        times(builder, times(builder, width, height), blocks_of(builder, steps, parts));
    const struct expr *unit = begin_phase(builder, dim_product(context, counts, 4),
                                          dim_scale(context, cost, ELEMENT_COST));
    const struct expr *owner[4], *step[2];
    index_unflatten(builder->pool, unit, counts, 4, owner);
    index_unflatten(builder->pool, enter_part(builder, owner[3], parts, steps), step_counts, 2,
                    step);
    struct span row = block_span(builder, expr_variable(builder->pool, "row", rows.extent),
                                 summed ? step[0] : owner[1], height);
    struct span column = block_span(builder, expr_variable(builder->pool, "column", columns.extent),
                                    keeps_columns ? owner[2] : step[1], chunk);
    struct point point = {0};
    spread_axes(builder, &outer, owner[0], &point);
    spread_axes(builder, &rows, row.variable, &point);
    spread_axes(builder, &columns, column.variable, &point);

    store_list stores = space_stores(lowering, &point, false);
    for (int i = 0; i < totals.count; i++)
        PUSH(context, stores, contribution(lowering, &totals.items[i], owner[3], &point));
    if (summed && keeps_columns && !is_at_most(height, GROUP_ROWS - 1))
        row = add_row_groups(lowering, row, column, stores);
    if (turns)
        add_turned_map(builder, row, column, stores);
    else
        prefetch_ahead(lowering, add_map(builder, row, column, stores), summed && keeps_columns);
    for (int i = 0; i < totals.count; i++)
        finish_total(lowering, &totals.items[i]);
}

// The inner axes of a block of rows: `middle` is looped over, and `column` is cut in chunks.
struct sweeper {
    struct span row;
    const struct expr *middle, *column;
};

static void add_sweep(struct lowering *lowering, const struct row_program *program, int sweep,
                      const struct sweeper *sweeper) {
    struct builder *builder = lowering->builder;
    store_list stores = {0}, starts = {0};
    for (int i = 0; i < program->works.count; i++) {
        const struct work *work = &program->works.items[i];
        struct store store = work->store;
        if (work->sweep != sweep)
            continue;
        PUSH(builder->context, stores, store);
        if (work->member)
            PUSH(builder->context, starts,
                 (struct store){store.buffer, store.index,
                                identity_of(builder, store.combine, store.value->dtype)});
    }
    add_map(builder, single_span(builder), sweeper->row, starts);
    statement_list *outside = builder->body;
    const struct dim *size = fixed(builder, CHUNK_COLUMNS);
    const struct expr *chunk =
        counter(builder, "chunk", blocks_of(builder, sweeper->column->dim, size));
    enter_loop(builder, sweeper->middle);
    enter_loop(builder, chunk);
    prefetch_ahead(
        lowering,
        add_map(builder, sweeper->row, block_span(builder, sweeper->column, chunk, size), stores),
        false);
    builder->body = outside;
}

static void schedule_sweeps(struct lowering *lowering, const struct probe *probe) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct kernel *kernel = lowering->kernel;
    struct axes columns = merged_axes(probe, best_axis(probe, kernel->inner, 1, 1), kernel->inner);
    struct axes middle = axes_of(builder, kernel->shape, kernel->inner & ~set_of(&columns));
    struct axes rows = axes_of(builder, kernel->shape, all_axes(kernel->rank) & ~kernel->inner);
    const struct dim *length = times(builder, middle.extent, columns.extent);
    const struct dim *height = clamped(
        builder, dim_floor_div(context, fixed(builder, SWEPT_ELEMENTS), length), 1, rows.extent);
    const struct dim *blocks = blocks_of(builder, rows.extent, height);
    bool sums = has_role(kernel, MEMBER_SUM);
    const struct dim *parts = sums ? count_parts(lowering, fixed(builder, 1), blocks) : blocks;
    total_list totals = begin_totals(lowering, parts);

    const struct dim *cost =
        times(builder, times(builder, height, length), blocks_of(builder, blocks, parts));
    const struct expr *part =
        begin_phase(builder, parts, dim_scale(context, cost, 2 * ELEMENT_COST));
    struct sweeper sweeper = {
        block_span(builder, expr_variable(pool, "row", rows.extent),
                   sums ? enter_part(builder, part, parts, blocks) : part, height),
        counter(builder, "middle", middle.extent), expr_variable(pool, "column", columns.extent)};
    struct point point = {0};
    spread_axes(builder, &rows, sweeper.row.variable, &point);
    spread_axes(builder, &middle, sweeper.middle, &point);
    spread_axes(builder, &columns, sweeper.column, &point);

    struct row_program program = {0};
    const struct expr *row = span_offset(builder, sweeper.row);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->role != MEMBER_ROW)
            continue;
        enum dtype dtype = member->node->dtype;
        const struct buffer *results = add_scratch(builder, SPACE_LOCAL, "rows", dtype, height);
        add_row_reduction(lowering, &program, member, &point, (struct store){results, row},
                          expr_load(pool, dtype, results, row, NULL));
    }
    store_list stores = space_stores(lowering, &point, false);
    for (int i = 0; i < totals.count; i++)
        PUSH(context, stores, contribution(lowering, &totals.items[i], part, &point));
    for (int i = 0; i < stores.count; i++)
        add_work(context, &program, stores.items[i], NULL);
    if (!dim_is_constant(length) || length->constant <= LONGEST_SAVED_ROW) {
        const struct expr *inner = index_step(pool, sweeper.column, sweeper.middle, columns.extent);
        save_between_sweeps(builder, &program, sweeper.column,
                            (struct saving){SPACE_LOCAL, times(builder, height, length),
                                            index_step(pool, inner, row, length)});
    }

    for (int sweep = 0; sweep < program.sweep_count; sweep++)
        add_sweep(lowering, &program, sweep, &sweeper);
    add_map(builder, single_span(builder), sweeper.row, space_stores(lowering, &point, true));
    for (int i = 0; i < totals.count; i++)
        finish_total(lowering, &totals.items[i]);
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
    struct probe probe = begin_probe(lowering);
    axis_set kept = run_probe(lowering, &probe);
    if (has_row_values(lowering->kernel))
        schedule_sweeps(lowering, &probe);
    else
        schedule_stream(lowering, &probe, kept);
}
