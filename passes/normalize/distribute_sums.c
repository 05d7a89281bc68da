// Layers that share a bias add up their score gradients, and then sum or scatter the total. That
// total would have to be stored at full size. Summed or scattered one by one, each gradient stays
// inside the kernel that computes it, and only the small results are added.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"
#include "passes/query.h"
#include "passes/scores.h"

// A scatter by arbitrary indices costs far more for each element than a sum does, so it takes over
// only a short one.
enum {
    MAX_SCATTERED_SUM = 16
};

struct facts {
    bool of_scores;
    bool from_positions; // computed from no tensor
    bool opens;          // only combines scores, for a single user
    struct node *replacement;
};

// A value within the operand of a sum, and the operand's axis for each of its own, or SPREAD.
struct addend {
    struct node *node;
    int axes[MAX_RANK];
};

typedef LIST(struct addend) addend_list;

struct distributor {
    struct graph *graph;
    struct facts *facts; // of each original node
    const int *uses;     // likewise
    int changes;
};

// Whether `total` adds up widened values of that type, as a sum in that type is spelled.
static bool adds_up(const struct node *total, enum dtype dtype) {
    bool adds = total->op == OP_ADD || is_sum(total);
    for (int i = 0; adds && i < total->operand_count; i++)
        adds = total->operands[i]->op == OP_CAST && total->operands[i]->operands[0]->dtype == dtype;
    return adds;
}

// Any other rounding is one of a term, which is kept.
static bool widens_or_totals(const struct node *cast) {
    return is_half_cast(cast) &&
           (cast->dtype == DTYPE_F32 || adds_up(cast->operands[0], cast->dtype));
}

static bool only_combines(const struct node *node) {
    return widens_or_totals(node) || node->op == OP_ADD || node->op == OP_PERMUTE || is_sum(node);
}

static bool holds_scores(const struct facts *facts) {
    return facts->opens || facts->of_scores;
}

static void learn(struct facts *all, const struct node *node, int uses) {
    struct facts *facts = &all[node->id];
    facts->from_positions = node->op != OP_INPUT && (node->op != OP_CONSTANT || node->rank == 0);
    facts->opens = uses == 1 && only_combines(node) && dtype_is(node->dtype, FAMILY_FLOAT);
    for (int i = 0; i < node->operand_count; i++) {
        const struct facts *part = &all[node->operands[i]->id];
        facts->from_positions &= part->from_positions;
        facts->opens &= holds_scores(part);
    }
}

static struct addend operand_addend(const struct addend *addend, int operand) {
    const struct node *node = addend->node;
    struct addend inner = *addend;
    inner.node = node->operands[operand];
    for (int axis = 0; axis < inner.node->rank; axis++) {
        if (node->op == OP_PERMUTE) {
            inner.axes[node_axis(node, 0, axis)] = addend->axes[axis];
        } else if (node->op == OP_REDUCE) {
            axis_set summed = node_axes(node, 1);
            inner.axes[axis] =
                has_axis(summed, axis) ? SPREAD : addend->axes[axis_rank(~summed, axis)];
        }
    }
    return inner;
}

static bool takes_sum(const struct distributor *distributor, const struct node *root,
                      const struct node *sum) {
    if (root->op != OP_SCATTER_ADD)
        return false;
    bool regular = true;
    for (int i = 1; i < root->operand_count; i++)
        regular &= distributor->facts[root->operands[i]->id].from_positions;
    struct context *context = distributor->graph->context;
    const struct dim *length = dim_constant(context, 1);
    for (int axis = 0; axis < sum->operands[0]->rank; axis++) {
        if (has_axis(node_axes(sum, 1), axis))
            length = dim_mul(context, length, sum->operands[0]->shape[axis]);
    }
    return regular || !dim_is_constant(length) || length->constant <= MAX_SCATTERED_SUM;
}

// The addends of the operand of `root`, or none if there is nothing to gain.
static addend_list collect_addends(const struct distributor *distributor, const struct node *root) {
    struct context *context = distributor->graph->context;
    addend_list pending = {0}, addends = {0};
    struct addend whole = {.node = root->operands[0]};
    for (int axis = 0; axis < whole.node->rank; axis++)
        whole.axes[axis] = axis;
    PUSH(context, pending, whole);
    bool gains = false;
    while (pending.count > 0) {
        struct addend addend = pending.items[--pending.count];
        if (!distributor->facts[addend.node->id].opens ||
            (is_sum(addend.node) && !takes_sum(distributor, root, addend.node))) {
            PUSH(context, addends, addend);
            continue;
        }
        gains |= addend.node->op == OP_ADD || is_sum(addend.node);
        for (int i = addend.node->operand_count - 1; i >= 0; i--)
            PUSH(context, pending, operand_addend(&addend, i));
    }
    return gains ? addends : (addend_list){0};
}

// What `root` gives with `addend` alone for its operand.
static struct node *apply_to_addend(const struct distributor *distributor, const struct node *root,
                                    const struct addend *addend) {
    struct graph *graph = distributor->graph;
    const struct node *like = addend->node;
    struct node **operands = NEW(graph->context, struct node *, root->operand_count);
    operands[0] = build_cast(graph, distributor->facts[like->id].replacement, root->dtype);
    if (root->op == OP_REDUCE) {
        int order[MAX_RANK] = {0};
        for (int axis = 0; axis < like->rank; axis++)
            order[addend->axes[axis]] = axis;
        operands[0] = build_permute(graph, operands[0], order);
    }
    for (int i = 1; i < root->operand_count; i++) {
        struct axis_view index = view_of(distributor->facts[root->operands[i]->id].replacement);
        struct axis_view wide = {.base = index.base, .rank = like->rank};
        for (int axis = 0; axis < like->rank; axis++) {
            wide.shape[axis] = like->shape[axis];
            wide.source[axis] =
                addend->axes[axis] == SPREAD ? SPREAD : index.source[addend->axes[axis]];
        }
        operands[i] = build_view(graph, &wide);
    }
    return graph_rebuild(graph, root, operands);
}

static bool shrinks(struct context *context, const struct node *node) {
    return !dim_is_at_most(context, node_elements(context, node->operands[0]),
                           node_elements(context, node));
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    struct distributor *distributor = data;
    learn(distributor->facts, original, distributor->uses[original->id]);
    bool is_root = is_sum(original) || original->op == OP_SCATTER_ADD;
    if (is_root && distributor->facts[original->operands[0]->id].opens &&
        shrinks(graph->context, original)) {
        addend_list addends = collect_addends(distributor, original);
        for (int i = 0; i < addends.count; i++) {
            struct node *part = apply_to_addend(distributor, original, &addends.items[i]);
            rebuilt = i == 0 ? part : build_binary(graph, OP_ADD, rebuilt, part);
        }
        distributor->changes += addends.count > 0;
    }
    return distributor->facts[original->id].replacement = rebuilt;
}

int distribute_sums(struct graph *graph) {
    struct distributor distributor = {graph, NEW(graph->context, struct facts, graph->node_count),
                                      count_uses(graph)};
    struct scores scores =
        find_scores(graph, graph_order(graph->context, graph), output_nodes(graph), false);
    for (int id = 0; id < graph->node_count; id++)
        distributor.facts[id].of_scores = scores.is_made_of[id];
    graph_transform(graph, visit, &distributor);
    return distributor.changes;
}
