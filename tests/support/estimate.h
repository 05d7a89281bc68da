// What is known about a random value before it is computed. It tells a generator which ops are safe
// to apply, and the test how far two right answers can differ: often not at all.
#pragma once

#include "ir/node.h"

struct estimate {
    double bound; // on the magnitude
    double error; // on the distance from the true value, in any order of summing
    int grain;    // with no error, the value is a multiple of 2^-grain
};

// Of an input as a trial fills it.
struct estimate estimate_input(enum dtype dtype);

// Of any other node. The operand of a log or a root, a divisor and a power's base must be at least
// 1. The error is infinite where rounding could change the result by a jump.
struct estimate estimate_node(const struct node *node, const struct estimate *operands,
                              const int64_t *symbols);

// Whether a value is finite and known well enough for a wrong one to show.
bool estimate_is_useful(struct estimate estimate, enum dtype dtype);

// The extents' product once symbols are bound.
int64_t bound_size(const struct dim *const *shape, int rank, const int64_t *symbols);
