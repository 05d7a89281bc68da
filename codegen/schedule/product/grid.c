// Cuts a product into blocks, for the caches and then for however many threads a run has.
#include "codegen/schedule/product/product.h"

enum {
    EVENING_ROWS = 96, // with which packing again costs less than threads with unequal work do
    SHARED_ROWS = 64,  // the fewest that are worth it at all
    GEMV_UNIT = 128,   // of columns and steps, so that blocks start where quantisation groups do
    USUAL_PARTS = 32,  // of the depth; there are more only for more threads
    STORE_STEPS = 8,   // of the depth that take as long as storing the result does
    // Multiply-adds that are worth waking another thread for.
    THREAD_WORK = 1 << 18,
    MEMORY_BOUND_THREAD_WORK = 1 << 15,
    FEWEST_SHARERS = 3,
};

static bool is_gemv(const struct product *product) {
    return product->plan.algorithm == ALGORITHM_GEMV;
}

const struct dim *block_work(const struct product *product, const struct dim *rows,
                             const struct dim *columns, const struct dim *depth) {
    const struct builder *builder = product->builder;
    // Fewer columns than two vectors are hardly any quicker.
    if (!is_gemv(product))
        columns =
            dim_max(builder->context, columns, fixed(builder, 2L * target_lanes(builder->target)));
    return times(builder, times(builder, rows, columns),
                 dim_offset(builder->context, depth, STORE_STEPS));
}

// How many tasks each batch's work is worth.
static const struct dim *worth_of(const struct product *product) {
    bool waits = is_gemv(product) || product->plan.b == ACCESS_PREPARED;
    return dim_floor_div(
        product->builder->context,
        block_work(product, product->rows.extent, product->columns.extent, product->depth.extent),
        fixed(product->builder, waits ? MEMORY_BOUND_THREAD_WORK : THREAD_WORK));
}

// ---- The depth ----------------------------------------------------------------------------------

int64_t depth_unit(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    if (is_gemv(product))
        return GEMV_UNIT;
    int64_t vector =
        (int64_t)plan->tile.instruction->depth * target_lanes(product->builder->target);
    if (plan->format.kind == FORMAT_PLAIN)
        return vector;
    return has_groups(&plan->format) ? plan->format.group : codes_per_word(&plan->format) * vector;
}

static const struct dim *choose_block_depth(const struct product *product) {
    const struct builder *builder = product->builder;
    const struct dim *depth = product->depth.extent;
    const struct dim *deepest = fixed(builder, product->plan.block_depth);
    if (!dim_is_constant(depth))
        return dim_round_up(builder->context, deepest, depth_unit(product));
    // Threads seldom come in odd numbers.
    const struct dim *count = blocks_of(builder, depth, deepest);
    if (product->plan.split == SPLIT_DEPTH && !is_at_most(count, 1))
        count = dim_round_up(builder->context, count, 2);
    return even_block(builder, depth, count, depth_unit(product));
}

// Prepared weights are cut only where their panels do not share out evenly.
static const struct dim *count_parts(const struct product *product, const struct grid *grid) {
    const struct builder *builder = product->builder;
    struct context *context = builder->context;
    if (product->plan.split != SPLIT_DEPTH)
        return fixed(builder, 1);
    if (product->plan.b != ACCESS_PREPARED) {
        const struct dim *most =
            is_at_most(grid->depth_blocks, USUAL_PARTS)
                ? grid->depth_blocks
                : dim_max(context, builder->threads, fixed(builder, USUAL_PARTS));
        return clamped(builder, grid->depth_blocks, 1, most);
    }
    const struct dim *panels =
        blocks_of(builder, product->columns.extent, fixed(builder, tile_width(product->plan.tile)));
    return parts_for_threads(
        builder, times(builder, product->batch.extent, panels),
        dim_min(context, grid->depth_blocks, dim_floor_div(context, worth_of(product), panels)));
}

// ---- The result ---------------------------------------------------------------------------------

// Counts or sizes of blocks.
struct pair {
    const struct dim *rows, *columns;
};

static int64_t column_unit(const struct product *product) {
    return is_gemv(product) ? GEMV_UNIT : tile_width(product->plan.tile);
}

static const struct dim *whole_units(const struct product *product) {
    const struct builder *builder = product->builder;
    return dim_floor_div(builder->context, product->columns.extent,
                         fixed(builder, column_unit(product)));
}

// How many ways the rows of each of `blocks` can be cut with `each` rows left in a part, up to
// `cuts`.
static const struct dim *row_cuts(const struct product *product, const struct dim *blocks,
                                  const struct dim *cuts, int64_t each) {
    struct context *context = product->builder->context;
    return clamped(product->builder, cuts, 1,
                   dim_floor_div(context, product->rows.extent, dim_scale(context, blocks, each)));
}

// The fewest blocks that suit the caches.
static struct pair cut_for_caches(const struct product *product, const struct grid *grid) {
    const struct builder *builder = product->builder;
    struct context *context = builder->context;
    const struct product_plan *plan = &product->plan;
    const struct dim *columns = product->columns.extent, *one = fixed(builder, 1);
    int64_t units =
        plan->block_columns > column_unit(product) ? plan->block_columns / column_unit(product) : 1;
    struct pair counts = {
        dim_equals(grid->depth_blocks, 1)
            ? one
            : blocks_of(builder, product->rows.extent, fixed(builder, plan->block_rows)),
        blocks_of(builder, columns, fixed(builder, plan->block_columns))};
    if (is_at_most(columns, plan->block_columns + column_unit(product) - 1))
        counts.columns = one;
    else if (plan->split != SPLIT_ROWS) // the rest is too narrow to count as a thread's work
        counts.columns =
            dim_max(context, blocks_of(builder, whole_units(product), fixed(builder, units)), one);
    return counts;
}

// Blocks of unequal widths come out even if each thread has all of them, for some of the rows.
static struct pair even_out(const struct product *product, struct pair counts) {
    const struct builder *builder = product->builder;
    const struct dim *columns = product->columns.extent;
    const struct dim *width = even_block(builder, columns, counts.columns, column_unit(product));
    if (dim_equals(counts.columns, 1) || times(builder, width, counts.columns) == columns)
        return counts;
    const struct dim *cuts = parts_for_threads(
        builder, times(builder, product->batch.extent, counts.rows), builder->threads);
    counts.rows = times(builder, counts.rows, row_cuts(product, counts.rows, cuts, EVENING_ROWS));
    return counts;
}

static const struct dim *count_cuts(const struct product *product, const struct grid *grid,
                                    struct pair counts) {
    const struct builder *builder = product->builder;
    const struct dim *factors[] = {product->batch.extent, counts.rows, counts.columns, grid->parts};
    return parts_for_threads(builder, dim_product(builder->context, factors, COUNT_OF(factors)),
                             dim_floor_div(builder->context, worth_of(product), grid->parts));
}

// Cuts each of those blocks again for the threads, and gives the size of what results.
static struct pair cut_for_threads(const struct product *product, const struct grid *grid,
                                   struct pair counts) {
    struct builder *builder = product->builder;
    struct context *context = builder->context;
    const struct dim *columns = product->columns.extent, *units = whole_units(product);
    const struct dim *cuts = count_cuts(product, grid, counts);
    int64_t unit = column_unit(product);
    struct pair parts = {cuts, cuts};
    if (product->plan.split == SPLIT_ROWS) {
        parts.rows =
            is_at_most(units, 1) ? cuts : row_cuts(product, counts.rows, cuts, SHARED_ROWS);
        parts.columns = blocks_of(builder, cuts, parts.rows);
    } else {
        if (!is_gemv(product))
            parts.columns = clamped(builder, cuts, 1, blocks_of(builder, units, counts.columns));
        parts.rows = is_gemv(product) ? fixed(builder, 1) : blocks_of(builder, cuts, parts.columns);
        // A last, narrow block evens out the threads better than widening all the others does.
        const struct dim *is_cut =
            dim_offset(context, times(builder, counts.columns, parts.columns), -1);
        columns = dim_select(context, is_cut, dim_scale(context, units, unit), columns);
    }
    return (struct pair){
        even_block(builder, product->rows.extent, times(builder, counts.rows, parts.rows),
                   product->plan.tile.rows),
        even_block(builder, columns, times(builder, counts.columns, parts.columns), unit)};
}

// Each thread reads a run of panels in the order in which they lie.
static struct pair cut_into_panels(const struct product *product, const struct grid *grid) {
    struct builder *builder = product->builder;
    struct register_tile tile = product->plan.tile;
    const struct dim *width = fixed(builder, tile_width(tile)), *one = fixed(builder, 1);
    const struct dim *cuts = one;
    if (product->plan.split != SPLIT_DEPTH)
        cuts = row_cuts(
            product, one,
            count_cuts(product, grid,
                       (struct pair){one, blocks_of(builder, product->columns.extent, width)}),
            2L * tile.rows);
    return (struct pair){even_block(builder, product->rows.extent, cuts, tile.rows), width};
}

// Positive if each block would be packed by over twice the tasks that the caches alone would have.
static const struct dim *is_worth_sharing(const struct product *product, enum access access,
                                          const struct dim *sharers, const struct dim *for_caches,
                                          const struct dim *most) {
    const struct builder *builder = product->builder;
    struct context *context = builder->context;
    if (is_gemv(product) || access != ACCESS_PACKED || is_at_most(most, FEWEST_SHARERS - 1) ||
        is_at_most(worth_of(product), FEWEST_SHARERS - 1))
        return fixed(builder, 0);
    const struct dim *excess =
        dim_sub(context, sharers, dim_scale(context, for_caches, FEWEST_SHARERS - 1));
    return clamped(builder, excess, 0, fixed(builder, 1));
}

struct grid cut_product(const struct product *product) {
    struct builder *builder = product->builder;
    struct context *context = builder->context;
    const struct product_plan *plan = &product->plan;
    const struct dim *rows = product->rows.extent, *columns = product->columns.extent;
    const struct dim *one = fixed(builder, 1);
    // An empty extent still gets a block, for an empty depth's zeros and an empty product's sides.
    struct grid grid = {.block_depth = choose_block_depth(product)};
    grid.depth_blocks =
        dim_max(context, blocks_of(builder, product->depth.extent, grid.block_depth), one);
    grid.parts = count_parts(product, &grid);

    struct pair counts = cut_for_caches(product, &grid);
    struct pair size = cut_for_threads(product, &grid, even_out(product, counts));
    if (plan->b == ACCESS_PREPARED) {
        struct pair panel = cut_into_panels(product, &grid);
        const struct dim *is_tall = dim_offset(context, rows, -plan->panel_rows);
        size.rows = dim_select(context, is_tall, size.rows, panel.rows);
        size.columns = dim_select(context, is_tall, size.columns, panel.columns);
        counts.columns = dim_select(context, is_tall, counts.columns, one);
    }
    // Quantising is too dear to repeat even for the caches.
    if (plan->format.kind == FORMAT_SCALED)
        counts.columns = one;
    grid.block_rows = size.rows;
    grid.block_columns = size.columns;
    grid.row_blocks = dim_max(context, blocks_of(builder, rows, size.rows), one);
    grid.column_blocks = dim_max(context, blocks_of(builder, columns, size.columns), one);
    grid.shares_left =
        is_worth_sharing(product, plan->a, grid.column_blocks, counts.columns,
                         blocks_of(builder, columns, fixed(builder, column_unit(product))));
    grid.shares_right = is_worth_sharing(product, plan->b, grid.row_blocks, counts.rows,
                                         blocks_of(builder, rows, fixed(builder, plan->tile.rows)));
    return grid;
}
