// What holds for an integer under every binding, as plain numbers.
//
// This is all that the emitter may learn about a dim that is not constant, since it is all that
// tile_text() says of one.
#pragma once

#include "ir/dim.h"

#define MAX_ALIGNMENT INT64_C(4096)

struct bounds {
    double low, high;  // inclusive; infinite where none is known
    int64_t alignment; // a power of two that divides it, up to MAX_ALIGNMENT
};

struct bounds bounds_unknown(void);
struct bounds bounds_of_dim(const struct dim *dim);

struct bounds bounds_add(struct bounds a, struct bounds b);
struct bounds bounds_mul(struct bounds a, struct bounds b);
// Rounds down; 0 when the divisor is 0.
struct bounds bounds_quotient(struct bounds a, struct bounds b);
struct bounds bounds_min(struct bounds a, struct bounds b);
struct bounds bounds_max(struct bounds a, struct bounds b);
// Of a value that is one or the other.
struct bounds bounds_either(struct bounds a, struct bounds b);

// Whether a - b is the same under every binding, and what.
bool dim_distance(const struct dim *a, const struct dim *b, int64_t *distance);

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}
