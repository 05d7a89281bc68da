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

const char *dump_stage(struct context *context, const struct graph *graph, enum stage stage,
                       const struct settings *settings) {
    if (stage == STAGE_GRAPH)
        return text_print_graph(context, graph);
    struct planning planning = {0};
    if (!planning_rewrite(context, graph, settings, &planning))
        return NULL;
    if (stage == STAGE_OPTIMIZED)
        return text_print_graph(context, planning.graph);
    if (!planning_group(&planning))
        return NULL;
    if (stage == STAGE_PLAN)
        return dump_plan(planning.plan, settings);
    if (stage == STAGE_DOT)
        return plan_dot(context, planning.plan);
    return dump_steps(planning.plan, port_names(context, graph), stage, settings);
}
