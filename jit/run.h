// Running a program on a caller's tensors.
#pragma once

#include "jit/program.h"
#include "jit/run/binding.h"
#include "jit/run/dispatch.h"

struct kernel_profile {
    const char *name, *value;
    double milliseconds, flops, bytes;
};

struct run {
    struct program *program;
    const struct view *inputs, *outputs; // one for each port
    int threads;
    const int64_t *symbols; // may be NULL
    void *workspace;        // may be NULL
    size_t workspace_bytes;
    struct host_threads host;
    struct kernel_profile *profile; // may be NULL
    // With a profile, NULL or as in jit_run_options.
    void (*on_kernel)(const char *name, const char *value, void *data);
    void *kernel_data;
};

// Neither needs a guard around it, and both give false on an error.
bool run_program(struct context *context, const struct run *run);
// Reads no tensors.
bool run_workspace_size(struct context *context, const struct run *run, size_t *bytes);
