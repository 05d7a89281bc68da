// The reference interpreter: what a graph means, computed in the plainest way. Every value is
// rounded to its type, and sums are taken in f64. It shares no indexing code with the compiler.
#pragma once

#include "ir/tensor.h"

struct interpreter {
    struct context *context; // receives errors, and keeps no memory
    const struct graph *graph;
    const int64_t *symbols; // a value for each of the graph's symbols
    int threads;            // below 2, OpenMP is never entered
};

// Any node but an input, from its operands' tensors. The result may be a strided view of an
// operand or of a constant's data, and is the caller's to release. False on an error.
bool interpret_node(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, struct tensor *result);

// `inputs` has a tensor of the right type and shape for each input. `outputs` receives a new dense
// tensor for each output, which the caller releases. On an error it receives none.
bool interpret_graph(const struct interpreter *interpreter, const struct tensor *inputs,
                     struct tensor *outputs);

// A node's extents once symbols are bound. False on an error.
bool interpret_shape(const struct interpreter *interpreter, const struct node *node,
                     int64_t *shape);
