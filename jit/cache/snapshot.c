#include "jit/cache/snapshot.h"

#include "jit/host/memory.h"
#include "jit/run/binding.h"
#include "passes/pipeline.h"

#include <string.h>

struct taking {
    struct snapshot *snapshot;
    const struct graph *source;
};

static void fill(void *data) {
    const struct taking *taking = data;
    struct snapshot *snapshot = taking->snapshot;
    struct context *context = &snapshot->context;
    snapshot->graph = graph_clone(context, taking->source, NULL);
    if (!snapshot->graph)
        return;
    rule_set_retain(rule_set_of(snapshot->graph->library));
    snapshot->form = canonical_form(context, snapshot->graph);
    snapshot->needed_symbols = needed_symbols(context, snapshot->graph);
    snapshot->stride_symbols = stride_symbols(context, snapshot->graph);
}

struct snapshot *snapshot_take(struct context *context, const struct graph *graph) {
    struct snapshot *snapshot = heap_zeroed(context, sizeof *snapshot);
    snapshot->references = 1;
    if (work_within(context, &snapshot->context, fill, &(struct taking){snapshot, graph}))
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
}

static bool same_numbering(struct numbering a, struct numbering b) {
    return a.count == b.count && memcmp(a.own, b.own, (size_t)a.count * sizeof *a.own) == 0;
}

// Only what equal forms leave open.
static bool same_port(const struct port *a, const struct port *b) {
    if (strcmp(a->name, b->name) != 0 || a->role != b->role || !a->strides != !b->strides)
        return false;
    for (int axis = 0; a->strides && axis < a->node->rank; axis++)
        if (dim_equals(a->node->shape[axis], 1) &&
            !(dim_is_constant(a->strides[axis]) &&
              dim_equals(b->strides[axis], a->strides[axis]->constant)))
            return false;
    return true;
}

// A profile tells of values by their names.
static bool same_name(const struct node *a, const struct node *b) {
    return a->name && b->name ? strcmp(a->name, b->name) == 0 : a->name == b->name;
}

bool snapshot_describes(const struct snapshot *snapshot, const struct graph *graph,
                        const struct canonical_form *form) {
    const struct graph *kept = snapshot->graph;
    bool same = kept->library == graph->library && kept->symbols.count == graph->symbols.count &&
                bytes_equal(snapshot->form.bytes, form->bytes) &&
                same_numbering(snapshot->form.inputs, form->inputs) &&
                same_numbering(snapshot->form.outputs, form->outputs) &&
                same_numbering(snapshot->form.symbols, form->symbols);
    for (int i = 0; same && i < graph->symbols.count; i++)
        same = strcmp(kept->symbols.items[i], graph->symbols.items[i]) == 0;
    for (int i = 0; same && i < graph->inputs.count + graph->outputs.count; i++)
        same = same_port(graph_port(kept, i), graph_port(graph, i));
    for (int i = 0; same && i < form->values.count; i++)
        same = same_name(snapshot->form.values.items[i], form->values.items[i]);
    return same;
}

struct snapshot *snapshot_retain(struct snapshot *snapshot) {
    snapshot->references++;
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot) {
    if (!snapshot || !was_last_reference(&snapshot->references))
        return;
    if (snapshot->graph)
        rule_set_release(rule_set_of(snapshot->graph->library));
    context_release(&snapshot->context);
    heap_free(snapshot);
}
