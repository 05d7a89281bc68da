#include "jit/run.h"

#include "capi/bind.h"
#include "capi/program.h"

_Static_assert(sizeof(struct kernel_profile) == sizeof(jit_kernel_profile) &&
                   offsetof(struct kernel_profile, flops) == offsetof(jit_kernel_profile, flops),
               "a kernel_profile is a jit_kernel_profile");

static jit_status read_run(const jit_program *program, const jit_run_options *given,
                           struct run *run) {
    jit_run_options options;
    jit_status status = read_run_options(given, &options);
    *run = (struct run){.program = program_of(program),
                        .threads = options.threads,
                        .symbols = options.symbols,
                        .workspace = options.workspace,
                        .workspace_bytes = options.workspace_bytes,
                        .host = {options.parallel_for, options.parallel_data},
                        .profile = (struct kernel_profile *)options.profile};
    return status;
}

static jit_status finish(struct context *context) {
    context_release(context);
    return status_of(context);
}

jit_status jit_program_workspace(const jit_program *program, const jit_run_options *options,
                                 size_t *bytes) {
    REQUIRE(program);
    REQUIRE(bytes);
    struct run run;
    jit_status status = read_run(program, options, &run);
    if (status != JIT_OK)
        return status;
    struct context context = {0};
    run_workspace_size(&context, &run, bytes);
    return finish(&context);
}

jit_status jit_program_run(const jit_program *program, const jit_tensor *inputs, int input_count,
                           const jit_tensor *outputs, int output_count,
                           const jit_run_options *options) {
    REQUIRE(program);
    struct run run;
    jit_status status = read_run(program, options, &run);
    if (status != JIT_OK)
        return status;
    run.inputs = views_of(inputs);
    run.outputs = views_of(outputs);
    const struct graph *graph = run.program->snapshot->graph;
    struct context context = {0};
    if (check_tensor_count(&context, "input", inputs, input_count, graph->inputs.count) &&
        check_tensor_count(&context, "output", outputs, output_count, graph->outputs.count))
        run_program(&context, &run);
    return finish(&context);
}
