// The steps from which a random graph grows. Each takes a value and gives another, or NULL where it
// does not apply.
#pragma once

#include "ir/build.h"
#include "tests/support/estimate.h"
#include "tests/support/trial.h"

enum {
    RANDOM_MAX_RANK = 5,
    RANDOM_MAX_SYMBOLS = 8
};

struct grower {
    struct context *context;
    struct choices *choices;
    struct graph *graph;
    int64_t symbols[RANDOM_MAX_SYMBOLS];
    LIST(const struct dim *) extents; // few, so that values often fit together
    LIST(struct estimate) estimates;  // by node id
    node_list values;
    int64_t max_elements;
};

struct node *grow_input(struct grower *grower, enum dtype dtype, const struct dim *const *shape,
                        int rank);
const struct dim *grow_extent(struct grower *grower);
enum dtype grow_dtype(struct grower *grower);
// NULL for dense ones.
const struct dim *const *grow_strides(struct grower *grower, const struct dim *const *shape,
                                      int rank, bool is_input);
// One of the values so far, most often a recent one.
struct node *grow_pick(struct grower *grower);

typedef struct node *(*grow_step)(struct grower *grower, struct node *x);

struct node *grow_elementwise(struct grower *grower, struct node *x);
struct node *grow_cast(struct grower *grower, struct node *x);
struct node *grow_view(struct grower *grower, struct node *x);
struct node *grow_reduction(struct grower *grower, struct node *x);
struct node *grow_contraction(struct grower *grower, struct node *x);
struct node *grow_indexing(struct grower *grower, struct node *x);
struct node *grow_scan(struct grower *grower, struct node *x);
struct node *grow_ranking(struct grower *grower, struct node *x);
struct node *grow_grouped_contraction(struct grower *grower, struct node *x);
struct node *grow_write(struct grower *grower, struct node *x);
struct node *grow_window(struct grower *grower, struct node *x);
// A contraction of windows.
struct node *grow_convolution(struct grower *grower, struct node *x);
