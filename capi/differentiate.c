#include "capi/graph.h"
#include "capi/status.h"
#include "passes/autodiff.h"

#include <string.h>

struct differentiation {
    const struct graph *source;
    jit_gradient_options options;
    bool as_pair;
    jit_graph *forward, *backward;
};

// A backward graph takes inputs by name, and would be handed the new value of one that was updated.
static void require_intact_inputs(const struct graph *forward, const struct graph *backward) {
    for (int i = 0; i < forward->outputs.count; i++) {
        int input = updated_input(&forward->outputs.items[i]);
        const char *name = input < 0 ? NULL : forward->inputs.items[input].name;
        if (name && table_find(&backward->input_names, name, strlen(name)))
            abandon(forward->context, FAILURE_UNSUPPORTED,
                    "the backward graph needs input `%s`, which output `%s` updates; use one joint "
                    "graph, or leave out `updates`",
                    name, forward->outputs.items[i].name);
    }
}

static void build_graphs(struct context *context, void *data) {
    struct differentiation *work = data;
    struct port_selection inputs = {work->options.inputs, work->options.input_count};
    struct port_selection outputs = {work->options.outputs, work->options.output_count};
    struct primal_ports primal;
    struct graph *graph = graph_clone(context, work->source, NULL);
    if (!graph || !rewrite_before_differentiating(graph) ||
        !differentiate(graph, inputs, outputs, &primal))
        return;
    if (work->as_pair) {
        const struct graph *backward = split_backward(graph, primal);
        if (backward)
            require_intact_inputs(graph, backward);
        work->backward = backward ? graph_handle_copy(context, backward) : NULL;
        if (!work->backward)
            return;
    }
    work->forward = graph_handle_copy(context, graph);
}

jit_status jit_graph_differentiate(const jit_graph *graph, const jit_gradient_options *options,
                                   jit_graph **forward, jit_graph **backward) {
    REQUIRE(graph);
    REQUIRE(forward);
    struct differentiation work = {.source = graph->graph, .as_pair = backward != NULL};
    jit_status status = READ_SIZED(jit_gradient_options, &work.options, options);
    if (status == JIT_OK)
        status = run_guarded(build_graphs, &work);
    if (status != JIT_OK) {
        jit_graph_release(work.backward);
        return status;
    }
    *forward = work.forward;
    if (backward)
        *backward = work.backward;
    return JIT_OK;
}
