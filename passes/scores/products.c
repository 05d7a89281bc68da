// Judging a contraction by its extents.
#include "passes/query.h"
#include "passes/scores.h"

int64_t extent_of(const struct dim *const *extents, axis_set axes) {
    int64_t product = 1;
    for (int axis = 0; axis < 2 * MAX_RANK; axis++)
        if (has_axis(axes, axis) &&
            (!dim_is_constant(extents[axis]) ||
             __builtin_mul_overflow(product, extents[axis]->constant, &product)))
            return INT64_MAX;
    return product;
}

bool is_within(int64_t depth, int limit) {
    return depth <= limit || depth == INT64_MAX;
}

bool is_shallow(const struct node *node, int limit) {
    if (node->op != OP_CONTRACT || !dtype_is(node->dtype, FAMILY_FLOAT))
        return false;
    struct contraction product = contraction_of(node);
    return is_within(extent_of(product.extents, product.summed), limit);
}

bool spans_at_least(const struct node *node, int64_t length) {
    struct contraction product = contraction_of(node);
    int64_t rows = extent_of(product.extents, product.in_operand[0] & ~product.in_operand[1]);
    int64_t columns = extent_of(product.extents, product.in_operand[1] & ~product.in_operand[0]);
    return (is_batched(node) || rows == columns) && rows >= length && columns >= length;
}

bool outgrows_operands(const struct node *node) {
    if (node->op != OP_CONTRACT || !dtype_is(node->dtype, FAMILY_FLOAT))
        return false;
    struct contraction product = contraction_of(node);
    return spans_at_least(node, extent_of(product.extents, product.summed));
}

bool has_many_classes(const struct node *node) {
    enum {
        MANY_CLASSES = 512,
        FEW_ROWS = 4
    };
    if (node->op != OP_CONTRACT || !dtype_is(node->dtype, FAMILY_FLOAT) || node->rank < 2 ||
        is_batched(node))
        return false;
    struct contraction product = contraction_of(node);
    int side = has_axis(product.in_operand[1], node->rank - 1);
    axis_set classes = product.in_operand[side] & ~product.summed;
    return extent_of(product.extents, classes) >= MANY_CLASSES &&
           extent_of(product.extents, all_axes(node->rank) & ~classes) > FEW_ROWS;
}
