#include "capi/bind.h"

#include "jit/host/threads.h"
#include "jit/run/overlap.h"

#define SAME_FIELD(field) (offsetof(struct view, field) == offsetof(jit_tensor, field))
_Static_assert(sizeof(struct view) == sizeof(jit_tensor) && SAME_FIELD(data) && SAME_FIELD(dtype) &&
                   SAME_FIELD(rank) && SAME_FIELD(shape) && SAME_FIELD(strides),
               "a view is a jit_tensor");
_Static_assert(MAX_RANK == JIT_MAX_RANK, "the public limit is the IR's");

bool check_tensor_count(struct context *context, const char *kind, const jit_tensor *tensors,
                        int count, int expected) {
    if (count != expected)
        return fail(context, FAILURE_INVALID, "the graph has %d %s%s, but was given %d", expected,
                    kind, expected == 1 ? "" : "s", count);
    return count == 0 || tensors || fail(context, FAILURE_INVALID, "the %ss are NULL", kind);
}

jit_status read_run_options(const jit_run_options *given, jit_run_options *options) {
    jit_status status = READ_SIZED(jit_run_options, options, given);
    if (status != JIT_OK)
        return status;
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return refuse(options->threads < 0 ? JIT_ERROR_INVALID : JIT_ERROR_LIMIT,
                      "the thread count is %d; expected 0 to %d", options->threads, MAX_THREADS);
    if (options->threads == 0)
        options->threads = threads_allowed();
    return JIT_OK;
}

int interpreter_threads(const jit_run_options *options) {
    return !options->parallel_for && threads_openmp_is_safe() ? options->threads : 1;
}

const int64_t *bind_caller_tensors(struct context *context, const struct graph *graph,
                                   const jit_tensor *inputs, int input_count,
                                   const jit_tensor *outputs, int output_count,
                                   const int64_t *given_symbols) {
    struct binding_site site = {graph, views_of(inputs),
                                output_count == -1 ? NULL : views_of(outputs),
                                NEW(context, int64_t, graph->symbols.count)};
    bool bound = check_tensor_count(context, "input", inputs, input_count, graph->inputs.count) &&
                 (output_count == -1 || check_tensor_count(context, "output", outputs, output_count,
                                                           graph->outputs.count)) &&
                 bind_given(context, graph, given_symbols, site.symbols) &&
                 bind_tensors(context, &site, false) &&
                 bind_finish(context, graph, needed_symbols(context, graph), site.symbols) &&
                 check_addresses(context, &site);
    return bound ? site.symbols : NULL;
}
