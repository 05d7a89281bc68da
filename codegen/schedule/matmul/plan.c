// Which operand goes where, and how large the blocks are.
#include "codegen/schedule/matmul/matmul.h"

enum {
    // A left operand that is read in place is cheap to read again, so blocks are deep and narrow,
    // and the result is visited few times. One that is packed wants wide blocks to pay for that.
    DEEP_BLOCK = 1024,
    SHALLOW_BLOCK = 128,
    TALLEST_BLOCK = 1056,
    // With fewer rows, threads share out columns, so that each packs only its own.
    MANY_ROWS = 256,
    STREAMED_COLUMNS = 2048,
    STREAMED_DEPTH = 4096,
    // A result smaller than this gives too few tasks, so a long depth is cut in parts too.
    SMALL_RESULT = 64 * 64,
    PART_DEPTH = 2048,
    MOST_PARTS = 32,
};

static axis_set own_labels(const struct contraction *contraction, int side) {
    return contraction->in_operand[side] & ~contraction->in_operand[1 - side];
}

// The summed labels in the order in which operand `side` has them.
static struct axes depth_axes(const struct matmul *matmul, int side) {
    const struct contraction *contraction = &matmul->contraction;
    struct axes axes = axes_of(matmul->builder, contraction->extents, contraction->summed);
    for (int axis = 0, count = 0; count < axes.count; axis++) {
        int label = contraction->labels[side][axis];
        if (has_axis(contraction->summed, label)) {
            axes.numbers[count] = label;
            axes.shape[count++] = contraction->extents[label];
        }
    }
    return axes;
}

static void lower_operands(struct matmul *matmul, int right, int depth_side) {
    struct builder *builder = matmul->builder;
    const struct contraction *contraction = &matmul->contraction;
    const struct dim *const *extents = contraction->extents;
    axis_set both = contraction->in_operand[0] & contraction->in_operand[1];
    matmul->right = right;
    matmul->batch = axes_of(builder, extents, both & ~contraction->summed);
    matmul->rows = axes_of(builder, extents, own_labels(contraction, 1 - right));
    matmul->columns = axes_of(builder, extents, own_labels(contraction, right));
    matmul->depth = depth_axes(matmul, depth_side);
    matmul->batch_index = counter(builder, "batch", matmul->batch.extent);
    matmul->row = expr_variable(builder->pool, "row", matmul->rows.extent);
    matmul->column = expr_variable(builder->pool, "column", matmul->columns.extent);
    matmul->step = expr_variable(builder->pool, "step", matmul->depth.extent);
    spread_axes(builder, &matmul->batch, matmul->batch_index, &matmul->point);
    spread_axes(builder, &matmul->rows, matmul->row, &matmul->point);
    spread_axes(builder, &matmul->columns, matmul->column, &matmul->point);
    spread_axes(builder, &matmul->depth, matmul->step, &matmul->point);
    const struct node *node = matmul->product->node;
    matmul->left_value = lower_factor(matmul->lowering, node, 1 - right, &matmul->point);
    matmul->right_value = lower_factor(matmul->lowering, node, right, &matmul->point);
    matmul->kind =
        choose_mma(builder->target, matmul->left_value->dtype, matmul->right_value->dtype);
    matmul->streamed = is_at_most(matmul->rows.extent, STREAMED_ROWS);
}

// The label along which an output has unit stride, or else the result's last.
static int fastest_label(const struct matmul *matmul) {
    const struct kernel *kernel = matmul->lowering->kernel;
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        layout_list layouts = matmul->lowering->memory->layouts[member->node->id];
        if (!member->stored || !layouts.count || member->follows || member->role == MEMBER_SIDE)
            continue;
        for (int axis = 0; axis < member->node->rank; axis++)
            if (dim_equals(layouts.items[0].strides[axis], 1))
                return member->axes[axis];
    }
    return kernel->rank - 1;
}

static int choose_right(const struct matmul *matmul) {
    const struct builder *builder = matmul->builder;
    const struct contraction *contraction = &matmul->contraction;
    struct node *const *operands = matmul->product->node->operands;
    const struct dim *own[2];
    for (int side = 0; side < 2; side++)
        own[side] = axes_of(builder, contraction->extents, own_labels(contraction, side)).extent;
    for (int side = 0; side < 2; side++)
        if (is_at_most(own[side], STREAMED_ROWS) &&
            !is_at_most(own[1 - side], own[side]->constant - 1))
            return 1 - side;
    for (int side = 0; side < 2; side++)
        if (choose_mma(builder->target, operands[1 - side]->dtype, operands[side]->dtype) ==
            MMA_INT8_FOURS)
            return side;
    int label = fastest_label(matmul);
    return label < 0 || !has_axis(own_labels(contraction, 0), label);
}

static int least_scattered(const struct matmul *matmul, const struct expr *value,
                           const struct expr *across) {
    int along_depth = scattered_loads(matmul->builder, value, matmul->step);
    int along_across = scattered_loads(matmul->builder, value, across);
    return along_depth < along_across ? along_depth : along_across;
}

void arrange_matmul(struct matmul *matmul) {
    int right = choose_right(matmul);
    lower_operands(matmul, right, right);
    if (matmul->depth.count > 1 && least_scattered(matmul, matmul->left_value, matmul->row) >
                                       least_scattered(matmul, matmul->right_value, matmul->column))
        lower_operands(matmul, right, 1 - right);
    for (int i = 0; i < matmul->columns.count; i++)
        matmul->lowering->order[matmul->columns.numbers[i]] += MAX_RANK;
}

static bool has_sides(const struct kernel *kernel) {
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_SIDE)
            return true;
    return false;
}

static const struct dim *count_depth_parts(const struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct dim *result = node_elements(builder->context, matmul->product->node);
    if (!is_at_most(result, matmul->streamed ? SMALL_RESULT / 16 : SMALL_RESULT) ||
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
    int width = panel_width(target, matmul->kind), grouping = mma_grouping(matmul->kind);
    int unit = grouping * target_lanes(target);

    struct matrix unused;
    struct factor left = {matmul->left_value, whole_span(builder, matmul->row),
                          whole_span(builder, matmul->step)};
    bool deep = left_in_place(builder, matmul->kind, left, &unused);
    int64_t most_depth = matmul->streamed ? STREAMED_DEPTH
                                          : grouping * (deep ? tuned("DEEP", DEEP_BLOCK)
                                                             : tuned("SHALLOW", SHALLOW_BLOCK));
    matmul->block_depth = fixed(builder, most_depth);
    if (dim_is_constant(depth))
        matmul->block_depth =
            even_block(builder, depth, blocks_of(builder, depth, matmul->block_depth), unit);

    int64_t column_bytes =
        matmul->block_depth->constant / grouping * dtype_table[mma_element(matmul->kind)].bits / 8;
    int64_t most_columns =
        matmul->streamed ? STREAMED_COLUMNS : target->l2_bytes / tuned("L2",deep ? 4 : 2) / column_bytes;
    most_columns = most_columns < width              ? width
                   : most_columns > STREAMED_COLUMNS ? STREAMED_COLUMNS
                                                     : most_columns / width * width;
    const struct dim *column_blocks = blocks_of(builder, columns, fixed(builder, most_columns));

    // Work too small to be worth a second thread is not cut for one.
    const struct dim *work = times(builder, times(builder, rows, columns), depth);
    const struct dim *worth =
        dim_floor_div(context, work, fixed(builder, matmul->streamed ? 1 << 15 : 1 << 18));
    const struct dim *tasks = times(builder, matmul->batch.extent, column_blocks);
    bool splits_columns = is_at_most(rows, MANY_ROWS - 1) && !is_at_most(columns, 2 * width - 1);
    bool keeps_result = !dim_is_at_most(context, depth, matmul->block_depth);
    const struct dim *row_blocks =
        keeps_result ? blocks_of(builder, rows, fixed(builder, tuned("TALL", TALLEST_BLOCK))) : one;
    const struct dim *cuts = parts_for_threads(builder, times(builder, tasks, row_blocks), worth);
    matmul->parts = count_depth_parts(matmul);
    if (!dim_equals(matmul->parts, 1))
        cuts = one;
    if (splits_columns || matmul->streamed)
        column_blocks = times(builder, column_blocks, cuts);
    else
        row_blocks = times(builder, row_blocks, cuts);
    matmul->block_columns = even_block(builder, columns, column_blocks, width);
    matmul->block_rows = even_block(builder, rows, row_blocks, target->tile_rows);
}
