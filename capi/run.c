#include "jit/run.h"

#include "capi/bind.h"
#include "capi/program.h"
#include "jit/run/stamps.h"

static struct run run_of(const jit_program *program, const jit_run_options *options) {
    return (struct run){.program = program_of(program),
                        .threads = options->threads,
                        .symbols = options->symbols,
                        .workspace = options->workspace,
                        .workspace_bytes = options->workspace_bytes,
                        .host = {options->parallel_for, options->parallel_data}};
}

static jit_status finish(struct context *context) {
    context_release(context);
    return status_of(context);
}

jit_status jit_program_workspace(const jit_program *program, const jit_run_options *options,
                                 size_t *bytes) {
    REQUIRE(program);
    REQUIRE(bytes);
    jit_run_options ours;
    jit_status status = read_run_options(options, &ours);
    if (status != JIT_OK)
        return status;
    struct run run = run_of(program, &ours);
    struct context context = {0};
    run_workspace_size(&context, &run, bytes);
    return finish(&context);
}

jit_status jit_program_repack(const jit_program *program) {
    REQUIRE(program);
    const struct program *own = program_of(program);
    for (int i = 0; own->addresses && i < own->snapshot->graph->inputs.count; i++)
        forget_address(&own->addresses[i]);
    return JIT_OK;
}

struct profiling {
    struct run run;
    int kernel_count;
    jit_kernel_profile *entries;
};

static void profile_kernels(struct context *context, void *data) {
    struct profiling *work = data;
    work->run.profile = NEW(context, struct kernel_profile, work->kernel_count);
    if (!run_program(context, &work->run))
        return;
    for (int i = 0; i < work->kernel_count; i++) {
        const struct kernel_profile *kernel = &work->run.profile[i];
        jit_kernel_profile entry = {.name = kernel->name,
                                    .milliseconds = kernel->milliseconds,
                                    .flops = kernel->flops,
                                    .bytes = kernel->bytes,
                                    .value = kernel->value};
        write_sized_item(work->entries, i, &entry, sizeof entry);
    }
}

static jit_status run_with_profile(const struct run *run, const jit_run_options *options) {
    jit_status status = jit_program_wait((const jit_program *)run->program);
    if (status != JIT_OK)
        return status;
    struct profiling work = {*run, program_kernel_count(run->program->compiled), options->profile};
    work.run.on_kernel = options->on_kernel;
    work.run.kernel_data = options->kernel_data;
    if (options->profile_count < work.kernel_count)
        return refuse(JIT_ERROR_INVALID, "`profile_count` is %d; expected room for %d kernels",
                      options->profile_count, work.kernel_count);
    if (work.kernel_count > 0)
        status = check_sized(work.entries, "jit_kernel_profile");
    return status == JIT_OK ? run_guarded(profile_kernels, &work) : status;
}

jit_status jit_program_run(const jit_program *program, const jit_tensor *inputs, int input_count,
                           const jit_tensor *outputs, int output_count,
                           const jit_run_options *options) {
    REQUIRE(program);
    jit_run_options ours;
    jit_status status = read_run_options(options, &ours);
    if (status != JIT_OK)
        return status;
    struct run run = run_of(program, &ours);
    run.inputs = views_of(inputs);
    run.outputs = views_of(outputs);
    const struct graph *graph = run.program->snapshot->graph;
    struct context context = {0};
    if (!check_tensor_count(&context, "input", inputs, input_count, graph->inputs.count) ||
        !check_tensor_count(&context, "output", outputs, output_count, graph->outputs.count))
        return finish(&context);
    if (ours.profile)
        return run_with_profile(&run, &ours);
    run_program(&context, &run);
    return finish(&context);
}
