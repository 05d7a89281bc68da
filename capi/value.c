// Reading values.
#include "capi/graph.h"
#include "capi/status.h"

#include <string.h>

static const char *plain_name(const char *name) {
    const char *rest = after_builtin_prefix(name);
    return rest ? rest : name;
}

const char *jit_value_op(const jit_value *value) {
    const struct node *node = node_of(value);
    if (!node)
        return NULL;
    return node->op == OP_CALL ? plain_name(node->attributes[0]->text) : op_table[node->op].name;
}

bool jit_value_is_op(const jit_graph *graph, const jit_value *value, const char *op) {
    if (!graph || !value || !op || !graph_has_node(graph->graph, node_of(value)) ||
        strcmp(plain_name(op), jit_value_op(value)) != 0)
        return false;
    // No text can call `input`, so that name has no callee unless a definition hides it.
    const struct callee *called = library_callee(graph->graph->library, op);
    return called ? called == node_callee(graph->graph, node_of(value))
                  : node_of(value)->op == OP_INPUT;
}

jit_value *jit_value_operand(const jit_value *value, int index) {
    const struct node *node = node_of(value);
    return node && index >= 0 && index < node->operand_count ? value_of(node->operands[index])
                                                             : NULL;
}

jit_dtype jit_value_dtype(const jit_value *value) {
    return (jit_dtype)(value ? node_of(value)->dtype : DTYPE_COUNT);
}

int jit_value_rank(const jit_value *value) {
    return value ? node_of(value)->rank : -1;
}

int64_t jit_value_extent(const jit_value *value, int axis) {
    const struct node *node = node_of(value);
    if (!node || axis < 0 || axis >= node->rank || !dim_is_constant(node->shape[axis]))
        return -1;
    return node->shape[axis]->constant;
}

struct question {
    const struct graph *graph;
    const struct node *node;
    const char *name;
    char *answer;
};

static struct value attribute_named(struct context *context, const struct question *question) {
    const struct node *node = question->node;
    if (strcmp(question->name, "shape") == 0)
        return value_dims(context, node->shape, node->rank);
    if (strcmp(question->name, "dtype") == 0)
        return value_dtype(node->dtype);
    const struct callee *callee = node_callee(question->graph, node);
    const struct value *arguments = node_arguments(context, node);
    struct text known = {0};
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct parameter *parameter = &callee->parameters[i];
        if (arguments[i].kind == VALUE_TENSOR || parameter->kind == PARAMETER_TENSORS)
            continue;
        if (strcmp(parameter->name, question->name) == 0)
            return arguments[i];
        append(context, &known, "%s, ", parameter->name);
    }
    abandon(context, FAILURE_INVALID, "this %s has no attribute `%s`; expected %sshape or dtype",
            callee->name, question->name, text_string(&known));
}

static void answer(struct context *context, void *data) {
    struct question *question = data;
    require_own_value(context, question->graph, (const jit_value *)question->node);
    struct value value = attribute_named(context, question);
    bool reducer = op_takes_op(question->node->op) && value.kind == VALUE_TEXT;
    question->answer = text_for_caller(
        context, reducer ? value.text : value_spelling(context, question->graph, value));
}

jit_status jit_value_attribute(const jit_graph *graph, const jit_value *value, const char *name,
                               char **text) {
    REQUIRE(graph);
    REQUIRE(value);
    REQUIRE(name);
    REQUIRE(text);
    struct question question = {graph->graph, node_of(value), name};
    jit_status status = run_guarded(answer, &question);
    if (status == JIT_OK)
        *text = question.answer;
    return status;
}
