// A graph's canonical form: bytes that are equal only for graphs that compute the same thing.
//
// Names, places, roles, dead values, strides on axes of extent 1, and the order in which ops, ports
// and symbols were declared take no part in it.
#pragma once

#include "ir/bytes.h"
#include "ir/graph.h"

// A graph's ports or symbols in the order in which its canonical form meets them.
struct numbering {
    int count;
    const int *own;       // for each canonical position, the graph's own
    const int *canonical; // the reverse; -1 for a symbol that the form does not mention
};

struct canonical_form {
    struct bytes bytes;
    struct digest digest;
    struct numbering inputs, outputs, symbols;
    node_list values; // in the order in which the form has them
};

// Only reads `graph`.
struct canonical_form canonical_form(struct context *context, const struct graph *graph);
