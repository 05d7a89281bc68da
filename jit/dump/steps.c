#include "codegen/emit.h"
#include "jit/compile/kernel_set.h"
#include "jit/dump.h"
#include "jit/host/process.h"

#include <string.h>

struct dump {
    struct context *context;
    enum stage stage;
    const char *const *port_names;
    const struct graph *graph;
    struct target target;
    struct kernel_set kernel_set;
    struct text text;
};

static const char *storage_text(const struct dump *dump, int index) {
    const struct storage *storage = &dump->kernel_set.schedule->storages.items[index];
    if (storage->kind == STORAGE_INPUT)
        return dump->port_names[storage->port];
    if (storage->kind == STORAGE_OUTPUT)
        return dump->port_names[dump->graph->inputs.count + storage->port];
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
    const struct step *step = &dump->kernel_set.schedule->steps.items[s];
    int kernel = dump->kernel_set.step_kernels[s],
        first = dump->kernel_set.first_steps.items[kernel];
    append(context, &dump->text, "%s%s step %d: %s(", s ? "\n" : "", comment_mark(dump), s,
           step->name);
    for (int i = 0; i < step->arguments.count; i++)
        append(context, &dump->text, "%s%s", i ? ", " : "",
               storage_text(dump, step->arguments.items[i]));
    append(context, &dump->text, ")%s", step->prepares ? ", only in the first run" : "");
    append(context, &dump->text, "%s", step->is_independent ? ", independent" : "");

    struct text code = {0};
    if (first != s)
        append(context, &dump->text, ", with the code of step %d\n", first);
    else if (dump->stage == STAGE_TILE)
        append(context, &dump->text, "\n%s", dump->kernel_set.texts.items[kernel]);
    else if (emit_kernel(context, &dump->target, step->kernel, formatted(context, "step_%d", s),
                         WHOLE_KERNEL, dump->stage == STAGE_LLVM ? EMIT_LLVM_IR : EMIT_ASSEMBLY,
                         &code))
        append(context, &dump->text, "\n%.*s", (int)code.length, text_string(&code));
}

static void dump_each_step(void *data) {
    struct dump *dump = data;
    for (int s = 0; s < dump->kernel_set.schedule->steps.count && !failed(dump->context); s++)
        dump_step(dump, s);
}

const char *dump_steps(const struct plan *plan, const char *const *port_names, enum stage stage,
                       const struct settings *settings) {
    struct dump dump = {plan->graph->context, stage, port_names, plan->graph};
    return choose_target(dump.context, settings->target, false, &dump.target) &&
                   kernel_set_create(plan, &dump.target, settings, &dump.kernel_set) &&
                   process_use_library(dump.context, dump_each_step, &dump)
               ? text_string(&dump.text)
               : NULL;
}
