#include "passes/pipeline.h"

#include "ir/text.h"
#include "ir/verify.h"
#include "passes/normalise.h"
#include "passes/rewrite.h"

#include <string.h>

// Of canonicalising and normalising in turn. Any graph is valid, so stopping early is harmless.
enum {
    MAX_SETTLING_ROUNDS = 3
};

// The normalise phase, in order.
static const struct normaliser {
    const char *name;
    int (*run)(struct graph *graph);
} normalisers[] = {
    {"split_axes", split_axes},
    {"sink_broadcasts", sink_broadcasts},
    {"fold_operands", fold_operands},
    {"fold_sums", fold_sums},
    {"fold_rounded_sums", fold_rounded_sums},
    {"tabulate_diagonals", tabulate_diagonals},
    {"distribute_sums", distribute_sums},
    {"nest_concats", nest_concats},
};

struct pipeline {
    struct graph *graph;
    struct context *context;
    const struct pipeline_options *options;
    struct pipeline_report *report;
    host_pass_list passes;
    struct table disabled;
    bool expanded; // no call is left
    // What is to be explained, until it has been.
    const struct rule *explained;
    const char *explained_value;
};

// What a name stands for. At most one field after the title is set, and none for an unknown name.
struct meaning {
    const char *title;        // as reports spell it
    const char *const *phase; // within phase_names
    const char *const *fusion;
    const struct normaliser *normaliser;
    const struct host_pass *pass;
    const struct rule *rule;
    bool folding;
};

static const char *const *find_name(const char *const *names, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return &names[i];
    return NULL;
}

static struct meaning added_meaning(const struct pipeline *pipeline, const char *name) {
    for (int i = 0; i < pipeline->passes.count; i++)
        if (strcmp(pipeline->passes.items[i]->name, name) == 0)
            return (struct meaning){.title = name, .pass = pipeline->passes.items[i]};
    return (struct meaning){.title = name, .rule = library_rule(pipeline->graph->library, name)};
}

static struct meaning meaning_of(const struct pipeline *pipeline, const char *given) {
    const struct library *library = pipeline->graph->library;
    if (rule_set_has_added(rule_set_of(library), given))
        return added_meaning(pipeline, given);
    const char *name = after_builtin_prefix(given) ? after_builtin_prefix(given) : given;
    struct meaning meaning = {.title = builtin_title(pipeline->graph, name),
                              .phase = find_name(phase_names, PHASE_COUNT, name),
                              .fusion = find_name(fusion_names, FUSION_COUNT, name),
                              .rule = library_rule(library, given),
                              .folding = strcmp(name, FOLD_CONSTANTS) == 0};
    for (int i = 0; i < COUNT_OF(normalisers); i++)
        if (strcmp(normalisers[i].name, name) == 0)
            meaning.normaliser = &normalisers[i];
    return meaning;
}

static bool is_known(struct meaning meaning) {
    return meaning.phase || meaning.fusion || meaning.normaliser || meaning.pass || meaning.rule ||
           meaning.folding;
}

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
           rule->left.items[0].value->kind == EXPRESSION_CALL ? rule->left.items[0].value->name
                                                              : "region");
}

static int run_rules(struct pipeline *pipeline, struct rewrite_options options) {
    for (int i = 0; i < options.rules.count; i++)
        if (pipeline->explained && options.rules.items[i] == pipeline->explained)
            explain(pipeline);
    pipeline->expanded &= options.expand;
    return apply_rules(pipeline->graph, &options, pipeline->report);
}

static int run_rule_phase(struct pipeline *pipeline, enum phase phase) {
    struct rewrite_options options = {.expand = phase > PHASE_EXPAND,
                                      .fold_constants =
                                          phase == PHASE_CANONICALISE &&
                                          is_builtin_enabled(pipeline, FOLD_CONSTANTS)};
    for (const struct library *library = pipeline->graph->library; library;
         library = library->parent) {
        for (int i = 0; i < library->rules.count; i++) {
            const struct rule *rule = library->rules.items[i];
            if ((rule->phases >> phase & 1) &&
                is_enabled(pipeline, rule_title(pipeline->graph, rule)))
                PUSH(pipeline->context, options.rules, rule);
        }
    }
    return run_rules(pipeline, options);
}

static int run_normaliser(struct pipeline *pipeline, const struct normaliser *normaliser) {
    expand(pipeline);
    int changes = normaliser->run(pipeline->graph);
    leave_on_error(pipeline);
    report_firings(pipeline->context, pipeline->report,
                   builtin_title(pipeline->graph, normaliser->name), changes);
    return changes;
}

static int run_phase(struct pipeline *pipeline, enum phase phase) {
    if (!is_builtin_enabled(pipeline, phase_names[phase]))
        return 0;
    int changes = 0;
    if (phase_has_rules(phase))
        changes = run_rule_phase(pipeline, phase);
    else if (phase == PHASE_INLINE)
        inline_unmatched_calls(pipeline->graph);
    else if (phase == PHASE_EXPAND)
        expand(pipeline);
    for (int i = 0; phase == PHASE_NORMALISE && i < COUNT_OF(normalisers); i++)
        if (is_builtin_enabled(pipeline, normalisers[i].name))
            changes += run_normaliser(pipeline, &normalisers[i]);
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
        normal &= run_phase(pipeline, PHASE_CANONICALISE) == 0;
        if (normal || run_phase(pipeline, PHASE_NORMALISE) == 0)
            return;
        normal = true;
    }
}

static void run_everything(struct pipeline *pipeline) {
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        if (run_phase(pipeline, (enum phase)phase) > 0 && phase >= PHASE_NORMALISE)
            settle(pipeline, phase == PHASE_NORMALISE);
        for (int i = 0; i < pipeline->passes.count; i++) {
            const struct host_pass *pass = pipeline->passes.items[i];
            if ((int)pass->after != phase || !run_host_pass(pipeline, pass) || phase < PHASE_EXPAND)
                continue;
            expand(pipeline);
            if (phase >= PHASE_NORMALISE)
                settle(pipeline, false);
        }
    }
}

// Takes the next name of a list with commas between, or gives NULL at its end.
static const char *next_name(struct pipeline *pipeline, const char **list,
                             struct meaning *meaning) {
    *list += strspn(*list, ", ");
    size_t length = strcspn(*list, ", ");
    if (length == 0)
        return NULL;
    const char *name = formatted(pipeline->context, "%.*s", (int)length, *list);
    *list += length;
    *meaning = meaning_of(pipeline, name);
    if (is_known(*meaning))
        return meaning->title;
    struct text phases = {0};
    for (int i = 0; i < PHASE_COUNT; i++)
        append(pipeline->context, &phases, "%s%s", i ? ", " : "", phase_names[i]);
    abandon(pipeline->context, FAILURE_INVALID,
            "unknown pass `%s`; expected the name of a rule, a pass or a phase (%s)", name,
            phases.bytes);
}

static void run_named(struct pipeline *pipeline, const char *name, struct meaning meaning) {
    if (meaning.fusion)
        abandon(pipeline->context, FAILURE_INVALID,
                "`%s` is a decision of grouping: it can be disabled, but only the plan shows it",
                name);
    if (meaning.phase) {
        run_phase(pipeline, (enum phase)(meaning.phase - phase_names));
    } else if (meaning.pass) {
        run_host_pass(pipeline, meaning.pass);
    } else if (is_enabled(pipeline, name)) {
        struct rewrite_options options = {.fold_constants = meaning.folding};
        if (meaning.rule) {
            PUSH(pipeline->context, options.rules, meaning.rule);
            options.expand = rule_follows_expand(meaning.rule);
        }
        if (meaning.normaliser)
            run_normaliser(pipeline, meaning.normaliser);
        else
            run_rules(pipeline, options);
        finish_pass(pipeline, name);
    }
}

static void read_disabled(struct pipeline *pipeline, const char *list) {
    struct meaning meaning;
    for (const char *name; (name = next_name(pipeline, &list, &meaning));) {
        if (meaning.phase == &phase_names[PHASE_EXPAND])
            abandon(pipeline->context, FAILURE_INVALID,
                    "`expand` cannot be disabled, as all that follows it needs primitives");
        if (meaning.fusion)
            pipeline->report->fusions.disabled[meaning.fusion - fusion_names] = true;
        *table_slot(pipeline->context, &pipeline->disabled, name, strlen(name)) = pipeline;
    }
}

static void read_explained(struct pipeline *pipeline, const char *request) {
    const char *at = strchr(request, '@');
    const char *name = formatted(pipeline->context, "%.*s", (int)strcspn(request, "@"), request);
    pipeline->explained_value = at ? at + 1 : NULL;
    pipeline->explained = meaning_of(pipeline, name).rule;
    if (!pipeline->explained)
        abandon(pipeline->context, FAILURE_INVALID, "cannot explain `%s`: there is no such rule",
                name);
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

    struct meaning meaning;
    const char *list = options->passes;
    if (!list)
        run_everything(pipeline);
    for (const char *name; list && (name = next_name(pipeline, &list, &meaning));)
        run_named(pipeline, name, meaning);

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
