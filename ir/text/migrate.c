// Reading what release 0.1.0 wrote. There, every index outside a table gave 0 or was dropped, and
// two of the graphs that it generated marked a gap by the index -1. They are given the option that
// asks for that now. A sum of integers had 32 bits there, and its line says so.
#include "ir/build.h"
#include "ir/text/machine.h"

static struct node *beneath_views(struct node *node) {
    while (node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_PERMUTE)
        node = node->operands[0];
    return node;
}

static bool is_minus_one(struct context *context, struct node *node) {
    return value_equals(splat_value(context, node), value_integer(context, -1));
}

// select(q * step == distance, q, -1) with q = distance // step, in a strided slice's gradient.
static bool skips_between_steps(struct context *context, const struct node *select) {
    const struct node *test = select->operands[0], *quotient = select->operands[1];
    return is_minus_one(context, select->operands[2]) && quotient->op == OP_DIV &&
           (test->operands[0] == quotient->operands[0] ||
            test->operands[1] == quotient->operands[0]);
}

// select(row == padding, -1, row), in the gradient of PyTorch's embedding.
static bool skips_padding(struct context *context, const struct node *select) {
    return is_minus_one(context, select->operands[1]) &&
           select->operands[0]->operands[0] == select->operands[2];
}

static bool marks_gaps(struct context *context, struct value index, bool scatters) {
    for (int i = 0; index.kind == VALUE_LIST && i < index.count; i++)
        if (marks_gaps(context, index.items[i], scatters))
            return true;
    const struct node *node = index.kind == VALUE_TENSOR ? beneath_views(index.node) : NULL;
    return node && node->op == OP_SELECT && node->operands[0]->op == OP_EQ &&
           (skips_between_steps(context, node) || (scatters && skips_padding(context, node)));
}

const struct value *migrate_arguments(struct machine *machine, const struct callee *callee,
                                      const struct value *arguments) {
    struct context *context = machine->context;
    bool scatters = callee == primitive_callee(OP_SCATTER_ADD);
    int last = callee->parameter_count - 1;
    if ((!scatters && callee != primitive_callee(OP_GATHER) &&
         callee != stable_callee(machine->graph->library, "take")) ||
        (!scatters && arguments[last].kind != VALUE_NONE) ||
        !marks_gaps(context, arguments[1], scatters))
        return arguments;
    struct value *migrated = duplicate(context, arguments, (size_t)(last + 1) * sizeof *arguments);
    migrated[last] = unchecked_option(context, scatters ? OP_SCATTER_ADD : OP_GATHER);
    return migrated;
}

struct value migrate_result(struct machine *machine, struct value value, enum dtype stated) {
    struct graph *graph = machine->graph;
    if (value.kind != VALUE_TENSOR || value.node->op != OP_CALL || value.node->dtype == stated)
        return value;
    const struct callee *callee = node_callee(graph, value.node);
    bool accumulates = callee == stable_callee(graph->library, "sum") ||
                       callee == stable_callee(graph->library, "prod");
    if (!accumulates || !dtype_is(value.node->dtype, FAMILY_INTEGER) ||
        stated != dtype_table[value.node->operands[0]->dtype].accumulator)
        return value;
    return value_tensor(build_cast(graph, value.node, stated));
}
