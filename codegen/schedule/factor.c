#include "codegen/schedule/factor.h"

#include "codegen/schedule/words.h"

enum {
    // Rows this close together are read in place: they share pages and spread over cache sets.
    NEAR_STRIDE = 128,
    // Lines that stay in L1, if they spread over its sets and if they do not.
    SPREAD_LINES = 256,
    CACHE_WAYS = 8,
};

static const struct {
    enum dtype element;
    int grouping;
} mma_table[] = {
    [MMA_F32] = {DTYPE_F32, 1},        [MMA_F64] = {DTYPE_F64, 1},
    [MMA_S32] = {DTYPE_S32, 1},        [MMA_S64] = {DTYPE_S64, 1},
    [MMA_BF16_PAIRS] = {DTYPE_U32, 2}, [MMA_INT8_FOURS] = {DTYPE_U32, 4},
    [MMA_S8_FOURS] = {DTYPE_U32, 4},   [MMA_S16_PAIRS] = {DTYPE_U32, 2},
};

const struct dim *product_cost(const struct builder *builder, const struct dim *multiply_adds) {
    return dim_floor_div(builder->context, multiply_adds, fixed(builder, 4));
}

bool is_small_integer(enum dtype dtype) {
    return dtype_is(dtype, FAMILY_INTEGER) && dtype_table[dtype].bits <= 8;
}

enum mma_kind choose_mma(const struct target *target, enum dtype left, enum dtype right) {
    if (left == DTYPE_BF16 && right == DTYPE_BF16 && target_has(target, TARGET_BF16_DOT))
        return MMA_BF16_PAIRS;
    if (left == DTYPE_U8 && right == DTYPE_S8 && target_has(target, TARGET_INT8_DOT))
        return MMA_INT8_FOURS;
    if (left == DTYPE_S8 && right == DTYPE_S8 && target_has(target, TARGET_INT8_DOT))
        return MMA_S8_FOURS;
    if (is_small_integer(left) && is_small_integer(right) && target_has(target, TARGET_S16_DOT))
        return MMA_S16_PAIRS;
    enum dtype wide = dtype_table[left].accumulator;
    if (dtype_is(wide, FAMILY_FLOAT))
        return wide == DTYPE_F32 ? MMA_F32 : MMA_F64;
    return dtype_table[wide].bits == 32 ? MMA_S32 : MMA_S64;
}

int mma_grouping(enum mma_kind kind) {
    return mma_table[kind].grouping;
}

enum dtype mma_element(enum mma_kind kind) {
    return mma_table[kind].element;
}

int panel_width(const struct target *target, enum mma_kind kind) {
    return target->tile_vectors * target->vector_bytes * 8 / dtype_table[mma_element(kind)].bits;
}

static bool can_be_ragged(const struct target *target, enum mma_kind kind) {
    return target_has(target, TARGET_MASKED_WORDS) && dtype_table[mma_element(kind)].bits == 32;
}

static bool is_whole_vectors(const struct target *target, enum mma_kind kind, struct span columns) {
    return index_is_multiple(columns.count, panel_width(target, kind) / target->tile_vectors);
}

bool fits_columns(const struct target *target, enum mma_kind kind, struct span columns) {
    return can_be_ragged(target, kind) || is_whole_vectors(target, kind, columns);
}

// Sees an operand in memory as a matrix of packed elements, [across, depth].
static bool in_memory(struct builder *builder, enum mma_kind kind, struct factor factor,
                      struct matrix *matrix) {
    const struct expr *value = factor.value;
    int grouping = mma_grouping(kind);
    if (!is_plain_load(value) ||
        !as_matrix(builder, value->buffer, value->operands[0], factor.across, factor.depth, matrix))
        return false;
    if (grouping == 1)
        return value->dtype == mma_element(kind);
    if (kind == MMA_S16_PAIRS || !dim_equals(matrix->column_stride, 1) ||
        !dim_is_multiple(matrix->row_stride, grouping) ||
        !index_is_multiple(matrix->index, grouping) ||
        !index_is_multiple(factor.depth.count, grouping))
        return false;
    matrix->index = index_quotient(builder->pool, matrix->index, fixed(builder, grouping));
    matrix->row_stride =
        dim_floor_div(builder->context, matrix->row_stride, fixed(builder, grouping));
    return true;
}

static bool is_near(const struct dim *stride) {
    return is_at_most(stride, NEAR_STRIDE) && stride->constant >= 0;
}

bool shares_cache_sets(const struct dim *stride) {
    return !dim_is_constant(stride) || stride->constant % 256 == 0;
}

bool left_in_place(struct builder *builder, enum mma_kind kind, struct factor factor,
                   struct matrix *matrix) {
    if (!in_memory(builder, kind, factor, matrix))
        return false;
    // With its steps far apart, a tile takes a line of L1 for each.
    int lines = shares_cache_sets(matrix->column_stride) ? CACHE_WAYS : SPREAD_LINES;
    return is_near(matrix->column_stride) || matrix->buffer->space != SPACE_ARGUMENT ||
           is_at_most(factor.depth.variable->dim, lines);
}

bool runs_along_depth(struct builder *builder, struct factor factor) {
    if (is_at_most(span_capacity(builder, factor.across), 1))
        return true;
    return scattered_loads(builder, factor.value, factor.depth.variable) <
           scattered_loads(builder, factor.value, factor.across.variable);
}

static bool lies_across(struct builder *builder, struct factor factor) {
    return scattered_loads(builder, factor.value, factor.across.variable) <
           scattered_loads(builder, factor.value, factor.depth.variable);
}

static struct matrix turned(struct matrix matrix) {
    return (struct matrix){matrix.buffer, matrix.index, matrix.column_stride, matrix.row_stride};
}

struct matrix stage_left(struct builder *builder, enum mma_kind kind, struct factor factor) {
    struct matrix matrix;
    if (left_in_place(builder, kind, factor, &matrix))
        return matrix;
    int grouping = mma_grouping(kind);
    const struct dim *rows = span_capacity(builder, factor.across);
    const struct dim *depth = grouped_capacity(builder, factor.depth, grouping);
    if (grouping == 1) {
        // Any strides serve, so the copy lies as the operand does.
        matrix = lies_across(builder, factor)
                     ? turned(add_tile(builder, "left", mma_element(kind), depth, rows))
                     : add_tile(builder, "left", mma_element(kind), rows, depth);
        struct store store = {matrix.buffer,
                              tile_index(builder, matrix, factor.across, factor.depth),
                              expr_cast(builder->pool, factor.value, mma_element(kind))};
        add_turned_map(builder, factor.across, factor.depth, (store_list){&store, 1});
        return matrix;
    }
    if (!lies_across(builder, factor))
        return stage_words(builder, kind, factor);
    matrix = add_tile(builder, "left", DTYPE_U32, depth, rows);
    struct span word = grouped_span(builder, factor.depth, grouping);
    interleave(builder, kind, factor, word, matrix.buffer,
               tile_index(builder, matrix, word, factor.across));
    return turned(matrix);
}

struct panels lay_out_panels(struct builder *builder, enum mma_kind kind, const struct dim *columns,
                             const struct dim *depth) {
    struct context *context = builder->context;
    const struct dim *width = fixed(builder, panel_width(builder->target, kind));
    if (is_at_most(columns, width->constant))
        width = dim_round_up(context, columns, width->constant / builder->target->tile_vectors);
    const struct dim *steps = blocks_of(builder, depth, fixed(builder, mma_grouping(kind)));
    return (struct panels){{NULL, index_constant(builder->pool, 0), width, fixed(builder, 1)},
                           times(builder, width, steps)};
}

const struct dim *panel_elements(struct builder *builder, enum mma_kind kind, struct panels panels,
                                 const struct dim *columns) {
    const struct dim *width = fixed(builder, panel_width(builder->target, kind));
    return times(builder, blocks_of(builder, columns, width), panels.panel_stride);
}

// Packs one panel at a time, by a transpose.
static void pack_turned(struct builder *builder, enum mma_kind kind, struct factor factor,
                        struct panels to) {
    struct expr_pool *pool = builder->pool;
    const struct dim *width = fixed(builder, panel_width(builder->target, kind));
    statement_list *outside = builder->body;
    const struct expr *panel = NULL;
    factor.across = enter_blocks(builder, "panel", factor.across, width, &panel);
    to.matrix.index = index_step(pool, to.matrix.index, panel, to.panel_stride);

    int grouping = mma_grouping(kind);
    if (grouping == 1) {
        struct store store = {to.matrix.buffer,
                              tile_index(builder, to.matrix, factor.depth, factor.across),
                              expr_cast(pool, factor.value, mma_element(kind))};
        add_turned_map(builder, factor.across, factor.depth, (store_list){&store, 1});
    } else {
        struct matrix words;
        if (!in_memory(builder, kind, factor, &words))
            words = stage_words(builder, kind, factor);
        add_statement(builder, STATEMENT_TRANSPOSE)->transpose =
            (struct transpose){words, to.matrix, factor.across.count,
                               grouped_span(builder, factor.depth, grouping).count, 4};
    }
    builder->body = outside;
}

void pack_right(struct builder *builder, enum mma_kind kind, struct factor factor,
                struct panels to) {
    struct expr_pool *pool = builder->pool;
    int width = panel_width(builder->target, kind), grouping = mma_grouping(kind);
    if (runs_along_depth(builder, factor) || width % target_lanes(builder->target) != 0) {
        pack_turned(builder, kind, factor, to);
        return;
    }
    // Whole rows are read in order, and dealt out to the panels.
    const struct expr *column = span_offset(builder, factor.across);
    if (!is_at_most(span_capacity(builder, factor.across), width))
        column = index_step(pool, column, index_quotient(pool, column, fixed(builder, width)),
                            dim_offset(builder->context, to.panel_stride, -width));
    struct span step = grouping == 1 ? factor.depth : grouped_span(builder, factor.depth, grouping);
    const struct expr *index = matrix_index(builder, to.matrix, span_offset(builder, step), column);
    struct store store = {to.matrix.buffer, index,
                          expr_cast(pool, factor.value, mma_element(kind))};
    if (grouping > 1)
        interleave(builder, kind, factor, step, to.matrix.buffer, index);
    else
        add_block_map(builder, step, factor.across, (store_list){&store, 1});
}

bool right_in_place(struct builder *builder, enum mma_kind kind, struct factor factor,
                    struct panels *panels) {
    int width = panel_width(builder->target, kind);
    struct matrix source;
    if (mma_grouping(kind) > 1 || !in_memory(builder, kind, factor, &source) ||
        !dim_equals(source.row_stride, 1) || !fits_columns(builder->target, kind, factor.across))
        return false;
    *panels = (struct panels){turned(source), fixed(builder, width)};
    return true;
}

struct panels stage_right(struct builder *builder, enum mma_kind kind, struct factor factor) {
    struct panels panels;
    if (right_in_place(builder, kind, factor, &panels) && is_near(panels.matrix.row_stride))
        return panels;

    const struct dim *columns = span_capacity(builder, factor.across);
    panels = lay_out_panels(builder, kind, columns, span_capacity(builder, factor.depth));
    panels.matrix.buffer = add_scratch(builder, SPACE_LOCAL, "right", mma_element(kind),
                                       panel_elements(builder, kind, panels, columns));
    pack_right(builder, kind, factor, panels);
    return panels;
}

struct panels panels_from(struct builder *builder, enum mma_kind kind, struct panels panels,
                          const struct expr *column, const struct expr *depth) {
    struct expr_pool *pool = builder->pool;
    const struct expr *panel =
        index_quotient(pool, column, fixed(builder, panel_width(builder->target, kind)));
    const struct expr *step = index_quotient(pool, depth, fixed(builder, mma_grouping(kind)));
    const struct expr *start = index_step(pool, panels.matrix.index, panel, panels.panel_stride);
    panels.matrix.index = index_step(pool, start, step, panels.matrix.row_stride);
    return panels;
}

void add_mma(struct builder *builder, const struct block_product *product, struct matrix left,
             struct panels right) {
    const struct target *target = builder->target;
    bool reaches_tensors = right.matrix.buffer->space == SPACE_ARGUMENT ||
                           product->result.buffer->space == SPACE_ARGUMENT;
    add_statement(builder, STATEMENT_MMA)->mma = (struct mma){
        .kind = product->kind,
        .a = left,
        .b = right.matrix,
        .c = product->result,
        .panel_stride = right.panel_stride,
        .rows = product->rows.count,
        .columns = product->columns.count,
        .depth = count_blocks(builder, product->depth, fixed(builder, mma_grouping(product->kind))),
        .accumulate = product->accumulate,
        .all_rows = product->rows.variable->dim,
        .all_columns = product->columns.variable->dim,
        .all_depth = product->depth.variable->dim,
        .prefetches_b = product->prefetches_right,
        .upcoming = product->upcoming,
        .is_ragged = reaches_tensors && can_be_ragged(target, product->kind) &&
                     !is_whole_vectors(target, product->kind, product->columns),
    };
}
