#include "ir/plan.h"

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

struct destination output_destination(struct context *context, const struct port *output) {
    struct destination at = {.node = output->node};
    const struct dim *const *declared = port_strides(context, output);
    for (int axis = 0; axis < at.node->rank; axis++)
        at.strides[axis] = declared[axis];

    while (at.node->op == OP_PERMUTE || at.node->op == OP_RESHAPE || at.node->op == OP_BESIDE) {
        struct destination below = at;
        below.node = at.node->operands[0];
        if (at.node->op == OP_RESHAPE && !unreshape(context, at.node, at.strides, below.strides))
            break;
        for (int axis = 0; at.node->op == OP_PERMUTE && axis < at.node->rank; axis++)
            below.strides[node_axis(at.node, 0, axis)] = at.strides[axis];
        at = below;
    }
    return at;
}

static bool is_stored_before(const struct plan *plan, const struct kernel *kernel,
                             const struct node *node) {
    const struct kernel *store = plan->stored_by[node->id];
    return store && store->position < kernel->position;
}

struct footprint kernel_footprint(struct context *context, const struct plan *plan,
                                  const struct kernel *kernel) {
    struct visit {
        struct node *node;
        int next;
    };
    struct footprint footprint = {0};
    struct table seen = {0};
    LIST(struct visit) stack = {0};
    for (int i = kernel->members.count - 1; i >= 0; i--)
        PUSH(context, stack, (struct visit){kernel->members.items[i].node, -1});
    while (stack.count) {
        struct visit *visit = &stack.items[stack.count - 1];
        struct node *node = visit->node;
        if (visit->next < 0) {
            void **slot = table_slot(context, &seen, &node->id, sizeof node->id);
            bool loaded = node->op == OP_INPUT || is_stored_before(plan, kernel, node);
            if (loaded && !*slot)
                PUSH(context, footprint.loaded, node);
            stack.count -= loaded || *slot;
            visit->next = 0;
            *slot = node;
        } else if (visit->next < source_count(node)) {
            PUSH(context, stack, (struct visit){node->operands[visit->next++], -1});
        } else {
            PUSH(context, footprint.computed, node);
            stack.count--;
        }
    }
    return footprint;
}

const char *kernel_name(const struct kernel *kernel) {
    static const char *const names[] = {
        [KERNEL_ROWS] = "rows", [KERNEL_MATMUL] = "matmul", [KERNEL_CHAIN] = "chain"};
    return names[kernel->kind];
}
