// The evaluator of syntax trees. An error abandons the work, back to machine_run().
#pragma once

#include "ir/text.h"

struct machine {
    struct graph *graph;
    struct context *context;
    const struct usage *usage;
    const struct library *library; // of the call at hand, for op() and regions that are names
    bool verbatim, expand;         // as in a scope
    bool set_places;               // nodes remember the position of the text that made them
    bool in_graph_text;            // as opposed to a rule, a gradient or a call from C
    bool in_rewrite;               // a rule or a gradient
    int calls, depth;              // definitions and expressions in progress
    int loops, looped_values;      // in progress, and the values that all have built
    int differentiations;          // calls of gradients() so far
    int64_t steps;                 // left

    // Where an error is: in the text at hand, then in an added definition, then in a built-in one.
    struct position outer, inner;
    const struct definition *added, *builtin;
};

// A definition or a rule asks what is known of symbolic dims, since it must serve every shape.
// A graph's own expressions ask about the values that the symbols will be bound to.
static inline bool compares_bound_dims(const struct machine *machine) {
    return machine->in_graph_text && machine->calls == 0;
}

struct machine machine_for(struct graph *graph);
// Runs `work` under a guard, and adds to an error where the machine was. Tells whether all is well.
bool machine_run(struct machine *machine, void (*work)(struct machine *machine, void *data),
                 void *data);

_Noreturn void machine_reject(struct machine *machine, const char *format, ...) PRINTF_LIKE(2, 3);
// "expected WHAT, but got VALUE".
_Noreturn void reject_value(struct machine *machine, const char *what, struct value value);
_Noreturn void reject_name(struct machine *machine, const struct scope *scope, const char *name);
// Leaves if the context has failed.
void machine_check(struct machine *machine);
void machine_spend(struct machine *machine, int64_t steps);
// A value that a loop builds earns steps, as the text that it stands for would.
void machine_count_value(struct machine *machine);
void visit_position(struct machine *machine, struct position position);

// Each rejects a value of another kind.
struct node *as_tensor(struct machine *machine, struct value value);
const struct dim *as_dim(struct machine *machine, struct value value);
int64_t as_integer(struct machine *machine, struct value value);
bool as_condition(struct machine *machine, struct value value);
enum dtype as_dtype(struct machine *machine, struct value value);
struct value as_list(struct machine *machine, struct value value);
// Counted from 0.
int as_axis(struct machine *machine, struct value value, int64_t rank);
// Gives the rank.
int as_shape(struct machine *machine, struct value value, const struct dim *shape[MAX_RANK]);
// A tensor as it is, or a number or dim as a scalar of `dtype`, which must be able to hold it.
struct node *as_operand(struct machine *machine, struct value value, enum dtype dtype);
// The same with the type that a number has when it stands alone.
struct node *as_lone_operand(struct machine *machine, struct value value);

// Room for the items of a list, and then the list, once its size and depth are accounted for.
struct value *new_items(struct machine *machine, int64_t count);
struct value make_list(struct machine *machine, const struct value *items, int count);

struct value machine_evaluate(struct machine *machine, struct scope *scope,
                              const struct expression *expression);
// Tells whether a `return` has set `result`.
bool machine_execute(struct machine *machine, struct scope *scope,
                     const struct syntax_statement *statements, int count, struct value *result);
struct node *add_typed_input(struct machine *machine, struct scope *scope, const char *name,
                             const struct type_syntax *type);
// Strides for a tensor of that rank, or NULL for a NULL expression.
const struct dim *const *evaluate_strides(struct machine *machine, struct scope *scope,
                                          const struct expression *strides, int rank);

// Each takes one argument for each parameter.
struct value machine_apply(struct machine *machine, const struct callee *callee,
                           const struct value *arguments);
struct value apply_primitive(struct machine *machine, enum op op, const struct value *arguments);
struct value apply_elementwise(struct machine *machine, enum op op, const struct value *arguments);
struct value apply_floor_division(struct machine *machine, const struct value *arguments);
// The arguments are by position or by name, and defaults fill in the rest. A NULL `callee`, which
// was sought as `name`, is an error.
struct value apply_named(struct machine *machine, const struct callee *callee, const char *name,
                         const struct argument *arguments, int count);
struct value apply_region(struct machine *machine, struct value value, struct value inputs);

// indexing.c: gathers and scatters, whose last argument says what an index outside does.

// That argument for the primitive itself, which checks nothing.
struct value unchecked_option(struct context *context, enum op op);
bool is_bare_indexing(const struct machine *machine, enum op op, const struct value *arguments);
struct value apply_indexing(struct machine *machine, enum op op, const struct value *arguments);

// migrate.c: the arguments of a call in a graph file, as today's language would have them.
const struct value *migrate_arguments(struct machine *machine, const struct callee *callee,
                                      const struct value *arguments);
// The same for the value of a line that states its type.
struct value migrate_result(struct machine *machine, struct value value, enum dtype stated);

const struct callee *primitive_callee(enum op op);

struct node *make_constant(struct machine *machine, const struct value *arguments);
// The elements as a flat list where that is short and exact, and else the bytes in hexadecimal.
struct value constant_data(struct context *context, const struct node *constant);
const struct value *primitive_arguments(struct context *context, const struct node *node);
