// Holding a rewritten instance against the instance, as closely as the rule's class promises.
#include "passes/check/instance.h"

#include "ir/compare.h"
#include "passes/rewrite.h"

#include <math.h>

#define APPROX_TOLERANCE 2e-3

struct sides {
    struct instance *instance;
    struct graph *before, *after; // of primitives
    const struct tensor *inputs, *expected, *actual;
};

// The coarsest rounding of any float in the graph, or 0 if it has none.
static double coarsest_rounding(const struct graph *graph) {
    node_list order = graph_order(graph->context, graph);
    double unit = 0;
    for (int i = 0; i < order.count; i++)
        if (dtype_is(order.items[i]->dtype, FAMILY_FLOAT) && order.items[i]->op != OP_INPUT)
            unit = fmax(unit, ldexp(1, -dtype_table[order.items[i]->dtype].precision));
    return unit;
}

// With `keeps_finite`, a finite value differs from one that is not. Otherwise those are passed
// over.
static struct difference compare_roughly(const struct sides *sides, int output, bool keeps_finite) {
    const struct tensor *expected = &sides->expected[output], *actual = &sides->actual[output];
    double rounding = fmax(coarsest_rounding(sides->before), coarsest_rounding(sides->after));
    double scale = 1;
    struct difference worst = {0};
    for (int64_t i = 0; i < tensor_elements(expected); i++) {
        double wanted = tensor_real(expected, i), got = tensor_real(actual, i);
        if (keeps_finite && !isfinite(wanted) != !isfinite(got))
            return (struct difference){INFINITY, 0, i, wanted, got};
        if (!isfinite(wanted) || !isfinite(got))
            continue;
        scale = fmax(scale, fabs(wanted));
        if (fabs(wanted - got) > worst.error)
            worst = (struct difference){fabs(wanted - got), 0, i, wanted, got};
    }
    // A float that moves a little can move the integer that it is rounded to by one.
    worst.tolerance = dtype_is(expected->dtype, FAMILY_FLOAT)
                          ? scale * (APPROX_TOLERANCE + 16 * rounding)
                          : rounding > 0 && expected->dtype != DTYPE_BOOL;
    return worst;
}

// Either side may be the one whose roundings account for the difference.
static struct difference compare_by_roundings(const struct sides *sides, int output) {
    struct instance *instance = sides->instance;
    struct difference *found =
        NEW(instance->context, struct difference, sides->before->outputs.count);
    struct interpreter interpreter = {instance->context, sides->after, instance->symbols, 1};
    if (compare_with_reference(&interpreter, sides->inputs, sides->expected, found) &&
        !difference_is_allowed(&found[output])) {
        interpreter.graph = sides->before;
        compare_with_reference(&interpreter, sides->inputs, sides->actual, found);
    }
    return found[output];
}

static struct difference compare_output(const struct sides *sides, enum accuracy accuracy,
                                        enum regime regime, int output) {
    struct difference exact = compare_exactly(&sides->expected[output], &sides->actual[output]);
    if (difference_is_allowed(&exact))
        return exact;
    if (accuracy == ACCURACY_APPROX)
        return compare_roughly(sides, output, false);
    // Moving a rounding can make wide values overflow on one side alone. Moving a sum can turn
    // inf * (2 - 1) into inf - inf, but never into a number.
    if (accuracy == ACCURACY_REASSOC && (regime == REGIME_WIDE || regime == REGIME_INFINITE))
        return compare_roughly(sides, output, regime == REGIME_INFINITE);
    if (accuracy == ACCURACY_REASSOC)
        return compare_by_roundings(sides, output);
    // The interpreter's own sums are in f64, so there their order shows in the last bits.
    bool is_order_of_sums =
        sides->expected[output].dtype == DTYPE_F64 &&
        fabs(exact.actual - exact.expected) <= 1e-13 * fmax(1, fabs(exact.expected));
    return is_order_of_sums ? compare_by_roundings(sides, output) : exact;
}

static bool has_empty_input(const struct sides *sides) {
    for (int i = 0; i < sides->before->inputs.count; i++)
        if (tensor_elements(&sides->inputs[i]) == 0)
            return true;
    return false;
}

static bool has_narrow_floats(const struct sides *sides) {
    return fmax(coarsest_rounding(sides->before), coarsest_rounding(sides->after)) > 0x1p-24;
}

// Overflow is a rounding, so only an exact rule meets extremes. Whether a factor that is not finite
// shows in an empty sum is also a matter of where it is applied.
static bool applies(const struct sides *sides, enum accuracy accuracy, enum regime regime) {
    if (regime == REGIME_WIDE)
        return accuracy == ACCURACY_EXACT || !has_narrow_floats(sides);
    if (accuracy == ACCURACY_EXACT || regime < REGIME_NAN)
        return true;
    return accuracy == ACCURACY_REASSOC && regime != REGIME_EXTREME && !has_empty_input(sides);
}

static struct finding describe(const struct sides *sides, int output, struct difference difference,
                               enum regime regime) {
    struct context *context = sides->instance->context;
    int digits = dtype_table[sides->expected[output].dtype].accumulator == DTYPE_F32 ? 9 : 17;
    const char *reason =
        formatted(context, "%s%s is %.*g, but the rule makes it %.*g",
                  sides->before->outputs.items[output].name,
                  element_text(context, &sides->expected[output], difference.element), digits,
                  difference.expected, digits, difference.actual);
    // A difference that needs special values is shown with them.
    const struct tensor *values = regime >= REGIME_WIDE ? sides->inputs : NULL;
    return (struct finding){OUTCOME_DIFFERS, reason, instance_text(sides->instance, values), true};
}

static struct finding compare_sides(struct sides *sides, enum accuracy accuracy) {
    struct instance *instance = sides->instance;
    struct finding finding = {.reason = "it fired only on empty tensors", .matched = true};
    for (enum regime regime = 0; regime < REGIME_COUNT; regime++) {
        sides->inputs = instance_values(instance, sides->before, regime);
        if (!applies(sides, accuracy, regime))
            continue;
        sides->expected = instance_run(instance, sides->before, sides->inputs);
        if (!sides->expected)
            return (struct finding){0};
        sides->actual = instance_run(instance, sides->after, sides->inputs);
        if (!sides->actual) {
            const char *reason =
                formatted(instance->context, "the rewritten graph does not run: %s",
                          instance->context->message);
            if (instance->context->failure == FAILURE_MEMORY)
                return (struct finding){0};
            context_recover(instance->context);
            return (struct finding){OUTCOME_DIFFERS, reason, instance_text(instance, NULL), true};
        }
        for (int i = 0; i < sides->before->outputs.count; i++) {
            struct difference difference = compare_output(sides, accuracy, regime, i);
            if (!difference_is_allowed(&difference))
                return describe(sides, i, difference, regime);
            if (tensor_elements(&sides->expected[i]) > 0)
                finding.outcome = OUTCOME_AGREES;
        }
    }
    return finding;
}

struct finding try_rule(struct instance *instance, const struct rule *rule) {
    if (!instance_of_rule(instance, rule))
        return (struct finding){0};
    struct sides sides = {.instance = instance};
    const char *reason = NULL;
    sides.after = graph_clone(instance->context, instance->graph, NULL);
    if (!sides.after || !rewrite_once(sides.after, rule, &reason))
        return (struct finding){.reason = reason, .matched = true};
    sides.before = graph_clone(instance->context, instance->graph, NULL);
    if (!sides.before || !expand_calls(sides.before) || !expand_calls(sides.after))
        return (struct finding){0};
    struct finding finding = compare_sides(&sides, rule->accuracy);
    // An infinite constant is guessed for the sake of guards, and refutes only an exact rule.
    bool is_unfair = instance->guessed_infinity && rule->accuracy != ACCURACY_EXACT;
    return finding.outcome == OUTCOME_DIFFERS && is_unfair ? (struct finding){0} : finding;
}
