// The matmul schedule: one contraction, with maps before and after it.
//
// A task owns a block of the result. For each block of the depth it packs the right operand to stay
// in L2, and runs strips of the left one past it. The epilogue follows each strip's last step.
#include "codegen/schedule/matmul/matmul.h"

#include "codegen/schedule/schedules.h"
#include "codegen/schedule/wishes.h"

enum {
    STRIP_TILES = 16
};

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
    struct span own = is_right ? task->columns : task->rows,
                other = is_right ? task->rows : task->columns;
    statement_list *outside = builder->body;
    enter_if(builder, expr_binary(pool, OP_LE, other.begin, index_constant(pool, 0)));
    statement_list *counted = builder->body;

    const struct node *node = side->node;
    const struct buffer *sums =
        add_scratch(builder, SPACE_LOCAL, "side", node->dtype, span_capacity(builder, own));
    struct store store = {sums, span_offset(builder, own),
                          identity_of(builder, reduce_op(node), node->dtype)};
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
            result_stores(matmul->lowering, side, &result,
                          expr_load(pool, node->dtype, sums, store.index, NULL)));
    builder->body = outside;
}

store_list matmul_epilogue(struct matmul *matmul, struct matrix result, struct span rows,
                           struct span columns) {
    struct builder *builder = matmul->builder;
    const struct node *node = matmul->product->node;
    bind_anchor(matmul->lowering, node,
                expr_load(builder->pool, node->dtype, result.buffer,
                          tile_index(builder, result, rows, columns), NULL));
    return space_stores(matmul->lowering, &matmul->point, false);
}

// Chooses where the product's sums are kept, and readies them if the product cannot. Tells whether
// they need no epilogue.
static bool open_sums(struct matmul *matmul, const struct task *task,
                      struct block_product *product) {
    struct builder *builder = matmul->builder;
    struct expr_pool *pool = builder->pool;
    enum dtype dtype = matmul->product->node->dtype;
    bool revisits = task->depth_block->kind == EXPR_VARIABLE;
    const struct expr *zero = expr_real(pool, dtype, 0), *start = zero;
    bool is_partial = matmul->partials.buffer != NULL;
    // With one block of depth, an addend is better added afterwards, to sums that are in cache.
    bool is_direct =
        !is_partial && matmul->direct.buffer && (revisits || matmul->direct.value == zero);
    if (is_partial) {
        product->result = partial_matrix(builder, &matmul->partials, matmul->batch_index,
                                         task->part, product->rows.begin);
        product->result.index = index_add(pool, product->result.index, task->columns.begin);
    } else if (is_direct) {
        as_matrix(builder, matmul->direct.buffer, matmul->direct.index, product->rows,
                  task->columns, &product->result);
        start = matmul->direct.value;
    } else {
        struct span kept = revisits ? task->rows : product->rows;
        product->result = add_tile(builder, "result", dtype, span_capacity(builder, kept),
                                   span_capacity(builder, task->columns));
        product->result.index = index_scale(pool, index_sub(pool, product->rows.begin, kept.begin),
                                            product->result.row_stride);
    }

    product->accumulate = expr_unary(pool, OP_NOT, task->is_first);
    if (matmul->streamed || start != zero) {
        statement_list *outside = builder->body;
        struct store store = {product->result.buffer,
                              tile_index(builder, product->result, product->rows, task->columns),
                              start};
        enter_if(builder, task->is_first);
        add_block_map(builder, product->rows, task->columns, (store_list){&store, 1});
        builder->body = outside;
        product->accumulate = expr_bool(pool, true);
    }
    return is_partial || is_direct;
}

static struct panels right_panels(struct matmul *matmul, struct factor right) {
    struct builder *builder = matmul->builder;
    struct panels panels;
    if (matmul->prepared.matrix.buffer)
        return panels_from(builder, matmul->kind, matmul->prepared, right.across.begin,
                           right.depth.begin);
    if (matmul->limits.skims && right_in_place(builder, matmul->kind, right, &panels))
        return panels;
    return stage_right(builder, matmul->kind, right);
}

static void multiply_block(struct matmul *matmul, const struct task *task) {
    struct builder *builder = matmul->builder;
    struct block_product product = {matmul->kind, task->rows, task->columns, task->depth,
                                    .prefetches_right = matmul->limits.prefetches};
    struct factor right = {matmul->right_value, task->columns, task->depth};
    struct panels panels = {0};
    if (!matmul->streamed) {
        panels = right_panels(matmul, right);
        const struct dim *height =
            fixed(builder, (int64_t)STRIP_TILES * mma_tile_rows(builder->target, matmul->kind));
        product.rows = enter_blocks(builder, "strip", task->rows, height, NULL);
    }
    bool is_final = open_sums(matmul, task, &product);
    struct factor left = {matmul->left_value, product.rows, task->depth};
    if (matmul->streamed)
        stream_product(builder, left, right, product.result, matmul->product->node->dtype);
    else
        add_mma(builder, &product, stage_left(builder, matmul->kind, left), panels);
    if (!is_final) {
        enter_if(builder, task->is_last);
        add_turned_map(builder, product.rows, task->columns,
                       matmul_epilogue(matmul, product.result, product.rows, task->columns));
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
    const struct dim *depth_blocks =
        dim_max(context, blocks_of(builder, matmul->depth.extent, matmul->block_depth), one);
    const struct dim *work = block_work(matmul, matmul->block_rows, matmul->block_columns,
                                        blocks_of(builder, matmul->depth.extent, matmul->parts));
    const struct expr *indices[4];
    begin_grid(builder, counts, 4, product_cost(builder, work), indices);
    enter_let(builder, matmul->batch_index, indices[0]);

    struct span blocks =
        share_of(builder, counter(builder, "depth_block", depth_blocks), indices[3], matmul->parts);
    enter_span(builder, blocks);
    const struct expr *done = span_offset(builder, blocks);
    return (struct task){
        .rows = block_span(builder, matmul->row, indices[1], matmul->block_rows),
        .columns = block_span(builder, matmul->column, indices[2], matmul->block_columns),
        .depth = block_span(builder, matmul->step, blocks.variable, matmul->block_depth),
        .part = indices[3],
        .depth_block = blocks.variable,
        .is_first = expr_binary(pool, OP_LE, done, index_constant(pool, 0)),
        .is_last =
            expr_binary(pool, OP_LE, blocks.count, index_add(pool, done, index_constant(pool, 1))),
    };
}

static void combine_parts(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct dim *cost =
        times(builder, matmul->parts, times(builder, matmul->rows.extent, matmul->columns.extent));
    enter_let(builder, matmul->batch_index, begin_phase(builder, matmul->batch.extent, cost));
    struct span rows = whole_span(builder, matmul->row),
                columns = whole_span(builder, matmul->column);
    struct matrix sums = combine_partials(builder, &matmul->partials, matmul->batch_index,
                                          rows.begin, rows, columns);
    add_turned_map(builder, rows, columns, matmul_epilogue(matmul, sums, rows, columns));
}

void schedule_matmul(struct lowering *lowering) {
    struct builder *builder = lowering->builder;
    const struct kernel *kernel = lowering->kernel;
    const struct member *product = &kernel->members.items[0];
    struct matmul matmul = {lowering, builder, product, contraction_of(product->node)};
    arrange_matmul(&matmul);
    wish_to_know(lowering, matmul.rows.extent);
    wish_to_know(lowering, matmul.columns.extent);
    if (schedule_by_library(&matmul))
        return;
    if (can_prepare_right(&matmul))
        prepare_right(&matmul);
    find_direct_result(&matmul);
    choose_matmul_blocks(&matmul);

    struct task task = begin_task(&matmul);
    if (!dim_equals(matmul.parts, 1))
        matmul.partials = plan_partials(builder, product->node->dtype, matmul.parts,
                                        times(builder, matmul.parts, matmul.batch.extent),
                                        matmul.rows.extent, matmul.columns.extent);
    statement_list *depth_block = builder->body;
    multiply_block(&matmul, &task);
    builder->body = depth_block;
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_SIDE)
            add_side(&matmul, &kernel->members.items[i], &task);
    if (matmul.partials.buffer)
        combine_parts(&matmul);
}
