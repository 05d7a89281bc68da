// A loss often drops the last position, or the padding of a vocabulary. No tile spans that slice,
// nor the zeros that its gradient is padded with, so both move to the operands of the products.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/query.h"
#include "passes/scores.h"

enum {
    MOST_STEPS = 64 // of elementwise work and permutes that are followed from one value
};

struct slicer {
    const bool *is_of_logits; // by original id
    int changes;
};

struct cut {
    const struct dim *start, *size;
    int64_t step;
};

static struct node *slice_early(struct graph *graph, struct node *x, int axis, struct cut cut,
                                int *budget);

// A contraction over the part of its operands that lies in `cut` along one label.
static struct node *slice_product(struct graph *graph, const struct node *product, int label,
                                  struct cut cut, int *budget) {
    struct contraction labelled = contraction_of(product);
    struct node *operands[] = {product->operands[0], product->operands[1]};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < product->operands[side]->rank; axis++)
            if (labelled.labels[side][axis] == label)
                operands[side] = slice_early(graph, operands[side], axis, cut, budget);
    return graph_rebuild(graph, product, operands);
}

static struct node *slice_broadcast(struct graph *graph, struct node *x, int axis, struct cut cut) {
    struct node *source = x->operands[0];
    const struct dim *shape[MAX_RANK];
    int axes[MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        shape[i] = i == axis ? cut.size : x->shape[i];
    for (int own = 0; own < x->operands[0]->rank; own++) {
        axes[own] = node_axis(x, 1, own);
        if (axes[own] == axis && !dim_equals(x->operands[0]->shape[own], 1))
            source = build_slice(graph, source, own, cut.start, cut.size, cut.step);
    }
    return build_broadcast(graph, source, shape, x->rank, axes);
}

// The operand of a concat that is exactly `cut`, or NULL.
static struct node *part_at(struct context *context, const struct node *x, int axis,
                            struct cut cut) {
    const struct dim *start = dim_constant(context, 0);
    bool fits = x->op == OP_CONCAT && node_integer(x, 0) == axis && cut.step == 1;
    for (int i = 0; fits && i < x->operand_count; i++) {
        if (start == cut.start && x->operands[i]->shape[axis] == cut.size)
            return x->operands[i];
        start = dim_add(context, start, x->operands[i]->shape[axis]);
    }
    return NULL;
}

static struct node *slice_early(struct graph *graph, struct node *x, int axis, struct cut cut,
                                int *budget) {
    struct node *part = part_at(graph->context, x, axis, cut);
    if (part)
        return part;
    if (x->op == OP_BROADCAST)
        return slice_broadcast(graph, x, axis, cut);
    if (has_many_classes(x))
        return slice_product(graph, x, axis, cut, &(int){0});
    if ((x->op != OP_PERMUTE && node_class(x) != CLASS_ELEMENTWISE) || (*budget)-- <= 0)
        return build_slice(graph, x, axis, cut.start, cut.size, cut.step);
    int own = x->op == OP_PERMUTE ? node_axis(x, 0, axis) : axis;
    struct node *operands[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
    for (int i = 0; i < x->operand_count; i++)
        operands[i] = slice_early(graph, x->operands[i], own, cut, budget);
    return graph_rebuild(graph, x, operands);
}

// ---- The gradient -------------------------------------------------------------------------------

// The padded value that `x` is elementwise work on, or NULL. `axis` receives where in `x` it is.
static const struct node *find_padded(struct context *context, const struct slicer *slicer,
                                      const struct node *x, int *axis, int *budget) {
    if (!slicer->is_of_logits[x->id] || (*budget)-- <= 0)
        return NULL;
    if (pads_with_zeros(context, x)) {
        *axis = (int)node_integer(x, 0);
        return x;
    }
    const struct node *padded = NULL;
    bool passes = x->op == OP_PERMUTE || node_class(x) == CLASS_ELEMENTWISE;
    for (int i = 0; passes && !padded && i < x->operand_count; i++)
        padded = find_padded(context, slicer, x->operands[i], axis, budget);
    for (int i = 0; padded && x->op == OP_PERMUTE && i < x->rank; i++) {
        if (node_axis(x, 0, i) == *axis) {
            *axis = i;
            break;
        }
    }
    return padded;
}

static bool is_cast_zeros(struct context *context, struct node *x) {
    while (x && (x->op == OP_CAST || x->op == OP_PERMUTE))
        x = x->operands[0];
    return x && is_all_zeros(context, x);
}

// The axis of a contraction or a reduction that an operand's axis becomes, or one past them if
// none.
static int label_of(const struct node *user, int side, int axis) {
    if (user->op == OP_CONTRACT)
        return contraction_of(user).labels[side][axis];
    axis_set summed = node_axes(user, 1);
    return has_axis(summed, axis) ? user->rank : axis - __builtin_popcount(summed & all_axes(axis));
}

static enum op combiner_of(const struct node *user) {
    return user->op == OP_CONTRACT ? OP_ADD : reduce_op(user);
}

static struct node *use_part(struct graph *graph, const struct node *user, int side, int axis,
                             struct cut cut) {
    struct node *part = slice_early(graph, user->operands[side], axis, cut, &(int){MOST_STEPS});
    struct node *result =
        user->op == OP_CONTRACT
            ? slice_product(graph, user, label_of(user, side, axis), cut, &(int){MOST_STEPS})
            : graph_rebuild(graph, user, &part);
    bool vanishes = combiner_of(user) == OP_ADD && is_cast_zeros(graph->context, part);
    return result && vanishes ? build_full_like(graph, result, 0) : result;
}

static struct node *use_each_part(struct graph *graph, const struct node *user, int side, int axis,
                                  const struct node *padded) {
    struct context *context = graph->context;
    struct node **parts = NEW(context, struct node *, padded->operand_count), *total = NULL;
    struct cut cut = {.start = dim_constant(context, 0), .step = 1};
    for (int i = 0; i < padded->operand_count; i++) {
        cut.size = padded->operands[i]->shape[node_integer(padded, 0)];
        parts[i] = use_part(graph, user, side, axis, cut);
        cut.start = dim_add(context, cut.start, cut.size);
    }
    int label = label_of(user, side, axis);
    if (label < user->rank)
        return build_concat(graph, parts, padded->operand_count, label);
    for (int i = 0; i < padded->operand_count; i++)
        if (combiner_of(user) != OP_ADD || !is_cast_zeros(context, parts[i]))
            total = total ? build_binary(graph, combiner_of(user), total, parts[i]) : parts[i];
    return total ? total : parts[0];
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *data) {
    struct slicer *slicer = data;
    if (original->op == OP_SLICE && slicer->is_of_logits[original->id]) {
        struct cut cut = {node_dim(rebuilt, 1), node_dim(rebuilt, 2), node_integer(rebuilt, 3)};
        struct node *early = slice_early(graph, rebuilt->operands[0], (int)node_integer(rebuilt, 0),
                                         cut, &(int){MOST_STEPS});
        slicer->changes += early != rebuilt;
        return early;
    }
    bool combines = original->op == OP_CONTRACT || original->op == OP_REDUCE;
    for (int side = 0, axis = 0; combines && side < original->operand_count; side++) {
        const struct node *padded = find_padded(graph->context, slicer, original->operands[side],
                                                &axis, &(int){MOST_STEPS});
        if (padded) {
            slicer->changes++;
            return use_each_part(graph, rebuilt, side, axis, padded);
        }
    }
    return rebuilt;
}

int slice_logits(struct graph *graph) {
    node_list order = graph_order(graph->context, graph);
    bool has_slice = false, has_classes = false;
    for (int i = 0; i < order.count; i++) {
        has_slice |= order.items[i]->op == OP_SLICE || order.items[i]->op == OP_CONCAT;
        has_classes |= has_many_classes(order.items[i]);
    }
    if (!has_slice || !has_classes)
        return 0;
    struct slicer slicer = {find_scores(graph, order, output_nodes(graph), false).is_of_logits};
    graph_transform(graph, visit, &slicer);
    return slicer.changes;
}
