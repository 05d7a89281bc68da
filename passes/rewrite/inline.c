// Opening up added definitions, so that rules can match what is inside them.
#include "passes/rewrite.h"
#include "passes/rewrite/match.h"

struct inlining {
    struct table matched; // the callees that patterns name, themselves or in an inline definition
    LIST(const struct definition *) unread; // inline definitions among those
    bool changed;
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

static struct node *inline_call(struct graph *graph, const struct node *original,
                                struct node *rebuilt, void *data) {
    (void)original;
    struct inlining *inlining = data;
    const struct callee *callee = node_callee(graph, rebuilt);
    if (rebuilt->op != OP_CALL || callee->definition->builtin ||
        table_find(&inlining->matched, (const void *)&callee, sizeof(struct callee *)))
        return rebuilt;
    inlining->changed = true;
    return expand_call(graph, rebuilt, false);
}

void inline_unmatched_calls(struct graph *graph) {
    struct inlining inlining = {0};
    for (const struct library *library = graph->library; library && library->parent;
         library = library->parent) {
        inlining.changed |= library->definitions.count > 0;
        for (int i = 0; i < library->rules.count; i++) {
            syntax_block lines = library->rules.items[i]->left;
            for (int j = 0; j < lines.count; j++)
                if (lines.items[j].kind == SYNTAX_MATCH)
                    note_callees(graph->context, &inlining, lines.items[j].value);
        }
    }
    while (inlining.unread.count > 0)
        note_body(graph->context, &inlining, inlining.unread.items[--inlining.unread.count]->body);
    // Each round opens one level, and calls are only so deep.
    while (inlining.changed) {
        inlining.changed = false;
        if (!graph_transform(graph, inline_call, &inlining))
            return;
    }
}
