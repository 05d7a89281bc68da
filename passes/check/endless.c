// Finding rules that never stop: alone, or by taking turns with others.
#include "passes/check/instance.h"
#include "passes/pipeline.h"
#include "passes/rewrite.h"

#include <string.h>

struct attempt {
    struct graph *graph;
    const struct rule *rule;
};

static void rewrite_alone(void *data) {
    struct attempt *attempt = data;
    apply_rules(attempt->graph,
                &(struct rewrite_options){{&attempt->rule, 1}, rule_follows_expand(attempt->rule)});
}

static void rewrite_with_others(void *data) {
    const struct attempt *attempt = data;
    run_pipeline(attempt->graph, NULL, &(struct pipeline_report){0});
}

// The message of the limit that rewriting runs into, or NULL.
static const char *limit_met(struct instance *instance, const struct rule *rule,
                             void (*rewrite)(void *attempt)) {
    struct context *context = instance->context;
    struct attempt attempt = {graph_clone(context, instance->graph, NULL), rule};
    if (!attempt.graph || context_guard(context, rewrite, &attempt))
        return NULL;
    if (context->failure == FAILURE_MEMORY)
        abandon(context, FAILURE_MEMORY, "the first error stands");
    const char *message =
        context->failure == FAILURE_LIMIT ? duplicate_text(context, context->message) : NULL;
    context_recover(context);
    return message;
}

struct finding try_to_end(struct instance *instance, const struct rule *rule) {
    struct context *context = instance->context;
    const char *company = "on its own", *message = limit_met(instance, rule, rewrite_alone);
    // Every compile tries the built-in rules together.
    if (!message && !rule->builtin) {
        company = "among the other rules";
        message = limit_met(instance, rule, rewrite_with_others);
        if (message && !strstr(message, formatted(context, "`%s`", rule->name)))
            message = NULL; // it is not one of those that keep firing
    }
    if (!message)
        return (struct finding){OUTCOME_AGREES};
    return (struct finding){OUTCOME_ENDLESS, formatted(context, "%s, %s", company, message),
                            instance_text(instance, NULL), true};
}
