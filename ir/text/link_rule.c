// Finding the variables and roots of a rule's patterns.
#include "ir/text/link.h"
#include "ir/text/parser.h"

#include <string.h>

struct rule_linker {
    struct linker linker;
    struct rule *rule;
    struct syntax_statement *match; // in progress
    bool anchored;                  // that match uses a name from an earlier line
    struct table matched;           // the names that a replacement may bind
    int terms, wildcards;
};

static void add_variable(struct rule_linker *state, const char *name, struct variable variable) {
    struct context *context = state->linker.context;
    variable.name = name;
    declare(&state->linker, name);
    PUSH(context, state->rule->variables, variable);
    PUSH(context, state->match->names, name);
}

// No plain identifier has a `#`, so this is none of the rule's own names.
static const char *wildcard(struct rule_linker *state) {
    return formatted(state->linker.context, "_#%d", ++state->wildcards);
}

static void link_name(struct rule_linker *state, struct expression *name, struct variable where) {
    if (strcmp(name->name, "_") == 0)
        name->name = wildcard(state);
    if (!is_declared(&state->linker, name->name)) {
        add_variable(state, name->name, where);
        return;
    }
    for (int i = 1; i < state->match->names.count; i++)
        if (strcmp(state->match->names.items[i], name->name) == 0)
            return;
    state->anchored = true;
}

static bool calls_inline(const struct linker *linker, const struct expression *pattern) {
    const struct callee *callee =
        pattern->kind == EXPRESSION_CALL ? callee_of(linker, pattern) : NULL;
    return callee && callee->kind == CALLEE_DEFINITION && callee->definition->inline_only;
}

static bool has_new_name(const struct linker *linker, const struct expression *pattern) {
    if (pattern->kind == EXPRESSION_NAME || pattern->kind == EXPRESSION_REGION)
        return strcmp(pattern->name, "_") == 0 || !is_declared(linker, pattern->name);
    for (int i = 0; pattern->kind != EXPRESSION_COMPREHENSION && i < pattern->items.count; i++)
        if (pattern->items.items[i] && has_new_name(linker, pattern->items.items[i]))
            return true;
    return false;
}

// Whether a part of a pattern is taken apart. Arithmetic on numbers and on the results of
// compile-time functions is not, and nor is an inline definition whose arguments are all known.
static bool is_structural(const struct linker *linker, const struct expression *pattern) {
    if (pattern->kind != EXPRESSION_CALL)
        return pattern->kind == EXPRESSION_NAME || pattern->kind == EXPRESSION_LIST ||
               pattern->kind == EXPRESSION_REGION;
    if (calls_inline(linker, pattern))
        return has_new_name(linker, pattern);
    const struct callee *callee = callee_of(linker, pattern);
    if (!callee || !callee_gives_node(callee))
        return false;
    if (callee->kind == CALLEE_DEFINITION || op_table[callee->op].op_class != CLASS_ELEMENTWISE)
        return true;
    for (int i = 0; i < pattern->items.count; i++)
        if (is_structural(linker, pattern->items.items[i]))
            return true;
    return false;
}

static void link_computed(struct linker *linker, struct expression *pattern) {
    pattern->computed = true;
    link_expression(linker, pattern);
}

static void link_pattern(struct rule_linker *state, struct expression *pattern,
                         struct variable where);

static void link_call_pattern(struct rule_linker *state, struct expression *call) {
    struct context *context = state->linker.context;
    link_callee(&state->linker, call);
    const struct callee *callee = call->callee;
    bool is_inline = !callee_gives_node(callee);
    if (callee->kind == CALLEE_DEFINITION && !is_inline && state->rule->phases >> PHASE_EXPAND)
        reject_at(context, FAILURE_INVALID, call->position,
                  "`%s` is a definition, and none is left after the expand phase; expected a "
                  "primitive",
                  callee->name);
    for (int i = 0; i < callee->parameter_count; i++) {
        struct expression **argument = &call->items.items[i];
        if (!*argument && callee->parameters[i].kind == PARAMETER_ATTRIBUTE) {
            *argument = new_expression(context, EXPRESSION_NAME, call->position);
            (*argument)->name = "_";
        }
        if (*argument && is_inline && (*argument)->kind != EXPRESSION_NAME &&
            !has_new_name(&state->linker, *argument))
            link_computed(&state->linker, *argument);
        else if (*argument)
            link_pattern(state, *argument, (struct variable){.callee = callee, .parameter = i});
        else if (!callee->parameters[i].fallback)
            reject_missing(&state->linker, call, i);
    }
}

static void link_pattern(struct rule_linker *state, struct expression *pattern,
                         struct variable where) {
    struct context *context = state->linker.context;
    if (++state->terms > TEXT_MAX_PATTERN)
        reject_at(context, FAILURE_LIMIT, pattern->position,
                  "a rule's patterns have at most %d terms", TEXT_MAX_PATTERN);
    pattern->library = state->linker.library;
    bool attribute =
        where.callee && where.callee->parameters[where.parameter].kind == PARAMETER_ATTRIBUTE;
    bool is_inline_root = state->match->root && pattern == state->match->value &&
                          calls_inline(&state->linker, pattern);
    if (!(is_inline_root || is_structural(&state->linker, pattern)) ||
        (attribute && pattern->kind == EXPRESSION_CALL)) {
        link_computed(&state->linker, pattern);
    } else if (pattern->kind == EXPRESSION_NAME) {
        link_name(state, pattern, where);
    } else if (pattern->kind == EXPRESSION_CALL) {
        link_call_pattern(state, pattern);
    } else if (pattern->kind == EXPRESSION_LIST) {
        where.in_list = true;
        for (int i = 0; i < pattern->items.count; i++)
            link_pattern(state, pattern->items.items[i], where);
    } else {
        if (pattern->items.count == 0 || is_declared(&state->linker, pattern->name))
            reject_at(context, FAILURE_INVALID, pattern->position,
                      "a region needs a new name and at least one input, as in @f(x)");
        add_variable(state, pattern->name, (struct variable){.region = true});
        for (int i = 0; i < pattern->items.count; i++)
            link_pattern(state, pattern->items.items[i], (struct variable){0});
    }
}

static void link_match(struct rule_linker *state, struct syntax_statement *match) {
    struct context *context = state->linker.context;
    struct rule *rule = state->rule;
    const char *name = match->names.items[0];
    bool first = match == rule->left.items;
    match->root = !is_declared(&state->linker, name);
    state->match = match;
    state->anchored = false;
    link_pattern(state, match->value, (struct variable){0});

    enum expression_kind kind = match->value->kind;
    const char *fault = NULL;
    if (match->root &&
        (match->value->computed || (kind != EXPRESSION_CALL && kind != EXPRESSION_REGION)))
        fault = "expected a pattern that starts with a primitive, a definition or a region";
    else if (match->root && is_declared(&state->linker, name))
        fault = "a value cannot be a part of its own pattern";
    else if (match->optional && (first || !match->root))
        fault = "only a root after the first can be optional";
    else if (match->root && !first && !state->anchored)
        fault = "this root shares no value with the lines above it, so it cannot be found";
    if (fault)
        reject_at(context, FAILURE_INVALID, match->position, "%s", fault);

    for (int i = 0; i < rule->variables.count; i++)
        rule->variables.items[i].matched |= strcmp(rule->variables.items[i].name, name) == 0;
    rule->global |= match->root && (!first || kind == EXPRESSION_REGION);
    declare(&state->linker, name);
    *table_slot(context, &state->matched, name, strlen(name)) = match;
}

// Whether the statements bind the name of a match. Replacing any but the first root takes a view of
// the whole graph.
static bool replaces_any(struct rule_linker *state, syntax_block statements) {
    bool any = false;
    for (int i = 0; i < statements.count; i++) {
        const struct syntax_statement *statement = &statements.items[i];
        for (int j = 0; j < statement->names.count; j++) {
            const char *name = statement->names.items[j];
            const struct syntax_statement *match = table_find(&state->matched, name, strlen(name));
            any |= match != NULL;
            state->rule->global |=
                match && strcmp(name, state->rule->left.items[0].names.items[0]) != 0;
        }
        any |= replaces_any(state, statement->then);
        any |= replaces_any(state, statement->otherwise);
    }
    return any;
}

void link_rule(struct context *context, const struct library *library, struct rule *rule) {
    struct rule_linker state = {.linker = {.context = context, .library = library}, .rule = rule};
    if (rule->left.count == 0 || rule->left.items[0].kind != SYNTAX_MATCH)
        reject_at(context, FAILURE_INVALID, rule->position, "rule `%s` must start with a pattern",
                  rule->name);
    if (rule->left.count > TEXT_MAX_PATTERN)
        reject_at(context, FAILURE_LIMIT, rule->position, "a rule has at most %d lines before `=>`",
                  TEXT_MAX_PATTERN);
    const char *last_root = NULL;
    for (int i = 0; i < rule->left.count; i++) {
        struct syntax_statement *statement = &rule->left.items[i];
        if (statement->kind == SYNTAX_MATCH)
            link_match(&state, statement);
        else
            link_statement(&state.linker, statement, false);
        if (statement->root)
            last_root = statement->names.items[0];
    }
    for (int i = 0; i < rule->right.count; i++) {
        struct syntax_statement *statement = &rule->right.items[i];
        if (statement->kind == SYNTAX_BIND && statement->names.count == 0)
            PUSH(context, statement->names, last_root);
        link_statement(&state.linker, statement, false);
    }
    if (!replaces_any(&state, rule->right))
        reject_at(context, FAILURE_INVALID, rule->right.items[0].position,
                  "this replaces nothing; expected an expression, or a binding of a match's name");
    rule->global |= state.linker.sees_users;
    link_samples(&state.linker, rule->samples);
}
