// From one op to nodes. The table of op kinds is passes/rules/onednn.rules, whose header tells how
// a definition's parameters meet an op's inputs and attributes.
#include "ir/onednn/file.h"

#include "ir/build.h"

#include <inttypes.h>
#include <string.h>

static const struct callee *definition_of(struct graph *graph, const struct file_op *op) {
    return stable_callee(graph->library, formatted(graph->context, "onednn_%s", op->kind));
}

bool check_onednn_kind(struct graph *graph, const struct file_op *op) {
    if (definition_of(graph, op))
        return true;
    return fail(graph->context, FAILURE_UNSUPPORTED,
                "unknown op kind \"%.40s\": expected a oneDNN Graph op such as MatMul or SoftMax",
                op->kind);
}

const char *extents_text(struct context *context, const int64_t *extents, int count) {
    struct text text = {0};
    for (int i = 0; i < count; i++) {
        append(context, &text, "%s", i ? ", " : "");
        if (extents[i] < 0)
            append(context, &text, "?");
        else
            append(context, &text, "%" PRId64, extents[i]);
    }
    return formatted(context, "[%s]", count == UNKNOWN_RANK ? "..." : text_string(&text));
}

bool has_declared_shape(const struct node *node, const struct logical_tensor *tensor) {
    if (tensor->rank != UNKNOWN_RANK && tensor->rank != node->rank)
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] >= 0 && !dim_equals(node->shape[axis], tensor->shape[axis]))
            return false;
    }
    return true;
}

static bool takes_input(const struct parameter *parameter) {
    return parameter->name[0] >= 'A' && parameter->name[0] <= 'Z';
}

static bool takes_all_inputs(const struct parameter *parameter) {
    return strcmp(parameter->name, "Inputs") == 0;
}

static bool check_input_count(struct context *context, const struct callee *callee, int count) {
    int fewest = 0, most = 0;
    for (int i = 0; i < callee->parameter_count; i++) {
        if (takes_all_inputs(&callee->parameters[i]))
            return count > 0 || fail(context, FAILURE_INVALID, "expected at least one input");
        most += takes_input(&callee->parameters[i]);
        fewest += takes_input(&callee->parameters[i]) && !callee->parameters[i].fallback;
    }
    if (count >= fewest && count <= most)
        return true;
    const char *range = fewest == most ? "" : formatted(context, "%d to ", fewest);
    return fail(context, FAILURE_INVALID, "expected %s%d input%s, but got %d", range, most,
                most == 1 ? "" : "s", count);
}

// `none` unless every extent is known.
static struct value declared_shape(struct context *context, const struct logical_tensor *tensor) {
    if (tensor->rank == UNKNOWN_RANK)
        return (struct value){0};
    struct value *extents = NEW(context, struct value, tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return (struct value){0};
        extents[axis] = value_integer(context, tensor->shape[axis]);
    }
    return value_list(extents, tensor->rank);
}

// `none` if the op lacks it.
static struct value attribute_of(struct context *context, const struct file_op *op,
                                 const char *name) {
    if (strcmp(name, "declared_shape") == 0)
        return declared_shape(context, &op->outputs.items[0]);
    if (strcmp(name, "dtype") == 0)
        return value_dtype(op->outputs.items[0].dtype);
    for (int i = 0; i < op->attributes.count; i++) {
        if (strcmp(op->attributes.items[i].name, name) == 0)
            return op->attributes.items[i].value;
    }
    return (struct value){0};
}

static struct value call_definition(struct graph *graph, const struct file_op *op,
                                    struct node *const *inputs) {
    struct context *context = graph->context;
    const struct callee *callee = definition_of(graph, op);
    if (!check_input_count(context, callee, op->inputs.count))
        return (struct value){0};
    struct argument *arguments = NEW(context, struct argument, callee->parameter_count);
    int count = 0, used = 0;
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct parameter *parameter = &callee->parameters[i];
        struct value value = {0};
        if (takes_all_inputs(parameter))
            value = value_tensors(context, inputs, op->inputs.count);
        else if (!takes_input(parameter))
            value = attribute_of(context, op, parameter->name);
        else if (used < op->inputs.count)
            value = value_tensor(inputs[used++]);
        if (value.kind != VALUE_NONE)
            arguments[count++] = (struct argument){parameter->name, value};
        else if (!parameter->fallback)
            fail(context, FAILURE_INVALID, "expected the attribute \"%s\"", parameter->name);
    }
    return call_named(graph, callee->name, arguments, count);
}

// Files spell a scalar both as [] and as [1].
static struct node *with_declared_rank(struct graph *graph, struct node *node,
                                       const struct logical_tensor *tensor) {
    const struct dim *one = dim_constant(graph->context, 1);
    if (node->rank == 0 && tensor->rank == 1)
        return build_reshape(graph, node, &one, 1);
    if (node->rank == 1 && tensor->rank == 0 && node->shape[0] == one)
        return build_reshape(graph, node, &one, 0);
    return node;
}

static struct node *as_declared(struct graph *graph, struct node *node,
                                const struct logical_tensor *tensor) {
    struct context *context = graph->context;
    node = with_declared_rank(graph, node, tensor);
    if (!node)
        return NULL;
    bool rounds = dtype_is(node->dtype, FAMILY_FLOAT) && dtype_is(tensor->dtype, FAMILY_FLOAT);
    if (!has_declared_shape(node, tensor) || (node->dtype != tensor->dtype && !rounds))
        return fail(
            context, FAILURE_INVALID, "tensor %" PRId64 " is declared as %s%s, but the op gives %s",
            tensor->id, dtype_table[tensor->dtype].name,
            extents_text(context, tensor->shape, tensor->rank), type_text(context, graph, node));
    return build_cast(graph, node, tensor->dtype);
}

bool apply_onednn_op(struct graph *graph, const struct file_op *op, struct node *const *inputs,
                     struct node **results) {
    struct context *context = graph->context;
    if (op->outputs.count == 0)
        return fail(context, FAILURE_INVALID, "expected at least one output");
    struct value given = call_definition(graph, op, inputs);
    if (failed(context))
        return false;
    const struct value *items = given.kind == VALUE_LIST ? given.items : &given;
    int count = given.kind == VALUE_LIST ? given.count : 1;
    if (op->outputs.count > count)
        return fail(context, FAILURE_INVALID, "expected at most %d output%s, but got %d", count,
                    count == 1 ? "" : "s", op->outputs.count);
    for (int i = 0; i < op->outputs.count && !failed(context); i++) {
        if (items[i].kind != VALUE_TENSOR)
            return fail(context, FAILURE_INVALID, "the op's definition gives no tensor");
        results[i] = as_declared(graph, items[i].node, &op->outputs.items[i]);
    }
    return !failed(context);
}
