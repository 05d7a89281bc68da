// What is known about the values of an s64 expression, as dims. Schedules size their scratch by
// this, and comparisons fold by it.
#pragma once

#include "codegen/expr.h"

// Inclusive bounds that hold for every binding; NULL where none is known.
struct range {
    const struct dim *low, *high;
};

struct range index_range(struct context *context, const struct expr *index);
bool index_is_nonnegative(struct context *context, const struct expr *index);
// Whether it widens a 4-bit code, or the low four bits of a narrow integer.
bool index_is_nibble(const struct expr *index);
bool index_is_multiple(const struct expr *index, int64_t factor);

// An upper bound on the bits of any number in a dim, or in the dims of a sum. A graph may compute
// with integers of any size, and those must wrap rather than overflow a dim. So arithmetic whose
// result might pass SAFE_BITS is neither folded nor bounded.
int dim_bits(const struct dim *dim);
int index_bits(const struct expr *index);

enum {
    SAFE_BITS = 58
};
