// A graph as it was when it was compiled, with its canonical form. It never changes, and is shared
// by counting: a graph's handle remembers it, so that compiling again need not read the graph.
#pragma once

#include "ir/hash.h"

#include <stdatomic.h>

struct snapshot {
    atomic_int references;
    struct context context;
    const struct graph *graph; // its rule set is retained
    struct canonical_form form;
    const bool *needed_symbols; // see needed_symbols()
    const bool *stride_symbols; // see stride_symbols()
};

// NULL on an error.
struct snapshot *snapshot_take(struct context *context, const struct graph *graph);
// Whether the snapshot can stand for `graph`, whose form is given: it has the same form and rules,
// and its ports and symbols are declared alike.
bool snapshot_describes(const struct snapshot *snapshot, const struct graph *graph,
                        const struct canonical_form *form);
struct snapshot *snapshot_retain(struct snapshot *snapshot);
// Accepts NULL.
void snapshot_release(struct snapshot *snapshot);
