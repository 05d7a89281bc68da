// The stages from a graph to tile IR, which compiling and dumping share.
#pragma once

#include "codegen/schedule.h"
#include "jit/settings.h"
#include "passes/pipeline.h"

// Start it zeroed. Each stage fills in its part, in the context of `graph`.
struct lowering {
    struct graph *graph;
    struct pipeline_report report;
    struct plan *plan;
    struct schedule *schedule;
    LIST(const char *) kernel_texts; // the distinct ones, in order of first use
    LIST(int) first_steps;           // for each of those, the step that first uses it
    int *step_kernels;               // for each step, its place among them
};

// Each gives false on an error. The first only reads `source`.
bool lower_rewrite(struct context *context, const struct graph *source,
                   const struct settings *settings, struct lowering *lowering);
bool lower_group(struct lowering *lowering);
bool lower_schedule(struct lowering *lowering, const struct target *target, bool pack_constants);

// target_find(), which asks LLVM about the host.
bool lower_find_target(struct context *context, const struct settings *settings, bool to_run,
                       struct target *target);
