#include "passes/pipeline/steps.h"

#include "ir/suggestion.h"
#include "passes/normalize.h"

#include <string.h>

const struct normalizer normalizers[] = {
    {"split_concats", split_concats},
    {"shorten_row_sums", shorten_long_row_sums},
    {"split_axes", split_axes},
    {"sink_broadcasts", sink_broadcasts},
    {"slice_logits", slice_logits},
    {"fold_operands", fold_operands},
    {"fold_sums", fold_sums},
    {"tabulate_diagonals", tabulate_diagonals},
    {"distribute_sums", distribute_sums},
    {"nest_concats", nest_concats},
    {0},
};

static struct step find_builtin(const struct graph *graph, const char *name) {
    const char *title = builtin_title(graph, name);
    for (enum pipeline_phase phase = 0; phase < PHASE_COUNT; phase++)
        if (strcmp(phase_names[phase], name) == 0)
            return (struct step){STEP_PHASE, title, .phase = phase};
    for (enum fusion fusion = 0; fusion < FUSION_COUNT; fusion++)
        if (strcmp(fusion_names[fusion], name) == 0)
            return (struct step){STEP_FUSION, title, .fusion = fusion};
    for (const struct normalizer *each = normalizers; each->name; each++)
        if (strcmp(each->name, name) == 0)
            return (struct step){STEP_NORMALIZER, title, .normalizer = each};
    if (strcmp(FOLD_CONSTANTS, name) == 0)
        return (struct step){STEP_FOLDING, title};
    return (struct step){STEP_UNKNOWN};
}

struct step find_step(const struct graph *graph, const char *name) {
    host_pass_list passes = rule_set_passes(graph->context, rule_set_of(graph->library));
    for (int i = 0; i < passes.count; i++)
        if (strcmp(passes.items[i]->name, name) == 0)
            return (struct step){STEP_HOST_PASS, name, .pass = passes.items[i]};
    const struct rule *rule = library_rule(graph->library, name);
    if (rule)
        return (struct step){STEP_RULE, rule_title(graph, rule), .rule = rule};
    const char *bare = after_builtin_prefix(name);
    return find_builtin(graph, bare ? bare : name);
}

const char *step_suggestion(const struct graph *graph, const char *name) {
    struct suggestion near = {name};
    host_pass_list passes = rule_set_passes(graph->context, rule_set_of(graph->library));
    for (int i = 0; i < passes.count; i++)
        suggest(&near, passes.items[i]->name);
    for (const struct library *library = graph->library; library; library = library->parent)
        suggest_keys(&near, &library->rule_names);
    for (int i = 0; i < PHASE_COUNT; i++)
        suggest(&near, phase_names[i]);
    for (int i = 0; i < FUSION_COUNT; i++)
        suggest(&near, fusion_names[i]);
    for (const struct normalizer *each = normalizers; each->name; each++)
        suggest(&near, each->name);
    suggest(&near, FOLD_CONSTANTS);
    return suggestion_text(graph->context, &near);
}

static _Noreturn void reject_step(const struct graph *graph, const char *name) {
    struct context *context = graph->context;
    struct text phases = {0};
    for (int i = 0; i < PHASE_COUNT; i++)
        append(context, &phases, "%s%s", i ? ", " : "", phase_names[i]);
    abandon(context, FAILURE_INVALID,
            "unknown pass `%s`%s; expected the name of a rule, a pass or a phase (%s)", name,
            step_suggestion(graph, name), text_string(&phases));
}

step_list find_steps(const struct graph *graph, const char *names) {
    struct context *context = graph->context;
    step_list steps = {0};
    while (*(names += strspn(names, ", "))) {
        size_t length = strcspn(names, ", ");
        const char *name = formatted(context, "%.*s", (int)length, names);
        struct step step = find_step(graph, name);
        if (step.kind == STEP_UNKNOWN)
            reject_step(graph, name);
        PUSH(context, steps, step);
        names += length;
    }
    return steps;
}
