#include "jit/compile/origins.h"

#include <string.h>

// A product tells most about a kernel, and then a reduction.
static const struct node *main_value(const struct kernel *kernel) {
    const struct member *found = &kernel->members.items[kernel->members.count - 1];
    for (int i = kernel->members.count - 1; i >= 0; i--) {
        const struct member *member = &kernel->members.items[i];
        if (member->role == MEMBER_PRODUCT || (is_anchor(member) && found->role != MEMBER_PRODUCT))
            found = member;
    }
    return found->node;
}

const int64_t *find_origins(const struct plan *plan, const struct canonical_form *form) {
    const struct graph *graph = plan->graph;
    struct context *context = graph->context;
    struct table places = {0};
    for (int i = 0; i < form->values.count; i++) {
        const char *name = form->values.items[i]->name;
        if (name)
            *table_slot(context, &places, name, strlen(name)) = (void *)&form->values.items[i];
    }
    // What a rewrite or a definition has made has no name, and takes that of its first user.
    struct node *const **found = NEW(context, struct node *const *, graph->node_count);
    node_list order = graph_order(context, graph);
    for (int i = order.count - 1; i >= 0; i--) {
        const struct node *node = order.items[i];
        struct node *const *own =
            node->name ? table_find(&places, node->name, strlen(node->name)) : NULL;
        found[node->id] = own ? own : found[node->id];
        for (int j = 0; found[node->id] && j < node->operand_count; j++)
            found[node->operands[j]->id] = found[node->id];
    }
    int64_t *origins = NEW(context, int64_t, plan->kernels.count);
    for (int i = 0; i < plan->kernels.count; i++) {
        struct node *const *place = found[main_value(plan->kernels.items[i])->id];
        origins[i] = place ? place - form->values.items : -1;
    }
    return origins;
}
