#include "passes/normalize/view.h"

#include "ir/build.h"

// The operand's axis that `axis` of a permute or a broadcast comes from.
static int source_axis(const struct node *node, int axis) {
    if (node->op == OP_PERMUTE)
        return node_axis(node, 0, axis);
    const struct node *operand = node->operands[0];
    for (int i = 0; i < operand->rank; i++) {
        if (node_axis(node, 1, i) == axis && operand->shape[i] == node->shape[axis])
            return i;
    }
    return SPREAD;
}

// Replaces the view's base by `node`, of the same shape, and looks through that too.
static void view_descend(struct axis_view *view, struct node *node) {
    for (; node->op == OP_PERMUTE || node->op == OP_BROADCAST; node = node->operands[0]) {
        for (int axis = 0; axis < view->rank; axis++) {
            if (view->source[axis] != SPREAD)
                view->source[axis] = source_axis(node, view->source[axis]);
        }
    }
    view->base = node;
}

struct axis_view view_of(struct node *node) {
    struct axis_view view = {.rank = node->rank};
    for (int axis = 0; axis < node->rank; axis++) {
        view.shape[axis] = node->shape[axis];
        view.source[axis] = axis;
    }
    view_descend(&view, node);
    return view;
}

static bool is_widening(const struct node *node) {
    if (node->op != OP_CAST)
        return false;
    enum dtype from = node->operands[0]->dtype;
    return dtype_is(from, FAMILY_NUMBER) && dtype_table[from].accumulator == node->dtype;
}

struct axis_view view_before_widening(struct node *node) {
    struct axis_view view = view_of(node);
    while (is_widening(view.base))
        view_descend(&view, view.base->operands[0]);
    return view;
}

static axis_set view_varying_axes(const struct axis_view *view) {
    axis_set axes = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->source[axis] != SPREAD)
            axes |= axis_bit(axis);
    }
    return axes;
}

struct axis_view view_narrowed(const struct axis_view *view, axis_set kept) {
    struct axis_view narrow = {.base = view->base};
    for (int axis = 0; axis < view->rank; axis++) {
        if (has_axis(kept, axis)) {
            narrow.shape[narrow.rank] = view->shape[axis];
            narrow.source[narrow.rank++] = view->source[axis];
        }
    }
    return narrow;
}

struct node *build_one_reshape(struct graph *graph, struct node *node,
                               const struct dim *const *shape, int rank) {
    while (node && node->op == OP_RESHAPE)
        node = node->operands[0];
    return build_reshape(graph, node, shape, rank);
}

// `node` without the axes outside `kept`, which have the extent 1.
static struct node *build_squeezed(struct graph *graph, struct node *node, axis_set kept) {
    if (kept == all_axes(node->rank))
        return node;
    const struct dim *shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < node->rank; axis++) {
        if (has_axis(kept, axis))
            shape[rank++] = node->shape[axis];
    }
    return build_one_reshape(graph, node, shape, rank);
}

struct node *build_view(struct graph *graph, const struct axis_view *view) {
    int order[MAX_RANK] = {0}, axes[MAX_RANK] = {0}, count = 0;
    axis_set used = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->source[axis] != SPREAD) {
            used |= axis_bit(view->source[axis]);
            axes[count++] = axis;
        }
    }
    for (int i = 0; i < count; i++)
        order[i] = axis_rank(used, view->source[axes[i]]);
    struct node *ordered = build_permute(graph, build_squeezed(graph, view->base, used), order);
    return build_broadcast(graph, ordered, view->shape, view->rank, axes);
}

axis_set varying_axes(struct node *node) {
    struct axis_view view = view_of(node);
    return view_varying_axes(&view);
}

struct node *build_narrowed(struct graph *graph, struct node *node, axis_set kept) {
    struct axis_view view = view_of(node);
    struct axis_view narrow = view_narrowed(&view, kept);
    return build_view(graph, &narrow);
}

struct node *build_widened(struct graph *graph, struct node *node, axis_set kept,
                           const struct node *like) {
    if (!node)
        return NULL;
    struct axis_view view = {.rank = like->rank};
    for (int axis = 0; axis < like->rank; axis++) {
        view.shape[axis] = like->shape[axis];
        view.source[axis] = has_axis(kept, axis) ? axis_rank(kept, axis) : SPREAD;
    }
    view_descend(&view, node);
    return build_view(graph, &view);
}

static axis_set axes_between(int first, int end) {
    return all_axes(end) & ~all_axes(first);
}

struct reshape_groups reshape_groups(struct context *context, const struct node *reshape) {
    const struct node *operand = reshape->operands[0];
    struct reshape_groups groups = {0};
    if (dim_equals(node_elements(context, reshape), 0))
        return groups;

    const struct dim *leading[MAX_RANK + 1] = {dim_constant(context, 1)};
    for (int axis = 0; axis < reshape->rank; axis++)
        leading[axis + 1] = dim_mul(context, leading[axis], reshape->shape[axis]);

    const struct dim *elements = leading[0];
    int from = 0, to = 0;
    for (int from_end = 1; from_end < operand->rank; from_end++) {
        elements = dim_mul(context, elements, operand->shape[from_end - 1]);
        int to_end = to;
        while (to_end < reshape->rank && leading[to_end] != elements)
            to_end++;
        if (leading[to_end] != elements)
            continue;
        groups.from[groups.count] = axes_between(from, from_end);
        groups.to[groups.count++] = axes_between(to, to_end);
        from = from_end;
        to = to_end;
    }
    groups.from[groups.count] = axes_between(from, operand->rank);
    groups.to[groups.count++] = axes_between(to, reshape->rank);
    return groups;
}
