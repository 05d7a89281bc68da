// How a product's right operand lies in its panels. A panel is as wide as a register tile, and has
// a row of 32-bit words, one for each column, for every few steps of the depth.
#pragma once

#include "codegen/target/instructions.h"

enum format_kind {
    FORMAT_PLAIN,  // elements as the instruction takes them
    FORMAT_WORDS,  // narrower codes, which are converted on their way to it
    FORMAT_GROUPS, // the same in groups of the depth, each behind a row of scales and of zero
                   // points
    FORMAT_SCALED, // such groups, multiplied as integers by groups of s8 that have scales too
    FORMAT_COUNT,
};

extern const char *const format_names[FORMAT_COUNT];

enum {
    TABLE_ENTRIES = 16,
    SCALED_CHUNK = 32, // steps of the depth; a scaled group is a whole number of these
    // Each group of the left operand is followed by its f32 scale, and by the s32 that its zero
    // point multiplies: minus the sum of its codes, times `zero` unless there are zero points.
    SCALED_TRAILER = 2,
};

// An element is ((code or table[code]) - zero point - zero) * scale, rounded to `rounding`.
//
// Codes fill a word from its low bits up. Only 4-bit codes in scaled groups do not: there the low
// halves of the bytes are the first four, and the high halves the others.
struct format {
    enum format_kind kind;
    enum dtype codes, scales, zeros, rounding;
    bool has_zeros, has_table;
    int zero;
    int group; // steps of the depth
};

static inline int codes_per_word(const struct format *format) {
    return 32 / dtype_table[format->codes].bits;
}

static inline bool has_groups(const struct format *format) {
    return format->kind == FORMAT_GROUPS || format->kind == FORMAT_SCALED;
}

// Rows of words in a group, words before the first of them, and words in all.
int group_rows(const struct format *format);
int header_words(const struct format *format, struct register_tile tile);
int group_words(const struct format *format, struct register_tile tile);
// The bytes of a panel for each row of words, rounded up.
int row_bytes(const struct format *format, struct register_tile tile);

// Such as "groups.u4.32.f16". Formats that differ have different texts.
const char *format_text(struct context *context, const struct format *format);
