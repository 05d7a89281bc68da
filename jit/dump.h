// Showing the stages of compiling.
#pragma once

#include "ir/plan.h"
#include "jit/settings.h"

// The values are those of the public jit_stage.
enum stage {
    STAGE_GRAPH,
    STAGE_OPTIMIZED,
    STAGE_PLAN,
    STAGE_DOT,
    STAGE_TILE,
    STAGE_LLVM,
    STAGE_ASSEMBLY,
    STAGE_COUNT,
};

// Only reads `graph`. NULL on an error.
const char *dump_stage(struct context *context, const struct graph *graph, enum stage stage,
                       const struct settings *settings);

// The plan for Graphviz, with a cluster for each kernel.
const char *plan_dot(struct context *context, const struct plan *plan);
// The stages after the plan. `port_names` has the inputs' and then the outputs'. NULL on an error.
const char *dump_steps(const struct plan *plan, const char *const *port_names, enum stage stage,
                       const struct settings *settings);

// The plan's text, and which of its products the target leaves to oneDNN. NULL on an error.
const char *dump_plan(const struct plan *plan, const struct settings *settings);
