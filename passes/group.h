// Grouping: deciding which values each kernel computes.
#pragma once

#include "ir/plan.h"

// The decisions that can be turned off by name, and are counted beside the rules' firings.
enum fusion {
    FUSION_ATTENTION,
    FUSION_MASK_GRADIENT,
    FUSION_HOISTING, // gives work on constants kernels of its own
    FUSION_COUNT,
};

extern const char *const fusion_names[FUSION_COUNT];

struct fusions {
    bool disabled[FUSION_COUNT];
    int firings[FUSION_COUNT];
};

// Plans any graph of primitives. It fuses best in the normal form of normalize.h. NULL on an error.
struct plan *group_kernels(struct graph *graph, struct fusions *fusions);
