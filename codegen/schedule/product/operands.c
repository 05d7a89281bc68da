// Brings a task's blocks of the operands to where the mma reads them.
//
// A block that many tasks need is packed by them together, a slice of its depth each, in a phase of
// its own, into a shared buffer with a place for every block. Otherwise each task packs its own.
// The same code does both, since only the run knows how many threads it has.
#include "codegen/schedule/product/task.h"

enum {
    SLICE_DEPTH = 64, // at least, so that a slice still reads whole lines of memory
    MANY_BLOCKS = 4,
};

// The blocks of one operand, and the tasks that each is needed by.
struct sharing {
    const struct dim *is_shared; // 0 or 1
    const struct dim *counts[4];
    const struct expr *indices[4];
    const struct dim *sharers;
    const struct expr *sharer;
};

// The steps of a block that this task packs: all of them, unless it is shared. The blocks' slices
// go to the sharers in turn.
static struct span own_slice(const struct product *product, const struct sharing *sharing,
                             const struct expr *block, struct span depth) {
    struct builder *builder = product->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *capacity = span_capacity(builder, depth), *one = fixed(builder, 1);
    const struct dim *takers =
        dim_max(context, times(builder, sharing->is_shared, sharing->sharers), one);
    const struct dim *slices =
        clamped(builder, takers, 1, dim_floor_div(context, capacity, fixed(builder, SLICE_DEPTH)));
    const struct expr *slice =
        index_remainder(pool, index_step(pool, sharing->sharer, block, slices), takers);
    slice = named_index(builder, "slice", expr_binary(pool, OP_MIN, index_dim(pool, slices), slice),
                        dim_offset(context, slices, 1));
    struct span own = inner_block(builder, depth, slice,
                                  even_block(builder, capacity, slices, depth_unit(product)));
    own.count = expr_binary(pool, OP_MIN, index_dim(pool, capacity), own.count);
    return own;
}

// Then whole blocks go round well enough, with less code.
static bool has_many_blocks(const struct product *product) {
    const struct dim *blocks = product->grid.depth_blocks;
    return dim_is_constant(blocks) && blocks->constant >= MANY_BLOCKS;
}

// Gives `matrix` its buffer and its place in that, and enters the condition on which this task
// packs. Gives the steps to pack.
static struct span enter_packing(const struct product *product, const struct task *task,
                                 const struct sharing *sharing, const char *name,
                                 const struct dim *elements, struct matrix *matrix) {
    struct builder *builder = product->builder;
    struct expr_pool *pool = builder->pool;
    enum dtype dtype = packing_of(product->plan.tile).element;
    elements = dim_round_up(builder->context, elements, CACHE_LINE / 4);
    matrix->buffer = add_shareable(builder, name, dtype, elements, sharing->is_shared,
                                   dim_product(builder->context, sharing->counts, 4));
    const struct expr *block = index_flatten(pool, sharing->indices, sharing->counts, 4);
    matrix->index = index_scale(pool, block, times(builder, sharing->is_shared, elements));
    bool is_sliced = !is_at_most(sharing->is_shared, 0) && !has_many_blocks(product);
    struct span slice = is_sliced ? own_slice(product, sharing, block, task->depth) : task->depth;
    const struct expr *is_own =
        is_sliced ? expr_binary(pool, OP_LT, index_constant(pool, 0), slice.count)
                  : expr_binary(pool, OP_EQ, index_remainder(pool, block, sharing->sharers),
                                sharing->sharer);
    const struct expr *is_shared =
        expr_binary(pool, OP_LT, index_constant(pool, 0), index_dim(pool, sharing->is_shared));
    enter_if(builder,
             expr_select(pool, is_shared, expr_binary(pool, OP_AND, task->is_early, is_own),
                         expr_unary(pool, OP_NOT, task->is_early)));
    return slice;
}

struct matrix left_block(const struct product *product, const struct task *task, struct span strip,
                         const struct expr *strip_index) {
    struct builder *builder = product->builder;
    const struct grid *grid = &product->grid;
    struct factor factor = {product->left_value, strip, task->depth};
    struct matrix matrix;
    if (product->plan.a == ACCESS_IN_PLACE &&
        left_in_place(builder, packing_of(product->plan.tile), factor, &matrix))
        return matrix;
    const struct dim *strips = blocks_of(builder, span_capacity(builder, task->rows),
                                         fixed(builder, product->plan.strip_rows));
    struct sharing sharing = {
        grid->shares_left,
        {product->batch.extent, grid->row_blocks, grid->depth_blocks, strips},
        {product->batch_index, task->row_block, task->depth_block, strip_index},
        grid->column_blocks,
        task->column_block};
    const struct dim *elements = NULL;
    statement_list *outside = builder->body;
    matrix = lay_out_left_block(product, factor, &elements);
    factor.depth = enter_packing(product, task, &sharing, "left", elements, &matrix);
    pack_left_block(product, factor,
                    left_from(product, matrix,
                              index_sub(builder->pool, factor.depth.begin, task->depth.begin)));
    builder->body = outside;
    return matrix;
}

static struct panels pack_panels(const struct product *product, const struct task *task,
                                 struct factor factor) {
    struct builder *builder = product->builder;
    const struct grid *grid = &product->grid;
    struct sharing sharing = {
        grid->shares_right,
        {product->batch.extent, grid->column_blocks, grid->depth_blocks, fixed(builder, 1)},
        {product->batch_index, task->column_block, task->depth_block,
         index_constant(builder->pool, 0)},
        grid->row_blocks,
        task->row_block};
    const struct dim *elements = NULL;
    statement_list *outside = builder->body;
    struct panels panels = lay_out_right(product, span_capacity(builder, task->columns),
                                         span_capacity(builder, task->depth), &elements);
    factor.depth = enter_packing(product, task, &sharing, "right", elements, &panels.matrix);
    pack_right_block(product, factor,
                     right_from(product, panels, index_constant(builder->pool, 0),
                                index_sub(builder->pool, factor.depth.begin, task->depth.begin)));
    builder->body = outside;
    return panels;
}

struct panels right_block(const struct product *product, const struct task *task) {
    const struct product_plan *plan = &product->plan;
    struct factor factor = {product->right_value, task->columns, task->depth};
    struct panels panels;
    if (plan->b == ACCESS_PREPARED)
        panels = right_from(product, product->prepared, task->columns.begin, task->depth.begin);
    else if (plan->b == ACCESS_PACKED ||
             !right_in_place(product->builder, packing_of(plan->tile), factor, &panels))
        panels = pack_panels(product, task, factor);
    panels.table = task->table;
    return panels;
}

struct panels unpack_block(const struct product *product, const struct task *task,
                           struct panels packed) {
    struct builder *builder = product->builder;
    struct packing packing = packing_of(product->plan.tile);
    const struct dim *columns =
        dim_round_up(builder->context, span_capacity(builder, task->columns), packing.width);
    struct panels plain =
        lay_out_panels(builder, packing, columns, span_capacity(builder, task->depth));
    plain.matrix.buffer = add_packed(builder, "unpacked", packing.element,
                                     panel_elements(builder, packing, plain, columns));
    add_statement(builder, STATEMENT_UNPACK)->unpack = (struct unpack){
        product->plan.tile, packed, plain, task->columns.count,
        count_blocks(builder, task->depth, fixed(builder, codes_per_word(&packed.format)))};
    return plain;
}

struct prefetch weights_ahead(const struct product *product, const struct task *task,
                              const struct panels *read, bool has_one_tile) {
    struct expr_pool *pool = product->builder->pool;
    const struct product_plan *plan = &product->plan;
    const struct instruction *instruction = plan->tile.instruction;
    if (plan->b != ACCESS_PREPARED || plan->prefetch == 0)
        return (struct prefetch){0};
    // The next block of the depth follows in each panel, and the next panel follows the last.
    const struct expr *end = index_add(pool, task->depth.begin, task->depth.count);
    struct panels next = right_from(product, product->prepared, task->columns.begin,
                                    has_one_tile ? task->depth.begin : end);
    const struct dim *words = fixed(product->builder, dtype_table[instruction->sum].bits / 32);
    int steps = read->format.kind == plan->format.kind
                    ? 1
                    : codes_per_word(&plan->format) / instruction->depth;
    return (struct prefetch){next.matrix.buffer,
                             index_step(pool,
                                        index_constant(pool, has_one_tile ? plan->prefetch / 4 : 0),
                                        next.matrix.index, words),
                             times(product->builder, next.panel_stride, words),
                             (row_bytes(&plan->format, plan->tile) + steps - 1) / steps};
}
