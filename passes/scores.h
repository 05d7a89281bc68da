// Telling attention's scores from other products, by dataflow and by cost.
#pragma once

#include "ir/node.h"

struct scores {
    bool *is_source;  // by id: a contraction or reduction that gives scores
    bool *is_made_of; // by id: it is one, or comes from one with nothing accumulated between
};

// `order` lists primitives, operands first.
struct scores find_scores(const struct graph *graph, node_list order);
