// Making, loading and building graphs.
#include "capi/graph.h"

#include "capi/file.h"
#include "capi/status.h"
#include "ir/checkpoint.h"
#include "ir/heap.h"
#include "ir/onednn.h"
#include "ir/roles.h"
#include "ir/text.h"

#include <stdatomic.h>

// Where a new handle's graph comes from: a graph to copy, text, or nothing.
struct origin {
    const struct graph *source;
    const char *text, *name;
    size_t size;
    jit_graph *handle;
};

static void fill_handle(void *data) {
    const struct origin *origin = data;
    jit_graph *handle = origin->handle;
    struct context *context = &handle->storage;
    const struct library *library = rule_set_library(handle->rules);
    if (origin->source) {
        handle->graph = graph_clone(context, origin->source, NULL);
    } else if (!origin->text) {
        handle->graph = graph_create(context, library);
    } else if (is_onednn_graph(origin->text, origin->size)) {
        handle->graph =
            read_onednn_graph(context, library, origin->text, origin->size, origin->name);
    } else {
        handle->graph =
            text_parse_graph(context, library, origin->text, origin->size, origin->name);
        if (handle->graph)
            infer_roles(handle->graph);
    }
}

static jit_graph *new_handle(struct context *context, const struct rule_set *rules,
                             struct origin origin) {
    if (!rules)
        return NULL;
    jit_graph *handle = origin.handle = heap_allocate(sizeof *handle);
    if (!handle)
        return fail(context, FAILURE_MEMORY, "out of memory for a graph");
    *handle = (jit_graph){.rules = rule_set_retain(rules)};
    if (context_guard(&handle->storage, fill_handle, &origin))
        return handle;
    fail(context, handle->storage.failure, "%s", handle->storage.message);
    jit_graph_release(handle);
    return NULL;
}

jit_graph *graph_handle_copy(struct context *context, const struct graph *source) {
    return new_handle(context, rule_set_of(source->library), (struct origin){.source = source});
}

static jit_status give_handle(const jit_rules *rules, struct origin origin, jit_graph **graph) {
    struct context context = {0};
    jit_graph *handle = new_handle(&context, rules_of(&context, rules), origin);
    if (handle)
        *graph = handle;
    return status_of(&context);
}

jit_status jit_graph_create(const jit_rules *rules, jit_graph **graph) {
    REQUIRE(graph);
    return give_handle(rules, (struct origin){0}, graph);
}

jit_status jit_graph_parse(const jit_rules *rules, const char *text, size_t size, const char *name,
                           jit_graph **graph) {
    REQUIRE(text);
    REQUIRE(graph);
    return give_handle(
        rules, (struct origin){.text = text, .size = size, .name = name ? name : "graph"}, graph);
}

jit_status jit_graph_load(const jit_rules *rules, const char *path, jit_graph **graph) {
    REQUIRE(path);
    REQUIRE(graph);
    struct file_text file;
    jit_status status = read_text_file(path, &file);
    if (status == JIT_OK)
        status = jit_graph_parse(rules, file.bytes, file.size, path, graph);
    heap_free(file.bytes);
    return status;
}

void jit_graph_release(jit_graph *graph) {
    if (!graph || graph->lent)
        return;
    snapshot_release(graph->snapshot);
    context_release(&graph->storage);
    rule_set_release(graph->rules);
    heap_free(graph);
}

struct graph_work {
    struct graph *graph;
    void (*work)(struct graph *graph, void *data);
    void *data;
};

static void run_graph_work(struct context *context, void *data) {
    (void)context;
    const struct graph_work *call = data;
    call->work(call->graph, call->data);
}

jit_status graph_edit(jit_graph *handle, void (*work)(struct graph *graph, void *data),
                      void *data) {
    struct graph *graph = handle->graph;
    struct checkpoint before = graph_checkpoint(graph);
    snapshot_release(atomic_exchange(&handle->snapshot, NULL));
    jit_status status =
        run_guarded_in(graph->context, run_graph_work, &(struct graph_work){graph, work, data});
    if (status != JIT_OK)
        graph_roll_back(graph, before);
    return status;
}

void require_own_value(struct context *context, const struct graph *graph, const jit_value *value) {
    if (!value)
        abandon(context, FAILURE_INVALID, "a value is NULL");
    if (!graph_has_node(graph, node_of(value)))
        abandon(context, FAILURE_INVALID, "a value belongs to another graph");
}

// The arguments of one of the calls below.
struct building {
    const char *name, *text;
    jit_value *const *operands;
    int count;
    const jit_tensor *tensor;
    struct node *result;
    jit_value **results;
    int result_count;
};

static jit_status build(jit_graph *graph, void (*work)(struct graph *graph, void *data),
                        struct building building, jit_value **value) {
    jit_status status = graph_edit(graph, work, &building);
    if (status == JIT_OK && value)
        *value = value_of(building.result);
    return status;
}

static void add_input(struct graph *graph, void *data) {
    struct building *building = data;
    building->result = text_add_input(graph, building->name, building->text);
}

jit_status jit_graph_input(jit_graph *graph, const char *name, const char *type,
                           jit_value **value) {
    REQUIRE(graph);
    REQUIRE(name);
    REQUIRE(type);
    REQUIRE(value);
    return build(graph, add_input, (struct building){.name = name, .text = type}, value);
}

static struct node **own_operands(struct graph *graph, const struct building *building) {
    struct node **operands = NEW(graph->context, struct node *, building->count);
    for (int i = 0; i < building->count; i++) {
        require_own_value(graph->context, graph, building->operands[i]);
        operands[i] = node_of(building->operands[i]);
    }
    return operands;
}

static void apply_expression(struct graph *graph, void *data) {
    struct building *building = data;
    building->result =
        text_apply(graph, building->text, own_operands(graph, building), building->count);
}

jit_status jit_graph_apply(jit_graph *graph, const char *expression, jit_value *const *operands,
                           int operand_count, jit_value **value) {
    REQUIRE(graph);
    REQUIRE(expression);
    REQUIRE(value);
    if (operand_count < 0)
        return refuse(JIT_ERROR_INVALID, "%s: `operand_count` is negative", __func__);
    if (operand_count > 0)
        REQUIRE(operands);
    return build(
        graph, apply_expression,
        (struct building){.text = expression, .operands = operands, .count = operand_count}, value);
}

static void apply_list_expression(struct graph *graph, void *data) {
    const struct building *building = data;
    struct context *context = graph->context;
    struct value operands = value_tensors(context, own_operands(graph, building), building->count);
    struct value list = text_evaluate(graph, building->text, operands.items, operands.count);
    bool fits = list.kind == VALUE_LIST && list.count == building->result_count;
    for (int i = 0; fits && i < list.count; i++)
        fits = list.items[i].kind == VALUE_TENSOR;
    if (!fits)
        abandon(context, FAILURE_INVALID, "expression: expected a list of %d tensors, but got %s",
                building->result_count, value_spelling(context, graph, list));
    for (int i = 0; i < list.count; i++)
        building->results[i] = value_of(list.items[i].node);
}

jit_status jit_graph_apply_list(jit_graph *graph, const char *expression,
                                jit_value *const *operands, int operand_count, jit_value **values,
                                int value_count) {
    REQUIRE(graph);
    REQUIRE(expression);
    if (operand_count < 0 || value_count < 0)
        return refuse(JIT_ERROR_INVALID, "%s: a count is negative", __func__);
    if (operand_count > 0)
        REQUIRE(operands);
    if (value_count > 0)
        REQUIRE(values);
    struct building building = {.text = expression,
                                .operands = operands,
                                .count = operand_count,
                                .results = values,
                                .result_count = value_count};
    return build(graph, apply_list_expression, building, NULL);
}

static void add_constant(struct graph *graph, void *data) {
    struct building *building = data;
    struct context *context = graph->context;
    const jit_tensor *given = building->tensor;
    const struct dim *shape[MAX_RANK];
    for (int i = 0; i < given->rank; i++) {
        if (given->shape[i] < 0)
            abandon(context, FAILURE_INVALID, "extent %d of the constant is negative", i);
        shape[i] = dim_constant(context, given->shape[i]);
    }
    enum dtype dtype = (enum dtype)given->dtype;
    const struct dim *bits =
        dim_scale(context, dim_product(context, shape, given->rank), dtype_table[dtype].bits);
    if (failed(context))
        return;
    size_t size = ((size_t)bits->constant + 7) / 8;
    jit_tensor dense = {NEW(context, char, size), given->dtype, given->rank, given->shape};
    jit_status status = jit_tensor_copy(given, &dense);
    if (status != JIT_OK)
        abandon(context, (enum failure)status, "%s", jit_last_error());
    const struct attribute *attributes[] = {attribute_dtype(context, dtype),
                                            attribute_dims(context, shape, given->rank),
                                            attribute_bytes(context, dense.data, size)};
    building->result = graph_node(graph, OP_CONSTANT, NULL, 0, attributes);
}

jit_status jit_graph_constant(jit_graph *graph, const jit_tensor *tensor, jit_value **value) {
    REQUIRE(graph);
    REQUIRE(tensor);
    REQUIRE(value);
    if (!jit_dtype_name(tensor->dtype) || tensor->rank < 0 || tensor->rank > MAX_RANK)
        return refuse(JIT_ERROR_INVALID, "%s: expected a valid dtype, and a rank from 0 to %d",
                      __func__, MAX_RANK);
    if (tensor->rank > 0)
        REQUIRE(tensor->shape);
    return build(graph, add_constant, (struct building){.tensor = tensor}, value);
}

static void add_output(struct graph *graph, void *data) {
    const struct building *building = data;
    require_own_value(graph->context, graph, value_of(building->result));
    text_add_output(graph, building->name, building->result, building->text);
}

jit_status jit_graph_output(jit_graph *graph, const char *name, jit_value *value,
                            const char *strides) {
    REQUIRE(graph);
    REQUIRE(name);
    REQUIRE(value);
    return build(graph, add_output,
                 (struct building){.name = name, .text = strides, .result = node_of(value)}, NULL);
}

static void add_update(struct graph *graph, void *data) {
    const struct building *building = data;
    struct node **operands = own_operands(graph, building);
    if (graph_add_output(graph, building->name, operands[0], NULL))
        graph_declare_update(graph, operands[1]);
}

jit_status jit_graph_update(jit_graph *graph, const char *name, jit_value *value,
                            jit_value *input) {
    REQUIRE(graph);
    REQUIRE(name);
    REQUIRE(value);
    REQUIRE(input);
    jit_value *operands[] = {value, input};
    return build(graph, add_update,
                 (struct building){.name = name, .operands = operands, .count = 2}, NULL);
}
