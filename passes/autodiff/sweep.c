// The reverse sweep: from the outputs back, each value adds up the shares that its users pass it,
// and passes shares on to its operands by its `grad` rule.
#include "passes/autodiff/steps.h"

#include "ir/build.h"
#include "ir/library.h"

#include <stdlib.h>
#include <string.h>

struct adjoint {
    bool seen;
    bool active; // a float that depends on an input that is differentiated by
    // An active node has a rule, or is a call that passes its gradient on to its body.
    const struct gradient *rule;
    struct node *body;
    node_list shares;
};

struct sweep {
    struct graph *graph;
    struct context *context;
    LIST(struct adjoint *) adjoints; // by id; rules and bodies add nodes as the sweep goes
    node_list wanted;                // what is differentiated by
    node_list order;                 // active nodes, each after all that it passes gradients to
};

static struct adjoint *adjoint_of(struct sweep *sweep, const struct node *node) {
    while (!sweep->adjoints.items || sweep->adjoints.count <= node->id)
        PUSH(sweep->context, sweep->adjoints, NULL);
    struct adjoint **slot = &sweep->adjoints.items[node->id];
    if (!*slot)
        *slot = NEW(sweep->context, struct adjoint, 1);
    return *slot;
}

// ---- Finding the active nodes -------------------------------------------------------------------

static bool has_active_operand(struct sweep *sweep, const struct node *node) {
    for (int i = 0; i < node->operand_count; i++)
        if (adjoint_of(sweep, node->operands[i])->active)
            return true;
    return false;
}

// Called once the operands are seen.
static void choose_rule(struct sweep *sweep, struct node *node, struct adjoint *adjoint) {
    if (!dtype_is(node->dtype, FAMILY_FLOAT) || !has_active_operand(sweep, node))
        return;
    adjoint->active = true;
    adjoint->rule = gradient_find(sweep->graph, node);
    if (!adjoint->rule && node->op == OP_CALL)
        adjoint->body = body_to_differentiate(sweep->graph, node, sweep->wanted);
    else if (!adjoint->rule)
        fail(sweep->context, FAILURE_UNSUPPORTED, "`%s` has no gradient", op_table[node->op].name);
}

struct visit {
    struct node *node;
    int next; // an operand, or after them the body
};

static void find_active(struct sweep *sweep, struct node *root) {
    LIST(struct visit) stack = {0};
    if (!adjoint_of(sweep, root)->seen)
        PUSH(sweep->context, stack, (struct visit){root, 0});
    while (stack.count > 0 && !failed(sweep->context)) {
        struct node *node = stack.items[stack.count - 1].node, *below = NULL;
        struct adjoint *adjoint = adjoint_of(sweep, node);
        int next = stack.items[stack.count - 1].next++;
        adjoint->seen = true;
        if (next < node->operand_count) {
            below = node->operands[next];
        } else if (next == node->operand_count) {
            choose_rule(sweep, node, adjoint);
            below = adjoint->body;
        } else {
            stack.count--;
            if (adjoint->rule || adjoint->body)
                PUSH(sweep->context, sweep->order, node);
        }
        if (below && !adjoint_of(sweep, below)->seen)
            PUSH(sweep->context, stack, (struct visit){below, 0});
    }
}

// ---- Adding up shares ---------------------------------------------------------------------------

// What a slice gives back: one part between zeros.
struct piece {
    struct node *part;
    const struct dim *start;
};

static bool is_piece(struct context *context, struct node *share, int axis, struct piece *piece) {
    if (share->op != OP_CONCAT || node_integer(share, 0) != axis)
        return false;
    *piece = (struct piece){.start = dim_constant(context, 0)};
    for (int i = 0; i < share->operand_count; i++) {
        struct node *part = share->operands[i];
        if (!is_all_zeros(context, part) && piece->part)
            return false;
        if (!is_all_zeros(context, part))
            piece->part = part;
        else if (!piece->part)
            piece->start = dim_add(context, piece->start, part->shape[axis]);
    }
    return piece->part != NULL;
}

// Any order will do for symbolic starts, as join_pieces() checks the outcome.
static int compare_starts(const void *a, const void *b) {
    const struct dim *starts[] = {((const struct piece *)a)->start,
                                  ((const struct piece *)b)->start};
    double guesses[2];
    for (int i = 0; i < 2; i++) {
        guesses[i] = (double)starts[i]->constant;
        for (int term = 0; term < starts[i]->term_count; term++)
            guesses[i] += 0x1p20 * (double)starts[i]->terms[term].coefficient;
    }
    return (guesses[0] > guesses[1]) - (guesses[0] < guesses[1]);
}

static struct node *zeros_along(struct graph *graph, const struct node *like, int axis,
                                const struct dim *extent, enum dtype dtype) {
    const struct dim *shape[MAX_RANK];
    for (int i = 0; i < like->rank; i++)
        shape[i] = i == axis ? extent : like->shape[i];
    return build_broadcast(graph, build_real(graph, dtype, 0), shape, like->rank, NULL);
}

// The gradient of a value that was cut into disjoint slices is one concatenation, where a sum would
// touch the whole of it once for each slice. NULL if the shares are not of that kind.
static struct node *join_pieces(struct graph *graph, node_list shares, enum dtype dtype) {
    struct context *context = graph->context;
    const struct node *whole = shares.items[0];
    int axis = whole->op == OP_CONCAT ? (int)node_integer(whole, 0) : 0;
    struct piece *pieces = NEW(context, struct piece, shares.count + 1);
    for (int i = 0; i < shares.count; i++)
        if (!is_piece(context, shares.items[i], axis, &pieces[i]))
            return NULL;
    qsort(pieces, (size_t)shares.count, sizeof *pieces, compare_starts);
    pieces[shares.count].start = whole->shape[axis];
    node_list parts = {0};
    const struct dim *end = dim_constant(context, 0);
    for (const struct piece *piece = pieces; piece <= pieces + shares.count; piece++) {
        const struct dim *gap = dim_sub(context, piece->start, end);
        if (!dim_is_nonnegative(gap))
            return NULL;
        if (!dim_equals(gap, 0))
            PUSH(context, parts, zeros_along(graph, whole, axis, gap, dtype));
        if (piece->part) {
            PUSH(context, parts, build_cast(graph, piece->part, dtype));
            end = dim_add(context, piece->start, piece->part->shape[axis]);
        }
    }
    return build_concat(graph, parts.items, parts.count, axis);
}

// Several shares are summed in the accumulator type. NULL for none.
static struct node *total_of(struct sweep *sweep, const struct node *node) {
    struct graph *graph = sweep->graph;
    node_list shares = adjoint_of(sweep, node)->shares;
    if (shares.count < 2)
        return shares.count ? shares.items[0] : NULL;
    enum dtype dtype = dtype_table[node->dtype].accumulator;
    struct node *total = join_pieces(graph, shares, dtype);
    if (total)
        return total;
    total = build_cast(graph, shares.items[0], dtype);
    for (int i = 1; i < shares.count; i++)
        total = build_binary(graph, OP_ADD, total, build_cast(graph, shares.items[i], dtype));
    return total;
}

// ---- The sweep ----------------------------------------------------------------------------------

static void add_share(struct sweep *sweep, const struct node *node, struct node *share) {
    struct adjoint *adjoint = adjoint_of(sweep, node);
    if (share && adjoint->active)
        PUSH(sweep->context, adjoint->shares, share);
}

// A gradient is rounded to its value's type only where a rule computes with it. A sum that comes
// back through views and casts, as for the heads of a group, then stays in one accumulator.
static bool only_moves_values(const struct node *node) {
    return node_class(node) == CLASS_VIEW || node->op == OP_GATHER || node->op == OP_CAST;
}

// As `linear` does with a bias. Its terms then get the same rounded gradient, and one kernel can
// read that for both.
static bool rounds_a_sum(const struct node *body) {
    return body->op == OP_CAST && body->operands[0]->op == OP_ADD;
}

static void pass_on(struct sweep *sweep, struct node *node) {
    const struct adjoint *adjoint = adjoint_of(sweep, node);
    struct node *incoming = total_of(sweep, node);
    if (!incoming)
        return;
    if (adjoint->body) {
        if (rounds_a_sum(adjoint->body))
            incoming = build_cast(sweep->graph, incoming, node->dtype);
        add_share(sweep, adjoint->body, incoming);
        return;
    }
    if (!only_moves_values(node))
        incoming = build_cast(sweep->graph, incoming, node->dtype);
    struct node **shares = NEW(sweep->context, struct node *, node->operand_count);
    if (incoming && gradient_apply(sweep->graph, adjoint->rule, node, incoming, shares))
        for (int i = 0; i < node->operand_count; i++)
            add_share(sweep, node->operands[i], shares[i]);
}

static void sweep_back(struct sweep *sweep) {
    for (int i = sweep->order.count - 1; i >= 0 && !failed(sweep->context); i--)
        pass_on(sweep, sweep->order.items[i]);
}

static struct node *gradient_of(struct sweep *sweep, const struct node *node) {
    struct node *total = total_of(sweep, node);
    return total ? build_cast(sweep->graph, total, node->dtype)
                 : build_full_like(sweep->graph, node, 0);
}

bool build_gradients(struct graph *graph, struct node *loss, node_list values,
                     struct node **gradients) {
    struct sweep sweep = {.graph = graph, .context = graph->context, .wanted = values};
    for (int i = 0; i < values.count; i++)
        adjoint_of(&sweep, values.items[i])->active = true;
    find_active(&sweep, loss);
    add_share(&sweep, loss, build_full_like(graph, loss, 1));
    sweep_back(&sweep);
    for (int i = 0; i < values.count && !failed(graph->context); i++)
        gradients[i] = gradient_of(&sweep, values.items[i]);
    return !failed(graph->context) &&
           run_on_values(graph, (node_list){gradients, values.count}, drop_markers, NULL);
}

// ---- Ports --------------------------------------------------------------------------------------

typedef LIST(struct port) port_list;

static const char *some_names(struct context *context, const struct port *ports, int count) {
    enum {
        SHOWN = 12
    };
    struct text names = {0};
    for (int i = 0; i < count && i < SHOWN; i++)
        append(context, &names, "%s`%s`", i ? ", " : "", ports[i].name);
    append(context, &names, "%s", count > SHOWN ? ", ..." : count == 0 ? "none" : "");
    return text_string(&names);
}

static port_list select_ports(struct context *context, const struct port *ports, int count,
                              struct port_selection selection, const char *kind) {
    port_list chosen = {0};
    struct table named = {0}, taken = {0};
    for (int i = 0; i < count; i++) {
        *table_slot(context, &named, ports[i].name, strlen(ports[i].name)) = (void *)&ports[i];
        if (!selection.names && dtype_is(ports[i].node->dtype, FAMILY_FLOAT))
            PUSH(context, chosen, ports[i]);
    }
    for (int i = 0; selection.names && i < selection.count && !failed(context); i++) {
        const char *name = selection.names[i] ? selection.names[i] : "";
        struct port *port = table_find(&named, name, strlen(name));
        void **slot = table_slot(context, &taken, name, strlen(name));
        if (!port)
            fail(context, FAILURE_INVALID, "the graph has no %s `%s`; it has %s", kind, name,
                 some_names(context, ports, count));
        else if (!dtype_is(port->node->dtype, FAMILY_FLOAT))
            fail(context, FAILURE_INVALID, "%s `%s` is %s, but only floats have gradients", kind,
                 name, dtype_table[port->node->dtype].name);
        else if (*slot)
            fail(context, FAILURE_INVALID, "%s `%s` is named twice", kind, name);
        else
            PUSH(context, chosen, *port);
        *slot = port;
    }
    if (chosen.count == 0)
        fail(context, FAILURE_INVALID, "there is no float %s to differentiate", kind);
    return chosen;
}

const char *unused_port_name(struct context *context, const struct table *taken, const char *name) {
    const char *candidate = name;
    for (int i = 2; table_find(taken, candidate, strlen(candidate)); i++)
        candidate = formatted(context, "%s_%d", name, i);
    return candidate;
}

static const char *gradient_name(struct context *context, const struct table *taken,
                                 const struct port *port) {
    return unused_port_name(context, taken, formatted(context, "d_%s", port->name));
}

static void seed(struct sweep *sweep, const struct port *output) {
    struct graph *graph = sweep->graph;
    const struct node *node = output->node;
    find_active(sweep, output->node);
    add_share(sweep, node,
              graph_add_input(graph, gradient_name(sweep->context, &graph->input_names, output),
                              node->dtype, node->shape, node->rank, NULL));
}

static void deliver(struct sweep *sweep, const struct port *input) {
    struct graph *graph = sweep->graph;
    struct node *total = gradient_of(sweep, input->node);
    if (total)
        graph_add_output(graph, gradient_name(sweep->context, &graph->output_names, input), total,
                         NULL);
}

bool differentiate(struct graph *graph, struct port_selection inputs, struct port_selection outputs,
                   struct primal_ports *primal) {
    struct context *context = graph->context;
    struct sweep sweep = {.graph = graph, .context = context};
    *primal = (struct primal_ports){graph->inputs.count, graph->outputs.count};
    port_list by = select_ports(context, graph->inputs.items, primal->input_count, inputs, "input");
    port_list of =
        select_ports(context, graph->outputs.items, primal->output_count, outputs, "output");
    for (int i = 0; i < by.count; i++)
        adjoint_of(&sweep, by.items[i].node)->active = true;
    for (int i = 0; i < of.count && !failed(context); i++)
        seed(&sweep, &of.items[i]);
    sweep_back(&sweep);
    for (int i = 0; i < by.count && !failed(context); i++)
        deliver(&sweep, &by.items[i]);
    return !failed(context) && drop_markers(graph, NULL);
}
