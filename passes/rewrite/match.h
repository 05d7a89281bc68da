// Matching one rule at one value, by backtracking.
#pragma once

#include "ir/checkpoint.h"
#include "passes/query.h"
#include "passes/substitute.h"

enum {
    MAX_REGION_NODES = 64
};

// What all the attempts on one graph share.
struct matcher {
    struct graph *graph;
    bool expand;
    const struct usage *usage;
    // Needed by global rules only. With it, edits are planned and checked for cycles.
    struct survey *survey;
    const bool *claimed; // by id: values that may not be roots or be replaced. May be NULL

    // For explaining: the names of values by id, and why the attempt that got furthest failed.
    const char *const *names;
    const char *reason;
    int furthest;

    edit_list edits; // of the last match

    // The attempt in progress.
    const struct rule *rule;
    struct scope scope;
    node_list matched; // the values of the lines so far
    int line, progress, steps;

    LIST(const struct value *) arguments; // by id, as far as they have been asked for
    LIST(signed char) elementwise;        // by id: 1, -1 or unknown
};

// What is left to match: `count` patterns against as many values, and then `next`.
struct goal {
    struct expression *const *patterns;
    const struct value *values;
    int count;
    const struct node *user; // an elementwise op that the values are operands of, or NULL
    const struct goal *next;
    // In place of patterns: goes on, and tells whether the whole rule has matched.
    bool (*resume)(struct matcher *matcher, const struct goal *goal);
    const void *data;
};

// Whether the rule fires with `node` as its first root. If so, `matcher->edits` says what it does.
bool match_rule(struct matcher *matcher, const struct rule *rule, struct node *node);

static inline bool is_inline_call(const struct expression *pattern) {
    return pattern->kind == EXPRESSION_CALL && pattern->callee->kind == CALLEE_DEFINITION &&
           pattern->callee->definition->inline_only;
}

// Whether `node` applies what the pattern's outermost part does.
bool heads_agree(struct matcher *matcher, const struct expression *pattern, struct node *node);

// Meets the goal and all that follow it. On failure the bindings are as they were.
bool solve(struct matcher *matcher, const struct goal *goal);
bool match_region(struct matcher *matcher, const struct expression *pattern, struct node *node,
                  const struct goal *next);
bool match_inline(struct matcher *matcher, const struct expression *pattern, struct node *node,
                  const struct goal *next);
// False if the body of an inline definition plainly ends in another op.
bool inline_could_give(const struct callee *callee, const struct node *node);
// Whether each element of `node` depends only on the operands' elements at its position.
bool is_elementwise(struct matcher *matcher, struct node *node);

// Evaluates with the bindings so far. An ill-typed expression is a miss and not an error.
bool try_evaluate(struct matcher *matcher, const struct expression *expression,
                  struct value *value);
// The same for whatever the caller has built since `before`.
bool survived(struct matcher *matcher, struct checkpoint before);

// Notes why an attempt failed, if the matcher is explaining. Is false, for `return MISS(...)`.
#define MISS(matcher, ...) ((matcher)->names && note_miss(matcher, __VA_ARGS__))
bool note_miss(struct matcher *matcher, const char *format, ...) PRINTF_LIKE(2, 3);
const char *describe(struct matcher *matcher, struct value value);
