// The matmul schedule: one contraction, with maps before and after it.
//
// A task owns a block of the result. For each block of the depth it packs the right operand to stay
// in L2, and runs strips of the left one past it. The epilogue follows each strip's last step.
#include "codegen/schedule/factor.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/totals.h"

enum {
    STRIP_TILES = 8,
    // A left operand that is read in place is cheap to read again, so blocks are deep and narrow,
    // and the result is visited few times. One that is packed wants wide blocks to pay for that.
    DEEP_BLOCK = 1024,
    SHALLOW_BLOCK = 256,
    TALLEST_BLOCK = 1056,
    // With fewer rows, threads share out columns, so that each packs only its own.
    MANY_ROWS = 256,
    STREAMED_COLUMNS = 2048,
    STREAMED_DEPTH = 4096,
    // A result smaller than this gives too few tasks, so a long depth is cut in parts too.
    SMALL_RESULT = 64 * 64,
    PART_DEPTH = 2048,
    MOST_PARTS = 32,
    // Scalar operations for one multiply-add, relative to a map's.
    MULTIPLY_ADDS_PER_OPERATION = 4,
};

struct matmul {
    struct lowering *lowering;
    struct builder *builder;
    const struct member *product;
    struct contraction contraction;
    int right; // the operand whose own axes are the columns
    struct axes batch, rows, columns, depth;
    const struct expr *batch_index, *row, *column, *step;
    struct point point;
    const struct expr *left_value, *right_value;
    enum mma_kind kind;
    bool streamed;
    const struct dim *block_rows, *block_columns, *block_depth;
    const struct dim *parts; // of the depth
    struct panels prepared;  // the whole right operand, if a preparing step packs it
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
    matmul->kind = choose_mma(builder->target, matmul->left_value->dtype, matmul->right_value->dtype);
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
        if (is_at_most(own[side], STREAMED_ROWS) && !is_at_most(own[1 - side], own[side]->constant - 1))
            return 1 - side;
    for (int side = 0; side < 2; side++)
        if (choose_mma(builder->target, operands[1 - side]->dtype, operands[side]->dtype) == MMA_INT8_FOURS)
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

static void arrange(struct matmul *matmul) {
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
    const struct dim *parts = dim_floor_div(builder->context, matmul->depth.extent, fixed(builder, PART_DEPTH));
    return clamped(builder, parts, 1, fixed(builder, MOST_PARTS));
}

static void choose_blocks(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    const struct target *target = builder->target;
    const struct dim *rows = matmul->rows.extent, *columns = matmul->columns.extent;
    const struct dim *depth = matmul->depth.extent, *one = fixed(builder, 1);
    int width = panel_width(target, matmul->kind), grouping = mma_grouping(matmul->kind);
    int unit = grouping * target_lanes(target);

    struct matrix unused;
    struct factor left = {matmul->left_value, whole_span(builder, matmul->row), whole_span(builder, matmul->step)};
    bool deep = left_in_place(builder, matmul->kind, left, &unused);
    int64_t most_depth = matmul->streamed ? STREAMED_DEPTH : grouping * (deep ? tuned("DEEP",DEEP_BLOCK) : tuned("SHALLOW",SHALLOW_BLOCK));
    matmul->block_depth = fixed(builder, most_depth);
    if (dim_is_constant(depth))
        matmul->block_depth = even_block(builder, depth, blocks_of(builder, depth, matmul->block_depth), unit);

    int64_t column_bytes = matmul->block_depth->constant / grouping * dtype_table[mma_element(matmul->kind)].bits / 8;
    int64_t most_columns = matmul->streamed ? STREAMED_COLUMNS : target->l2_bytes / 8 * tuned("L2",4) / column_bytes;
    most_columns = most_columns < width ? width : most_columns > STREAMED_COLUMNS ? STREAMED_COLUMNS : most_columns / width * width;
    const struct dim *column_blocks = blocks_of(builder, columns, fixed(builder, most_columns));

    // Work too small to be worth a second thread is not cut for one.
    const struct dim *work = times(builder, times(builder, rows, columns), depth);
    const struct dim *worth = dim_floor_div(context, work, fixed(builder, matmul->streamed ? 1 << 15 : 1 << 18));
    const struct dim *tasks = times(builder, matmul->batch.extent, column_blocks);
    bool splits_columns = is_at_most(rows, MANY_ROWS - 1) && !is_at_most(columns, 2 * width - 1);
    bool keeps_result = !dim_is_at_most(context, depth, matmul->block_depth);
    const struct dim *row_blocks = keeps_result ? blocks_of(builder, rows, fixed(builder, tuned("TALL",TALLEST_BLOCK))) : one;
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

static bool is_constant(const struct matmul *matmul, const struct expr *value) {
    const struct lowering *lowering = matmul->lowering;
    if (value->kind == EXPR_APPLY && value->op == OP_CAST)
        value = value->operands[0];
    if (!is_plain_load(value))
        return false;
    const struct storage *storage =
        &lowering->memory->schedule->storages.items[lowering->step.arguments.items[value->buffer->argument]];
    expr_list parts = exprs_below(matmul->builder->context, value->operands, 1);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_LOAD)
            return false;
    return storage->kind == STORAGE_CONSTANT ||
           (storage->kind == STORAGE_INPUT && lowering->memory->plan->graph->inputs.items[storage->port].constant);
}

// The panels of the right operand for the current batch, in a prepared storage.
static struct panels prepared_panels(const struct matmul *matmul, int *storage) {
    struct builder *builder = matmul->builder;
    struct panels panels = lay_out_panels(builder, matmul->kind, matmul->columns.extent, matmul->depth.extent);
    const struct dim *each = panel_elements(builder, matmul->kind, panels, matmul->columns.extent);
    const struct dim *bytes = dim_scale(builder->context, times(builder, each, matmul->batch.extent),
                                        dtype_table[mma_element(matmul->kind)].bits / 8);
    if (*storage < 0)
        *storage = add_storage(matmul->lowering->memory, (struct storage){.kind = STORAGE_PREPARED, .bytes = bytes});
    panels.matrix.buffer = storage_buffer(matmul->lowering, *storage);
    panels.matrix.index = index_scale(builder->pool, matmul->batch_index, each);
    return panels;
}

// Adds a step that packs the whole right operand, for every run to use.
static void prepare_right(struct matmul *user) {
    struct lowering *lowering = begin_step(user->lowering->memory, user->lowering->kernel, "pack");
    struct builder *builder = lowering->builder;
    struct matmul matmul = {lowering, builder, user->product, user->contraction};
    arrange(&matmul);
    int storage = -1;
    struct panels panels = prepared_panels(&matmul, &storage);
    const struct dim *width = fixed(builder, panel_width(builder->target, matmul.kind));
    const struct dim *deep = fixed(builder, DEEP_BLOCK);
    const struct dim *counts[] = {matmul.batch.extent, blocks_of(builder, matmul.columns.extent, width),
                                  blocks_of(builder, matmul.depth.extent, deep)};
    const struct expr *indices[3];
    index_unflatten(builder->pool, begin_phase(builder, dim_product(builder->context, counts, 3), times(builder, width, deep)),
                    counts, 3, indices);
    enter_let(builder, matmul.batch_index, indices[0]);
    struct factor right = {matmul.right_value, block_span(builder, matmul.column, indices[1], width),
                           block_span(builder, matmul.step, indices[2], deep)};
    pack_right(builder, matmul.kind, right,
               panels_from(builder, matmul.kind, panels, right.across.begin, right.depth.begin));
    lowering->step.prepares = true;
    end_step(lowering);
    user->prepared = prepared_panels(user, &storage);
}

// The block that a task owns.
struct task {
    struct span rows, columns, depth;
    const struct expr *part, *depth_block;
    const struct expr *is_first, *is_last; // block of the depth
};

// Sums an operand over the depth while its block is in cache. The tasks of a row or a column of
// blocks all see that operand, and only the first of them counts it.
static void add_side(struct matmul *matmul, const struct member *side, const struct task *task) {
    struct builder *builder = matmul->builder;
    struct expr_pool *pool = builder->pool;
    bool is_right = side->operand == matmul->right;
    struct span own = is_right ? task->columns : task->rows, other = is_right ? task->rows : task->columns;
    statement_list *outside = builder->body;
    enter_if(builder, expr_binary(pool, OP_LE, other.begin, index_constant(pool, 0)));
    statement_list *counted = builder->body;

    const struct node *node = side->node;
    const struct buffer *sums = add_scratch(builder, SPACE_LOCAL, "side", node->dtype, span_capacity(builder, own));
    struct store store = {sums, span_offset(builder, own), identity_of(builder, reduce_op(node), node->dtype)};
    enter_if(builder, task->is_first);
    add_store(builder, single_span(builder), own, store);
    builder->body = counted;

    store.value = lower_at(matmul->lowering, node->operands[0], side->axes, &matmul->point);
    store.combines = true;
    store.combine = reduce_op(node);
    add_turned_map(builder, task->depth, own, (store_list){&store, 1});

    enter_if(builder, task->is_last);
    struct point result = reduced_point(side, &matmul->point);
    add_map(builder, single_span(builder), own,
            result_stores(matmul->lowering, side, &result, expr_load(pool, node->dtype, sums, store.index, NULL)));
    builder->body = outside;
}

static store_list epilogue(struct matmul *matmul, struct matrix result, struct span rows,
                           struct span columns) {
    struct builder *builder = matmul->builder;
    const struct node *node = matmul->product->node;
    bind_anchor(matmul->lowering, node,
                expr_load(builder->pool, node->dtype, result.buffer, tile_index(builder, result, rows, columns), NULL));
    return space_stores(matmul->lowering, &matmul->point, false);
}

// Whether the mma can sum straight into the stored result, with no epilogue.
static bool result_in_place(struct matmul *matmul, struct span rows, struct span columns,
                            struct matrix *result) {
    struct builder *builder = matmul->builder;
    const struct kernel *kernel = matmul->lowering->kernel;
    for (int i = 1; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_VALUE && !kernel->members.items[i].follows)
            return false;
    if (!matmul->product->stored || matmul->lowering->memory->layouts[matmul->product->node->id].count > 1 ||
        !dim_is_multiple(matmul->columns.extent, target_lanes(builder->target)))
        return false;
    struct store place = member_place(matmul->lowering, matmul->product, &matmul->point);
    return as_matrix(builder, place.buffer, place.index, rows, columns, result) &&
           dim_equals(result->column_stride, 1);
}

static void stream_block(struct matmul *matmul, const struct task *task, struct matrix result) {
    struct builder *builder = matmul->builder;
    enum dtype dtype = matmul->product->node->dtype;
    statement_list *outside = builder->body;
    enter_if(builder, task->is_first);
    add_store(builder, task->rows, task->columns,
              (struct store){result.buffer, tile_index(builder, result, task->rows, task->columns),
                             expr_real(builder->pool, dtype, 0)});
    builder->body = outside;
    stream_product(builder, (struct factor){matmul->left_value, task->rows, task->depth},
                   (struct factor){matmul->right_value, task->columns, task->depth}, result, dtype);
}

// The copy of the whole result that a part of the depth sums into.
static struct matrix part_result(const struct matmul *matmul, const struct buffer *copies,
                                 const struct expr *part, struct span rows, struct span columns) {
    struct builder *builder = matmul->builder;
    const struct dim *stride = padded_row(builder, matmul->columns.extent);
    const struct expr *copy = index_step(builder->pool, matmul->batch_index, part, matmul->batch.extent);
    struct matrix all = {copies, index_scale(builder->pool, copy, times(builder, matmul->rows.extent, stride)),
                         stride, fixed(builder, 1)};
    all.index = matrix_index(builder, all, rows.begin, columns.begin);
    return all;
}

static void multiply_block(struct matmul *matmul, const struct task *task, const struct buffer *copies) {
    struct builder *builder = matmul->builder;
    struct expr_pool *pool = builder->pool;
    struct block_product product = {matmul->kind, task->rows, task->columns, task->depth,
                                    .accumulate = expr_unary(pool, OP_NOT, task->is_first)};
    struct factor right = {matmul->right_value, task->columns, task->depth};
    struct panels panels = {0};
    if (matmul->prepared.matrix.buffer)
        panels = panels_from(builder, matmul->kind, matmul->prepared, right.across.begin, right.depth.begin);
    else if (!matmul->streamed)
        panels = stage_right(builder, matmul->kind, right);

    if (!matmul->streamed) {
        const struct dim *height = fixed(builder, (int64_t)tuned("STRIP",STRIP_TILES) * builder->target->tile_rows);
        const struct expr *strip = counter(builder, "strip", blocks_of(builder, span_capacity(builder, task->rows), height));
        enter_span(builder, (struct span){strip, index_constant(pool, 0), count_blocks(builder, task->rows, height)});
        product.rows = inner_block(builder, task->rows, strip, height);
    }
    bool is_final = copies || result_in_place(matmul, product.rows, task->columns, &product.result);
    if (copies) {
        product.result = part_result(matmul, copies, task->part, product.rows, task->columns);
    } else if (!is_final) {
        // With one block of depth, a strip's result is done with before the next begins.
        struct span kept = task->depth_block->kind == EXPR_VARIABLE ? task->rows : product.rows;
        product.result = add_tile(builder, "result", matmul->product->node->dtype,
                                  span_capacity(builder, kept), span_capacity(builder, task->columns));
        product.result.index = index_scale(pool, index_sub(pool, product.rows.begin, kept.begin), product.result.row_stride);
    }
    if (matmul->streamed)
        stream_block(matmul, task, product.result);
    else
        add_mma(builder, &product,
                stage_left(builder, matmul->kind, (struct factor){matmul->left_value, product.rows, task->depth}), panels);
    if (!is_final) {
        enter_if(builder, task->is_last);
        add_turned_map(builder, product.rows, task->columns, epilogue(matmul, product.result, product.rows, task->columns));
    }
}

static struct task begin_task(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *one = fixed(builder, 1);
    // An empty extent still gets a block, for an empty depth's zeros and an empty product's sides.
    const struct dim *counts[] = {
        matmul->batch.extent,
        dim_max(context, blocks_of(builder, matmul->rows.extent, matmul->block_rows), one),
        dim_max(context, blocks_of(builder, matmul->columns.extent, matmul->block_columns), one),
        matmul->parts};
    const struct dim *depth_blocks = dim_max(context, blocks_of(builder, matmul->depth.extent, matmul->block_depth), one);
    counts[3] = matmul->parts = clamped(builder, matmul->parts, 1, depth_blocks);
    const struct dim *work = times(builder, times(builder, matmul->block_rows, matmul->block_columns),
                                   blocks_of(builder, matmul->depth.extent, dim_scale(context, matmul->parts, MULTIPLY_ADDS_PER_OPERATION)));
    const struct expr *indices[4];
    index_unflatten(pool, begin_phase(builder, dim_product(context, counts, 4), work), counts, 4, indices);
    enter_let(builder, matmul->batch_index, indices[0]);

    struct span blocks = share_of(builder, counter(builder, "depth_block", depth_blocks), indices[3], matmul->parts);
    enter_span(builder, blocks);
    const struct expr *done = span_offset(builder, blocks);
    return (struct task){
        .rows = block_span(builder, matmul->row, indices[1], matmul->block_rows),
        .columns = block_span(builder, matmul->column, indices[2], matmul->block_columns),
        .depth = block_span(builder, matmul->step, blocks.variable, matmul->block_depth),
        .part = indices[3],
        .depth_block = blocks.variable,
        .is_first = expr_binary(pool, OP_LE, done, index_constant(pool, 0)),
        .is_last = expr_binary(pool, OP_LE, blocks.count, index_add(pool, done, index_constant(pool, 1))),
    };
}

static void combine_parts(struct matmul *matmul, const struct buffer *copies) {
    struct builder *builder = matmul->builder;
    struct expr_pool *pool = builder->pool;
    enter_let(builder, matmul->batch_index, begin_phase(builder, matmul->batch.extent, fixed(builder, 1)));
    struct span rows = whole_span(builder, matmul->row), columns = whole_span(builder, matmul->column);
    struct matrix first = part_result(matmul, copies, index_constant(pool, 0), rows, columns);
    statement_list *outside = builder->body;
    struct matrix other = part_result(matmul, copies, enter_later_parts(builder, matmul->parts), rows, columns);
    const struct expr *value = expr_load(pool, matmul->product->node->dtype, copies, tile_index(builder, other, rows, columns), NULL);
    add_store(builder, rows, columns,
              (struct store){copies, tile_index(builder, first, rows, columns), value, .combines = true, .combine = OP_ADD});
    builder->body = outside;
    add_turned_map(builder, rows, columns, epilogue(matmul, first, rows, columns));
}

void schedule_matmul(struct lowering *lowering) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    const struct member *product = &kernel->members.items[0];
    struct matmul matmul = {lowering, builder, product, contraction_of(product->node)};
    arrange(&matmul);
    choose_blocks(&matmul);
    if (lowering->memory->pack_constants && !matmul.streamed && is_constant(&matmul, matmul.right_value))
        prepare_right(&matmul);

    struct task task = begin_task(&matmul);
    const struct buffer *copies = NULL;
    if (!dim_equals(matmul.parts, 1)) {
        const struct dim *counts[] = {matmul.parts, matmul.batch.extent, matmul.rows.extent,
                                      padded_row(builder, matmul.columns.extent)};
        copies = add_scratch(builder, SPACE_SHARED, "partial", product->node->dtype, dim_product(builder->context, counts, 4));
    }
    statement_list *depth_block = builder->body;
    multiply_block(&matmul, &task, copies);
    builder->body = depth_block;
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_SIDE)
            add_side(&matmul, &kernel->members.items[i], &task);
    if (copies)
        combine_parts(&matmul, copies);
}
