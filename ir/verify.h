// Checks that a graph keeps the IR's invariants, as after a pass that we did not write.
#pragma once

#include "ir/graph.h"

// Derives every live node's type again, and checks the ports and that every dim names only the
// graph's own symbols. Only reads `graph`, and leaves the first fault in `context`.
bool graph_verify(struct context *context, const struct graph *graph);
