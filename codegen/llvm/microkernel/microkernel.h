// A microkernel is a function that covers a block of a product with register tiles of one shape. It
// takes its strides at run time, so that the products of a kernel share a few, unless it is
// unrolled.
#pragma once

#include "codegen/llvm/convert.h"
#include "codegen/tile.h"

enum {
    UNROLLED_STEPS = 4
};

// A loop that takes several steps of the depth in an iteration. That saves its counting only if the
// strides from one step to the next are constants, so they are compiled in.
struct unrolling {
    bool is_on;
    bool leaves_rest; // the depth may not be whole iterations
    int64_t a_stride, b_stride;
};

struct tile_shape {
    struct register_tile tile;
    struct format format;
    bool masked; // the last vector stops at the last column
    bool prefetches;
    int upcoming_bytes[MAX_UPCOMING];
    int ahead_lines; // to fetch for each step of the depth
    struct unrolling unrolling;
    bool has_rows;   // on Arm, A's columns have unit stride, so one load serves several steps
    bool overwrites; // it never accumulates
};

// Strides are in elements. There are some columns, and some depth.
enum parameter {
    A,
    B,
    C,
    UPCOMING, // one for each block, as with their strides
    AHEAD = UPCOMING + MAX_UPCOMING,
    TABLE,
    ROWS,
    COLUMNS,
    DEPTH,
    A_ROW_STRIDE,
    A_COLUMN_STRIDE,
    B_ROW_STRIDE,
    PANEL_STRIDE,
    C_ROW_STRIDE,
    UPCOMING_ROW_STRIDE,
    AHEAD_PANEL_STRIDE = UPCOMING_ROW_STRIDE + MAX_UPCOMING,
    AHEAD_STEP, // in bytes: a tile of rows fetches this for each step, after what those before it
                // do
    ACCUMULATE,
    PARAMETER_COUNT,
};

// Also that of the operands' words.
static inline LLVMTypeRef sum_type(struct code *code, const struct instruction *instruction) {
    return register_type(code, instruction->sum);
}

static inline LLVMTypeRef upcoming_type(struct code *code, int bytes) {
    return LLVMArrayType2(code->i8, (uint64_t)bytes);
}

// The module's function for that shape, which is built if it is new.
ssa microkernel_for(struct code *code, struct tile_shape shape);

// The same in AMX's tile registers, for any rows and columns of a plain B. A has unit stride.
ssa amx_microkernel_for(struct code *code, struct tile_shape shape);
