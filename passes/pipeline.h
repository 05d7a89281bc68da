// Rule sets, and running the phases of rewriting on a graph.
#pragma once

#include "ir/library.h"
#include "passes/group.h"

// A pass in C that a host has added.
struct host_pass {
    const char *name, *version;
    enum phase after;
    // Gives the number of values that it replaced. Fails the graph's context on an error.
    int (*run)(struct graph *graph, const struct host_pass *pass);
    const void *data;
};

// A library with the passes that go with it. It never changes, and is shared by counting: adding to
// one makes a new set, which holds its parent.
struct rule_set;

// The embedded rules, read on first use. NULL on an error, which is left in `context`. They last as
// long as the process, so retaining and releasing them is allowed but not needed.
const struct rule_set *rule_set_builtin(struct context *context);

// Each gives a new set for the caller to release, or NULL with the error in `context`.
const struct rule_set *rule_set_parse(struct context *context, const struct rule_set *parent,
                                      const char *text, size_t size, const char *name);
// Copies the pass, with its names and `data_size` bytes of its data.
const struct rule_set *rule_set_add_pass(struct context *context, const struct rule_set *parent,
                                         const struct host_pass *pass, size_t data_size);

// Whoever keeps a graph or a clone of it must retain the set that its library belongs to.
const struct rule_set *rule_set_retain(const struct rule_set *set);
void rule_set_release(const struct rule_set *set);

// The library's digest covers the set's text, and its passes' names, versions and places.
const struct library *rule_set_library(const struct rule_set *set);
// The set that gave `library`.
const struct rule_set *rule_set_of(const struct library *library);

typedef LIST(const struct host_pass *) host_pass_list;

// In the order in which they were added.
host_pass_list rule_set_passes(struct context *context, const struct rule_set *set);

// Whether an added rule or pass has that name.
bool rule_set_has_added(const struct rule_set *set, const char *name);
// How options and reports name a built-in phase, pass, rule or fusion for this graph: with the
// built-in prefix if something added has its name.
const char *builtin_title(const struct graph *graph, const char *name);
const char *rule_title(const struct graph *graph, const struct rule *rule);

// Zeroed options run everything. Lists of names have commas between; an unknown name is an error.
struct pipeline_options {
    const char *passes;  // phases, host passes or single rules to run in order; NULL for all
    const char *disable; // phases, host passes, rules and fusion_names to leave out
    bool print_each;     // adds the graph after each pass to the log
    const char *explain; // "RULE" or "RULE@VALUE"
};

struct firing {
    const char *name;
    int count;
};

// Lives in the graph's context. Start it zeroed.
struct pipeline_report {
    LIST(struct firing) firings; // of what fired at all, in the order of the passes
    struct fusions fusions;      // with `disabled` filled in, to pass to group_kernels()
    struct text log;
};

// Adds to the firings of `name`, which is not copied.
void report_firings(struct context *context, struct pipeline_report *report, const char *name,
                    int count);

// Rewrites `graph`, whose library is a rule set's, in place. With all passes, only primitives are
// left. `options` may be NULL. False on an error.
bool run_pipeline(struct graph *graph, const struct pipeline_options *options,
                  struct pipeline_report *report);
