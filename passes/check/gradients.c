// Holding a gradient against central differences in f64.
#include "passes/check/instance.h"

#include "passes/autodiff.h"

#include <math.h>

#define FINE_STEP 1e-6
#define COARSE_STEP 1e-3

struct probe {
    struct instance *instance;
    struct graph *primal;
    struct tensor *inputs; // of the joint graph: the last is the incoming gradient
    int moved;             // the input whose slope is measured
    const double *gradient;
    double scale; // of the terms of the measured sum
};

// The sum of the result times the incoming gradient, with one input moved along `direction`.
static double objective(struct probe *probe, const double *direction, double step) {
    struct tensor *input = &probe->inputs[probe->moved];
    const struct tensor *incoming = &probe->inputs[probe->primal->inputs.count];
    double *values = input->data,
           *moved = NEW(probe->instance->context, double, tensor_elements(input));
    for (int64_t i = 0; i < tensor_elements(input); i++)
        moved[i] = values[i] + step * direction[i];
    input->data = moved;
    const struct tensor *result = instance_run(probe->instance, probe->primal, probe->inputs);
    input->data = values;
    double sum = probe->scale = 0;
    for (int64_t i = 0; result && i < tensor_elements(result); i++) {
        double term = tensor_real(result, i) * tensor_real(incoming, i);
        sum += term;
        probe->scale += fabs(term);
    }
    return result ? sum : NAN;
}

static double slope(struct probe *probe, const double *direction, double step) {
    return (objective(probe, direction, step) - objective(probe, direction, -step)) / (2 * step);
}

// One random direction shows an error in any element. Where the two steps disagree there is a kink
// or an inner rounding, and the fine one cannot be trusted.
static enum outcome compare_along_a_direction(struct probe *probe) {
    int64_t count = tensor_elements(&probe->inputs[probe->moved]);
    double *direction = NEW(probe->instance->context, double, count), claimed = 0, scale = 0;
    for (int64_t i = 0; i < count; i++) {
        direction[i] = 2 * instance_uniform(probe->instance) - 1;
        claimed += direction[i] * probe->gradient[i];
        scale += isfinite(probe->gradient[i]) ? fabs(direction[i] * probe->gradient[i]) : 0;
    }
    double fine = slope(probe, direction, FINE_STEP);
    scale += fabs(fine) + 1e-2 * probe->scale + 1e-6;
    if (!isfinite(fine))
        return OUTCOME_UNFIT;
    if (fabs(claimed - fine) <= 2e-6 * scale)
        return OUTCOME_AGREES;
    double coarse = slope(probe, direction, COARSE_STEP);
    if (fabs(coarse - fine) <= 1e-3 * scale && !(fabs(claimed - fine) <= 20 * fabs(coarse - fine)))
        return OUTCOME_DIFFERS;
    return fabs(claimed - coarse) <= 1e-3 * scale ? OUTCOME_AGREES : OUTCOME_UNFIT;
}

static const char *describe_worst_element(struct probe *probe) {
    struct context *context = probe->instance->context;
    const struct tensor *input = &probe->inputs[probe->moved];
    double *direction = NEW(context, double, tensor_elements(input)), worst = -1, measured = 0;
    int64_t element = 0;
    for (int64_t i = 0; i < tensor_elements(input); i++) {
        direction[i] = 1;
        double found = slope(probe, direction, FINE_STEP), error = fabs(found - probe->gradient[i]);
        direction[i] = 0;
        if (!(error <= worst) && !isnan(worst)) {
            worst = error;
            measured = found;
            element = i;
        }
    }
    const char *name = probe->primal->inputs.items[probe->moved].name;
    const char *at = element_text(context, input, element);
    return formatted(context, "at %s%s = %.6g, d%s%s is %.6g, but finite differences give %.6g",
                     name, at, tensor_real(input, element), name, at, probe->gradient[element],
                     measured);
}

static bool is_in_f64(const struct graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++) {
        enum dtype dtype = graph->inputs.items[i].node->dtype;
        if (dtype_is(dtype, FAMILY_FLOAT) && dtype != DTYPE_F64)
            return false;
    }
    node_list order = graph_order(graph->context, graph);
    for (int i = 0; i < order.count; i++)
        if (dtype_is(order.items[i]->dtype, FAMILY_FLOAT) && order.items[i]->dtype != DTYPE_F64)
            return false;
    return true;
}

static struct finding compare_slopes(struct probe *probe, const struct graph *joint) {
    struct instance *instance = probe->instance;
    struct finding finding = {.reason = "it was nowhere finite and smooth", .matched = true};
    // Wide values can make a function of an infinite constant flat, where its slope is inf * 0.
    enum regime last = instance->guessed_infinity ? REGIME_POSITIVE : REGIME_WIDE;
    for (enum regime regime = 0; regime <= last; regime++) {
        probe->inputs = instance_values(instance, joint, regime);
        const struct tensor *outputs = instance_run(instance, joint, probe->inputs);
        for (int i = 0, next = 1; outputs && i < probe->primal->inputs.count; i++) {
            if (probe->inputs[i].dtype != DTYPE_F64)
                continue;
            probe->moved = i;
            probe->gradient = outputs[next++].data;
            enum outcome outcome = compare_along_a_direction(probe);
            if (outcome == OUTCOME_DIFFERS)
                return (struct finding){outcome, describe_worst_element(probe),
                                        instance_text(instance, NULL), true};
            if (outcome == OUTCOME_AGREES && tensor_elements(outputs) > 0)
                finding.outcome = outcome;
        }
    }
    return finding;
}

static bool has_float_input(const struct graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (dtype_is(graph->inputs.items[i].node->dtype, FAMILY_FLOAT))
            return true;
    return false;
}

// In types other than f64, and for a surrogate, it is only checked that the gradient can be built.
struct finding try_gradient(struct instance *instance, const struct gradient *gradient) {
    struct context *context = instance->context;
    const struct node *result = instance_of_gradient(instance, gradient);
    if (!result || instance->guessed_infinity || !dtype_is(result->dtype, FAMILY_FLOAT) ||
        !has_float_input(instance->graph))
        return (struct finding){0};
    if (gradient_find(instance->graph, result) != gradient)
        return (struct finding){.reason = "a newer gradient hides it", .matched = true};
    struct probe probe = {instance, graph_clone(context, instance->graph, NULL)};
    struct graph *joint = graph_clone(context, instance->graph, NULL);
    struct port_selection all = {0};
    struct primal_ports ports;
    if (!probe.primal || !joint || !expand_calls(probe.primal))
        return (struct finding){0};
    if (!differentiate(joint, all, all, &ports) || !expand_calls(joint)) {
        if (context->failure == FAILURE_MEMORY)
            return (struct finding){0};
        const char *reason = formatted(context, "%s", context->message);
        context_recover(context);
        return (struct finding){OUTCOME_DIFFERS, reason, instance_text(instance, NULL), true};
    }
    if (gradient->is_surrogate)
        return (struct finding){OUTCOME_AGREES, .matched = true};
    return is_in_f64(instance->graph) ? compare_slopes(&probe, joint) : (struct finding){0};
}
