#include "ir/node.h"

#include "ir/einsum.h"

#include <string.h>

axis_set node_axes(const struct node *node, int attribute) {
    axis_set axes = 0;
    for (int i = 0; i < (int)node->attributes[attribute]->count; i++)
        axes |= axis_bit(node_axis(node, attribute, i));
    return axes;
}

enum op reduce_op(const struct node *reduce) {
    enum op op = OP_COUNT;
    op_from_name(reduce->attributes[0]->text, reduce->attributes[0]->count, &op);
    return op;
}

bool is_windowed(const struct node *node) {
    while (node->op == OP_PERMUTE || node->op == OP_RESHAPE)
        node = node->operands[0];
    return node->op == OP_WINDOW;
}

bool same_shape(const struct node *a, const struct node *b) {
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] != b->shape[i])
            return false;
    return true;
}

const struct dim *node_elements(struct context *context, const struct node *node) {
    return dim_product(context, node->shape, node->rank);
}

static struct contraction grouped_contraction_of(const struct node *grouped) {
    const struct node *a = grouped->operands[0], *b = grouped->operands[1];
    int row = !groups_rows(grouped), column = row + 1, step = row + 2, group = row ? 0 : 3;
    struct contraction contraction = {
        .label_count = 4,
        .labels = {{row, step}, {step, column}},
        .in_operand = {all_axes(4) & ~axis_bit(column), all_axes(4) & ~axis_bit(row)},
        .summed = axis_bit(step)};
    if (groups_rows(grouped))
        memcpy(contraction.labels[1], (int[]){group, step, column}, 3 * sizeof(int));
    contraction.extents[row] = a->shape[0];
    contraction.extents[step] = a->shape[1];
    contraction.extents[column] = b->shape[b->rank - 1];
    contraction.extents[group] = grouped->operands[2]->shape[0];
    return contraction;
}

struct contraction contraction_of(const struct node *contract) {
    if (contract->op == OP_GROUPED_CONTRACT)
        return grouped_contraction_of(contract);
    struct contraction contraction = {.label_count = contract->rank};
    struct einsum einsum;
    einsum_parse(contract->attributes[0]->text, &einsum);
    for (int side = 0; side < 2; side++) {
        const struct node *operand = contract->operands[side];
        for (int axis = 0; axis < operand->rank; axis++) {
            int label = einsum.labels[side][axis];
            contraction.labels[side][axis] = label;
            contraction.in_operand[side] |= axis_bit(label);
            contraction.extents[label] = operand->shape[axis];
            if (label >= contract->rank)
                contraction.summed |= axis_bit(label);
            if (label >= contraction.label_count)
                contraction.label_count = label + 1;
        }
    }
    return contraction;
}

const char *shape_text(struct context *context, const struct graph *graph,
                       const struct dim *const *shape, int rank) {
    struct text text = {0};
    append(context, &text, "[");
    for (int i = 0; i < rank; i++)
        append(context, &text, "%s%s", i ? ", " : "",
               dim_text(context, shape[i], graph->symbols.items));
    append(context, &text, "]");
    return text.bytes;
}

const char *type_text(struct context *context, const struct graph *graph, const struct node *node) {
    return formatted(context, "%s%s", dtype_table[node->dtype].name,
                     shape_text(context, graph, node->shape, node->rank));
}
