// Matrix products. A microkernel is a function that covers a block with register tiles of one
// shape. It takes its strides at run time, so all the products of a kernel share a few of them.
#include "codegen/emit.h"
#include "codegen/llvm/emitter.h"

#include <math.h>

enum {
    MAX_TILE_ROWS = 8,
    MAX_TILE_VECTORS = 4,
    BUSY_SUMS = 8, // how many independent sums keep two FMA units busy

    // An edge tile gets code of its own if whole tiles would do this much needless work, as 1/n.
    WASTE_LIMIT = 24,
};

struct tile_shape {
    enum mma_kind kind;
    int rows, vectors;
};

// Of a microkernel. Strides are in elements. There are some columns, and some depth.
enum parameter {
    A,
    B,
    C,
    ROWS,
    COLUMNS,
    DEPTH,
    A_ROW_STRIDE,
    A_COLUMN_STRIDE,
    B_ROW_STRIDE,
    PANEL_STRIDE,
    C_ROW_STRIDE,
    ACCUMULATE,
    PARAMETER_COUNT,
};

struct microkernel {
    struct code *code;
    struct tile_shape shape;
    ssa parameters[PARAMETER_COUNT];
    LLVMTypeRef element, vector;
    int lanes;
    ssa sums[(MAX_TILE_ROWS * MAX_TILE_VECTORS) + 2]; // and then the positions in B and A
};

static LLVMTypeRef sum_type(struct code *code, enum mma_kind kind) {
    if (kind == MMA_F32 || kind == MMA_BF16_PAIRS)
        return code->f32;
    if (kind == MMA_F64)
        return code->f64;
    return kind == MMA_S64 ? code->i64 : code->i32;
}

static int sum_lanes(const struct code *code, enum mma_kind kind) {
    return kind == MMA_F64 || kind == MMA_S64 ? code->lanes / 2 : code->lanes;
}

static ssa multiply_add(struct code *code, enum mma_kind kind, ssa a, ssa b, ssa sum) {
    if (kind != MMA_BF16_PAIRS && kind != MMA_INT8_FOURS)
        return ssa_fma(code, a, b, sum);
    if (!target_has(code->target, kind == MMA_BF16_PAIRS ? TARGET_BF16_DOT : TARGET_INT8_DOT))
        abandon(code->context, FAILURE_INTERNAL, "%s has no such dot product", code->target->name);
    const char *name = kind == MMA_BF16_PAIRS ? "llvm.x86.avx512bf16.dpbf16ps.512"
                       : code_is_avx512(code) ? "llvm.x86.avx512.vpdpbusd.512"
                                              : "llvm.x86.avx512.vpdpbusd.256";
    return ssa_call(code, ssa_intrinsic(code, name, NULL, 0), (ssa[]){sum, a, b});
}

// A row of a tile's worth, which stands in for the operands of a product with no depth.
static ssa zeros(struct code *code) {
    ssa global = LLVMGetNamedGlobal(code->module, "zeros");
    if (!global) {
        LLVMTypeRef type = LLVMArrayType2(code->i32, (uint64_t)MAX_TILE_VECTORS * MAX_LANES);
        global = LLVMAddGlobal(code->module, type, "zeros");
        LLVMSetInitializer(global, LLVMConstNull(type));
        LLVMSetGlobalConstant(global, true);
        LLVMSetLinkage(global, LLVMPrivateLinkage);
    }
    return global;
}

static ssa advance(const struct microkernel *kernel, ssa pointer, ssa count) {
    return ssa_advance(kernel->code, kernel->element, pointer, count);
}

static ssa vector_at(const struct microkernel *kernel, ssa row, int vector) {
    return advance(kernel, row, ssa_i64(kernel->code, (int64_t)vector * kernel->lanes));
}

// Rows beyond the block repeat its last one, so they compute and store the same as that does.
static void row_pointers(const struct microkernel *kernel, ssa first_row, enum parameter matrix,
                         enum parameter stride, ssa *pointers) {
    struct code *code = kernel->code;
    ssa last = ssa_immediate(code, LLVMSub, kernel->parameters[ROWS], 1);
    for (int i = 0; i < kernel->shape.rows; i++) {
        ssa row = i ? ssa_min(code, ssa_immediate(code, LLVMAdd, first_row, i), last) : first_row;
        pointers[i] = advance(kernel, kernel->parameters[matrix],
                              ssa_mul(code, row, kernel->parameters[stride]));
    }
}

static void multiply_tile(struct microkernel *kernel, const ssa *a_rows, ssa panel) {
    struct code *code = kernel->code;
    int rows = kernel->shape.rows, vectors = kernel->shape.vectors, count = rows * vectors;
    for (int i = 0; i < count; i++)
        kernel->sums[i] = LLVMConstNull(kernel->vector);
    ssa *b_row = &kernel->sums[count], *a_column = b_row + 1;
    *b_row = panel;
    *a_column = ssa_i64(code, 0);
    struct loop loop = {.begin = ssa_negate(code, kernel->parameters[DEPTH]),
                        .end = ssa_i64(code, 0),
                        .step = 1,
                        .at_least_once = true,
                        .carried = kernel->sums,
                        .carried_count = count + 2};
    loop_open(code, &loop);
    ssa b[MAX_TILE_VECTORS];
    for (int j = 0; j < vectors; j++)
        b[j] = ssa_load(code, kernel->vector, vector_at(kernel, *b_row, j));
    for (int i = 0; i < rows; i++) {
        ssa a = ssa_load(code, kernel->element, advance(kernel, a_rows[i], *a_column));
        a = ssa_splat(code, a, kernel->lanes);
        for (int j = 0; j < vectors; j++) {
            ssa *sum = &kernel->sums[(i * vectors) + j];
            *sum = multiply_add(code, kernel->shape.kind, a, b[j], *sum);
        }
    }
    *b_row = advance(kernel, *b_row, kernel->parameters[B_ROW_STRIDE]);
    *a_column = ssa_add(code, *a_column, kernel->parameters[A_COLUMN_STRIDE]);
    loop_close(code, &loop);
}

// All of C is loaded before any is stored, since rows may repeat.
static void store_tile(struct microkernel *kernel, const ssa *c_rows) {
    struct code *code = kernel->code;
    int count = kernel->shape.rows * kernel->shape.vectors, vectors = kernel->shape.vectors;
    struct loop once = {.begin = ssa_i64(code, 0),
                        .end = kernel->parameters[ACCUMULATE],
                        .step = 1,
                        .at_most_once = true,
                        .carried = kernel->sums,
                        .carried_count = count};
    loop_open(code, &once);
    for (int i = 0; i < count; i++) {
        ssa old =
            ssa_load(code, kernel->vector, vector_at(kernel, c_rows[i / vectors], i % vectors));
        kernel->sums[i] = ssa_add(code, kernel->sums[i], old);
    }
    loop_close(code, &once);
    for (int i = 0; i < count; i++)
        ssa_store(code, kernel->sums[i], vector_at(kernel, c_rows[i / vectors], i % vectors));
}

static void prefetch_tile(const struct microkernel *kernel, const ssa *c_rows) {
    int step = CACHE_LINE / kernel->code->target->vector_bytes;
    for (int i = 0; i < kernel->shape.rows; i++)
        for (int j = 0; j < kernel->shape.vectors; j += step)
            ssa_prefetch(kernel->code, vector_at(kernel, c_rows[i], j), 1);
}

static void cover_block(struct microkernel *kernel) {
    struct code *code = kernel->code;
    const ssa *parameters = kernel->parameters;
    ssa zero = ssa_i64(code, 0), a_rows[MAX_TILE_ROWS], c_starts[MAX_TILE_ROWS],
        c_rows[MAX_TILE_ROWS] = {0};
    struct loop rows = {.begin = zero, .end = parameters[ROWS], .step = kernel->shape.rows};
    ssa row = loop_open(code, &rows);
    row_pointers(kernel, row, A, A_ROW_STRIDE, a_rows);
    row_pointers(kernel, row, C, C_ROW_STRIDE, c_starts);

    ssa panel = parameters[B];
    struct loop columns = {.begin = zero,
                           .end = parameters[COLUMNS],
                           .step = (int64_t)kernel->shape.vectors * kernel->lanes,
                           .at_least_once = true,
                           .carried = &panel,
                           .carried_count = 1};
    ssa column = loop_open(code, &columns);
    for (int i = 0; i < kernel->shape.rows; i++)
        c_rows[i] = advance(kernel, c_starts[i], column);
    prefetch_tile(kernel, c_rows);
    multiply_tile(kernel, a_rows, panel);
    store_tile(kernel, c_rows);
    panel = advance(kernel, panel, parameters[PANEL_STRIDE]);
    loop_close(code, &columns);
    loop_close(code, &rows);
}

static ssa microkernel_for(struct emitter *emitter, struct tile_shape shape) {
    struct code *code = emitter->code;
    const char *name =
        formatted(code->context, "mma%d_%dx%d", shape.kind, shape.rows, shape.vectors);
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    LLVMTypeRef types[PARAMETER_COUNT];
    for (int i = 0; i < PARAMETER_COUNT; i++)
        types[i] = i <= C ? code->pointer : code->i64;
    struct function outer = function_open(code, name, types, PARAMETER_COUNT, false);
    struct microkernel kernel = {.code = code,
                                 .shape = shape,
                                 .element = sum_type(code, shape.kind),
                                 .lanes = sum_lanes(code, shape.kind)};
    kernel.vector = LLVMVectorType(kernel.element, (unsigned)kernel.lanes);
    function = code->function.value;
    LLVMGetParams(function, kernel.parameters);
    cover_block(&kernel);
    function_close(code, outer);
    return function;
}

// Some of an mma's columns.
struct block {
    ssa arguments[PARAMETER_COUNT];
};

static void call_microkernel(struct emitter *emitter, struct tile_shape shape, struct block block) {
    function_call(emitter->code, microkernel_for(emitter, shape), block.arguments);
}

static struct block skip(struct code *code, const struct mma *mma, struct block block,
                         enum parameter matrix, ssa count, ssa stride) {
    ssa *pointer = &block.arguments[matrix];
    *pointer = ssa_advance(code, sum_type(code, mma->kind), *pointer, ssa_mul(code, count, stride));
    return block;
}

// The extent that `count` is a block of, or -1.
static int64_t whole_extent(ssa count, const struct dim *hint) {
    int64_t extent = -1;
    if (!ssa_constant(count, &extent) && hint && dim_is_constant(hint))
        extent = hint->constant;
    return extent;
}

static void multiply_rows(struct emitter *emitter, const struct mma *mma, struct block block,
                          int vectors, bool is_expected) {
    struct code *code = emitter->code;
    struct tile_shape shape = {mma->kind, code->target->tile_rows, vectors};
    int64_t rows = whole_extent(block.arguments[ROWS], mma->all_rows);
    double most =
        fmin(facts_of(emitter, mma->rows)->bounds.high, rows < 0 ? INFINITY : (double)rows);
    if (!is_expected)
        most = 1;
    else if (shape.rows * vectors < BUSY_SUMS)
        shape.rows = MAX_TILE_ROWS;
    shape.rows = (int)fmax(fmin(shape.rows, most), 1);

    int edge = rows > shape.rows ? (int)(rows % shape.rows) : 0;
    if (edge == 0 || (int64_t)(shape.rows - edge) * WASTE_LIMIT < rows) {
        call_microkernel(emitter, shape, block);
        return;
    }
    ssa left = ssa_immediate(code, LLVMSRem, block.arguments[ROWS], shape.rows);
    ssa done = ssa_sub(code, block.arguments[ROWS], left);
    block.arguments[ROWS] = done;
    call_microkernel(emitter, shape, block);
    block = skip(code, mma, block, A, done, block.arguments[A_ROW_STRIDE]);
    block = skip(code, mma, block, C, done, block.arguments[C_ROW_STRIDE]);
    block.arguments[ROWS] = left;
    shape.rows = edge;
    call_microkernel(emitter, shape, block);
}

static void multiply_panels(struct emitter *emitter, const struct mma *mma, struct block block) {
    struct code *code = emitter->code;
    struct branch branch = {.condition =
                                ssa_less(code, ssa_i64(code, 0), block.arguments[COLUMNS])};
    branch_open(code, &branch);
    multiply_rows(emitter, mma, block, code->target->tile_vectors, true);
    branch_close(code, &branch, NULL);
}

// The last panel, if it is not whole. A microkernel of one vector can do any such panel.
static void multiply_edge(struct emitter *emitter, const struct mma *mma, struct block block,
                          int64_t all_columns) {
    struct code *code = emitter->code;
    int lanes = sum_lanes(code, mma->kind);
    ssa columns = block.arguments[COLUMNS];
    block.arguments[PANEL_STRIDE] = ssa_i64(code, lanes);
    int vectors = (int)((all_columns + lanes - 1) / lanes % code->target->tile_vectors);
    if (all_columns < 0 || vectors <= 1) {
        multiply_rows(emitter, mma, block, 1, all_columns < 0 || vectors == 1);
        return;
    }
    if (LLVMIsConstant(columns)) {
        multiply_rows(emitter, mma, block, vectors, true);
        return;
    }
    struct branch branch = {.condition = ssa_compare(code, LLVMIntEQ, columns,
                                                     ssa_i64(code, (int64_t)vectors * lanes))};
    branch_open(code, &branch);
    multiply_rows(emitter, mma, block, vectors, true);
    branch_else(code, &branch, NULL);
    multiply_rows(emitter, mma, block, 1, false);
    branch_close(code, &branch, NULL);
}

static struct block whole_block(struct emitter *emitter, const struct mma *mma) {
    struct code *code = emitter->code;
    LLVMTypeRef type = sum_type(code, mma->kind);
    struct block block;
    ssa *arguments = block.arguments;
    arguments[A] = matrix_address(emitter, &mma->a, type);
    arguments[B] = matrix_address(emitter, &mma->b, type);
    arguments[C] = matrix_address(emitter, &mma->c, type);
    arguments[ROWS] = evaluate_expr(emitter, mma->rows);
    arguments[COLUMNS] = evaluate_expr(emitter, mma->columns);
    arguments[DEPTH] = evaluate_expr(emitter, mma->depth);
    arguments[A_ROW_STRIDE] = evaluate_dim(emitter, mma->a.row_stride);
    arguments[A_COLUMN_STRIDE] = evaluate_dim(emitter, mma->a.column_stride);
    arguments[B_ROW_STRIDE] = evaluate_dim(emitter, mma->b.row_stride);
    arguments[PANEL_STRIDE] = evaluate_dim(emitter, mma->panel_stride);
    arguments[C_ROW_STRIDE] = evaluate_dim(emitter, mma->c.row_stride);
    arguments[ACCUMULATE] =
        ssa_resize(code, evaluate_expr(emitter, mma->accumulate), code->i64, false);
    if (facts_of(emitter, mma->depth)->bounds.low >= 1)
        return block;

    ssa has_depth = ssa_less(code, ssa_i64(code, 0), arguments[DEPTH]);
    for (int i = A; i <= B; i++)
        arguments[i] = ssa_select(code, has_depth, arguments[i], zeros(code));
    arguments[DEPTH] = ssa_select(code, has_depth, arguments[DEPTH], ssa_i64(code, 1));
    arguments[A_ROW_STRIDE] =
        ssa_select(code, has_depth, arguments[A_ROW_STRIDE], ssa_i64(code, 0));
    arguments[PANEL_STRIDE] =
        ssa_select(code, has_depth, arguments[PANEL_STRIDE], ssa_i64(code, 0));
    return block;
}

static void call_library(struct emitter *emitter, const struct mma *mma) {
    struct code *code = emitter->code;
    LLVMTypeRef element = mma->kind == MMA_BF16_PAIRS ? code->i16 : code->i8;
    ssa arguments[] = {
        matrix_address(emitter, &mma->a, element),   matrix_address(emitter, &mma->b, element),
        matrix_address(emitter, &mma->c, code->i32), evaluate_expr(emitter, mma->rows),
        evaluate_expr(emitter, mma->columns),        evaluate_expr(emitter, mma->depth),
        evaluate_dim(emitter, mma->a.row_stride),    evaluate_dim(emitter, mma->a.column_stride),
        evaluate_dim(emitter, mma->b.row_stride),    evaluate_dim(emitter, mma->b.column_stride),
        evaluate_dim(emitter, mma->c.row_stride),    ssa_i64(code, mma->kind)};
    ssa function = LLVMGetNamedFunction(code->module, LIBRARY_PRODUCT_SYMBOL);
    if (!function) {
        LLVMTypeRef types[COUNT_OF(arguments)];
        for (int i = 0; i < COUNT_OF(arguments); i++)
            types[i] = LLVMTypeOf(arguments[i]);
        function = LLVMAddFunction(code->module, LIBRARY_PRODUCT_SYMBOL,
                                   LLVMFunctionType(code->nothing, types, COUNT_OF(types), false));
    }
    function_call(code, function, arguments);
}

void emit_mma(struct emitter *emitter, const struct mma *mma) {
    if (mma->by_library) {
        call_library(emitter, mma);
        return;
    }
    struct code *code = emitter->code;
    struct bounds bounds = facts_of(emitter, mma->columns)->bounds;
    int lanes = sum_lanes(code, mma->kind), width = lanes * code->target->tile_vectors;
    struct block block = whole_block(emitter, mma);
    int64_t all_columns = whole_extent(block.arguments[COLUMNS], mma->all_columns);
    if (bounds.alignment % width == 0) {
        multiply_panels(emitter, mma, block);
        return;
    }

    ssa columns = ssa_immediate(code, LLVMAdd, block.arguments[COLUMNS], lanes - 1);
    columns = ssa_immediate(code, LLVMAnd, columns, -lanes);
    ssa panels = ssa_immediate(code, LLVMSDiv, columns, width);
    ssa done = ssa_immediate(code, LLVMMul, panels, width);
    if (bounds.high > width - lanes) {
        block.arguments[COLUMNS] = done;
        multiply_panels(emitter, mma, block);
        block = skip(code, mma, block, B, panels, block.arguments[PANEL_STRIDE]);
        block = skip(code, mma, block, C, done, ssa_i64(code, 1));
    }
    block.arguments[COLUMNS] = ssa_sub(code, columns, done);
    struct branch branch = {.condition = ssa_less(code, done, columns)};
    if (LLVMIsNull(branch.condition))
        return;
    branch_open(code, &branch);
    multiply_edge(emitter, mma, block, all_columns);
    branch_close(code, &branch, NULL);
}
