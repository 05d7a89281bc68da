// Philox4x32-10. Each word of the state is the low half of a 64-bit lane, whose high half may hold
// anything, since that is what a widening multiplication takes.
#include "codegen/llvm/maths.h"

enum {
    ROUNDS = 10,
    WORDS = 4
};

static const int64_t multipliers[] = {0xD2511F53, 0xCD9E8D57};
static const int64_t key_steps[] = {0x9E3779B9, 0xBB67AE85};

static ssa high_half(struct code *code, ssa x) {
    return ssa_immediate(code, LLVMLShr, x, 32);
}

static ssa wide_product(struct code *code, ssa x, ssa multiplier) {
    return ssa_mul(code, ssa_immediate(code, LLVMAnd, x, UINT32_MAX), multiplier);
}

// The product arrives last, so it is mixed in last.
static ssa mix(struct code *code, ssa high, ssa word, ssa key) {
    return ssa_binary(code, LLVMXor, high, ssa_binary(code, LLVMXor, word, key));
}

static ssa has_bit(struct code *code, ssa x, int bit) {
    return ssa_compare(code, LLVMIntNE, ssa_immediate(code, LLVMAnd, x, bit), ssa_integer(x, 0));
}

ssa philox_word(struct code *code, ssa seed, ssa offset, ssa index) {
    ssa block = ssa_immediate(code, LLVMAnd, index, -WORDS);
    ssa c[WORDS] = {offset, high_half(code, offset), block, high_half(code, block)};
    ssa keys[] = {seed, high_half(code, seed)};
    for (int round = 0; round < ROUNDS; round++) {
        ssa a = wide_product(code, c[0], ssa_i64(code, multipliers[0]));
        ssa b = wide_product(code, c[2], ssa_i64(code, multipliers[1]));
        c[0] = mix(code, high_half(code, b), c[1], keys[0]);
        c[2] = mix(code, high_half(code, a), c[3], keys[1]);
        c[1] = b;
        c[3] = a;
        for (int i = 0; i < 2; i++)
            keys[i] = ssa_immediate(code, LLVMAdd, keys[i], key_steps[i]);
    }
    ssa odd = has_bit(code, index, 1);
    ssa word = ssa_select(code, has_bit(code, index, 2), ssa_select(code, odd, c[3], c[2]),
                          ssa_select(code, odd, c[1], c[0]));
    return ssa_resize(code, word, code->i32, false);
}

// Below, each 128 bits of a vector work on one block of four words.

static ssa as_words(struct code *code, ssa x) {
    return ssa_view(code, x, LLVMVectorType(code->i32, (unsigned)code->lanes));
}

static ssa as_pairs(struct code *code, ssa x) {
    return ssa_view(code, x, LLVMVectorType(code->i64, (unsigned)code->lanes / 2));
}

// Word i of each block is its word order[i] in `a`, or order[i] - 4 in `b`.
static ssa shuffle_blocks(struct code *code, ssa a, ssa b, const int order[WORDS]) {
    int64_t lanes[MAX_LANES];
    for (int i = 0; i < code->lanes; i++) {
        int source = order[i % WORDS];
        lanes[i] = i - (i % WORDS) + (source % WORDS) + (source < WORDS ? 0 : code->lanes);
    }
    return ssa_shuffle(code, as_words(code, a), b ? as_words(code, b) : NULL, lanes, code->lanes);
}

static ssa constant_pairs(struct code *code, int64_t first, int64_t second, int64_t second_step) {
    int64_t values[MAX_LANES / 2];
    for (int i = 0; i < code->lanes / 2; i++)
        values[i] = i % 2 ? second + (second_step * (i / 2)) : first;
    return ssa_integers(code->i64, values, code->lanes / 2);
}

// `even` holds (c0, c2) and `odd` (c1, c3). A round crosses the two sides of one of them. Letting
// the sides lie swapped for half of the rounds leaves one shuffle to each.
static ssa philox_blocks(struct code *code, ssa seed, ssa offset, ssa block) {
    static const int reversed[] = {3, 2, 1, 0}, halves_swapped[] = {1, 0, 3, 2};
    int pairs = code->lanes / 2;
    ssa seeds = ssa_splat(code, seed, pairs);
    ssa counter = ssa_add(code, ssa_splat(code, block, pairs), constant_pairs(code, 0, 0, WORDS));
    ssa even = as_pairs(
        code, shuffle_blocks(code, ssa_splat(code, offset, pairs), counter, (int[]){0, 1, 6, 7}));
    ssa odd = as_pairs(code, shuffle_blocks(code, even, NULL, halves_swapped));

    int even_swapped = 0, odd_swapped = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int side = odd_swapped;
        ssa key = ssa_add(
            code,
            as_pairs(code, shuffle_blocks(code, seeds, NULL, (int[]){side, side, !side, !side})),
            constant_pairs(code, round * key_steps[side], round * key_steps[!side], 0));
        ssa product = wide_product(
            code, even,
            constant_pairs(code, multipliers[even_swapped], multipliers[!even_swapped], 0));
        ssa high = shuffle_blocks(code, product, NULL,
                                  even_swapped == odd_swapped ? reversed : halves_swapped);
        even = mix(code, as_pairs(code, high), odd, key);
        odd = product;
        odd_swapped = !even_swapped;
        even_swapped = side;
    }
    int c0 = 2 * even_swapped, c1 = WORDS + (2 * odd_swapped);
    return shuffle_blocks(code, even, odd, (int[]){c0, c1, c0 ^ 2, c1 ^ 2});
}

ssa philox_sequence(struct code *code, ssa seed, ssa offset, ssa first, bool aligned) {
    if (aligned)
        return philox_blocks(code, seed, offset, first);
    ssa block = ssa_immediate(code, LLVMAnd, first, -WORDS);
    ssa words = philox_blocks(code, seed, offset, block);
    struct branch branch = {.condition = ssa_compare(code, LLVMIntEQ, block, first)};
    branch_open(code, &branch);
    branch_else(code, &branch, words);

    ssa more = philox_blocks(code, seed, offset, ssa_immediate(code, LLVMAdd, block, code->lanes));
    ssa shifted[WORDS];
    for (int i = 1; i < WORDS; i++)
        shifted[i] = ssa_slice(code, words, more, i, 1, code->lanes);
    ssa far = ssa_select(code, has_bit(code, first, 1), shifted[3], shifted[2]);
    return branch_close(code, &branch, ssa_select(code, has_bit(code, first, 2), far, shifted[1]));
}
