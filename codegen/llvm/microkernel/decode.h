// Turning the words of a packed format into operands of an instruction.
#pragma once

#include "codegen/format.h"
#include "codegen/llvm/convert.h"

struct decoder {
    struct code *code;
    struct register_tile tile;
    const struct format *format;
    ssa table_address, table[2]; // all of it in one vector, or in two halves, or else not loaded
    ssa scales[MAX_TILE_VECTORS],
        zeros[MAX_TILE_VECTORS]; // of the current group, as registers hold them
};

struct decoder decoder_for(struct code *code, struct register_tile tile,
                           const struct format *format, ssa table);

// Opens `loop` over the groups in `depth` rows, of which there is at least one, and reads each
// one's header. `*row` is among what the loop carries, and is moved to the group's first row of
// words. Gives the number of those.
ssa open_groups(struct decoder *decoder, struct loop *loop, ssa depth, ssa *row);

static inline int steps_per_word(const struct decoder *decoder) {
    return codes_per_word(decoder->format) / decoder->tile.instruction->depth;
}

// The instruction's operand for one of the steps that a vector of `words` holds.
ssa decode_step(const struct decoder *decoder, ssa words, int vector, int step);
