// Checking a caller's tensors against a graph's ports, and finding the symbols from them. Nothing
// here allocates, except to word an error.
#pragma once

#include "ir/tensor.h"

#define UNBOUND INT64_MIN

// Laid out as the public jit_tensor is, so that a caller's array is read where it lies.
struct __attribute__((may_alias)) view {
    void *data;
    enum dtype dtype;
    int rank;
    const int64_t *shape;
    const int64_t *strides; // NULL for dense row-major
};

// A run's tensors, numbered together: the inputs and then the outputs.
struct binding_site {
    const struct graph *graph;
    const struct view *inputs;
    const struct view *outputs; // NULL where only the inputs, or no tensors, are known
    int64_t *symbols;
};

static inline int site_count(const struct binding_site *site) {
    return site->graph->inputs.count + (site->outputs ? site->graph->outputs.count : 0);
}

static inline bool site_is_output(const struct binding_site *site, int i) {
    return i >= site->graph->inputs.count;
}

static inline const struct view *site_view(const struct binding_site *site, int i) {
    return site_is_output(site, i) ? &site->outputs[i - site->graph->inputs.count]
                                   : &site->inputs[i];
}

static inline int port_count(const struct graph *graph) {
    return graph->inputs.count + graph->outputs.count;
}

static inline struct port *graph_port(const struct graph *graph, int i) {
    return i < graph->inputs.count ? &graph->inputs.items[i]
                                   : &graph->outputs.items[i - graph->inputs.count];
}

// Such as "input 'x'".
const char *port_label(struct context *context, const struct graph *graph, int i);

bool view_is_empty(const struct view *view);
// The view's strides, which are written to `dense` if it has none.
const int64_t *view_strides(const struct view *view, int64_t *dense);
// Between tensors of one type and shape that are not empty and do not overlap.
void view_copy(const struct view *from, const struct view *to);
// The interpreter's tensors for `count` views.
struct tensor *tensors_of(struct context *context, const struct view *views, int count);

// For each symbol, whether a run must have its value. The others occur only in strides and in
// unused inputs.
const bool *needed_symbols(struct context *context, const struct graph *graph);
// For each symbol, whether it occurs in a declared stride.
const bool *stride_symbols(struct context *context, const struct graph *graph);

// UNBOUND if `dim` depends on an unbound symbol. False on overflow.
bool bound_value(const struct dim *dim, const int64_t *symbols, int64_t *value);

// Each of the following gives false on an error.

// Sets `symbols` to `given`, which may be NULL or hold UNBOUND.
bool bind_given(struct context *context, const struct graph *graph, const int64_t *given,
                int64_t *symbols);
// Checks types and shapes, and binds what they and then the strides fix. With `partial`, a tensor
// of rank -1 is skipped.
bool bind_tensors(struct context *context, const struct binding_site *site, bool partial);
// Checks the requirements whose symbols are bound.
bool bind_check(struct context *context, const struct graph *graph, const int64_t *symbols);
// Demands the needed symbols, sets the rest to 0, and checks the requirements.
bool bind_finish(struct context *context, const struct graph *graph, const bool *needed,
                 int64_t *symbols);

// What a port's strides are for a tensor that has been bound to it.
const int64_t *declared_strides(const struct port *port, const struct view *view,
                                const int64_t *symbols, int64_t *strides);
// Whether every tensor is laid out as declared, wherever that makes a difference.
bool strides_are_declared(const struct binding_site *site);
