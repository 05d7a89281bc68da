#include "jit/lower.h"

#include "jit/process.h"

#include <string.h>

bool lower_plan(const struct plan *plan, const struct target *target, bool pack_constants,
                struct lowering *lowering) {
    struct context *context = plan->graph->context;
    const struct schedule *schedule = lowering->schedule =
        schedule_plan(plan, target, pack_constants);
    if (!schedule || failed(context))
        return false;
    struct table seen = {0};
    lowering->step_kernels = NEW(context, int, schedule->steps.count);
    for (int s = 0; s < schedule->steps.count; s++) {
        const char *text = tile_text(context, schedule->steps.items[s].kernel);
        void **first = table_slot(context, &seen, text, strlen(text));
        if (!*first) {
            *first = &lowering->step_kernels[s];
            lowering->step_kernels[s] = lowering->kernel_texts.count;
            PUSH(context, lowering->kernel_texts, text);
            PUSH(context, lowering->first_steps, s);
        }
        lowering->step_kernels[s] = *(int *)*first;
    }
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
