// Finding the tiles of a chain that need no work.
//
// A mask is any predicate on positions or small tensors under which the row program comes out the
// same for every key: no sum changes, and no product is needed. It is found by assuming the
// predicate and simplifying, so causal masks, windows and padding need no case of their own.
#pragma once

#include "codegen/schedule/row_program.h"

struct closure {
    const struct expr *is_open; // of an element; NULL if no mask was found
    expr_list values;           // of each work where it is closed; none varies with the key
    // The simplifying took these row values to be so low that their exp is 0. They must be checked:
    // a row with every key masked by a finite value is uniform, and not empty.
    expr_list vanishing;
};

struct closure find_closure(struct builder *builder, const struct row_program *program,
                            const struct expr *key);

// Whether the exp of `value` is 0.
const struct expr *vanishes(struct builder *builder, const struct expr *value);

bool is_zero(const struct expr *value);
