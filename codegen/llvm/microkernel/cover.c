// Covers a block of a product with register tiles: their addresses, masks, prefetches and stores.
#include "codegen/llvm/memory.h"
#include "codegen/llvm/microkernel/tile.h"

#include <inttypes.h>

enum {
    L1 = 1,
    L2 = 2,
};

ssa advance(const struct microkernel *kernel, ssa pointer, ssa count) {
    return ssa_advance(kernel->code, kernel->element, pointer, count);
}

static ssa vector_at(const struct microkernel *kernel, ssa row, int vector) {
    return advance(kernel, row, ssa_i64(kernel->code, (int64_t)vector * kernel->shape.tile.lanes));
}

static bool is_masked(const struct microkernel *kernel, int vector) {
    return kernel->mask && vector == kernel->shape.tile.vectors - 1;
}

static struct place masked_place(const struct microkernel *kernel, ssa row, int vector) {
    return (struct place){row, DTYPE_F32,
                          ssa_i64(kernel->code, (int64_t)vector * kernel->shape.tile.lanes),
                          .stride = 1, .mask = kernel->mask};
}

ssa load_vector(const struct microkernel *kernel, ssa row, int vector) {
    struct code *code = kernel->code;
    if (is_masked(kernel, vector))
        return ssa_view(code, place_load(code, masked_place(kernel, row, vector)), kernel->vector);
    return ssa_load(code, kernel->vector, vector_at(kernel, row, vector));
}

static void store_vector(const struct microkernel *kernel, ssa value, ssa row, int vector) {
    struct code *code = kernel->code;
    LLVMTypeRef bits =
        LLVMVectorType(memory_type(code, DTYPE_F32), (unsigned)kernel->shape.tile.lanes);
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
    int first = (kernel->shape.tile.vectors - 1) * kernel->shape.tile.lanes;
    return ssa_less(code, ssa_sequence(code, code->i32, first, 1), left);
}

// Rows beyond the block repeat its last one, so they compute and store the same as that does.
static void row_pointers(const struct microkernel *kernel, ssa first_row, enum parameter matrix,
                         enum parameter stride, ssa *pointers) {
    struct code *code = kernel->code;
    ssa left = ssa_sub(code, kernel->parameters[ROWS], first_row);
    ssa step = kernel->parameters[stride];
    pointers[0] = advance(kernel, kernel->parameters[matrix], ssa_mul(code, first_row, step));
    for (int i = 1; i < kernel->shape.tile.rows; i++)
        pointers[i] = advance(
            kernel, pointers[i - 1],
            ssa_select(code, ssa_less(code, ssa_i64(code, i), left), step, ssa_i64(code, 0)));
}

void prefetch_row(const struct microkernel *kernel, ssa row) {
    int step = CACHE_LINE / kernel->code->target->vector_bytes;
    for (int j = 0; j < kernel->shape.tile.vectors; j += step)
        ssa_prefetch(kernel->code, vector_at(kernel, row, j), L1);
}

void fetch_ahead(struct microkernel *kernel) {
    struct code *code = kernel->code;
    ssa *ahead = cursor(kernel, CURSOR_AHEAD);
    for (int64_t i = 0; i < kernel->shape.ahead_lines; i++)
        ssa_prefetch(code, ssa_advance(code, code->i8, *ahead, ssa_i64(code, i * CACHE_LINE)), L2);
    if (kernel->shape.ahead_lines)
        *ahead = ssa_advance(code, code->i8, *ahead, kernel->parameters[AHEAD_STEP]);
}

ssa left_word(const struct microkernel *kernel, int row, ssa offset) {
    ssa word =
        ssa_load(kernel->code, kernel->element, advance(kernel, kernel->a_rows[row], offset));
    return ssa_splat(kernel->code, word, kernel->shape.tile.lanes);
}

static void multiply_tile(struct microkernel *kernel, const ssa *initial, const ssa *panels) {
    for (int i = 0; i < sum_count(kernel); i++)
        kernel->sums[i] = initial[i / kernel->shape.tile.vectors];
    *cursor(kernel, CURSOR_B) = panels[0];
    *cursor(kernel, CURSOR_A) = ssa_i64(kernel->code, 0);
    *cursor(kernel, CURSOR_AHEAD) = panels[1];
    if (kernel->shape.format.kind == FORMAT_PLAIN)
        multiply_plain(kernel);
    else if (kernel->shape.format.kind == FORMAT_SCALED)
        multiply_scaled(kernel);
    else
        multiply_decoded(kernel);
}

// All of C is loaded before any is stored, since rows may repeat.
static void accumulate_tile(struct microkernel *kernel, const ssa *c_rows) {
    struct code *code = kernel->code;
    int count = sum_count(kernel), vectors = kernel->shape.tile.vectors;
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
}

static void store_tile(struct microkernel *kernel, const ssa *c_rows) {
    int vectors = kernel->shape.tile.vectors;
    if (!kernel->shape.overwrites)
        accumulate_tile(kernel, c_rows);
    for (int i = 0; i < sum_count(kernel); i++)
        store_vector(kernel, kernel->sums[i], c_rows[i / vectors], i % vectors);
}

// Only what will be read: asking for lines that are just to be written slows a shallow product.
static void prefetch_tile(const struct microkernel *kernel, const ssa *c_rows) {
    struct code *code = kernel->code;
    struct branch branch = {.condition =
                                ssa_less(code, ssa_i64(code, 0), kernel->parameters[ACCUMULATE])};
    branch_open(code, &branch);
    for (int i = 0; i < kernel->shape.tile.rows; i++)
        prefetch_row(kernel, c_rows[i]);
    branch_close(code, &branch, NULL);
}

// Asks for the last byte of each line's worth: a line that the tile only begins in came with the
// tile before.
static void prefetch_block(const struct microkernel *kernel, int block, ssa row, ssa column) {
    struct code *code = kernel->code;
    struct tile_shape shape = kernel->shape;
    LLVMTypeRef type = upcoming_type(code, shape.upcoming_bytes[block]);
    ssa stride = kernel->parameters[UPCOMING_ROW_STRIDE + block];
    ssa start = ssa_advance(code, type, kernel->parameters[UPCOMING + block],
                            ssa_add(code, ssa_mul(code, row, stride), column));
    int bytes = shape.tile.vectors * kernel->shape.tile.lanes * shape.upcoming_bytes[block];
    for (int i = 0; i < shape.tile.rows; i++, start = ssa_advance(code, type, start, stride))
        for (int last = (bytes - 1) % CACHE_LINE; last < bytes; last += CACHE_LINE)
            ssa_prefetch(code, ssa_advance(code, code->i8, start, ssa_i64(code, last)), L2);
}

void prefetch_upcoming(const struct microkernel *kernel, ssa row, ssa column) {
    for (int i = 0; i < MAX_UPCOMING && kernel->shape.upcoming_bytes[i]; i++)
        prefetch_block(kernel, i, row, column);
}

// Where the tile of rows that starts at `row` begins to fetch.
static ssa share_ahead(const struct microkernel *kernel, ssa row) {
    struct code *code = kernel->code;
    const ssa *parameters = kernel->parameters;
    if (!kernel->shape.ahead_lines)
        return NULL;
    ssa tiles = ssa_immediate(code, LLVMUDiv, row, kernel->shape.tile.rows);
    ssa share = ssa_mul(code, parameters[DEPTH], parameters[AHEAD_STEP]);
    return ssa_advance(code, code->i8, parameters[AHEAD], ssa_mul(code, tiles, share));
}

static void cover_block(struct microkernel *kernel) {
    struct code *code = kernel->code;
    const ssa *parameters = kernel->parameters;
    struct register_tile tile = kernel->shape.tile;
    ssa zero = ssa_i64(code, 0);
    ssa initial[MAX_TILE_ROWS], c_starts[MAX_TILE_ROWS] = {0}, c_rows[MAX_TILE_ROWS] = {0};
    struct loop rows = {.begin = zero, .end = parameters[ROWS], .step = tile.rows};
    ssa row = loop_open(code, &rows);
    row_pointers(kernel, row, A, A_ROW_STRIDE, kernel->a_rows);
    row_pointers(kernel, row, C, C_ROW_STRIDE, c_starts);
    initial_sums(kernel, initial);

    ssa panels[] = {parameters[B], share_ahead(kernel, row)};
    struct loop columns = {.begin = zero,
                           .end = parameters[COLUMNS],
                           .step = tile_width(tile),
                           .at_least_once = true,
                           .carried = panels,
                           .carried_count = panels[1] ? 2 : 1};
    ssa column = loop_open(code, &columns);
    for (int i = 0; i < tile.rows; i++)
        c_rows[i] = advance(kernel, c_starts[i], column);
    kernel->mask = kernel->shape.masked ? edge_mask(kernel, column) : NULL;
    if (!kernel->shape.overwrites)
        prefetch_tile(kernel, c_rows);
    prefetch_upcoming(kernel, row, column);
    multiply_tile(kernel, initial, panels);
    store_tile(kernel, c_rows);
    panels[0] = advance(kernel, panels[0], parameters[PANEL_STRIDE]);
    if (panels[1])
        panels[1] = ssa_advance(code, code->i32, panels[1], parameters[AHEAD_PANEL_STRIDE]);
    loop_close(code, &columns);
    loop_close(code, &rows);
}

const char *microkernel_name(struct context *context, struct tile_shape shape) {
    struct text name = {0};
    append(context, &name, "%s_%dx%d_%s%s%s", shape.tile.instruction->name, shape.tile.rows,
           shape.tile.vectors, format_text(context, &shape.format), shape.masked ? "_masked" : "",
           shape.prefetches ? "_prefetching" : "");
    if (shape.has_rows)
        append(context, &name, "_rows");
    if (shape.overwrites)
        append(context, &name, "_overwriting");
    for (int i = 0; i < MAX_UPCOMING && shape.upcoming_bytes[i]; i++)
        append(context, &name, "_upcoming%d", shape.upcoming_bytes[i]);
    if (shape.ahead_lines)
        append(context, &name, "_ahead%d", shape.ahead_lines);
    struct unrolling unrolling = shape.unrolling;
    if (unrolling.is_on)
        append(context, &name, "_unrolled%s_a%" PRId64 "_b%" PRId64,
               unrolling.leaves_rest ? "_and_rest" : "", unrolling.a_stride, unrolling.b_stride);
    return name.bytes;
}

ssa microkernel_for(struct code *code, struct tile_shape shape) {
    const char *name = microkernel_name(code->context, shape);
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    bool is_scaled = shape.format.kind == FORMAT_SCALED;
    struct microkernel kernel = {code, shape};
    kernel.element = is_scaled ? code->f32 : sum_type(code, shape.tile.instruction);
    kernel.vector = LLVMVectorType(kernel.element, (unsigned)shape.tile.lanes);
    struct function outer =
        function_open(code, name, false, ROWS, PARAMETER_COUNT, kernel.parameters);
    function = code->function.value;
    if (shape.unrolling.is_on) {
        kernel.parameters[A_COLUMN_STRIDE] = ssa_i64(code, shape.unrolling.a_stride);
        kernel.parameters[B_ROW_STRIDE] = ssa_i64(code, shape.unrolling.b_stride);
    }
    if (shape.has_rows)
        kernel.parameters[A_COLUMN_STRIDE] = ssa_i64(code, 1);
    cover_block(&kernel);
    function_close(code, outer);
    return function;
}
