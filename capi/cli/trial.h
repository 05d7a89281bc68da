// One program being run, timed and checked: `run` has one, and `compare` has two.
#pragma once

#include "capi/cli/inputs.h"

struct trial {
    const jit_graph *graph;
    jit_program *program;
    jit_program_info info;

    const struct inputs *inputs;
    jit_tensor *outputs;
    const char **output_names;
    jit_tensor *arguments; // the inputs, but with its output in the place of each that is updated
    jit_run_options run_options;
    size_t scratch_bytes;

    int repeat;
    double run_ms;               // the median
    jit_kernel_profile *profile; // NULL, or each kernel's median
    jit_difference *differences; // NULL until checked
    bool mismatch;
};

struct trial compile_trial(struct scope *scope, const jit_graph *graph,
                           const jit_compile_options *settings);
// Gives the trial its inputs, and memory for its outputs.
void bind_trial(struct scope *scope, const struct options *options, const struct inputs *inputs,
                struct trial *trial);
double now_ms(void);
// Gives the milliseconds that it took.
double run_once(const struct trial *trial);
// Of one run, as its kernels count them.
double count_flops(const struct trial *trial);
// The trials take turns, so that a change in the machine's speed falls on all alike.
void time_trials(struct scope *scope, const struct options *options, int default_repeat,
                 struct trial *trials, int count);
// Holds the outputs against the reference interpreter. On a mismatch, says where.
void check_trial(struct scope *scope, struct trial *trial);
