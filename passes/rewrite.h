// Applying rewrite rules to a graph. An error abandons the work.
#pragma once

#include "ir/library.h"

typedef LIST(const struct rule *) rule_list;

struct rewrite_options {
    rule_list rules; // tried in order
    bool expand;     // replacements hold the bodies of definitions in place of calls
    bool fold_constants;
};

struct rewrite_counts {
    int *firings; // of each rule
    int folds;
};

// Rewrites until no rule fires. Rules that loop are an error.
struct rewrite_counts apply_rules(struct graph *graph, const struct rewrite_options *options);

// Fires `rule` at the first place where it can, and nowhere else. If there is none, gives false
// with no error, and sets `reason` to why the nearest miss failed.
bool rewrite_once(struct graph *graph, const struct rule *rule, const char **reason);

// Adds to `log` whether `rule` fires at the value named `value`, and why not. With NULL, it does so
// for each value that the rule could start from. Tells whether there was any such value.
bool explain_rule(struct graph *graph, const struct rule *rule, const char *value,
                  struct text *log);

// What a value must be for the rule to start there, such as "matmul".
const char *first_root_name(const struct rule *rule);

// The attempt at a rule that got furthest. Zeroed, there has been none.
struct near_miss {
    const char *text;
    int progress;
};

// Tries each rule at every value, and improves its entry of `misses` if it can. `phase` names the
// present moment.
void find_near_misses(struct graph *graph, rule_list rules, struct near_miss *const *misses,
                      const char *phase);

// Expands the calls of added definitions that no pattern names, or with `keeps_gradients` those
// that have no `grad` either. Fails the context on an error.
void inline_unmatched_calls(struct graph *graph, bool keeps_gradients);

// Of the raise phase's rules: the added ones, and the built-in ones that give a definition which an
// added pattern names. Those that give no definition only tidy up after the others.
rule_list wanted_raising_rules(const struct graph *graph, rule_list rules);

// Whether a rule matches a definition whose `grad` is added or is a surrogate, which would be lost.
bool hides_a_gradient(const struct graph *graph, const struct rule *rule);
