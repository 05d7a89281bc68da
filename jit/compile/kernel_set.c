#include "jit/compile/kernel_set.h"

#include "codegen/verify.h"
#include "jit/host/memory.h"
#include "jit/host/process.h"

#include <string.h>

// Most kernels of a deep model repeat, so each is printed in memory that the next one reuses.
struct printing {
    struct context *context;
    struct context scratch;
    struct kernel_set *kernel_set;
    struct table seen;
    int step;
    const char *text;
};

static bool is_read_only(const struct schedule *schedule, const struct step *step, int argument) {
    enum storage_kind kind = schedule->storages.items[step->arguments.items[argument]].kind;
    return kind == STORAGE_INPUT || kind == STORAGE_CONSTANT ||
           (kind == STORAGE_PREPARED && !step->prepares);
}

// A kernel that repeats is verified again only if fewer of its arguments may be written.
static void verify_step(struct printing *printing) {
    struct context *context = &printing->scratch;
    const struct kernel_set *kernel_set = printing->kernel_set;
    const struct schedule *schedule = kernel_set->schedule;
    const int *kernel = table_find(&printing->seen, printing->text, strlen(printing->text));
    const struct step *step = &schedule->steps.items[printing->step],
                      *first = kernel
                                   ? &schedule->steps.items[kernel_set->first_steps.items[*kernel]]
                                   : NULL;
    bool is_new = !first || first->arguments.count != step->arguments.count;
    bool *flags = NEW(context, bool, step->arguments.count);
    for (int i = 0; i < step->arguments.count; i++) {
        flags[i] = is_read_only(schedule, step, i);
        is_new = is_new || (flags[i] && !is_read_only(schedule, first, i));
    }
    if (is_new)
        tile_verify(context, step->kernel,
                    formatted(context, "step %d (%s)", printing->step, step->name), flags);
}

static void print_step(void *data) {
    struct printing *printing = data;
    printing->text = tile_text(&printing->scratch,
                               printing->kernel_set->schedule->steps.items[printing->step].kernel);
    verify_step(printing);
}

static void number_step(struct printing *printing) {
    struct context *context = printing->context;
    struct kernel_set *kernel_set = printing->kernel_set;
    size_t length = strlen(printing->text);
    void **first = table_slot(context, &printing->seen, printing->text, length);
    int *kernel = &kernel_set->step_kernels[printing->step];
    if (!*first) {
        *first = kernel;
        *kernel = kernel_set->texts.count;
        PUSH(context, kernel_set->texts, duplicate(context, printing->text, length + 1));
        PUSH(context, kernel_set->first_steps, printing->step);
    }
    *kernel = *(int *)*first;
}

static void number_steps(void *data) {
    struct printing *printing = data;
    for (; printing->step < printing->kernel_set->schedule->steps.count; printing->step++) {
        if (!work_within(printing->context, &printing->scratch, print_step, printing))
            return;
        number_step(printing);
        context_release(&printing->scratch);
    }
}

bool kernel_set_create(const struct plan *plan, const struct target *target,
                       const struct settings *settings, struct kernel_set *kernel_set) {
    struct context *context = plan->graph->context;
    kernel_set->schedule = schedule_plan(
        plan, target, (struct schedule_options){settings->pack_constants, settings->plan});
    if (!kernel_set->schedule || failed(context))
        return false;
    kernel_set->step_kernels = NEW(context, int, kernel_set->schedule->steps.count);
    struct printing printing = {context, .kernel_set = kernel_set};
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

bool choose_target(struct context *context, const char *name, bool to_run, struct target *target) {
    return process_use_library(context, find_target,
                               &(struct search){context, name, to_run, target});
}
