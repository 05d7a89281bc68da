// Why each boundary between kernels is there, for the plan's reader.
#include "passes/group/grouping.h"

// ---- As a value is placed -----------------------------------------------------------------------

// Why `node`, which is not aligned, cannot be computed at one point of its latest kernel.
static const char *why_unaligned(const struct grouping *grouping, const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    if (value->home)
        return value->home->kernel->kind == KERNEL_WRITE
                   ? "a scatter_set visits only what it writes, so nothing joins its kernel"
                   : "work on stored scores does not follow the chain's tiles";
    if (node->op == OP_BARRIER)
        return "a barrier lies between them";
    for (int i = 0; i < source_count(node); i++) {
        const struct value_state *operand = value_of(grouping, node->operands[i]);
        if (operand->latest == value->latest && !operand->aligned)
            return why_unaligned(grouping, node->operands[i]);
    }
    return formatted(grouping->context, "the %s between them needs elements from other positions",
                     op_table[node->op].name);
}

const char *why_not_latest(const struct grouping *grouping, const struct node *node) {
    const struct node *x = node->op == OP_REDUCE ? node->operands[0] : node;
    const struct value_state *value = value_of(grouping, node), *read = value_of(grouping, x);
    if (!value->latest || value->is_left_free)
        return "no earlier kernel with room for it walks the same space and reads the same tensors";
    if (!read->aligned)
        return why_unaligned(grouping, x);
    if (value->is_update && value->latest->leads_to_check)
        return "an input is overwritten only once the indices have been checked";
    if (!has_room(value->latest, value))
        return "one kernel for both would have too many ops to compile quickly";
    if (read->follows)
        return "it needs a sum, which is complete only when the earlier kernel ends";
    const struct kernel *kernel = value->latest->kernel;
    if (node->op != OP_REDUCE)
        return "its shape is not that of the earlier kernel's space";
    if (kernel->kind != KERNEL_ROWS)
        return formatted(grouping->context,
                         "a reduction needs whole rows, and a %s kernel holds a block at a time",
                         kernel_name(kernel));
    return "it reduces over other axes than the earlier kernel does, or over another space";
}

// ---- Once the plan is made ----------------------------------------------------------------------

// Whether `loaded` goes into one of the kernel's products, as opposed to its other work.
static bool is_factor(const struct plan *plan, const struct kernel *kernel,
                      const struct node *loaded) {
    struct context *context = plan->graph->context;
    struct kernel factors = {.position = kernel->position};
    for (int i = 0; i < kernel->members.count; i++)
        if (kernel->members.items[i].role == MEMBER_PRODUCT)
            PUSH(context, factors.members, kernel->members.items[i]);
    return index_in(kernel_footprint(context, plan, &factors).loaded, loaded) >= 0;
}

static const char *why_own_kernel(const struct group *group) {
    switch (group->kernel->kind) {
    case KERNEL_MATMUL:
        return "each product starts a kernel, unless `fuse` asks otherwise";
    case KERNEL_CHAIN:
        return "a chain starts once all that its tiles read is stored";
    case KERNEL_SCAN:
    case KERNEL_SORT:
        return "a scan or a sort walks whole lines, in a kernel of its own";
    case KERNEL_WRITE:
        return "a scatter_set walks its updates, in a kernel of its own";
    case KERNEL_ROWS:
        break;
    }
    return group->sealed ? "a scatter_add walks its updates, in a kernel of its own"
                         : group->refusals.items[0].reason;
}

static const char *why_loaded(const struct grouping *grouping, const struct group *group,
                              const struct node *loaded) {
    const struct value_state *value = value_of(grouping, loaded);
    const struct kernel *kernel = group->kernel;
    if (value->has_barrier)
        return "a barrier stores it";
    if (value->home->kernel->prepares && !kernel->prepares)
        return "it depends on constants alone, and is computed once";
    if (value->is_staged)
        return "a scatter_set must not read what it overwrites";
    if (kernel->kind == KERNEL_MATMUL && is_factor(grouping->plan, kernel, loaded))
        return "a product reads each element of its operand many times, so that is finished first";
    if (kernel->kind != KERNEL_ROWS || group->sealed)
        return why_own_kernel(group);
    for (int i = 0; i < group->refusals.count; i++)
        if (group->refusals.items[i].by == value->home)
            return group->refusals.items[i].reason;
    return "work joins only the last kernel that it depends on, which is a later one";
}

static void explain_kernel(const struct grouping *grouping, const struct group *group) {
    struct plan *plan = grouping->plan;
    const struct kernel *kernel = group->kernel;
    node_list loaded = kernel_footprint(grouping->context, plan, kernel).loaded;
    int first = plan->boundaries.count;
    for (int i = 0; i < loaded.count; i++) {
        const struct node *node = loaded.items[i];
        bool is_new = node->op != OP_INPUT;
        for (int j = first; j < plan->boundaries.count; j++)
            is_new &= plan->boundaries.items[j].from != plan->stored_by[node->id];
        if (is_new)
            PUSH(grouping->context, plan->boundaries,
                 (struct boundary){plan->stored_by[node->id], kernel, node,
                                   why_loaded(grouping, group, node)});
    }
    if (plan->boundaries.count == first && kernel->position > 0)
        PUSH(grouping->context, plan->boundaries,
             (struct boundary){.to = kernel, .reason = why_own_kernel(group)});
}

void explain_boundaries(const struct grouping *grouping) {
    int count = grouping->plan->kernels.count;
    const struct group **in_order = NEW(grouping->context, const struct group *, count);
    for (int i = 0; i < grouping->groups.count; i++)
        if (grouping->groups.items[i]->kernel->members.count)
            in_order[grouping->groups.items[i]->kernel->position] = grouping->groups.items[i];
    for (int i = 0; i < count; i++)
        explain_kernel(grouping, in_order[i]);
}
