// The attention layer is a definition in passes/rules/attention_layer.rules; this calls it.
#include "capi/graph.h"
#include "capi/status.h"
#include "ir/text.h"

#include <math.h>

enum {
    PROJECTIONS = 4
};

struct layer_work {
    jit_attention_layer layer;
    struct node *output, *probabilities;
    int64_t weight_count;
};

static struct value tensor_or_none(const jit_value *value) {
    return value_tensor(node_of(value));
}

static struct value widths_of(struct context *context, const jit_attention_layer *layer) {
    const int64_t widths[] = {layer->query_width, layer->key_width, layer->value_width,
                              layer->output_width};
    struct value *items = NEW(context, struct value, PROJECTIONS);
    for (int i = 0; i < PROJECTIONS; i++)
        items[i] = value_integer(context, widths[i]);
    return value_list(items, PROJECTIONS);
}

static struct value biases_of(struct context *context, const jit_attention_layer *layer) {
    const struct value items[] = {value_bool(layer->query_bias), value_bool(layer->key_bias),
                                  value_bool(layer->value_bias), value_bool(layer->output_bias)};
    return value_list(duplicate(context, items, sizeof items), PROJECTIONS);
}

static void add_layer(struct graph *graph, void *data) {
    struct layer_work *work = data;
    const jit_attention_layer *layer = &work->layer;
    struct context *context = graph->context;
    const struct argument arguments[] = {
        {"query", tensor_or_none(layer->query)},
        {"key", tensor_or_none(layer->key)},
        {"value", tensor_or_none(layer->value)},
        {"weights", tensor_or_none(layer->weights)},
        {"heads", value_integer(context, layer->heads)},
        {"widths", widths_of(context, layer)},
        {"biases", biases_of(context, layer)},
        {"scale", layer->scale != 0 || signbit(layer->scale) ? value_real(layer->scale)
                                                             : tensor_or_none(NULL)},
        {"attention_dropout", value_real(layer->training ? layer->attention_dropout : 0)},
        {"output_dropout", value_real(layer->training ? layer->output_dropout : 0)},
        {"seed", tensor_or_none(layer->seed)},
        {"causal", value_bool(layer->causal)},
        {"mask", tensor_or_none(layer->mask)},
        {"key_padding_mask", tensor_or_none(layer->key_padding_mask)},
        {"window_begin", tensor_or_none(layer->window_begin)},
        {"window_end", tensor_or_none(layer->window_end)},
        {"query_lengths", tensor_or_none(layer->query_lengths)},
        {"key_lengths", tensor_or_none(layer->key_lengths)},
        {"key_row", tensor_or_none(layer->key_row)},
        {"value_row", tensor_or_none(layer->value_row)},
        {"add_zero_row", value_bool(layer->add_zero_row)},
        {"residual", value_bool(layer->residual)},
        {"average_probabilities", value_bool(layer->average_probabilities)},
    };
    for (int i = 0; i < COUNT_OF(arguments); i++)
        if (arguments[i].value.kind == VALUE_TENSOR)
            require_own_value(context, graph, value_of(arguments[i].value.node));
    struct value results = call_named(graph, "attention_layer", arguments, COUNT_OF(arguments));
    if (!failed(context)) {
        work->output = results.items[0].node;
        work->probabilities = results.items[1].node;
    }
}

static jit_status read_layer(jit_attention_layer *ours, const jit_attention_layer *layer) {
    jit_status status = READ_SIZED(jit_attention_layer, ours, layer);
    if (status == JIT_OK && !(ours->query && ours->key && ours->value))
        return refuse(JIT_ERROR_INVALID, "an attention layer needs a query, a key and a value");
    return status;
}

jit_status jit_graph_attention_layer(jit_graph *graph, const jit_attention_layer *layer,
                                     jit_value **output, jit_value **probabilities) {
    REQUIRE(graph);
    REQUIRE(layer);
    REQUIRE(output);
    struct layer_work work = {0};
    jit_status status = read_layer(&work.layer, layer);
    if (status == JIT_OK)
        status = graph_edit(graph, add_layer, &work);
    if (status != JIT_OK)
        return status;
    *output = value_of(work.output);
    if (probabilities)
        *probabilities = value_of(work.probabilities);
    return JIT_OK;
}

static void count_weights(struct context *context, void *data) {
    struct layer_work *work = data;
    const jit_attention_layer *layer = &work->layer;
    const struct node *inputs[] = {node_of(layer->query), node_of(layer->key),
                                   node_of(layer->value)};
    struct value widths[COUNT_OF(inputs)];
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        if (inputs[i]->rank != 3 || !dim_is_constant(inputs[i]->shape[2]))
            abandon(context, FAILURE_INVALID,
                    "to count the weights, query, key and value need rank 3 and constant widths");
        widths[i] = value_integer(context, inputs[i]->shape[2]->constant);
    }
    const struct rule_set *rules = rule_set_builtin(context);
    if (!rules)
        return;
    const struct value operands[] = {value_list(widths, COUNT_OF(widths)),
                                     value_integer(context, layer->heads),
                                     widths_of(context, layer), biases_of(context, layer)};
    struct value count = text_evaluate(graph_create(context, rule_set_library(rules)),
                                       "total(_attention_weight_sizes($0, $1, $2, $3))", operands,
                                       COUNT_OF(operands));
    if (!failed(context))
        work->weight_count = count.dim->constant;
}

jit_status jit_attention_layer_weight_count(const jit_attention_layer *layer, int64_t *count) {
    REQUIRE(layer);
    REQUIRE(count);
    struct layer_work work = {0};
    jit_status status = read_layer(&work.layer, layer);
    if (status == JIT_OK)
        status = run_guarded(count_weights, &work);
    if (status == JIT_OK)
        *count = work.weight_count;
    return status;
}
