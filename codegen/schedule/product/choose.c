// Makes a product's plan from its shapes, strides and formats, and from the target's tuning.
#include "codegen/schedule/product/product.h"
#include "codegen/schedule/runs.h"

#include <math.h>

enum {
    SHORT_SIDE = 128,
    LARGE_EXTENT = 1024, // stands in for a symbolic one
    NARROW_WEIGHTS =
        32, // columns: fewer leave lanes idle, and are not kept on the right at all costs
    WIDEST_BLOCK = 2048,
    MANY_ROWS = 256, // with which packing the right operand again costs next to nothing

    GROUPED_BLOCKS = 4, // of the usual rows, in a block that groups divide

    WINDOW_STRIPS = 3, // of the usual ones, so that each tap has many channels to pack at once

    FEW_TILES = 3,
    REREAD_WORDS = 4096, // half of the smallest L1

    GEMV_RESULT = 8192, // elements of a block, which stay in L1
    GEMV_DEPTH = 4096,
    // With few columns, threads share the depth.
    NARROW_GEMV_RESULT = 512,
    NARROW_GEMV_DEPTH = 1024,

    // Where the right operand is read in place.
    FEW_ROWS = 24,  // too few for their work to hide a wait for memory
    LONG_ROW = 256, // shorter ones are fetched in time unasked
    IN_PLACE_DEPTH = 512,
    PREFETCHED_DEPTH = 128,

    // A result smaller than this gives too few tasks, so the depth is cut in parts too.
    SMALL_RESULT = 64 * 64,
    SMALL_GEMV_RESULT = 1024,
    GREAT_DEPTH = 1 << 15, // beside which the parts of a result four times as large are small too
    PARTED_ROWS = 16,      // the same for prepared weights, whose panels are never cut
    PARTED_DEPTH = 512,
    DECIDING_DEPTH = 512, // the deepest scores that a backward pass computes again
};

// ---- Which operand is the right one -------------------------------------------------------------

// Costs, in vector multiply-adds.
static const double TRANSPOSED_STORE_COST = 1.5; // of storing an element through a transpose
static const double FOLD_COST = 10;              // of adding up a vector's lanes
static const double LONE_VECTOR_COST = 1.5;      // in a tile one vector wide, each needs a load too

static const struct plan_request nothing_forced;

static double extent_or_large(const struct dim *extent) {
    return dim_is_constant(extent) ? (double)extent->constant : LARGE_EXTENT;
}

static double packing_cost(const struct target *target, bool transposes, double elements) {
    const struct tuning *tuning = target->tuning;
    return elements *
           (transposes ? tuning->transpose_cost : tuning->copy_cost / target_lanes(target));
}

// Of each element, for an operand that is gathered by runs.
static double gathering_cost(struct builder *builder, struct factor factor, bool is_right) {
    const struct tuning *tuning = builder->target->tuning;
    return fmin(cost_by_runs(builder, factor.value, factor.across),
                cost_by_runs(builder, factor.value, factor.depth) +
                    (is_right ? tuning->transpose_cost : 0)) +
           (tuning->copy_cost / 2 / target_lanes(builder->target));
}

static double estimate_cost(const struct product *product) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    struct packing packing = packing_of(plan->tile);
    bool is_gemv = plan->algorithm == ALGORITHM_GEMV;
    double rows = extent_or_large(product->rows.extent),
           depth = extent_or_large(product->depth.extent) / (is_gemv ? 1 : packing.grouping),
           columns = extent_or_large(product->columns.extent);
    bool transposes_right = runs_along_depth(builder, whole_right(product));
    if (is_gemv && transposes_right)
        return rows * columns * (ceil(depth / packing.lanes) + FOLD_COST);

    double cost = rows * fmax(ceil(columns / packing.lanes), LONE_VECTOR_COST) * depth;
    if (plan->b == ACCESS_PACKED)
        cost += builder->has_runs
                    ? depth * columns * gathering_cost(builder, whole_right(product), true)
                    : packing_cost(builder->target, transposes_right, depth * columns);
    struct matrix matrix;
    if (!left_in_place(builder, packing, whole_left(product), &matrix))
        cost += builder->has_runs
                    ? rows * depth * gathering_cost(builder, whole_left(product), false)
                    : packing_cost(builder->target, !runs_along_depth(builder, whole_left(product)),
                                   rows * depth);
    if (has_fastest_axis(product, 1 - plan->right))
        cost += rows * columns * TRANSPOSED_STORE_COST;
    return cost;
}

static void try_right(struct product *product, int right) {
    arrange_product(product, right, right);
    choose_method(product, &nothing_forced);
}

// Whether the method is one that the other arrangement could not match.
static bool is_settled(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    if (is_at_most(product->columns.extent, NARROW_WEIGHTS - 1))
        return false;
    if (plan->format.kind != FORMAT_PLAIN)
        return true;
    return plan->b == ACCESS_PREPARED && extent_or_large(product->rows.extent) <= SHORT_SIDE;
}

static int likely_right(const struct product *product) {
    const struct dim *own[] = {own_extent(product, 0), own_extent(product, 1)};
    for (int side = 0; side < 2; side++)
        if (is_at_most(own[side], GEMV_ROWS) && !is_at_most(own[1 - side], own[side]->constant - 1))
            return 1 - side;
    return !has_fastest_axis(product, 0);
}

// Then the other arrangement transposes only the result.
static bool transposes_both(const struct product *product) {
    return product->plan.b == ACCESS_PACKED &&
           runs_along_depth(product->builder, whole_right(product)) &&
           !runs_along_depth(product->builder, whole_left(product));
}

// A short side wastes lanes as the columns, and as the rows it does not pay for transposing the
// other operand. Either may be the lesser evil. Weights that can be prepared are best on the right.
static int choose_right(struct product *product) {
    int right = product->ragged == RAGGED_ROWS ? 1 : likely_right(product);
    try_right(product, right);
    if (product->ragged == RAGGED_ROWS)
        return right;
    bool may_swap = is_at_most(product->rows.extent, SHORT_SIDE) ||
                    is_at_most(product->columns.extent, SHORT_SIDE) || transposes_both(product) ||
                    product->builder->has_runs;
    bool has_weights_on_left = product->left.codes || is_preparable(product, product->left_value);
    if (is_settled(product) || (!may_swap && !has_weights_on_left))
        return right;
    double cost = estimate_cost(product);
    try_right(product, 1 - right);
    return is_settled(product) || (may_swap && estimate_cost(product) < cost) ? 1 - right : right;
}

static int least_scattered(const struct product *product, const struct expr *value,
                           const struct expr *across) {
    int along_depth = scattered_loads(product->builder, value, product->step);
    int along_across = scattered_loads(product->builder, value, across);
    return along_depth < along_across ? along_depth : along_across;
}

static void choose_arrangement(struct product *product, const struct plan_request *request) {
    int right = requested_word(request, FIELD_RIGHT, choose_right(product));
    require_possible(request, FIELD_RIGHT, product->ragged != RAGGED_ROWS || right == 1,
                     "its groups must be of rows");
    if (right != product->plan.right)
        arrange_product(product, right, right);
    if (product->depth.count > 1 && !product->builder->has_runs &&
        least_scattered(product, product->left_value, product->row) >
            least_scattered(product, product->right_value, product->column))
        arrange_product(product, right, 1 - right);
    choose_method(product, request);
}

// ---- The register tile --------------------------------------------------------------------------

// A last panel of one vector would need a load for each multiply-add, so a few panels are made
// narrower and taller instead.
static bool leaves_lone_vector(const struct product *product) {
    struct register_tile tile = product->plan.tile;
    const struct dim *columns = product->columns.extent;
    if (product->plan.b == ACCESS_PREPARED || product->plan.format.kind != FORMAT_PLAIN ||
        tile.rows > MAX_TILE_ROWS || tile.vectors < MAX_TILE_VECTORS ||
        !is_at_most(columns, (int64_t)FEW_TILES * tile_width(tile)))
        return false;
    int64_t vectors = (columns->constant + tile.lanes - 1) / tile.lanes;
    return vectors > 1 && vectors % tile.vectors == 1;
}

static void choose_tile(struct product *product, const struct plan_request *request) {
    struct product_plan *plan = &product->plan;
    const struct target *target = product->builder->target;
    const struct dim *rows = product->rows.extent, *columns = product->columns.extent;
    int64_t size[] = {plan->format.kind == FORMAT_SCALED ? target->tuning->scaled_tile_rows
                                                         : plan->tile.rows,
                      plan->tile.vectors};
    if (leaves_lone_vector(product)) {
        size[0] = size[0] * size[1] / (size[1] - 1);
        size[0] = size[0] > MAX_TILE_ROWS ? MAX_TILE_ROWS : size[0];
        size[1]--;
    }
    // Codes are read in whole panels, and a few rows in tiles of one height.
    if (plan->format.kind != FORMAT_PLAIN && is_at_most(columns, tile_width(plan->tile)))
        size[1] = columns->constant > 0 ? ((columns->constant - 1) / plan->tile.lanes) + 1 : 1;
    if (plan->b == ACCESS_PREPARED && is_at_most(rows, FEW_TILES * size[0]) && rows->constant > 0) {
        int64_t tiles = ((rows->constant - 1) / size[0]) + 1;
        size[0] = ((rows->constant - 1) / tiles) + 1;
    }
    plan->tile.rows = (int)size[0];
    plan->tile.vectors = (int)size[1];
    plan->tile = requested_tile(request, plan->tile);
}

// ---- Operands and blocks ------------------------------------------------------------------------

static bool is_decoded_in_registers(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    return plan->format.kind == FORMAT_SCALED ||
           (plan->format.kind != FORMAT_PLAIN &&
            is_at_most(product->rows.extent, plan->decoded_rows));
}

// The steps of the depth in a word of what the microkernel reads of the right operand.
static int steps_per_word(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    if (plan->format.kind == FORMAT_SCALED)
        return plan->tile.instruction->depth;
    return is_decoded_in_registers(product) ? codes_per_word(&plan->format)
                                            : plan->tile.instruction->depth;
}

// Sets the block to that depth, in words, and to as many columns as make it take `bytes`.
static void fit_block(struct product *product, int64_t rows, int64_t bytes, int64_t depth) {
    struct product_plan *plan = &product->plan;
    const struct dim *whole = product->depth.extent;
    int64_t steps = steps_per_word(product), width = tile_width(plan->tile);
    plan->block_rows = rows;
    plan->block_depth = depth * steps;
    if (is_at_most(whole, plan->block_depth))
        depth = whole->constant < steps ? 1 : whole->constant / steps;
    int64_t columns = bytes * 8 / (depth * dtype_table[plan->tile.instruction->sum].bits);
    columns = columns > WIDEST_BLOCK ? WIDEST_BLOCK : columns;
    plan->block_columns = columns < width ? width : columns / width * width;
}

// Then a tile takes only one line from each row of an operand that it reads in place.
static bool has_narrow_panels(const struct product *product) {
    return product->plan.tile.vectors * product->builder->target->vector_bytes <= CACHE_LINE;
}

static void choose_access(struct product *product, const struct plan_request *request,
                          struct panels *in_place) {
    struct builder *builder = product->builder;
    struct product_plan *plan = &product->plan;
    struct packing packing = packing_of(plan->tile);
    struct matrix matrix;
    bool fits = plan->format.kind != FORMAT_SCALED &&
                left_in_place(builder, packing, whole_left(product), &matrix);
    plan->a = requested_word(request, FIELD_A, fits ? ACCESS_IN_PLACE : ACCESS_PACKED);
    require_possible(request, FIELD_A, fits || plan->a == ACCESS_PACKED,
                     "the left operand is not in memory as the instruction takes it");
    if (plan->b == ACCESS_PREPARED)
        return;

    fits = plan->format.kind == FORMAT_PLAIN &&
           right_in_place(builder, packing, whole_right(product), in_place);
    int most_rows = builder->target->tuning->unpacked_rows;
    if (fits && has_narrow_panels(product) && shares_cache_sets(in_place->matrix.row_stride))
        most_rows = FEW_ROWS;
    bool pays = fits && (is_at_most(usual_rows(product), most_rows) ||
                         is_as_if_packed(builder, packing, whole_right(product), in_place));
    plan->b = requested_word(request, FIELD_B, pays ? ACCESS_IN_PLACE : ACCESS_PACKED);
    require_possible(request, FIELD_B, fits || plan->b == ACCESS_PACKED,
                     "the right operand is not in memory as the instruction takes it");
}

// A right operand that stays in cache is read in deep blocks. One from memory is read in wide ones
// with a prefetch, unless there is work enough for each line to hide the wait.
static void fit_block_in_place(struct product *product, const struct dim *row_stride) {
    const struct target *target = product->builder->target;
    const struct dim *columns = product->columns.extent;
    // At up to four times the size of L2, it is likely to be in L3.
    bool is_cached =
        is_at_most(times(product->builder, columns, product->depth.extent), target->l2_bytes);
    bool is_worth_it = has_narrow_panels(product)
                           ? !is_at_most(columns, LONG_ROW - 1)
                           : !is_at_most(columns, (4 * LONG_ROW) - 1) &&
                                 is_at_most(usual_rows(product), FEW_ROWS / 2);
    bool prefetches = !is_cached && is_worth_it;
    int64_t depth = prefetches ? PREFETCHED_DEPTH : IN_PLACE_DEPTH;
    // Of rows that share their cache sets, L2 holds one for each page of its size.
    if (shares_cache_sets(row_stride) && depth > target->l2_bytes / 2 / PAGE_BYTES)
        depth = target->l2_bytes / 2 / PAGE_BYTES;
    fit_block(product, target->tuning->unpacked_rows, target->l2_bytes / (prefetches ? 2 : 4),
              depth);
    product->plan.prefetch = prefetches;
}

// A few tiles of rows keep up with memory only if all but the first find their block in L1.
static int64_t panel_depth(const struct product *product) {
    struct register_tile tile = product->plan.tile;
    const struct dim *rows = product->rows.extent;
    if (is_at_most(rows, (int64_t)FEW_TILES * tile.rows) && !is_at_most(rows, tile.rows))
        return REREAD_WORDS / tile_width(tile);
    return product->builder->target->tuning->panel_depth;
}

// Whether it is a convolution's gradient for its filters, which takes a line of the left operand
// for each step. That is dear to read again.
static bool reads_left_across(const struct product *product) {
    return product->builder->has_runs &&
           scattered_loads(product->builder, product->left_value, product->step) > 0;
}

// A left operand that is read in place is cheap to read again, so blocks are deep and narrow, and
// the result is visited few times. One that is packed wants wide blocks to pay for that, as far as
// the sums do not need scratch memory. Prepared weights have the next block on its way to L2 as
// well.
static void choose_gemm_block(struct product *product, const struct panels *in_place) {
    const struct product_plan *plan = &product->plan;
    const struct target *target = product->builder->target;
    const struct tuning *tuning = target->tuning;
    bool is_direct = plan->sums == SUMS_IN_RESULT;
    if (plan->b == ACCESS_IN_PLACE && is_at_most(usual_rows(product), tuning->unpacked_rows))
        fit_block_in_place(product, in_place->matrix.row_stride);
    else if (plan->b == ACCESS_PREPARED && (is_at_most(product->rows.extent, plan->panel_rows) ||
                                            !dim_is_constant(product->rows.extent)))
        fit_block(product, tuning->block_rows / 2, target->l2_bytes / 4, panel_depth(product));
    else if (plan->format.kind == FORMAT_SCALED)
        fit_block(product, tuning->block_rows / 2, target->l2_bytes / 4,
                  tuning->in_place_depth / 2);
    else if (plan->a == ACCESS_IN_PLACE && reads_left_across(product))
        fit_block(product, tuning->block_rows, target->l2_bytes / 2, tuning->scratch_depth);
    else if (plan->a == ACCESS_IN_PLACE)
        fit_block(product, tuning->block_rows, target->l2_bytes / 8 * 3, tuning->in_place_depth);
    else
        fit_block(product, tuning->block_rows / (is_direct ? 1 : 2), target->l2_bytes / 2,
                  is_direct ? tuning->direct_depth : tuning->scratch_depth);
}

// A group that is cut in two has its right operand fetched twice, and only its own rows need to
// stay in cache. Each block serves few of them, so it gives up some depth to pack them only once.
static void fit_block_to_groups(struct product *product) {
    struct product_plan *plan = &product->plan;
    const struct dim *columns = product->columns.extent;
    if (product->ragged == RAGGED_ROWS)
        plan->block_rows = (int64_t)GROUPED_BLOCKS * product->builder->target->tuning->block_rows;
    if (plan->a != ACCESS_PACKED || plan->b != ACCESS_PACKED ||
        is_at_most(columns, plan->block_columns) ||
        !is_at_most(columns, plan->block_columns * 3 / 2))
        return;
    plan->block_depth = (plan->block_depth * plan->block_columns / columns->constant) + 1;
    plan->block_columns = columns->constant;
}

// Threads that have equal blocks of columns need not cut the rows too, for which each would pack
// all of B.
static void prefer_equal_blocks(struct product *product) {
    struct product_plan *plan = &product->plan;
    const struct dim *columns = product->columns.extent;
    int64_t width = tile_width(plan->tile);
    if (plan->a != ACCESS_IN_PLACE || plan->b != ACCESS_PACKED || !dim_is_constant(columns) ||
        columns->constant <= plan->block_columns)
        return;
    const int changes[] = {0, -1, -2, 1}; // in panels
    for (int i = 0; i < COUNT_OF(changes); i++) {
        int64_t size = plan->block_columns + (changes[i] * width);
        bool is_near = 2 * size > plan->block_columns && 3 * size <= 4 * plan->block_columns;
        if (is_near && size >= FEW_TILES * width && columns->constant % (2 * size) == 0) {
            plan->block_columns = size;
            return;
        }
    }
}

static void choose_gemv_block(struct product *product) {
    struct product_plan *plan = &product->plan;
    int64_t rows = product->ragged ? 1 : product->rows.extent->constant;
    plan->block_rows = GEMV_ROWS;
    plan->block_columns = GEMV_RESULT / (rows > 1 ? rows : 1);
    plan->block_depth =
        is_at_most(product->columns.extent, NARROW_GEMV_RESULT) ? NARROW_GEMV_DEPTH : GEMV_DEPTH;
}

// Whether a convolution's left operand takes longer to pack than its right one.
static bool is_left_dearer(const struct product *product) {
    struct builder *builder = product->builder;
    double left =
        extent_or_large(product->rows.extent) * gathering_cost(builder, whole_left(product), false);
    double right = extent_or_large(product->columns.extent) *
                   gathering_cost(builder, whole_right(product), true);
    return product->plan.a == ACCESS_PACKED && (product->plan.b != ACCESS_PACKED || left > right);
}

// Threads that share out rows each pack the same right operand, and those that share out columns
// the same left one.
static enum split usual_split(const struct product *product) {
    const struct product_plan *plan = &product->plan;
    const struct dim *rows = product->rows.extent;
    const struct dim *result = node_elements(product->builder->context, product->member->node);
    bool is_gemv = plan->algorithm == ALGORITHM_GEMV, is_prepared = plan->b == ACCESS_PREPARED;
    bool is_small = is_at_most(result, is_gemv ? SMALL_GEMV_RESULT : SMALL_RESULT) ||
                    (is_prepared && is_at_most(rows, PARTED_ROWS));
    is_small |= !is_gemv && !is_prepared && is_at_most(result, 4L * SMALL_RESULT) &&
                extent_or_large(product->depth.extent) >= GREAT_DEPTH;
    is_small |= plan->a == ACCESS_IN_PLACE && reads_left_across(product) && !is_prepared &&
                is_at_most(result, 16L * SMALL_RESULT) &&
                extent_or_large(product->depth.extent) >= GREAT_DEPTH / 4.0;
    if (is_small && !product->ragged && !has_role(product->lowering->kernel, MEMBER_SIDE))
        return SPLIT_DEPTH;
    if (is_prepared && !is_at_most(product->columns.extent, SHORT_SIDE))
        return SPLIT_COLUMNS;
    if (product->builder->has_runs && !is_gemv && !is_at_most(product->columns.extent, SHORT_SIDE))
        return is_left_dearer(product) ? SPLIT_ROWS : SPLIT_COLUMNS;
    bool packs_left = !is_gemv && plan->a == ACCESS_PACKED && plan->b != ACCESS_IN_PLACE;
    bool by_rows = !is_at_most(rows, MANY_ROWS - 1) ||
                   (packs_left && is_at_most(product->columns.extent, 2 * rows->constant));
    return by_rows ? SPLIT_ROWS : SPLIT_COLUMNS;
}

static void choose_block(struct product *product, const struct plan_request *request,
                         const struct panels *in_place) {
    struct product_plan *plan = &product->plan;
    if (plan->algorithm == ALGORITHM_GEMV)
        choose_gemv_block(product);
    else
        choose_gemm_block(product, in_place);
    if (plan->b == ACCESS_PREPARED && plan->split == SPLIT_DEPTH &&
        plan->block_depth > PARTED_DEPTH)
        plan->block_depth = PARTED_DEPTH;
    if (product->ragged && plan->sums == SUMS_IN_RESULT)
        fit_block_to_groups(product);
    if (!product->ragged && plan->algorithm == ALGORITHM_GEMM)
        prefer_equal_blocks(product);
    // Scores that something decides on are summed in one run, as fused attention sums them.
    if (product->member->decides && product->batch.count > 0 && plan->block_depth < DECIDING_DEPTH)
        plan->block_depth = DECIDING_DEPTH;
    int64_t block[] = {plan->block_rows, plan->block_columns, plan->block_depth};
    requested_sizes(request, FIELD_BLOCK, block, COUNT_OF(block));
    plan->block_rows = block[0];
    plan->block_columns = block[1];
    plan->block_depth = block[2];
}

// Single panels share out most evenly, and each reads all of A again, which is cheap from L2.
static int64_t usual_panel_rows(const struct product *product) {
    const struct target *target = product->builder->target;
    const struct product_plan *plan = &product->plan;
    const struct dim *depth = product->depth.extent;
    int64_t rows = target->tuning->panel_rows;
    if (plan->a != ACCESS_IN_PLACE || plan->format.kind != FORMAT_PLAIN ||
        !dim_is_constant(depth) || depth->constant < IN_PLACE_DEPTH)
        return rows;
    int64_t cached =
        target->l2_bytes * 8L / dtype_table[product->left_value->dtype].bits / depth->constant;
    return cached > rows ? cached : rows;
}

void choose_plan(struct product *product, const struct plan_request *request) {
    struct product_plan *plan = &product->plan;
    const struct tuning *tuning = product->builder->target->tuning;
    struct panels in_place = {0};
    choose_arrangement(product, request);
    // What follows a convolution is planned for the order of axes that it was given.
    bool keeps_order = product->builder->has_runs && has_fastest_axis(product, 1 - plan->right);
    for (int i = 0; i < product->columns.count && !keeps_order; i++)
        product->lowering->order[product->columns.numbers[i]] += MAX_RANK;
    if (plan->algorithm == ALGORITHM_GEMM) {
        choose_tile(product, request);
        choose_access(product, request, &in_place);
    }
    product->direct = find_direct_result(product);
    plan->sums = requested_word(request, FIELD_SUMS,
                                product->direct.buffer ? SUMS_IN_RESULT : SUMS_IN_SCRATCH);
    require_possible(request, FIELD_SUMS, product->direct.buffer || plan->sums == SUMS_IN_SCRATCH,
                     "its epilogue or its result's layout does not allow that");
    plan->split = requested_word(request, FIELD_SPLIT, (int)usual_split(product));
    require_possible(request, FIELD_SPLIT,
                     plan->split != SPLIT_DEPTH ||
                         !has_role(product->lowering->kernel, MEMBER_SIDE),
                     "it sums an operand as well");
    require_possible(request, FIELD_SPLIT, plan->split != SPLIT_DEPTH || !product->ragged,
                     "it has groups");

    bool is_prepared = plan->b == ACCESS_PREPARED;
    plan->panel_rows =
        is_prepared ? requested_number(request, FIELD_PANEL_ROWS, usual_panel_rows(product)) : 0;
    plan->decoded_rows = requested_number(request, FIELD_DECODED_ROWS, tuning->decoded_rows);
    plan->prefetch = is_prepared ? tuning->prefetch_bytes : 0;
    choose_block(product, request, &in_place);
    plan->prefetch = requested_number(request, FIELD_PREFETCH, plan->prefetch);
    // A taller tile than vectors allow counts as several.
    int64_t tiles = tuning->strip_tiles / (((plan->tile.rows - 1) / MAX_TILE_ROWS) + 1);
    if (product->builder->has_runs && plan->a == ACCESS_PACKED)
        tiles *= WINDOW_STRIPS;
    plan->strip_rows = requested_number(request, FIELD_STRIP, tiles * plan->tile.rows);
    require_possible(request, FIELD_STRIP, plan->strip_rows > 0, "a strip has rows");
}
