// The state of building one microkernel. cover.c walks the block, and one of the others multiplies
// a register tile.
#pragma once

#include "codegen/llvm/microkernel/microkernel.h"

enum {
    MAX_SUMS = MAX_TILE_ROWS * MAX_TILE_VECTORS
};

// What a loop over the depth carries: its sums, and then these.
enum cursor {
    CURSOR_B,     // a pointer
    CURSOR_A,     // an offset into each row
    CURSOR_AHEAD, // a pointer, carried only if there is something to fetch
    CURSOR_COUNT,
};

struct microkernel {
    struct code *code;
    struct tile_shape shape;
    ssa parameters[PARAMETER_COUNT];
    LLVMTypeRef element, vector;

    // Of the current tile.
    ssa a_rows[MAX_TILE_ROWS];
    ssa mask; // of the last vector, or NULL
    ssa sums[MAX_SUMS + CURSOR_COUNT];
};

static inline int sum_count(const struct microkernel *kernel) {
    return kernel->shape.tile.rows * kernel->shape.tile.vectors;
}

static inline int carried_count(const struct microkernel *kernel) {
    return sum_count(kernel) + CURSOR_COUNT - (kernel->shape.ahead_lines == 0);
}

static inline ssa *cursor(struct microkernel *kernel, enum cursor which) {
    return &kernel->sums[sum_count(kernel) + which];
}

// cover.c

ssa advance(const struct microkernel *kernel, ssa pointer, ssa count);
ssa load_vector(const struct microkernel *kernel, ssa row, int vector);
void prefetch_row(const struct microkernel *kernel, ssa row);
// One step's share of what is ahead.
void fetch_ahead(struct microkernel *kernel);
void prefetch_upcoming(const struct microkernel *kernel, ssa row, ssa column);
const char *microkernel_name(struct context *context, struct tile_shape shape);
// A's word for a row, in every lane.
ssa left_word(const struct microkernel *kernel, int row, ssa offset);

// Each of these adds the products to `sums`, from the cursors on.

void multiply_plain(struct microkernel *kernel);   // outer_product.c
void multiply_decoded(struct microkernel *kernel); // outer_product.c
void multiply_scaled(struct microkernel *kernel);  // scaled.c

// outer_product.c

// The instruction itself: `sum` plus the product of the words. For FORM_BYTE_PAIRS, in 16 bits.
ssa multiply_add(struct code *code, const struct instruction *instruction, ssa a, ssa b, ssa sum);
// An intrinsic of the instruction's row, for its types.
ssa instruction_function(struct code *code, const struct instruction *instruction,
                         const char *name);
// Loads the row of B at the cursor.
void read_row(struct microkernel *kernel, ssa *words);
void next_row(struct microkernel *kernel);
// A loop through `depth` rows of B, `rows` at a time.
struct loop loop_over_rows(struct microkernel *kernel, ssa depth, int rows, bool at_least_once);
// Closes a loop that carries the cursors.
void close_steps(struct microkernel *kernel, struct loop *loop);
// What each row's sums start from.
void initial_sums(struct microkernel *kernel, ssa *rows);

// neon.c

// A's integer word for a row at a step after the cursor, in every lane. Steps come in order and in
// fours, and `words` keeps the four.
ssa left_word_by_lane(struct microkernel *kernel, int row, int step, ssa *words);
// Takes as much of the depth as Arm's forms for several steps can, and gives what is left.
ssa multiply_several_steps(struct microkernel *kernel);
