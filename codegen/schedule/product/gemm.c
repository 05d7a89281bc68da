// Builds a product's tile IR from its plan and its grid.
//
// A task owns a block of the result. For each block of the depth it brings the right operand into
// L2, and runs strips of the left one past it. The epilogue follows each strip's last step.
#include "codegen/schedule/product/task.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/specialize.h"

enum {
    COMBINED_COLUMNS = 256, // that one task adds up the parts of
    COMBINED_ROWS = 4,
    FETCHING_DEPTH = 128,
    FETCHING_ROWS = 32,
};

// Sums an operand over the depth while its block is in cache. The tasks of a row or a column of
// blocks all see that operand, and only the first of them counts it.
static void add_side(struct product *product, const struct member *side, const struct task *task) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    bool is_right = side->operand == product->plan.right;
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

    store.value = lower_at(product->lowering, node->operands[0], side->axes, &product->point);
    store.combines = true;
    store.combine = reduce_op(node);
    add_transposing_map(builder, task->depth, own, (store_list){&store, 1});

    enter_if(builder, task->is_last);
    struct point result = reduced_point(side, &product->point);
    add_map(builder, single_span(builder), own,
            result_stores(product->lowering, side, &result,
                          expr_load(pool, node->dtype, sums, store.index, NULL)));
    builder->body = outside;
}

// Narrow elements cannot be transposed on their way to a result that runs along the rows.
static bool transposes_sums(const struct product *product) {
    const struct kernel *kernel = product->lowering->kernel;
    if (!has_fastest_axis(product, 1 - product->plan.right) ||
        is_at_most(product->rows.extent, GEMV_ROWS))
        return false;
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].stored &&
            dtype_table[kernel->members.items[i].node->dtype].bits < 32)
            return true;
    return false;
}

static struct matrix transposed_sums(struct builder *builder, enum dtype dtype, struct matrix sums,
                                     struct span rows, struct span columns) {
    struct matrix to = add_tile(builder, "transposed", dtype, span_capacity(builder, columns),
                                span_capacity(builder, rows));
    add_statement(builder, STATEMENT_TRANSPOSE)->transpose =
        (struct transpose){sums, to, rows.count, columns.count, dtype_table[dtype].bits / 8};
    return (struct matrix){to.buffer, to.index, to.column_stride, to.row_stride};
}

static void bind_sums(const struct product *product, const struct node *node, struct matrix sums,
                      struct span rows, struct span columns) {
    if (transposes_sums(product))
        sums = transposed_sums(product->builder, node->dtype, sums, rows, columns);
    bind_anchor(product->lowering, node,
                load_matrix(product->builder, node->dtype, sums, rows, columns));
}

static void add_epilogue(struct product *product, struct matrix sums, struct span rows,
                         struct span columns, bool is_fetched) {
    const struct kernel *kernel = product->lowering->kernel;
    bind_sums(product, product->member->node, sums, rows, columns);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (is_update(product, member))
            bind_sums(product, member->node, form_update(product, member->node, rows, columns),
                      rows, columns);
    }
    store_list stores = space_stores(product->lowering, &product->point, false);
    if (is_fetched && !product->builder->has_runs)
        add_map(product->builder, rows, columns, stores);
    else
        add_transposing_map(product->builder, rows, columns, stores);
}

// An epilogue would wait for each tensor that it reads or writes, so a deep product fetches them
// meanwhile. False if it cannot, or has too little work to hide that behind.
static bool fetch_for_epilogue(struct product *product, struct block_product *block) {
    struct builder *builder = product->builder;
    if (block->result.buffer->space != SPACE_LOCAL ||
        is_at_most(product->depth.extent, FETCHING_DEPTH - 1) ||
        is_at_most(product->rows.extent, FETCHING_ROWS - 1) ||
        is_at_most(product->columns.extent, tile_width(block->tile)))
        return false;
    store_list stores = sketch_epilogue(product);
    if (scattered_stores(builder, stores, product->column) ||
        scattered_operands(builder, stores, product->column))
        return false;
    upcoming_list blocks = upcoming_blocks(builder, stores, block->rows, block->columns);
    for (int i = 0; i < blocks.count && i < MAX_UPCOMING; i++)
        block->upcoming[i] = blocks.items[i];
    return blocks.count > 0 && blocks.count <= MAX_UPCOMING;
}

// `columns`, with the room that an mma needs beyond them.
static const struct dim *with_room(const struct product *product, const struct dim *columns) {
    const struct product_plan *plan = &product->plan;
    return plan->format.kind == FORMAT_PLAIN
               ? columns
               : dim_round_up(product->builder->context, columns, tile_width(plan->tile));
}

// Positive where the parts are added up by a phase of their own. That is needless if there is one,
// but only prepared weights, which seldom have several, are worth a second copy of the epilogue.
static const struct dim *combines_parts(const struct product *product) {
    const struct builder *builder = product->builder;
    if (!product->partials.buffer || product->plan.b != ACCESS_PREPARED)
        return fixed(builder, product->partials.buffer != NULL);
    return dim_offset(builder->context, product->grid.parts, -1);
}

// Places the sums of a strip, and readies them if the product cannot. Gives the condition on which
// the task runs their epilogue.
static const struct expr *open_sums(struct product *product, const struct task *task,
                                    struct block_product *block) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    enum dtype dtype = product->member->node->dtype;
    bool revisits = task->depth_block->kind == EXPR_VARIABLE;
    const struct expr *zero = expr_real(pool, dtype, 0), *start = zero;
    // With one block of depth, an addend is better added afterwards, to sums that are in cache.
    bool is_direct = !product->partials.buffer && product->plan.sums == SUMS_IN_RESULT &&
                     (revisits || product->direct.value == zero);
    if (product->partials.buffer) {
        block->result = partial_matrix(builder, &product->partials, product->batch_index,
                                       task->part, block->rows.begin);
        block->result.index = index_add(pool, block->result.index, task->columns.begin);
    } else if (is_direct) {
        as_matrix(builder, product->direct.buffer, product->direct.index, block->rows,
                  task->columns, &block->result);
        start = product->direct.value;
    } else {
        struct span kept = revisits ? task->rows : block->rows;
        block->result = add_tile(builder, "result", dtype, span_capacity(builder, kept),
                                 with_room(product, span_capacity(builder, task->columns)));
        block->result.index = index_scale(pool, index_sub(pool, block->rows.begin, kept.begin),
                                          block->result.row_stride);
    }

    block->accumulate = expr_unary(pool, OP_NOT, task->is_first);
    if (product->plan.algorithm == ALGORITHM_GEMV || start != zero) {
        statement_list *outside = builder->body;
        struct store store = {block->result.buffer,
                              tile_index(builder, block->result, block->rows, task->columns),
                              start};
        enter_if(builder, task->is_first);
        add_block_map(builder, block->rows, task->columns, (store_list){&store, 1});
        builder->body = outside;
        block->accumulate = expr_bool(pool, true);
    }
    const struct expr *is_whole =
        expr_binary(pool, OP_LE, index_dim(pool, combines_parts(product)), index_constant(pool, 0));
    return is_direct ? expr_bool(pool, false) : expr_binary(pool, OP_AND, is_whole, task->is_last);
}

static const struct expr *has_at_most(const struct product *product, int64_t rows) {
    struct expr_pool *pool = product->builder->pool;
    return expr_binary(pool, OP_LE, index_dim(pool, product->rows.extent),
                       index_constant(pool, rows));
}

static const struct expr *unpacks(const struct product *product) {
    enum format_kind kind = product->plan.format.kind;
    struct expr_pool *pool = product->builder->pool;
    if (kind != FORMAT_WORDS && kind != FORMAT_GROUPS)
        return expr_bool(pool, false);
    return expr_unary(pool, OP_NOT, has_at_most(product, product->plan.decoded_rows));
}

// One copy of the prepared weights serves every number of rows, so where only the run knows it,
// there are tiles for one row and for half a tile's too.
static void multiply_packed(struct product *product, const struct task *task,
                            struct block_product block, struct matrix left, struct panels right) {
    struct builder *builder = product->builder;
    const int heights[] = {1, block.tile.rows / 2}, full = block.tile.rows;
    bool is_open = product->plan.b == ACCESS_PREPARED && !dim_is_constant(product->rows.extent);
    for (int i = 0; is_open && i < COUNT_OF(heights) && heights[i] > i; i++) {
        statement_list *taller = enter_if(builder, has_at_most(product, heights[i]));
        block.tile.rows = heights[i];
        block.ahead = weights_ahead(product, task, &right, true);
        block.is_one_tile = true;
        add_mma(builder, &block, left, right);
        builder->body = taller;
    }
    block.tile.rows = full;
    block.is_one_tile = false;
    block.ahead = weights_ahead(product, task, &right, is_at_most(product->rows.extent, full));
    add_mma(builder, &block, left, right);
}

static void multiply_by_tiles(struct product *product, const struct task *task) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct product_plan *plan = &product->plan;
    const struct expr *multiplies = expr_unary(pool, OP_NOT, task->is_early), *strip = NULL;
    struct panels right = right_block(product, task), plain = {0};
    bool may_unpack = unpacks(product) != expr_bool(pool, false);
    statement_list *outside = builder->body;
    enter_if(builder, expr_binary(pool, OP_AND, multiplies, unpacks(product)));
    if (may_unpack)
        plain = unpack_block(product, task, right);
    builder->body = outside;

    struct block_product block = {plan->tile, .columns = task->columns, .depth = task->depth,
                                  .prefetches_right = plan->b == ACCESS_IN_PLACE && plan->prefetch};
    block.rows =
        enter_blocks(builder, "strip", task->rows, fixed(builder, plan->strip_rows), &strip);
    struct matrix left = left_block(product, task, block.rows, strip);
    enter_if(builder, multiplies);
    const struct expr *finishes = open_sums(product, task, &block);
    bool is_fetched = fetch_for_epilogue(product, &block);
    statement_list *after = builder->body, *decodes = enter_if(builder, unpacks(product));
    if (may_unpack) {
        block.ahead = weights_ahead(product, task, &plain, false);
        add_mma(builder, &block, left, plain);
    }
    builder->body = decodes;
    multiply_packed(product, task, block, left, right);
    builder->body = after;
    enter_if(builder, finishes);
    add_epilogue(product, block.result, block.rows, task->columns, is_fetched);
}

static void multiply_by_maps(struct product *product, const struct task *task) {
    struct block_product block = {.rows = task->rows};
    const struct expr *finishes = open_sums(product, task, &block);
    add_gemv(product->builder, (struct factor){product->left_value, task->rows, task->depth},
             (struct factor){product->right_value, task->columns, task->depth}, block.result,
             product->member->node->dtype);
    enter_if(product->builder, finishes);
    add_epilogue(product, block.result, task->rows, task->columns, false);
}

// Gives the rows of a block that the task multiplies at once.
static struct span enter_rows(struct product *product, struct span block, struct span columns) {
    if (product->ragged != RAGGED_ROWS)
        return block;
    struct builder *builder = product->builder;
    const struct node *node = product->member->node;
    bind_anchor(product->lowering, node, expr_real(builder->pool, node->dtype, 0));
    add_map(builder, ungrouped_rows(product, block), columns,
            space_stores(product->lowering, &product->point, false));
    return enter_row_groups(product, block);
}

// A group with no steps still has one block, which writes its zeros.
static struct span depth_blocks(const struct product *product, struct span depth,
                                const struct expr *part) {
    struct builder *builder = product->builder;
    const struct grid *grid = &product->grid;
    struct span blocks =
        share_of(builder, counter(builder, "depth_block", grid->depth_blocks), part, grid->parts);
    if (product->ragged == RAGGED_DEPTH && blocks.variable->kind == EXPR_VARIABLE)
        blocks.count = expr_binary(builder->pool, OP_MAX, index_constant(builder->pool, 1),
                                   count_blocks(builder, depth, grid->block_depth));
    return blocks;
}

static struct task begin_task(struct product *product) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    const struct grid *grid = &product->grid;
    const struct dim *counts[] = {task_batches(product), grid->row_blocks, grid->column_blocks,
                                  grid->parts};
    const struct dim *work = block_work(product, grid->block_rows, grid->block_columns,
                                        blocks_of(builder, product->depth.extent, grid->parts));
    const struct expr *indices[4];
    begin_grid(builder, counts, 4, block_cost(product, work), indices);
    if (product->ragged != RAGGED_ROWS)
        enter_let(builder, product->batch_index, indices[0]);
    indices[1] = named_index(builder, "row_block", indices[1], grid->row_blocks);
    indices[2] = named_index(builder, "column_block", indices[2], grid->column_blocks);
    indices[3] = named_index(builder, "part", indices[3], grid->parts);
    const struct buffer *table = fill_table(product);

    struct span columns = block_span(builder, product->column, indices[2], grid->block_columns);
    struct span rows = enter_rows(
        product, block_span(builder, product->row, indices[1], grid->block_rows), columns);
    struct span depth = product->ragged == RAGGED_DEPTH ? enter_depth_group(product)
                                                        : whole_span(builder, product->step);
    struct span blocks = depth_blocks(product, depth, indices[3]);
    enter_span(builder, blocks);
    const struct expr *done = span_offset(builder, blocks);
    return (struct task){
        .rows = rows,
        .columns = columns,
        .depth = inner_block(builder, depth, blocks.variable, grid->block_depth),
        .row_block = indices[1],
        .column_block = indices[2],
        .depth_block = blocks.variable,
        .part = indices[3],
        .is_first = expr_binary(pool, OP_LE, done, index_constant(pool, 0)),
        .is_last =
            expr_binary(pool, OP_LE, blocks.count, index_add(pool, done, index_constant(pool, 1))),
        .is_early = run_phase_twice(
            builder, dim_max(builder->context, grid->shares_left, grid->shares_right)),
        .table = table,
    };
}

static void combine_parts(struct product *product) {
    struct builder *builder = product->builder;
    const struct dim *width = fixed(builder, COMBINED_COLUMNS),
                     *height = fixed(builder, COMBINED_ROWS);
    const struct dim *counts[] = {dim_select(builder->context, combines_parts(product),
                                             product->batch.extent, fixed(builder, 0)),
                                  blocks_of(builder, product->rows.extent, height),
                                  blocks_of(builder, product->columns.extent, width)};
    const struct dim *cost[] = {product->grid.parts,
                                dim_min(builder->context, product->rows.extent, height),
                                dim_min(builder->context, product->columns.extent, width)};
    const struct expr *indices[3];
    begin_grid(builder, counts, 3, dim_product(builder->context, cost, 3), indices);
    enter_let(builder, product->batch_index, indices[0]);
    struct span rows = block_span(builder, product->row, indices[1], height),
                columns = block_span(builder, product->column, indices[2], width);
    add_epilogue(product,
                 combine_partials(builder, &product->partials, product->batch_index, rows.begin,
                                  rows, columns),
                 rows, columns, false);
}

static void build_product(struct product *product) {
    struct builder *builder = product->builder;
    const struct kernel *kernel = product->lowering->kernel;
    const struct dim *parts = product->grid.parts;
    struct task task = begin_task(product);
    if (!dim_equals(parts, 1))
        product->partials =
            plan_partials(builder, product->member->node->dtype, parts,
                          times(builder, parts, product->batch.extent), product->rows.extent,
                          with_room(product, product->columns.extent));
    statement_list *depth_block = builder->body;
    if (product->plan.algorithm == ALGORITHM_GEMV)
        multiply_by_maps(product, &task);
    else
        multiply_by_tiles(product, &task);
    builder->body = depth_block;
    if (has_role(kernel, MEMBER_SIDE))
        enter_if(builder, expr_unary(builder->pool, OP_NOT, task.is_early));
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_SIDE)
            add_side(product, &kernel->members.items[i], &task);
    if (product->partials.buffer)
        combine_parts(product);
}

void schedule_product(struct lowering *lowering) {
    struct context *context = lowering->builder->context;
    const struct member *member = &lowering->kernel->members.items[0];
    struct product product = {lowering, lowering->builder, member, contraction_of(member->node)};
    if (member->node->op == OP_GROUPED_CONTRACT)
        product.ragged = groups_rows(member->node) ? RAGGED_ROWS : RAGGED_DEPTH;
    struct plan_request request =
        plan_request_for(context, lowering->memory->options.plan, lowering->kernel);
    choose_plan(&product, &request);
    lowering->step.plan = product_plan_text(context, &product.plan);
    if (product.plan.b == ACCESS_PREPARED) {
        product.prepared = prepare_right(&product);
    } else {
        offer_specialization(lowering, product.rows.extent);
        offer_specialization(lowering, product.columns.extent);
    }
    product.grid = cut_product(&product);
    build_product(&product);
}
