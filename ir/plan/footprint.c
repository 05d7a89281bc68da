// What a kernel computes and what it loads.
#include "ir/plan.h"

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
