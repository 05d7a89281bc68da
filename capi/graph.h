// What the handles for rules, graphs and values hold.
#pragma once

#include "jit/cache/snapshot.h"
#include "passes/pipeline.h"
#include "passes/substitute.h"

#include <gradfuse/jit.h>

struct jit_rules {
    const struct rule_set *set; // retained; each addition replaces it
};

// Replacements that were asked for in terms of one state of the graph.
struct batch {
    struct survey *survey; // of that state; NULL until it is needed
    edit_list edits;
    struct node *const *images; // what its values have become; NULL until the edits are made
};

struct jit_graph {
    struct graph *graph;
    const struct rule_set *rules;        // retained
    struct context storage;              // holds `graph`, unless that is lent
    _Atomic(struct snapshot *) snapshot; // compiling fills it in; edits drop it

    bool lent; // to a host's pass
    struct batch batch;
    struct table moved; // from a node's id to what earlier batches have made of it
    int replacement_count;
};

static inline struct node *node_of(const jit_value *value) {
    return (struct node *)value;
}

static inline jit_value *value_of(struct node *node) {
    return (jit_value *)node;
}

// The set of `rules`, or the built-in one for NULL. NULL on an error, which is left in `context`.
const struct rule_set *rules_of(struct context *context, const jit_rules *rules);

// A new handle for a copy of the live part of `source`. NULL on an error, left in `context`.
jit_graph *graph_handle_copy(struct context *context, const struct graph *source);

// Runs `work` on the handle's graph under a guard, and gives the status with its message set. After
// a failure the graph has the ports, symbols and requirements that it had before.
jit_status graph_edit(jit_graph *handle, void (*work)(struct graph *graph, void *data), void *data);

// Abandons the work unless `value` is one of the graph's.
void require_own_value(struct context *context, const struct graph *graph, const jit_value *value);

// Makes the replacements that a pass has asked for.
jit_status graph_finish_replacing(jit_graph *handle);
