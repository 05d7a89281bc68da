#include "ir/verify.h"

#include "ir/node.h"

struct verifier {
    struct context *context;
    const struct graph *graph;
    const struct node **seen; // by id
    LIST(const struct node *) pending;
    struct table checked_dims;
};

static bool fault(const struct verifier *verifier, const char *what, const char *cause) {
    fail(verifier->context, FAILURE_INVALID, "the graph is malformed: %s %s", what, cause);
    return false;
}

static const char *describe(const struct verifier *verifier, const struct node *node) {
    const char *op = op_table[node->op].name;
    return node->name ? formatted(verifier->context, "the %s '%s'", op, node->name)
                      : formatted(verifier->context, "a value of %s", op);
}

// The depth of a dim's atoms is limited when it is made.
static bool is_bindable(struct verifier *verifier, const struct dim *dim) {
    if (dim_is_constant(dim))
        return true;
    void **checked = table_slot(verifier->context, &verifier->checked_dims, (const void *)&dim,
                                sizeof(struct dim *));
    for (int i = 0; !*checked && i < dim->term_count; i++) {
        for (int j = 0; j < dim->terms[i].degree; j++) {
            const struct atom *atom = dim->terms[i].factors[j];
            if (atom->kind == ATOM_SYMBOL
                    ? atom->symbol >= verifier->graph->symbols.count
                    : !is_bindable(verifier, atom->left) || !is_bindable(verifier, atom->right))
                return false;
        }
    }
    *checked = verifier;
    return true;
}

static bool are_bindable(struct verifier *verifier, const struct dim *const *dims, int count) {
    for (int i = 0; dims && i < count; i++) {
        if (!is_bindable(verifier, dims[i]))
            return false;
    }
    return true;
}

static bool attribute_is_bindable(struct verifier *verifier, const struct attribute *attribute) {
    for (size_t i = 0; attribute->kind == ATTRIBUTE_LIST && i < attribute->count; i++) {
        if (!attribute_is_bindable(verifier, attribute->items[i]))
            return false;
    }
    return attribute->kind != ATTRIBUTE_DIM || is_bindable(verifier, attribute->dim);
}

// Ids that fall from user to operand rule out a cycle.
static bool reach(struct verifier *verifier, const struct node *node, int id_limit) {
    if (node->id < 0 || node->id >= id_limit ||
        (verifier->seen[node->id] && verifier->seen[node->id] != node))
        return fault(verifier, describe(verifier, node), "is of another graph, or in a cycle");
    if (!verifier->seen[node->id])
        PUSH(verifier->context, verifier->pending, node);
    verifier->seen[node->id] = node;
    return true;
}

static bool check_node(struct verifier *verifier, const struct node *node) {
    const struct graph *graph = verifier->graph;
    for (int i = 0; op_table[node->op].attribute_kinds[i]; i++) {
        if (!attribute_is_bindable(verifier, node->attributes[i]))
            return fault(verifier, describe(verifier, node), "uses a symbol that the graph lacks");
    }
    if (node->op == OP_INPUT) {
        int64_t position = node_integer(node, 0);
        if (position < 0 || position >= graph->inputs.count ||
            graph->inputs.items[position].node != node)
            return fault(verifier, describe(verifier, node), "is not one of the graph's inputs");
    }
    for (int i = 0; i < node->operand_count; i++) {
        if (!reach(verifier, node->operands[i], node->id))
            return false;
    }
    return true;
}

static bool check_ports(struct verifier *verifier, const struct port *ports, int count,
                        bool are_inputs) {
    for (int i = 0; i < count; i++) {
        const struct node *node = ports[i].node;
        const char *cause = NULL;
        if (!node)
            cause = "has no value";
        else if (are_inputs && (node->op != OP_INPUT || node_integer(node, 0) != i))
            cause = "is not the input at its position";
        else if (!are_bindable(verifier, ports[i].strides, node->rank))
            cause = "has strides with a symbol that the graph lacks";
        if (cause)
            return fault(verifier, formatted(verifier->context, "'%s'", ports[i].name), cause);
        if (!reach(verifier, node, verifier->graph->node_count))
            return false;
    }
    return true;
}

static bool check_structure(struct verifier *verifier) {
    const struct graph *graph = verifier->graph;
    if (!are_bindable(verifier, graph->requirements.items, graph->requirements.count))
        return fault(verifier, "a requirement", "uses a symbol that the graph lacks");
    if (!check_ports(verifier, graph->inputs.items, graph->inputs.count, true) ||
        !check_ports(verifier, graph->outputs.items, graph->outputs.count, false))
        return false;
    while (verifier->pending.count) {
        if (!check_node(verifier, verifier->pending.items[--verifier->pending.count]))
            return false;
    }
    return true;
}

static bool has_type(struct context *context, const struct node *node, const struct node *derived) {
    if (node->op != derived->op || node->dtype != derived->dtype || node->rank != derived->rank)
        return false;
    for (int axis = 0; axis < node->rank; axis++) {
        if (dim_substitute(context, node->shape[axis], NULL) != derived->shape[axis])
            return false;
    }
    return true;
}

// Cloning infers every type afresh and interns every node, and keeps the order of the nodes.
static bool check_types(struct verifier *verifier) {
    struct context *context = verifier->context;
    const struct graph *clone = graph_clone(context, verifier->graph, NULL);
    if (!clone)
        return false;
    node_list order = graph_order(context, verifier->graph), derived = graph_order(context, clone);
    if (order.count != derived.count)
        return fault(verifier, "one value", "is there twice");
    for (int i = 0; i < order.count; i++) {
        if (!has_type(context, order.items[i], derived.items[i]))
            return fault(
                verifier, describe(verifier, order.items[i]),
                formatted(context, "should be %s", type_text(context, clone, derived.items[i])));
    }
    return true;
}

bool graph_verify(struct context *context, const struct graph *graph) {
    struct verifier verifier = {context, graph,
                                .seen = NEW(context, const struct node *, graph->node_count)};
    return check_structure(&verifier) && check_types(&verifier);
}
