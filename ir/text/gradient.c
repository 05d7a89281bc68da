// Finding and running the `grad` that fits a node.
#include "ir/build.h"
#include "ir/text/machine.h"

#include <string.h>

// A node of these has no choice of its last argument, so a header need not give it.
static bool indexes(const struct callee *callee) {
    return callee == primitive_callee(OP_GATHER) || callee == primitive_callee(OP_SCATTER_ADD) ||
           callee == primitive_callee(OP_SCATTER_SET);
}

// Whether the node's arguments have the values that the gradient's header asks for.
static bool fits(struct graph *graph, const struct gradient *gradient,
                 const struct value *arguments) {
    const struct expression *call = gradient->call;
    struct scope scope = {.graph = graph};
    for (int i = 0; i < call->items.count; i++) {
        const struct expression *wanted = call->items.items[i];
        if (wanted && wanted->kind == EXPRESSION_NAME) {
            scope_bind(&scope, wanted->name, arguments[i]);
            continue;
        }
        if (!wanted && indexes(call->callee))
            continue;
        wanted = wanted ? wanted : call->callee->parameters[i].fallback;
        if (!value_equals(scope_evaluate(&scope, wanted), arguments[i]) || failed(graph->context))
            return false;
    }
    return true;
}

const struct gradient *gradient_find(struct graph *graph, const struct node *node) {
    const struct callee *callee = node_callee(graph, node);
    for (const struct library *library = graph->library; library; library = library->parent) {
        for (int i = 0; i < library->gradients.count; i++) {
            const struct gradient *gradient = library->gradients.items[i];
            if (gradient->call->callee == callee &&
                fits(graph, gradient, node_arguments(graph->context, node)))
                return gradient;
        }
    }
    return NULL;
}

struct differentiation {
    const struct gradient *gradient;
    struct node *node, *incoming;
    struct node **next; // receives the next operand's share
};

// Hands out `share` among the tensors of `argument`.
static void distribute(struct machine *machine, struct differentiation *work, const char *name,
                       struct value argument, struct value share) {
    struct context *context = machine->context;
    if (argument.kind == VALUE_LIST) {
        bool listed = share.kind != VALUE_NONE;
        if (listed && (share.kind != VALUE_LIST || share.count != argument.count))
            reject_value(machine, formatted(context, "a list of %d for `%s`", argument.count, name),
                         share);
        for (int i = 0; i < argument.count; i++)
            distribute(machine, work, name, argument.items[i], listed ? share.items[i] : share);
    } else if (argument.kind == VALUE_TENSOR && share.kind == VALUE_NONE) {
        *work->next++ = NULL;
    } else if (argument.kind == VALUE_TENSOR) {
        const struct node *operand = argument.node;
        struct node *tensor = as_operand(machine, share, operand->dtype);
        if (share.kind != VALUE_TENSOR)
            tensor = build_broadcast(machine->graph, tensor, operand->shape, operand->rank, NULL);
        machine_check(machine);
        if (!same_shape(tensor, operand))
            machine_reject(machine, "`%s` is %s; expected the shape of its argument, %s", name,
                           type_text(context, machine->graph, tensor),
                           type_text(context, machine->graph, operand));
        *work->next++ = tensor;
    }
}

static void differentiate(struct machine *machine, void *data) {
    struct differentiation *work = data;
    struct context *context = machine->context;
    const struct gradient *gradient = work->gradient;
    expression_list names = gradient->call->items;
    const struct value *arguments = node_arguments(context, work->node);
    struct scope scope = {.graph = machine->graph};
    for (int i = 0; i < names.count; i++)
        if (names.items[i] && names.items[i]->kind == EXPRESSION_NAME)
            scope_bind(&scope, names.items[i]->name, arguments[i]);
    scope_bind(&scope, gradient->result, value_tensor(work->node));
    scope_bind(&scope, formatted(context, "d%s", gradient->result), value_tensor(work->incoming));
    int given = scope.bindings.count;
    struct value unused;
    machine_execute(machine, &scope, gradient->body.items, gradient->body.count, &unused);

    // Only what the body has bound counts, even if the header has names such as `x` and `dx`.
    scope.bindings.items += given;
    scope.bindings.count -= given;
    visit_position(machine, gradient->position);
    for (int i = 0; i < names.count; i++) {
        bool named = names.items[i] && names.items[i]->kind == EXPRESSION_NAME;
        const char *name = named ? formatted(context, "d%s", names.items[i]->name) : NULL;
        const struct value *share = named ? scope_find(&scope, name) : NULL;
        distribute(machine, work, name, arguments[i], share ? *share : (struct value){0});
    }
}

bool gradient_apply(struct graph *graph, const struct gradient *gradient, struct node *node,
                    struct node *incoming, struct node **gradients) {
    struct machine machine = machine_for(graph);
    machine.in_rewrite = true;
    return machine_run(&machine, differentiate,
                       &(struct differentiation){gradient, node, incoming, gradients});
}
