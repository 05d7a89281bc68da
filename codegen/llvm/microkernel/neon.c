// Arm's ways to take several steps of the depth at once: matrix instructions, and dot products that
// pick their word of A from a lane of a vector.
//
// A 2x2 instruction takes two words of each of two rows, and of two columns. Zipping two rows of B
// gives those of a vector's first two columns, and of its last two. Their sums for rows i and i + 1
// are kept where the vector's sums of row i, and of row i + 1, otherwise are.
#include "codegen/llvm/microkernel/tile.h"

enum {
    LANES = 4
};

// `count` words of a row of A, from `step` steps after the cursor.
static ssa left_words(struct microkernel *kernel, int row, int step, int count) {
    struct code *code = kernel->code;
    ssa offset = ssa_immediate(code, LLVMAdd, *cursor(kernel, CURSOR_A), step);
    return ssa_load(code, LLVMVectorType(kernel->element, (unsigned)count),
                    advance(kernel, kernel->a_rows[row], offset));
}

ssa left_word_by_lane(struct microkernel *kernel, int row, int step, ssa *words) {
    if (step % LANES == 0)
        *words = ssa_view(kernel->code, left_words(kernel, row, step, LANES),
                          LLVMVectorType(kernel->code->i32, LANES));
    return ssa_slice(kernel->code, *words, NULL, step % LANES, 0, LANES);
}

// Turns the sums from rows into matrices of 2 by 2, or back.
static void swap_layout(struct microkernel *kernel, bool to_rows) {
    static const int64_t halves[2][LANES] = {{0, 1, 4, 5}, {2, 3, 6, 7}},
                         zipped[2][LANES] = {{0, 4, 1, 5}, {2, 6, 3, 7}},
                         unzipped[2][LANES] = {{0, 2, 4, 6}, {1, 3, 5, 7}};
    struct register_tile tile = kernel->shape.tile;
    // With the operands swapped, each matrix is transposed.
    const int64_t(*lanes)[LANES] = to_rows ? unzipped : zipped;
    if (!tile.instruction->takes_right_first)
        lanes = halves;
    for (int i = 0; i + 1 < tile.rows; i += 2) {
        for (int j = 0; j < tile.vectors; j++) {
            ssa *upper = &kernel->sums[(i * tile.vectors) + j], *lower = upper + tile.vectors;
            ssa first = ssa_shuffle(kernel->code, *upper, *lower, lanes[0], LANES);
            *lower = ssa_shuffle(kernel->code, *upper, *lower, lanes[1], LANES);
            *upper = first;
        }
    }
}

// An odd last row takes dot products, which give the same bits.
static void add_odd_row(struct microkernel *kernel, ssa b[2][MAX_TILE_VECTORS]) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    ssa words = left_words(kernel, tile.rows - 1, 0, 2);
    for (int k = 0; k < 2; k++) {
        ssa a = ssa_slice(code, words, NULL, k, 0, LANES);
        for (int j = 0, at = (tile.rows - 1) * tile.vectors; j < tile.vectors; j++, at++)
            kernel->sums[at] = multiply_add(code, tile.instruction, a, b[k][j], kernel->sums[at]);
    }
}

static void take_steps_by_2x2(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    bool swaps = tile.instruction->takes_right_first;
    ssa function = instruction_function(code, tile.instruction, tile.instruction->matrix_intrinsic);
    ssa a[MAX_TILE_ROWS], b[2][MAX_TILE_VECTORS];
    for (int k = 0; k < 2; k++) {
        read_row(kernel, b[k]);
        next_row(kernel);
    }
    for (int i = 0; i + 1 < tile.rows; i += 2)
        a[i] = ssa_slice(code, left_words(kernel, i, 0, 2), left_words(kernel, i + 1, 0, 2), 0, 1,
                         LANES);
    if (tile.rows % 2)
        add_odd_row(kernel, b);
    for (int j = 0; j < tile.vectors; j++) {
        for (int half = 0; half < 2; half++) {
            ssa columns = ssa_interleave(code, b[0][j], b[1][j], LANES, half);
            for (int i = 0; i + 1 < tile.rows; i += 2) {
                ssa *sum = &kernel->sums[((i + half) * tile.vectors) + j];
                *sum = ssa_call(code, function,
                                (ssa[]){*sum, swaps ? columns : a[i], swaps ? a[i] : columns});
            }
        }
    }
}

static void take_steps_by_lane(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    ssa a[MAX_TILE_ROWS] = {0}, b[MAX_TILE_VECTORS] = {0};
    for (int i = 0; i < tile.rows; i++)
        a[i] = left_words(kernel, i, 0, LANES);
    for (int k = 0; k < LANES; k++) {
        read_row(kernel, b);
        next_row(kernel);
        for (int j = 0; j < tile.vectors; j++)
            for (int i = 0, at = j; i < tile.rows; i++, at += tile.vectors)
                kernel->sums[at] =
                    multiply_add(code, tile.instruction, ssa_slice(code, a[i], NULL, k, 0, LANES),
                                 b[j], kernel->sums[at]);
    }
}

ssa multiply_several_steps(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    bool is_2x2 = tile.instruction->matrix == MATRIX_2X2 && tile.rows > 1;
    int steps = is_2x2 ? 2 : LANES;
    ssa depth = kernel->parameters[DEPTH], whole = ssa_immediate(code, LLVMAnd, depth, -steps);
    if (is_2x2)
        swap_layout(kernel, false);
    struct loop loop = loop_over_rows(kernel, whole, steps, false);
    loop_open(code, &loop);
    if (is_2x2)
        take_steps_by_2x2(kernel);
    else
        take_steps_by_lane(kernel);
    *cursor(kernel, CURSOR_A) = ssa_immediate(code, LLVMAdd, *cursor(kernel, CURSOR_A), steps);
    close_steps(kernel, &loop);
    if (is_2x2)
        swap_layout(kernel, true);
    return ssa_sub(code, depth, whole);
}
