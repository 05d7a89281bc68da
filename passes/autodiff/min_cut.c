// Dinic's algorithm, with distances taken from the sink.
#include "passes/autodiff/min_cut.h"

#include <math.h>

struct network network_create(struct context *context, int vertex_count) {
    struct network network = {context, vertex_count, NEW(context, int, vertex_count)};
    for (int i = 0; i < vertex_count; i++)
        network.first[i] = -1;
    return network;
}

static void add_edge(struct network *network, int from, int to, double room) {
    PUSH(network->context, network->edges, (struct flow_edge){to, network->first[from], room});
    network->first[from] = network->edges.count - 1;
}

void network_connect(struct network *network, int from, int to, double capacity) {
    add_edge(network, from, to, capacity);
    add_edge(network, to, from, 0);
}

// Each array has an item for each vertex.
struct search {
    int *distances; // to the sink by edges with room, or -1
    int *untried;   // the next edge to follow
    int *path;      // edges from the source; also the queue of vertices while measuring
};

// Tells whether the source can reach the sink.
static bool measure(const struct network *network, struct search search) {
    const struct flow_edge *edges = network->edges.items;
    for (int i = 0; i < network->vertex_count; i++) {
        search.distances[i] = -1;
        search.untried[i] = network->first[i];
    }
    int count = 0;
    search.distances[VERTEX_SINK] = 0;
    search.path[count++] = VERTEX_SINK;
    for (int i = 0; i < count; i++) {
        int vertex = search.path[i];
        for (int e = network->first[vertex]; e >= 0; e = edges[e].next) {
            if (edges[e ^ 1].room > 0 && search.distances[edges[e].to] < 0) {
                search.distances[edges[e].to] = search.distances[vertex] + 1;
                search.path[count++] = edges[e].to;
            }
        }
    }
    return search.distances[VERTEX_SOURCE] >= 0;
}

static void fill_path(struct flow_edge *edges, const int *path, int length) {
    double flow = INFINITY;
    for (int i = 0; i < length; i++)
        flow = fmin(flow, edges[path[i]].room);
    for (int i = 0; i < length; i++) {
        edges[path[i]].room -= flow;
        edges[path[i] ^ 1].room += flow;
    }
}

static void fill_shortest_paths(struct network *network, struct search search) {
    struct flow_edge *edges = network->edges.items;
    for (int length = 0; length >= 0;) {
        int vertex = length ? edges[search.path[length - 1]].to : VERTEX_SOURCE;
        int e = search.untried[vertex];
        if (vertex == VERTEX_SINK) {
            fill_path(edges, search.path, length);
            length = 0;
        } else if (e < 0) {
            search.distances[vertex] = -1;
            length--;
        } else if (edges[e].room > 0 &&
                   search.distances[edges[e].to] == search.distances[vertex] - 1) {
            search.path[length++] = e;
        } else {
            search.untried[vertex] = edges[e].next;
        }
    }
}

const bool *minimum_cut(struct network *network) {
    struct context *context = network->context;
    int count = network->vertex_count;
    struct search search = {NEW(context, int, count), NEW(context, int, count),
                            NEW(context, int, count)};
    while (measure(network, search))
        fill_shortest_paths(network, search);
    bool *reaches_sink = NEW(context, bool, count);
    for (int i = 0; i < count; i++)
        reaches_sink[i] = search.distances[i] >= 0;
    return reaches_sink;
}
