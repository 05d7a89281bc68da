// How large a matmul's blocks are, and how many tasks they make.
#include "codegen/schedule/matmul/matmul.h"

enum {
    WIDEST_BLOCK = 2048,
    // With fewer rows, threads share out columns, so that each packs only its own.
    MANY_ROWS = 256,
    SKIMMED_ROWS = 48,
    SKIMMED_COLUMNS = 256,
    STREAMED_RESULT = 8192, // elements of a block, which stay in L1
    STREAMED_UNIT = 128,    // of columns, so that blocks start where quantisation groups do
    // A result smaller than this gives too few tasks, so a long depth is cut in parts too.
    SMALL_RESULT = 64 * 64,
    SMALL_STREAMED_RESULT = 256,
    PART_DEPTH = 2048,
    MOST_PARTS = 32,
    // Multiply-adds that are worth waking another thread for.
    THREAD_WORK = 1 << 18,
    STREAMED_THREAD_WORK = 1 << 15,
};

// The most that a block may have. The depth counts packed elements.
struct limits {
    int64_t rows, columns, depth;
};

// As many columns as make a packed block of that depth take `bytes`.
static int64_t columns_within(const struct matmul *matmul, int64_t bytes, int64_t depth) {
    const struct dim *whole = matmul->depth.extent;
    int grouping = mma_grouping(matmul->kind);
    int64_t width = panel_width(matmul->builder->target, matmul->kind);
    if (is_at_most(whole, depth * grouping))
        depth = whole->constant < grouping ? 1 : whole->constant / grouping;
    int64_t columns = bytes * 8 / (depth * dtype_table[mma_element(matmul->kind)].bits);
    columns = columns > WIDEST_BLOCK ? WIDEST_BLOCK : columns;
    return columns < width ? width : columns / width * width;
}

static struct limits choose_limits(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct dim *rows = matmul->rows.extent;
    int l2_bytes = builder->target->l2_bytes;
    if (matmul->streamed)
        return (struct limits){STREAMED_ROWS,
                               STREAMED_RESULT / (rows->constant > 1 ? rows->constant : 1), 4096};

    struct span depth = whole_span(builder, matmul->step);
    struct factor left = {matmul->left_value, whole_span(builder, matmul->row), depth};
    struct factor right = {matmul->right_value, whole_span(builder, matmul->column), depth};
    struct panels panels;
    matmul->skims = is_at_most(rows, SKIMMED_ROWS) && !matmul->prepared.matrix.buffer &&
                    !is_at_most(matmul->columns.extent, SKIMMED_COLUMNS - 1) &&
                    right_in_place(builder, matmul->kind, right, &panels);
    if (matmul->skims)
        return (struct limits){SKIMMED_ROWS, 1024, 32};

    // A left operand that is read in place is cheap to read again, so blocks are deep and narrow,
    // and the result is visited few times. One that is packed wants wide blocks to pay for that,
    // as far as the sums do not need scratch memory.
    struct matrix matrix;
    if (left_in_place(builder, matmul->kind, left, &matrix))
        return (struct limits){1056, columns_within(matmul, l2_bytes / 8 * 3, 1024), 1024};
    if (matmul->direct.buffer)
        return (struct limits){1056, columns_within(matmul, l2_bytes / 2, 160), 160};
    return (struct limits){528, columns_within(matmul, l2_bytes / 2, 256), 256};
}

bool has_sides(const struct kernel *kernel) {
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_SIDE)
            return true;
    return false;
}

static const struct dim *count_depth_parts(const struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct dim *result = node_elements(builder->context, matmul->product->node);
    if (!is_at_most(result, matmul->streamed ? SMALL_STREAMED_RESULT : SMALL_RESULT) ||
        has_sides(matmul->lowering->kernel))
        return fixed(builder, 1);
    const struct dim *parts =
        dim_floor_div(builder->context, matmul->depth.extent, fixed(builder, PART_DEPTH));
    return clamped(builder, parts, 1, fixed(builder, MOST_PARTS));
}

void choose_matmul_blocks(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    const struct target *target = builder->target;
    const struct dim *rows = matmul->rows.extent, *columns = matmul->columns.extent;
    const struct dim *depth = matmul->depth.extent, *one = fixed(builder, 1);
    int64_t width = panel_width(target, matmul->kind);
    int64_t grouping = matmul->streamed ? 1 : mma_grouping(matmul->kind);
    struct limits most = choose_limits(matmul);
    matmul->parts = count_depth_parts(matmul);
    matmul->block_depth = fixed(builder, most.depth * grouping);
    if (dim_is_constant(depth))
        matmul->block_depth =
            even_block(builder, depth, blocks_of(builder, depth, matmul->block_depth),
                       matmul->streamed ? STREAMED_UNIT : grouping * target_lanes(target));

    bool revisits = !dim_is_at_most(context, depth, matmul->block_depth);
    const struct dim *row_blocks =
        revisits ? blocks_of(builder, rows, fixed(builder, most.rows)) : one;
    const struct dim *column_blocks = blocks_of(builder, columns, fixed(builder, most.columns));
    const struct dim *work = times(builder, times(builder, rows, columns), depth);
    const struct dim *worth = dim_floor_div(
        context, work, fixed(builder, matmul->streamed ? STREAMED_THREAD_WORK : THREAD_WORK));
    const struct dim *tasks =
        times(builder, matmul->batch.extent, times(builder, row_blocks, column_blocks));
    const struct dim *cuts =
        dim_equals(matmul->parts, 1) ? parts_for_threads(builder, tasks, worth) : one;
    if (matmul->streamed ||
        (is_at_most(rows, MANY_ROWS - 1) && !is_at_most(columns, 2 * width - 1)))
        column_blocks = times(builder, column_blocks, cuts);
    else
        row_blocks = times(builder, row_blocks, cuts);
    matmul->block_columns =
        even_block(builder, columns, column_blocks, matmul->streamed ? STREAMED_UNIT : width);
    matmul->block_rows = even_block(builder, rows, row_blocks, target->tile_rows);
}
