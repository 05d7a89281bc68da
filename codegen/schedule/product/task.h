// What a task of a product owns, and where it is among the others.
#pragma once

#include "codegen/schedule/product/product.h"

struct task {
    struct span rows, columns, depth;
    const struct expr *row_block, *column_block, *depth_block, *part;
    const struct expr *is_first, *is_last; // block of the depth
    // In the phase before the products, where tasks pack what they share.
    const struct expr *is_early;
    const struct buffer *table;
};

// groups.c

// The rows of a block that come after the last group.
struct span ungrouped_rows(const struct product *product, struct span block);
// Loops over the groups that have rows in a block, and gives those rows: for a gemv, one by one.
struct span enter_row_groups(const struct product *product, struct span block);
// Gives the steps of the current group.
struct span enter_depth_group(const struct product *product);

// operands.c: each gives an operand's block as the mma reads it, and packs it first if the plan
// says so.

struct matrix left_block(const struct product *product, const struct task *task, struct span strip,
                         const struct expr *strip_index);
struct panels right_block(const struct product *product, const struct task *task);
// `packed`, decoded into plain panels.
struct panels unpack_block(const struct product *product, const struct task *task,
                           struct panels packed);
// What an mma on `read` should fetch meanwhile. With one tile of rows that is just a little further
// on.
struct prefetch weights_ahead(const struct product *product, const struct task *task,
                              const struct panels *read, bool has_one_tile);
