// Calling definitions, keeping such calls as nodes, and expanding those.
#include "ir/text/link.h"
#include "ir/text/machine.h"

#include <math.h>

// A call's `arguments` attribute stands for what attributes lack by a NUL, which no text has, and
// one of these. The tensors are its operands, in order.
enum marker {
    MARKER_TENSOR = '$',
    MARKER_NONE = 'n',
    MARKER_TRUE = 't',
    MARKER_FALSE = 'f',
};

static const struct attribute *marked(struct context *context, enum marker marker) {
    return attribute_bytes(context, (char[]){'\0', (char)marker}, 2);
}

static const struct attribute *encode(struct machine *machine, struct value value,
                                      node_list *operands) {
    struct context *context = machine->context;
    switch (value.kind) {
    case VALUE_TENSOR:
        PUSH(context, *operands, value.node);
        return marked(context, MARKER_TENSOR);
    case VALUE_BOOL:
        return marked(context, value.truth ? MARKER_TRUE : MARKER_FALSE);
    case VALUE_DIM:
        return attribute_dim(context, value.dim);
    case VALUE_REAL: // of all the NaNs, text can spell one
        return attribute_real(context, isnan(value.real) ? NAN : value.real);
    case VALUE_DTYPE:
        return attribute_dtype(context, value.dtype);
    case VALUE_TEXT:
        return attribute_text(context, value.text);
    case VALUE_LIST:
        break;
    default:
        return marked(context, MARKER_NONE);
    }
    machine_spend(machine, value.count);
    const struct attribute **items = NEW(context, const struct attribute *, value.count);
    for (int i = 0; i < value.count; i++)
        items[i] = encode(machine, value.items[i], operands);
    return attribute_list(context, items, value.count);
}

static struct value decode(struct context *context, const struct attribute *attribute,
                           struct node *const **operands) {
    switch (attribute->kind) {
    case ATTRIBUTE_DIM:
        return value_dim(attribute->dim);
    case ATTRIBUTE_REAL:
        return value_real(attribute->real);
    case ATTRIBUTE_DTYPE:
        return value_dtype(attribute->dtype);
    case ATTRIBUTE_TEXT:
        if (attribute->count == 0 || attribute->text[0])
            return value_text(attribute->text);
        if (attribute->text[1] == MARKER_TENSOR)
            return value_tensor(*(*operands)++);
        return attribute->text[1] == MARKER_NONE ? (struct value){0}
                                                 : value_bool(attribute->text[1] == MARKER_TRUE);
    case ATTRIBUTE_LIST:
        break;
    }
    struct value *items = NEW(context, struct value, attribute->count);
    for (size_t i = 0; i < attribute->count; i++)
        items[i] = decode(context, attribute->items[i], operands);
    return value_list(items, (int)attribute->count);
}

const struct callee *node_callee(const struct graph *graph, const struct node *node) {
    return node->op == OP_CALL ? library_callee(graph->library, node->attributes[0]->text)
                               : primitive_callee(node->op);
}

const struct value *node_arguments(struct context *context, const struct node *node) {
    struct node *const *operands = node->operands;
    return node->op == OP_CALL ? decode(context, node->attributes[1], &operands).items
                               : primitive_arguments(context, node);
}

static bool contains(struct value value, enum value_kind kind) {
    for (int i = 0; value.kind == VALUE_LIST && i < value.count; i++)
        if (contains(value.items[i], kind))
            return true;
    return value.kind == kind;
}

static struct value run_body(struct machine *machine, const struct definition *definition,
                             const struct value *arguments, bool expand) {
    if (machine->calls == TEXT_MAX_CALLS)
        abandon(machine->context, FAILURE_LIMIT,
                "definitions call each other deeper than the limit of %d; a `for` loop repeats a "
                "block more often",
                TEXT_MAX_CALLS);
    struct binding room[12];
    struct scope scope = {.graph = machine->graph, .bindings = {room, 0, COUNT_OF(room)}};
    for (int i = 0; i < definition->callee.parameter_count; i++)
        scope_bind(&scope, definition->callee.parameters[i].name, arguments[i]);

    const struct definition *added = machine->added, *builtin = machine->builtin;
    bool outer_expand = machine->expand;
    if (!definition->builtin) {
        machine->added = definition;
        machine->inner = definition->position;
    } else if (!builtin) {
        machine->builtin = definition;
    }
    machine->expand = expand;
    machine->calls++;
    struct value result = {0};
    machine_execute(machine, &scope, definition->body.items, definition->body.count, &result);
    machine->calls--;
    machine->expand = outer_expand;
    machine->added = added;
    machine->builtin = builtin;
    return result;
}

static struct value apply_definition(struct machine *machine, const struct definition *definition,
                                     const struct value *arguments) {
    struct value list = value_list(arguments, definition->callee.parameter_count);
    if (machine->expand || definition->inline_only || contains(list, VALUE_REGION))
        return run_body(machine, definition, arguments, machine->expand);

    // The body is the call's specification, and so gives its type.
    int differentiations = machine->differentiations;
    struct value body = run_body(machine, definition, arguments, true);
    // Gradients depend on how the arguments were computed, which rewriting would change.
    if (machine->differentiations != differentiations)
        return run_body(machine, definition, arguments, false);
    if (body.kind != VALUE_TENSOR)
        return contains(body, VALUE_TENSOR) ? run_body(machine, definition, arguments, false)
                                            : body;
    struct context *context = machine->context;
    node_list operands = {0};
    const struct attribute *attributes[] = {
        attribute_text(context,
                       callee_title(context, machine->graph->library, &definition->callee)),
        encode(machine, list, &operands),
        attribute_dtype(context, body.node->dtype),
        attribute_dims(context, body.node->shape, body.node->rank),
    };
    return value_tensor(
        graph_node(machine->graph, OP_CALL, operands.items, operands.count, attributes));
}

struct value machine_apply(struct machine *machine, const struct callee *callee,
                           const struct value *arguments) {
    struct value result;
    if (machine->set_places && machine->calls == 0)
        arguments = migrate_arguments(machine, callee, arguments);
    if (callee->kind == CALLEE_PRIMITIVE)
        result = apply_primitive(machine, callee->op, arguments);
    else if (callee->kind == CALLEE_DEFINITION)
        result = apply_definition(machine, callee->definition, arguments);
    else
        result = callee->function(machine, arguments);
    machine_check(machine);
    if (callee->kind == CALLEE_PRIMITIVE && result.kind == VALUE_TENSOR)
        machine_count_value(machine);
    return result;
}

struct value apply_named(struct machine *machine, const struct callee *callee, const char *name,
                         const struct argument *arguments, int count) {
    struct context *context = machine->context;
    if (!callee)
        machine_reject(machine, "%s", unknown_op_text(context, machine->graph->library, name));
    struct value *ordered = new_items(machine, callee->parameter_count);
    bool *given = NEW(context, bool, callee->parameter_count);
    for (int i = 0; i < count; i++) {
        int parameter = parameter_for(callee, arguments[i].name, i);
        if (parameter < 0 || given[parameter])
            machine_reject(machine, "argument %d does not fit %s", i + 1,
                           signature_text(context, callee));
        given[parameter] = true;
        ordered[parameter] = arguments[i].value;
    }
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct parameter *parameter = &callee->parameters[i];
        if (!given[i] && !parameter->fallback)
            machine_reject(machine, "%s needs its argument `%s`", signature_text(context, callee),
                           parameter->name);
        if (!given[i])
            ordered[i] = machine_evaluate(machine, &(struct scope){.graph = machine->graph},
                                          parameter->fallback);
    }
    return machine_apply(machine, callee, ordered);
}

struct named_call {
    const char *name;
    const struct argument *arguments;
    int count;
    bool tensor; // is what the caller wants
    struct value result;
};

static void run_named_call(struct machine *machine, void *data) {
    struct named_call *call = data;
    const struct callee *callee = stable_callee(machine->graph->library, call->name);
    struct value result = apply_named(machine, callee, call->name, call->arguments, call->count);
    call->result = call->tensor ? value_tensor(as_lone_operand(machine, result)) : result;
}

static struct value submit_call(struct graph *graph, struct named_call call) {
    struct machine machine = machine_for(graph);
    // The items of a given list earn steps, as the bytes of a file do.
    for (int i = 0; i < call.count; i++)
        machine.steps += (int64_t)call.arguments[i].value.count * TEXT_STEPS_PER_BYTE;
    return machine_run(&machine, run_named_call, &call) ? call.result : (struct value){0};
}

struct value call_named(struct graph *graph, const char *name, const struct argument *arguments,
                        int count) {
    return submit_call(graph, (struct named_call){name, arguments, count, false});
}

struct node *call_tensor(struct graph *graph, const char *name, const struct argument *arguments,
                         int count) {
    return submit_call(graph, (struct named_call){name, arguments, count, true}).node;
}

struct direct_call {
    const struct callee *callee;
    const struct value *arguments;
    struct node *result;
};

static void run_direct_call(struct machine *machine, void *data) {
    struct direct_call *call = data;
    call->result = as_lone_operand(machine, machine_apply(machine, call->callee, call->arguments));
}

struct node *call_expanded(struct graph *graph, const struct callee *callee,
                           const struct value *arguments) {
    struct machine machine = machine_for(graph);
    struct direct_call call = {callee, arguments};
    machine.expand = true;
    return machine_run(&machine, run_direct_call, &call) ? call.result : NULL;
}

struct expansion {
    const struct node *call;
    bool deep;
    struct node *body;
};

static void run_expansion(struct machine *machine, void *data) {
    struct expansion *expansion = data;
    const struct node *call = expansion->call;
    struct context *context = machine->context;
    const char *name = call->attributes[0]->text;
    const struct callee *callee = node_callee(machine->graph, call);
    if (call->place)
        context->place = call->place;
    if (!callee || callee->kind != CALLEE_DEFINITION)
        machine_reject(machine, "unknown definition `%s`", name);
    struct node *body =
        as_lone_operand(machine, run_body(machine, callee->definition,
                                          node_arguments(context, call), expansion->deep));
    if (body->dtype != call->dtype || !same_shape(body, call))
        machine_reject(machine, "`%s` gave %s when it was called, but now gives %s", name,
                       type_text(context, machine->graph, call),
                       type_text(context, machine->graph, body));
    if (!body->name)
        body->name = call->name;
    expansion->body = body;
}

struct node *expand_call(struct graph *graph, const struct node *call, bool deep) {
    struct machine machine = machine_for(graph);
    struct expansion expansion = {call, deep};
    return machine_run(&machine, run_expansion, &expansion) ? expansion.body : NULL;
}

static struct node *expand_visit(struct graph *graph, const struct node *original,
                                 struct node *rebuilt, void *data) {
    (void)original;
    (void)data;
    return rebuilt->op == OP_CALL ? expand_call(graph, rebuilt, true) : rebuilt;
}

bool expand_calls(struct graph *graph) {
    return graph_transform(graph, expand_visit, NULL);
}
