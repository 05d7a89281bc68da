// A block of a product in AMX's tile registers: 2 by 2 for sums, and two for each operand.
//
// The registers have one shape for as long as a function runs, and LLVM configures them at its
// start. So each axis is cut into a run of equal pieces and a shorter last one, and one function is
// called for each combination of those. A piece that is too small for two registers side by side
// has them overlap. Both then form and store the same sums, so nothing outside it is accessed.
#include "codegen/llvm/microkernel/tile.h"

enum {
    WORD = 4, // bytes
    L2 = 2,
};

enum axis {
    ROW_AXIS,
    COLUMN_AXIS,
    DEPTH_AXIS,
    AXIS_COUNT,
};

// `count` pieces of `size`, from `first` on. These follow a microkernel's parameters.
struct run {
    ssa first, count, size;
};

enum {
    RUN_PARAMETERS = 3,
    ALL_PARAMETERS = PARAMETER_COUNT + (AXIS_COUNT * RUN_PARAMETERS),
};

struct amx {
    struct microkernel kernel;
    struct run runs[AXIS_COUNT];
    ssa seconds[AXIS_COUNT]; // where in a piece its second register starts
    // The shapes, as instructions take them.
    ssa height, width_bytes, depth_words, depth_bytes;
};

// Even those with no effect stay where they are put: a tile is too dear to keep.
static ssa call(struct code *code, const char *name, ssa *arguments) {
    ssa function = ssa_intrinsic(code, name, NULL, 0);
    return LLVMBuildCall2(code_here(code), LLVMGlobalGetValueType(function), function, arguments,
                          LLVMCountParams(function), "");
}

static ssa in_bytes(struct code *code, ssa words) {
    return ssa_immediate(code, LLVMMul, words, WORD);
}

static ssa load_tile(const struct amx *amx, ssa rows, ssa bytes, ssa start, enum parameter stride) {
    struct code *code = amx->kernel.code;
    return call(code, "llvm.x86.tileloadd64.internal",
                (ssa[]){rows, bytes, start, in_bytes(code, amx->kernel.parameters[stride])});
}

static ssa rows_on(const struct amx *amx, ssa pointer, ssa rows, enum parameter stride) {
    const struct microkernel *kernel = &amx->kernel;
    return advance(kernel, pointer, ssa_mul(kernel->code, rows, kernel->parameters[stride]));
}

static ssa open_run(const struct amx *amx, enum axis axis, struct loop *loop) {
    struct code *code = amx->kernel.code;
    struct run run = amx->runs[axis];
    loop->begin = ssa_i64(code, 0);
    loop->end = run.count;
    loop->step = 1;
    loop->at_least_once = true;
    return ssa_add(code, run.first, ssa_mul(code, loop_open(code, loop), run.size));
}

// As in cover.c, each piece of the rows has a share of the panel's prefetch, and each step of the
// depth a part of that.
static void fetch_share(const struct amx *amx, ssa row, ssa panel, ssa step) {
    struct code *code = amx->kernel.code;
    const ssa *parameters = amx->kernel.parameters;
    ssa share = ssa_immediate(code, LLVMUDiv, ssa_immediate(code, LLVMAdd, row, AMX_TILE_ROWS - 1),
                              AMX_TILE_ROWS);
    ssa steps = ssa_add(code, ssa_mul(code, share, parameters[DEPTH]), step);
    ssa start = advance(&amx->kernel, parameters[AHEAD],
                        ssa_mul(code, panel, parameters[AHEAD_PANEL_STRIDE]));
    start = ssa_advance(code, code->i8, start, ssa_mul(code, steps, parameters[AHEAD_STEP]));
    struct loop lines = {.begin = ssa_i64(code, 0),
                         .end = ssa_mul(code, amx->runs[DEPTH_AXIS].size, parameters[AHEAD_STEP]),
                         .step = CACHE_LINE,
                         .at_least_once = true};
    ssa line = loop_open(code, &lines);
    ssa_prefetch(code, ssa_advance(code, code->i8, start, line), L2);
    loop_close(code, &lines);
}

static void add_products(const struct amx *amx, ssa *sums, ssa row, ssa column) {
    const struct microkernel *kernel = &amx->kernel;
    struct code *code = kernel->code;
    int width = tile_width(kernel->shape.tile);
    ssa panel = ssa_immediate(code, LLVMUDiv, column, width);
    ssa a = rows_on(amx, kernel->parameters[A], row, A_ROW_STRIDE);
    ssa b = advance(kernel, rows_on(amx, kernel->parameters[B], panel, PANEL_STRIDE),
                    ssa_immediate(code, LLVMURem, column, width));
    struct loop depth = {.carried = sums, .carried_count = 4};
    ssa step = open_run(amx, DEPTH_AXIS, &depth), left[2], right[2];
    a = advance(kernel, a, step);
    b = rows_on(amx, b, step, B_ROW_STRIDE);
    // Each has a register of its own, since tile registers are not renamed.
    for (int i = 0; i < 2; i++) {
        left[i] = load_tile(amx, amx->height, amx->depth_bytes, a, A_ROW_STRIDE);
        right[i] = load_tile(amx, amx->depth_words, amx->width_bytes, b, B_ROW_STRIDE);
        a = rows_on(amx, a, amx->seconds[ROW_AXIS], A_ROW_STRIDE);
        b = advance(kernel, b, amx->seconds[COLUMN_AXIS]);
    }
    for (int i = 0; i < 4; i++)
        sums[i] = call(code, kernel->shape.tile.instruction->matrix_intrinsic,
                       (ssa[]){amx->height, amx->width_bytes, amx->depth_bytes, sums[i],
                               left[i / 2], right[i % 2]});
    if (kernel->shape.ahead_lines)
        fetch_share(amx, row, panel, step);
    loop_close(code, &depth);
}

// All of C is loaded before any is stored, since registers may overlap.
static void multiply_piece(const struct amx *amx, ssa row, ssa column) {
    const struct microkernel *kernel = &amx->kernel;
    struct code *code = kernel->code;
    ssa c[4], sums[4];
    c[0] = advance(kernel, rows_on(amx, kernel->parameters[C], row, C_ROW_STRIDE), column);
    c[2] = rows_on(amx, c[0], amx->seconds[ROW_AXIS], C_ROW_STRIDE);
    for (int i = 1; i < 4; i += 2)
        c[i] = advance(kernel, c[i - 1], amx->seconds[COLUMN_AXIS]);
    for (int i = 0; i < 4; i++)
        sums[i] = call(code, "llvm.x86.tilezero.internal", (ssa[]){amx->height, amx->width_bytes});
    struct loop once = {.begin = ssa_i64(code, 0),
                        .end = kernel->parameters[ACCUMULATE],
                        .step = 1,
                        .at_most_once = true,
                        .carried = sums,
                        .carried_count = 4};
    loop_open(code, &once);
    for (int i = 0; i < 4; i++)
        sums[i] = load_tile(amx, amx->height, amx->width_bytes, c[i], C_ROW_STRIDE);
    loop_close(code, &once);
    prefetch_upcoming(kernel, row, column);
    add_products(amx, sums, row, column);
    ssa stride = in_bytes(code, kernel->parameters[C_ROW_STRIDE]);
    for (int i = 0; i < 4; i++)
        call(code, "llvm.x86.tilestored64.internal",
             (ssa[]){amx->height, amx->width_bytes, c[i], stride, sums[i]});
}

// These must all be computed before the first instruction on tiles.
static void choose_shapes(struct amx *amx) {
    struct code *code = amx->kernel.code;
    ssa rows = amx->runs[ROW_AXIS].size, columns = amx->runs[COLUMN_AXIS].size;
    ssa height = ssa_immediate(code, LLVMLShr, ssa_immediate(code, LLVMAdd, rows, 1), 1);
    ssa width = ssa_min(code, columns, ssa_i64(code, AMX_SIDE));
    amx->seconds[ROW_AXIS] = ssa_sub(code, rows, height);
    amx->seconds[COLUMN_AXIS] = ssa_sub(code, columns, width);
    amx->height = ssa_resize(code, height, code->i16, false);
    amx->width_bytes = in_bytes(code, ssa_resize(code, width, code->i16, false));
    amx->depth_words = ssa_resize(code, amx->runs[DEPTH_AXIS].size, code->i16, false);
    amx->depth_bytes = in_bytes(code, amx->depth_words);
}

static ssa build_runs_function(struct code *code, struct tile_shape shape, const char *name) {
    struct amx amx = {{code, shape, .element = code->i32}};
    ssa parameters[ALL_PARAMETERS], *next = parameters;
    struct function outer = function_open(code, formatted(code->context, "%s_runs", name), false,
                                          ROWS, ALL_PARAMETERS, parameters);
    ssa function = code->function.value;
    for (int i = 0; i < PARAMETER_COUNT; i++)
        amx.kernel.parameters[i] = *next++;
    for (int axis = 0; axis < AXIS_COUNT; axis++, next += RUN_PARAMETERS)
        amx.runs[axis] = (struct run){next[0], next[1], next[2]};
    choose_shapes(&amx);
    struct loop rows = {0}, columns = {0};
    ssa row = open_run(&amx, ROW_AXIS, &rows);
    multiply_piece(&amx, row, open_run(&amx, COLUMN_AXIS, &columns));
    loop_close(code, &columns);
    loop_close(code, &rows);
    function_close(code, outer);
    return function;
}

// Opens a loop through the runs of an axis that are not empty, and sets their parameters.
static void open_runs(struct code *code, struct loop *loop, ssa extent, ssa size, ssa *run) {
    ssa zero = ssa_i64(code, 0), one = ssa_i64(code, 1);
    ssa count = ssa_binary(code, LLVMUDiv, extent, size), whole = ssa_mul(code, count, size);
    ssa rest = ssa_sub(code, extent, whole);
    *loop = (struct loop){.begin = ssa_sub(code, one, ssa_min(code, count, one)),
                          .end = ssa_add(code, one, ssa_min(code, rest, one)),
                          .step = 1};
    ssa is_rest = ssa_less(code, zero, loop_open(code, loop));
    run[0] = ssa_select(code, is_rest, whole, zero);
    run[1] = ssa_select(code, is_rest, one, count);
    run[2] = ssa_select(code, is_rest, rest, size);
}

// Rows are shared out evenly, so that most blocks need only one run of them.
static ssa piece_rows(struct code *code, ssa rows) {
    ssa last = ssa_max(code, ssa_immediate(code, LLVMSub, rows, 1), ssa_i64(code, 0));
    ssa pieces =
        ssa_immediate(code, LLVMAdd, ssa_immediate(code, LLVMUDiv, last, AMX_TILE_ROWS), 1);
    return ssa_immediate(code, LLVMAdd, ssa_binary(code, LLVMUDiv, last, pieces), 1);
}

ssa amx_microkernel_for(struct code *code, struct tile_shape shape) {
    const char *name = microkernel_name(code->context, shape);
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    ssa runs = build_runs_function(code, shape, name), arguments[ALL_PARAMETERS];
    struct function outer = function_open(code, name, false, ROWS, PARAMETER_COUNT, arguments);
    function = code->function.value;
    // No piece lies in two panels.
    const ssa sizes[] = {piece_rows(code, arguments[ROWS]),
                         ssa_i64(code, shape.tile.vectors % 2 ? AMX_SIDE : 2 * AMX_SIDE),
                         ssa_i64(code, AMX_SIDE)};
    struct loop loops[AXIS_COUNT];
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        open_runs(code, &loops[axis], arguments[ROWS + axis], sizes[axis],
                  &arguments[PARAMETER_COUNT + (axis * RUN_PARAMETERS)]);
    // The rest of the depth adds to what the run before it stored.
    arguments[ACCUMULATE] = ssa_binary(code, LLVMOr, arguments[ACCUMULATE],
                                       arguments[PARAMETER_COUNT + (DEPTH_AXIS * RUN_PARAMETERS)]);
    function_call(code, runs, arguments);
    for (int axis = AXIS_COUNT - 1; axis >= 0; axis--)
        loop_close(code, &loops[axis]);
    function_close(code, outer);
    return function;
}
