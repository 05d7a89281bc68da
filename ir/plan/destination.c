// Looking through an output's views and concats for the values that can be written in place.
#include "ir/plan.h"

enum {
    MOST_PIECES = 64,          // of one output
    MOST_UPDATED_PIECES = 512, // of one that updates an input, where most pieces cost nothing
    // Pieces that interleave more finely than this are better written by one kernel.
    SHORTEST_RUN = 16,
};

// The strides of a reshape's operand from those of its result. False if there are none.
static bool unreshape(struct context *context, const struct node *reshape,
                      const struct dim *const *given, const struct dim **strides) {
    const struct node *x = reshape->operands[0];
    // A run is a stretch of result axes that is evenly spaced; `room` is what is left of it.
    const struct dim *room = dim_constant(context, 1), *stride = room;
    int next = reshape->rank - 1;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        const struct dim *left = NULL;
        while (!(left = dim_exact_div(context, room, x->shape[axis]))) {
            while (next >= 0 && dim_equals(reshape->shape[next], 1))
                next--;
            if (next < 0)
                return false;
            if (dim_equals(room, 1))
                stride = given[next];
            else if (given[next] != dim_mul(context, stride, room))
                return false;
            room = dim_mul(context, room, reshape->shape[next--]);
        }
        strides[axis] = stride;
        stride = dim_mul(context, stride, x->shape[axis]);
        room = left;
    }
    return true;
}

static void skip_views(struct context *context, struct destination *at) {
    while (at->node->op == OP_PERMUTE || at->node->op == OP_RESHAPE || at->node->op == OP_BESIDE ||
           at->node->op == OP_BARRIER) {
        const struct node *view = at->node;
        struct destination below = *at;
        below.node = view->operands[0];
        if (view->op == OP_RESHAPE && !unreshape(context, view, at->strides, below.strides))
            return;
        for (int axis = 0; view->op == OP_PERMUTE && axis < view->rank; axis++)
            below.strides[node_axis(view, 0, axis)] = at->strides[axis];
        *at = below;
    }
}

static bool falls_apart(const struct destination *at, int room, bool updates) {
    const struct node *node = at->node;
    if (node->op != OP_CONCAT || node->operand_count > room)
        return false;
    int axis = (int)node_integer(node, 0);
    for (int i = 0;
         !updates && node->rank > 1 && dim_equals(at->strides[axis], 1) && i < node->operand_count;
         i++) {
        const struct dim *run = node->operands[i]->shape[axis];
        if (dim_is_constant(run) && run->constant < SHORTEST_RUN)
            return false;
    }
    return true;
}

static void add_destinations(struct context *context, struct destination at, int *room,
                             bool updates, destination_list *all) {
    skip_views(context, &at);
    if (!falls_apart(&at, *room, updates)) {
        PUSH(context, *all, at);
        return;
    }
    const struct node *concat = at.node;
    int axis = (int)node_integer(concat, 0);
    *room -= concat->operand_count;
    for (int i = 0; i < concat->operand_count; i++) {
        at.node = concat->operands[i];
        add_destinations(context, at, room, updates, all);
        at.offset =
            dim_add(context, at.offset, dim_mul(context, at.strides[axis], at.node->shape[axis]));
    }
}

destination_list output_destinations(struct context *context, const struct graph *graph) {
    destination_list all = {0};
    for (int i = 0; i < graph->outputs.count; i++) {
        const struct port *output = &graph->outputs.items[i];
        struct destination at = {output->node, i, dim_constant(context, 0)};
        const struct dim *const *declared = port_strides(context, output);
        for (int axis = 0; axis < at.node->rank; axis++)
            at.strides[axis] = declared[axis];
        int room = output->updates ? MOST_UPDATED_PIECES : MOST_PIECES;
        add_destinations(context, at, &room, output->updates != NULL, &all);
    }
    return all;
}
