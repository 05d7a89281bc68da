// A kernel that reduces its rows: a task takes a few whole rows, and runs the row program on them.
#include "codegen/schedule/row_program.h"
#include "codegen/schedule/rows/rows.h"

enum {
    SWEPT_ELEMENTS = 2048, // of the rows swept together, so that they stay in L1
    LONGEST_SAVED_ROW = 1 << 20,
};

// A block of rows. Of its inner axes, `middle` is looped over, and `column` is cut in chunks.
struct sweeper {
    struct span row;
    const struct expr *middle, *column;
    const struct dim *height, *length, *chunk;
    struct point point;
};

static struct row_program lower_rows(struct lowering *lowering, const struct sweeper *sweeper,
                                     total_list totals, const struct expr *part) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    const struct kernel *kernel = lowering->kernel;
    struct row_program program = {0};
    const struct expr *row = span_offset(builder, sweeper->row);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->role != MEMBER_ROW)
            continue;
        enum dtype dtype = member->node->dtype;
        const struct buffer *results =
            add_scratch(builder, SPACE_LOCAL, "rows", dtype, sweeper->height);
        add_row_reduction(lowering, &program, member, &sweeper->point, (struct store){results, row},
                          expr_load(pool, dtype, results, row, NULL));
    }
    store_list stores = element_stores(lowering, totals, part, &sweeper->point);
    for (int i = 0; i < stores.count; i++)
        add_work(builder->context, &program, stores.items[i], NULL);

    const struct dim *length = sweeper->length;
    if (!dim_is_constant(length) || length->constant <= LONGEST_SAVED_ROW) {
        const struct expr *inner =
            index_step(pool, sweeper->column, sweeper->middle, sweeper->column->dim);
        save_between_sweeps(builder, &program, sweeper->column,
                            (struct saving){times(builder, sweeper->height, length),
                                            index_step(pool, inner, row, length)});
    }
    return program;
}

// Whether a row is an image of many short lines, whose totals then stay in registers between them.
static bool sweeps_lines(const struct lowering *lowering, const struct sweeper *sweeper) {
    return lowering->memory->plan->has_windows && dim_equals(sweeper->height, 1) &&
           sweeper->middle->kind == EXPR_VARIABLE && is_at_most(sweeper->column->dim, SHORT_ROW);
}

static void sweep_lines(struct lowering *lowering, const struct sweeper *sweeper,
                        store_list stores) {
    struct builder *builder = lowering->builder;
    const struct dim *lines = rows_within(
        builder, CHUNK_COLUMNS, clamped(builder, sweeper->column->dim, 1, sweeper->column->dim),
        sweeper->middle->dim);
    enter_span(builder, sweeper->row);
    add_row_map(lowering,
                enter_blocks(builder, "lines", whole_span(builder, sweeper->middle), lines, NULL),
                whole_span(builder, sweeper->column), stores);
}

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
    if (sweeps_lines(lowering, sweeper)) {
        sweep_lines(lowering, sweeper, stores);
        builder->body = outside;
        return;
    }
    const struct dim *size = sweeper->chunk;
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

void schedule_sweeps(struct lowering *lowering, const struct probe *probe) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    const struct kernel *kernel = lowering->kernel;
    struct axes columns = merged_axes(probe, best_axis(probe, kernel->inner, 1, 1), kernel->inner);
    struct axes middle = axes_of(builder, kernel->shape, kernel->inner & ~set_of(&columns));
    struct axes rows = axes_of(builder, kernel->shape, all_axes(kernel->rank) & ~kernel->inner);
    const struct dim *length = times(builder, middle.extent, columns.extent);
    struct row_block size =
        choose_row_block(lowering, rows.extent, length, CHUNK_COLUMNS, SWEPT_ELEMENTS, true);
    const struct dim *height = size.height;
    const struct dim *blocks = blocks_of(builder, rows.extent, height);
    bool sums = has_role(kernel, MEMBER_SUM);
    const struct dim *parts = sums ? count_row_parts(lowering, fixed(builder, 1), blocks) : blocks;
    total_list totals = begin_row_totals(lowering, parts);

    const struct dim *cost =
        times(builder, times(builder, height, length), blocks_of(builder, blocks, parts));
    const struct expr *part =
        begin_phase(builder, parts, dim_scale(context, cost, 2 * ELEMENT_COST));
    const struct expr *block = sums ? enter_part(builder, part, parts, blocks) : part;
    struct sweeper sweeper = {.height = height, .length = length, .chunk = size.chunk};
    sweeper.row =
        block_span(builder, expr_variable(builder->pool, "row", rows.extent), block, height);
    sweeper.middle = counter(builder, "middle", middle.extent);
    sweeper.column = expr_variable(builder->pool, "column", columns.extent);
    spread_axes(builder, &rows, sweeper.row.variable, &sweeper.point);
    spread_axes(builder, &middle, sweeper.middle, &sweeper.point);
    spread_axes(builder, &columns, sweeper.column, &sweeper.point);

    struct row_program program = lower_rows(lowering, &sweeper, totals, part);
    for (int sweep = 0; sweep < program.sweep_count; sweep++)
        add_sweep(lowering, &program, sweep, &sweeper);
    add_map(builder, single_span(builder), sweeper.row,
            space_stores(lowering, &sweeper.point, true));
    for (int i = 0; i < totals.count; i++)
        finish_total(lowering, &totals.items[i]);
}
