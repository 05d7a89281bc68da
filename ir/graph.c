#include "ir/graph.h"

#include "ir/infer.h"

#include <string.h>

static const char *copy_text(struct context *context, const char *text) {
    return text ? duplicate(context, text, strlen(text) + 1) : NULL;
}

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
        PUSH(context, graph->symbols, copy_text(context, name));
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
    node->name = copy_text(context, name);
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
         (struct port){.name = copy_text(context, name),
                       .node = node,
                       .strides = copy_dims(context, strides, node->rank)});
    *claim = node;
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

node_list nodes_below(struct context *context, const struct graph *graph, struct node *const *roots,
                      int root_count) {
    struct visit {
        struct node *node;
        int next;
    };
    LIST(struct visit) stack = {0};
    node_list order = {0};
    bool *seen = NEW(context, bool, graph->node_count);
    struct node top = {.operands = roots, .operand_count = root_count};
    PUSH(context, stack, (struct visit){&top, 0});
    while (stack.count) {
        struct visit *visit = &stack.items[stack.count - 1];
        if (visit->next == visit->node->operand_count) {
            if (--stack.count)
                PUSH(context, order, visit->node);
            continue;
        }
        struct node *operand = visit->node->operands[visit->next++];
        if (!seen[operand->id]) {
            seen[operand->id] = true;
            PUSH(context, stack, (struct visit){operand, 0});
        }
    }
    return order;
}

node_list graph_order(struct context *context, const struct graph *graph) {
    struct node **roots = NEW(context, struct node *, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++)
        roots[i] = graph->outputs.items[i].node;
    return nodes_below(context, graph, roots, graph->outputs.count);
}

node_list *graph_users(struct context *context, const struct graph *graph, node_list order) {
    node_list *users = NEW(context, node_list, graph->node_count);
    for (int i = 0; i < order.count; i++)
        for (int j = 0; j < order.items[i]->operand_count; j++)
            PUSH(context, users[order.items[i]->operands[j]->id], order.items[i]);
    return users;
}

// Gathers the images of `node`'s operands in `operands`.
static struct node *const *images_of(struct context *context, const struct node *node,
                                     struct node *const *images, node_list *operands) {
    operands->count = 0;
    for (int i = 0; i < node->operand_count; i++)
        PUSH(context, *operands, images[node->operands[i]->id]);
    return operands->items;
}

bool graph_transform(struct graph *graph, graph_visitor visit, void *data) {
    struct context *context = graph->context;
    node_list order = graph_order(context, graph), operands = {0};
    struct node **images = NEW(context, struct node *, graph->node_count);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        struct node *rebuilt =
            graph_rebuild(graph, node, images_of(context, node, images, &operands));
        struct node *image = rebuilt ? visit(graph, node, rebuilt, data) : NULL;
        if (!image || failed(context)) {
            fail(context, FAILURE_INTERNAL, "a pass lost a %s", op_table[node->op].name);
            return false;
        }
        if (!image->name)
            image->name = node->name;
        images[node->id] = image;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].node = images[graph->outputs.items[i].node->id];
    return true;
}

static const struct dim *const *substitute_dims(struct context *context,
                                                const struct dim *const *dims, int count,
                                                const struct dim *const *symbols) {
    if (!dims)
        return NULL;
    const struct dim **copies = NEW(context, const struct dim *, count);
    for (int i = 0; i < count; i++)
        copies[i] = dim_substitute(context, dims[i], symbols);
    return copies;
}

static bool clone_inputs(struct graph *graph, const struct graph *source,
                         const struct dim *const *symbols) {
    for (int i = 0; i < source->inputs.count; i++) {
        const struct port *port = &source->inputs.items[i];
        int rank = port->node->rank;
        if (!graph_add_input(graph, port->name, port->node->dtype,
                             substitute_dims(graph->context, port->node->shape, rank, symbols),
                             rank, substitute_dims(graph->context, port->strides, rank, symbols)))
            return false;
        graph->inputs.items[i].constant = port->constant;
        graph->inputs.items[i].role = port->role;
    }
    return true;
}

static struct node *clone_node(struct graph *graph, const struct node *node,
                               struct node *const *operands, const struct dim *const *symbols) {
    struct context *context = graph->context;
    const struct attribute *attributes[OP_MAX_ATTRIBUTES] = {0};
    for (int i = 0; i < OP_MAX_ATTRIBUTES && node->attributes[i]; i++)
        attributes[i] = attribute_substitute(context, node->attributes[i], symbols);
    const char *outer = context->place;
    context->place = copy_text(context, node->place);
    struct node *clone = graph_node(graph, node->op, operands, node->operand_count, attributes);
    context->place = outer;
    if (clone && !clone->name)
        clone->name = copy_text(context, node->name);
    return clone;
}

struct graph *graph_clone(struct context *context, const struct graph *source,
                          const struct dim *const *symbols) {
    struct graph *graph = graph_create(context, source->library);
    for (int i = 0; i < source->symbols.count; i++)
        graph_symbol(graph, source->symbols.items[i]);
    if (!clone_inputs(graph, source, symbols))
        return NULL;

    node_list order = graph_order(context, source), operands = {0};
    struct node **images = NEW(context, struct node *, source->node_count);
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        images[node->id] =
            clone_node(graph, node, images_of(context, node, images, &operands), symbols);
        if (!images[node->id])
            return NULL;
    }
    for (int i = 0; i < source->outputs.count; i++) {
        const struct port *port = &source->outputs.items[i];
        graph_add_output(graph, port->name, images[port->node->id],
                         substitute_dims(context, port->strides, port->node->rank, symbols));
    }
    for (int i = 0; i < source->requirements.count; i++)
        graph_require(graph, dim_substitute(context, source->requirements.items[i], symbols));
    return failed(context) ? NULL : graph;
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
