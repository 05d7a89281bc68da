// Holding computed outputs against the reference interpreter. Each element is allowed what the
// roundings on its way could have moved it by: see docs/numerics.md.
#pragma once

#include "ir/interpret.h"

// The element that uses most of its allowance. It is wrong when error > tolerance.
struct difference {
    double error;     // relative to the output's largest finite value; infinite for a stray NaN
    double tolerance; // on the same scale
    int64_t element;  // in row-major order
    double expected, actual;
};

static inline bool difference_is_allowed(const struct difference *difference) {
    return difference->error <= difference->tolerance;
}

// Interprets the graph on `inputs` and gives a difference for each of `outputs`. False on an error;
// a mismatch is none.
bool compare_with_reference(const struct interpreter *interpreter, const struct tensor *inputs,
                            const struct tensor *outputs, struct difference *differences);

// Allows nothing, except that any two NaNs are equal, and so are the two zeros.
struct difference compare_exactly(const struct tensor *expected, const struct tensor *actual);
