// Cutting a joint graph into a forward and a backward graph.
#include "ir/plan.h"
#include "passes/autodiff/joint.h"

#include "ir/build.h"
#include "ir/library.h"

#include <string.h>

struct split {
    struct graph *forward, *backward;
    struct table names; // of every port of the joint graph, and of what is saved
    bool *needed;       // by id: whether the backward pass loads or computes the value
    struct node **copies;
    int primal_inputs; // the later ones are incoming gradients
    int node_count, saved_count;
};

static node_list port_nodes(struct context *context, const struct port *ports, int count) {
    node_list nodes = {0};
    for (int i = 0; i < count; i++)
        PUSH(context, nodes, ports[i].node);
    return nodes;
}

static void reserve_name(struct split *split, const char *name) {
    *table_slot(split->forward->context, &split->names, name, strlen(name)) = split;
}

static void add_primitives(struct joint *joint, struct joint_value *values, node_list nodes,
                           unsigned traits) {
    for (int i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        struct joint_value *value = &values[node->id];
        if (value->node)
            continue;
        value->node = node;
        value->body = (node_list){&value->node, 1, 1};
        value->traits |= traits;
        if (node_class(node) == CLASS_VIEW && node->op != OP_CONCAT &&
            !has_trait(value, JOINT_RESULT))
            value->traits |= JOINT_VIEW;
        for (int j = 0; j < source_count(node); j++)
            PUSH(joint->graph->context, value->operands, &values[node->operands[j]->id]);
        add_joint_value(joint, value);
    }
}

// The sums and products that need no incoming gradient, such as that of a loss's softmax by its
// weights. The forward pass takes them, since it has their operands at hand.
static node_list early_sums(const struct split *split, node_list order) {
    struct context *context = split->forward->context;
    bool *is_late = NEW(context, bool, split->node_count);
    node_list found = {0};
    for (int i = 0; i < order.count; i++) {
        struct node *node = order.items[i];
        is_late[node->id] = node->op == OP_INPUT && node_integer(node, 0) >= split->primal_inputs;
        // The ties of an extreme are counted by the pass that compares with it.
        is_late[node->id] |= node->op == OP_EQ && dtype_is(node->operands[0]->dtype, FAMILY_FLOAT);
        for (int j = 0; j < node->operand_count; j++)
            is_late[node->id] |= is_late[node->operands[j]->id];
        if (!is_late[node->id] && accumulates(node))
            PUSH(context, found, node);
    }
    return found;
}

// Gives, by id, whether a value is saved, and fills in `needed`.
static const bool *find_saved(struct split *split, node_list results, node_list gradients) {
    struct graph *graph = split->forward;
    struct context *context = graph->context;
    struct joint joint = {.graph = graph, .rounds_alike = true};
    struct joint_value *values = NEW(context, struct joint_value, graph->node_count);
    for (int i = 0; i < results.count; i++)
        values[results.items[i]->id].traits |= JOINT_RESULT;
    for (int i = 0; i < gradients.count; i++)
        values[gradients.items[i]->id].traits |= JOINT_GRADIENT;
    add_primitives(&joint, values, nodes_below(context, graph, results.items, results.count), 0);
    node_list backward = nodes_below(context, graph, gradients.items, gradients.count);
    node_list early = early_sums(split, backward);
    add_primitives(&joint, values, nodes_below(context, graph, early.items, early.count), 0);
    add_primitives(&joint, values, backward, JOINT_BACKWARD);
    choose_saved_values(&joint);
    bool *saved = NEW(context, bool, split->node_count);
    split->needed = NEW(context, bool, split->node_count);
    for (int id = 0; id < split->node_count; id++) {
        saved[id] = has_trait(&values[id], JOINT_SAVED);
        split->needed[id] = has_trait(&values[id], JOINT_SAVED | JOINT_COMPUTED);
    }
    return saved;
}

static struct graph *graph_with_symbols_of(const struct graph *source) {
    struct graph *graph = graph_create(source->context, source->library);
    for (int i = 0; i < source->symbols.count; i++)
        graph_symbol(graph, source->symbols.items[i]);
    for (int i = 0; i < source->requirements.count; i++)
        graph_require(graph, source->requirements.items[i]);
    return graph;
}

// Makes a port of the joint graph an input of the backward graph.
static void receive(struct split *split, const struct port *port) {
    struct graph *backward = split->backward;
    const struct node *node = port->node;
    struct node *input =
        graph_add_input(backward, port->name, node->dtype, node->shape, node->rank, port->strides);
    if (!input)
        return;
    backward->inputs.items[backward->inputs.count - 1].role = port->role;
    backward->inputs.items[backward->inputs.count - 1].constant = port->constant;
    if (node->id < split->node_count)
        split->copies[node->id] = input;
}

static bool is_missing(const struct split *split, const struct node *node) {
    return split->needed[node->id] && !split->copies[node->id];
}

// A saved value that is an output already is not stored twice.
static void receive_outputs(struct split *split, const struct port *outputs, int count,
                            const bool *saved) {
    for (int i = 0; i < count; i++) {
        const struct port *port = &outputs[i];
        if (saved[port->node->id] && is_missing(split, port->node) &&
            !table_find(&split->forward->input_names, port->name, strlen(port->name)))
            receive(split, port);
    }
}

static void save(struct split *split, struct node *node) {
    struct context *context = split->forward->context;
    const char *name = unused_port_name(context, &split->names,
                                        formatted(context, "saved_%d", split->saved_count++));
    reserve_name(split, name);
    if (graph_add_output(split->forward, name, node, NULL))
        receive(split, &(struct port){.name = name, .node = node});
}

static void save_missing(struct split *split, node_list nodes, const bool *saved) {
    for (int i = 0; i < nodes.count; i++)
        if (saved[nodes.items[i]->id] && is_missing(split, nodes.items[i]))
            save(split, nodes.items[i]);
}

static void note_extents(bool *fixed, const struct port *ports, int count) {
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < ports[i].node->rank; axis++)
            if (dim_as_symbol(ports[i].node->shape[axis]) >= 0)
                fixed[dim_as_symbol(ports[i].node->shape[axis])] = true;
}

// A symbol that no other input of the backward graph fixes travels as an empty tensor's extent.
static void save_extents(struct split *split, const struct port *incoming, int count) {
    struct graph *forward = split->forward;
    struct context *context = forward->context;
    bool *fixed = NEW(context, bool, forward->symbols.count);
    note_extents(fixed, split->backward->inputs.items, split->backward->inputs.count);
    note_extents(fixed, incoming, count);
    for (int i = 0; i < forward->symbols.count; i++) {
        const struct dim *shape[] = {dim_constant(context, 0), dim_symbol(context, i)};
        if (!fixed[i])
            save(split,
                 build_broadcast(forward, build_real(forward, DTYPE_F32, 0), shape, 2, NULL));
    }
}

// A request to fuse is the forward graph's alone, unless the backward one computes both values.
static bool is_spent_request(const struct node *node, struct node *const *operands) {
    return node->op == OP_BESIDE && (!operands[0] || !operands[1] || operands[0]->op == OP_INPUT ||
                                     operands[1]->op == OP_INPUT);
}

static void copy_the_rest(struct split *split, node_list order) {
    for (int i = 0; i < order.count; i++) {
        const struct node *node = order.items[i];
        if (!is_missing(split, node))
            continue;
        struct node **operands = NEW(split->backward->context, struct node *, node->operand_count);
        for (int j = 0; j < node->operand_count; j++)
            operands[j] = split->copies[node->operands[j]->id];
        split->copies[node->id] = is_spent_request(node, operands)
                                      ? operands[0]
                                      : graph_node(split->backward, node->op, operands,
                                                   node->operand_count, node->attributes);
    }
}

struct graph *split_backward(struct graph *joint, struct primal_ports primal) {
    struct context *context = joint->context;
    size_t output_bytes = (size_t)joint->outputs.count * sizeof(struct port);
    // What to save is told from primitives, but the forward graph keeps its calls for rules.
    struct port *as_written = duplicate(context, joint->outputs.items, output_bytes);
    if (!expand_calls(joint))
        return NULL;
    node_list roots = port_nodes(context, joint->outputs.items, primal.output_count);
    node_list forward = nodes_below(context, joint, roots.items, roots.count);
    shorten_row_sums(joint, forward);
    if (failed(context))
        return NULL;
    const struct port *outputs = joint->outputs.items, *results = outputs + primal.output_count;
    node_list gradients = port_nodes(context, results, joint->outputs.count - primal.output_count);
    node_list order = nodes_below(context, joint, gradients.items, gradients.count);

    struct split split = {.forward = joint, .backward = graph_with_symbols_of(joint)};
    split.node_count = joint->node_count;
    split.primal_inputs = primal.input_count;
    const bool *saved = find_saved(&split, roots, gradients);
    split.copies = NEW(context, struct node *, joint->node_count);
    for (int i = 0; i < joint->outputs.count; i++)
        reserve_name(&split, outputs[i].name);
    for (int i = 0; i < joint->inputs.count; i++) {
        reserve_name(&split, joint->inputs.items[i].name);
        if (i < primal.input_count && split.needed[joint->inputs.items[i].node->id])
            receive(&split, &joint->inputs.items[i]);
    }
    joint->outputs.items = as_written;
    joint->outputs.count = joint->outputs.capacity = primal.output_count;
    receive_outputs(&split, outputs, primal.output_count, saved);
    save_missing(&split, forward, saved);
    save_missing(&split, order, saved);
    save_extents(&split, joint->inputs.items + primal.input_count,
                 joint->inputs.count - primal.input_count);
    for (int i = primal.input_count; i < joint->inputs.count; i++)
        receive(&split, &joint->inputs.items[i]);
    joint->inputs.count = primal.input_count;

    copy_the_rest(&split, order);
    for (int i = 0; i < gradients.count && !failed(context); i++)
        graph_add_output(split.backward, results[i].name, split.copies[results[i].node->id], NULL);
    return failed(context) ? NULL : split.backward;
}
