#include "jit/evaluator.h"
#include "capi/bind.h"
#include "capi/graph.h"
#include "ir/heap.h"

struct jit_evaluator {
    struct context context;
    struct evaluator *evaluator;
};

struct creation {
    jit_evaluator *handle;
    const struct graph *graph;
    const jit_tensor *inputs;
    int input_count;
    jit_run_options options;
};

static void create(struct context *context, void *data) {
    const struct creation *creation = data;
    const int64_t *symbols =
        bind_caller_tensors(context, creation->graph, creation->inputs, creation->input_count, NULL,
                            -1, creation->options.symbols);
    if (!symbols)
        return;
    const struct tensor *inputs =
        tensors_of(context, views_of(creation->inputs), creation->input_count);
    creation->handle->evaluator = evaluator_create(context, creation->graph, symbols, inputs,
                                                   interpreter_threads(&creation->options));
}

jit_status jit_evaluator_create(const jit_graph *graph, const jit_tensor *inputs, int input_count,
                                const jit_run_options *options, jit_evaluator **evaluator) {
    REQUIRE(graph);
    REQUIRE(evaluator);
    struct creation creation = {
        .graph = graph->graph, .inputs = inputs, .input_count = input_count};
    jit_status status = read_run_options(options, &creation.options);
    if (status != JIT_OK)
        return status;
    creation.handle = heap_allocate(sizeof *creation.handle);
    if (!creation.handle)
        return refuse(JIT_ERROR_MEMORY, "cannot allocate an evaluator");
    *creation.handle = (jit_evaluator){0};
    status = run_guarded_in(&creation.handle->context, create, &creation);
    if (status == JIT_OK)
        *evaluator = creation.handle;
    else
        jit_evaluator_release(creation.handle);
    return status;
}

struct question {
    struct evaluator *evaluator;
    const struct node *node;
    const struct tensor *answer;
};

static void answer(struct context *context, void *data) {
    (void)context;
    struct question *question = data;
    question->answer = evaluator_value(question->evaluator, question->node);
}

jit_status jit_evaluator_value(jit_evaluator *evaluator, const jit_value *value,
                               jit_tensor *result) {
    REQUIRE(evaluator);
    REQUIRE(value);
    REQUIRE(result);
    struct question question = {evaluator->evaluator, node_of(value)};
    jit_status status = run_guarded_in(&evaluator->context, answer, &question);
    if (status == JIT_OK) {
        const struct tensor *tensor = question.answer;
        *result = (jit_tensor){tensor->data, (jit_dtype)tensor->dtype, tensor->rank, tensor->shape,
                               tensor->strides};
    }
    return status;
}

void jit_evaluator_release(jit_evaluator *evaluator) {
    if (!evaluator)
        return;
    evaluator_release(evaluator->evaluator);
    context_release(&evaluator->context);
    heap_free(evaluator);
}
