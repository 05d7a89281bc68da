// The plan's products, and what each would cost in a given run.
#include "codegen/schedule/product/request.h"
#include "codegen/tile_cost.h"
#include "jit/compile/kernel_set.h"
#include "jit/dump.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    UNBOUND = -1
};

static int find_symbol(const struct graph *graph, const char *name) {
    for (int i = 0; i < graph->symbols.count; i++)
        if (strcmp(graph->symbols.items[i], name) == 0)
            return i;
    return -1;
}

static bool bind_symbol(struct context *context, const struct graph *graph, char *word,
                        int64_t *symbols) {
    char *equals = strrchr(word, '=');
    const char *digits = equals ? equals + 1 : "";
    errno = 0;
    int64_t size = strtoll(digits, NULL, 10);
    if (!*digits || digits[strspn(digits, "0123456789")] || errno)
        return fail(context, FAILURE_INVALID, "`%s` is not NAME=N with N a whole number", word);
    *equals = '\0';
    int symbol = find_symbol(graph, word);
    if (symbol < 0)
        return fail(context, FAILURE_INVALID, "the graph has no symbolic dimension '%s'", word);
    if (symbols[symbol] != UNBOUND && symbols[symbol] != size)
        return fail(context, FAILURE_INVALID, "'%s' is given two values", word);
    symbols[symbol] = size;
    return true;
}

const int64_t *run_symbols(struct context *context, const struct graph *graph,
                           struct dumped_run run) {
    int count = graph->symbols.count;
    int64_t *symbols = NEW(context, int64_t, count + 1);
    for (int i = 0; i < count; i++)
        symbols[i] = UNBOUND;
    symbols[count] = run.threads;
    char *rest = run.dims && *run.dims ? formatted(context, "%s", run.dims) : NULL;
    while (rest)
        if (!bind_symbol(context, graph, strsep(&rest, ","), symbols))
            return NULL;
    for (int i = 0; i < count; i++)
        if (symbols[i] == UNBOUND)
            return fail(context, FAILURE_INVALID,
                        "the cost of a run needs a size for the symbolic dimension '%s'",
                        graph->symbols.items[i]);
    return symbols;
}

static const struct schedule *schedule_for(const struct plan *plan, const struct settings *settings,
                                           struct target *target) {
    struct kernel_set kernel_set = {0};
    return choose_target(plan->graph->context, settings->target, false, target) &&
                   kernel_set_create(plan, target, settings, &kernel_set)
               ? kernel_set.schedule
               : NULL;
}

const struct dim *const *specialized_symbols(const struct plan *plan,
                                             const struct settings *settings,
                                             const int64_t *symbols) {
    struct context *context = plan->graph->context;
    const struct schedule *schedule = schedule_for(plan, settings, &(struct target){0});
    const struct dim **known = NEW(context, const struct dim *, plan->graph->symbols.count);
    for (int i = 0; i < plan->graph->symbols.count; i++)
        known[i] = dim_symbol(context, i);
    bool any = false;
    for (int i = 0; schedule && i < schedule->specializations.count; i++) {
        struct specialization offer = schedule->specializations.items[i];
        int64_t is_due = 0;
        if (dim_evaluate(offer.is_due, symbols, &is_due) && is_due > 0) {
            known[offer.symbol] = dim_constant(context, symbols[offer.symbol]);
            any = true;
        }
    }
    return any ? known : NULL;
}

static void append_cost(struct context *context, struct text *text, const struct step *step,
                        const struct target *target, const int64_t *symbols, int threads) {
    struct tile_cost cost;
    if (!tile_cost(context, step->kernel, target, symbols, threads, &cost))
        return;
    append(context, text,
           "  cost: threads=%d tasks=%" PRId64 " barriers=%" PRId64 " scratch_bytes=%.0f", threads,
           cost.tasks, cost.barriers, cost.scratch);
    if (!cost.depends_on_data)
        append(context, text, " packed_bytes=%.0f decoded_bytes=%.0f longest_thread=%.3f",
               cost.packed, cost.decoded, cost.longest);
    append(context, text, "\n");
}

const char *dump_plan(const struct plan *plan, const struct settings *settings,
                      const int64_t *symbols) {
    struct context *context = plan->graph->context;
    struct text text = {0};
    struct target target;
    append(context, &text, "%s", plan_text(context, plan));
    const struct schedule *schedule = schedule_for(plan, settings, &target);
    for (int i = 0; schedule && i < schedule->steps.count; i++) {
        const struct step *step = &schedule->steps.items[i];
        if (!step->plan)
            continue;
        append(context, &text, "%s %d: %s\n", plan_subject(plan->kernels.items[step->position]),
               step->position, step->plan);
        if (symbols && !step->prepares && plan->kernels.items[step->position]->kind != KERNEL_ROWS)
            append_cost(context, &text, step, &target, symbols,
                        (int)symbols[plan->graph->symbols.count]);
    }
    return failed(context) ? NULL : text_string(&text);
}
