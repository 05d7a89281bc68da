// Constant folding.
#pragma once

#include "ir/graph.h"

// What `node` is if that can be worked out now, or else `node`. A constant whose elements are all
// the same becomes the broadcast of a scalar, which is what patterns take for a number.
struct node *fold_constant(struct graph *graph, struct node *node);
