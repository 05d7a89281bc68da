// Transposes, by one function for each element size.
#include "codegen/llvm/emitter.h"

enum {
    SEGMENT_BYTES = 16
}; // shuffles within one are the cheap kind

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
    int side;    // of a square block: the elements in a vector
    int segment; // in elements
};

static ssa address(const struct transposer *transposer, enum parameter matrix, ssa row,
                   ssa column) {
    struct code *code = transposer->code;
    ssa stride = transposer->parameters[matrix == FROM ? FROM_STRIDE : TO_STRIDE];
    ssa start = ssa_advance(code, transposer->element, transposer->parameters[matrix],
                            ssa_mul(code, row, stride));
    return ssa_advance(code, transposer->element, start, column);
}

// Interleaves the low or high halves of each `group` of lanes, `unit` lanes at a time.
static ssa interleave(const struct transposer *transposer, ssa a, ssa b, int unit, int group,
                      int half) {
    int64_t lanes[MAX_LANES];
    for (int i = 0; i < transposer->side; i++) {
        int position = i % group / unit;
        lanes[i] = (i - (i % group)) + (half * group / 2) + (position / 2 * unit) + (i % unit) +
                   (position % 2 * transposer->side);
    }
    return ssa_shuffle(transposer->code, a, b, lanes, transposer->side);
}

// Takes the even or odd segments of `a`, and then of `b`.
static ssa deal(const struct transposer *transposer, ssa a, ssa b, int parity) {
    int64_t lanes[MAX_LANES];
    int segment = transposer->segment;
    for (int i = 0; i < transposer->side; i++)
        lanes[i] = (((i / segment * 2) + parity) * segment) + (i % segment);
    return ssa_shuffle(transposer->code, a, b, lanes, transposer->side);
}

// Transposes the small squares within segments, and then the square of segments.
static void transpose_vectors(const struct transposer *transposer, ssa *rows) {
    int segment = transposer->segment;
    for (int distance = 1; distance < transposer->side; distance *= 2) {
        for (int i = 0; i < transposer->side; i++) {
            if (i & distance)
                continue;
            ssa a = rows[i], b = rows[i + distance];
            for (int half = 0; half < 2; half++)
                rows[i + (half * distance)] =
                    distance < segment ? interleave(transposer, a, b, distance, segment, half)
                                       : deal(transposer, a, b, half);
        }
    }
}

// Interleaving leaves the middle two of four rows exchanged.
static int result_row(const struct transposer *transposer, int i) {
    bool is_exchanged = transposer->segment == 4 && (i % 4 == 1 || i % 4 == 2);
    return is_exchanged ? i ^ 3 : i;
}

static void move_block(const struct transposer *transposer, ssa row, ssa column) {
    struct code *code = transposer->code;
    LLVMTypeRef vector = LLVMVectorType(transposer->element, (unsigned)transposer->side);
    ssa rows[MAX_LANES];
    ssa pointer = address(transposer, FROM, row, column);
    for (int i = 0; i < transposer->side; i++) {
        rows[i] = ssa_load(code, vector, pointer);
        pointer =
            ssa_advance(code, transposer->element, pointer, transposer->parameters[FROM_STRIDE]);
    }
    transpose_vectors(transposer, rows);
    pointer = address(transposer, TO, column, row);
    for (int i = 0; i < transposer->side; i++) {
        ssa_store(code, rows[result_row(transposer, i)], pointer);
        pointer =
            ssa_advance(code, transposer->element, pointer, transposer->parameters[TO_STRIDE]);
    }
}

static void move_element(const struct transposer *transposer, ssa row, ssa column) {
    struct code *code = transposer->code;
    ssa value = ssa_load(code, transposer->element, address(transposer, FROM, row, column));
    ssa_store(code, value, address(transposer, TO, column, row));
}

// The last block of each axis steps back to fit, and so repeats some work.
static void move_all(const struct transposer *transposer, int side) {
    struct code *code = transposer->code;
    struct loop loops[2];
    ssa starts[2];
    for (int axis = 0; axis < 2; axis++) {
        ssa extent = transposer->parameters[ROWS + axis];
        loops[axis] = (struct loop){
            .begin = ssa_i64(code, 0), .end = extent, .step = side, .at_least_once = side > 1};
        starts[axis] = loop_open(code, &loops[axis]);
        if (side > 1)
            starts[axis] = ssa_min(code, starts[axis], ssa_immediate(code, LLVMSub, extent, side));
    }
    (side > 1 ? move_block : move_element)(transposer, starts[0], starts[1]);
    loop_close(code, &loops[1]);
    loop_close(code, &loops[0]);
}

static ssa transposer_for(struct code *code, LLVMTypeRef element, int bytes) {
    const char *name = formatted(code->context, "transpose%d", bytes);
    ssa function = LLVMGetNamedFunction(code->module, name);
    if (function)
        return function;

    LLVMTypeRef types[PARAMETER_COUNT];
    for (int i = 0; i < PARAMETER_COUNT; i++)
        types[i] = i <= TO ? code->pointer : code->i64;
    struct function outer = function_open(code, name, types, PARAMETER_COUNT, false);
    struct transposer transposer = {.code = code,
                                    .element = element,
                                    .side = code->target->vector_bytes / bytes,
                                    .segment = SEGMENT_BYTES / bytes};
    function = code->function.value;
    LLVMGetParams(function, transposer.parameters);

    ssa shortest = ssa_min(code, transposer.parameters[ROWS], transposer.parameters[COLUMNS]);
    struct branch branch = {.condition = ssa_less(code, shortest, ssa_i64(code, transposer.side))};
    branch_open(code, &branch);
    move_all(&transposer, 1);
    branch_else(code, &branch, NULL);
    move_all(&transposer, transposer.side);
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
    arguments[ROWS] = evaluate(emitter, transpose->rows);
    arguments[COLUMNS] = evaluate(emitter, transpose->columns);
    arguments[FROM_STRIDE] = evaluate_dim(emitter, transpose->from.row_stride);
    arguments[TO_STRIDE] = evaluate_dim(emitter, transpose->to.row_stride);
    function_call(code, transposer_for(code, element, transpose->element_bytes), arguments);
}
