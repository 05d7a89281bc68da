// Holding a run's outputs against the reference interpreter.
#include "capi/bind.h"
#include "capi/graph.h"
#include "ir/compare.h"

#include <inttypes.h>

struct check {
    const struct graph *graph;
    const jit_tensor *inputs, *outputs;
    int input_count, output_count;
    jit_run_options options;
    jit_difference *differences;
};

// Such as "[0, 3, 7]".
static const char *index_text(struct context *context, const jit_tensor *tensor, int64_t element) {
    const char *rest = "";
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        rest = formatted(context, "%s%" PRId64 "%s", axis ? ", " : "",
                         element % tensor->shape[axis], rest);
        element /= tensor->shape[axis];
    }
    return formatted(context, "[%s]", rest);
}

static void check_outputs(struct context *context, void *data) {
    const struct check *check = data;
    const int64_t *symbols =
        bind_caller_tensors(context, check->graph, check->inputs, check->input_count,
                            check->outputs, check->output_count, check->options.symbols);
    if (failed(context))
        return;
    struct interpreter interpreter = {context, check->graph, symbols,
                                      interpreter_threads(&check->options)};
    struct difference *found = NEW(context, struct difference, check->output_count);
    if (!compare_with_reference(
            &interpreter, tensors_of(context, views_of(check->inputs), check->input_count),
            tensors_of(context, views_of(check->outputs), check->output_count), found))
        return;
    for (int i = 0; i < check->output_count; i++) {
        const struct difference *worst = &found[i];
        jit_difference entry = {.error = worst->error,
                                .tolerance = worst->tolerance,
                                .element = worst->element,
                                .expected = worst->expected,
                                .actual = worst->actual};
        if (check->differences)
            write_sized_item(check->differences, i, &entry, sizeof entry);
        if (!difference_is_allowed(worst))
            fail(context, FAILURE_MISMATCH,
                 "output '%s' is %.9g at %s, where the reference has %.9g: the error is %.3g, and "
                 "the tolerance %.3g",
                 check->graph->outputs.items[i].name, worst->actual,
                 index_text(context, &check->outputs[i], worst->element), worst->expected,
                 worst->error, worst->tolerance);
    }
}

jit_status jit_graph_check(const jit_graph *graph, const jit_tensor *inputs, int input_count,
                           const jit_tensor *outputs, int output_count,
                           const jit_run_options *options, jit_difference *differences) {
    REQUIRE(graph);
    if (output_count < 0)
        return refuse(JIT_ERROR_INVALID, "%s: `output_count` is negative", __func__);
    struct check check = {graph->graph, inputs,       outputs,
                          input_count,  output_count, .differences = differences};
    jit_status status = read_run_options(options, &check.options);
    if (status == JIT_OK && differences && output_count > 0)
        status = check_sized(differences, "jit_difference");
    return status == JIT_OK ? run_guarded(check_outputs, &check) : status;
}
