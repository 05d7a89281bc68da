#include "capi/cli/trial.h"

#include "capi/cli/statistics.h"
#include "capi/cli/tensor.h"

#include <stdio.h>
#include <time.h>

static void release_program(void *program) {
    jit_program_release(program);
}

struct trial compile_trial(struct scope *scope, const jit_graph *graph,
                           const jit_compile_options *settings) {
    struct trial trial = {.graph = graph, .info.size = sizeof trial.info};
    require(jit_compile_graph(graph, settings, &trial.program));
    scope_hold(scope, trial.program, release_program);
    require(jit_program_query(trial.program, &trial.info));
    return trial;
}

void bind_trial(struct scope *scope, const struct options *options, const struct inputs *inputs,
                struct trial *trial) {
    trial->inputs = inputs;
    trial->outputs = NEW(scope, jit_tensor, trial->info.output_count);
    trial->output_names = NEW(scope, const char *, trial->info.output_count);
    trial->arguments = NEW(scope, jit_tensor, inputs->count);
    for (int i = 0; i < inputs->count; i++)
        trial->arguments[i] = inputs->tensors[i];
    for (int i = 0; i < trial->info.output_count; i++) {
        jit_port port = {.size = sizeof port};
        require(jit_program_output(trial->program, i, inputs->symbols, &port));
        trial->outputs[i] = create_tensor(scope, &port);
        trial->output_names[i] = port.name;
        if (port.updates >= 0)
            trial->arguments[port.updates] = trial->outputs[i];
    }
    trial->run_options = (jit_run_options){
        .size = sizeof trial->run_options, .threads = options->threads, .symbols = inputs->symbols};
    require(jit_program_workspace(trial->program, &trial->run_options, &trial->scratch_bytes));
}

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

double run_once(const struct trial *trial) {
    jit_run_options options = trial->run_options;
    options.profile_count = trial->info.kernel_count;
    options.profile = trial->profile;
    // Each run updates the same values in place, and putting those back is no part of its time.
    for (int i = 0; i < trial->inputs->count; i++)
        if (trial->arguments[i].data != trial->inputs->tensors[i].data)
            require(jit_tensor_copy(&trial->inputs->tensors[i], &trial->arguments[i]));
    double start = now_ms();
    require(jit_program_run(trial->program, trial->arguments, trial->inputs->count, trial->outputs,
                            trial->info.output_count, &options));
    return now_ms() - start;
}

static jit_kernel_profile *new_profile(struct scope *scope, const struct trial *trial) {
    jit_kernel_profile *profile = NEW(scope, jit_kernel_profile, trial->info.kernel_count);
    profile->size = sizeof *profile;
    return profile;
}

double count_flops(const struct trial *trial) {
    struct scope scope = {0};
    struct trial profiled = *trial;
    double flops = 0;
    profiled.profile = new_profile(&scope, trial);
    if (trial->info.kernel_count > 0)
        run_once(&profiled);
    for (int i = 0; i < trial->info.kernel_count; i++)
        flops += profiled.profile[i].flops;
    scope_release(&scope);
    return flops;
}

static size_t profiled_kernels(const struct trial *trial) {
    return trial->profile ? (size_t)trial->info.kernel_count : 0;
}

void time_trials(struct scope *scope, const struct options *options, int default_repeat,
                 struct trial *trials, int count) {
    size_t repeat = (size_t)(options->repeat ? options->repeat : default_repeat);
    // For each trial, a row of whole runs and then a row for each kernel.
    double **times = NEW(scope, double *, count);
    for (int i = 0; i < count; i++) {
        if (options->profile)
            trials[i].profile = new_profile(scope, &trials[i]);
        times[i] = NEW(scope, double, (profiled_kernels(&trials[i]) + 1) * repeat);
        // The interpreter is slow and has nothing to warm, so it runs once unless asked for more.
        if (options->engine != JIT_ENGINE_REFERENCE || options->repeat)
            run_once(&trials[i]);
    }
    for (size_t round = 0; round < repeat; round++) {
        for (int i = 0; i < count; i++) {
            times[i][round] = run_once(&trials[i]);
            for (size_t kernel = 0; kernel < profiled_kernels(&trials[i]); kernel++)
                times[i][(kernel + 1) * repeat + round] = trials[i].profile[kernel].milliseconds;
        }
    }
    for (int i = 0; i < count; i++) {
        trials[i].repeat = (int)repeat;
        trials[i].run_ms = median(times[i], (int)repeat);
        for (size_t kernel = 0; kernel < profiled_kernels(&trials[i]); kernel++)
            trials[i].profile[kernel].milliseconds =
                median(times[i] + (kernel + 1) * repeat, (int)repeat);
    }
}

void check_trial(struct scope *scope, struct trial *trial) {
    trial->differences = NEW(scope, jit_difference, trial->info.output_count);
    trial->differences->size = sizeof(jit_difference);
    jit_status status =
        jit_graph_check(trial->graph, trial->inputs->tensors, trial->inputs->count, trial->outputs,
                        trial->info.output_count, &trial->run_options, trial->differences);
    trial->mismatch = status == JIT_ERROR_MISMATCH;
    if (trial->mismatch)
        fprintf(stderr, "gradfuse: %s\n", jit_last_error());
    else
        require(status);
}
