#include "jit/evaluator.h"

#include "jit/evaluator/import.h"
#include "jit/evaluator/matmul.h"
#include "jit/evaluator/onednn_library.h"
#include "jit/host/process.h"
#include "jit/host/threads.h"

// What is known about one node of the evaluator's graph.
struct entry {
    struct node *node;
    int uses; // on the way to the graph's outputs
    bool computed;
    struct tensor tensor;
    struct matmul *matmul; // what computes it, if the interpreter does not
    int request;           // the last one to schedule it
    int readers;           // that this request has yet to compute
};

typedef LIST(struct entry *) entry_list;

struct evaluator {
    struct interpreter interpreter;
    struct import import;
    const struct tensor *inputs;
    entry_list entries; // by id; NULL where nothing is known
    entry_list stack, schedule;
    LIST(struct tensor) operands;
    int request, library_calls;
};

static struct entry *entry_of(struct evaluator *evaluator, struct node *node) {
    struct context *context = evaluator->interpreter.context;
    while (evaluator->entries.count <= node->id)
        PUSH(context, evaluator->entries, NULL);
    struct entry **entry = &evaluator->entries.items[node->id];
    if (!*entry) {
        *entry = NEW(context, struct entry, 1);
        (*entry)->node = node;
    }
    return *entry;
}

struct evaluator *evaluator_create(struct context *context, const struct graph *graph,
                                   const int64_t *symbols, const struct tensor *inputs,
                                   int threads) {
    struct evaluator *evaluator = NEW(context, struct evaluator, 1);
    if (!import_begin(&evaluator->import, context, graph))
        return NULL;
    struct graph *own = evaluator->import.graph;
    evaluator->interpreter = (struct interpreter){context, own, symbols, threads};
    evaluator->inputs = inputs;

    struct node **outputs = NEW(context, struct node *, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        outputs[i] = import_node(&evaluator->import, graph->outputs.items[i].node);
        if (!outputs[i])
            return NULL;
        entry_of(evaluator, outputs[i])->uses++;
    }
    node_list order = nodes_below(context, own, outputs, graph->outputs.count);
    for (int i = 0; i < order.count; i++) {
        for (int j = 0; j < order.items[i]->operand_count; j++)
            entry_of(evaluator, order.items[i]->operands[j])->uses++;
    }
    return evaluator;
}

void evaluator_release(struct evaluator *evaluator) {
    for (int i = 0; evaluator && i < evaluator->entries.count; i++) {
        if (evaluator->entries.items[i])
            tensor_release(&evaluator->entries.items[i]->tensor);
    }
}

int evaluator_library_calls(const struct evaluator *evaluator) {
    return evaluator->library_calls;
}

static int source_count(const struct entry *entry) {
    return entry->matmul ? 2 + entry->matmul->step_count : entry->node->operand_count;
}

static struct entry *source_of(struct evaluator *evaluator, const struct entry *entry, int i) {
    return entry_of(evaluator,
                    entry->matmul ? entry->matmul->sources[i] : entry->node->operands[i]);
}

// A product with another user is computed once, and that user gets it unrounded.
static bool is_wanted(const struct node *node, const void *data) {
    const entry_list *entries = data;
    const struct entry *entry = node->id < entries->count ? entries->items[node->id] : NULL;
    return entry && (entry->uses > 1 || entry->computed);
}

static void choose_method(struct evaluator *evaluator, struct entry *entry) {
    struct matmul matmul;
    bool found = matmul_find(evaluator->import.graph, evaluator->interpreter.symbols, entry->node,
                             (struct lookback){is_wanted, &evaluator->entries}, &matmul);
    entry->matmul =
        found ? duplicate(evaluator->interpreter.context, &matmul, sizeof matmul) : NULL;
}

// Adds to the schedule what `root` still needs, sources first. A NULL on the stack lies above an
// entry whose sources are being scheduled.
static void schedule(struct evaluator *evaluator, struct entry *root) {
    struct context *context = evaluator->interpreter.context;
    entry_list *stack = &evaluator->stack;
    stack->count = 0;
    PUSH(context, *stack, root);
    while (stack->count) {
        struct entry *entry = stack->items[--stack->count];
        if (!entry) {
            PUSH(context, evaluator->schedule, stack->items[--stack->count]);
        } else if (entry->computed || entry->request == evaluator->request) {
            entry->readers++;
        } else {
            entry->request = evaluator->request;
            entry->readers = 1;
            choose_method(evaluator, entry);
            PUSH(context, *stack, entry);
            PUSH(context, *stack, NULL);
            for (int i = source_count(entry) - 1; i >= 0; i--)
                PUSH(context, *stack, source_of(evaluator, entry, i));
        }
    }
}

// Works once along each axis that every operand is broadcast along, so that a cast of a broadcast
// is no larger than what was broadcast.
static bool compute_elementwise(const struct interpreter *interpreter, const struct node *node,
                                struct tensor *operands, struct tensor *result) {
    const struct tensor whole = operands[0];
    const struct dim *shape[MAX_RANK];
    axis_set spread = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        bool moves = whole.shape[axis] == 0;
        for (int i = 0; i < node->operand_count; i++)
            moves |= operands[i].strides[axis] != 0;
        spread |= moves ? 0 : axis_bit(axis);
        shape[axis] = moves ? node->shape[axis] : dim_constant(interpreter->context, 1);
        for (int i = 0; !moves && i < node->operand_count; i++)
            operands[i].shape[axis] = 1;
    }
    struct node narrow = *node;
    narrow.shape = shape;
    if (!interpret_node(interpreter, &narrow, operands, result))
        return false;
    for (int axis = 0; axis < node->rank; axis++) {
        result->shape[axis] = whole.shape[axis];
        if (has_axis(spread, axis))
            result->strides[axis] = 0;
    }
    return true;
}

static bool compute(struct evaluator *evaluator, struct entry *entry) {
    struct interpreter interpreter = evaluator->interpreter;
    if (interpreter.threads < 1 || !threads_openmp_is_safe())
        interpreter.threads = 1;
    evaluator->operands.count = 0;
    for (int i = 0; i < source_count(entry); i++)
        PUSH(interpreter.context, evaluator->operands, source_of(evaluator, entry, i)->tensor);
    struct tensor *operands = evaluator->operands.items;

    if (entry->matmul) {
        evaluator->library_calls += entry->matmul->by_library;
        return matmul_compute(&interpreter, entry->matmul, operands, &entry->tensor);
    }
    if (entry->node->op == OP_INPUT) {
        entry->tensor = tensor_share(&evaluator->inputs[node_integer(entry->node, 0)]);
        return true;
    }
    if (node_class(entry->node) == CLASS_ELEMENTWISE)
        return compute_elementwise(&interpreter, entry->node, operands, &entry->tensor);
    return interpret_node(&interpreter, entry->node, operands, &entry->tensor);
}

static bool compute_all(struct evaluator *evaluator, struct entry *const *roots, int count,
                        bool forget) {
    evaluator->request++;
    evaluator->schedule.count = 0;
    for (int i = 0; i < count; i++)
        schedule(evaluator, roots[i]);
    for (int i = 0; i < evaluator->schedule.count; i++) {
        struct entry *entry = evaluator->schedule.items[i];
        struct context *context = evaluator->interpreter.context;
        const char *outer = context->place;
        context->place = entry->node->place;
        entry->computed = !failed(context) && compute(evaluator, entry);
        context->place = outer;
        if (!entry->computed)
            return false;
        for (int j = 0; forget && j < source_count(entry); j++) {
            struct entry *source = source_of(evaluator, entry, j);
            if (source->request == evaluator->request && --source->readers == 0) {
                tensor_release(&source->tensor);
                source->computed = false;
            }
        }
    }
    return true;
}

// Replaces `tensor` by a dense one in memory of its own.
static bool copy_in_place(struct context *context, struct tensor *tensor) {
    struct tensor copy;
    if (!tensor_create(context, tensor->dtype, tensor->rank, tensor->shape, &copy))
        return false;
    tensor_copy(tensor, &copy, 1);
    tensor_release(tensor);
    *tensor = copy;
    return true;
}

const struct tensor *evaluator_value(struct evaluator *evaluator, const struct node *node) {
    struct node *own = import_node(&evaluator->import, node);
    struct entry *entry = own ? entry_of(evaluator, own) : NULL;
    if (!entry || !compute_all(evaluator, &entry, 1, false))
        return NULL;
    struct tensor *tensor = &entry->tensor;
    bool ready = (tensor->offset == 0 && tensor_is_dense(tensor)) ||
                 copy_in_place(evaluator->interpreter.context, tensor);
    return ready ? tensor : NULL;
}

bool evaluator_run(struct evaluator *evaluator, const struct tensor *outputs) {
    const struct interpreter *interpreter = &evaluator->interpreter;
    const struct graph *source = evaluator->import.source;
    int count = source->outputs.count;
    struct entry **roots = NEW(interpreter->context, struct entry *, count);
    for (int i = 0; i < count; i++) {
        struct node *own = import_node(&evaluator->import, source->outputs.items[i].node);
        if (!own)
            return false;
        roots[i] = entry_of(evaluator, own);
    }
    bool computed = compute_all(evaluator, roots, count, true);
    // A view of an input could be overwritten by another output before it is read.
    for (int i = 0; computed && i < count; i++)
        computed =
            roots[i]->tensor.storage || copy_in_place(interpreter->context, &roots[i]->tensor);
    for (int i = 0; computed && i < count; i++)
        tensor_copy(&roots[i]->tensor, &outputs[i],
                    threads_openmp_is_safe() ? interpreter->threads : 1);
    return computed;
}

static void look_for_library(void *found) {
    *(bool *)found = onednn_is_present();
}

bool evaluator_can_multiply(struct context *context) {
    bool found = false;
    return process_use_library(context, look_for_library, &found) && found;
}
