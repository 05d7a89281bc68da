// Visiting the live nodes of a graph: to list them, to replace them, or to copy them to another.
#include "ir/graph.h"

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
        if (port->limit)
            graph->inputs.items[i].limit = dim_substitute(graph->context, port->limit, symbols);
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
    context->place = duplicate_text(context, node->place);
    struct node *clone = graph_node(graph, node->op, operands, node->operand_count, attributes);
    context->place = outer;
    if (clone && !clone->name)
        clone->name = duplicate_text(context, node->name);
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
        if (graph_add_output(graph, port->name, images[port->node->id],
                             substitute_dims(context, port->strides, port->node->rank, symbols)) &&
            port->updates)
            graph->outputs.items[i].updates = graph->inputs.items[updated_input(port)].node;
    }
    for (int i = 0; i < source->requirements.count; i++)
        graph_require(graph, dim_substitute(context, source->requirements.items[i], symbols));
    return failed(context) ? NULL : graph;
}
