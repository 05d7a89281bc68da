#include "ir/value.h"

#include <string.h>

struct value value_dims(struct context *context, const struct dim *const *dims, int count) {
    struct value *items = NEW(context, struct value, count);
    for (int i = 0; i < count; i++)
        items[i] = value_dim(dims[i]);
    return value_list(items, count);
}

struct value value_integers(struct context *context, const int *integers, int count) {
    struct value *items = NEW(context, struct value, count);
    for (int i = 0; i < count; i++)
        items[i] = value_integer(context, integers[i]);
    return value_list(items, count);
}

struct value value_tensors(struct context *context, struct node *const *nodes, int count) {
    struct value *items = NEW(context, struct value, count);
    for (int i = 0; i < count; i++)
        items[i] = value_tensor(nodes[i]);
    return value_list(items, count);
}

bool value_as_real(struct value value, double *real) {
    if (value.kind == VALUE_REAL)
        *real = value.real;
    else if (value.kind == VALUE_BOOL)
        *real = value.truth;
    else if (value_is_integer(value))
        *real = (double)value.dim->constant;
    else
        return false;
    return true;
}

struct value value_scalar(struct context *context, enum dtype dtype, union scalar element) {
    if (dtype_is(dtype, FAMILY_FLOAT))
        return value_real(element.real);
    if (dtype == DTYPE_BOOL)
        return value_bool(element.integer != 0);
    return value_integer(context, element.integer);
}

bool value_equals(struct value a, struct value b) {
    double x, y;
    if (a.kind != b.kind)
        return value_as_real(a, &x) && value_as_real(b, &y) && x == y;
    switch (a.kind) {
    case VALUE_NONE:
        return true;
    case VALUE_TENSOR:
        return a.node == b.node;
    case VALUE_BOOL:
        return a.truth == b.truth;
    case VALUE_DIM:
        return a.dim == b.dim;
    case VALUE_REAL:
        return a.real == b.real;
    case VALUE_DTYPE:
        return a.dtype == b.dtype;
    case VALUE_TEXT:
        return strcmp(a.text, b.text) == 0;
    case VALUE_REGION:
        return a.region == b.region;
    case VALUE_LIST:
        break;
    }
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (!value_equals(a.items[i], b.items[i]))
            return false;
    return a.count == b.count;
}

struct node *splat_source(struct node *node) {
    // The bound keeps a walk over a long chain of views linear.
    enum {
        MAX_VIEWS = 8
    };
    for (int i = 0; i < MAX_VIEWS && node->rank > 0; i++) {
        if (node_class(node) != CLASS_VIEW || node->operand_count != 1 || node->op == OP_BARRIER)
            return NULL;
        node = node->operands[0];
    }
    return node->rank == 0 ? node : NULL;
}

struct value splat_value(struct context *context, struct node *node) {
    const struct node *source = splat_source(node);
    if (!source || source->op != OP_CONSTANT)
        return (struct value){0};
    union scalar element = scalar_load(source->dtype, source->attributes[2]->text, 0);
    if (source->dtype == DTYPE_U64 && element.integer < 0)
        return (struct value){0};
    return value_scalar(context, source->dtype, element);
}
