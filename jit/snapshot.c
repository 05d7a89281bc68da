#include "jit/snapshot.h"

#include "jit/binding.h"
#include "jit/memory.h"
#include "passes/pipeline.h"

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
}

struct snapshot *snapshot_take(struct context *context, const struct graph *graph) {
    struct snapshot *snapshot = heap_zeroed(context, sizeof *snapshot);
    snapshot->references = 1;
    if (work_within(context, &snapshot->context, fill, &(struct taking){snapshot, graph}))
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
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
