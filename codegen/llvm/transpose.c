// Transposes, by one function for each size of element and of vector.
//
// A block is a vector's worth of rows by a segment's worth of columns. Loading moves each segment
// to its place in a vector, which leaves only the cheap shuffles within segments.
#include "codegen/llvm/emitter.h"

enum {
    SEGMENT_BYTES = 16
};

enum parameter {
    FROM,
    TO,
    ROWS,
    COLUMNS,
    FROM_STRIDE,
    TO_STRIDE,
    PARAMETER_COUNT,
};

struct transposer {
    struct code *code;
    ssa parameters[PARAMETER_COUNT];
    LLVMTypeRef element;
    int lanes, segment; // the elements in a vector and in a segment
};

static ssa stride_of(const struct transposer *transposer, enum parameter matrix) {
    return transposer->parameters[matrix == FROM ? FROM_STRIDE : TO_STRIDE];
}

static ssa advance(const struct transposer *transposer, ssa pointer, ssa count) {
    return ssa_advance(transposer->code, transposer->element, pointer, count);
}

static ssa address(const struct transposer *transposer, enum parameter matrix, ssa row,
                   ssa column) {
    ssa start = ssa_mul(transposer->code, row, stride_of(transposer, matrix));
    return advance(transposer, advance(transposer, transposer->parameters[matrix], start), column);
}

// Segment j of vector i is from row j * segment + i.
static void load_block(const struct transposer *transposer, ssa pointer, ssa *vectors) {
    struct code *code = transposer->code;
    int segment = transposer->segment;
    for (int i = 0; i < transposer->lanes; i++) {
        vectors[i] =
            ssa_load(code, LLVMVectorType(transposer->element, (unsigned)segment), pointer);
        pointer = advance(transposer, pointer, stride_of(transposer, FROM));
    }
    for (int length = 2 * segment; length <= transposer->lanes; length *= 2)
        for (int first = 0; first < transposer->lanes; first += length)
            for (int i = first; i < first + segment; i++)
                vectors[i] = ssa_slice(code, vectors[i], vectors[i + (length / 2)], 0, 1, length);
}

static void move_block(const struct transposer *transposer, ssa row, ssa column) {
    int segment = transposer->segment;
    ssa vectors[MAX_LANES] = {0}, shuffled[MAX_LANES];
    load_block(transposer, address(transposer, FROM, row, column), vectors);
    for (int done = 1; done < segment; done *= 2) {
        for (int i = 0; i < segment; i++)
            shuffled[i] = ssa_interleave(transposer->code, vectors[i / 2],
                                         vectors[(segment + i) / 2], segment, i % 2);
        for (int i = 0; i < segment; i++)
            vectors[i] = shuffled[i];
    }
    ssa pointer = address(transposer, TO, column, row);
    for (int i = 0; i < segment; i++) {
        ssa_store(transposer->code, vectors[i], pointer);
        pointer = advance(transposer, pointer, stride_of(transposer, TO));
    }
}

static void move_element(const struct transposer *transposer, ssa row, ssa column) {
    struct code *code = transposer->code;
    ssa value = ssa_load(code, transposer->element, address(transposer, FROM, row, column));
    ssa_store(code, value, address(transposer, TO, column, row));
}

// The last block of each axis steps back to fit, and so repeats some work.
static void move_all(const struct transposer *transposer, bool in_blocks) {
    struct code *code = transposer->code;
    int sides[] = {in_blocks ? transposer->lanes : 1, in_blocks ? transposer->segment : 1};
    struct loop loops[2];
    ssa starts[2];
    for (int axis = 0; axis < 2; axis++) {
        ssa extent = transposer->parameters[ROWS + axis];
        loops[axis] = (struct loop){.begin = ssa_i64(code, 0),
                                    .end = extent,
                                    .step = sides[axis],
                                    .at_least_once = in_blocks};
        starts[axis] = loop_open(code, &loops[axis]);
        if (in_blocks)
            starts[axis] =
                ssa_min(code, starts[axis], ssa_immediate(code, LLVMSub, extent, sides[axis]));
    }
    (in_blocks ? move_block : move_element)(transposer, starts[0], starts[1]);
    loop_close(code, &loops[1]);
    loop_close(code, &loops[0]);
}

static ssa transposer_for(struct code *code, LLVMTypeRef element, int bytes, int lanes) {
    const char *name = formatted(code->context, "transpose%dx%d", bytes, lanes);
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    struct transposer transposer = {
        .code = code, .element = element, .lanes = lanes, .segment = SEGMENT_BYTES / bytes};
    struct function outer =
        function_open(code, name, false, ROWS, PARAMETER_COUNT, transposer.parameters);
    function = code->function.value;

    ssa is_tall = ssa_less(code, ssa_i64(code, transposer.lanes - 1), transposer.parameters[ROWS]);
    ssa is_wide =
        ssa_less(code, ssa_i64(code, transposer.segment - 1), transposer.parameters[COLUMNS]);
    struct branch branch = {.condition = ssa_both(code, is_tall, is_wide)};
    branch_open(code, &branch);
    move_all(&transposer, true);
    branch_else(code, &branch, NULL);
    move_all(&transposer, false);
    branch_close(code, &branch, NULL);
    function_close(code, outer);
    return function;
}

void emit_transpose(struct emitter *emitter, const struct transpose *transpose) {
    struct code *code = emitter->code;
    LLVMTypeRef element = transpose->element_bytes == 8 ? code->f64 : code->f32;
    ssa arguments[PARAMETER_COUNT];
    arguments[FROM] = matrix_address(emitter, &transpose->from, element);
    arguments[TO] = matrix_address(emitter, &transpose->to, element);
    arguments[ROWS] = evaluate_expr(emitter, transpose->rows);
    arguments[COLUMNS] = evaluate_expr(emitter, transpose->columns);
    arguments[FROM_STRIDE] = evaluate_dim(emitter, transpose->from.row_stride);
    arguments[TO_STRIDE] = evaluate_dim(emitter, transpose->to.row_stride);
    // Fewer rows than a vector holds are moved with narrower ones.
    int bytes = transpose->element_bytes, lanes = code->target->vector_bytes / bytes;
    while (lanes * bytes > SEGMENT_BYTES && facts_of(emitter, transpose->rows)->bounds.high < lanes)
        lanes /= 2;
    function_call(code, transposer_for(code, element, bytes, lanes), arguments);
}
