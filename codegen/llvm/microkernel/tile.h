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
// A's word for a row, in every lane.
ssa left_word(const struct microkernel *kernel, int row, ssa offset);

// Each of these adds the products to `sums`, from the cursors on.

void multiply_plain(struct microkernel *kernel);   // outer_product.c
void multiply_decoded(struct microkernel *kernel); // outer_product.c
void multiply_scaled(struct microkernel *kernel);  // scaled.c

// outer_product.c

// The instruction itself: `sum` plus the product of the words. For FORM_BYTE_PAIRS, in 16 bits.
ssa multiply_add(struct code *code, const struct instruction *instruction, ssa a, ssa b, ssa sum);
// What each row's sums start from.
void initial_sums(struct microkernel *kernel, ssa *rows);
