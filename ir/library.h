// Definitions, gradients and rewrite rules, and calling them from C.
//
// A library never changes once it is linked, so threads may share it. It extends its parent.
// The one with no parent is built in. What the others add may hide its names and the language's,
// but only from the text that is linked with them.
// Unless it says otherwise, a function here gives NULL, `none` or false on an error.
#pragma once

#include "ir/syntax.h"

// Before a name, asks for the built-in one.
#define BUILTIN_PREFIX "builtin."

// What follows that prefix, or NULL if `name` lacks it.
const char *after_builtin_prefix(const char *name);

struct definition {
    struct callee callee;
    struct position position;
    bool inline_only; // never stays a call
    bool builtin;
    syntax_block body;
};

// Whether a call of it can be a node of a graph.
static inline bool callee_gives_node(const struct callee *callee) {
    return callee->kind == CALLEE_PRIMITIVE ||
           (callee->kind == CALLEE_DEFINITION && !callee->definition->inline_only);
}

// `grad result = call: body`. Each argument of `call` is a name, or a value that it must have.
struct gradient {
    struct position position;
    const char *result;
    struct expression *call;
    bool is_surrogate; // it is not meant to be the derivative
    syntax_block body;
    sample_list samples;
};

enum accuracy {
    ACCURACY_EXACT,
    ACCURACY_REASSOC,
    ACCURACY_APPROX,
};

extern const char *const accuracy_names[3];

// The steps of the pipeline, in order. Rules may run in any but inline, expand and normalize.
enum pipeline_phase {
    PHASE_INLINE,
    PHASE_RAISE,
    PHASE_SIMPLIFY,
    PHASE_LAYOUT,
    PHASE_EXPAND,
    PHASE_CANONICALIZE,
    PHASE_NORMALIZE,
    PHASE_RECOVER,
    PHASE_FUSE,
    PHASE_COUNT,
};

extern const char *const phase_names[PHASE_COUNT];

static inline bool phase_has_rules(enum pipeline_phase phase) {
    return phase != PHASE_INLINE && phase != PHASE_EXPAND && phase != PHASE_NORMALIZE;
}

// A name that a pattern binds. Each `_` and each attribute left out has a name of its own.
struct variable {
    const char *name;
    const struct callee *callee; // where it first stands; NULL for a region and its arguments
    int parameter;
    bool in_list; // stands for one item of that parameter
    bool region;
    bool matched; // is also the name of a match, which gives its structure
};

struct rule {
    const char *name;
    struct position position;
    enum accuracy accuracy;
    unsigned phases; // a bit for each
    // Matches, `when` guards and `let` bindings. The first is a match; a bare pattern is named "_".
    syntax_block left;
    // Binding the name of a match replaces that value. `=> value` binds the last root's name.
    syntax_block right;
    LIST(struct variable) variables;
    sample_list samples;
    bool builtin;
    bool global; // has several roots, or otherwise needs to see a value's users
};

// Whether all of the rule's phases come after the expand phase.
static inline bool rule_follows_expand(const struct rule *rule) {
    return rule->phases % (1U << PHASE_EXPAND) == 0;
}

// What the language calls of passes/autodiff.h.
struct differentiator {
    bool (*gradients)(struct graph *, struct node *loss, node_list values, struct node **);
    bool (*gradients_after_rules)(struct graph *, struct node *loss, node_list values,
                                  struct node **);
    bool (*shares_after_rules)(struct graph *, struct node *op, struct node *incoming,
                               struct node **);
};

struct library {
    const struct library *parent;
    LIST(struct definition *) definitions; // its own, without the parent's
    LIST(struct gradient *) gradients;
    LIST(struct rule *) rules;
    struct table definition_names, rule_names;
    uint64_t digest[2];                          // of all its text and its parent's
    const struct differentiator *differentiator; // which a layer above provides, or NULL
};

// An empty library on top of `parent`, which may be NULL.
struct library library_extending(const struct library *parent);
// Adds the text of a .rules file. Files of one library may use each other's definitions.
bool library_parse(struct context *context, struct library *library, const char *text, size_t size,
                   const char *name);
// Resolves and checks every name, once all files are in.
bool library_link(struct context *context, struct library *library);
// Makes the digest depend on `bytes` too.
void library_mix(struct library *library, const void *bytes, size_t size);

// These give NULL, and no error, for an unknown name. `library` may be NULL. The name may have the
// built-in prefix.
const struct callee *library_callee(const struct library *library, const char *name);
const struct rule *library_rule(const struct library *library, const char *name);
// The same, passing over all that has been added.
const struct callee *builtin_callee(const struct library *library, const char *name);
// What call_named() calls: the built-in one, or else an added one.
const struct callee *stable_callee(const struct library *library, const char *name);
// The name that means `callee` to text linked with `library`: with the prefix if it is hidden
// there.
const char *callee_title(struct context *context, const struct library *library,
                         const struct callee *callee);

struct argument {
    const char *name; // NULL for one given by position
    struct value value;
};

// Calls the stable_callee() of the graph's library. A definition that gives one tensor gives an
// OP_CALL. Does nothing if the context has failed, so a NULL operand is harmless.
struct value call_named(struct graph *graph, const char *name, const struct argument *arguments,
                        int count);
// The same where the result must be one tensor.
struct node *call_tensor(struct graph *graph, const char *name, const struct argument *arguments,
                         int count);

// The primitives that `callee` stands for, given an argument for each parameter.
struct node *call_expanded(struct graph *graph, const struct callee *callee,
                           const struct value *arguments);

// CALL(graph, "softmax", {NULL, value_tensor(x)}, {"axis", value_integer(context, -1)})
#define CALL(graph, name, ...)                                                                     \
    call_tensor(graph, name, (const struct argument[]){__VA_ARGS__},                               \
                COUNT_OF(((const struct argument[]){__VA_ARGS__})))

// The primitive or definition that `node` applies, and its argument for each parameter.
const struct callee *node_callee(const struct graph *graph, const struct node *node);
const struct value *node_arguments(struct context *context, const struct node *node);

// The body of an OP_CALL, on its operands. With `deep`, the body's own calls are expanded too.
struct node *expand_call(struct graph *graph, const struct node *call, bool deep);
// Leaves only primitives in the graph.
bool expand_calls(struct graph *graph);

// The first `grad` that fits `node`, from the newest library, or NULL with no error.
const struct gradient *gradient_find(struct graph *graph, const struct node *node);
// Sets gradients[i] to the share of operand i, or to NULL where it gets none. Each has its
// operand's shape, and whatever dtype the rule gave it.
bool gradient_apply(struct graph *graph, const struct gradient *gradient, struct node *node,
                    struct node *incoming, struct node **gradients);
