#include "jit/dump.h"

#include "codegen/emit.h"
#include "ir/text.h"
#include "jit/lower.h"
#include "jit/process.h"

struct dump {
    struct context *context;
    enum stage stage;
    struct target target;
    struct lowering lowering;
    struct text text;
};

static const char *storage_text(const struct dump *dump, int index) {
    const struct graph *graph = dump->lowering.graph;
    const struct storage *storage = &dump->lowering.schedule->storages.items[index];
    if (storage->kind == STORAGE_INPUT)
        return text_quote_name(dump->context, graph->inputs.items[storage->port].name);
    if (storage->kind == STORAGE_OUTPUT)
        return text_quote_name(dump->context, graph->outputs.items[storage->port].name);
    return formatted(dump->context, "%s.%d",
                     storage->kind == STORAGE_CONSTANT   ? "constant"
                     : storage->kind == STORAGE_PREPARED ? "prepared"
                                                         : "temporary",
                     index);
}

static const char *comment_mark(const struct dump *dump) {
    if (dump->stage == STAGE_LLVM)
        return ";";
    return dump->stage == STAGE_ASSEMBLY && dump->target.architecture == ARCHITECTURE_AARCH64 ? "//"
                                                                                              : "#";
}

static void dump_step(struct dump *dump, int s) {
    struct context *context = dump->context;
    const struct step *step = &dump->lowering.schedule->steps.items[s];
    int kernel = dump->lowering.step_kernels[s], first = dump->lowering.first_steps.items[kernel];
    append(context, &dump->text, "%s%s step %d: %s(", s ? "\n" : "", comment_mark(dump), s,
           step->name);
    for (int i = 0; i < step->arguments.count; i++)
        append(context, &dump->text, "%s%s", i ? ", " : "",
               storage_text(dump, step->arguments.items[i]));
    append(context, &dump->text, ")%s", step->prepares ? ", only in the first run" : "");

    struct text code = {0};
    if (first != s)
        append(context, &dump->text, ", with the code of step %d\n", first);
    else if (dump->stage == STAGE_TILE)
        append(context, &dump->text, "\n%s", dump->lowering.kernel_texts.items[kernel]);
    else if (emit_kernel(context, &dump->target, step->kernel, formatted(context, "step_%d", s),
                         dump->stage == STAGE_LLVM ? EMIT_LLVM_IR : EMIT_ASSEMBLY, &code))
        append(context, &dump->text, "\n%.*s", (int)code.length, text_string(&code));
}

static void dump_steps(void *data) {
    struct dump *dump = data;
    for (int s = 0; s < dump->lowering.schedule->steps.count && !failed(dump->context); s++)
        dump_step(dump, s);
}

const char *dump_stage(struct context *context, const struct graph *graph, enum stage stage,
                       const struct settings *settings) {
    if (stage == STAGE_GRAPH)
        return text_print_graph(context, graph);
    struct dump dump = {context, stage};
    if (!lower_find_target(context, settings, false, &dump.target) ||
        !lower_rewrite(context, graph, settings, &dump.lowering))
        return NULL;
    if (stage == STAGE_OPTIMIZED)
        return text_print_graph(context, dump.lowering.graph);
    if (!lower_group(&dump.lowering))
        return NULL;
    if (stage == STAGE_PLAN)
        return plan_text(context, dump.lowering.plan);
    if (stage == STAGE_DOT)
        return plan_dot(context, dump.lowering.plan);
    return lower_schedule(&dump.lowering, &dump.target, settings->pack_constants) &&
                   process_use_llvm(context, dump_steps, &dump)
               ? text_string(&dump.text)
               : NULL;
}
