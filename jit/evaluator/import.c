#include "jit/evaluator/import.h"

#include "ir/library.h"

static struct node **image_slot(struct import *import, const struct node *node) {
    return (struct node **)table_slot(import->graph->context, &import->images, (const void *)&node,
                                      sizeof(struct node *));
}

static struct node *copy_node(struct import *import, const struct node *node) {
    struct context *context = import->graph->context;
    const struct attribute *attributes[OP_MAX_ATTRIBUTES] = {0};
    for (int i = 0; i < OP_MAX_ATTRIBUTES && node->attributes[i]; i++)
        attributes[i] = attribute_substitute(context, node->attributes[i], NULL);
    struct node **operands = NEW(context, struct node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = *image_slot(import, node->operands[i]);
    const char *outer = context->place;
    context->place = node->place;
    struct node *copy =
        graph_node(import->graph, node->op, operands, node->operand_count, attributes);
    context->place = outer;
    return copy && copy->op == OP_CALL ? expand_call(import->graph, copy, true) : copy;
}

bool import_begin(struct import *import, struct context *context, const struct graph *source) {
    *import = (struct import){source, graph_create(context, source->library)};
    for (int i = 0; i < source->symbols.count; i++)
        graph_symbol(import->graph, source->symbols.items[i]);
    for (int i = 0; i < source->inputs.count; i++) {
        const struct node *input = source->inputs.items[i].node;
        *image_slot(import, input) = copy_node(import, input);
    }
    return !failed(context);
}

struct node *import_node(struct import *import, const struct node *node) {
    struct context *context = import->graph->context;
    if (import->source->symbols.count != import->graph->symbols.count)
        return fail(context, FAILURE_INVALID, "the graph has new symbols that are not bound");
    LIST(const struct node *) stack = {0};
    if (!*image_slot(import, node))
        PUSH(context, stack, node);
    while (stack.count) {
        const struct node *top = stack.items[stack.count - 1];
        int height = stack.count;
        for (int i = 0; i < top->operand_count; i++) {
            if (!*image_slot(import, top->operands[i]))
                PUSH(context, stack, top->operands[i]);
        }
        if (stack.count > height)
            continue;
        stack.count--;
        struct node **image = image_slot(import, top);
        if (!*image && top->op == OP_INPUT)
            return fail(context, FAILURE_INVALID,
                        "the value depends on an input that the evaluator was not given");
        if (!*image)
            *image = copy_node(import, top);
        if (!*image)
            return NULL;
    }
    return *image_slot(import, node);
}
