// Keeping track of the added rules that have run and never fired.
#pragma once

#include "passes/rewrite.h"

// Start it zeroed, but for `finds_misses`.
struct idle_rules {
    bool finds_misses;
    struct table by_rule;
    LIST(struct watched_rule *) watched;
};

// Notes that the rules run in `step`, and how near the idle ones come on the graph as it is.
void watch_rules(struct idle_rules *idle, struct graph *graph, rule_list rules, const char *step);
// `firings` has a count for each of the rules, which are being watched.
void record_firings(struct idle_rules *idle, rule_list rules, const int *firings);
name_list idle_rule_warnings(const struct idle_rules *idle, struct context *context);
