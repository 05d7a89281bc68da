// Interpreting a whole graph, one value after another.
#include "ir/reference/reference.h"

#include "ir/library.h"

struct walk {
    struct context scratch;
    const struct interpreter *caller;
    const struct node *call; // to be interpreted alone, in place of the caller's graph
    const struct tensor *inputs;
    bool with_slack;

    struct graph *graph; // of primitives only
    node_list order;
    int *uses;                      // that are still to come, for each id
    struct tensor *values, *slacks; // for each id
    struct tensor *operands, *operand_slacks;
};

static struct graph *graph_of_call(struct context *context, const struct graph *source,
                                   const struct node *call) {
    struct graph *graph = graph_create(context, source->library);
    for (int i = 0; i < source->symbols.count; i++)
        graph_symbol(graph, source->symbols.items[i]);
    struct node **operands = NEW(context, struct node *, call->operand_count);
    for (int i = 0; i < call->operand_count; i++) {
        const struct node *operand = call->operands[i];
        const struct dim *shape[MAX_RANK];
        for (int axis = 0; axis < operand->rank; axis++)
            shape[axis] = dim_substitute(context, operand->shape[axis], NULL);
        operands[i] = graph_add_input(graph, formatted(context, "x%d", i), operand->dtype, shape,
                                      operand->rank, NULL);
    }
    const struct attribute *attributes[OP_MAX_ATTRIBUTES];
    for (int i = 0; i < OP_MAX_ATTRIBUTES; i++)
        attributes[i] = attribute_substitute(context, call->attributes[i], NULL);
    struct node *copy = graph_node(graph, OP_CALL, operands, call->operand_count, attributes);
    return graph_add_output(graph, "y", copy, NULL) ? graph : NULL;
}

// All the work that takes memory from the arena, and so may be abandoned.
static void prepare(void *data) {
    struct walk *walk = data;
    struct context *context = &walk->scratch;
    const struct graph *source = walk->caller->graph;
    struct graph *graph = walk->call ? graph_of_call(context, source, walk->call)
                                     : graph_clone(context, source, NULL);
    if (!graph || !expand_calls(graph))
        return;
    walk->graph = graph;
    walk->order = graph_order(context, graph);
    walk->uses = NEW(context, int, graph->node_count);
    int widest = 0;
    for (int i = 0; i < walk->order.count; i++) {
        const struct node *node = walk->order.items[i];
        widest = node->operand_count > widest ? node->operand_count : widest;
        for (int j = 0; j < node->operand_count; j++)
            walk->uses[node->operands[j]->id]++;
    }
    for (int i = 0; i < graph->outputs.count; i++)
        walk->uses[graph->outputs.items[i].node->id]++;
    walk->operands = NEW(context, struct tensor, widest);
    walk->operand_slacks = NEW(context, struct tensor, widest);
    walk->values = NEW(context, struct tensor, graph->node_count);
    walk->slacks = NEW(context, struct tensor, graph->node_count);
}

static void finish_use(struct walk *walk, const struct node *node) {
    if (--walk->uses[node->id] == 0) {
        tensor_release(&walk->values[node->id]);
        tensor_release(&walk->slacks[node->id]);
    }
}

static bool step(struct walk *walk, const struct interpreter *interpreter,
                 const struct node *node) {
    struct tensor *value = &walk->values[node->id];
    if (node->op == OP_INPUT) {
        *value = walk->inputs[node_integer(node, 0)];
        value->storage = NULL; // other threads may be reading the same inputs
        return true;
    }
    for (int i = 0; i < node->operand_count; i++) {
        walk->operands[i] = walk->values[node->operands[i]->id];
        walk->operand_slacks[i] = walk->slacks[node->operands[i]->id];
    }
    interpreter->context->place = node->place;
    if (!interpret_node(interpreter, node, walk->operands, value) ||
        (walk->with_slack && !estimate_slack(interpreter, node, walk->operands,
                                             walk->operand_slacks, value, &walk->slacks[node->id])))
        return false;
    for (int i = 0; i < node->operand_count; i++)
        finish_use(walk, node->operands[i]);
    return true;
}

static bool keep_dense(const struct interpreter *interpreter, const struct tensor *value,
                       struct tensor *kept) {
    if (value->storage && value->offset == 0 && tensor_is_dense(value)) {
        *kept = tensor_wrap(value->dtype, value->rank, value->shape, NULL, value->data);
        kept->storage = tensor_share(value).storage;
        return true;
    }
    if (!tensor_create(interpreter->context, value->dtype, value->rank, value->shape, kept))
        return false;
    tensor_copy(value, kept, interpreter->threads);
    return true;
}

static bool deliver(struct walk *walk, const struct interpreter *interpreter,
                    struct tensor *outputs, struct tensor *slacks) {
    int count = 0;
    for (; count < walk->graph->outputs.count; count++) {
        int id = walk->graph->outputs.items[count].node->id;
        if (!keep_dense(interpreter, &walk->values[id], &outputs[count]))
            break;
        if (slacks)
            slacks[count] = tensor_share(&walk->slacks[id]);
    }
    for (int i = 0; i < count && failed(interpreter->context); i++) {
        tensor_release(&outputs[i]);
        if (slacks)
            tensor_release(&slacks[i]);
    }
    return !failed(interpreter->context);
}

static bool run_walk(struct walk *walk, struct tensor *outputs, struct tensor *slacks) {
    struct context *scratch = &walk->scratch;
    walk->with_slack = slacks != NULL;
    if (context_guard(scratch, prepare, walk)) {
        struct interpreter interpreter = {scratch, walk->graph, walk->caller->symbols,
                                          walk->caller->threads};
        int done = 0;
        while (done < walk->order.count && step(walk, &interpreter, walk->order.items[done]))
            done++;
        if (done == walk->order.count)
            deliver(walk, &interpreter, outputs, slacks);
        for (int id = 0; id < walk->graph->node_count; id++) {
            tensor_release(&walk->values[id]);
            tensor_release(&walk->slacks[id]);
        }
    }
    context_release(scratch);
    return !failed(scratch) ||
           fail(walk->caller->context, scratch->failure, "%s", scratch->message);
}

bool walk_graph(const struct interpreter *interpreter, const struct tensor *inputs,
                struct tensor *outputs, struct tensor *slacks) {
    return run_walk(&(struct walk){.caller = interpreter, .inputs = inputs}, outputs, slacks);
}

bool interpret_graph(const struct interpreter *interpreter, const struct tensor *inputs,
                     struct tensor *outputs) {
    return walk_graph(interpreter, inputs, outputs, NULL);
}

bool interpret_call(const struct interpreter *interpreter, const struct node *call,
                    const struct tensor *operands, struct tensor *result) {
    return run_walk(&(struct walk){.caller = interpreter, .call = call, .inputs = operands}, result,
                    NULL);
}
