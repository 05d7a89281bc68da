// Reading a call whose arguments are being guessed.
#include "passes/check/guess.h"

#include <string.h>

bool parameter_is(const struct parameter *parameter, const char *names) {
    size_t length = strlen(parameter->name);
    for (const char *at = names; (at = strstr(at, parameter->name)); at += length)
        if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == 0))
            return true;
    return false;
}

bool takes_tensor(const struct parameter *parameter) {
    if (parameter->kind != PARAMETER_ANY)
        return parameter->kind != PARAMETER_ATTRIBUTE;
    return (!parameter->fallback || parameter->fallback->kind == EXPRESSION_NONE) &&
           !parameter_is(parameter,
                         "axis axes order shape dtype spec op start size step times before "
                         "after block classes");
}

bool site_is(const struct site *site, enum op op) {
    return site->callee->kind == CALLEE_PRIMITIVE && site->callee->op == op;
}

struct value site_argument(const struct site *site, const char *name) {
    for (int i = 0; i < site->callee->parameter_count; i++)
        if (strcmp(site->callee->parameters[i].name, name) == 0)
            return site->arguments[i];
    return (struct value){0};
}

const struct node *site_subject(const struct site *site) {
    for (int i = 0; i < site->callee->parameter_count; i++) {
        struct value argument = site->arguments[i];
        if (argument.kind == VALUE_LIST && argument.count > 0)
            argument = argument.items[0];
        if (argument.kind == VALUE_TENSOR &&
            !parameter_is(&site->callee->parameters[i], "condition"))
            return argument.node;
    }
    return NULL;
}

bool shape_from_list(struct value list, struct shape *shape) {
    if (list.kind != VALUE_LIST || list.count > MAX_RANK)
        return false;
    for (int axis = 0; axis < list.count; axis++)
        if (list.items[axis].kind != VALUE_DIM)
            return false;
    shape->rank = list.count;
    for (int axis = 0; axis < list.count; axis++)
        shape->extents[axis] = list.items[axis].dim;
    return true;
}

struct shape shape_from_node(const struct node *node) {
    struct shape shape = {.rank = node->rank};
    for (int axis = 0; axis < node->rank; axis++)
        shape.extents[axis] = node->shape[axis];
    return shape;
}

void shape_insert(struct shape *shape, int at, const struct dim *extent) {
    if (shape->rank == MAX_RANK)
        return;
    for (int axis = shape->rank++; axis > at; axis--)
        shape->extents[axis] = shape->extents[axis - 1];
    shape->extents[at] = extent;
}
