// A register tile as a sum of outer products: each step of the depth multiplies a word of each row
// of A, in every lane, by a row of B.
#include "codegen/llvm/microkernel/decode.h"
#include "codegen/llvm/microkernel/tile.h"
#include "codegen/llvm/operation.h"

#include <string.h>

enum {
    PREFETCH_COLUMNS = 64 // how far ahead in a row of B
};

static const int64_t BYTE_SIGNS = 0x80808080;

// Arm's are overloaded on the types of their sums and operands.
ssa instruction_function(struct code *code, const struct instruction *instruction,
                         const char *name) {
    LLVMTypeRef part =
        instruction->left == DTYPE_BF16 ? LLVMBFloatTypeInContext(code->llvm) : code->i8;
    LLVMTypeRef types[] = {LLVMVectorType(sum_type(code, instruction), (unsigned)code->lanes),
                           LLVMVectorType(part, (unsigned)(code->lanes * instruction->depth))};
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    return ssa_intrinsic(code, name, types, id && LLVMIntrinsicIsOverloaded(id) ? 2 : 0);
}

ssa multiply_add(struct code *code, const struct instruction *instruction, ssa a, ssa b, ssa sum) {
    if (instruction->form == FORM_MULTIPLY_ADD)
        return ssa_fma(code, a, b, sum);
    ssa function = instruction_function(code, instruction,
                                        instruction->intrinsics[target_width_class(code->target)]);
    ssa operands[] = {sum, instruction->takes_right_first ? b : a,
                      instruction->takes_right_first ? a : b};
    if (instruction->form == FORM_DOT)
        return ssa_call(code, function, operands);
    ssa product = ssa_call(code, function, operands + 1);
    return sum ? ssa_add(code, sum, product) : product;
}

// Adds each row of A, from `begin` to `end`, times a flipped zero. Each lane takes a word of its
// own if `step` is a vector's worth, and otherwise all take the same.
static void add_flipped_zeros(struct microkernel *kernel, ssa *rows, ssa begin, ssa end, int step) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    struct loop loop = {
        .begin = begin, .end = end, .step = step, .carried = rows, .carried_count = tile.rows};
    ssa offset = ssa_mul(code, loop_open(code, &loop), kernel->parameters[A_COLUMN_STRIDE]);
    ssa flipped_zero = ssa_splat(code, ssa_i32(code, BYTE_SIGNS), tile.lanes);
    for (int i = 0; i < tile.rows; i++) {
        ssa a = step == 1
                    ? left_word(kernel, i, offset)
                    : ssa_load(code, kernel->vector, advance(kernel, kernel->a_rows[i], offset));
        rows[i] = multiply_add(code, tile.instruction, a, flipped_zero, rows[i]);
    }
    loop_close(code, &loop);
}

void initial_sums(struct microkernel *kernel, ssa *rows) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    for (int i = 0; i < tile.rows; i++)
        rows[i] = LLVMConstNull(kernel->vector);
    if (!tile.instruction->flips_right)
        return;
    ssa done = ssa_i64(code, 0), depth = kernel->parameters[DEPTH];
    ssa is_dense =
        ssa_compare(code, LLVMIntEQ, kernel->parameters[A_COLUMN_STRIDE], ssa_i64(code, 1));
    ssa whole = ssa_select(code, is_dense, ssa_immediate(code, LLVMAnd, depth, -tile.lanes), done);
    add_flipped_zeros(kernel, rows, done, whole, tile.lanes);
    for (int i = 0; i < tile.rows; i++)
        rows[i] = ssa_splat(code, operation_reduce(code, OP_ADD, DTYPE_S32, rows[i]), tile.lanes);
    add_flipped_zeros(kernel, rows, whole, depth, 1);
    for (int i = 0; i < tile.rows; i++)
        rows[i] = ssa_negate(code, rows[i]);
}

static void add_outer_product(struct microkernel *kernel, const ssa *b) {
    struct register_tile tile = kernel->shape.tile;
    ssa *offset = cursor(kernel, CURSOR_A);
    for (int i = 0; i < tile.rows; i++) {
        ssa a = left_word(kernel, i, *offset);
        for (int j = 0; j < tile.vectors; j++) {
            ssa *sum = &kernel->sums[(i * tile.vectors) + j];
            *sum = multiply_add(kernel->code, tile.instruction, a, b[j], *sum);
        }
    }
    *offset = ssa_add(kernel->code, *offset, kernel->parameters[A_COLUMN_STRIDE]);
}

void read_row(struct microkernel *kernel, ssa *words) {
    struct code *code = kernel->code;
    ssa *row = cursor(kernel, CURSOR_B);
    for (int j = 0; j < kernel->shape.tile.vectors; j++) {
        words[j] = load_vector(kernel, *row, j);
        if (kernel->shape.tile.instruction->flips_right)
            words[j] = ssa_immediate(code, LLVMXor, words[j], BYTE_SIGNS);
    }
    if (kernel->shape.prefetches)
        prefetch_row(kernel, advance(kernel, *row, ssa_i64(code, PREFETCH_COLUMNS)));
    fetch_ahead(kernel);
}

void next_row(struct microkernel *kernel) {
    ssa *row = cursor(kernel, CURSOR_B);
    *row = advance(kernel, *row, kernel->parameters[B_ROW_STRIDE]);
}

struct loop loop_over_rows(struct microkernel *kernel, ssa depth, int rows, bool at_least_once) {
    return (struct loop){.begin = ssa_negate(kernel->code, depth),
                         .end = ssa_i64(kernel->code, 0),
                         .step = rows,
                         .at_least_once = at_least_once,
                         .carried = kernel->sums,
                         .carried_count = carried_count(kernel)};
}

void close_steps(struct microkernel *kernel, struct loop *loop) {
    *cursor(kernel, CURSOR_A) = code_hide(kernel->code, *cursor(kernel, CURSOR_A));
    loop_close(kernel->code, loop);
}

static void take_steps(struct microkernel *kernel, ssa depth, int rows, bool at_least_once) {
    struct loop loop = loop_over_rows(kernel, depth, rows, at_least_once);
    loop_open(kernel->code, &loop);
    for (int i = 0; i < rows; i++) {
        ssa words[MAX_TILE_VECTORS] = {0};
        read_row(kernel, words);
        add_outer_product(kernel, words);
        next_row(kernel);
    }
    close_steps(kernel, &loop);
}

void multiply_plain(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct unrolling unrolling = kernel->shape.unrolling;
    ssa depth = kernel->parameters[DEPTH];
    if (kernel->shape.has_rows) {
        take_steps(kernel, multiply_several_steps(kernel), 1, false);
    } else if (unrolling.is_on && unrolling.leaves_rest) {
        ssa whole = ssa_immediate(code, LLVMAnd, depth, -UNROLLED_STEPS);
        take_steps(kernel, whole, UNROLLED_STEPS, false);
        take_steps(kernel, ssa_sub(code, depth, whole), 1, false);
    } else {
        take_steps(kernel, depth, unrolling.is_on ? UNROLLED_STEPS : 1, true);
    }
}

void multiply_decoded(struct microkernel *kernel) {
    struct code *code = kernel->code;
    struct register_tile tile = kernel->shape.tile;
    struct decoder decoder =
        decoder_for(code, tile, &kernel->shape.format, kernel->parameters[TABLE]);
    struct loop groups = {.carried = kernel->sums, .carried_count = carried_count(kernel)};
    ssa depth = open_groups(&decoder, &groups, kernel->parameters[DEPTH], cursor(kernel, CURSOR_B));
    struct loop rows = loop_over_rows(kernel, depth, 1, true);
    loop_open(code, &rows);
    ssa words[MAX_TILE_VECTORS] = {0}, b[MAX_TILE_VECTORS] = {0};
    read_row(kernel, words);
    for (int step = 0; step < steps_per_word(&decoder); step++) {
        for (int j = 0; j < tile.vectors; j++)
            b[j] = decode_step(&decoder, words[j], j, step);
        add_outer_product(kernel, b);
    }
    next_row(kernel);
    close_steps(kernel, &rows);
    loop_close(code, &groups);
}
