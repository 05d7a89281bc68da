// The engine's side of the passes: from a caller's graph to a kernel plan.
#pragma once

#include "ir/syntax.h"
#include "jit/settings.h"
#include "passes/group.h"

// The rules and passes that fired.
struct rewrite_list {
    int count;
    const char **names;
    int *firings;
};

struct rewrite_list rewrite_list_create(struct context *context, int count);

// Start it zeroed, but for `explains`. It lives in the context of `graph`.
struct planning {
    struct graph *graph;
    struct pipeline_report *report;
    struct rewrite_list rewrites;
    struct plan *plan;
    bool explains;      // the warnings will be read, and so are worth some time
    name_list warnings; // of what was asked for in vain
};

// The two stages, in order. Each gives false on an error, and `source` is only read.
bool planning_rewrite(struct context *context, const struct graph *source,
                      const struct settings *settings, struct planning *planning);
bool planning_group(struct planning *planning);

static inline bool wants_warnings(const struct settings *settings) {
    return settings->warns && log_wants(&settings->logger, LOG_WARNING);
}

void log_warnings(const struct planning *planning, const struct settings *settings);
// Plans `source` only to log its warnings. It gives none if that fails.
void plan_for_warnings(const struct graph *source, const struct settings *settings);

// A copy of `source` with definitions expanded and nothing rewritten. NULL on an error.
const struct graph *expanded_copy(struct context *context, const struct graph *source);

// Two words that stand for the graph's rules and passes.
const uint64_t *rules_digest(const struct graph *graph);
