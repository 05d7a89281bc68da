#include "capi/graph.h"
#include "capi/status.h"
#include "passes/autodiff.h"

struct differentiation {
    const struct graph *source;
    jit_gradient_options options;
    bool as_pair;
    jit_graph *forward, *backward;
};

static void build_graphs(struct context *context, void *data) {
    struct differentiation *work = data;
    struct port_selection inputs = {work->options.inputs, work->options.input_count};
    struct port_selection outputs = {work->options.outputs, work->options.output_count};
    struct primal_ports primal;
    struct graph *graph = graph_clone(context, work->source, NULL);
    if (!graph || !differentiate(graph, inputs, outputs, &primal))
        return;
    if (work->as_pair) {
        const struct graph *backward = split_backward(graph, primal);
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
