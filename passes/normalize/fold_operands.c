// A contraction reads its operands in any order of axes and widens them itself, and an axis that
// only one operand has is already a broadcast of the other.
#include "ir/build.h"
#include "passes/normalize.h"
#include "passes/normalize/view.h"

// The operand without the labels in `dropped`, with its base's axes in their own order. Any
// broadcast that must stay comes first.
static struct node *build_operand(struct graph *graph, const struct axis_view *view,
                                  const int *view_labels, axis_set dropped, int *labels) {
    struct axis_view ordered = {.base = view->base};
    for (int source = SPREAD; source < view->base->rank; source++) {
        for (int axis = 0; axis < view->rank; axis++) {
            if (view->source[axis] != source || has_axis(dropped, view_labels[axis]))
                continue;
            labels[ordered.rank] = view_labels[axis];
            ordered.shape[ordered.rank] = view->shape[axis];
            ordered.source[ordered.rank++] = source;
        }
    }
    return build_view(graph, &ordered);
}

static struct node *fold(struct graph *graph, const struct node *node) {
    struct contraction contraction = contraction_of(node);
    axis_set droppable =
        contraction.in_operand[0] & contraction.in_operand[1] & ~contraction.summed;
    struct node *operands[2];
    int labels[2][MAX_RANK] = {0}, result[MAX_RANK] = {0};
    for (int side = 1; side >= 0; side--) {
        struct axis_view view = view_before_widening(node->operands[side]);
        axis_set dropped = 0;
        for (int axis = 0; axis < view.rank; axis++) {
            if (view.source[axis] == SPREAD)
                dropped |= axis_bit(contraction.labels[side][axis]) & droppable;
        }
        droppable &= ~dropped;
        operands[side] =
            build_operand(graph, &view, contraction.labels[side], dropped, labels[side]);
    }
    for (int axis = 0; axis < node->rank; axis++)
        result[axis] = axis;
    return build_labelled_contract(graph, operands[0], labels[0], operands[1], labels[1], result,
                                   node->rank);
}

static struct node *visit(struct graph *graph, const struct node *original, struct node *rebuilt,
                          void *changes) {
    (void)original;
    struct node *result = rebuilt->op == OP_CONTRACT ? fold(graph, rebuilt) : rebuilt;
    *(int *)changes += result != rebuilt;
    return result;
}

int fold_operands(struct graph *graph) {
    int changes = 0;
    graph_transform(graph, visit, &changes);
    return changes;
}
