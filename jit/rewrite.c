#include "jit/rewrite.h"

#include "passes/pipeline.h"

struct rewrite_list rewrite_list_create(struct context *context, int count) {
    return (struct rewrite_list){count, NEW(context, const char *, count),
                                 NEW(context, int, count)};
}

static void list_rewrites(struct rewriting *rewriting) {
    const struct pipeline_report *report = rewriting->report;
    rewriting->rewrites = rewrite_list_create(rewriting->graph->context, report->firings.count);
    for (int i = 0; i < report->firings.count; i++) {
        rewriting->rewrites.names[i] = report->firings.items[i].name;
        rewriting->rewrites.firings[i] = report->firings.items[i].count;
    }
}

bool rewrite_graph(struct context *context, const struct graph *source,
                   const struct settings *settings, struct rewriting *rewriting) {
    rewriting->graph = graph_clone(context, source, NULL);
    rewriting->report = NEW(context, struct pipeline_report, 1);
    if (!rewriting->graph ||
        !run_pipeline(rewriting->graph, &(struct pipeline_options){.disable = settings->disable},
                      rewriting->report))
        return false;
    list_rewrites(rewriting);
    return true;
}

// The canonical form leaves these strides out, so the code must not depend on them either.
static void forget_idle_strides(struct context *context, struct port *ports, int count) {
    for (int i = 0; i < count; i++) {
        const struct node *node = ports[i].node;
        if (!ports[i].strides)
            continue;
        const struct dim *const *dense = dense_strides(context, node->shape, node->rank);
        const struct dim **strides = NEW(context, const struct dim *, node->rank);
        for (int axis = 0; axis < node->rank; axis++)
            strides[axis] = dim_equals(node->shape[axis], 1) ? dense[axis] : ports[i].strides[axis];
        ports[i].strides = strides;
    }
}

bool rewrite_group(struct rewriting *rewriting) {
    struct graph *graph = rewriting->graph;
    forget_idle_strides(graph->context, graph->inputs.items, graph->inputs.count);
    forget_idle_strides(graph->context, graph->outputs.items, graph->outputs.count);
    struct fusions *fusions = &rewriting->report->fusions;
    rewriting->plan = group_kernels(graph, fusions);
    for (int i = 0; i < FUSION_COUNT; i++)
        if (fusions->firings[i] > 0)
            report_firings(graph->context, rewriting->report, fusion_names[i], fusions->firings[i]);
    list_rewrites(rewriting);
    return rewriting->plan && !failed(graph->context);
}

const struct graph *rewrite_to_primitives(struct context *context, const struct graph *source) {
    struct graph *graph = graph_clone(context, source, NULL);
    return graph && expand_calls(graph) ? graph : NULL;
}

const uint64_t *rules_digest(const struct graph *graph) {
    return graph->library->digest;
}
