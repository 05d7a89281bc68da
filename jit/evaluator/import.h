// The evaluator's own copy of a graph, with calls expanded, made as values are asked for.
#pragma once

#include "ir/graph.h"

struct import {
    const struct graph *source;
    struct graph *graph;
    struct table images;
};

// Starts with the symbols and the inputs. False on an error.
bool import_begin(struct import *import, struct context *context, const struct graph *source);
// The primitive that stands for `node` of the source. NULL on an error.
struct node *import_node(struct import *import, const struct node *node);
