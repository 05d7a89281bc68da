// Plain bf16 and int8 products on a CPU with a matrix unit, which we do not emit code for. A task
// has oneDNN compute a block of the result over the whole depth, and then runs our epilogue on it.
#include "codegen/schedule/matmul/matmul.h"

enum {
    SHORTEST_SIDE = 64,
    // The library packs for each call, so blocks are as large as leaves the sums in L2.
    BLOCK_SIDE = 512,
    BLOCK_UNIT = 32,
};

static bool is_long(const struct dim *extent) {
    return !is_at_most(extent, SHORTEST_SIDE - 1);
}

static bool is_plain_matrix(struct builder *builder, const struct expr *value, struct span rows,
                            struct span columns, struct matrix *matrix) {
    if (!is_plain_load(value) ||
        !as_matrix(builder, value->buffer, value->operands[0], rows, columns, matrix))
        return false;
    return (dim_equals(matrix->column_stride, 1) && is_long(matrix->row_stride)) ||
           (dim_equals(matrix->row_stride, 1) && is_long(matrix->column_stride));
}

static bool find_operands(struct matmul *matmul, struct span rows, struct span columns,
                          struct mma *mma) {
    struct span depth = whole_span(matmul->builder, matmul->step);
    return is_plain_matrix(matmul->builder, matmul->left_value, rows, depth, &mma->a) &&
           is_plain_matrix(matmul->builder, matmul->right_value, depth, columns, &mma->b);
}

bool schedule_by_library(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    struct context *context = builder->context;
    const struct dim *rows = matmul->rows.extent, *columns = matmul->columns.extent;
    struct mma mma = {.kind = matmul->kind, .by_library = true};
    if (!target_has(builder->target, TARGET_MATRIX_UNIT) ||
        !(mma_needs(matmul->kind) & (TARGET_BF16_DOT | TARGET_INT8_DOT)) || !is_long(rows) ||
        !is_long(columns) || !is_long(matmul->depth.extent) ||
        has_role(matmul->lowering->kernel, MEMBER_SIDE) ||
        !find_operands(matmul, whole_span(builder, matmul->row),
                       whole_span(builder, matmul->column), &mma))
        return false;

    const struct dim *side = fixed(builder, BLOCK_SIDE);
    const struct dim *counts[] = {matmul->batch.extent, blocks_of(builder, rows, side),
                                  blocks_of(builder, columns, side)};
    const struct dim *cuts =
        parts_for_threads(builder, dim_product(context, counts, 3),
                          blocks_of(builder, columns, fixed(builder, SHORTEST_SIDE)));
    const struct dim *height = even_block(builder, rows, counts[1], BLOCK_UNIT);
    const struct dim *width =
        even_block(builder, columns, times(builder, counts[2], cuts), BLOCK_UNIT);
    counts[1] = blocks_of(builder, rows, height);
    counts[2] = blocks_of(builder, columns, width);
    const struct expr *indices[3];
    begin_grid(builder, counts, 3,
               times(builder, times(builder, height, width), fixed(builder, SHORTEST_SIDE)),
               indices);
    enter_let(builder, matmul->batch_index, indices[0]);
    struct span row = block_span(builder, matmul->row, indices[1], height);
    struct span column = block_span(builder, matmul->column, indices[2], width);

    find_operands(matmul, row, column, &mma); // a block of a plain matrix is one too
    mma.c = add_tile(builder, "result", matmul->product->node->dtype, height, width);
    mma.panel_stride = fixed(builder, 0);
    mma.rows = row.count;
    mma.columns = column.count;
    mma.depth = index_dim(builder->pool, matmul->depth.extent);
    mma.accumulate = expr_bool(builder->pool, false);
    add_statement(builder, STATEMENT_MMA)->mma = mma;
    add_turned_map(builder, row, column, matmul_epilogue(matmul, mma.c, row, column));
    matmul->lowering->step.name = "matmul (oneDNN)";
    matmul->lowering->step.calls_library = true;
    return true;
}
