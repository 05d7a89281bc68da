// Computes values with no code generation: each matmul, with its scale, bias and cast, by one call
// of oneDNN, and the rest by the interpreter. It is lazy, and remembers what it has computed.
#pragma once

#include "ir/graph.h"

struct evaluator;
struct tensor;

// `graph` need not have been rewritten. It, `symbols` and `inputs`, which the caller has bound and
// checked, are only read, and must outlive the evaluator. Errors go to `context`. NULL on an error.
struct evaluator *evaluator_create(struct context *context, const struct graph *graph,
                                   const int64_t *symbols, const struct tensor *inputs,
                                   int threads);
// Frees the tensors, which are not in the context's arena. Call it after any failure too.
void evaluator_release(struct evaluator *evaluator);

// The value of any node of the graph, live or not, dense and with no offset. NULL on an error.
const struct tensor *evaluator_value(struct evaluator *evaluator, const struct node *node);

// Computes every output into `outputs`, which may be inputs too, and forgets each value on the way
// after its last use. False on an error.
bool evaluator_run(struct evaluator *evaluator, const struct tensor *outputs);

// How many times oneDNN has been called.
int evaluator_library_calls(const struct evaluator *evaluator);

// Whether oneDNN can be loaded. Without it, a matmul is an error. False on an error too.
bool evaluator_can_multiply(struct context *context);
