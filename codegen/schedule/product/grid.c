// Cuts a product into blocks, for the caches and then for however many threads a run has.
#include "codegen/schedule/product/product.h"

enum {
    EVENING_ROWS = 96, // with which packing again costs less than threads with unequal work do
    SHARED_ROWS = 64,  // the fewest that are worth it at all
    GEMV_UNIT = 128,   // of columns and steps, so that blocks start where quantisation groups do
    USUAL_PARTS = 32,  // of the depth; there are more only for more threads
    GEMV_LINES = 16,   // the unit of columns that each lie along the depth
    STORE_STEPS = 8,   // of the depth that take as long as storing the result does
    // Multiply-adds that are worth waking another thread for.
    THREAD_WORK = 1 << 18,
    MEMORY_BOUND_THREAD_WORK = 1 << 15,
    FEWEST_SHARERS = 3,
    RAGGED_TASKS = 4,    // for each thread
    MOST_ROUNDS = 3,     // of tasks that a count is made to fit exactly
    BLOCK_ROWS_COST = 4, // rows that take as long as reading a block of the right operand again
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

static bool waits_for_memory(const struct product *product) {
    return is_gemv(product) || product->plan.b == ACCESS_PREPARED;
}

// Small blocks share a task, which would undo the cuts that even out many threads.
const struct dim *block_cost(const struct product *product, const struct dim *work) {
    const struct builder *builder = product->builder;
    const struct dim *cost = product_cost(builder, work);
    if (!waits_for_memory(product))
        return cost;
    if (product->plan.b == ACCESS_PREPARED)
        return dim_scale(builder->context, cost, THREAD_WORK / MEMORY_BOUND_THREAD_WORK);
    return dim_select(builder->context, dim_offset(builder->context, builder->threads, -2),
                      dim_scale(builder->context, cost, THREAD_WORK / MEMORY_BOUND_THREAD_WORK),
                      cost);
}

// How many tasks each batch's work is worth.
static const struct dim *worth_of(const struct product *product) {
    bool waits = waits_for_memory(product);
    return dim_floor_div(
        product->builder->context,
        block_work(product, product->rows.extent, product->columns.extent, product->depth.extent),
        fixed(product->builder, waits ? MEMORY_BOUND_THREAD_WORK : THREAD_WORK));
}

// ---- Whole rounds of tasks ----------------------------------------------------------------------

// An extent to be cut in blocks, each of which makes `tasks` tasks.
struct cut {
    const struct dim *extent, *tasks;
    const struct dim *fewest, *most; // blocks
    int64_t unit, overhead;          // of a block's size
};

// How long the longest thread takes.
static const struct dim *time_of(const struct builder *builder, struct cut cut,
                                 const struct dim *size) {
    struct context *context = builder->context;
    const struct dim *tasks = times(builder, cut.tasks, blocks_of(builder, cut.extent, size));
    return times(builder, blocks_of(builder, tasks, builder->threads),
                 dim_offset(context, dim_min(context, size, cut.extent), cut.overhead));
}

// Two threads are evened out by an even count, but many may stand idle through most of a last
// round. Gives the size that best fills a few rounds, and whether it saves a tenth on `usual`.
static const struct dim *fill_rounds(const struct builder *builder, struct cut cut,
                                     const struct dim *usual, const struct dim **is_better) {
    struct context *context = builder->context;
    const struct dim *sizes[MOST_ROUNDS], *durations[MOST_ROUNDS], *least = NULL;
    for (int i = 0; i < MOST_ROUNDS; i++) {
        const struct dim *count =
            dim_floor_div(context, dim_scale(context, builder->threads, i + 1), cut.tasks);
        count = dim_max(context, dim_min(context, count, cut.most), cut.fewest);
        sizes[i] = even_block(builder, cut.extent, count, cut.unit);
        durations[i] = time_of(builder, cut, sizes[i]);
        least = least ? dim_min(context, least, durations[i]) : durations[i];
    }
    const struct dim *units = fixed(builder, 1), *unit = fixed(builder, cut.unit);
    for (int i = 0; i < MOST_ROUNDS; i++)
        units = dim_max(context, units,
                        dim_select(context, dim_sub(context, durations[i], least),
                                   fixed(builder, 0), dim_floor_div(context, sizes[i], unit)));
    const struct dim *gain = dim_sub(context, dim_scale(context, time_of(builder, cut, usual), 9),
                                     dim_scale(context, least, 10));
    *is_better = dim_min(context, gain, dim_offset(context, builder->threads, -2));
    return times(builder, units, unit);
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
    // Threads seldom come in odd numbers, and many often come in multiples of the usual parts.
    const struct dim *count = blocks_of(builder, depth, deepest);
    if (product->plan.split == SPLIT_DEPTH && !is_at_most(count, 1))
        count = dim_round_up(builder->context, count,
                             is_at_most(count, USUAL_PARTS) ? 2 : 2 * USUAL_PARTS);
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
    struct cut cut = {
        grid->depth_blocks, times(builder, task_batches(product), panels), fixed(builder, 1),
        dim_min(context, grid->depth_blocks, dim_floor_div(context, worth_of(product), panels)), 1};
    const struct dim *parts = parts_for_threads(builder, cut.tasks, cut.most), *is_better = NULL;
    if (dim_is_constant(parts))
        return parts;
    const struct dim *size =
        fill_rounds(builder, cut, blocks_of(builder, cut.extent, parts), &is_better);
    return dim_max(context,
                   dim_select(context, is_better, blocks_of(builder, cut.extent, size), parts),
                   cut.fewest);
}

// ---- The result ---------------------------------------------------------------------------------

// Counts or sizes of blocks.
struct pair {
    const struct dim *rows, *columns;
};

static bool has_column_groups(const struct product *product) {
    struct context *context = product->builder->context;
    expr_list parts = exprs_below(context, &product->right_value, 1);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_QUOTIENT &&
            expr_uses(context, parts.items[i], product->column))
            return true;
    return false;
}

static int64_t column_unit(const struct product *product) {
    if (!is_gemv(product))
        return tile_width(product->plan.tile);
    if (runs_along_depth(product->builder, whole_right(product)))
        return GEMV_LINES;
    return has_column_groups(product) ? GEMV_UNIT : GEMV_UNIT / 2;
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
        builder, times(builder, task_batches(product), counts.rows), builder->threads);
    counts.rows = times(builder, counts.rows, row_cuts(product, counts.rows, cuts, EVENING_ROWS));
    return counts;
}

static const struct dim *count_cuts(const struct product *product, const struct grid *grid,
                                    struct pair counts) {
    const struct builder *builder = product->builder;
    const struct dim *factors[] = {task_batches(product), counts.rows, counts.columns, grid->parts};
    const struct dim *tasks = dim_product(builder->context, factors, COUNT_OF(factors));
    const struct dim *most = dim_floor_div(builder->context, worth_of(product), grid->parts);
    if (product->ragged != RAGGED_DEPTH)
        return parts_for_threads(builder, tasks, most);
    // Groups differ in depth, so an even count of tasks is not enough.
    const struct dim *wanted = dim_scale(builder->context, builder->threads, RAGGED_TASKS);
    return clamped(builder, blocks_of(builder, wanted, tasks), 1, most);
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
        // Blocks of one panel are alike, where those of two may leave a narrow one.
        const struct dim *excess = dim_sub(
            context, dim_scale(context, times(builder, counts.columns, parts.columns), 2), units);
        if (!is_at_most(units, 1))
            parts.columns =
                dim_select(context, dim_min(context, excess, dim_offset(context, cuts, -2)),
                           dim_offset(context, units, 1), parts.columns);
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

// Cuts the rows afresh where the tasks so far would leave many threads idle.
static const struct dim *balance_rows(const struct product *product, const struct grid *grid,
                                      const struct dim *fewest, const struct dim *usual) {
    const struct builder *builder = product->builder;
    struct context *context = builder->context;
    const struct dim *tasks = times(builder, grid->column_blocks, grid->parts), *is_better = NULL;
    if (is_gemv(product) || is_at_most(product->rows.extent, product->plan.tile.rows) ||
        (product->plan.b == ACCESS_PREPARED && product->plan.split == SPLIT_DEPTH) ||
        is_at_most(worth_of(product), FEWEST_SHARERS - 1))
        return usual;
    struct cut cut = {product->rows.extent,
                      times(builder, task_batches(product), tasks),
                      dim_max(context, fewest, fixed(builder, 1)),
                      dim_floor_div(context, worth_of(product), tasks),
                      product->plan.tile.rows,
                      BLOCK_ROWS_COST};
    const struct dim *size = fill_rounds(builder, cut, usual, &is_better);
    return dim_select(context, is_better, size, usual);
}

// The same for a product whose rows are never cut.
static const struct dim *balance_columns(const struct product *product, const struct grid *grid,
                                         const struct dim *fewest, const struct dim *usual) {
    const struct builder *builder = product->builder;
    if (!is_gemv(product) || dim_is_constant(usual))
        return usual;
    struct cut cut = {product->columns.extent, times(builder, task_batches(product), grid->parts),
                      dim_max(builder->context, fewest, fixed(builder, 1)),
                      dim_floor_div(builder->context, worth_of(product), grid->parts),
                      column_unit(product)};
    const struct dim *is_better = NULL, *size = fill_rounds(builder, cut, usual, &is_better);
    return dim_select(builder->context, is_better, size, usual);
}

// Positive if each block would be packed by over twice the tasks that the caches alone would have.
static const struct dim *is_worth_sharing(const struct product *product, enum access access,
                                          const struct dim *sharers, const struct dim *for_caches,
                                          const struct dim *most) {
    const struct builder *builder = product->builder;
    struct context *context = builder->context;
    if (is_gemv(product) || product->ragged || access != ACCESS_PACKED ||
        is_at_most(most, FEWEST_SHARERS - 1) || is_at_most(worth_of(product), FEWEST_SHARERS - 1))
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
    grid.block_columns = balance_columns(product, &grid, counts.columns, size.columns);
    grid.column_blocks = dim_max(context, blocks_of(builder, columns, grid.block_columns), one);
    grid.block_rows = balance_rows(product, &grid, counts.rows, size.rows);
    grid.row_blocks = dim_max(context, blocks_of(builder, rows, grid.block_rows), one);
    grid.shares_left =
        is_worth_sharing(product, plan->a, grid.column_blocks, counts.columns,
                         blocks_of(builder, columns, fixed(builder, column_unit(product))));
    grid.shares_right = is_worth_sharing(product, plan->b, grid.row_blocks, counts.rows,
                                         blocks_of(builder, rows, fixed(builder, plan->tile.rows)));
    return grid;
}
