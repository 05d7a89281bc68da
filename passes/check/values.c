// Values for an instance's inputs, and the instance as a file that shows a counterexample.
#include "passes/check/instance.h"

#include "ir/interpret.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_ELEMENTS = 1 << 16
};

static double extreme_real(struct instance *instance, enum dtype dtype) {
    double large = dtype == DTYPE_F64 ? 1e308 : dtype == DTYPE_F16 ? 6e4 : 3e38;
    const double values[] = {INFINITY, -INFINITY, NAN, -0.0, large, -large, 1 / large, 100, -100};
    return values[instance_choose(instance, COUNT_OF(values))];
}

static double random_real(struct instance *instance, const struct port *port, enum regime regime) {
    double uniform = instance_uniform(instance);
    if (port->role == ROLE_PROBABILITY)
        return 0.1 + 0.4 * uniform;
    if (regime == REGIME_POSITIVE || (port->role != ROLE_DATA && port->role != ROLE_FILL))
        return 0.25 + 2 * uniform;
    if (regime == REGIME_ORDINARY)
        return 5 * uniform - 2.5;
    if (regime == REGIME_WIDE)
        return (2 * uniform - 1) * (instance_choose(instance, 2) ? 8 : 32);
    if (regime == REGIME_NAN && uniform < 0.1)
        return NAN;
    if (regime == REGIME_INFINITE && uniform < 0.4)
        return uniform < 0.05 ? INFINITY : -INFINITY;
    if (regime == REGIME_EXTREME && uniform < 0.4)
        return extreme_real(instance, port->node->dtype);
    return (instance_choose(instance, 9) - 4) / 2.0;
}

static int64_t random_integer(struct instance *instance, const struct port *port,
                              enum regime regime) {
    enum dtype dtype = port->node->dtype;
    if (dtype == DTYPE_BOOL)
        return instance_choose(instance, 2);
    if (regime == REGIME_EXTREME && port->role == ROLE_DATA && instance_choose(instance, 2))
        return (int64_t)(((uint64_t)instance_choose(instance, 2) << (dtype_table[dtype].bits - 1)) -
                         (uint64_t)instance_choose(instance, 2));
    if (regime == REGIME_POSITIVE || port->role != ROLE_DATA)
        return instance_choose(instance, 3);
    int64_t value = instance_choose(instance, 16);
    return dtype_is(dtype, FAMILY_SIGNED) ? value - 7 : value;
}

static union scalar random_element(struct instance *instance, const struct port *port,
                                   enum regime regime) {
    enum dtype dtype = port->node->dtype;
    if (!dtype_is(dtype, FAMILY_FLOAT))
        return scalar_cast(DTYPE_S64, dtype,
                           (union scalar){.integer = random_integer(instance, port, regime)});
    double value = random_real(instance, port, regime);
    return scalar_cast(DTYPE_F64, dtype, (union scalar){.real = value});
}

static struct tensor arena_tensor(struct context *context, enum dtype dtype, int rank,
                                  const int64_t *shape) {
    double count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= (double)shape[axis];
    if (count > MAX_ELEMENTS || count < 0)
        abandon(context, FAILURE_LIMIT, "a tensor has more than %d elements", MAX_ELEMENTS);
    return tensor_wrap(dtype, rank, shape, NULL, NEW(context, int64_t, count + 1));
}

static struct tensor *arena_tensors(const struct interpreter *interpreter, const struct port *ports,
                                    int count) {
    struct tensor *tensors = NEW(interpreter->context, struct tensor, count);
    for (int i = 0; i < count; i++) {
        int64_t shape[MAX_RANK];
        if (!interpret_shape(interpreter, ports[i].node, shape))
            abandon(interpreter->context, FAILURE_INVALID, "the extents do not fit");
        tensors[i] =
            arena_tensor(interpreter->context, ports[i].node->dtype, ports[i].node->rank, shape);
    }
    return tensors;
}

struct tensor *instance_values(struct instance *instance, const struct graph *graph,
                               enum regime regime) {
    struct interpreter interpreter = {instance->context, graph, instance->symbols, 1};
    struct tensor *inputs = arena_tensors(&interpreter, graph->inputs.items, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++)
        for (int64_t j = 0, count = tensor_elements(&inputs[i]); j < count; j++)
            scalar_store(inputs[i].dtype, inputs[i].data, j,
                         random_element(instance, &graph->inputs.items[i], regime));
    return inputs;
}

struct tensor *instance_run(struct instance *instance, const struct graph *graph,
                            const struct tensor *inputs) {
    struct interpreter interpreter = {instance->context, graph, instance->symbols, 1};
    int count = graph->outputs.count;
    struct tensor *outputs = arena_tensors(&interpreter, graph->outputs.items, count);
    struct tensor *results = NEW(instance->context, struct tensor, count);
    if (!interpret_graph(&interpreter, inputs, results))
        return NULL;
    for (int i = 0; i < count; i++) {
        tensor_copy(&results[i], &outputs[i], 1);
        tensor_release(&results[i]);
    }
    return outputs;
}

double tensor_real(const struct tensor *tensor, int64_t element) {
    return scalar_cast(tensor->dtype, DTYPE_F64, scalar_load(tensor->dtype, tensor->data, element))
        .real;
}

const char *element_text(struct context *context, const struct tensor *tensor, int64_t element) {
    const char *text = "]";
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        text = formatted(context, "%s%" PRId64 "%s", axis ? ", " : "",
                         element % tensor->shape[axis], text);
        element /= tensor->shape[axis];
    }
    return tensor->rank ? formatted(context, "[%s", text) : "";
}

static struct node *input_as_constant(struct graph *graph, const struct node *original,
                                      struct node *rebuilt, void *data) {
    if (original->op != OP_INPUT)
        return rebuilt;
    struct context *context = graph->context;
    const struct tensor *tensor = (const struct tensor *)data + node_integer(original, 0);
    size_t size = (size_t)(tensor_elements(tensor) * dtype_table[tensor->dtype].bits + 7) / 8;
    const struct attribute *attributes[] = {attribute_dtype(context, tensor->dtype),
                                            attribute_dims(context, rebuilt->shape, rebuilt->rank),
                                            attribute_bytes(context, tensor->data, size)};
    return graph_node(graph, OP_CONSTANT, NULL, 0, attributes);
}

const char *instance_text(struct instance *instance, const struct tensor *inputs) {
    struct context *context = instance->context;
    int symbol_count = instance->graph->symbols.count;
    if (!inputs) {
        struct text text = {0};
        append(context, &text, "%s", text_print_graph(context, instance->graph));
        for (int i = 0; i < symbol_count; i++)
            append(context, &text, "%s --dim %s=%" PRId64 "%s", i ? "" : "# with",
                   instance->graph->symbols.items[i], instance->symbols[i],
                   i == symbol_count - 1 ? "\n" : "");
        return text_string(&text);
    }
    const struct dim *bound[INSTANCE_EXTENTS];
    for (int i = 0; i < symbol_count; i++)
        bound[i] = dim_constant(context, instance->symbols[i]);
    struct graph *graph = graph_clone(context, instance->graph, symbol_count ? bound : NULL);
    if (!graph || !graph_transform(graph, input_as_constant, (void *)inputs))
        return "";
    graph->inputs.count = graph->symbols.count = 0;
    return text_print_graph(context, graph);
}
