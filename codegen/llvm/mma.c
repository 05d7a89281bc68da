// Matrix products. A microkernel is a function that covers a block with register tiles of one
// shape. It takes its strides at run time, so all the products of a kernel share a few of them.
#include "codegen/emit.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/memory.h"

#include <math.h>

enum {
    BUSY_SUMS = 8,         // how many independent sums keep two FMA units busy
    PREFETCH_COLUMNS = 96, // how far ahead in a row of B
    L1 = 1,
    L2 = 2,

    // An edge tile gets code of its own if whole tiles would do this much needless work, as 1/n.
    WASTE_LIMIT = 24,
};

struct tile_shape {
    enum mma_kind kind;
    int rows, vectors;
    bool masked; // the last vector stops at the last column
    bool prefetches;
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
    ssa mask;                                         // of the current tile's last vector, or NULL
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

static const struct {
    enum architecture architecture;
    enum mma_kind kind;
    int vector_bytes;
    const char *intrinsic; // of the sum, then A's words, then B's
} dot_products[] = {
    {ARCHITECTURE_X86_64, MMA_BF16_PAIRS, 64, "llvm.x86.avx512bf16.dpbf16ps.512"},
    {ARCHITECTURE_X86_64, MMA_INT8_FOURS, 64, "llvm.x86.avx512.vpdpbusd.512"},
    {ARCHITECTURE_X86_64, MMA_INT8_FOURS, 32, "llvm.x86.avx512.vpdpbusd.256"},
};

static ssa multiply_add(struct code *code, enum mma_kind kind, ssa a, ssa b, ssa sum) {
    const struct target *target = code->target;
    if (kind != MMA_BF16_PAIRS && kind != MMA_INT8_FOURS)
        return ssa_fma(code, a, b, sum);
    bool is_there = target_has(target, kind == MMA_BF16_PAIRS ? TARGET_BF16_DOT : TARGET_INT8_DOT);
    for (int i = 0; is_there && i < COUNT_OF(dot_products); i++)
        if (dot_products[i].architecture == target->architecture && dot_products[i].kind == kind &&
            dot_products[i].vector_bytes == target->vector_bytes)
            return ssa_call(code, ssa_intrinsic(code, dot_products[i].intrinsic, NULL, 0),
                            (ssa[]){sum, a, b});
    abandon(code->context, FAILURE_INTERNAL, "%s has no such dot product", target->name);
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

static bool is_masked(const struct microkernel *kernel, int vector) {
    return kernel->mask && vector == kernel->shape.vectors - 1;
}

static struct place masked_place(const struct microkernel *kernel, ssa row, int vector) {
    return (struct place){row, DTYPE_F32, ssa_i64(kernel->code, (int64_t)vector * kernel->lanes),
                          .stride = 1, .mask = kernel->mask};
}

static ssa load_vector(const struct microkernel *kernel, ssa row, int vector) {
    struct code *code = kernel->code;
    if (is_masked(kernel, vector))
        return ssa_view(code, place_load(code, masked_place(kernel, row, vector)), kernel->vector);
    return ssa_load(code, kernel->vector, vector_at(kernel, row, vector));
}

static void store_vector(const struct microkernel *kernel, ssa value, ssa row, int vector) {
    struct code *code = kernel->code;
    LLVMTypeRef bits = LLVMVectorType(memory_type(code, DTYPE_F32), (unsigned)kernel->lanes);
    if (is_masked(kernel, vector))
        place_store(code, masked_place(kernel, row, vector), ssa_view(code, value, bits));
    else
        ssa_store(code, value, vector_at(kernel, row, vector));
}

// The lanes of the last vector that are columns, in the tile that starts at `column`.
static ssa edge_mask(const struct microkernel *kernel, ssa column) {
    struct code *code = kernel->code;
    ssa left =
        ssa_resize(code, ssa_sub(code, kernel->parameters[COLUMNS], column), code->i32, true);
    int first = (kernel->shape.vectors - 1) * kernel->lanes;
    return ssa_less(code, ssa_sequence(code, code->i32, first, 1), left);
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

static void prefetch_row(const struct microkernel *kernel, ssa row, int level) {
    int step = CACHE_LINE / kernel->code->target->vector_bytes;
    for (int j = 0; j < kernel->shape.vectors; j += step)
        ssa_prefetch(kernel->code, vector_at(kernel, row, j), level);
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
        b[j] = load_vector(kernel, *b_row, j);
    if (kernel->shape.prefetches)
        prefetch_row(kernel, advance(kernel, *b_row, ssa_i64(code, PREFETCH_COLUMNS)), L2);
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
        ssa old = load_vector(kernel, c_rows[i / vectors], i % vectors);
        kernel->sums[i] = ssa_add(code, kernel->sums[i], old);
    }
    loop_close(code, &once);
    for (int i = 0; i < count; i++)
        store_vector(kernel, kernel->sums[i], c_rows[i / vectors], i % vectors);
}

// Only what will be read: asking for lines that are just to be written slows a shallow product.
static void prefetch_tile(const struct microkernel *kernel, const ssa *c_rows) {
    struct code *code = kernel->code;
    struct branch branch = {.condition =
                                ssa_less(code, ssa_i64(code, 0), kernel->parameters[ACCUMULATE])};
    branch_open(code, &branch);
    for (int i = 0; i < kernel->shape.rows; i++)
        prefetch_row(kernel, c_rows[i], L1);
    branch_close(code, &branch, NULL);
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
    kernel->mask = kernel->shape.masked ? edge_mask(kernel, column) : NULL;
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
        formatted(code->context, "mma%d_%dx%d%s%s", shape.kind, shape.rows, shape.vectors,
                  shape.masked ? "_masked" : "", shape.prefetches ? "_prefetching" : "");
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    struct microkernel kernel = {.code = code,
                                 .shape = shape,
                                 .element = sum_type(code, shape.kind),
                                 .lanes = sum_lanes(code, shape.kind)};
    kernel.vector = LLVMVectorType(kernel.element, (unsigned)kernel.lanes);
    struct function outer =
        function_open(code, name, false, ROWS, PARAMETER_COUNT, kernel.parameters);
    function = code->function.value;
    cover_block(&kernel);
    function_close(code, outer);
    return function;
}

// Some of an mma's columns.
struct block {
    ssa arguments[PARAMETER_COUNT];
    bool masked;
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
    struct tile_shape shape = {mma->kind, code->target->tile_rows, vectors, block.masked,
                               mma->prefetches_b};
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

static ssa whole_vectors(struct code *code, ssa columns, int lanes) {
    return ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMAdd, columns, lanes - 1), -lanes);
}

// The last panel, if it is not whole. A microkernel of one vector can do any such panel.
static void multiply_edge(struct emitter *emitter, const struct mma *mma, struct block block,
                          int64_t all_columns) {
    struct code *code = emitter->code;
    int lanes = sum_lanes(code, mma->kind);
    ssa columns = block.arguments[COLUMNS];
    block.arguments[PANEL_STRIDE] = ssa_i64(code, lanes);
    block.masked = mma->is_ragged;
    int width = lanes * code->target->tile_vectors;
    int vectors = (int)((all_columns % width + lanes - 1) / lanes);
    if (!mma->is_ragged)
        vectors %= code->target->tile_vectors;
    if (all_columns < 0 || vectors <= 1) {
        multiply_rows(emitter, mma, block, 1, all_columns < 0 || vectors == 1);
        return;
    }
    if (LLVMIsConstant(columns)) {
        multiply_rows(emitter, mma, block, vectors, true);
        return;
    }
    struct branch branch = {.condition =
                                ssa_compare(code, LLVMIntEQ, whole_vectors(code, columns, lanes),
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
    struct block block = {0};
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

    ssa columns = block.arguments[COLUMNS];
    if (!mma->is_ragged)
        columns = whole_vectors(code, columns, lanes);
    ssa panels = ssa_immediate(code, LLVMSDiv, columns, width);
    ssa done = ssa_immediate(code, LLVMMul, panels, width);
    if (bounds.high > width - (mma->is_ragged ? 1 : lanes)) {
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
