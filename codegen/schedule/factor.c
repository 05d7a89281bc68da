#include "codegen/schedule/factor.h"

#include "codegen/schedule/runs.h"
#include "codegen/schedule/words.h"

enum {
    // Rows this close together are read in place: they share pages and spread over cache sets.
    NEAR_STRIDE = 128,
    // Lines that stay in L1, if they spread over its sets and if they do not.
    SPREAD_LINES = 256,
    CACHE_WAYS = 8,
};

const struct dim *product_cost(const struct builder *builder, const struct dim *multiply_adds) {
    return dim_floor_div(builder->context, multiply_adds, fixed(builder, 4));
}

struct packing packing_of(struct register_tile tile) {
    const struct instruction *instruction = tile.instruction;
    return (struct packing){instruction->depth > 1 ? DTYPE_U32 : instruction->sum,
                            instruction->depth,
                            tile_width(tile),
                            tile.lanes,
                            instruction->form == FORM_PAIRS,
                            instruction->matrix != MATRIX_NONE};
}

static bool can_be_ragged(const struct target *target, struct packing packing) {
    return target_has(target, TARGET_MASKED_WORDS) && dtype_table[packing.element].bits == 32;
}

bool fits_columns(const struct target *target, struct packing packing, struct span columns) {
    return can_be_ragged(target, packing) || index_is_multiple(columns.count, packing.lanes);
}

// Sees an operand in memory as a matrix of packed elements, [across, depth].
static bool in_memory(struct builder *builder, struct packing packing, struct factor factor,
                      struct matrix *matrix) {
    const struct expr *value = factor.value;
    int grouping = packing.grouping;
    if (!is_plain_load(value) ||
        !as_matrix(builder, value->buffer, value->operands[0], factor.across, factor.depth, matrix))
        return false;
    if (grouping == 1)
        return value->dtype == packing.element;
    if (packing.widens || !dim_equals(matrix->column_stride, 1) ||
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

bool left_in_place(struct builder *builder, struct packing packing, struct factor factor,
                   struct matrix *matrix) {
    if (!in_memory(builder, packing, factor, matrix))
        return false;
    // With its steps far apart, a tile takes a line of L1 for each.
    int lines = shares_cache_sets(matrix->column_stride) ? CACHE_WAYS : SPREAD_LINES;
    return is_near(matrix->column_stride) || matrix->buffer->space != SPACE_ARGUMENT ||
           is_at_most(factor.depth.variable->dim, lines);
}

bool runs_along_depth(struct builder *builder, struct factor factor) {
    if (is_at_most(span_capacity(builder, factor.across), 1))
        return true;
    if (builder->has_runs)
        return cost_by_runs(builder, factor.value, factor.depth) +
                   builder->target->tuning->transpose_cost <
               cost_by_runs(builder, factor.value, factor.across);
    return scattered_loads(builder, factor.value, factor.depth.variable) <
           scattered_loads(builder, factor.value, factor.across.variable);
}

static bool lies_across(struct builder *builder, struct factor factor) {
    if (builder->has_runs)
        return cost_by_runs(builder, factor.value, factor.across) <
               cost_by_runs(builder, factor.value, factor.depth);
    return scattered_loads(builder, factor.value, factor.across.variable) <
           scattered_loads(builder, factor.value, factor.depth.variable);
}

static struct matrix transposed(struct matrix matrix) {
    return (struct matrix){matrix.buffer, matrix.index, matrix.column_stride, matrix.row_stride};
}

// Where any strides serve, the copy lies as the operand does.
struct matrix lay_out_left(struct builder *builder, struct packing packing, struct factor factor,
                           const struct dim **elements) {
    const struct dim *rows = span_capacity(builder, factor.across);
    const struct dim *depth = grouped_capacity(builder, factor.depth, packing.grouping);
    bool is_transposed = lies_across(builder, factor) && !packing.needs_rows;
    struct matrix matrix = {NULL, index_constant(builder->pool, 0),
                            padded_row(builder, is_transposed ? rows : depth), fixed(builder, 1)};
    *elements = times(builder, matrix.row_stride, is_transposed ? depth : rows);
    return is_transposed ? transposed(matrix) : matrix;
}

static void pack_left_across(struct builder *builder, struct packing packing, struct factor factor,
                             struct matrix to) {
    struct span word = grouped_span(builder, factor.depth, packing.grouping);
    struct matrix words = transposed(to);
    if (packing.needs_rows)
        words = add_tile(builder, "words", DTYPE_U32,
                         grouped_capacity(builder, factor.depth, packing.grouping),
                         span_capacity(builder, factor.across));
    interleave(builder, packing, factor, word, words.buffer,
               tile_index(builder, words, word, factor.across));
    if (packing.needs_rows)
        add_statement(builder, STATEMENT_TRANSPOSE)->transpose =
            (struct transpose){words, to, word.count, factor.across.count, 4};
}

void pack_left(struct builder *builder, struct packing packing, struct factor factor,
               struct matrix to) {
    if (packing.grouping == 1) {
        struct store store = {to.buffer, tile_index(builder, to, factor.across, factor.depth),
                              expr_cast(builder->pool, factor.value, packing.element)};
        add_transposing_map(builder, factor.across, factor.depth, (store_list){&store, 1});
    } else if (lies_across(builder, factor)) {
        pack_left_across(builder, packing, factor, to);
    } else {
        store_words(builder, packing, factor, to);
    }
}

struct matrix stage_left(struct builder *builder, struct packing packing, struct factor factor) {
    struct matrix matrix;
    if (left_in_place(builder, packing, factor, &matrix))
        return matrix;
    const struct dim *elements = NULL;
    matrix = lay_out_left(builder, packing, factor, &elements);
    matrix.buffer = add_packed(builder, "left", packing.element, elements);
    pack_left(builder, packing, factor, matrix);
    return matrix;
}

struct panels lay_out_panels(struct builder *builder, struct packing packing,
                             const struct dim *columns, const struct dim *depth) {
    struct context *context = builder->context;
    const struct dim *width = fixed(builder, packing.width);
    if (is_at_most(columns, width->constant))
        width = dim_round_up(context, columns, packing.lanes);
    const struct dim *steps = blocks_of(builder, depth, fixed(builder, packing.grouping));
    return (struct panels){{NULL, index_constant(builder->pool, 0), width, fixed(builder, 1)},
                           times(builder, width, steps)};
}

const struct dim *panel_elements(struct builder *builder, struct packing packing,
                                 struct panels panels, const struct dim *columns) {
    const struct dim *width = fixed(builder, packing.width);
    return times(builder, blocks_of(builder, columns, width), panels.panel_stride);
}

// Packs one panel at a time, by a transpose if the operand runs along the depth.
static void pack_each_panel(struct builder *builder, struct packing packing, struct factor factor,
                            struct panels to) {
    struct expr_pool *pool = builder->pool;
    const struct dim *width = fixed(builder, packing.width);
    statement_list *outside = builder->body;
    const struct expr *panel = NULL;
    factor.across = enter_blocks(builder, "panel", factor.across, width, &panel);
    to.matrix.index = index_step(pool, to.matrix.index, panel, to.panel_stride);

    int grouping = packing.grouping;
    if (grouping == 1) {
        struct store store = {to.matrix.buffer,
                              tile_index(builder, to.matrix, factor.depth, factor.across),
                              expr_cast(pool, factor.value, packing.element)};
        add_transposing_map(builder, factor.across, factor.depth, (store_list){&store, 1});
    } else if (builder->has_runs && !runs_along_depth(builder, factor)) {
        struct span word = grouped_span(builder, factor.depth, grouping);
        interleave(builder, packing, factor, word, to.matrix.buffer,
                   tile_index(builder, to.matrix, word, factor.across));
    } else {
        struct matrix words;
        if (!in_memory(builder, packing, factor, &words)) {
            words = add_tile(builder, "words", DTYPE_U32, span_capacity(builder, factor.across),
                             grouped_capacity(builder, factor.depth, grouping));
            store_words(builder, packing, factor, words);
        }
        add_statement(builder, STATEMENT_TRANSPOSE)->transpose =
            (struct transpose){words, to.matrix, factor.across.count,
                               grouped_span(builder, factor.depth, grouping).count, 4};
    }
    builder->body = outside;
}

void pack_right(struct builder *builder, struct packing packing, struct factor factor,
                struct panels to) {
    struct expr_pool *pool = builder->pool;
    int width = packing.width, grouping = packing.grouping;
    bool has_runs = builder->has_runs && !in_memory(builder, packing, factor, &(struct matrix){0});
    if (has_runs || runs_along_depth(builder, factor) ||
        width % target_lanes(builder->target) != 0) {
        pack_each_panel(builder, packing, factor, to);
        return;
    }
    // Whole rows are read in order, and dealt out to the panels.
    const struct expr *column = span_offset(builder, factor.across);
    if (!is_at_most(span_capacity(builder, factor.across), width))
        column = index_step(pool, column, index_quotient(pool, column, fixed(builder, width)),
                            dim_offset(builder->context, to.panel_stride, -width));
    struct span step = grouping == 1 ? factor.depth : grouped_span(builder, factor.depth, grouping);
    const struct expr *index = matrix_index(builder, to.matrix, span_offset(builder, step), column);
    struct store store = {to.matrix.buffer, index, expr_cast(pool, factor.value, packing.element)};
    if (grouping > 1)
        interleave(builder, packing, factor, step, to.matrix.buffer, index);
    else
        add_block_map(builder, step, factor.across, (store_list){&store, 1});
}

bool right_in_place(struct builder *builder, struct packing packing, struct factor factor,
                    struct panels *panels) {
    int width = packing.width;
    struct matrix source;
    if (packing.grouping > 1 || !in_memory(builder, packing, factor, &source) ||
        !dim_equals(source.row_stride, 1) || !fits_columns(builder->target, packing, factor.across))
        return false;
    *panels = (struct panels){transposed(source), fixed(builder, width)};
    return true;
}

bool is_as_if_packed(struct builder *builder, struct packing packing, struct factor factor,
                     struct panels *panels) {
    return right_in_place(builder, packing, factor, panels) && is_near(panels->matrix.row_stride);
}

struct panels stage_right(struct builder *builder, struct packing packing, struct factor factor) {
    struct panels panels;
    if (is_as_if_packed(builder, packing, factor, &panels))
        return panels;
    const struct dim *columns = span_capacity(builder, factor.across);
    panels = lay_out_panels(builder, packing, columns, span_capacity(builder, factor.depth));
    panels.matrix.buffer = add_packed(builder, "right", packing.element,
                                      panel_elements(builder, packing, panels, columns));
    pack_right(builder, packing, factor, panels);
    return panels;
}

struct panels panels_from(struct builder *builder, struct packing packing, struct panels panels,
                          const struct expr *column, const struct expr *depth) {
    struct expr_pool *pool = builder->pool;
    const struct expr *panel = index_quotient(pool, column, fixed(builder, packing.width));
    const struct expr *step = index_quotient(pool, depth, fixed(builder, packing.grouping));
    const struct expr *start = index_step(pool, panels.matrix.index, panel, panels.panel_stride);
    panels.matrix.index = index_step(pool, start, step, panels.matrix.row_stride);
    return panels;
}

void add_mma(struct builder *builder, const struct block_product *product, struct matrix left,
             struct panels right) {
    struct packing packing = packing_of(product->tile);
    bool is_plain = right.format.kind == FORMAT_PLAIN;
    bool reaches_tensors =
        (right.matrix.buffer->space == SPACE_ARGUMENT && !product->ahead.buffer) ||
        product->result.buffer->space == SPACE_ARGUMENT;
    int steps = is_plain ? packing.grouping : codes_per_word(&right.format);
    builder->kernel->uses_amx |= is_plain && product->tile.instruction->matrix == MATRIX_AMX;
    struct mma *mma = &add_statement(builder, STATEMENT_MMA)->mma;
    *mma = (struct mma){
        .tile = product->tile,
        .a = left,
        .b = right,
        .c = product->result,
        .rows = product->is_one_tile
                    ? expr_binary(builder->pool, OP_MIN,
                                  index_constant(builder->pool, product->tile.rows),
                                  product->rows.count)
                    : product->rows.count,
        .columns = product->columns.count,
        .depth = count_blocks(builder, product->depth, fixed(builder, steps)),
        .accumulate = product->accumulate,
        .all_rows = product->rows.variable->dim,
        .all_columns = product->columns.variable->dim,
        .all_depth = product->depth.variable->dim,
        .prefetches_b = product->prefetches_right,
        .ahead = product->ahead,
        .is_ragged = is_plain && reaches_tensors && can_be_ragged(builder->target, packing) &&
                     !index_is_multiple(product->columns.count, packing.lanes),
    };
    for (int i = 0; i < MAX_UPCOMING; i++)
        mma->upcoming[i] = product->upcoming[i];
}
