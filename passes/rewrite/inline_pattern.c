// Matching an inline definition, which leaves no call to take apart. Its arguments are sought among
// the values just beneath. Nodes are interned, so the right ones give the very same node again.
#include "passes/rewrite/match.h"

#include <string.h>

enum {
    MAX_CANDIDATES = 16
};

struct inline_call {
    const struct expression *pattern;
    struct node *node;
    node_list beneath;    // nearest first
    int rank;             // the highest of the node and of those
    struct value *chosen; // for each parameter; `none` where the pattern says what it is
    int next_parameter;
    const struct goal *next;
};

static bool is_first_parameter(const struct callee *callee, const struct expression *argument) {
    return callee->parameter_count > 0 && argument->kind == EXPRESSION_NAME &&
           strcmp(argument->name, callee->parameters[0].name) == 0;
}

bool inline_could_give(const struct callee *callee, const struct node *node) {
    syntax_block body = callee->definition->body;
    for (int i = 0; i < body.count; i++)
        if (body.items[i].kind == SYNTAX_IF || body.items[i].kind == SYNTAX_FOR)
            return true;
    const struct expression *result = body.items[body.count - 1].value;
    if (result->kind != EXPRESSION_CALL || result->callee->kind != CALLEE_PRIMITIVE)
        return true;
    // A view or cast that changes nothing gives its operand, which is no match if it is an
    // argument.
    enum op op = result->callee->op;
    bool always_builds = op_is_arithmetic(op);
    return node->op == op || !(always_builds || is_first_parameter(callee, result->items.items[0]));
}

// The pattern with a name for each chosen argument, which is bound to it.
static struct expression with_choices(struct matcher *matcher, const struct inline_call *call) {
    struct context *context = matcher->graph->context;
    struct expression copy = *call->pattern;
    copy.items.items = NEW(context, struct expression *, copy.items.count);
    for (int i = 0; i < copy.items.count; i++) {
        copy.items.items[i] = call->pattern->items.items[i];
        if (call->chosen[i].kind == VALUE_NONE)
            continue;
        struct expression name = {.kind = EXPRESSION_NAME,
                                  .position = copy.items.items[i]->position,
                                  .name = formatted(context, "#%d", i)};
        scope_bind(&matcher->scope, name.name, call->chosen[i]);
        copy.items.items[i] = duplicate(context, &name, sizeof name);
    }
    return copy;
}

static bool gives_the_node(struct matcher *matcher, const struct inline_call *call) {
    struct context *context = matcher->graph->context;
    struct checkpoint before = graph_checkpoint(matcher->graph);
    struct expression whole = with_choices(matcher, call);
    struct value result = scope_evaluate(&matcher->scope, &whole);
    bool same = result.kind == VALUE_TENSOR && result.node == call->node;
    // Said first, as the error of a wrong guess would tell the reader nothing.
    if (!same)
        (void)MISS(matcher, "the pattern at %s wants the %s of values that fit, but %s is not that",
                   position_text(context, whole.position), whole.callee->name,
                   describe(matcher, value_tensor(call->node)));
    return survived(matcher, before) && same;
}

static bool is_open(const struct matcher *matcher, const struct expression *argument) {
    return argument && !argument->computed &&
           (argument->kind != EXPRESSION_NAME || !scope_find(&matcher->scope, argument->name));
}

static bool takes_axis(const struct parameter *parameter) {
    return strcmp(parameter->name, "axis") == 0 || strcmp(parameter->name, "axes") == 0 ||
           (parameter->fallback && parameter->fallback->kind == EXPRESSION_INTEGER);
}

static bool choose_argument(struct matcher *matcher, const struct goal *goal) {
    struct inline_call call = *(const struct inline_call *)goal->data;
    if (call.next_parameter == call.pattern->items.count)
        return gives_the_node(matcher, &call) && solve(matcher, call.next);
    int i = call.next_parameter++;
    struct expression *const *argument = &call.pattern->items.items[i];
    struct goal then = {.resume = choose_argument, .data = &call};
    call.chosen[i] = (struct value){0};
    if (!is_open(matcher, *argument))
        return solve(matcher, &then);
    bool is_axis = takes_axis(&call.pattern->callee->parameters[i]);
    for (int j = 0; j < (is_axis ? call.rank : call.beneath.count); j++) {
        call.chosen[i] = is_axis ? value_integer(matcher->graph->context, j)
                                 : value_tensor(call.beneath.items[j]);
        if (solve(matcher, &(struct goal){argument, &call.chosen[i], 1, NULL, &then}))
            return true;
    }
    return MISS(matcher, "nothing beneath %s fits the argument at %s",
                describe(matcher, value_tensor(call.node)),
                position_text(matcher->graph->context, (*argument)->position));
}

bool match_inline(struct matcher *matcher, const struct expression *pattern, struct node *node,
                  const struct goal *next) {
    struct node *nearest[1 + MAX_CANDIDATES] = {node};
    int count = 1, rank = 0;
    for (int i = 0; i < count; i++) {
        rank = nearest[i]->rank > rank ? nearest[i]->rank : rank;
        for (int j = 0; j < nearest[i]->operand_count && count < COUNT_OF(nearest); j++)
            if (index_in((node_list){nearest, count}, nearest[i]->operands[j]) < 0)
                nearest[count++] = nearest[i]->operands[j];
    }
    struct value *chosen = NEW(matcher->graph->context, struct value, pattern->items.count);
    struct inline_call call = {pattern, node, {nearest + 1, count - 1}, rank, chosen, 0, next};
    return solve(matcher, &(struct goal){.resume = choose_argument, .data = &call});
}
