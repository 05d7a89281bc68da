// What the parts of the matmul schedule share. matmul.c is the place to start reading.
#pragma once

#include "codegen/schedule/factor.h"
#include "codegen/schedule/lower.h"

struct matmul {
    struct lowering *lowering;
    struct builder *builder;
    const struct member *product;
    struct contraction contraction;
    int right; // the operand whose own axes are the columns
    struct axes batch, rows, columns, depth;
    const struct expr *batch_index, *row, *column, *step;
    struct point point;
    const struct expr *left_value, *right_value;
    enum mma_kind kind;
    bool streamed;
    bool skims; // too few rows to pack for: the mma reads a few long rows of the right in place
    const struct dim *block_rows, *block_columns, *block_depth;
    const struct dim *parts; // of the depth
    // Set if the sums can be kept in the stored result: the store of what is added to the product.
    struct store direct;
    struct panels prepared; // the whole right operand, if a preparing step packs it
};

// Sorts the labels into batch, rows, columns and depth, and lowers the operands.
void arrange_matmul(struct matmul *matmul);
// Makes the variables of those four, and the point that they span.
void span_labels(struct matmul *matmul);
bool has_sides(const struct kernel *kernel);
void find_direct_result(struct matmul *matmul);
void choose_matmul_blocks(struct matmul *matmul);

// If the target has a matrix unit and the product is a plain one, schedules it through the library.
// `finish` gives the stores that follow a block of sums.
typedef store_list (*matmul_epilogue)(struct matmul *matmul, struct matrix sums, struct span rows,
                                      struct span columns);
bool schedule_by_library(struct matmul *matmul, matmul_epilogue finish);

// If the right operand is constant, adds a step that packs it for every run to use.
void prepare_right(struct matmul *user);
