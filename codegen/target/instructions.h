// The multiply-accumulate instructions, and the register tiles that products build of them.
#pragma once

#include "codegen/target.h"
#include "ir/dtype.h"

enum instruction_form {
    FORM_MULTIPLY_ADD, // of single elements
    FORM_DOT,          // adds the dot product of two 32-bit words to a sum
    FORM_PAIRS,        // gives that of two 16-bit pairs, to which any small integers are widened
    FORM_BYTE_PAIRS,   // gives 16-bit sums of two bytes each, so it serves only for 4-bit parts
};

// Instructions that do many dot products of the same words at once.
enum matrix_kind {
    MATRIX_NONE,
    MATRIX_2X2, // a vector holds 2 by 2 sums, or two words of each of two rows or columns
    MATRIX_AMX, // a tile register holds up to 16 by 16 of either
};

struct instruction {
    const char *name;
    enum instruction_form form;
    enum dtype left, right, sum;
    int depth; // steps of the depth that one word of an operand holds
    enum target_trait needs;
    const char *intrinsics[3]; // for vectors of 16, 32 and 64 bytes
    bool takes_right_first;
    bool flips_right; // to take it with the other signedness, which is made up for afterwards
    // A matrix instruction's row also has a dot product, above, for what does not suit it.
    enum matrix_kind matrix;
    const char *matrix_intrinsic;
};

// Counting from 0, the best first; NULL after the last.
const struct instruction *instruction_at(int index);
bool instruction_runs_on(const struct instruction *instruction, const struct target *target);
// Whether it gives the product of operands of those types, once they are converted to its own.
bool instruction_multiplies(const struct instruction *instruction, enum dtype left,
                            enum dtype right);
// Whether it can take groups of s8 on the left, and of unsigned or signed bytes on the right.
bool instruction_multiplies_groups(const struct instruction *instruction);

// There is one for every pair of types that a contraction accepts.
const struct instruction *best_instruction(const struct target *target, enum dtype left,
                                           enum dtype right);

static inline bool is_small_integer(enum dtype dtype) {
    return dtype_is(dtype, FAMILY_INTEGER) && dtype_table[dtype].bits <= 8;
}

// What the emitter has room for.
enum {
    MAX_TILE_ROWS = 8,
    MAX_TILE_VECTORS = 4,
    AMX_SIDE = 16, // rows of a tile register, and words in each
    AMX_TILE_ROWS = 2 * AMX_SIDE,
};

// The sums that a product keeps in registers.
struct register_tile {
    const struct instruction *instruction;
    int rows, vectors;
    int lanes; // of a vector of sums
};

// The target's usual one for that instruction.
struct register_tile tile_for(const struct target *target, const struct instruction *instruction);

static inline int most_tile_rows(const struct instruction *instruction) {
    return instruction->matrix == MATRIX_AMX ? AMX_TILE_ROWS : MAX_TILE_ROWS;
}

static inline int tile_width(struct register_tile tile) {
    return tile.vectors * tile.lanes;
}
