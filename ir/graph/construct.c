// Adding symbols, requirements, ports and nodes to a graph.
#include "ir/graph.h"

#include "ir/graph/infer.h"
#include "ir/node.h"

#include <string.h>

static const struct dim *const *copy_dims(struct context *context, const struct dim *const *dims,
                                          int count) {
    return dims ? duplicate(context, dims, (size_t)count * sizeof(struct dim *)) : NULL;
}

struct graph *graph_create(struct context *context, const struct library *library) {
    struct graph *graph = NEW(context, struct graph, 1);
    graph->context = context;
    graph->library = library;
    return graph;
}

const struct dim *graph_symbol(struct graph *graph, const char *name) {
    struct context *context = graph->context;
    void **slot = table_slot(context, &graph->symbol_names, name, strlen(name));
    if (!*slot) {
        const struct dim *symbol = dim_symbol(context, graph->symbols.count);
        PUSH(context, graph->symbols, duplicate_text(context, name));
        *slot = (void *)symbol;
    }
    return *slot;
}

void graph_require(struct graph *graph, const struct dim *nonnegative) {
    struct context *context = graph->context;
    if (dim_is_nonnegative(nonnegative))
        return;
    if (dim_is_constant(nonnegative)) {
        fail(context, FAILURE_INVALID, "the sizes do not meet a requirement of the graph");
        return;
    }
    void **slot = table_slot(context, &graph->required, &nonnegative, sizeof(struct dim *));
    if (!*slot) {
        PUSH(context, graph->requirements, nonnegative);
        *slot = graph;
    }
}

// NULL if a port of that kind has the name already.
static void **claim_name(struct graph *graph, struct table *names, const char *kind,
                         const char *name) {
    void **slot = table_slot(graph->context, names, name, strlen(name));
    if (*slot)
        return fail(graph->context, FAILURE_INVALID, "there are two %ss named '%s'", kind, name);
    return slot;
}

struct node *graph_add_input(struct graph *graph, const char *name, enum dtype dtype,
                             const struct dim *const *shape, int rank,
                             const struct dim *const *strides) {
    struct context *context = graph->context;
    void **claim = claim_name(graph, &graph->input_names, "input", name);
    const struct attribute *attributes[OP_MAX_ATTRIBUTES] = {
        attribute_integer(context, graph->inputs.count), attribute_dtype(context, dtype),
        attribute_dims(context, shape, rank)};
    struct node *node = claim ? graph_node(graph, OP_INPUT, NULL, 0, attributes) : NULL;
    if (!node)
        return NULL;
    node->name = duplicate_text(context, name);
    PUSH(context, graph->inputs,
         (struct port){
             .name = node->name, .node = node, .strides = copy_dims(context, strides, rank)});
    return *claim = node;
}

bool graph_add_output(struct graph *graph, const char *name, struct node *node,
                      const struct dim *const *strides) {
    struct context *context = graph->context;
    void **claim = node ? claim_name(graph, &graph->output_names, "output", name) : NULL;
    if (!claim)
        return false;
    PUSH(context, graph->outputs,
         (struct port){.name = duplicate_text(context, name),
                       .node = node,
                       .strides = copy_dims(context, strides, node->rank)});
    *claim = node;
    return true;
}

// Why `output` cannot update `input`, or NULL.
static const char *update_obstacle(const struct graph *graph, const struct port *output,
                                   const struct port *input) {
    struct context *context = graph->context;
    if (input->node->dtype != output->node->dtype || !same_shape(input->node, output->node))
        return formatted(context, "it is %s; expected %s", type_text(context, graph, output->node),
                         type_text(context, graph, input->node));
    for (const struct port *other = graph->outputs.items; other < output; other++)
        if (other->updates == input->node)
            return formatted(context, "output '%s' does already", other->name);
    return input->constant ? "that is marked constant" : NULL;
}

bool graph_declare_update(struct graph *graph, struct node *input) {
    struct port *output = &graph->outputs.items[graph->outputs.count - 1];
    if (input->op != OP_INPUT)
        return fail(graph->context, FAILURE_INVALID,
                    "output '%s' can update only an input, and not a computed value", output->name);
    const struct port *port = &graph->inputs.items[node_integer(input, 0)];
    const char *obstacle = update_obstacle(graph, output, port);
    if (obstacle)
        return fail(graph->context, FAILURE_INVALID, "output '%s' cannot update input '%s': %s",
                    output->name, port->name, obstacle);
    output->updates = input;
    output->strides = output->strides ? output->strides : port->strides;
    return true;
}

static void **node_slot(struct graph *graph, const struct node *node) {
    enum {
        HEAD = 1 + OP_MAX_ATTRIBUTES,
        USUAL_OPERANDS = 4
    };
    uintptr_t usual[HEAD + USUAL_OPERANDS];
    int length = HEAD + node->operand_count;
    uintptr_t *key = length <= COUNT_OF(usual) ? usual : NEW(graph->context, uintptr_t, length);
    key[0] = node->op;
    for (int i = 0; i < OP_MAX_ATTRIBUTES; i++)
        key[1 + i] = (uintptr_t)node->attributes[i];
    for (int i = 0; i < node->operand_count; i++)
        key[HEAD + i] = (uintptr_t)node->operands[i];
    return table_slot(graph->context, &graph->nodes, key, (size_t)length * sizeof *key);
}

struct node *graph_node(struct graph *graph, enum op op, struct node *const *operands,
                        int operand_count, const struct attribute *const *attributes) {
    struct context *context = graph->context;
    for (int i = 0; i < operand_count; i++)
        if (!operands[i])
            return fail(context, FAILURE_INVALID, "%s: an operand is missing", op_table[op].name);
    struct node draft = {.op = op, .operands = operands, .operand_count = operand_count};
    for (int i = 0; attributes && op_table[op].attribute_kinds[i]; i++)
        draft.attributes[i] = attributes[i];
    const struct dim *shape[MAX_RANK];
    if (!infer_node(graph, &draft, shape))
        return NULL;

    void **slot = node_slot(graph, &draft);
    if (*slot)
        return *slot;
    if (graph->node_count == MAX_NODES)
        return fail(context, FAILURE_LIMIT, "the graph is over the limit of %d nodes", MAX_NODES);
    draft.shape = copy_dims(context, shape, draft.rank);
    draft.operands = duplicate(context, operands, (size_t)operand_count * sizeof(struct node *));
    draft.place = context->place;
    draft.id = graph->node_count;
    PUSH(context, graph->all_nodes, duplicate(context, &draft, sizeof draft));
    return *slot = graph->all_nodes.items[graph->node_count++];
}

bool graph_has_node(const struct graph *graph, const struct node *node) {
    return node->id < graph->node_count && graph->all_nodes.items[node->id] == node;
}

struct node *graph_rebuild(struct graph *graph, const struct node *node,
                           struct node *const *operands) {
    int same = 0;
    while (same < node->operand_count && operands[same] == node->operands[same])
        same++;
    if (same == node->operand_count)
        return (struct node *)node;
    struct node *rebuilt =
        graph_node(graph, node->op, operands, node->operand_count, node->attributes);
    if (rebuilt && !rebuilt->name)
        rebuilt->name = node->name;
    if (rebuilt && !rebuilt->place)
        rebuilt->place = node->place;
    return rebuilt;
}

const struct dim *const *dense_strides(struct context *context, const struct dim *const *shape,
                                       int rank) {
    const struct dim **strides = NEW(context, const struct dim *, rank);
    for (int i = rank - 1; i >= 0; i--)
        strides[i] = i == rank - 1 ? dim_constant(context, 1)
                                   : dim_mul(context, strides[i + 1], shape[i + 1]);
    return strides;
}

const struct dim *const *port_strides(struct context *context, const struct port *port) {
    return port->strides ? port->strides
                         : dense_strides(context, port->node->shape, port->node->rank);
}
