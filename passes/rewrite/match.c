// Going through a rule's lines: its roots and guards, and then its replacement.
#include "passes/rewrite/match.h"

#include "ir/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool note_miss(struct matcher *matcher, const char *format, ...) {
    int distance = matcher->line * TEXT_MAX_PATTERN * 4 + matcher->progress;
    if (matcher->reason && distance <= matcher->furthest)
        return false;
    char reason[sizeof matcher->graph->context->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    matcher->reason = formatted(matcher->graph->context, "%s", reason);
    matcher->furthest = distance;
    return false;
}

const char *describe(struct matcher *matcher, struct value value) {
    struct graph *graph = matcher->graph;
    if (value.kind != VALUE_TENSOR)
        return value_spelling(graph->context, graph, value);
    struct node *node = value.node;
    struct value element = splat_value(graph->context, node);
    if (element.kind != VALUE_NONE)
        return formatted(graph->context, "the constant %s",
                         element.kind == VALUE_REAL
                             ? real_spelling(graph->context, element.real, node->dtype)
                             : value_spelling(graph->context, graph, element));
    const char *name = is_live(matcher->survey, node) ? matcher->names[node->id] : NULL;
    return formatted(graph->context, "%s (%s)", name ? name : "a value",
                     callee_title(graph->context, graph->library, node_callee(graph, node)));
}

// Whether what has been required since `before` follows from what was required until then.
static bool requires_no_more(const struct graph *graph, struct checkpoint before) {
    const struct dim *const *required = graph->requirements.items;
    for (int i = before.requirements; i < graph->requirements.count; i++)
        if (!dim_proves_at_most(graph->context, required, before.requirements,
                                dim_constant(graph->context, 0), required[i]))
            return false;
    return true;
}

bool survived(struct matcher *matcher, struct checkpoint before) {
    struct graph *graph = matcher->graph;
    struct context *context = graph->context;
    bool narrowed = !requires_no_more(graph, before);
    graph_roll_back(graph, before);
    if (!failed(context))
        return !narrowed || MISS(matcher, "it would not hold for every value of the symbols");
    if (context->failure != FAILURE_INVALID)
        abandon(context, context->failure, "the first error stands");
    (void)MISS(matcher, "%s", context->message);
    context_recover(context);
    return false;
}

bool try_evaluate(struct matcher *matcher, const struct expression *expression,
                  struct value *value) {
    // Literals are most of what a pattern evaluates, and need no machine.
    if (expression->kind == EXPRESSION_INTEGER || expression->kind == EXPRESSION_REAL) {
        *value = expression->kind == EXPRESSION_REAL
                     ? value_real(expression->real)
                     : value_integer(matcher->graph->context, expression->integer);
        return true;
    }
    struct checkpoint before = graph_checkpoint(matcher->graph);
    *value = scope_evaluate(&matcher->scope, expression);
    return survived(matcher, before);
}

static bool try_run(struct matcher *matcher, const struct syntax_statement *statements, int count) {
    struct checkpoint before = graph_checkpoint(matcher->graph);
    scope_run(&matcher->scope, statements, count);
    return survived(matcher, before);
}

// ---- The replacement ----------------------------------------------------------------------------

// `value` with the type of `old`, or NULL.
static struct node *fit(struct matcher *matcher, struct value value, const struct node *old) {
    struct graph *graph = matcher->graph;
    struct checkpoint before = graph_checkpoint(graph);
    if (value.kind != VALUE_TENSOR)
        value = value_tensor(CALL(graph, "cast", {NULL, value}, {NULL, value_dtype(old->dtype)}));
    struct node *node = build_broadcast(graph, value.node, old->shape, old->rank, NULL);
    if (node && node->dtype != old->dtype)
        fail(graph->context, FAILURE_INVALID, "the replacement is %s; expected %s",
             type_text(graph->context, graph, node), type_text(graph->context, graph, old));
    return survived(matcher, before) ? node : NULL;
}

// Turns the names that the replacement has bound, which follow the first `given`, into edits.
static bool collect_edits(struct matcher *matcher, int given) {
    const struct scope *scope = &matcher->scope;
    struct scope before = {.bindings = {scope->bindings.items, given}};
    struct scope after = {
        .bindings = {scope->bindings.items + given, scope->bindings.count - given}};
    matcher->edits.count = 0;
    for (int i = 0; i < matcher->rule->left.count; i++) {
        const struct syntax_statement *line = &matcher->rule->left.items[i];
        const struct value *value =
            line->kind == SYNTAX_MATCH ? scope_find(&after, line->names.items[0]) : NULL;
        const struct value *old = value ? scope_find(&before, line->names.items[0]) : NULL;
        if (!old || old->kind != VALUE_TENSOR)
            continue;
        struct node *replacement = fit(matcher, *value, old->node);
        if (!replacement)
            return false;
        if (replacement != old->node)
            PUSH(matcher->graph->context, matcher->edits, (struct edit){old->node, replacement});
    }
    return matcher->edits.count > 0 || MISS(matcher, "the replacement is what is there already");
}

static bool plan_edits(struct matcher *matcher) {
    for (int i = 0; i < matcher->edits.count; i++) {
        struct edit *edit = &matcher->edits.items[i];
        if (!is_live(matcher->survey, edit->value) ||
            (matcher->claimed && matcher->claimed[edit->value->id]))
            return MISS(matcher, "it would replace a value that the graph does not have");
        *edit = plan_edit(matcher->survey, edit->value, edit->replacement, matcher->matched);
    }
    return !edits_make_cycle(matcher->survey, matcher->edits.items, matcher->edits.count) ||
           MISS(matcher, "the replacement uses a value that depends on what it replaces, which "
                         "would make a cycle");
}

static bool replace(struct matcher *matcher) {
    int given = matcher->scope.bindings.count;
    return try_run(matcher, matcher->rule->right.items, matcher->rule->right.count) &&
           collect_edits(matcher, given) && (!matcher->survey || plan_edits(matcher));
}

// ---- Further roots ------------------------------------------------------------------------------

// A bound value that a pattern uses, and the parts of the pattern above it, innermost first.
struct anchor {
    struct node *node;
    const struct expression *path[TEXT_MAX_NESTING + 1];
    int length;
};

struct anchor_search {
    struct anchor best;
    const struct expression *above[TEXT_MAX_NESTING + 1];
};

// Looks for the anchor with the fewest users.
static void find_anchor(struct matcher *matcher, const struct expression *pattern, int depth,
                        struct anchor_search *search) {
    if (!pattern || pattern->computed)
        return;
    if (pattern->kind != EXPRESSION_NAME) {
        if (pattern->kind != EXPRESSION_LIST)
            search->above[depth++] = pattern;
        for (int i = 0; i < pattern->items.count; i++)
            find_anchor(matcher, pattern->items.items[i], depth, search);
        return;
    }
    const struct value *bound = scope_find(&matcher->scope, pattern->name);
    struct anchor *best = &search->best;
    const struct survey *survey = matcher->survey;
    if (!bound || bound->kind != VALUE_TENSOR || !is_live(survey, bound->node) ||
        (best->node && survey->uses[best->node->id] <= survey->uses[bound->node->id]))
        return;
    best->node = bound->node;
    best->length = depth;
    for (int i = 0; i < depth; i++)
        best->path[i] = search->above[depth - 1 - i];
}

// The users of `values` that could match `pattern`, perhaps through a broadcast, a region or
// the body of an inline definition.
static node_list climb(struct matcher *matcher, node_list values,
                       const struct expression *pattern) {
    struct context *context = matcher->graph->context;
    struct survey *survey = matcher->survey;
    node_list found = {0};
    survey->stamp++;
    for (int i = 0, given = values.count; i < values.count; i++) {
        node_list users = survey->users[values.items[i]->id];
        for (int j = 0; j < users.count; j++) {
            struct node *user = users.items[j];
            if (survey->stamps[user->id] == survey->stamp)
                continue;
            survey->stamps[user->id] = survey->stamp;
            bool fits = heads_agree(matcher, pattern, user);
            if (fits)
                PUSH(context, found, user);
            bool inside = is_inline_call(pattern) || (fits && pattern->kind == EXPRESSION_REGION);
            if (inside ? values.count - given < MAX_REGION_NODES
                       : !fits && user->op == OP_BROADCAST && i < given)
                PUSH(context, values, user);
        }
    }
    return found;
}

static node_list candidates_for(struct matcher *matcher, const struct expression *pattern) {
    struct anchor_search search;
    search.best.node = NULL;
    find_anchor(matcher, pattern, 0, &search);
    node_list values = {0};
    if (search.best.node)
        PUSH(matcher->graph->context, values, search.best.node);
    for (int i = 0; values.count > 0 && i < search.best.length; i++)
        values = climb(matcher, values, search.best.path[i]);
    return values;
}

// ---- Lines --------------------------------------------------------------------------------------

static bool next_line(struct matcher *matcher, const struct goal *goal);

static const struct goal later_lines = {.resume = next_line};

// A region at the root of a pattern is the whole of one, and not the start of a larger one.
static bool ends_region(struct matcher *matcher, const struct node *node) {
    node_list users = matcher->survey->users[node->id];
    for (int i = 0; i < users.count; i++)
        if (!is_elementwise(matcher, users.items[i]))
            return true;
    return matcher->survey->uses[node->id] > users.count;
}

static bool match_line_at(struct matcher *matcher, const struct syntax_statement *line,
                          struct node *node) {
    if (line->root && line->value->kind == EXPRESSION_REGION && !ends_region(matcher, node))
        return MISS(matcher, "the elementwise region goes on past this value");
    int bindings = matcher->scope.bindings.count;
    struct value value = value_tensor(node);
    if (line->root)
        scope_bind(&matcher->scope, line->names.items[0], value);
    PUSH(matcher->graph->context, matcher->matched, node);
    if (solve(matcher, &(struct goal){&line->value, &value, 1, NULL, &later_lines}))
        return true;
    matcher->matched.count--;
    matcher->scope.bindings.count = bindings;
    return false;
}

static bool skip_line(struct matcher *matcher, const struct syntax_statement *line) {
    for (int i = 0; i < line->names.count; i++)
        scope_bind(&matcher->scope, line->names.items[i], (struct value){0});
    return solve(matcher, &later_lines);
}

static bool is_taken(const struct matcher *matcher, const struct node *node) {
    return index_in(matcher->matched, node) >= 0 ||
           (matcher->claimed && matcher->claimed[node->id]);
}

static bool match_line(struct matcher *matcher, const struct syntax_statement *line) {
    if (!line->root) {
        const struct value *bound = scope_find(&matcher->scope, line->names.items[0]);
        if (bound->kind == VALUE_TENSOR)
            return match_line_at(matcher, line, bound->node);
        struct value value = *bound;
        return value.kind == VALUE_NONE
                   ? skip_line(matcher, line)
                   : solve(matcher, &(struct goal){&line->value, &value, 1, NULL, &later_lines});
    }
    node_list candidates = candidates_for(matcher, line->value);
    for (int i = 0; i < candidates.count; i++)
        if (!is_taken(matcher, candidates.items[i]) &&
            match_line_at(matcher, line, candidates.items[i]))
            return true;
    if (line->optional)
        return skip_line(matcher, line);
    return MISS(matcher, "no other value matches the root at %s",
                position_text(matcher->graph->context, line->position));
}

// Says more of a comparison that fails only because a size is symbolic.
static const char *doubt_about(struct matcher *matcher, const struct expression *guard) {
    if (guard->kind != EXPRESSION_CALL || guard->callee->kind != CALLEE_PRIMITIVE ||
        (guard->callee->op != OP_LT && guard->callee->op != OP_LE))
        return "";
    struct graph *graph = matcher->graph;
    struct value sides[2];
    for (int i = 0; i < 2; i++)
        if (!try_evaluate(matcher, guard->items.items[i], &sides[i]) || sides[i].kind != VALUE_DIM)
            return "";
    if (dim_is_constant(sides[0].dim) && dim_is_constant(sides[1].dim))
        return "";
    return formatted(graph->context,
                     ": %s %s %s is not known to hold for every size, unless the graph has a "
                     "`require` that implies it",
                     describe(matcher, sides[0]),
                     guard->callee->op == OP_LT ? "<" : "<=", describe(matcher, sides[1]));
}

static bool guard_holds(struct matcher *matcher, const struct syntax_statement *guard) {
    struct context *context = matcher->graph->context;
    // Each side of an `and` is a guard of its own, so that an explanation can point at it.
    if (guard->value->kind == EXPRESSION_AND)
        return guard_holds(matcher,
                           &(struct syntax_statement){.value = guard->value->items.items[0]}) &&
               guard_holds(matcher,
                           &(struct syntax_statement){.value = guard->value->items.items[1]});
    struct value value;
    if (!try_evaluate(matcher, guard->value, &value))
        return false;
    if (value.kind != VALUE_BOOL)
        abandon(context, FAILURE_INVALID,
                "%s: a guard must be true or false at compile time, but this one is %s",
                position_text(context, guard->value->position),
                value_spelling(context, matcher->graph, value));
    return value.truth ||
           MISS(matcher, "the guard at %s is false%s",
                position_text(context, guard->value->position), doubt_about(matcher, guard->value));
}

static bool next_line(struct matcher *matcher, const struct goal *goal) {
    (void)goal;
    int index = ++matcher->line;
    const struct syntax_statement *line = &matcher->rule->left.items[index];
    bool fired;
    if (index == matcher->rule->left.count)
        fired = replace(matcher);
    else if (line->kind == SYNTAX_MATCH)
        fired = match_line(matcher, line);
    else if (line->kind == SYNTAX_WHEN)
        fired = guard_holds(matcher, line) && solve(matcher, &later_lines);
    else
        fired = try_run(matcher, line, 1) && solve(matcher, &later_lines);
    matcher->line--;
    return fired;
}

bool match_rule(struct matcher *matcher, const struct rule *rule, struct node *node) {
    matcher->rule = rule;
    matcher->scope.graph = matcher->graph;
    matcher->scope.expand = matcher->expand;
    matcher->scope.usage = matcher->usage;
    matcher->scope.bindings.count = matcher->matched.count = 0;
    matcher->line = matcher->progress = matcher->steps = 0;
    return match_line_at(matcher, &rule->left.items[0], node);
}
