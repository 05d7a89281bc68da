// Rule sets: the built-in rules, and the files and passes that a host adds to them.
#pragma once

#include "ir/library.h"

// A pass in C that a host has added.
struct host_pass {
    const char *name, *version;
    enum pipeline_phase after;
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
