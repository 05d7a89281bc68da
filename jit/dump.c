#include "jit/dump.h"

#include "ir/text.h"
#include "jit/compile/planning.h"
#include "jit/run/binding.h"

static const char *const *port_names(struct context *context, const struct graph *graph) {
    int count = graph->inputs.count + graph->outputs.count;
    const char **names = NEW(context, const char *, count);
    for (int i = 0; i < count; i++)
        names[i] = text_quote_name(context, graph_port(graph, i)->name);
    return names;
}

static const struct plan *plan_of(struct context *context, const struct graph *graph,
                                  const struct settings *settings, bool warns) {
    struct planning planning = {.explains = warns && wants_warnings(settings)};
    if (!graph || !planning_rewrite(context, graph, settings, &planning) ||
        !planning_group(&planning))
        return NULL;
    if (warns)
        log_warnings(&planning, settings);
    return planning.plan;
}

static const char *dump_optimized(struct context *context, const struct graph *graph,
                                  const struct settings *settings) {
    struct planning planning = {.explains = wants_warnings(settings)};
    if (!planning_rewrite(context, graph, settings, &planning))
        return NULL;
    log_warnings(&planning, settings);
    return text_print_graph(context, planning.graph);
}

// The plan that the run would follow.
static const char *dump_run(struct context *context, const struct graph *graph,
                            const struct settings *settings, struct dumped_run run) {
    const int64_t *symbols = run_symbols(context, graph, run);
    const struct plan *plan = symbols ? plan_of(context, graph, settings, true) : NULL;
    const struct dim *const *known =
        plan && graph->symbols.count ? specialized_symbols(plan, settings, symbols) : NULL;
    if (known)
        plan = plan_of(context, graph_clone(context, graph, known), settings, false);
    return plan && !failed(context) ? dump_plan(plan, settings, symbols) : NULL;
}

const char *dump_stage(struct context *context, const struct graph *graph, enum stage stage,
                       const struct settings *settings, struct dumped_run run) {
    if (stage == STAGE_PLAN && run.threads > 0)
        return dump_run(context, graph, settings, run);
    if (stage == STAGE_GRAPH)
        return text_print_graph(context, graph);
    if (stage == STAGE_OPTIMIZED)
        return dump_optimized(context, graph, settings);
    const struct plan *plan = plan_of(context, graph, settings, true);
    if (!plan)
        return NULL;
    if (stage == STAGE_PLAN)
        return dump_plan(plan, settings, NULL);
    if (stage == STAGE_DOT)
        return plan_dot(context, plan);
    return dump_steps(plan, port_names(context, graph), stage, settings);
}
