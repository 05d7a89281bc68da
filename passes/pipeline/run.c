// Runs all of the phases in turn, or the steps that the options name.
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/pipeline/idle_rules.h"
#include "passes/pipeline/steps.h"
#include "passes/rewrite.h"

#include <string.h>

// Of canonicalising and normalising in turn. Any graph is valid, so stopping early is harmless.
enum {
    MAX_SETTLING_ROUNDS = 3
};

struct pipeline {
    struct graph *graph;
    struct context *context;
    const struct pipeline_options *options;
    struct pipeline_report *report;
    host_pass_list passes;
    struct table disabled;
    bool expanded; // no call is left
    bool precedes_gradients;
    struct idle_rules idle;
    // What is to be explained, until it has been.
    const struct rule *explained;
    const char *explained_value;
};

void report_firings(struct context *context, struct pipeline_report *report, const char *name,
                    int count) {
    if (count == 0)
        return;
    for (int i = 0; i < report->firings.count; i++) {
        if (strcmp(report->firings.items[i].name, name) == 0) {
            report->firings.items[i].count += count;
            return;
        }
    }
    PUSH(context, report->firings, (struct firing){name, count});
}

static int firings_of(const struct pipeline_report *report, const char *name) {
    for (int i = 0; i < report->firings.count; i++)
        if (strcmp(report->firings.items[i].name, name) == 0)
            return report->firings.items[i].count;
    return 0;
}

// ---- Single passes ------------------------------------------------------------------------------

static bool is_enabled(const struct pipeline *pipeline, const char *name) {
    return !table_find(&pipeline->disabled, name, strlen(name));
}

static bool is_builtin_enabled(const struct pipeline *pipeline, const char *name) {
    return is_enabled(pipeline, builtin_title(pipeline->graph, name));
}

static void leave_on_error(struct pipeline *pipeline) {
    if (failed(pipeline->context))
        abandon(pipeline->context, FAILURE_INTERNAL, "the first error stands");
}

static void finish_pass(struct pipeline *pipeline, const char *name) {
    leave_on_error(pipeline);
    if (pipeline->options->print_each)
        append(pipeline->context, &pipeline->report->log, "# after %s\n%s\n", name,
               text_print_graph(pipeline->context, pipeline->graph));
}

static void expand(struct pipeline *pipeline) {
    if (!pipeline->expanded)
        expand_calls(pipeline->graph);
    pipeline->expanded = true;
    leave_on_error(pipeline);
}

static void explain(struct pipeline *pipeline) {
    const struct rule *rule = pipeline->explained;
    const char *value = pipeline->explained_value;
    struct text *log = &pipeline->report->log;
    pipeline->explained = NULL;
    if (explain_rule(pipeline->graph, rule, value, log))
        return;
    if (value)
        abandon(pipeline->context, FAILURE_INVALID,
                "cannot explain `%s`: the graph has no value `%s` when that rule runs", rule->name,
                value);
    append(pipeline->context, log, "# %s has nowhere to start: no value is a `%s`\n", rule->name,
           first_root_name(rule));
}

static int run_rules(struct pipeline *pipeline, struct rewrite_options options, const char *step) {
    for (int i = 0; i < options.rules.count; i++)
        if (pipeline->explained && options.rules.items[i] == pipeline->explained)
            explain(pipeline);
    pipeline->expanded &= options.expand;
    struct graph *graph = pipeline->graph;
    watch_rules(&pipeline->idle, graph, options.rules, step);
    struct rewrite_counts counts = apply_rules(graph, &options);
    record_firings(&pipeline->idle, options.rules, counts.firings);
    // A rule may come nearer on what the others have made.
    watch_rules(&pipeline->idle, graph, options.rules, step);
    int changes = counts.folds;
    report_firings(pipeline->context, pipeline->report, builtin_title(graph, FOLD_CONSTANTS),
                   counts.folds);
    for (int i = 0; i < options.rules.count; i++) {
        changes += counts.firings[i];
        report_firings(pipeline->context, pipeline->report,
                       rule_title(graph, options.rules.items[i]), counts.firings[i]);
    }
    return changes;
}

static bool runs_in(const struct pipeline *pipeline, const struct rule *rule,
                    enum pipeline_phase phase) {
    if (!(rule->phases >> phase & 1) || !is_enabled(pipeline, rule_title(pipeline->graph, rule)))
        return false;
    if (!pipeline->precedes_gradients)
        return true;
    return rule->builtin ? phase == PHASE_RAISE : !hides_a_gradient(pipeline->graph, rule);
}

static int run_rule_phase(struct pipeline *pipeline, enum pipeline_phase phase) {
    struct rewrite_options options = {.expand = phase > PHASE_EXPAND,
                                      .fold_constants =
                                          phase == PHASE_CANONICALIZE &&
                                          is_builtin_enabled(pipeline, FOLD_CONSTANTS)};
    for (const struct library *library = pipeline->graph->library; library;
         library = library->parent) {
        for (int i = 0; i < library->rules.count; i++) {
            const struct rule *rule = library->rules.items[i];
            if (runs_in(pipeline, rule, phase))
                PUSH(pipeline->context, options.rules, rule);
        }
    }
    if (phase == PHASE_RAISE)
        options.rules = wanted_raising_rules(pipeline->graph, options.rules);
    return options.rules.count || options.fold_constants
               ? run_rules(pipeline, options, phase_names[phase])
               : 0;
}

static int run_normalizer(struct pipeline *pipeline, const struct normalizer *normalizer) {
    expand(pipeline);
    int changes = normalizer->run(pipeline->graph);
    leave_on_error(pipeline);
    report_firings(pipeline->context, pipeline->report,
                   builtin_title(pipeline->graph, normalizer->name), changes);
    return changes;
}

static int run_phase(struct pipeline *pipeline, enum pipeline_phase phase) {
    if (!is_builtin_enabled(pipeline, phase_names[phase]))
        return 0;
    int changes = 0;
    if (phase_has_rules(phase))
        changes = run_rule_phase(pipeline, phase);
    else if (phase == PHASE_INLINE)
        inline_unmatched_calls(pipeline->graph, pipeline->precedes_gradients);
    else if (phase == PHASE_EXPAND)
        expand(pipeline);
    else
        for (const struct normalizer *each = normalizers; each->name; each++)
            if (is_builtin_enabled(pipeline, each->name))
                changes += run_normalizer(pipeline, each);
    finish_pass(pipeline, phase_names[phase]);
    return changes;
}

static bool run_host_pass(struct pipeline *pipeline, const struct host_pass *pass) {
    struct context *context = pipeline->context;
    struct graph *graph = pipeline->graph;
    if (!is_enabled(pipeline, pass->name))
        return false;
    int inputs = graph->inputs.count, outputs = graph->outputs.count;
    const char *place = context->place;
    context->place = formatted(context, "pass `%s`", pass->name);
    int changes = pass->run(graph, pass);
    if (graph->inputs.count != inputs || graph->outputs.count != outputs)
        fail(context, FAILURE_INVALID, "a pass may not add inputs or outputs");
    if (!failed(context))
        graph_verify(context, graph);
    context->place = place;
    pipeline->expanded = false;
    report_firings(context, pipeline->report, pass->name, changes);
    finish_pass(pipeline, pass->name);
    return changes > 0;
}

// ---- Sequences ----------------------------------------------------------------------------------

// Normalising can give canonicalising more to do, and that can spoil the normal form.
static void settle(struct pipeline *pipeline, bool normal) {
    for (int round = 0; round < MAX_SETTLING_ROUNDS; round++) {
        normal &= run_phase(pipeline, PHASE_CANONICALIZE) == 0;
        if (normal || run_phase(pipeline, PHASE_NORMALIZE) == 0)
            return;
        normal = true;
    }
}

static void run_everything(struct pipeline *pipeline) {
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        if (run_phase(pipeline, (enum pipeline_phase)phase) > 0 && phase >= PHASE_NORMALIZE)
            settle(pipeline, phase == PHASE_NORMALIZE);
        for (int i = 0; i < pipeline->passes.count; i++) {
            const struct host_pass *pass = pipeline->passes.items[i];
            if ((int)pass->after != phase || !run_host_pass(pipeline, pass) || phase < PHASE_EXPAND)
                continue;
            expand(pipeline);
            if (phase >= PHASE_NORMALIZE)
                settle(pipeline, false);
        }
    }
}

static void run_step(struct pipeline *pipeline, struct step step) {
    if (step.kind == STEP_FUSION)
        abandon(pipeline->context, FAILURE_INVALID,
                "`%s` is a decision of grouping: it can be disabled, but only the plan shows it",
                step.title);
    if (!is_enabled(pipeline, step.title))
        return;
    if (step.kind == STEP_PHASE) {
        run_phase(pipeline, step.phase);
    } else if (step.kind == STEP_HOST_PASS) {
        run_host_pass(pipeline, step.pass);
    } else if (step.kind == STEP_NORMALIZER) {
        run_normalizer(pipeline, step.normalizer);
        finish_pass(pipeline, step.title);
    } else {
        struct rewrite_options options = {.fold_constants = step.kind == STEP_FOLDING};
        if (step.kind == STEP_RULE) {
            PUSH(pipeline->context, options.rules, step.rule);
            options.expand = rule_follows_expand(step.rule);
        }
        run_rules(pipeline, options, step.title);
        finish_pass(pipeline, step.title);
    }
}

// ---- Options ------------------------------------------------------------------------------------

static void read_disabled(struct pipeline *pipeline, const char *names) {
    step_list steps = find_steps(pipeline->graph, names);
    for (int i = 0; i < steps.count; i++) {
        struct step step = steps.items[i];
        if (step.kind == STEP_PHASE && step.phase == PHASE_EXPAND)
            abandon(pipeline->context, FAILURE_INVALID,
                    "`expand` cannot be disabled, as all that follows it needs primitives");
        if (step.kind == STEP_FUSION)
            pipeline->report->fusions.disabled[step.fusion] = true;
        *table_slot(pipeline->context, &pipeline->disabled, step.title, strlen(step.title)) =
            pipeline;
    }
}

static void read_explained(struct pipeline *pipeline, const char *request) {
    const char *at = strchr(request, '@');
    const char *name = formatted(pipeline->context, "%.*s", (int)strcspn(request, "@"), request);
    struct step step = find_step(pipeline->graph, name);
    if (step.kind != STEP_RULE)
        abandon(pipeline->context, FAILURE_INVALID, "cannot explain `%s`: there is no such rule%s",
                name, step_suggestion(pipeline->graph, name));
    pipeline->explained = step.rule;
    pipeline->explained_value = at ? at + 1 : NULL;
}

static void run(void *data) {
    struct pipeline *pipeline = data;
    const struct pipeline_options *options = pipeline->options;
    pipeline->passes = rule_set_passes(pipeline->context, rule_set_of(pipeline->graph->library));
    if (options->disable)
        read_disabled(pipeline, options->disable);
    if (options->explain)
        read_explained(pipeline, options->explain);
    const struct rule *explained = pipeline->explained;
    pipeline->idle.finds_misses = options->finds_misses;

    if (options->passes) {
        step_list steps = find_steps(pipeline->graph, options->passes);
        for (int i = 0; i < steps.count; i++)
            run_step(pipeline, steps.items[i]);
    } else {
        run_everything(pipeline);
    }

    pipeline->report->warnings = idle_rule_warnings(&pipeline->idle, pipeline->context);
    struct text *log = &pipeline->report->log;
    if (pipeline->explained)
        append(pipeline->context, log, "# %s was not among the rules that ran\n", explained->name);
    else if (explained)
        append(pipeline->context, log, "# %s: firings in all: %d\n", explained->name,
               firings_of(pipeline->report, rule_title(pipeline->graph, explained)));
}

bool run_pipeline(struct graph *graph, const struct pipeline_options *options,
                  struct pipeline_report *report) {
    static const struct pipeline_options defaults;
    struct pipeline pipeline = {graph, graph->context, options ? options : &defaults, report};
    const char *place = graph->context->place;
    bool done = context_guard(graph->context, run, &pipeline);
    graph->context->place = place;
    return done;
}

static void run_phases_on_calls(void *data) {
    for (int phase = 0; phase < PHASE_EXPAND; phase++)
        run_phase(data, (enum pipeline_phase)phase);
}

bool has_added_rules(const struct library *library) {
    while (library && library->parent && library->rules.count == 0)
        library = library->parent;
    return library && library->parent;
}

bool rewrite_before_differentiating(struct graph *graph) {
    const struct pipeline_options options = {0};
    struct pipeline_report report = {0};
    struct pipeline pipeline = {graph, graph->context, &options, &report,
                                .precedes_gradients = true};
    return !has_added_rules(graph->library) ||
           context_guard(graph->context, run_phases_on_calls, &pipeline);
}
