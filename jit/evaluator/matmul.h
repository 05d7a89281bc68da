// Finding the matmul that a value ends, however it is spelled, and computing all of it at once.
#pragma once

#include "ir/interpret.h"
#include "jit/evaluator/onednn.h"
#include "passes/normalize/view.h"

// cast((a b) op operand op operand ...)
struct matmul {
    struct node *product;      // a contraction
    struct axis_view views[2]; // of its operands
    int step_count;
    enum op ops[MAX_EPILOGUE_STEPS];
    struct node *sources[2 + MAX_EPILOGUE_STEPS]; // the views' bases, then each step's operand
    enum dtype dtype;
    bool by_library;
};

// Says which values on the way back to the product must exist in their own right.
struct lookback {
    bool (*is_wanted)(const struct node *node, const void *data);
    const void *data;
};

// Whether `node` ends a matmul. May add nodes to `graph`.
bool matmul_find(struct graph *graph, const int64_t *symbols, struct node *node,
                 struct lookback lookback, struct matmul *matmul);

// `sources` has a tensor for each of the matmul's. False on an error.
bool matmul_compute(const struct interpreter *interpreter, const struct matmul *matmul,
                    const struct tensor *sources, struct tensor *result);
