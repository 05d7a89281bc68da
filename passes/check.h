// The rule checker. It looks for counterexamples at small random types, and proves nothing.
#pragma once

#include "ir/library.h"

struct check_options {
    const char *only;           // names with commas between, or NULL for all
    const struct library *stop; // this library and its parents are left out; may be NULL
    int trials;                 // for each rule and gradient; 0 for the default
    uint64_t seed;
};

// Checks rewrite rules and gradients, and adds the findings to `report`. If any is wrong or could
// not be tried, fails the context with FAILURE_MISMATCH.
void check_library(struct context *context, const struct library *library,
                   const struct check_options *options, struct text *report);
