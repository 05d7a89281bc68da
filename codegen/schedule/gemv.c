// A product of a few rows. The right operand is too little used to pack, so maps multiply it as it
// streams past, in whichever direction it lies in memory.
#include "codegen/schedule/factor.h"
#include "codegen/substitute.h"

enum {
    // Lines of the right operand that one row of a map reads. Along the depth, they are reduced
    // together; across it, they share one load and store of the result.
    STREAMS = 4,
    // Totals stay in registers if that takes at most this many passes over a block.
    MOST_PASSES = 16,
    NEAR_COLUMNS = 256,
    USUAL_LINE = 2048, // in elements, where that is known only at run time
    PREFETCH_BYTES = 8192,
    SHORT_LINE_BYTES = 8192, // the hardware does better with longer ones
    // The lines that are best read one at a time, if they follow on from one another.
    SHORTEST_RUN_LINE = 1024,
    LONGEST_RUN_LINE = 4096,
};

struct gemv {
    struct builder *builder;
    int rows;
    struct matrix left, result;
    struct factor right;
};

static bool applies(const struct expr *expr, enum op op) {
    return expr->kind == EXPR_APPLY && expr->op == op;
}

// Whether a float is a quantised integer, perhaps less its zero point.
static bool is_code(const struct expr *value) {
    if (applies(value, OP_SUB))
        return is_code(value->operands[0]);
    return applies(value, OP_CAST) && is_small_integer(value->operands[0]->dtype);
}

// a * (code * scale) as (a * scale) * code, since a group of codes can share the first product.
static void move_scale(struct expr_pool *pool, const struct expr **a, const struct expr **b) {
    for (int side = 0; applies(*b, OP_MUL) && side < 2; side++) {
        if (is_code((*b)->operands[side])) {
            *a = expr_binary(pool, OP_MUL, *a, (*b)->operands[1 - side]);
            *b = (*b)->operands[side];
            return;
        }
    }
}

// Adds `count` steps of the depth from `step` on to each row of the result, at `column`.
static void add_terms(const struct gemv *gemv, const struct expr *column, const struct expr *step,
                      int count, store_list *stores) {
    struct builder *builder = gemv->builder;
    struct expr_pool *pool = builder->pool;
    struct factor right = gemv->right;
    const struct expr *value = expr_substitute(pool, right.value, right.across.variable, column);
    for (int row = 0; row < gemv->rows; row++) {
        const struct expr *sum = NULL, *at = index_constant(pool, row);
        for (int i = 0; i < count; i++) {
            const struct expr *own = index_add(pool, step, index_constant(pool, i));
            const struct expr *b = expr_substitute(pool, value, right.depth.variable, own);
            const struct expr *index =
                matrix_index(builder, gemv->left, at, index_sub(pool, own, right.depth.begin));
            const struct expr *a = expr_load(pool, b->dtype, gemv->left.buffer, index, NULL);
            if (gemv->rows == 1) // several rows share the product with the scale instead
                move_scale(pool, &a, &b);
            sum = sum ? expr_apply(pool, OP_FMA, (const struct expr *[]){a, b, sum})
                      : expr_binary(pool, OP_MUL, a, b);
        }
        const struct expr *index =
            matrix_index(builder, gemv->result, at, index_sub(pool, column, right.across.begin));
        PUSH(builder->context, *stores,
             (struct store){gemv->result.buffer, index, sum, .combines = true, .combine = OP_ADD});
    }
}

// Of the narrowest type that `value` loads.
static int element_bits(struct context *context, const struct expr *value) {
    int bits = dtype_table[value->dtype].bits;
    expr_list parts = exprs_below(context, &value, 1);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == EXPR_LOAD && dtype_table[parts.items[i]->dtype].bits < bits)
            bits = dtype_table[parts.items[i]->dtype].bits;
    return bits;
}

// Each row of the map reads `lines` lines of the right operand, as long as `line`.
static void prefetch_lines(const struct gemv *gemv, struct map *map, int lines, struct span line) {
    struct builder *builder = gemv->builder;
    const struct dim *length = span_capacity(builder, line);
    int64_t elements = dim_is_constant(length) ? length->constant : USUAL_LINE;
    int64_t bytes = elements * element_bits(builder->context, gemv->right.value) / 8;
    if (bytes > 0 && bytes <= SHORT_LINE_BYTES)
        map->prefetch_rows = (int)((PREFETCH_BYTES + (lines * bytes) - 1) / (lines * bytes));
}

// Whether one row meets a plain operand that is one run of memory. Hardware that foresees a run
// across pages does not foresee several short lines of it read side by side.
static bool is_one_run(const struct gemv *gemv) {
    struct factor right = gemv->right;
    const struct expr *load = right.value;
    if (applies(load, OP_CAST))
        load = load->operands[0];
    struct matrix matrix;
    if (gemv->rows > 1 || !is_plain_load(load) ||
        !as_matrix(gemv->builder, load->buffer, load->operands[0], right.across, right.depth,
                   &matrix) ||
        !dim_is_constant(matrix.row_stride) || matrix.row_stride != index_as_dim(right.depth.count))
        return false;
    int64_t bytes = matrix.row_stride->constant * dtype_table[load->dtype].bits / 8;
    return bytes >= SHORTEST_RUN_LINE && bytes <= LONGEST_RUN_LINE;
}

static void gemv_along_depth(const struct gemv *gemv) {
    struct builder *builder = gemv->builder;
    struct span across = gemv->right.across, depth = gemv->right.depth;
    int lines = builder->target->vector_registers / 2 / gemv->rows; // each sum takes one
    lines = lines < STREAMS ? lines : STREAMS;
    bool is_run = !builder->target->tuning->prefetches_pages && is_one_run(gemv);
    if (is_run || is_at_most(span_capacity(builder, across), STREAMS - 1))
        lines = 1;
    struct groups columns = group_span(builder, across, lines);
    store_list stores = {0}, rest = {0};
    for (int i = 0; i < lines; i++)
        add_terms(gemv, index_add(builder->pool, columns.first, index_constant(builder->pool, i)),
                  depth.variable, 1, &stores);
    struct map *map = add_map(builder, columns.whole, depth, stores);
    if (!is_run)
        prefetch_lines(gemv, map, lines, depth);
    if (columns.has_rest) {
        add_terms(gemv, across.variable, depth.variable, 1, &rest);
        add_map(builder, columns.rest, depth, rest);
    }
}

// How many columns have room for their totals in registers, or 0 if passes that wide do not pay.
static int64_t pass_width(const struct gemv *gemv) {
    const struct target *target = gemv->builder->target;
    const struct dim *count = index_as_dim(gemv->right.across.count);
    if (!count || !is_at_most(count, NEAR_COLUMNS) || count->constant == 0)
        return 0;
    int64_t lanes = target_lanes(target), most = target->vector_registers / 2 / gemv->rows * lanes;
    if (count->constant <= most)
        return count->constant;
    for (int64_t width = most; width > 0 && width * MOST_PASSES >= count->constant; width -= lanes)
        if (count->constant % width == 0)
            return width;
    return 0;
}

static void gemv_in_passes(const struct gemv *gemv, int64_t width) {
    struct builder *builder = gemv->builder;
    struct span across = gemv->right.across, depth = gemv->right.depth;
    const struct expr *pass =
        counter(builder, "pass", fixed(builder, across.count->dim->constant / width));
    struct span columns = {across.variable,
                           index_step(builder->pool, across.begin, pass, fixed(builder, width)),
                           index_constant(builder->pool, width)};
    store_list stores = {0};
    add_terms(gemv, across.variable, depth.variable, 1, &stores);
    statement_list *outside = builder->body;
    enter_loop(builder, pass);
    prefetch_lines(gemv, add_map(builder, depth, columns, stores), 1, across);
    builder->body = outside;
}

static void gemv_across(const struct gemv *gemv) {
    struct builder *builder = gemv->builder;
    struct span across = gemv->right.across, depth = gemv->right.depth;
    struct groups steps = group_span(builder, depth, STREAMS);
    store_list stores = {0}, rest = {0};
    add_terms(gemv, across.variable, steps.first, STREAMS, &stores);
    prefetch_lines(gemv, add_map(builder, steps.whole, across, stores), STREAMS, across);
    if (steps.has_rest) {
        add_terms(gemv, across.variable, depth.variable, 1, &rest);
        add_map(builder, steps.rest, across, rest);
    }
}

static struct matrix stage_rows(struct builder *builder, struct factor left, int rows) {
    struct matrix staged;
    if (is_plain_load(left.value) &&
        as_matrix(builder, left.value->buffer, left.value->operands[0], left.across, left.depth,
                  &staged) &&
        dim_equals(staged.column_stride, 1))
        return staged;
    staged = add_tile(builder, "left", left.value->dtype, fixed(builder, rows),
                      span_capacity(builder, left.depth));
    add_store(builder, left.across, left.depth,
              (struct store){staged.buffer, tile_index(builder, staged, left.across, left.depth),
                             left.value});
    return staged;
}

void add_gemv(struct builder *builder, struct factor left, struct factor right,
              struct matrix result, enum dtype dtype) {
    const struct dim *count = index_as_dim(left.across.count);
    int rows = (int)(count && dim_is_constant(count) ? count : left.across.variable->dim)->constant;
    if (rows == 0)
        return;
    left.value = expr_cast(builder->pool, left.value, dtype);
    right.value = expr_cast(builder->pool, right.value, dtype);
    struct gemv gemv = {builder, rows, stage_rows(builder, left, rows), result, right};
    int64_t width = pass_width(&gemv);
    if (runs_along_depth(builder, right))
        gemv_along_depth(&gemv);
    else if (width > 0)
        gemv_in_passes(&gemv, width);
    else
        gemv_across(&gemv);
}
