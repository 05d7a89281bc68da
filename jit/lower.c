#include "jit/lower.h"

#include "jit/process.h"

#include <string.h>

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

bool lower_rewrite(struct context *context, const struct graph *source,
                   const struct settings *settings, struct lowering *lowering) {
    lowering->graph = graph_clone(context, source, NULL);
    return lowering->graph &&
           run_pipeline(lowering->graph, &(struct pipeline_options){.disable = settings->disable},
                        &lowering->report);
}

bool lower_group(struct lowering *lowering) {
    struct graph *graph = lowering->graph;
    forget_idle_strides(graph->context, graph->inputs.items, graph->inputs.count);
    forget_idle_strides(graph->context, graph->outputs.items, graph->outputs.count);
    struct fusions *fusions = &lowering->report.fusions;
    lowering->plan = group_kernels(graph, fusions);
    for (int i = 0; i < FUSION_COUNT; i++)
        if (fusions->firings[i] > 0)
            report_firings(graph->context, &lowering->report, fusion_names[i], fusions->firings[i]);
    return lowering->plan && !failed(graph->context);
}

bool lower_schedule(struct lowering *lowering, const struct target *target, bool pack_constants) {
    struct context *context = lowering->graph->context;
    const struct schedule *schedule = lowering->schedule =
        schedule_plan(lowering->plan, target, pack_constants);
    if (!schedule || failed(context))
        return false;
    struct table seen = {0};
    lowering->step_kernels = NEW(context, int, schedule->steps.count);
    for (int s = 0; s < schedule->steps.count; s++) {
        const char *text = tile_text(context, schedule->steps.items[s].kernel);
        void **first = table_slot(context, &seen, text, strlen(text));
        if (!*first) {
            *first = &lowering->step_kernels[s];
            lowering->step_kernels[s] = lowering->kernel_texts.count;
            PUSH(context, lowering->kernel_texts, text);
            PUSH(context, lowering->first_steps, s);
        }
        lowering->step_kernels[s] = *(int *)*first;
    }
    return !failed(context);
}

struct search {
    struct context *context;
    const char *name;
    bool to_run;
    struct target *target;
};

static void find_target(void *data) {
    const struct search *search = data;
    target_find(search->context, search->name, search->to_run, search->target);
}

bool lower_find_target(struct context *context, const struct settings *settings, bool to_run,
                       struct target *target) {
    return process_use_llvm(context, find_target,
                            &(struct search){context, settings->target, to_run, target});
}
