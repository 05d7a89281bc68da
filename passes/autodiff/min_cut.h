// The minimum cut of a flow network.
#pragma once

#include "ir/context.h"

enum {
    VERTEX_SOURCE,
    VERTEX_SINK,
    FIRST_FREE_VERTEX,
};

// Edges come in pairs, so that edge e ^ 1 is the reverse of edge e.
struct flow_edge {
    int to, next;
    double room;
};

struct network {
    struct context *context;
    int vertex_count;
    int *first; // of each vertex's edges, or -1
    LIST(struct flow_edge) edges;
};

struct network network_create(struct context *context, int vertex_count);
// The capacity may be infinite, if every path from the source to the sink has one that is not.
void network_connect(struct network *network, int from, int to, double capacity);

// For each vertex, whether it is on the sink's side. Of equal cuts, this is the nearest to the
// sink.
const bool *minimum_cut(struct network *network);
