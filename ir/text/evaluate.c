// Evaluating expressions and running statements.
#include "ir/text/machine.h"

#include <string.h>

// Of expressions and blocks, over all the definitions in progress. It bounds the use of the stack.
enum {
    MAX_DEPTH = 3 * TEXT_MAX_NESTING
};

void scope_bind(struct scope *scope, const char *name, struct value value) {
    PUSH(scope->graph->context, scope->bindings, (struct binding){name, value});
}

const struct value *scope_find(const struct scope *scope, const char *name) {
    for (int i = scope->bindings.count - 1; i >= 0; i--) {
        const struct binding *binding = &scope->bindings.items[i];
        if (binding->name[0] == name[0] && strcmp(binding->name, name) == 0)
            return &binding->value;
    }
    return NULL;
}

static void descend(struct machine *machine) {
    machine_spend(machine, 1);
    if (++machine->depth > MAX_DEPTH)
        abandon(machine->context, FAILURE_LIMIT,
                "expressions and calls are nested deeper than the limit of %d", MAX_DEPTH);
}

static struct value look_up(struct machine *machine, struct scope *scope, const char *name,
                            struct position position) {
    machine_spend(machine, scope->bindings.count / 16);
    const struct value *bound = scope_find(scope, name);
    struct value value;
    if (bound)
        return *bound;
    if (scope->resolve && scope->resolve(scope, name, &value))
        return value;
    visit_position(machine, position);
    reject_name(machine, scope, name);
}

static bool evaluate_condition(struct machine *machine, struct scope *scope,
                               const struct expression *condition) {
    struct value value = machine_evaluate(machine, scope, condition);
    if (value.kind != VALUE_BOOL)
        visit_position(machine, condition->position);
    return as_condition(machine, value);
}

static struct value evaluate_list(struct machine *machine, struct scope *scope,
                                  expression_list expressions) {
    struct value *items = new_items(machine, expressions.count);
    for (int i = 0; i < expressions.count; i++)
        items[i] = machine_evaluate(machine, scope, expressions.items[i]);
    return make_list(machine, items, expressions.count);
}

static struct value evaluate_comprehension(struct machine *machine, struct scope *scope,
                                           const struct expression *list) {
    struct expression *const *parts = list->items.items;
    struct value source = as_list(machine, machine_evaluate(machine, scope, parts[1]));
    struct value *items = new_items(machine, source.count);
    int count = 0;
    for (int i = 0; i < source.count; i++) {
        scope_bind(scope, list->name, source.items[i]);
        if (!parts[2] || evaluate_condition(machine, scope, parts[2]))
            items[count++] = machine_evaluate(machine, scope, parts[0]);
        scope->bindings.count--;
    }
    return make_list(machine, items, count);
}

static struct value evaluate_call(struct machine *machine, struct scope *scope,
                                  const struct expression *call) {
    struct value few[4];
    int count = call->items.count;
    struct value *arguments = count <= COUNT_OF(few) ? few : new_items(machine, count);
    for (int i = 0; i < count; i++) {
        const struct expression *given = call->items.items[i];
        const struct expression *fallback = call->callee->parameters[i].fallback;
        arguments[i] =
            given ? machine_evaluate(machine, scope, given)
                  : machine_evaluate(machine, &(struct scope){.graph = machine->graph}, fallback);
    }
    visit_position(machine, call->position);
    machine->library = call->library;
    return machine_apply(machine, call->callee, arguments);
}

static struct value evaluate_compound(struct machine *machine, struct scope *scope,
                                      const struct expression *expression) {
    struct expression *const *items = expression->items.items;
    switch (expression->kind) {
    case EXPRESSION_CALL:
        return evaluate_call(machine, scope, expression);
    case EXPRESSION_COMPREHENSION:
        return evaluate_comprehension(machine, scope, expression);
    case EXPRESSION_AND:
        return value_bool(evaluate_condition(machine, scope, items[0]) &&
                          evaluate_condition(machine, scope, items[1]));
    case EXPRESSION_OR:
        return value_bool(evaluate_condition(machine, scope, items[0]) ||
                          evaluate_condition(machine, scope, items[1]));
    case EXPRESSION_CONDITIONAL:
        return machine_evaluate(machine, scope,
                                items[evaluate_condition(machine, scope, items[0]) ? 1 : 2]);
    case EXPRESSION_REGION: {
        struct value region = look_up(machine, scope, expression->name, expression->position);
        struct value inputs = evaluate_list(machine, scope, expression->items);
        visit_position(machine, expression->position);
        machine->library = expression->library;
        return apply_region(machine, region, inputs);
    }
    default:
        return evaluate_list(machine, scope, expression->items);
    }
}

struct value machine_evaluate(struct machine *machine, struct scope *scope,
                              const struct expression *expression) {
    switch (expression->kind) {
    case EXPRESSION_NONE:
        return (struct value){0};
    case EXPRESSION_BOOL:
        return value_bool(expression->integer);
    case EXPRESSION_INTEGER:
        return value_integer(machine->context, expression->integer);
    case EXPRESSION_REAL:
        return value_real(expression->real);
    case EXPRESSION_DTYPE:
        return value_dtype((enum dtype)expression->integer);
    case EXPRESSION_TEXT:
        return value_text(expression->name);
    case EXPRESSION_NAME:
        return look_up(machine, scope, expression->name, expression->position);
    default:
        break;
    }
    descend(machine);
    struct value value = evaluate_compound(machine, scope, expression);
    machine->depth--;
    return value;
}

static void bind_names(struct machine *machine, struct scope *scope,
                       const struct syntax_statement *binding, struct value value) {
    int count = binding->names.count;
    if (count > 1 && (value.kind != VALUE_LIST || value.count != count)) {
        visit_position(machine, binding->position);
        reject_value(machine, formatted(machine->context, "%d values", count), value);
    }
    for (int i = 0; i < count; i++)
        scope_bind(scope, binding->names.items[i], count > 1 ? value.items[i] : value);
}

// False if `room` is known to be negative. Where that depends on symbols, the graph checks it.
static bool require_room(struct graph *graph, const struct dim *room) {
    if (dim_is_constant(room))
        return room->constant >= 0;
    graph_require(graph, room);
    return true;
}

static bool require_comparison(struct graph *graph, enum op op, const struct dim *a,
                               const struct dim *b) {
    struct context *context = graph->context;
    const struct dim *gap = dim_sub(context, b, a);
    if (op == OP_EQ)
        return require_room(graph, gap) && require_room(graph, dim_sub(context, a, b));
    if (op == OP_NE)
        gap = dim_max(context, gap, dim_sub(context, a, b));
    return require_room(graph, op == OP_LE ? gap : dim_offset(context, gap, -1));
}

// Whether a condition is a comparison that may wait for symbols to be bound. In a definition,
// equality is a question about types, and cannot.
static bool may_wait(const struct machine *machine, const struct expression *condition) {
    if (condition->kind != EXPRESSION_CALL || condition->callee->kind != CALLEE_PRIMITIVE)
        return false;
    enum op op = condition->callee->op;
    return op == OP_LT || op == OP_LE ||
           (op_has(op, TRAIT_PREDICATE) && compares_bound_dims(machine));
}

static bool requirement_holds(struct machine *machine, struct scope *scope,
                              const struct expression *condition) {
    struct expression *const *items = condition->items.items;
    if (condition->kind == EXPRESSION_AND) {
        descend(machine);
        bool both = requirement_holds(machine, scope, items[0]) &&
                    requirement_holds(machine, scope, items[1]);
        machine->depth--;
        return both;
    }
    if (!may_wait(machine, condition))
        return evaluate_condition(machine, scope, condition);
    struct value sides[] = {machine_evaluate(machine, scope, items[0]),
                            machine_evaluate(machine, scope, items[1])};
    visit_position(machine, condition->position);
    if (sides[0].kind != VALUE_DIM || sides[1].kind != VALUE_DIM)
        return as_condition(machine, machine_apply(machine, condition->callee, sides));
    bool holds =
        require_comparison(machine->graph, condition->callee->op, sides[0].dim, sides[1].dim);
    machine_check(machine);
    return holds;
}

static void execute_requirement(struct machine *machine, struct scope *scope,
                                const struct syntax_statement *requirement) {
    if (requirement_holds(machine, scope, requirement->value))
        return;
    struct value parts = evaluate_list(machine, scope, requirement->message);
    struct text message = {0};
    for (int i = 0; i < parts.count; i++)
        append(machine->context, &message, "%s",
               parts.items[i].kind == VALUE_TEXT
                   ? parts.items[i].text
                   : value_spelling(machine->context, machine->graph, parts.items[i]));
    visit_position(machine, requirement->position);
    machine_reject(machine, "%s",
                   parts.count ? text_string(&message) : "this requirement does not hold");
}

// Keeps one binding of each name from `first` on, so that a loop's time is linear in its length.
static void drop_hidden_bindings(struct scope *scope, int first) {
    struct binding *bindings = scope->bindings.items;
    int kept = first;
    for (int i = first; i < scope->bindings.count; i++) {
        int place = first;
        while (place < kept && strcmp(bindings[place].name, bindings[i].name) != 0)
            place++;
        bindings[place] = bindings[i];
        kept += place == kept;
    }
    scope->bindings.count = kept;
}

static bool execute_loop(struct machine *machine, struct scope *scope,
                         const struct syntax_statement *loop, struct value *result) {
    struct value items = machine_evaluate(machine, scope, loop->value);
    visit_position(machine, loop->value->position);
    as_list(machine, items);
    bool returned = false;
    machine->loops++;
    for (int i = 0, first = scope->bindings.count; i < items.count && !returned; i++) {
        bind_names(machine, scope, loop, items.items[i]);
        returned = machine_execute(machine, scope, loop->then.items, loop->then.count, result);
        int64_t added = scope->bindings.count - first;
        machine_spend(machine, added * added / 256);
        drop_hidden_bindings(scope, first);
    }
    machine->loops--;
    return returned;
}

bool machine_execute(struct machine *machine, struct scope *scope,
                     const struct syntax_statement *statements, int count, struct value *result) {
    bool returned = false;
    descend(machine);
    for (int i = 0; i < count && !returned; i++) {
        const struct syntax_statement *statement = &statements[i];
        machine_spend(machine, 1);
        if (statement->kind == SYNTAX_RETURN) {
            *result = machine_evaluate(machine, scope, statement->value);
            returned = true;
        } else if (statement->kind == SYNTAX_IF) {
            syntax_block chosen = evaluate_condition(machine, scope, statement->value)
                                      ? statement->then
                                      : statement->otherwise;
            returned = machine_execute(machine, scope, chosen.items, chosen.count, result);
        } else if (statement->kind == SYNTAX_FOR) {
            returned = execute_loop(machine, scope, statement, result);
        } else if (statement->kind == SYNTAX_REQUIRE) {
            execute_requirement(machine, scope, statement);
        } else {
            bind_names(machine, scope, statement,
                       machine_evaluate(machine, scope, statement->value));
        }
    }
    machine->depth--;
    return returned;
}

const struct dim *const *evaluate_strides(struct machine *machine, struct scope *scope,
                                          const struct expression *strides, int rank) {
    if (!strides)
        return NULL;
    const struct dim **dims = NEW(machine->context, const struct dim *, MAX_RANK);
    struct value list = machine_evaluate(machine, scope, strides);
    visit_position(machine, strides->position);
    if (as_shape(machine, list, dims) != rank)
        reject_value(machine, formatted(machine->context, "%d strides, one for each axis", rank),
                     list);
    return dims;
}

struct node *add_typed_input(struct machine *machine, struct scope *scope, const char *name,
                             const struct type_syntax *type) {
    struct graph *graph = machine->graph;
    struct value extents = machine_evaluate(machine, scope, type->shape);
    visit_position(machine, type->dtype->position);
    enum dtype dtype = as_dtype(machine, machine_evaluate(machine, scope, type->dtype));
    const struct dim *shape[MAX_RANK];
    int rank = as_shape(machine, extents, shape);
    const struct dim *const *strides = evaluate_strides(machine, scope, type->strides, rank);
    visit_position(machine, type->dtype->position);
    if (table_find(&graph->symbol_names, name, strlen(name)))
        machine_reject(machine, "`%s` is a symbolic dim; expected a new name for the input", name);
    struct node *input = graph_add_input(graph, name, dtype, shape, rank, strides);
    machine_check(machine);
    graph->inputs.items[graph->inputs.count - 1].constant = type->constant;
    graph->inputs.items[graph->inputs.count - 1].role = type->role;
    return input;
}

// One of the calls below, on its way through machine_run().
struct request {
    struct scope *scope;
    const struct expression *expression;
    const struct syntax_statement *statements;
    int count;
    const char *name;
    const struct type_syntax *type;
    struct value result;
};

static void serve(struct machine *machine, void *data) {
    struct request *request = data;
    struct scope *scope = request->scope;
    if (request->expression)
        request->result = machine_evaluate(machine, scope, request->expression);
    else if (request->type)
        request->result =
            value_tensor(add_typed_input(machine, scope, request->name, request->type));
    else
        machine_execute(machine, scope, request->statements, request->count, &request->result);
}

static struct value submit(struct request request) {
    struct machine machine = machine_for(request.scope->graph);
    machine.verbatim = request.scope->verbatim;
    machine.expand = request.scope->expand;
    machine.usage = request.scope->usage;
    machine.in_rewrite = true;
    return machine_run(&machine, serve, &request) ? request.result : (struct value){0};
}

struct value scope_evaluate(struct scope *scope, const struct expression *expression) {
    return submit((struct request){.scope = scope, .expression = expression});
}

bool scope_run(struct scope *scope, const struct syntax_statement *statements, int count) {
    submit((struct request){.scope = scope, .statements = statements, .count = count});
    return !failed(scope->graph->context);
}

struct node *scope_add_input(struct scope *scope, const char *name,
                             const struct type_syntax *type) {
    return submit((struct request){.scope = scope, .name = name, .type = type}).node;
}
