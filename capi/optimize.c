// Running the rewrite passes alone.
#include "capi/graph.h"
#include "capi/status.h"

struct optimization {
    const struct graph *source;
    jit_optimize_options options;
    bool wants_log;
    jit_graph *result;
    char *log;
};

static void optimize(struct context *context, void *data) {
    struct optimization *work = data;
    struct pipeline_options options = {work->options.passes, work->options.disable,
                                       work->options.print_each, work->options.explain,
                                       work->wants_log};
    struct pipeline_report report = {0};
    struct graph *graph = graph_clone(context, work->source, NULL);
    if (!graph || !run_pipeline(graph, &options, &report))
        return;
    for (int i = 0; i < report.warnings.count; i++)
        append(context, &report.log, "# %s\n", report.warnings.items[i]);
    if (work->wants_log)
        work->log = text_for_caller(context, text_string(&report.log));
    work->result = graph_handle_copy(context, graph);
}

jit_status jit_graph_optimize(const jit_graph *graph, const jit_optimize_options *options,
                              jit_graph **optimized, char **log) {
    REQUIRE(graph);
    REQUIRE(optimized);
    struct optimization work = {.source = graph->graph, .wants_log = log != NULL};
    jit_status status = READ_SIZED(jit_optimize_options, &work.options, options);
    if (status == JIT_OK)
        status = run_guarded(optimize, &work);
    if (status != JIT_OK) {
        jit_text_release(work.log);
        return status;
    }
    *optimized = work.result;
    if (log)
        *log = work.log;
    return JIT_OK;
}
