// Checking a node and inferring its type.
#pragma once

#include "ir/graph.h"

// Given the op, operands and attributes, fills in the type and makes the attributes canonical.
// `shape` is the room that the node's shape is put in. False on an error.
bool infer_node(struct graph *graph, struct node *node, const struct dim *shape[MAX_RANK]);
