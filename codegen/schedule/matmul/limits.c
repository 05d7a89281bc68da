// The largest blocks that suit the caches, for each way of reading a matmul's operands.
#include "codegen/schedule/matmul/matmul.h"

enum {
    WIDEST_BLOCK = 2048,

    STREAMED_RESULT = 8192, // elements of a block, which stay in L1
    STREAMED_DEPTH = 4096,
    // With few columns, threads share the depth.
    NARROW_STREAMED_RESULT = 512,
    NARROW_STREAMED_DEPTH = 1024,

    SKIMMED_ROWS = 128,
    FEW_ROWS = 24,  // too few for their work to hide a wait for memory
    LONG_ROW = 256, // of the right operand: shorter ones are fetched in time unasked
    SKIMMED_DEPTH = 512,
    PREFETCHED_DEPTH = 128,

    TALL_BLOCK = 1056, // whole strips, with room for 1024 rows
    // With the left operand in place; packed, and the sums in the result; and the sums in scratch.
    IN_PLACE_DEPTH = 1024,
    DIRECT_DEPTH = 160,
    SCRATCH_DEPTH = 256,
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

// Then a tile takes only one line from each row of an operand that it skims.
static bool has_narrow_panels(const struct target *target) {
    return target->tile_vectors * target->vector_bytes <= CACHE_LINE;
}

static int most_skimmed_rows(const struct target *target, const struct dim *row_stride) {
    return has_narrow_panels(target) && shares_cache_sets(row_stride) ? FEW_ROWS : SKIMMED_ROWS;
}

// A right operand that stays in cache is skimmed in deep blocks. One from memory is skimmed in wide
// ones with a prefetch, unless there is work enough for each line to hide the wait.
static struct limits skimming_limits(const struct matmul *matmul, const struct dim *row_stride) {
    const struct target *target = matmul->builder->target;
    const struct dim *columns = matmul->columns.extent;
    // At up to four times the size of L2, it is likely to be in L3.
    bool is_cached =
        is_at_most(times(matmul->builder, columns, matmul->depth.extent), target->l2_bytes);
    bool is_worth_it = has_narrow_panels(target)
                           ? !is_at_most(columns, LONG_ROW - 1)
                           : !is_at_most(columns, (4 * LONG_ROW) - 1) &&
                                 is_at_most(matmul->rows.extent, FEW_ROWS / 2);
    bool prefetches = !is_cached && is_worth_it;
    int64_t depth = prefetches ? PREFETCHED_DEPTH : SKIMMED_DEPTH;
    // Of rows that share their cache sets, L2 holds one for each page of its size.
    if (shares_cache_sets(row_stride) && depth > target->l2_bytes / 2 / PAGE_BYTES)
        depth = target->l2_bytes / 2 / PAGE_BYTES;
    return (struct limits){SKIMMED_ROWS,
                           columns_within(matmul, target->l2_bytes / (prefetches ? 2 : 4), depth),
                           depth, .skims = true, .prefetches = prefetches};
}

struct limits choose_limits(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct dim *rows = matmul->rows.extent;
    int l2_bytes = builder->target->l2_bytes;
    bool is_narrow = is_at_most(matmul->columns.extent, NARROW_STREAMED_RESULT);
    if (matmul->streamed)
        return (struct limits){STREAMED_ROWS,
                               STREAMED_RESULT / (rows->constant > 1 ? rows->constant : 1),
                               is_narrow ? NARROW_STREAMED_DEPTH : STREAMED_DEPTH};

    struct panels panels;
    if (!matmul->prepared.matrix.buffer &&
        right_in_place(builder, matmul->kind, whole_right(matmul), &panels) &&
        is_at_most(rows, most_skimmed_rows(builder->target, panels.matrix.row_stride)))
        return skimming_limits(matmul, panels.matrix.row_stride);

    // A left operand that is read in place is cheap to read again, so blocks are deep and narrow,
    // and the result is visited few times. One that is packed wants wide blocks to pay for that,
    // as far as the sums do not need scratch memory.
    struct matrix matrix;
    if (left_in_place(builder, matmul->kind, whole_left(matmul), &matrix))
        return (struct limits){TALL_BLOCK, columns_within(matmul, l2_bytes / 8 * 3, IN_PLACE_DEPTH),
                               IN_PLACE_DEPTH};
    int64_t depth = matmul->direct.buffer ? DIRECT_DEPTH : SCRATCH_DEPTH;
    return (struct limits){matmul->direct.buffer ? TALL_BLOCK : TALL_BLOCK / 2,
                           columns_within(matmul, l2_bytes / 2, depth), depth, .packs_left = true};
}
