#include "jit/compile/planning.h"

#include "passes/pipeline.h"

struct rewrite_list rewrite_list_create(struct context *context, int count) {
    return (struct rewrite_list){count, NEW(context, const char *, count),
                                 NEW(context, int, count)};
}

static void list_rewrites(struct planning *planning) {
    const struct pipeline_report *report = planning->report;
    planning->rewrites = rewrite_list_create(planning->graph->context, report->firings.count);
    for (int i = 0; i < report->firings.count; i++) {
        planning->rewrites.names[i] = report->firings.items[i].name;
        planning->rewrites.firings[i] = report->firings.items[i].count;
    }
}

bool planning_rewrite(struct context *context, const struct graph *source,
                      const struct settings *settings, struct planning *planning) {
    planning->graph = graph_clone(context, source, NULL);
    planning->report = NEW(context, struct pipeline_report, 1);
    struct pipeline_options options = {.disable = settings->disable,
                                       .finds_misses = planning->explains};
    if (!planning->graph || !run_pipeline(planning->graph, &options, planning->report))
        return false;
    planning->report->fusions.disabled[FUSION_HOISTING] |= !settings->pack_constants;
    planning->warnings = planning->report->warnings;
    list_rewrites(planning);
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

bool planning_group(struct planning *planning) {
    struct graph *graph = planning->graph;
    forget_idle_strides(graph->context, graph->inputs.items, graph->inputs.count);
    forget_idle_strides(graph->context, graph->outputs.items, graph->outputs.count);
    // Code reads an updated input from the memory of its output.
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.items[i].updates)
            graph->inputs.items[updated_input(&graph->outputs.items[i])].strides =
                graph->outputs.items[i].strides;
    struct fusions *fusions = &planning->report->fusions;
    planning->plan = group_kernels(graph, fusions);
    for (int i = 0; i < FUSION_COUNT; i++)
        if (fusions->firings[i] > 0)
            report_firings(graph->context, planning->report, builtin_title(graph, fusion_names[i]),
                           fusions->firings[i]);
    for (int i = 0; planning->plan && i < planning->plan->warnings.count; i++)
        PUSH(graph->context, planning->warnings, planning->plan->warnings.items[i]);
    list_rewrites(planning);
    return planning->plan && !failed(graph->context);
}

void log_warnings(const struct planning *planning, const struct settings *settings) {
    for (int i = 0; i < planning->warnings.count; i++)
        log_message(&settings->logger, LOG_WARNING, "%s", planning->warnings.items[i]);
}

struct replanning {
    struct context context;
    const struct graph *source;
    const struct settings *settings;
};

static void replan(void *data) {
    struct replanning *work = data;
    struct planning planning = {.explains = true};
    if (planning_rewrite(&work->context, work->source, work->settings, &planning) &&
        planning_group(&planning))
        log_warnings(&planning, work->settings);
}

void plan_for_warnings(const struct graph *source, const struct settings *settings) {
    struct replanning work = {.source = source, .settings = settings};
    context_guard(&work.context, replan, &work);
    context_release(&work.context);
}

const struct graph *expanded_copy(struct context *context, const struct graph *source) {
    struct graph *graph = graph_clone(context, source, NULL);
    return graph && expand_calls(graph) ? graph : NULL;
}

const uint64_t *rules_digest(const struct graph *graph) {
    return graph->library->digest;
}
