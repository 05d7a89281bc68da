// Computes values with no code generation: each matmul, with its scale, bias and cast, by one call
// of oneDNN, and the rest by the interpreter. It is lazy, and remembers what it has computed.
#pragma once

#include "ir/graph.h"

struct evaluator;
struct tensor;

// `graph` holds only primitives, and need not have been rewritten. It, `symbols` and `inputs`,
// which the caller has bound and checked, are only read, and must outlive the evaluator. oneDNN
// uses at most `threads` threads. All memory is in `context`.
struct evaluator *evaluator_create(struct context *context, const struct graph *graph,
                                   const int64_t *symbols, const struct tensor *inputs,
                                   int threads);

// The value of any node of the graph, live or not. NULL on an error.
const struct tensor *evaluator_value(struct evaluator *evaluator, const struct node *node);

// Computes every output into `outputs`, which may be inputs too. False on an error.
bool evaluator_run(struct evaluator *evaluator, const struct tensor *outputs);

// How many times oneDNN has been called.
int evaluator_library_calls(const struct evaluator *evaluator);
