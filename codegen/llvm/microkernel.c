#include "codegen/llvm/microkernel.h"

#include "codegen/llvm/memory.h"

#include <inttypes.h>

enum {
    PREFETCH_COLUMNS = 64, // how far ahead in a row of B
    L1 = 1,
    L2 = 2,
};

static const int64_t BYTE_SIGNS = 0x80808080;

struct microkernel {
    struct code *code;
    struct tile_shape shape;
    ssa parameters[PARAMETER_COUNT];
    LLVMTypeRef element, vector;
    int lanes;
    ssa mask; // of the current tile's last vector, or NULL
    ssa sums[((MAX_TILE_ROWS + 1) * MAX_TILE_VECTORS) + 2]; // and then the positions in B and A
};

static const struct dot_product {
    enum architecture architecture;
    enum target_trait trait;
    int vector_bytes;
    const char *intrinsic; // of the sum if it takes three operands, then A's words, then B's
} dot_products[] = {
    {ARCHITECTURE_X86_64, TARGET_BF16_DOT, 64, "llvm.x86.avx512bf16.dpbf16ps.512"},
    {ARCHITECTURE_X86_64, TARGET_INT8_DOT, 64, "llvm.x86.avx512.vpdpbusd.512"},
    {ARCHITECTURE_X86_64, TARGET_INT8_DOT, 32, "llvm.x86.avx512.vpdpbusd.256"},
    {ARCHITECTURE_X86_64, TARGET_S16_DOT, 64, "llvm.x86.avx512.pmaddw.d.512"},
    {ARCHITECTURE_X86_64, TARGET_S16_DOT, 32, "llvm.x86.avx2.pmadd.wd"},
    {ARCHITECTURE_X86_64, TARGET_S16_DOT, 16, "llvm.x86.sse2.pmadd.wd"},
};

static ssa dot_intrinsic(struct code *code, enum target_trait trait) {
    const struct target *target = code->target;
    for (int i = 0; target_has(target, trait) && i < COUNT_OF(dot_products); i++) {
        const struct dot_product *dot = &dot_products[i];
        if (dot->architecture == target->architecture && dot->trait == trait &&
            dot->vector_bytes == target->vector_bytes)
            return ssa_intrinsic(code, dot->intrinsic, NULL, 0);
    }
    abandon(code->context, FAILURE_INTERNAL, "%s has no such dot product", target->name);
}

static ssa multiply_add(struct code *code, enum mma_kind kind, ssa a, ssa b, ssa sum) {
    if (!mma_needs(kind))
        return ssa_fma(code, a, b, sum);
    ssa dot = dot_intrinsic(code, mma_needs(kind));
    if (LLVMCountParams(dot) == 2)
        return ssa_add(code, sum, ssa_call(code, dot, (ssa[]){a, b}));
    return ssa_call(code, dot, (ssa[]){sum, a, b});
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

static void prefetch_row(const struct microkernel *kernel, ssa row) {
    int step = CACHE_LINE / kernel->code->target->vector_bytes;
    for (int j = 0; j < kernel->shape.vectors; j += step)
        ssa_prefetch(kernel->code, vector_at(kernel, row, j), L1);
}

// A's word for one row of sums. The offset row is as if A had one more, of zeros.
static ssa left_word(const struct microkernel *kernel, const ssa *a_rows, int row, ssa column) {
    struct code *code = kernel->code;
    ssa a = row < kernel->shape.rows
                ? ssa_load(code, kernel->element, advance(kernel, a_rows[row], column))
                : LLVMConstNull(kernel->element);
    a = ssa_splat(code, a, kernel->lanes);
    return offset_rows(kernel->shape.kind) ? ssa_immediate(code, LLVMXor, a, BYTE_SIGNS) : a;
}

static int sum_rows(const struct microkernel *kernel) {
    return kernel->shape.rows + offset_rows(kernel->shape.kind);
}

static int sum_count(const struct microkernel *kernel) {
    return sum_rows(kernel) * kernel->shape.vectors;
}

static void take_step(struct microkernel *kernel, const ssa *a_rows) {
    struct code *code = kernel->code;
    int vectors = kernel->shape.vectors;
    ssa *b_row = &kernel->sums[sum_count(kernel)], *a_column = b_row + 1;
    ssa b[MAX_TILE_VECTORS];
    for (int j = 0; j < vectors; j++)
        b[j] = load_vector(kernel, *b_row, j);
    if (kernel->shape.prefetches)
        prefetch_row(kernel, advance(kernel, *b_row, ssa_i64(code, PREFETCH_COLUMNS)));
    for (int i = 0; i < sum_rows(kernel); i++) {
        ssa a = left_word(kernel, a_rows, i, *a_column);
        for (int j = 0; j < vectors; j++) {
            ssa *sum = &kernel->sums[(i * vectors) + j];
            *sum = multiply_add(code, kernel->shape.kind, a, b[j], *sum);
        }
    }
    *b_row = advance(kernel, *b_row, kernel->parameters[B_ROW_STRIDE]);
    *a_column = ssa_add(code, *a_column, kernel->parameters[A_COLUMN_STRIDE]);
}

// Goes on through `depth`, which is whole turns of `steps`.
static void take_turns(struct microkernel *kernel, const ssa *a_rows, ssa depth, int steps,
                       bool at_least_once) {
    struct code *code = kernel->code;
    struct loop loop = {.begin = ssa_negate(code, depth),
                        .end = ssa_i64(code, 0),
                        .step = steps,
                        .at_least_once = at_least_once,
                        .carried = kernel->sums,
                        .carried_count = sum_count(kernel) + 2};
    loop_open(code, &loop);
    for (int i = 0; i < steps; i++)
        take_step(kernel, a_rows);
    loop_close(code, &loop);
}

static void multiply_tile(struct microkernel *kernel, const ssa *a_rows, ssa panel) {
    struct code *code = kernel->code;
    int vectors = kernel->shape.vectors, count = sum_count(kernel);
    for (int i = 0; i < count; i++)
        kernel->sums[i] = LLVMConstNull(kernel->vector);
    kernel->sums[count] = panel;
    kernel->sums[count + 1] = ssa_i64(code, 0);

    struct unrolling unrolling = kernel->shape.unrolling;
    ssa depth = kernel->parameters[DEPTH];
    if (unrolling.is_on && unrolling.leaves_rest) {
        ssa whole = ssa_immediate(code, LLVMAnd, depth, -UNROLLED_STEPS);
        take_turns(kernel, a_rows, whole, UNROLLED_STEPS, false);
        take_turns(kernel, a_rows, ssa_sub(code, depth, whole), 1, false);
    } else {
        take_turns(kernel, a_rows, depth, unrolling.is_on ? UNROLLED_STEPS : 1, true);
    }

    const ssa *offsets = &kernel->sums[count - vectors];
    for (int i = 0; offset_rows(kernel->shape.kind) && i < count - vectors; i++)
        kernel->sums[i] = ssa_sub(code, kernel->sums[i], offsets[i % vectors]);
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
        prefetch_row(kernel, c_rows[i]);
    branch_close(code, &branch, NULL);
}

// Asks for the last byte of each line's worth: a line that the tile only begins in came with the
// tile before.
static void prefetch_upcoming(const struct microkernel *kernel, ssa row, ssa column) {
    struct code *code = kernel->code;
    struct tile_shape shape = kernel->shape;
    LLVMTypeRef type = upcoming_type(code, shape.upcoming_bytes);
    ssa stride = kernel->parameters[UPCOMING_ROW_STRIDE];
    ssa start = ssa_advance(code, type, kernel->parameters[UPCOMING],
                            ssa_add(code, ssa_mul(code, row, stride), column));
    int bytes = shape.vectors * kernel->lanes * shape.upcoming_bytes;
    for (int i = 0; i < shape.rows; i++, start = ssa_advance(code, type, start, stride))
        for (int last = (bytes - 1) % CACHE_LINE; last < bytes; last += CACHE_LINE)
            ssa_prefetch(code, ssa_advance(code, code->i8, start, ssa_i64(code, last)), L2);
}

static void cover_block(struct microkernel *kernel) {
    struct code *code = kernel->code;
    const ssa *parameters = kernel->parameters;
    ssa zero = ssa_i64(code, 0);
    ssa a_rows[MAX_TILE_ROWS] = {0}, c_starts[MAX_TILE_ROWS], c_rows[MAX_TILE_ROWS] = {0};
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
    if (kernel->shape.upcoming_bytes)
        prefetch_upcoming(kernel, row, column);
    multiply_tile(kernel, a_rows, panel);
    store_tile(kernel, c_rows);
    panel = advance(kernel, panel, parameters[PANEL_STRIDE]);
    loop_close(code, &columns);
    loop_close(code, &rows);
}

static const char *name_of(struct code *code, struct tile_shape shape) {
    const char *name =
        formatted(code->context, "mma%d_%dx%d%s%s", shape.kind, shape.rows, shape.vectors,
                  shape.masked ? "_masked" : "", shape.prefetches ? "_prefetching" : "");
    if (shape.upcoming_bytes)
        name = formatted(code->context, "%s_upcoming%d", name, shape.upcoming_bytes);
    struct unrolling unrolling = shape.unrolling;
    if (unrolling.is_on)
        name = formatted(code->context, "%s_unrolled%s_a%" PRId64 "_b%" PRId64, name,
                         unrolling.leaves_rest ? "_and_rest" : "", unrolling.a_stride,
                         unrolling.b_stride);
    return name;
}

ssa microkernel_for(struct code *code, struct tile_shape shape) {
    const char *name = name_of(code, shape);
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
    if (shape.unrolling.is_on) {
        kernel.parameters[A_COLUMN_STRIDE] = ssa_i64(code, shape.unrolling.a_stride);
        kernel.parameters[B_ROW_STRIDE] = ssa_i64(code, shape.unrolling.b_stride);
    }
    cover_block(&kernel);
    function_close(code, outer);
    return function;
}
