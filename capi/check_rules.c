#include "capi/graph.h"
#include "capi/status.h"
#include "passes/check.h"

struct rule_check {
    const jit_rules *rules;
    jit_rules_check_options options;
    char **report;
};

static void check(struct context *context, void *data) {
    const struct rule_check *work = data;
    const struct rule_set *set = rules_of(context, work->rules),
                          *builtin = rule_set_builtin(context);
    if (!set || !builtin)
        return;
    struct check_options options = {
        .only = work->options.only,
        .stop = work->options.added_only ? rule_set_library(builtin) : NULL,
        .trials = work->options.trials,
        .seed = work->options.seed,
    };
    struct text report = {0};
    check_library(context, rule_set_library(set), &options, &report);
    if (work->report && (!failed(context) || context->failure == FAILURE_MISMATCH))
        *work->report = text_for_caller(context, text_string(&report));
}

jit_status jit_rules_check(const jit_rules *rules, const jit_rules_check_options *options,
                           char **report) {
    struct rule_check work = {.rules = rules, .report = report};
    jit_status status = READ_SIZED(jit_rules_check_options, &work.options, options);
    if (status == JIT_OK && work.options.trials < 0)
        return refuse(JIT_ERROR_INVALID, "the number of trials is %d, but cannot be negative",
                      work.options.trials);
    return status == JIT_OK ? run_guarded(check, &work) : status;
}
