// From a kernel plan to tile IR with each distinct kernel found once.
#pragma once

#include "codegen/schedule.h"

struct lowering {
    struct schedule *schedule;
    LIST(const char *) kernel_texts; // the distinct ones, in order of first use
    LIST(int) first_steps;           // for each of those, the step that first uses it
    int *step_kernels;               // for each step, its place among them
};

// Fills in a zeroed `lowering`, in the context of the plan's graph. False on an error.
bool lower_plan(const struct plan *plan, const struct target *target, bool pack_constants,
                struct lowering *lowering);

// target_find(), which asks LLVM about the host.
bool lower_find_target(struct context *context, const char *name, bool to_run,
                       struct target *target);
