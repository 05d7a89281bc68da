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

// A run whose cost the plan reports, unless `threads` is 0.
struct dumped_run {
    int threads;
    const char *dims; // NULL, or such as "B=8,S=128"
};

// Only reads `graph`. NULL on an error.
const char *dump_stage(struct context *context, const struct graph *graph, enum stage stage,
                       const struct settings *settings, struct dumped_run run);

// The plan for Graphviz, with a cluster for each kernel.
const char *plan_dot(struct context *context, const struct plan *plan);
// The stages after the plan. `port_names` has the inputs' and then the outputs'. NULL on an error.
const char *dump_steps(const struct plan *plan, const char *const *port_names, enum stage stage,
                       const struct settings *settings);

// The value of each of the graph's symbols, and then the thread count. NULL on an error.
const int64_t *run_symbols(struct context *context, const struct graph *graph,
                           struct dumped_run run);
// What the symbols are in the variant that such a run takes, or NULL if it takes none.
const struct dim *const *specialized_symbols(const struct plan *plan,
                                             const struct settings *settings,
                                             const int64_t *symbols);
// The plan's text, with its products' plans, and their costs if there are `symbols`. NULL on an
// error.
const char *dump_plan(const struct plan *plan, const struct settings *settings,
                      const int64_t *symbols);
