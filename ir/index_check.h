// What the engines share of check_index.
#pragma once

#include "ir/context.h"

// The indices that an op accepts: from `low` up to but excluding `high`.
struct index_range {
    const char *op;
    int64_t low, high;
};

static inline bool is_in_range(struct index_range range, int64_t index) {
    return index >= range.low && index < range.high;
}

// Fails the context, and gives false.
bool refuse_index(struct context *context, struct index_range range, int64_t index);
