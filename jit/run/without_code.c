#include "jit/run/without_code.h"

#include "ir/interpret.h"
#include "jit/evaluator.h"
#include "jit/host/threads.h"

struct interpretation {
    struct interpreter interpreter;
    enum engine engine;
    const struct binding_site *site;
    struct evaluator *evaluator;
};

static void interpret(const struct interpreter *interpreter, const struct tensor *inputs,
                      const struct tensor *outputs) {
    int count = interpreter->graph->outputs.count;
    struct tensor *results = NEW(interpreter->context, struct tensor, count);
    if (!interpret_graph(interpreter, inputs, results))
        return;
    for (int i = 0; i < count; i++) {
        tensor_copy(&results[i], &outputs[i], interpreter->threads);
        tensor_release(&results[i]);
    }
}

static void compute(void *data) {
    struct interpretation *work = data;
    const struct interpreter *interpreter = &work->interpreter;
    struct context *context = interpreter->context;
    const struct graph *graph = interpreter->graph;
    // Expanding a definition may have added requirements.
    if (!bind_check(context, graph, interpreter->symbols))
        return;
    const struct tensor *inputs = tensors_of(context, work->site->inputs, graph->inputs.count);
    const struct tensor *outputs = tensors_of(context, work->site->outputs, graph->outputs.count);
    if (work->engine == ENGINE_REFERENCE) {
        interpret(interpreter, inputs, outputs);
        return;
    }
    work->evaluator =
        evaluator_create(context, graph, interpreter->symbols, inputs, interpreter->threads);
    if (work->evaluator)
        evaluator_run(work->evaluator, outputs);
}

static void compute_guarded(void *data) {
    struct interpretation *work = data;
    if (!threads_openmp_is_safe())
        work->interpreter.threads = 1;
    context_guard(work->interpreter.context, compute, work);
    if (work->evaluator)
        evaluator_release(work->evaluator);
}

void run_without_code(struct context *context, const struct program *program,
                      const struct binding_site *site, int threads) {
    threads_call_safely(compute_guarded, &(struct interpretation){
                                             {context, program->primitives, site->symbols, threads},
                                             program->settings.engine,
                                             site});
}
