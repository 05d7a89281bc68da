// Matching a pattern against a value.
#include "passes/rewrite/match.h"

#include <math.h>
#include <string.h>

// Of one attempt. It bounds trying both orders of every commutative op in a large pattern.
enum {
    MAX_STEPS = 1 << 20
};

static const struct value *arguments_of(struct matcher *matcher, const struct node *node) {
    struct context *context = matcher->graph->context;
    while (matcher->arguments.count <= node->id)
        PUSH(context, matcher->arguments, NULL);
    const struct value **known = &matcher->arguments.items[node->id];
    return *known ? *known : (*known = node_arguments(context, node));
}

bool heads_agree(struct matcher *matcher, const struct expression *pattern, struct node *node) {
    if (pattern->kind == EXPRESSION_REGION)
        return is_elementwise(matcher, node);
    if (is_inline_call(pattern))
        return inline_could_give(pattern->callee, node);
    if (pattern->callee->kind == CALLEE_PRIMITIVE)
        return node->op == pattern->callee->op;
    return node->op == OP_CALL && node_callee(matcher->graph, node) == pattern->callee;
}

// Whether `user` would have this broadcast of an operand anyway, by NumPy's rules.
static bool is_implied_broadcast(const struct node *user, const struct node *operand) {
    if (!user || operand->op != OP_BROADCAST)
        return false;
    int rank = operand->operands[0]->rank;
    if (rank > 0 && node_axis(operand, 1, 0) != operand->rank - rank)
        return false;
    for (int i = 0; i < user->operand_count; i++)
        if (user->operands[i]->op != OP_BROADCAST)
            return true;
    return false;
}

static bool reals_agree(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && signbit(a) == signbit(b);
}

// A number stands for a tensor that repeats it, once it is rounded to that tensor's type.
static bool is_repeated_in(struct context *context, struct value number, struct node *node) {
    struct value element = splat_value(context, node);
    union scalar wanted;
    if (element.kind != VALUE_REAL || !value_as_real(number, &wanted.real))
        return element.kind != VALUE_NONE && value_equals(element, number);
    return reals_agree(scalar_cast(DTYPE_F64, node->dtype, wanted).real, element.real);
}

static bool is_what(struct matcher *matcher, struct value wanted, struct value value,
                    const struct node *user) {
    if (value.kind == VALUE_TENSOR && wanted.kind == VALUE_TENSOR)
        return value.node == wanted.node ||
               (is_implied_broadcast(user, value.node) && value.node->operands[0] == wanted.node);
    if (value.kind == VALUE_TENSOR)
        return is_repeated_in(matcher->graph->context, wanted, value.node);
    if (value.kind == VALUE_REAL && wanted.kind == VALUE_REAL)
        return reals_agree(value.real, wanted.real);
    return value_equals(wanted, value);
}

static bool match_computed(struct matcher *matcher, const struct expression *pattern,
                           struct value value, const struct node *user, const struct goal *next) {
    struct value wanted;
    if (!try_evaluate(matcher, pattern, &wanted))
        return false;
    if (!is_what(matcher, wanted, value, user))
        return MISS(matcher, "the pattern at %s wants %s, but finds %s",
                    position_text(matcher->graph->context, pattern->position),
                    describe(matcher, wanted), describe(matcher, value));
    return solve(matcher, next);
}

static bool match_name(struct matcher *matcher, const struct expression *name, struct value value,
                       const struct node *user, const struct goal *next) {
    const struct value *bound = scope_find(&matcher->scope, name->name);
    if (!bound)
        scope_bind(&matcher->scope, name->name, value);
    else if (!is_what(matcher, *bound, value, user))
        return MISS(matcher, "`%s` would have to be both %s and %s", name->name,
                    describe(matcher, *bound), describe(matcher, value));
    return solve(matcher, next);
}

// A call whose options are being checked, once the rest of its pattern has matched.
struct pending_call {
    const struct expression *pattern;
    struct node *node;
    const struct value *arguments; // in the order that is being tried
};

// An argument that a pattern fixes, and that is no tensor.
static bool is_option(const struct pending_call *call, int i) {
    const struct expression *pattern = call->pattern->items.items[i];
    if (!pattern || call->arguments[i].kind == VALUE_TENSOR)
        return !pattern;
    for (int j = 0; pattern->kind == EXPRESSION_LIST && j < pattern->items.count; j++)
        if (!pattern->items.items[j]->computed)
            return false;
    return pattern->computed || pattern->kind == EXPRESSION_LIST;
}

// Options can differ and mean the same, as axis -1 and the last axis do, or two spellings of an
// einsum. They do if building with either gives the same node.
static bool mean_the_same(struct matcher *matcher, const struct pending_call *call,
                          const struct value *wanted) {
    struct graph *graph = matcher->graph;
    const struct callee *callee = call->pattern->callee;
    struct checkpoint before = graph_checkpoint(graph);
    struct node *ours = call_expanded(graph, callee, wanted);
    struct node *theirs = call_expanded(graph, callee, call->arguments);
    return survived(matcher, before) && ours == theirs;
}

static bool check_options(struct matcher *matcher, const struct goal *goal) {
    const struct pending_call *call = goal->data;
    const struct callee *callee = call->pattern->callee;
    struct value *wanted = NULL;
    int odd = 0;
    for (int i = 0; i < callee->parameter_count; i++) {
        const struct expression *option = call->pattern->items.items[i];
        struct value value;
        if (!is_option(call, i))
            continue;
        if (!try_evaluate(matcher, option ? option : callee->parameters[i].fallback, &value))
            return false;
        if (is_what(matcher, value, call->arguments[i], NULL))
            continue;
        if (!wanted)
            wanted = duplicate(matcher->graph->context, call->arguments,
                               (size_t)callee->parameter_count * sizeof *wanted);
        wanted[odd = i] = value;
    }
    if (wanted && !mean_the_same(matcher, call, wanted))
        return MISS(matcher, "%s has %s=%s, where the pattern wants %s",
                    describe(matcher, value_tensor(call->node)), callee->parameters[odd].name,
                    describe(matcher, call->arguments[odd]), describe(matcher, wanted[odd]));
    return solve(matcher, goal->next);
}

static bool match_arguments(struct matcher *matcher, const struct pending_call *call,
                            const struct goal *next) {
    int count = call->pattern->items.count;
    if (node_class(call->node) == CLASS_ELEMENTWISE)
        return solve(matcher, &(struct goal){call->pattern->items.items, call->arguments, count,
                                             call->node, next});
    struct expression *patterns[count + 1];
    for (int i = 0; i < count; i++)
        patterns[i] = is_option(call, i) ? NULL : call->pattern->items.items[i];
    struct goal options = {.next = next, .resume = check_options, .data = call};
    return solve(matcher, &(struct goal){patterns, call->arguments, count, NULL, &options});
}

// "ab,bc->ac" as "bc,ab->ac".
static const char *swapped_spec(struct context *context, const char *spec) {
    const char *comma = strchr(spec, ','), *arrow = strchr(spec, '-');
    return formatted(context, "%.*s,%.*s%s", (int)(arrow - comma - 1), comma + 1,
                     (int)(comma - spec), spec, arrow);
}

static bool match_call(struct matcher *matcher, const struct expression *pattern, struct node *node,
                       const struct goal *next) {
    const struct value *arguments = arguments_of(matcher, node);
    if (match_arguments(matcher, &(struct pending_call){pattern, node, arguments}, next))
        return true;
    struct value swapped[3];
    if (node->op == OP_CONTRACT) {
        swapped[0] = value_text(swapped_spec(matcher->graph->context, arguments[0].text));
        swapped[1] = arguments[2];
        swapped[2] = arguments[1];
    } else if (op_has(node->op, TRAIT_COMMUTATIVE) && node->operands[0] != node->operands[1]) {
        swapped[0] = arguments[1];
        swapped[1] = arguments[0];
        swapped[2] = arguments[node->operand_count - 1];
    } else {
        return false;
    }
    return match_arguments(matcher, &(struct pending_call){pattern, node, swapped}, next);
}

static bool match_structure(struct matcher *matcher, const struct expression *pattern,
                            struct node *node, const struct node *user, const struct goal *next) {
    if (!heads_agree(matcher, pattern, node) && is_implied_broadcast(user, node))
        node = node->operands[0];
    if (!heads_agree(matcher, pattern, node))
        return MISS(
            matcher, "the pattern at %s wants %s, but finds %s",
            position_text(matcher->graph->context, pattern->position),
            pattern->kind == EXPRESSION_REGION
                ? "an elementwise op"
                : callee_title(matcher->graph->context, matcher->graph->library, pattern->callee),
            describe(matcher, value_tensor(node)));
    if (is_inline_call(pattern))
        return match_inline(matcher, pattern, node, next) ||
               (is_implied_broadcast(user, node) &&
                match_inline(matcher, pattern, node->operands[0], next));
    return pattern->kind == EXPRESSION_REGION ? match_region(matcher, pattern, node, next)
                                              : match_call(matcher, pattern, node, next);
}

static bool match_pattern(struct matcher *matcher, const struct expression *pattern,
                          struct value value, const struct node *user, const struct goal *next) {
    if (pattern->computed)
        return match_computed(matcher, pattern, value, user, next);
    if (pattern->kind == EXPRESSION_NAME)
        return match_name(matcher, pattern, value, user, next);
    if (pattern->kind != EXPRESSION_LIST)
        return value.kind == VALUE_TENSOR
                   ? match_structure(matcher, pattern, value.node, user, next)
                   : match_computed(matcher, pattern, value, user, next);
    if (value.kind != VALUE_LIST || value.count != pattern->items.count)
        return MISS(matcher, "the pattern at %s wants a list of %d, but finds %s",
                    position_text(matcher->graph->context, pattern->position), pattern->items.count,
                    describe(matcher, value));
    return solve(matcher,
                 &(struct goal){pattern->items.items, value.items, value.count, NULL, next});
}

bool solve(struct matcher *matcher, const struct goal *goal) {
    if (++matcher->steps > MAX_STEPS)
        abandon(matcher->graph->context, FAILURE_LIMIT,
                "%s: rule `%s` takes over %d steps to match at one value",
                position_text(matcher->graph->context, matcher->rule->position),
                matcher->rule->name, MAX_STEPS);
    struct goal rest = *goal;
    while (rest.count == 0 ? !rest.resume : !rest.patterns[0]) {
        if (rest.count == 0)
            rest = *rest.next;
        else
            rest.patterns++, rest.values++, rest.count--;
    }
    int bindings = matcher->scope.bindings.count;
    matcher->progress++;
    bool solved;
    if (rest.count == 0) {
        solved = rest.resume(matcher, &rest);
    } else {
        rest.count--;
        const struct expression *pattern = *rest.patterns++;
        struct value value = *rest.values++;
        solved = match_pattern(matcher, pattern, value, rest.user, &rest);
    }
    matcher->progress--;
    if (!solved)
        matcher->scope.bindings.count = bindings;
    return solved;
}
