// A plan scheduled for a target, and the distinct kernels of its steps. Steps whose tile IR prints
// alike share a kernel, and so are compiled once.
#pragma once

#include "codegen/schedule.h"
#include "jit/settings.h"

struct kernel_set {
    struct schedule *schedule;
    LIST(const char *) texts; // of each kernel, in order of first use
    LIST(int) first_steps;    // for each kernel, the step that first uses it
    int *step_kernels;        // for each step, its kernel
};

// Fills in a zeroed `kernel_set`, in the context of the plan's graph. False on an error.
bool kernel_set_create(const struct plan *plan, const struct target *target,
                       const struct settings *settings, struct kernel_set *kernel_set);

// target_find() as a user of LLVM, which it asks about the host.
bool choose_target(struct context *context, const char *name, bool to_run, struct target *target);
