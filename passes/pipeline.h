// Running the phases of rewriting on a graph. docs/rules.md lists them.
#pragma once

#include "passes/group.h"
#include "passes/rule_set.h"

// Zeroed options run everything. Lists of names have commas between; an unknown name is an error.
struct pipeline_options {
    const char *passes;  // phases, host passes or single rules to run in order; NULL for all
    const char *disable; // phases, host passes, rules and fusion_names to leave out
    bool print_each;     // adds the graph after each pass to the log
    const char *explain; // "RULE" or "RULE@VALUE"
    bool finds_misses;   // for the warnings, which costs another search by each added rule
};

struct firing {
    const char *name;
    int count;
};

// Lives in the graph's context. Start it zeroed.
struct pipeline_report {
    LIST(struct firing) firings; // of what fired at all, in the order of the passes
    struct fusions fusions;      // with `disabled` filled in, to pass to group_kernels()
    name_list warnings;          // of each added rule that ran and never fired
    struct text log;
};

// Adds to the firings of `name`, which is not copied.
void report_firings(struct context *context, struct pipeline_report *report, const char *name,
                    int count);

// Rewrites `graph`, whose library is a rule set's, in place. With all passes, only primitives are
// left. `options` may be NULL. False on an error.
bool run_pipeline(struct graph *graph, const struct pipeline_options *options,
                  struct pipeline_report *report);

bool has_added_rules(const struct library *library);
// Runs the added rules of the phases before `expand`, which would find no calls in a gradient.
// False on an error.
bool rewrite_before_differentiating(struct graph *graph);
