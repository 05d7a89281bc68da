// Finding the tiles of a chain that need no work.
//
// A mask is any predicate on positions or small tensors under which the row program comes out the
// same for every key: no sum changes, and no product is needed. It is found by assuming the
// predicate and simplifying, so causal masks, windows and padding need no case of their own. An
// additive mask is found in the same way, by assuming that it is very low.
#pragma once

#include "codegen/schedule/row_program.h"

struct closure {
    const struct expr *is_open; // of an element; NULL if no predicate was found
    expr_list additive;         // or else masks that are added to the scores
    // An f64 in scratch, which must be set to the highest of those masks where tiles are skipped.
    const struct expr *ceiling;
    expr_list values; // of each work where it is closed, and with no key; empty if there is no mask
    // The simplifying took these row values to be so low that their exp is 0. They must be checked:
    // a row with every key masked by a finite value is uniform, and not empty.
    expr_list vanishing;
};

struct closure find_closure(struct builder *builder, const struct row_program *program,
                            const struct expr *query, const struct expr *key);

// Whether a tile is closed, given the highest value that a mask of either kind has in it.
const struct expr *closes(struct builder *builder, const struct expr *highest,
                          const struct expr *mask);

// Whether the exp of `value` is 0.
const struct expr *vanishes(struct builder *builder, const struct expr *value);

bool is_zero(const struct expr *value);
