// Bringing a graph to the words that added rules are written in: opening the added definitions that
// none names, and choosing the rules that raise spelled-out work to those that some do.
#include "passes/rewrite.h"
#include "passes/rewrite/match.h"

struct inlining {
    struct table matched; // the callees that patterns name, themselves or in an inline definition
    LIST(const struct definition *) unread; // inline definitions among those
    bool changed, keeps_gradients;
};

static void note_callees(struct context *context, struct inlining *inlining,
                         const struct expression *pattern) {
    if (!pattern)
        return;
    if (pattern->kind == EXPRESSION_CALL && pattern->callee->kind == CALLEE_DEFINITION) {
        void **slot = table_slot(context, &inlining->matched, (const void *)&pattern->callee,
                                 sizeof(struct callee *));
        if (!*slot && is_inline_call(pattern))
            PUSH(context, inlining->unread, pattern->callee->definition);
        *slot = inlining;
    }
    for (int i = 0; i < pattern->items.count; i++)
        note_callees(context, inlining, pattern->items.items[i]);
}

static void note_body(struct context *context, struct inlining *inlining, syntax_block body) {
    for (int i = 0; i < body.count; i++) {
        note_callees(context, inlining, body.items[i].value);
        note_body(context, inlining, body.items[i].then);
        note_body(context, inlining, body.items[i].otherwise);
    }
}

static bool is_noted(const struct inlining *inlining, const struct callee *callee) {
    return table_find(&inlining->matched, (const void *)&callee, sizeof(struct callee *));
}

static void note_patterns(struct context *context, struct inlining *inlining,
                          const struct rule *rule) {
    for (int i = 0; i < rule->left.count; i++)
        if (rule->left.items[i].kind == SYNTAX_MATCH)
            note_callees(context, inlining, rule->left.items[i].value);
    while (inlining->unread.count > 0)
        note_body(context, inlining, inlining->unread.items[--inlining->unread.count]->body);
}

static struct inlining read_added_patterns(const struct graph *graph) {
    struct inlining inlining = {0};
    for (const struct library *library = graph->library; library && library->parent;
         library = library->parent) {
        inlining.changed |= library->definitions.count > 0;
        for (int i = 0; i < library->rules.count; i++)
            note_patterns(graph->context, &inlining, library->rules.items[i]);
    }
    return inlining;
}

static struct node *inline_call(struct graph *graph, const struct node *original,
                                struct node *rebuilt, void *data) {
    (void)original;
    struct inlining *inlining = data;
    const struct callee *callee = node_callee(graph, rebuilt);
    if (rebuilt->op != OP_CALL || callee->definition->builtin || is_noted(inlining, callee) ||
        (inlining->keeps_gradients && gradient_find(graph, rebuilt)))
        return rebuilt;
    inlining->changed = true;
    return expand_call(graph, rebuilt, false);
}

void inline_unmatched_calls(struct graph *graph, bool keeps_gradients) {
    struct inlining inlining = read_added_patterns(graph);
    inlining.keeps_gradients = keeps_gradients;
    // Each round opens one level, and calls are only so deep.
    while (inlining.changed) {
        inlining.changed = false;
        if (!graph_transform(graph, inline_call, &inlining))
            return;
    }
}

// The definition whose call a rule puts in, beneath any primitives, or NULL.
static const struct callee *raised_by(const struct rule *rule) {
    const struct expression *call = rule->right.items[rule->right.count - 1].value;
    while (call && call->kind == EXPRESSION_CALL && call->callee->kind == CALLEE_PRIMITIVE)
        call = call->items.items[0];
    return call && call->kind == EXPRESSION_CALL ? call->callee : NULL;
}

rule_list wanted_raising_rules(const struct graph *graph, rule_list rules) {
    struct inlining inlining = read_added_patterns(graph);
    rule_list wanted = {0};
    bool raises = false;
    for (int i = 0; i < rules.count; i++) {
        const struct rule *rule = rules.items[i];
        const struct callee *raised = raised_by(rule);
        bool is_asked_for = !rule->builtin || (raised && is_noted(&inlining, raised));
        if (is_asked_for || !raised)
            PUSH(graph->context, wanted, rule);
        raises |= is_asked_for;
    }
    return raises ? wanted : (rule_list){0};
}

bool hides_a_gradient(const struct graph *graph, const struct rule *rule) {
    struct inlining inlining = {0};
    note_patterns(graph->context, &inlining, rule);
    for (const struct library *library = graph->library; library; library = library->parent) {
        for (int i = 0; i < library->gradients.count; i++) {
            const struct gradient *gradient = library->gradients.items[i];
            if ((library->parent || gradient->is_surrogate) &&
                is_noted(&inlining, gradient->call->callee))
                return true;
        }
    }
    return false;
}
