// What the parts of the matmul schedule share. matmul.c is the place to start reading.
#pragma once

#include "codegen/schedule/factor.h"
#include "codegen/schedule/lower.h"
#include "codegen/schedule/partials.h"

// The most that a block may have, and the way of reading the operands that this suits.
struct limits {
    int64_t rows, columns, depth; // the depth counts packed elements
    bool packs_left;
    bool skims;      // too few rows to pack for: the mma reads the right operand in place
    bool prefetches; // as it skims
};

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
    bool streamed; // too few rows for an mma: maps multiply
    struct limits limits;
    const struct dim *block_rows, *block_columns, *block_depth;
    const struct dim *parts;  // of the depth
    struct partials partials; // if there are several
    // Set if the sums can be kept in the stored result: the store of what is added to the product.
    struct store direct;
    struct panels prepared; // the whole right operand, if a preparing step packs it
};

// arrange.c

// Sorts the labels into batch, rows, columns and depth, and lowers the operands.
void arrange_matmul(struct matmul *matmul);
// Makes the variables of those four, and the point that they span.
void span_labels(struct matmul *matmul);
struct factor whole_left(struct matmul *matmul);
struct factor whole_right(struct matmul *matmul);

// library.c: if the target has a matrix unit and the product is a plain one, schedules it.

bool schedule_by_library(struct matmul *matmul);

// prepare.c: if the right operand is constant, adds a step that packs it for every run to use.

bool can_prepare_right(const struct matmul *matmul);
void prepare_right(struct matmul *user);

// direct.c

void find_direct_result(struct matmul *matmul);

// limits.c and blocks.c

struct limits choose_limits(struct matmul *matmul);
void choose_matmul_blocks(struct matmul *matmul);
// How many multiply-adds would take as long as a block of that size.
const struct dim *block_work(const struct matmul *matmul, const struct dim *rows,
                             const struct dim *columns, const struct dim *depth);

// matmul.c: the stores that follow a block of sums.

store_list matmul_epilogue(struct matmul *matmul, struct matrix result, struct span rows,
                           struct span columns);
