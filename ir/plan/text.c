// The plan as `gradfuse dump --stage plan` shows it.
#include "ir/plan.h"

const char *kernel_name(const struct kernel *kernel) {
    switch (kernel->kind) {
    case KERNEL_ROWS:
        return "rows";
    case KERNEL_MATMUL:
        return "matmul";
    case KERNEL_CHAIN:
        return "chain";
    case KERNEL_SCAN:
        return "scan";
    case KERNEL_SORT:
        return "sort";
    case KERNEL_WRITE:
        return "write";
    }
    return NULL;
}

struct printer {
    struct context *context;
    const struct graph *graph;
    const char **names; // by id
    struct text text;
};

static const char *name_of(struct printer *printer, const struct node *node) {
    const char **name = &printer->names[node->id];
    if (!*name && node->name)
        *name = node->name;
    if (!*name)
        *name = formatted(printer->context, "%s.%d", op_table[node->op].name, node->id);
    return *name;
}

static void print_axes(struct printer *printer, const struct kernel *kernel, const char *label,
                       axis_set axes) {
    const struct dim *shape[MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < kernel->rank; axis++)
        if (has_axis(axes, axis))
            shape[rank++] = kernel->shape[axis];
    append(printer->context, &printer->text, " %s%s", label,
           shape_text(printer->context, printer->graph, shape, rank));
}

static void print_space(struct printer *printer, const struct kernel *kernel) {
    axis_set all = all_axes(kernel->rank);
    if (kernel->kind != KERNEL_CHAIN) {
        print_axes(printer, kernel, "", all);
        return;
    }
    print_axes(printer, kernel, "batch ", all & ~kernel->inner & ~kernel->queries);
    print_axes(printer, kernel, "queries ", kernel->queries);
    print_axes(printer, kernel, "keys ", kernel->inner);
}

static void print_anchor(struct printer *printer, const struct member *member) {
    static const char *const roles[] = {
        [MEMBER_PRODUCT] = "product",   [MEMBER_ROW] = "row",   [MEMBER_SUM] = "total",
        [MEMBER_CONSUMER] = "consumer", [MEMBER_SIDE] = "side", [MEMBER_LINE] = "line",
    };
    const struct node *node = member->node;
    const char *how = node->op == OP_SCATTER_ADD        ? "add"
                      : node->op != OP_GROUPED_CONTRACT ? node->attributes[0]->text
                      : groups_rows(node)               ? "of rows"
                                                        : "of the depth";
    append(printer->context, &printer->text, "  %-8s %s: %s = %s %s\n", roles[member->role],
           name_of(printer, node), type_text(printer->context, printer->graph, node),
           op_table[node->op].name, how);
}

static void print_fused(struct printer *printer, node_list computed) {
    int counts[OP_COUNT] = {0};
    for (int i = 0; i < computed.count; i++)
        counts[computed.items[i]->op]++;
    const char *lead = "  fused    ";
    for (enum op op = 0; op < OP_COUNT; op++) {
        enum op_class op_class = op_table[op].op_class;
        if (!counts[op] || (op_class != CLASS_ELEMENTWISE && op_class != CLASS_GATHER))
            continue;
        append(printer->context, &printer->text, "%s%s", lead, op_table[op].name);
        if (counts[op] > 1)
            append(printer->context, &printer->text, " x%d", counts[op]);
        lead = ", ";
    }
    if (lead[0] == ',')
        append(printer->context, &printer->text, "\n");
}

static void print_kernel(struct printer *printer, const struct plan *plan,
                         const struct kernel *kernel) {
    struct context *context = printer->context;
    struct footprint footprint = kernel_footprint(context, plan, kernel);
    append(context, &printer->text, "kernel %d: %s", kernel->position, kernel_name(kernel));
    print_space(printer, kernel);
    append(context, &printer->text, "%s", kernel->prepares ? ", only in the first run" : "");
    for (int i = 0; i < footprint.loaded.count; i++)
        append(context, &printer->text, "%s%s", i ? ", " : "\n  loads    ",
               name_of(printer, footprint.loaded.items[i]));
    append(context, &printer->text, "\n");
    for (int i = 0; i < kernel->members.count; i++)
        if (is_anchor(&kernel->members.items[i]) && kernel->kind != KERNEL_WRITE)
            print_anchor(printer, &kernel->members.items[i]);
    print_fused(printer, footprint.computed);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct node *node = kernel->members.items[i].node;
        if (kernel->members.items[i].stored)
            append(context, &printer->text, "  stores   %s: %s\n", name_of(printer, node),
                   type_text(context, printer->graph, node));
    }
}

static void print_boundary(struct printer *printer, const struct boundary *boundary) {
    if (boundary->from)
        append(printer->context, &printer->text, "boundary %d -> %d at %s: %s\n",
               boundary->from->position, boundary->to->position, name_of(printer, boundary->value),
               boundary->reason);
    else
        append(printer->context, &printer->text, "boundary before %d: %s\n", boundary->to->position,
               boundary->reason);
}

const char *plan_text(struct context *context, const struct plan *plan) {
    const struct graph *graph = plan->graph;
    struct printer printer = {context, graph, NEW(context, const char *, graph->node_count)};
    for (int i = 0; i < plan->destinations.count; i++) {
        const struct destination *at = &plan->destinations.items[i];
        if (at->node->op != OP_INPUT)
            printer.names[at->node->id] = graph->outputs.items[at->output].name;
    }
    for (int i = 0; i < plan->kernels.count; i++)
        print_kernel(&printer, plan, plan->kernels.items[i]);
    for (int i = 0; i < plan->warnings.count; i++)
        append(context, &printer.text, "note: %s\n", plan->warnings.items[i]);
    for (int i = 0; i < plan->notes.count; i++)
        append(context, &printer.text, "note: %s\n", plan->notes.items[i]);
    for (int i = 0; i < plan->boundaries.count; i++)
        print_boundary(&printer, &plan->boundaries.items[i]);
    return text_string(&printer.text);
}
