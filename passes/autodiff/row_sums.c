// A softmax's gradient needs the row sums of P * dP. Where the forward pass computes O = L(P) V for
// a linear L that keeps rows apart, such as dropout, dP is L's transpose applied to dO V', and the
// sums equal those of O * dO. Those are short, and known before the first tile of scores.
#include "passes/autodiff/steps.h"

#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/scores.h"

enum {
    MAX_STEPS = 8,
    MAX_COPIES = 12,
    MAX_USERS = 16,
    SHORT_ROW = 512, // one chain does both passes over rows this long, with one product less
};

struct forward_pass {
    struct graph *graph;
    int node_count;
    const node_list *users;
    bool *holds;           // by id
    const bool *of_scores; // by id; NULL where nothing is saved, and so any softmax may gain
    node_list shortened;
    bool is_whole; // the graph is not to be split, so any value may be taken for a forward one
};

static bool is_forward(const struct forward_pass *forward, const struct node *node) {
    return node->id < forward->node_count && forward->holds[node->id];
}

static bool is_float_cast(const struct node *node) {
    return node->op == OP_CAST && dtype_is(node->dtype, FAMILY_FLOAT) &&
           dtype_is(node->operands[0]->dtype, FAMILY_FLOAT);
}

// Whether `node` has the rows of its operand, in the same order.
static bool copies_rows(const struct node *node) {
    if (node->op == OP_BROADCAST)
        return same_shape(node, node->operands[0]);
    if (node->op != OP_RESHAPE)
        return is_float_cast(node);
    const struct node *x = node->operands[0];
    return node->rank > 0 && x->rank > 0 && node->shape[node->rank - 1] == x->shape[x->rank - 1];
}

static struct node *below_copies(struct node *node) {
    for (int i = 0; i < MAX_COPIES && copies_rows(node); i++)
        node = node->operands[0];
    return node;
}

// A use of a value, or of a copy of its rows, in the forward pass.
struct use {
    struct node *user;
    int operand;
};

typedef LIST(struct use) use_list;

static void find_uses(const struct forward_pass *forward, const struct node *node, int copies,
                      use_list *uses) {
    node_list users = forward->users[node->id];
    for (int i = 0; i < users.count && i < MAX_USERS; i++) {
        struct node *user = users.items[i];
        int operand = 0;
        while (user->operands[operand] != node)
            operand++;
        if (!copies_rows(user))
            PUSH(forward->graph->context, *uses, (struct use){user, operand});
        else if (copies < MAX_COPIES)
            find_uses(forward, user, copies + 1, uses);
    }
}

// If `gradient` is the transpose of this use applied to some value, gives that value.
static struct node *before_transpose(struct context *context, struct use use,
                                     struct node *gradient) {
    const struct node *user = use.user;
    if (user->op != gradient->op)
        return NULL;
    struct node *const *operands = gradient->operands;
    if (user->op == OP_MUL) {
        const struct node *factor = user->operands[1 - use.operand];
        return operands[1] == factor ? operands[0] : operands[0] == factor ? operands[1] : NULL;
    }
    if (user->op == OP_SELECT && use.operand > 0 && user->operands[0] == operands[0]) {
        int other = 3 - use.operand;
        bool fills_with_zeros =
            is_all_zeros(context, user->operands[other]) && is_all_zeros(context, operands[other]);
        return fills_with_zeros ? operands[use.operand] : NULL;
    }
    return NULL;
}

// `contract` on `x` itself, if its operand `side` is a permute of `x`.
static const struct node *without_permute(struct graph *graph, const struct node *contract,
                                          int side, struct node *x) {
    const struct node *permute = contract->operands[side];
    if (permute->op != OP_PERMUTE || permute->operands[0] != x)
        return contract;
    const struct contraction before = contraction_of(contract);
    struct contraction after = before;
    int result[MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        after.labels[side][node_axis(permute, 0, axis)] = before.labels[side][axis];
    for (int axis = 0; axis < contract->rank; axis++)
        result[axis] = axis;
    return build_labelled_contract(graph, side ? contract->operands[0] : x, after.labels[0],
                                   side ? x : contract->operands[1], after.labels[1], result,
                                   contract->rank);
}

// dO, if `gradient` is what the product passes back to this operand and the product sums its rows.
static struct node *incoming_of(struct graph *graph, struct use use, const struct node *gradient) {
    struct node *product = use.user, *values = product->operands[1 - use.operand];
    struct contraction contraction = contraction_of(product);
    const int *own = contraction.labels[use.operand], *other = contraction.labels[1 - use.operand];
    struct node *incoming = gradient->operands[use.operand];
    gradient = without_permute(graph, gradient, 1 - use.operand, values);
    if (!gradient || gradient->operands[1 - use.operand] != values ||
        !same_shape(incoming, product) || contraction.summed != axis_bit(own[gradient->rank - 1]))
        return NULL;
    int result[MAX_RANK];
    for (int axis = 0; axis < product->rank; axis++)
        result[axis] = axis;
    const struct node *expected =
        use.operand == 0
            ? build_labelled_contract(graph, incoming, result, values, other, own, gradient->rank)
            : build_labelled_contract(graph, values, other, incoming, result, own, gradient->rank);
    return expected == gradient ? incoming : NULL;
}

// `result`, read back from the last of the views that it alone goes through: with the heads side by
// side, as the next layer saves it.
static struct node *through_last_view(const struct forward_pass *forward, struct node *result,
                                      int steps) {
    node_list users = forward->users[result->id];
    struct node *view = users.count == 1 && steps > 0 ? users.items[0] : NULL;
    if (!view || (view->op != OP_RESHAPE && view->op != OP_PERMUTE))
        return result;
    struct node *seen = through_last_view(forward, view, steps - 1);
    if (view->op == OP_RESHAPE)
        return build_reshape(forward->graph, seen, result->shape, result->rank);
    int order[MAX_RANK];
    for (int axis = 0; axis < view->rank; axis++)
        order[node_axis(view, 0, axis)] = axis;
    return build_permute(forward->graph, seen, order);
}

// The row sums of O * dO, in the order of the operand's rows. O is taken as it is stored.
static struct node *sum_of_results(const struct forward_pass *forward, struct use use,
                                   struct node *incoming) {
    struct graph *graph = forward->graph;
    struct node *product = use.user, *stored = product;
    node_list users = forward->users[product->id];
    if (!forward->is_whole && users.count == 1 && is_float_cast(users.items[0]) &&
        users.items[0]->dtype == incoming->dtype)
        stored = users.items[0];
    stored = through_last_view(forward, stored, MAX_STEPS);
    struct contraction contraction = contraction_of(product);
    axis_set rows = contraction.in_operand[use.operand] & all_axes(product->rank);
    struct node *terms = build_binary(graph, OP_MUL, build_cast(graph, stored, product->dtype),
                                      build_cast(graph, incoming, product->dtype));
    int order[MAX_RANK];
    for (int axis = 0; axis < product->operands[use.operand]->rank - 1; axis++)
        order[axis] = __builtin_popcount(rows & all_axes(contraction.labels[use.operand][axis]));
    return build_permute(graph, build_reduce(graph, OP_ADD, terms, all_axes(product->rank) & ~rows),
                         order);
}

// Follows the forward pass up from `value` and the backward pass down from `gradient`, in step.
static struct node *short_sums(const struct forward_pass *forward, struct node *value,
                               struct node *gradient) {
    for (int step = 0; step < MAX_STEPS && gradient; step++) {
        struct node *here = below_copies(gradient);
        use_list uses = {0};
        value = below_copies(value);
        if (!is_forward(forward, value) || (forward->of_scores && !forward->of_scores[value->id]))
            return NULL;
        find_uses(forward, value, 0, &uses);
        gradient = NULL;
        for (int i = 0; i < uses.count && !gradient; i++) {
            struct use use = uses.items[i];
            struct node *incoming = use.user->op == OP_CONTRACT && here->op == OP_CONTRACT
                                        ? incoming_of(forward->graph, use, here)
                                        : NULL;
            if (incoming)
                return sum_of_results(forward, use, incoming);
            gradient = before_transpose(forward->graph->context, use, here);
            value = use.user;
        }
    }
    return NULL;
}

static struct node *shorten(struct graph *graph, const struct node *original, struct node *sum,
                            void *data) {
    struct forward_pass *forward = data;
    if (!is_sum(sum) || (!forward->is_whole && is_forward(forward, original)))
        return sum;
    struct node *terms = sum->operands[0];
    if (terms->op != OP_MUL || node_axes(sum, 1) != axis_bit(sum->rank) ||
        terms->rank != sum->rank + 1)
        return sum;
    const struct dim *length = terms->shape[sum->rank];
    if (forward->is_whole && dim_is_constant(length) && length->constant <= SHORT_ROW)
        return sum;
    struct node *found = short_sums(forward, terms->operands[0], terms->operands[1]);
    if (!found)
        return sum;
    found = build_cast(graph, build_reshape(graph, found, sum->shape, sum->rank), sum->dtype);
    PUSH(graph->context, forward->shortened, found);
    return found;
}

static node_list shorten_all(struct graph *joint, node_list forward, bool is_whole) {
    struct forward_pass pass = {joint, joint->node_count,
                                graph_users(joint->context, joint, forward),
                                NEW(joint->context, bool, joint->node_count), .is_whole = is_whole};
    pass.of_scores = is_whole ? NULL : find_scores(joint, forward, (node_list){0}, true).is_made_of;
    for (int i = 0; i < forward.count; i++)
        pass.holds[forward.items[i]->id] = true;
    graph_transform(joint, shorten, &pass);
    return pass.shortened;
}

node_list shorten_row_sums(struct graph *joint, node_list forward) {
    return shorten_all(joint, forward, false);
}

int shorten_long_row_sums(struct graph *graph) {
    return shorten_all(graph, graph_order(graph->context, graph), true).count;
}
