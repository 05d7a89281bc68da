// The product engine: one contraction, with maps before and after it.
//
//   arrange.c    sees the contraction as batches of rows by columns by depth
//   quantized.c  recognises the codes, scales and zero points of an operand
//   choose.c     makes the plan, and method.c the part of it that says how operands are multiplied
//   grid.c       cuts the result into the blocks that tasks own, for any number of threads
//   gemm.c       builds tile IR from those two, with no choice left to make
//   groups.c     narrows a task to the rows or the steps of a group, whose size is data
//   updates.c    forms the shallow products that an epilogue uses too, as LoRA's are
//   formats.c    packs operands in the plan's format, and prepare.c does that once for constants
#pragma once

#include "codegen/schedule/factor.h"
#include "codegen/schedule/lower.h"
#include "codegen/schedule/partials.h"
#include "codegen/schedule/product/request.h"

// An operand as the parts of a struct format. `codes` is NULL if it is not of that form.
struct quantized {
    const struct expr *codes;
    const struct expr *scales, *zeros; // either may be NULL
    const struct expr *table;          // NULL, or a function of `codes` alone
    int zero;
    enum dtype rounding;
    int64_t
        period; // the scales and zero points stay the same for this many steps; 0 for all of them
};

// Blocks and their counts, which depend on the run's sizes and threads.
struct grid {
    const struct dim *block_rows, *block_columns, *block_depth;
    const struct dim *row_blocks, *column_blocks, *depth_blocks;
    const struct dim *parts; // of the depth
    // Positive where so many tasks would each pack the same block that they pack it once, together.
    const struct dim *shares_left, *shares_right;
};

// What the groups of a grouped product divide. They are its batch.
enum ragged {
    RAGGED_NOTHING,
    RAGGED_ROWS,
    RAGGED_DEPTH,
};

struct product {
    struct lowering *lowering;
    struct builder *builder;
    const struct member *member;
    struct contraction contraction;
    enum ragged ragged;
    struct product_plan plan;

    // The arrangement that the plan's `right` gives.
    int depth_side; // the operand whose order of the summed axes is followed
    struct axes batch, rows, columns, depth;
    const struct expr *batch_index, *row, *column, *step;
    const struct expr *first_step; // of a group of the depth, whose steps count from there
    struct point point;
    const struct expr *left_value, *right_value;
    struct quantized left, right;

    struct grid grid;
    struct partials partials; // if the depth may have several parts
    struct store direct;    // if the sums can be in the result: the store of what is added to them
    struct panels prepared; // the whole right operand
};

// arrange.c

// Sorts the labels into batch, rows, columns and depth, and lowers the operands.
void arrange_product(struct product *product, int right, int depth_side);
// The same, but leaves the left operand alone.
void arrange_right(struct product *product, int right, int depth_side);
const struct dim *own_extent(const struct product *product, int side);
// The rows that share a right operand, if the groups are even.
const struct dim *usual_rows(const struct product *product);
// The batches that have tasks of their own. A task visits each group of rows that its block meets.
const struct dim *task_batches(const struct product *product);
// Whether that operand has the axis along which the stored result has unit stride.
bool has_fastest_axis(const struct product *product, int side);
struct factor whole_left(const struct product *product);
struct factor whole_right(const struct product *product);

// quantized.c

struct quantized recognise_quantized(const struct product *product, const struct expr *value);

// method.c and choose.c: the first half of the plan, which says how operands are multiplied, and
// all of it. The second leaves the product arranged as the plan says.

void choose_method(struct product *product, const struct plan_request *request);
void choose_plan(struct product *product, const struct plan_request *request);

// direct.c

// The stores of the epilogue, with placeholders for the sums.
store_list sketch_epilogue(const struct product *product);
struct store find_direct_result(struct product *product);

// updates.c

bool is_update(const struct product *product, const struct member *member);
bool has_updates(const struct product *product);
// Gives that block of the update, in scratch.
struct matrix form_update(const struct product *product, const struct node *update,
                          struct span rows, struct span columns);

// grid.c

struct grid cut_product(const struct product *product);
// How many multiply-adds would take as long as a block of that size.
const struct dim *block_work(const struct product *product, const struct dim *rows,
                             const struct dim *columns, const struct dim *depth);
// That work as the cost that begin_phase() takes.
const struct dim *block_cost(const struct product *product, const struct dim *work);
// A block's depth is a multiple of this.
int64_t depth_unit(const struct product *product);

// formats.c. These follow the plan, and `factor` gives only spans.

// Panels, as yet in no buffer, for that much of the right operand, and the elements that they take.
struct panels lay_out_right(const struct product *product, const struct dim *columns,
                            const struct dim *depth, const struct dim **elements);
void pack_right_block(const struct product *product, struct factor factor, struct panels to);
// The part of `panels` from a column that starts a panel, and from the start of a block's depth,
// on.
struct panels right_from(const struct product *product, struct panels panels,
                         const struct expr *column, const struct expr *depth);
// Stores the entries of the format's table, if it has one, and gives their buffer.
const struct buffer *fill_table(const struct product *product);
struct matrix lay_out_left_block(const struct product *product, struct factor factor,
                                 const struct dim **elements);
// The part of such a block from a multiple of the depth's unit on.
struct matrix left_from(const struct product *product, struct matrix block,
                        const struct expr *depth);
void pack_left_block(const struct product *product, struct factor factor, struct matrix to);

// prepare.c

// Whether `value` is made from constants alone, which the program may pack once.
bool is_preparable(const struct product *product, const struct expr *value);
// Adds the step that packs the right operand, and gives its panels.
struct panels prepare_right(const struct product *user);
