#include "passes/query.h"

static bool is_half_or_single(enum dtype dtype) {
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16 || dtype == DTYPE_F32;
}

bool is_half_cast(const struct node *node) {
    return node->op == OP_CAST && is_half_or_single(node->dtype) &&
           is_half_or_single(node->operands[0]->dtype);
}

bool is_batched(const struct node *node) {
    struct contraction product = contraction_of(node);
    return (product.in_operand[0] & product.in_operand[1] & ~product.summed) != 0;
}

bool is_all_zeros(struct context *context, struct node *node) {
    return value_equals(splat_value(context, node), value_real(0));
}

bool pads_with_zeros(struct context *context, const struct node *node) {
    int values = 0;
    for (int i = 0; node->op == OP_CONCAT && i < node->operand_count; i++)
        values += !is_all_zeros(context, node->operands[i]);
    return values == 1 && node->operand_count > 1;
}

int index_in(node_list nodes, const struct node *node) {
    for (int i = 0; i < nodes.count; i++)
        if (nodes.items[i] == node)
            return i;
    return -1;
}

int *count_uses(const struct graph *graph) {
    int *uses = NEW(graph->context, int, graph->node_count);
    node_list order = graph_order(graph->context, graph);
    for (int i = 0; i < order.count; i++)
        for (int j = 0; j < order.items[i]->operand_count; j++)
            uses[order.items[i]->operands[j]->id]++;
    for (int i = 0; i < graph->outputs.count; i++)
        uses[graph->outputs.items[i].node->id]++;
    return uses;
}

node_list output_nodes(const struct graph *graph) {
    node_list nodes = {0};
    for (int i = 0; i < graph->outputs.count; i++)
        PUSH(graph->context, nodes, graph->outputs.items[i].node);
    return nodes;
}
