#include "jit/compile/kernel_set.h"

#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <string.h>

// Most kernels of a deep model repeat, so each is printed in memory that the next one reuses.
struct printing {
    struct context *context;
    struct context scratch;
    struct lowering *lowering;
    struct table seen;
    int step;
    const char *text;
};

static void print_step(void *data) {
    struct printing *printing = data;
    printing->text = tile_text(&printing->scratch,
                               printing->lowering->schedule->steps.items[printing->step].kernel);
}

static void number_step(struct printing *printing) {
    struct context *context = printing->context;
    struct lowering *lowering = printing->lowering;
    size_t length = strlen(printing->text);
    void **first = table_slot(context, &printing->seen, printing->text, length);
    int *kernel = &lowering->step_kernels[printing->step];
    if (!*first) {
        *first = kernel;
        *kernel = lowering->kernel_texts.count;
        PUSH(context, lowering->kernel_texts, duplicate(context, printing->text, length + 1));
        PUSH(context, lowering->first_steps, printing->step);
    }
    *kernel = *(int *)*first;
}

static void number_steps(void *data) {
    struct printing *printing = data;
    for (; printing->step < printing->lowering->schedule->steps.count; printing->step++) {
        if (!work_within(printing->context, &printing->scratch, print_step, printing))
            return;
        number_step(printing);
        context_release(&printing->scratch);
    }
}

bool lower_plan(const struct plan *plan, const struct target *target, bool pack_constants,
                struct lowering *lowering) {
    struct context *context = plan->graph->context;
    lowering->schedule = schedule_plan(plan, target, pack_constants);
    if (!lowering->schedule || failed(context))
        return false;
    lowering->step_kernels = NEW(context, int, lowering->schedule->steps.count);
    struct printing printing = {context, .lowering = lowering};
    context_guard(context, number_steps, &printing);
    context_release(&printing.scratch);
    return !failed(context);
}

struct search {
    struct context *context;
    const char *name;
    bool to_run;
    struct target *target;
};

static void find_target(void *data) {
    const struct search *search = data;
    target_find(search->context, search->name, search->to_run, search->target);
}

bool lower_find_target(struct context *context, const char *name, bool to_run,
                       struct target *target) {
    return process_use_llvm(context, find_target, &(struct search){context, name, to_run, target});
}
