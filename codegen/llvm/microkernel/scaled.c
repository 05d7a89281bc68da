// A register tile of two quantised operands. Each group is summed in integers, and then scaled into
// the tile's floats.
#include "codegen/llvm/microkernel/decode.h"
#include "codegen/llvm/microkernel/tile.h"

enum {
    CHUNK_STEPS = SCALED_CHUNK / 4,
    FEW_SUMS = 2, // fit in registers however they are ordered
    LOW_NIBBLES = 0x0f0f0f0f,
};

static ssa as_integers(const struct microkernel *kernel, ssa words) {
    struct code *code = kernel->code;
    return ssa_view(code, words, LLVMVectorType(code->i32, (unsigned)kernel->shape.tile.lanes));
}

static ssa nibbles(struct code *code, ssa words, int half) {
    return ssa_immediate(code, LLVMAnd, ssa_immediate(code, LLVMLShr, words, 4L * half),
                         LOW_NIBBLES);
}

static ssa left_at(struct microkernel *kernel, int row, int64_t offset) {
    return left_word(kernel, row,
                     ssa_immediate(kernel->code, LLVMAdd, *cursor(kernel, CURSOR_A), offset));
}

// Adds the products of that many steps from the cursors on to `sums`, and moves the cursors past
// them. `half` is -1, or the nibble of each 8-bit code to take.
static void add_steps(struct microkernel *kernel, ssa *sums, int steps, int half) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    int steps_per_row = is_nibble(kernel->shape.format.codes) ? 2 : 1;
    ssa *row = cursor(kernel, CURSOR_B), *offset = cursor(kernel, CURSOR_A);
    ssa words[MAX_TILE_VECTORS] = {0}, b[MAX_TILE_VECTORS], lefts[MAX_TILE_ROWS] = {0};
    for (int step = 0; step < steps; step++) {
        if (step % steps_per_row == 0) {
            for (int j = 0; j < tile.vectors; j++)
                words[j] = as_integers(kernel, load_vector(kernel, *row, j));
            *row = advance(kernel, *row, ssa_i64(code, tile_width(tile)));
            if (half < 1)
                fetch_ahead(kernel);
        }
        int taken = steps_per_row == 2 ? step % 2 : half;
        for (int j = 0; j < tile.vectors; j++)
            b[j] = taken < 0 ? words[j] : nibbles(code, words[j], taken);
        for (int i = 0; i < tile.rows; i++) {
            ssa a = kernel->shape.has_rows ? left_word_by_lane(kernel, i, step, &lefts[i])
                                           : as_integers(kernel, left_at(kernel, i, step));
            for (int j = 0; j < tile.vectors; j++) {
                ssa *sum = &sums[(i * tile.vectors) + j];
                *sum = multiply_add(code, tile.instruction, a, b[j], *sum);
            }
        }
    }
    *offset = ssa_immediate(code, LLVMAdd, *offset, steps);
}

// Replaces the sums by a chunk's 16-bit ones. Unrolled, LLVM would reorder them until they spill.
static void sum_nibbles(struct microkernel *kernel, int half) {
    struct code *code = kernel->code;
    int steps = sum_count(kernel) > FEW_SUMS ? 2 : CHUNK_STEPS;
    for (int i = 0; i < sum_count(kernel); i++)
        kernel->sums[i] = LLVMConstNull(LLVMVectorType(code->i16, 2U * kernel->shape.tile.lanes));
    struct loop loop = {.begin = ssa_i64(code, 0),
                        .end = ssa_i64(code, CHUNK_STEPS),
                        .step = steps,
                        .carried = kernel->sums,
                        .carried_count = carried_count(kernel)};
    loop_open(code, &loop);
    add_steps(kernel, kernel->sums, steps, half);
    close_steps(kernel, &loop);
}

// A chunk's 4-bit parts fit 16-bit sums, which are then widened in pairs.
static void add_chunk_by_nibbles(struct microkernel *kernel) {
    struct code *code = kernel->code;
    const struct instruction *pairs = best_instruction(code->target, DTYPE_U4, DTYPE_U4);
    ssa row = *cursor(kernel, CURSOR_B), offset = *cursor(kernel, CURSOR_A), wide[MAX_SUMS] = {0};
    for (int half = 0; half < dtype_table[kernel->shape.format.codes].bits / 4; half++) {
        for (int i = 0; i < sum_count(kernel); i++)
            wide[i] = kernel->sums[i];
        *cursor(kernel, CURSOR_B) = row;
        *cursor(kernel, CURSOR_A) = offset;
        sum_nibbles(kernel, half);
        ssa weights =
            ssa_splat(code, ssa_i32(code, 0x10001 << (4 * half)), kernel->shape.tile.lanes);
        for (int i = 0; i < sum_count(kernel); i++)
            kernel->sums[i] = multiply_add(code, pairs, kernel->sums[i], weights, wide[i]);
    }
}

// Replaces the sums by the group's integer ones, and moves the cursors past its codes.
static void sum_group(struct microkernel *kernel, const struct decoder *decoder) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    const struct format *format = &kernel->shape.format;
    for (int i = 0; i < tile.rows; i++) {
        ssa start = as_integers(kernel, left_at(kernel, i, (format->group / 4) + 1));
        for (int j = 0; j < tile.vectors; j++)
            kernel->sums[(i * tile.vectors) + j] =
                format->has_zeros ? ssa_mul(code, start, decoder->zeros[j]) : start;
    }
    struct loop chunks = {.begin = ssa_i64(code, 0),
                          .end = ssa_i64(code, format->group),
                          .step = SCALED_CHUNK,
                          .carried = kernel->sums,
                          .carried_count = carried_count(kernel)};
    loop_open(code, &chunks);
    if (tile.instruction->form == FORM_BYTE_PAIRS)
        add_chunk_by_nibbles(kernel);
    else
        add_steps(kernel, kernel->sums, CHUNK_STEPS, -1);
    close_steps(kernel, &chunks);
}

void multiply_scaled(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    const struct format *format = &kernel->shape.format;
    struct decoder decoder = decoder_for(code, tile, format, NULL);
    struct loop groups = {.carried = kernel->sums, .carried_count = carried_count(kernel)};
    open_groups(&decoder, &groups, kernel->parameters[DEPTH], cursor(kernel, CURSOR_B));
    for (int j = 0; format->has_zeros && j < tile.vectors; j++)
        decoder.zeros[j] = ssa_immediate(code, LLVMAdd, decoder.zeros[j], format->zero);

    ssa totals[MAX_SUMS] = {0};
    for (int i = 0; i < sum_count(kernel); i++)
        totals[i] = kernel->sums[i];
    sum_group(kernel, &decoder);
    for (int i = 0; i < tile.rows; i++) {
        ssa scale = left_at(kernel, i, 0);
        for (int j = 0, at = i * tile.vectors; j < tile.vectors; j++, at++)
            kernel->sums[at] =
                ssa_fma(code, ssa_convert(code, LLVMSIToFP, kernel->sums[at], code->f32),
                        ssa_mul(code, scale, decoder.scales[j]), totals[at]);
    }
    ssa *offset = cursor(kernel, CURSOR_A);
    *offset = ssa_immediate(code, LLVMAdd, *offset, SCALED_TRAILER);
    close_steps(kernel, &groups);
}
