// How a matmul is cut into blocks, for the caches and then for the threads.
#include "codegen/schedule/matmul/matmul.h"

enum {
    MANY_ROWS = 256,     // with which packing the right operand again costs next to nothing
    EVENING_ROWS = 96,   // with which it costs less than threads with unequal work do
    SHARED_ROWS = 64,    // the fewest that are worth it at all
    STREAMED_UNIT = 128, // of columns, so that blocks start where quantisation groups do
    // A result smaller than this gives too few tasks, so a long depth is cut in parts too.
    SMALL_RESULT = 64 * 64,
    SMALL_STREAMED_RESULT = 1024,
    MOST_PARTS = 32,
    STORE_STEPS = 8, // of the depth that take as long as storing the result does
    // Multiply-adds that are worth waking another thread for.
    THREAD_WORK = 1 << 18,
    STREAMED_THREAD_WORK = 1 << 15,
};

static bool shares_depth(const struct matmul *matmul) {
    const struct dim *result = node_elements(matmul->builder->context, matmul->product->node);
    return is_at_most(result, matmul->streamed ? SMALL_STREAMED_RESULT : SMALL_RESULT) &&
           !has_role(matmul->lowering->kernel, MEMBER_SIDE);
}

static const struct dim *count_depth_parts(const struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    if (!shares_depth(matmul))
        return fixed(builder, 1);
    const struct dim *parts = blocks_of(builder, matmul->depth.extent, matmul->block_depth);
    return clamped(builder, parts, 1, fixed(builder, MOST_PARTS));
}

const struct dim *block_work(const struct matmul *matmul, const struct dim *rows,
                             const struct dim *columns, const struct dim *depth) {
    const struct builder *builder = matmul->builder;
    // Fewer columns than two vectors are hardly any quicker.
    if (!matmul->streamed)
        columns =
            dim_max(builder->context, columns, fixed(builder, 2L * target_lanes(builder->target)));
    return times(builder, times(builder, rows, columns),
                 dim_offset(builder->context, depth, STORE_STEPS));
}

// The result as a grid of blocks.
struct grid {
    const struct dim *rows, *columns;
};

static int64_t column_unit(const struct matmul *matmul) {
    return matmul->streamed ? STREAMED_UNIT : panel_width(matmul->builder->target, matmul->kind);
}

static const struct dim *whole_units(const struct matmul *matmul) {
    const struct builder *builder = matmul->builder;
    return dim_floor_div(builder->context, matmul->columns.extent,
                         fixed(builder, column_unit(matmul)));
}

// How many ways the rows of each block can be cut with `each` rows left in a part, up to `cuts`.
static const struct dim *row_cuts(const struct matmul *matmul, struct grid grid,
                                  const struct dim *cuts, int64_t each) {
    struct context *context = matmul->builder->context;
    return clamped(
        matmul->builder, cuts, 1,
        dim_floor_div(context, matmul->rows.extent, dim_scale(context, grid.rows, each)));
}

// Threads that share out rows each pack the same right operand, and those that share out columns
// the same left one.
static bool shares_rows_first(const struct matmul *matmul, struct limits most) {
    const struct dim *rows = matmul->rows.extent;
    return !is_at_most(rows, MANY_ROWS - 1) ||
           (most.packs_left && is_at_most(matmul->columns.extent, 2 * rows->constant));
}

// The fewest blocks that suit the caches.
static struct grid cut_for_caches(const struct matmul *matmul, struct limits most) {
    const struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    const struct dim *columns = matmul->columns.extent, *one = fixed(builder, 1);
    bool revisits = !dim_is_at_most(context, matmul->depth.extent, matmul->block_depth);
    struct grid grid = {
        revisits ? blocks_of(builder, matmul->rows.extent, fixed(builder, most.rows)) : one,
        blocks_of(builder, columns, fixed(builder, most.columns))};
    if (is_at_most(columns, most.columns + column_unit(matmul) - 1))
        grid.columns = one;
    else if (!shares_rows_first(matmul, most)) // the rest is too narrow to count as a thread's work
        grid.columns = dim_max(context,
                               blocks_of(builder, whole_units(matmul),
                                         fixed(builder, most.columns / column_unit(matmul))),
                               one);
    // Blocks of unequal widths come out even if each thread has all of them, for some of the rows.
    const struct dim *width = even_block(builder, columns, grid.columns, column_unit(matmul));
    if (!dim_equals(grid.columns, 1) && times(builder, width, grid.columns) != columns) {
        const struct dim *cuts = parts_for_threads(
            builder, times(builder, matmul->batch.extent, grid.rows), builder->threads);
        grid.rows = times(builder, grid.rows, row_cuts(matmul, grid, cuts, EVENING_ROWS));
    }
    return grid;
}

// Cuts each block in `cuts` parts or more, and gives the blocks their sizes.
static void cut_for_threads(struct matmul *matmul, struct grid grid, const struct dim *cuts,
                            bool rows_first) {
    struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    const struct dim *columns = matmul->columns.extent, *units = whole_units(matmul);
    int64_t unit = column_unit(matmul);
    struct grid parts = {cuts, cuts};
    if (rows_first) {
        parts.rows = is_at_most(units, 1) ? cuts : row_cuts(matmul, grid, cuts, SHARED_ROWS);
        parts.columns = blocks_of(builder, cuts, parts.rows);
    } else {
        parts.columns = matmul->streamed ? cuts : clamped(builder, cuts, 1, units);
        parts.rows = blocks_of(builder, cuts, parts.columns);
        // A last, narrow block evens out the threads better than widening all the others does.
        const struct dim *spare = dim_sub(context, columns, dim_scale(context, units, unit));
        const struct dim *is_cut =
            clamped(builder, dim_offset(context, times(builder, grid.columns, parts.columns), -1),
                    0, fixed(builder, 1));
        columns = dim_sub(context, columns, times(builder, is_cut, spare));
    }
    matmul->block_columns =
        even_block(builder, columns, times(builder, grid.columns, parts.columns), unit);
    matmul->block_rows =
        even_block(builder, matmul->rows.extent, times(builder, grid.rows, parts.rows),
                   mma_tile_rows(builder->target, matmul->kind));
}

static const struct dim *choose_block_depth(const struct matmul *matmul, struct limits most) {
    const struct builder *builder = matmul->builder;
    const struct dim *depth = matmul->depth.extent;
    int64_t grouping = matmul->streamed ? 1 : mma_grouping(matmul->kind);
    const struct dim *deepest = fixed(builder, most.depth * grouping);
    if (!dim_is_constant(depth))
        return deepest;
    // Threads seldom come in odd numbers.
    const struct dim *count = blocks_of(builder, depth, deepest);
    if (shares_depth(matmul) && !is_at_most(count, 1))
        count = dim_round_up(builder->context, count, 2);
    return even_block(builder, depth, count,
                      matmul->streamed ? STREAMED_UNIT : grouping * target_lanes(builder->target));
}

void choose_matmul_blocks(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    struct limits most = matmul->limits = choose_limits(matmul);
    matmul->block_depth = choose_block_depth(matmul, most);
    matmul->parts = count_depth_parts(matmul);

    struct grid grid = cut_for_caches(matmul, most);
    const struct dim *work =
        block_work(matmul, matmul->rows.extent, matmul->columns.extent, matmul->depth.extent);
    const struct dim *worth =
        dim_floor_div(builder->context, work,
                      fixed(builder, matmul->streamed ? STREAMED_THREAD_WORK : THREAD_WORK));
    const struct dim *tasks =
        times(builder, matmul->batch.extent, times(builder, grid.rows, grid.columns));
    const struct dim *cuts =
        dim_equals(matmul->parts, 1) ? parts_for_threads(builder, tasks, worth) : fixed(builder, 1);
    cut_for_threads(matmul, grid, cuts, shares_rows_first(matmul, most));
}
