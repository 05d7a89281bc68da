// A product's plan: every choice that its code depends on, as plain data. It prints as one line,
// and any part of such a line can be forced. docs/products.md describes the fields.
#pragma once

#include "codegen/format.h"

enum algorithm {
    ALGORITHM_GEMM, // register tiles
    ALGORITHM_GEMV, // too few rows to pack for: maps multiply the right operand where it is
};

enum access {
    ACCESS_IN_PLACE,
    ACCESS_PACKED,   // in each run, a block at a time
    ACCESS_PREPARED, // once, by a step of its own
};

enum sums {
    SUMS_IN_SCRATCH,
    SUMS_IN_RESULT,
};

// What threads share out first.
enum split {
    SPLIT_ROWS,
    SPLIT_COLUMNS,
    SPLIT_DEPTH,
};

struct product_plan {
    enum algorithm algorithm;
    int right; // the operand whose own axes are the columns
    struct register_tile tile;
    struct format format; // of the right operand, once it is packed
    enum access a, b;     // the left operand and the right one
    enum sums sums;
    enum split split;
    int64_t block_rows, block_columns, block_depth; // at most
    int64_t strip_rows;                             // of a block, for which A is packed at a time
    int64_t panel_rows;   // with at most this many rows in all, a block is one panel wide
    int64_t decoded_rows; // with more, each block of B is unpacked before it is multiplied
    int64_t prefetch;     // bytes ahead in B, or 0; any other value where B is read in place
};

enum plan_field {
    FIELD_ALGORITHM,
    FIELD_RIGHT,
    FIELD_INSTRUCTION,
    FIELD_TILE,
    FIELD_FORMAT,
    FIELD_A,
    FIELD_B,
    FIELD_SUMS,
    FIELD_SPLIT,
    FIELD_BLOCK,
    FIELD_STRIP,
    FIELD_PANEL_ROWS,
    FIELD_DECODED_ROWS,
    FIELD_PREFETCH,
    FIELD_COUNT,
};

struct field_info {
    const char *name;
    const char *words[4]; // its values, if it is one of the enums above
};

extern const struct field_info plan_fields[FIELD_COUNT];

const char *product_plan_text(struct context *context, const struct product_plan *plan);
