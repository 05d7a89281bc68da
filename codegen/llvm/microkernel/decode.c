#include "codegen/llvm/microkernel/decode.h"

#include "codegen/llvm/lookup.h"

static LLVMTypeRef vector_of(const struct decoder *decoder, LLVMTypeRef element) {
    return LLVMVectorType(element, (unsigned)decoder->tile.lanes);
}

static ssa less_zero(const struct decoder *decoder, ssa value) {
    int zero = decoder->format->zero;
    return zero ? ssa_sub(decoder->code, value, ssa_real(value, zero)) : value;
}

static ssa as_real(struct code *code, enum dtype dtype, ssa value) {
    return dtype_is(dtype, FAMILY_FLOAT) ? value : ssa_convert(code, LLVMSIToFP, value, code->f32);
}

struct decoder decoder_for(struct code *code, struct register_tile tile,
                           const struct format *format, ssa table) {
    struct decoder decoder = {code, tile, format, table};
    if (format->has_table && can_hold_table(code)) {
        load_table(code, table, decoder.table);
    } else if (code_is_avx512(code) && is_nibble(format->codes) && tile.lanes == TABLE_ENTRIES &&
               tile.instruction->sum == DTYPE_F32) {
        // One permutation is less than a mask, a conversion and a subtraction.
        ssa codes = decode_element(code, format->codes, ssa_sequence(code, code->i32, 0, 1));
        decoder.table[0] = less_zero(&decoder, as_real(code, format->codes, codes));
    }
    return decoder;
}

// Reads a row of the header, and gives its end.
static ssa read_header_row(struct decoder *decoder, ssa row, enum dtype dtype, ssa *values) {
    struct code *code = decoder->code;
    LLVMTypeRef type = vector_of(decoder, memory_type(code, dtype));
    for (int j = 0; j < decoder->tile.vectors; j++) {
        values[j] = decode_element(code, dtype, ssa_load(code, type, row));
        if (decoder->format->kind != FORMAT_SCALED)
            values[j] = as_real(code, dtype, values[j]);
        row = ssa_advance(code, type, row, ssa_i64(code, 1));
    }
    return row;
}

ssa open_groups(struct decoder *decoder, struct loop *loop, ssa depth, ssa *row) {
    struct code *code = decoder->code;
    const struct format *format = decoder->format;
    loop->begin = ssa_negate(code, depth);
    loop->end = ssa_i64(code, 0);
    loop->step = has_groups(format) ? group_rows(format) : 1;
    loop->at_least_once = true;
    loop->at_most_once = !has_groups(format);
    ssa left = ssa_negate(code, loop_open(code, loop));
    if (!has_groups(format))
        return depth;
    ssa zeros = read_header_row(decoder, *row, format->scales, decoder->scales);
    if (format->has_zeros)
        read_header_row(decoder, zeros, format->zeros, decoder->zeros);
    *row = ssa_advance(code, code->i32, *row, ssa_i64(code, header_words(format, decoder->tile)));
    return ssa_min(code, left, ssa_i64(code, loop->step));
}

static ssa look_up(const struct decoder *decoder, ssa codes) {
    struct code *code = decoder->code;
    if (decoder->table[0])
        return permute_table(code, decoder->table, codes);
    codes = ssa_immediate(code, LLVMAnd, codes, TABLE_ENTRIES - 1);
    ssa values = LLVMGetPoison(vector_of(decoder, code->f32));
    for (int lane = 0; lane < decoder->tile.lanes; lane++) {
        ssa index = ssa_resize(code, ssa_lane(code, codes, lane), code->i64, false);
        ssa entry =
            ssa_load(code, code->f32, ssa_advance(code, code->f32, decoder->table_address, index));
        values = LLVMBuildInsertElement(code_here(code), values, entry, ssa_i32(code, lane), "");
    }
    return values;
}

// Code number `position` of each word, as a register holds it.
static ssa code_at(const struct decoder *decoder, ssa words, int position) {
    struct code *code = decoder->code;
    enum dtype dtype = decoder->format->codes;
    int64_t bits = dtype_table[dtype].bits, low = position * bits;
    if (dtype_is(dtype, FAMILY_SIGNED))
        return ssa_immediate(code, LLVMAShr, ssa_immediate(code, LLVMShl, words, 32 - bits - low),
                             32 - bits);
    ssa shifted = ssa_immediate(code, LLVMLShr, words, low);
    if (dtype_is(dtype, FAMILY_UNSIGNED))
        return ssa_immediate(code, LLVMAnd, shifted, (1 << bits) - 1);
    if (dtype == DTYPE_BF16)
        return ssa_from_bits(code, ssa_immediate(code, LLVMShl, shifted, bits));
    return decode_element(code, dtype, ssa_resize(code, shifted, memory_type(code, dtype), false));
}

static ssa real_at(const struct decoder *decoder, ssa words, int vector, int position) {
    struct code *code = decoder->code;
    const struct format *format = decoder->format;
    ssa value = NULL;
    if (format->has_table || decoder->table[0])
        value = look_up(decoder, ssa_immediate(code, LLVMLShr, words, 4L * position));
    else
        value = less_zero(decoder, as_real(code, format->codes, code_at(decoder, words, position)));
    if (format->has_zeros)
        value = ssa_sub(code, value, decoder->zeros[vector]);
    if (has_groups(format))
        value = ssa_mul(code, value, decoder->scales[vector]);
    return fit_element(code, format->rounding, value);
}

ssa decode_step(const struct decoder *decoder, ssa words, int vector, int step) {
    struct code *code = decoder->code;
    const struct instruction *instruction = decoder->tile.instruction;
    bool is_real = instruction->sum == DTYPE_F32;
    words = ssa_view(code, words, vector_of(decoder, code->i32));
    if (instruction->depth == 1)
        return is_real ? real_at(decoder, words, vector, step) : code_at(decoder, words, step);

    // A word of narrower operands. The reals among them are bf16, the high half of an f32.
    int64_t bits = 32 / instruction->depth;
    ssa word = NULL;
    for (int i = 0; i < instruction->depth; i++) {
        int position = (step * instruction->depth) + i;
        ssa part =
            is_real
                ? ssa_immediate(code, LLVMLShr,
                                ssa_bits(code, real_at(decoder, words, vector, position)), bits)
                : ssa_immediate(code, LLVMAnd, code_at(decoder, words, position), (1 << bits) - 1);
        part = ssa_immediate(code, LLVMShl, part, i * bits);
        word = word ? ssa_binary(code, LLVMOr, word, part) : part;
    }
    return word;
}
