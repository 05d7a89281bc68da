// Matrix products: cuts an mma into its whole panels and its edges, and calls a microkernel for
// each.
#include "codegen/index.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/microkernel/microkernel.h"

#include <math.h>

enum {
    BUSY_SUMS = 8, // how many independent sums keep two FMA units busy
    // An edge tile gets code of its own if whole tiles would do this much needless work, as 1/n.
    WASTE_LIMIT = 24,
    UNROLLED_WORK = 1 << 21, // the multiply-adds that repay a microkernel of their own
    LARGE_EXTENT = 1024,     // stands in for a symbolic one
};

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

// Some of an mma's columns.
struct block {
    ssa arguments[PARAMETER_COUNT];
    bool masked;
    int64_t all_columns; // that such blocks are expected to cover in all, or -1 if symbolic
};

static bool never_accumulates(const struct mma *mma) {
    return mma->accumulate->kind == EXPR_LITERAL && !mma->accumulate->value.integer;
}

// Leaving out the code that accumulates saves compile time, unless another mma then needs a copy.
static bool may_share_with_accumulating(struct emitter *emitter, struct tile_shape shape) {
    if (shape.unrolling.is_on || shape.upcoming_bytes[0])
        return false;
    statement_list all = tile_statements(emitter->code->context, emitter->kernel);
    for (int i = 0; i < all.count; i++)
        if (all.items[i]->kind == STATEMENT_MMA && !never_accumulates(&all.items[i]->mma))
            return true;
    return false;
}

static void call_microkernel(struct emitter *emitter, struct tile_shape shape, struct block block) {
    shape.overwrites =
        LLVMIsNull(block.arguments[ACCUMULATE]) && !may_share_with_accumulating(emitter, shape);
    function_call(emitter->code, microkernel_for(emitter->code, shape), block.arguments);
}

static struct block skip(struct code *code, const struct mma *mma, struct block block,
                         enum parameter matrix, ssa count, ssa stride) {
    ssa *pointer = &block.arguments[matrix];
    if (LLVMIsPoison(*pointer))
        return block;
    *pointer = ssa_advance(code, sum_type(code, mma->tile.instruction), *pointer,
                           ssa_mul(code, count, stride));
    return block;
}

static struct block skip_upcoming(struct code *code, const struct mma *mma, struct block block,
                                  ssa rows, ssa columns) {
    for (int i = 0; i < MAX_UPCOMING && mma->upcoming[i].element_bytes; i++) {
        ssa *pointer = &block.arguments[UPCOMING + i];
        ssa start = ssa_mul(code, rows, block.arguments[UPCOMING_ROW_STRIDE + i]);
        *pointer = ssa_advance(code, upcoming_type(code, mma->upcoming[i].element_bytes), *pointer,
                               ssa_add(code, start, columns));
    }
    return block;
}

static struct tile_shape shape_of(const struct mma *mma) {
    struct tile_shape shape = {mma->tile, mma->b.format};
    for (int i = 0; i < MAX_UPCOMING; i++)
        shape.upcoming_bytes[i] = mma->upcoming[i].element_bytes;
    return shape;
}

// The extent that `count` is a block of, or -1.
static int64_t whole_extent(ssa count, const struct dim *hint) {
    int64_t extent = -1;
    if (!ssa_constant(count, &extent) && hint && dim_is_constant(hint))
        extent = hint->constant;
    return extent;
}

static double or_large(int64_t extent) {
    return extent < 0 ? LARGE_EXTENT : (double)extent;
}

// How many blocks of a constant size the whole extent has.
static double repeats(const struct expr *count, const struct dim *whole) {
    const struct dim *size = index_as_dim(count);
    if (!size || !dim_is_constant(size) || size->constant < 1 || !whole || !dim_is_constant(whole))
        return 1;
    return fmax((double)whole->constant / (double)size->constant, 1);
}

// A multiply that is apart from its add takes a register, and unrolled it takes several.
static bool can_unroll(const struct target *target, const struct instruction *instruction) {
    return target->tuning->unrolls &&
           (instruction->form == FORM_DOT || dtype_is(instruction->sum, FAMILY_FLOAT));
}

// Unrolling costs compile time, and the wider the tile, the more it costs and the less it saves.
static struct unrolling choose_unrolling(struct emitter *emitter, const struct mma *mma,
                                         const struct block *block, struct tile_shape shape,
                                         int64_t all_rows) {
    struct bounds depth = facts_of(emitter, mma->depth)->bounds;
    double work =
        or_large(all_rows) * or_large(block->all_columns) * fmin(depth.high, LARGE_EXTENT);
    work *= repeats(mma->rows, mma->all_rows) * repeats(mma->columns, mma->all_columns) *
            repeats(mma->depth, mma->all_depth);
    struct unrolling unrolling = {.leaves_rest =
                                      depth.alignment % UNROLLED_STEPS != 0 || depth.low < 1};
    // A row of codes is several steps already.
    bool pays =
        shape.format.kind != FORMAT_PLAIN ||
        (can_unroll(emitter->code->target, shape.tile.instruction) && work >= UNROLLED_WORK &&
         depth.high >= UNROLLED_STEPS * shape.tile.rows * shape.tile.vectors);
    unrolling.is_on = pays &&
                      ssa_constant(block->arguments[A_COLUMN_STRIDE], &unrolling.a_stride) &&
                      ssa_constant(block->arguments[B_ROW_STRIDE], &unrolling.b_stride);
    return unrolling;
}

// Shares out what is to be fetched among the tiles of rows, of which there are likely `rows` in
// all.
static void pace_fetching(struct code *code, const struct mma *mma, double rows,
                          struct tile_shape *shape, struct block *block) {
    if (!mma->ahead.buffer)
        return;
    shape->ahead_lines =
        (int)ceil(mma->ahead.row_bytes / ceil(rows / shape->tile.rows) / CACHE_LINE);
    ssa last = ssa_immediate(code, LLVMSub, block->arguments[ROWS], 1);
    ssa later_tiles =
        ssa_immediate(code, LLVMSDiv, ssa_max(code, last, ssa_i64(code, 0)), shape->tile.rows);
    block->arguments[AHEAD_STEP] =
        ssa_binary(code, LLVMUDiv, ssa_immediate(code, LLVMAdd, later_tiles, mma->ahead.row_bytes),
                   ssa_immediate(code, LLVMAdd, later_tiles, 1));
}

static void multiply_rows(struct emitter *emitter, const struct mma *mma, struct block block,
                          int vectors, bool is_expected) {
    struct code *code = emitter->code;
    struct tile_shape shape = shape_of(mma);
    shape.masked = block.masked;
    shape.prefetches = mma->prefetches_b;
    int *height = &shape.tile.rows;
    shape.tile.vectors = vectors;
    shape.has_rows = code->target->architecture == ARCHITECTURE_AARCH64 &&
                     mma->tile.instruction->form == FORM_DOT && dim_equals(mma->a.column_stride, 1);
    if (*height > MAX_TILE_ROWS) // it was meant for AMX
        *height = code->target->tuning->tile_rows;
    int64_t rows = whole_extent(block.arguments[ROWS], mma->all_rows);
    double most = fmax(fmin(facts_of(emitter, mma->rows)->bounds.high, or_large(rows)), 1);
    if (!is_expected)
        most = 1;
    else if (vectors < mma->tile.vectors && *height * vectors < BUSY_SUMS)
        *height = MAX_TILE_ROWS;
    *height = (int)fmin(*height, most);
    if (is_expected)
        shape.unrolling = choose_unrolling(emitter, mma, &block, shape, rows);
    // Rows that only a run knows may be as few as two tiles.
    double likely = rows < 0 ? fmin(most, 2 * *height) : most;

    int edge = rows > *height ? (int)(rows % *height) : 0;
    if (edge == 0 || (int64_t)(*height - edge) * WASTE_LIMIT < rows) {
        pace_fetching(code, mma, likely, &shape, &block);
        call_microkernel(emitter, shape, block);
        return;
    }
    ssa left = ssa_immediate(code, LLVMSRem, block.arguments[ROWS], *height);
    ssa done = ssa_sub(code, block.arguments[ROWS], left);
    block.arguments[ROWS] = done;
    pace_fetching(code, mma, fmax(likely - edge, 1), &shape, &block);
    call_microkernel(emitter, shape, block);
    block = skip(code, mma, block, A, done, block.arguments[A_ROW_STRIDE]);
    block = skip(code, mma, block, C, done, block.arguments[C_ROW_STRIDE]);
    block = skip_upcoming(code, mma, block, done, ssa_i64(code, 0));
    block.arguments[ROWS] = left;
    *height = edge;
    shape.ahead_lines = 0;
    shape.unrolling = choose_unrolling(emitter, mma, &block, shape, edge);
    call_microkernel(emitter, shape, block);
}

static void multiply_panels(struct emitter *emitter, const struct mma *mma, struct block block) {
    struct code *code = emitter->code;
    struct branch branch = {.condition =
                                ssa_less(code, ssa_i64(code, 0), block.arguments[COLUMNS])};
    branch_open(code, &branch);
    multiply_rows(emitter, mma, block, mma->tile.vectors, true);
    branch_close(code, &branch, NULL);
}

static ssa whole_vectors(struct code *code, ssa columns, int lanes) {
    return ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMAdd, columns, lanes - 1), -lanes);
}

// The last panel, if it is not whole. A microkernel of one vector can do any such panel.
static void multiply_edge(struct emitter *emitter, const struct mma *mma, struct block block) {
    struct code *code = emitter->code;
    int lanes = mma->tile.lanes;
    ssa columns = block.arguments[COLUMNS];
    block.arguments[PANEL_STRIDE] = ssa_i64(code, lanes);
    block.masked = mma->is_ragged;
    int width = lanes * mma->tile.vectors;
    int64_t all_columns = block.all_columns;
    int vectors = (int)((all_columns % width + lanes - 1) / lanes);
    block.all_columns = all_columns < 0 ? 0 : (int64_t)vectors * lanes;
    if (!mma->is_ragged)
        vectors %= mma->tile.vectors;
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

static void pass_upcoming(struct emitter *emitter, const struct upcoming *upcoming, ssa *start,
                          ssa *stride) {
    struct code *code = emitter->code;
    int bytes = upcoming->element_bytes;
    *start = bytes ? matrix_address(emitter, &upcoming->matrix, upcoming_type(code, bytes))
                   : LLVMGetPoison(code->pointer);
    *stride = bytes ? evaluate_dim(emitter, upcoming->matrix.row_stride) : LLVMGetPoison(code->i64);
}

static struct block whole_block(struct emitter *emitter, const struct mma *mma) {
    struct code *code = emitter->code;
    LLVMTypeRef type = sum_type(code, mma->tile.instruction);
    struct block block = {0};
    ssa *arguments = block.arguments;
    arguments[A] = matrix_address(emitter, &mma->a, type);
    arguments[B] = matrix_address(emitter, &mma->b.matrix, type);
    arguments[C] = matrix_address(emitter, &mma->c, type);
    arguments[ROWS] = evaluate_expr(emitter, mma->rows);
    arguments[COLUMNS] = evaluate_expr(emitter, mma->columns);
    arguments[DEPTH] = evaluate_expr(emitter, mma->depth);
    arguments[A_ROW_STRIDE] = evaluate_dim(emitter, mma->a.row_stride);
    arguments[A_COLUMN_STRIDE] = evaluate_dim(emitter, mma->a.column_stride);
    arguments[B_ROW_STRIDE] = evaluate_dim(emitter, mma->b.matrix.row_stride);
    arguments[PANEL_STRIDE] = evaluate_dim(emitter, mma->b.panel_stride);
    arguments[C_ROW_STRIDE] = evaluate_dim(emitter, mma->c.row_stride);
    arguments[AHEAD] = arguments[TABLE] = LLVMGetPoison(code->pointer);
    arguments[AHEAD_PANEL_STRIDE] = arguments[AHEAD_STEP] = LLVMGetPoison(code->i64);
    if (mma->b.table)
        arguments[TABLE] = evaluate_buffer(emitter, mma->b.table);
    if (mma->ahead.buffer) {
        arguments[AHEAD] = matrix_address(
            emitter, &(struct matrix){mma->ahead.buffer, mma->ahead.index}, code->i32);
        arguments[AHEAD_PANEL_STRIDE] = evaluate_dim(emitter, mma->ahead.panel_stride);
    }
    for (int i = 0; i < MAX_UPCOMING; i++)
        pass_upcoming(emitter, &mma->upcoming[i], &arguments[UPCOMING + i],
                      &arguments[UPCOMING_ROW_STRIDE + i]);
    arguments[ACCUMULATE] =
        ssa_resize(code, evaluate_expr(emitter, mma->accumulate), code->i64, false);
    if (facts_of(emitter, mma->depth)->bounds.low >= 1 || mma->b.format.kind != FORMAT_PLAIN)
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

// Tile registers take any shape, so they do the edges too. A sum then has the same bits wherever it
// lies in a block, which it would not if dot products did some.
static void multiply_by_amx(struct emitter *emitter, const struct mma *mma, struct block block) {
    struct code *code = emitter->code;
    struct tile_shape shape = shape_of(mma);
    shape.tile.rows = AMX_TILE_ROWS;
    pace_fetching(code, mma, 1, &shape, &block);
    if (!mma->is_ragged)
        block.arguments[COLUMNS] = whole_vectors(code, block.arguments[COLUMNS], mma->tile.lanes);
    function_call(code, amx_microkernel_for(code, shape), block.arguments);
}

void emit_mma(struct emitter *emitter, const struct mma *mma) {
    struct code *code = emitter->code;
    struct bounds bounds = facts_of(emitter, mma->columns)->bounds;
    int lanes = mma->tile.lanes, width = lanes * mma->tile.vectors;
    struct block block = whole_block(emitter, mma);
    if (mma->tile.instruction->matrix == MATRIX_AMX && mma->b.format.kind == FORMAT_PLAIN &&
        dim_equals(mma->a.column_stride, 1)) {
        multiply_by_amx(emitter, mma, block);
        return;
    }
    block.all_columns = whole_extent(block.arguments[COLUMNS], mma->all_columns);
    if (bounds.alignment % width == 0 || mma->b.format.kind != FORMAT_PLAIN) {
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
        block = skip(code, mma, block, AHEAD, panels, block.arguments[AHEAD_PANEL_STRIDE]);
        block = skip(code, mma, block, C, done, ssa_i64(code, 1));
        block = skip_upcoming(code, mma, block, ssa_i64(code, 0), done);
    }
    block.arguments[COLUMNS] = ssa_sub(code, columns, done);
    struct branch branch = {.condition = ssa_less(code, done, columns)};
    if (LLVMIsNull(branch.condition))
        return;
    branch_open(code, &branch);
    multiply_edge(emitter, mma, block);
    branch_close(code, &branch, NULL);
}
