// A marker is a built-in call that gives its first operand, and only guides one sweep. Once that is
// over, what is left is an ordinary expression, which may be differentiated again.
#include "passes/autodiff/steps.h"

#include "ir/library.h"
#include "ir/text.h"
#include "passes/pipeline.h"

#include <string.h>

static bool calls(const struct graph *graph, const struct node *node, const char *name) {
    const struct callee *callee = node->op == OP_CALL ? node_callee(graph, node) : NULL;
    return callee && callee->definition->builtin && strcmp(callee->name, name) == 0;
}

static struct node *drop_marker(struct graph *graph, const struct node *original,
                                struct node *rebuilt, void *data) {
    (void)data;
    static const char *const markers[] = {"_wanted", "_held", "_with_row_gradient",
                                          "_with_shortcut"};
    for (int i = 0; i < COUNT_OF(markers); i++)
        if (calls(graph, original, markers[i]))
            return rebuilt->operands[0];
    return rebuilt;
}

bool drop_markers(struct graph *graph) {
    return graph_transform(graph, drop_marker, NULL);
}

struct guarded_pass {
    struct graph *graph;
    bool (*pass)(struct graph *);
};

static void run_guarded_pass(void *data) {
    const struct guarded_pass *guarded = data;
    guarded->pass(guarded->graph);
}

// The graph gets its own outputs back, even if the pass abandons its work.
bool run_on_values(struct graph *graph, node_list values, bool (*pass)(struct graph *)) {
    struct port *outputs = graph->outputs.items;
    int count = graph->outputs.count;
    graph->outputs.items = NEW(graph->context, struct port, values.count);
    graph->outputs.count = values.count;
    for (int i = 0; i < values.count; i++)
        graph->outputs.items[i] = (struct port){.name = "", .node = values.items[i]};
    struct guarded_pass guarded = {graph, pass};
    bool done = context_guard(graph->context, run_guarded_pass, &guarded);
    for (int i = 0; i < values.count; i++)
        values.items[i] = graph->outputs.items[i].node;
    graph->outputs.items = outputs;
    graph->outputs.count = count;
    return done;
}

// ---- The loss of a linear layer -----------------------------------------------------------------

static bool has_added_gradient(struct graph *graph, const struct node *node) {
    const struct gradient *gradient = gradient_find(graph, node);
    for (const struct library *added = graph->library; added->parent; added = added->parent)
        for (int i = 0; i < added->gradients.count; i++)
            if (added->gradients.items[i] == gradient)
                return true;
    return false;
}

// The shortcut passes over the values from the layer's product to the logits.
static bool passes_over_nothing_of_note(struct graph *graph, struct node *call, node_list wanted) {
    struct context *context = graph->context;
    bool *is_met = NEW(context, bool, graph->node_count);
    node_list met = nodes_below(context, graph, &call->operands[0], 1);
    node_list plain = nodes_below(context, graph, &call->operands[1], 1);
    for (int i = 0; i < met.count; i++)
        is_met[met.items[i]->id] = true;
    for (int i = 0; i < plain.count; i++) {
        struct node *node = plain.items[i];
        if (!is_met[node->id] && (index_in(wanted, node) >= 0 || has_added_gradient(graph, node)))
            return false;
    }
    return true;
}

struct node *body_to_differentiate(struct graph *graph, struct node *call, node_list wanted) {
    if (!calls(graph, call, "_with_shortcut"))
        return expand_call(graph, call, false);
    return passes_over_nothing_of_note(graph, call, wanted)
               ? APPLY(graph, "builtin._losses_to_differentiate($0, true)", call)
               : APPLY(graph, "builtin._losses_to_differentiate($0, false)", call);
}

// ---- Rules --------------------------------------------------------------------------------------

// No rule can match across a marker, so the loss still depends on each value by way of it alone.
static struct node *mark_wanted(struct graph *graph, const struct node *original,
                                struct node *rebuilt, void *data) {
    (void)data;
    for (int i = 1; original->op != OP_INPUT && i < graph->outputs.count; i++)
        if (graph->outputs.items[i].node == original)
            return APPLY(graph, formatted(graph->context, "builtin._wanted($0, %d)", i), rebuilt);
    return rebuilt;
}

static bool mark_and_rewrite(struct graph *graph) {
    return graph_transform(graph, mark_wanted, NULL) && rewrite_before_differentiating(graph);
}

bool build_gradients_after_rules(struct graph *graph, struct node *loss, node_list values,
                                 struct node **gradients) {
    if (!has_added_rules(graph->library))
        return build_gradients(graph, loss, values, gradients);
    node_list roots = {0};
    PUSH(graph->context, roots, loss);
    for (int i = 0; i < values.count; i++)
        PUSH(graph->context, roots, values.items[i]);
    return run_on_values(graph, roots, mark_and_rewrite) &&
           build_gradients(graph, roots.items[0], (node_list){roots.items + 1, values.count},
                           gradients);
}
