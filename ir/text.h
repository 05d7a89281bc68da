// Graph text: reading it, evaluating pieces of it, and printing it. docs/ir.md has the syntax.
// Each function gives NULL, `none` or false on an error.
#pragma once

#include "ir/library.h"

enum {
    TEXT_VERSION = 1,
    TEXT_MAX_BYTES = 256 << 20,
    TEXT_MAX_NESTING = 200,   // of brackets, operators and blocks in one statement
    TEXT_MAX_CALLS = 64,      // definitions in progress
    TEXT_MAX_STEPS = 1 << 22, // of evaluation, beside those that the text's size earns
    TEXT_STEPS_PER_BYTE = 64,
    TEXT_MAX_PATTERN = 256, // terms in the patterns of one rule
};

// `name` stands for the file in messages.
struct graph *text_parse_graph(struct context *context, const struct library *library,
                               const char *text, size_t size, const char *name);

// Adds an input of a type such as "bf16[S, 64] strides [1, S] constant".
struct node *text_add_input(struct graph *graph, const char *name, const char *type);
// `strides` is such as "[1, S]", or NULL.
bool text_add_output(struct graph *graph, const char *name, struct node *node, const char *strides);

// Evaluates an expression, with $0, $1, ... for `operands`. Other names are the graph's inputs and
// symbols. Does nothing if the context has failed.
struct value text_evaluate(struct graph *graph, const char *expression,
                           const struct value *operands, int count);
// The same from tensors to one tensor.
struct node *text_apply(struct graph *graph, const char *expression, struct node *const *operands,
                        int count);

// APPLY(graph, "gelu(matmul($0, $1))", x, w)
#define APPLY(graph, expression, ...)                                                              \
    text_apply(graph, expression, (struct node *const[]){__VA_ARGS__},                             \
               COUNT_OF(((struct node *const[]){__VA_ARGS__})))

// The live part of the graph, as text that reads back as the same graph. Only reads `graph`.
const char *text_print_graph(struct context *context, const struct graph *graph);
// For each id, the name that text_print_graph() gives a live node, spelled as it is there.
const char *const *text_node_names(struct context *context, const struct graph *graph);
// One statement for each of `nodes`, with "; " between. `names` has, by id, the name of each and of
// its operands.
const char *text_print_statements(struct context *context, const struct graph *graph,
                                  node_list nodes, const char **names);

// ---- Spelling -----------------------------------------------------------------------------------

// The bytes of the UTF-8 character that starts `text`, or 0 if it is malformed.
int character_length(const char *text, size_t size);
// `name` as the language spells it: itself if it is a plain identifier, else in backquotes.
const char *text_quote_name(struct context *context, const char *name);
// As strtod(), whatever the locale.
double real_parse(const char *text, char **end);
// The shortest text that reads back as `real`, once it is rounded to `dtype`.
const char *real_spelling(struct context *context, double real, enum dtype dtype);
// In double quotes, or in whichever `quote` is, with escapes.
const char *quoted_spelling(struct context *context, const char *text, char quote);
// As the language spells it. A tensor is shown by its type.
const char *value_spelling(struct context *context, const struct graph *graph, struct value value);

// ---- Evaluating syntax trees, for the rule engine and the checker -------------------------------

struct binding {
    const char *name;
    struct value value;
};

// The names that an expression sees. Set `graph` and zero the rest.
struct scope {
    struct graph *graph;
    LIST(struct binding) bindings; // a later one hides an earlier one
    // Gives the value of any other name, or false. May be NULL.
    bool (*resolve)(struct scope *scope, const char *name, struct value *value);
    void *data;
    const struct table
        *named;    // NULL, or what `resolve` knows beside the graph's inputs and symbols
    bool verbatim; // keeps views and casts that change nothing, as graph text does
    bool expand;   // gives the bodies of definitions in place of calls
    const struct usage *usage;
};

// What uses() and users() answer from, inside a rule.
struct usage {
    int (*count)(const struct usage *usage, const struct node *node);
    node_list (*users)(const struct usage *usage, const struct node *node);
};

void scope_bind(struct scope *scope, const char *name, struct value value);
// The binding of that name, or NULL.
const struct value *scope_find(const struct scope *scope, const char *name);

// A pattern is an expression too: with its variables bound, this builds what it matches. A region
// may be bound to the name of any callee, as text.
struct value scope_evaluate(struct scope *scope, const struct expression *expression);
// Runs bindings, requirements and conditionals, leaving their names in `scope`.
bool scope_run(struct scope *scope, const struct syntax_statement *statements, int count);
// Adds an input of that type to the graph.
struct node *scope_add_input(struct scope *scope, const char *name, const struct type_syntax *type);
