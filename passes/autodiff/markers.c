// A marker is a built-in call that gives its first operand, and only guides one sweep. Once that is
// over, what is left is an ordinary expression, which may be differentiated again.
#include "passes/autodiff/steps.h"

#include "ir/build.h"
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

bool drop_markers(struct graph *graph, void *unused) {
    return graph_transform(graph, drop_marker, unused);
}

struct guarded_pass {
    struct graph *graph;
    graph_pass pass;
    void *data;
};

static void run_guarded_pass(void *data) {
    const struct guarded_pass *guarded = data;
    guarded->pass(guarded->graph, guarded->data);
}

// The graph gets its own outputs back, even if the pass abandons its work.
bool run_on_values(struct graph *graph, node_list values, graph_pass pass, void *data) {
    struct port *outputs = graph->outputs.items;
    int count = graph->outputs.count;
    graph->outputs.items = NEW(graph->context, struct port, values.count);
    graph->outputs.count = values.count;
    for (int i = 0; i < values.count; i++)
        graph->outputs.items[i] = (struct port){.name = "", .node = values.items[i]};
    struct guarded_pass guarded = {graph, pass, data};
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
static struct node *marked(struct graph *graph, struct node *value, int number) {
    return APPLY(graph, formatted(graph->context, "builtin._wanted($0, %d)", number), value);
}

static struct node *mark_wanted(struct graph *graph, const struct node *original,
                                struct node *rebuilt, void *data) {
    (void)data;
    for (int i = 1; original->op != OP_INPUT && i < graph->outputs.count; i++)
        if (graph->outputs.items[i].node == original)
            return marked(graph, rebuilt, i);
    return rebuilt;
}

static bool mark_and_rewrite(struct graph *graph, void *unused) {
    return graph_transform(graph, mark_wanted, unused) && rewrite_before_differentiating(graph);
}

bool build_gradients_after_rules(struct graph *graph, struct node *loss, node_list values,
                                 struct node **gradients) {
    if (!has_added_rules(graph->library))
        return build_gradients(graph, loss, values, gradients);
    node_list roots = {0};
    PUSH(graph->context, roots, loss);
    for (int i = 0; i < values.count; i++)
        PUSH(graph->context, roots, values.items[i]);
    return run_on_values(graph, roots, mark_and_rewrite, NULL) &&
           build_gradients(graph, roots.items[0], (node_list){roots.items + 1, values.count},
                           gradients);
}

// Outputs 1 and on mark zeros, in the places of the operands of `data`.
static struct node *restore_operand(struct graph *graph, const struct node *original,
                                    struct node *rebuilt, void *data) {
    const struct node *op = data;
    for (int i = 0; i < op->operand_count; i++)
        if (graph->outputs.items[i + 1].node == original)
            return graph_rebuild(graph, original, &op->operands[i]);
    return rebuilt;
}

struct lone_op {
    struct node *op;
    bool is_rewritten;
};

static bool rewrite_alone(struct graph *graph, void *data) {
    struct lone_op *lone = data;
    const struct node *before = graph->outputs.items[0].node;
    bool done = rewrite_before_differentiating(graph);
    lone->is_rewritten = graph->outputs.items[0].node != before;
    return done && graph_transform(graph, restore_operand, lone->op);
}

// Zeros stand in for the operands meanwhile, so that no rule changes how those are computed.
bool build_shares_after_rules(struct graph *graph, struct node *op, struct node *incoming,
                              struct node **shares) {
    if (!has_added_rules(graph->library))
        return false;
    int count = op->operand_count;
    struct node **roots = NEW(graph->context, struct node *, count + 1);
    for (int i = 0; i < count; i++) {
        if (!dtype_is(op->operands[i]->dtype, FAMILY_FLOAT))
            return false;
        roots[i + 1] = marked(graph, build_full_like(graph, op->operands[i], 0), i);
    }
    roots[0] = graph_rebuild(graph, op, roots + 1);
    struct lone_op lone = {op};
    if (!roots[0] || !run_on_values(graph, (node_list){roots, count + 1}, rewrite_alone, &lone) ||
        !lone.is_rewritten)
        return false;
    struct node *loss = APPLY(graph, "builtin.sum($0 * $1)", roots[0], incoming);
    return loss && build_gradients(graph, loss, (node_list){roots + 1, count}, shares);
}
