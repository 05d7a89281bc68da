// Taking back what failed or abandoned work has added to a graph. Nodes need no taking back.
#pragma once

#include "ir/graph.h"

struct checkpoint {
    int symbols, inputs, outputs, requirements;
};

struct checkpoint graph_checkpoint(const struct graph *graph);
// Allocates nothing, so it is safe after a lack of memory.
void graph_roll_back(struct graph *graph, struct checkpoint checkpoint);
