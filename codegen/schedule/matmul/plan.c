// Which operand goes where, and where the sums go.
#include "codegen/schedule/matmul/matmul.h"

static axis_set own_labels(const struct contraction *contraction, int side) {
    return contraction->in_operand[side] & ~contraction->in_operand[1 - side];
}

// The summed labels in the order in which operand `side` has them.
static struct axes depth_axes(const struct matmul *matmul, int side) {
    const struct contraction *contraction = &matmul->contraction;
    struct axes axes = axes_of(matmul->builder, contraction->extents, contraction->summed);
    for (int axis = 0, count = 0; count < axes.count; axis++) {
        int label = contraction->labels[side][axis];
        if (has_axis(contraction->summed, label)) {
            axes.numbers[count] = label;
            axes.shape[count++] = contraction->extents[label];
        }
    }
    return axes;
}

void span_labels(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    matmul->batch_index = counter(builder, "batch", matmul->batch.extent);
    matmul->row = expr_variable(builder->pool, "row", matmul->rows.extent);
    matmul->column = expr_variable(builder->pool, "column", matmul->columns.extent);
    matmul->step = expr_variable(builder->pool, "step", matmul->depth.extent);
    spread_axes(builder, &matmul->batch, matmul->batch_index, &matmul->point);
    spread_axes(builder, &matmul->rows, matmul->row, &matmul->point);
    spread_axes(builder, &matmul->columns, matmul->column, &matmul->point);
    spread_axes(builder, &matmul->depth, matmul->step, &matmul->point);
}

static void lower_operands(struct matmul *matmul, int right, int depth_side) {
    struct builder *builder = matmul->builder;
    const struct contraction *contraction = &matmul->contraction;
    const struct dim *const *extents = contraction->extents;
    axis_set both = contraction->in_operand[0] & contraction->in_operand[1];
    matmul->right = right;
    matmul->batch = axes_of(builder, extents, both & ~contraction->summed);
    matmul->rows = axes_of(builder, extents, own_labels(contraction, 1 - right));
    matmul->columns = axes_of(builder, extents, own_labels(contraction, right));
    matmul->depth = depth_axes(matmul, depth_side);
    span_labels(matmul);
    const struct node *node = matmul->product->node;
    matmul->left_value = lower_factor(matmul->lowering, node, 1 - right, &matmul->point);
    matmul->right_value = lower_factor(matmul->lowering, node, right, &matmul->point);
    matmul->kind =
        choose_mma(builder->target, matmul->left_value->dtype, matmul->right_value->dtype);
    matmul->streamed = is_at_most(matmul->rows.extent, STREAMED_ROWS);
}

// The label along which an output has unit stride, or else the result's last.
static int fastest_label(const struct matmul *matmul) {
    const struct kernel *kernel = matmul->lowering->kernel;
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        layout_list layouts = matmul->lowering->memory->layouts[member->node->id];
        if (!member->stored || !layouts.count || member->follows || member->role == MEMBER_SIDE)
            continue;
        for (int axis = 0; axis < member->node->rank; axis++)
            if (dim_equals(layouts.items[0].strides[axis], 1))
                return member->axes[axis];
    }
    return kernel->rank - 1;
}

static int choose_right(const struct matmul *matmul) {
    const struct builder *builder = matmul->builder;
    const struct contraction *contraction = &matmul->contraction;
    struct node *const *operands = matmul->product->node->operands;
    const struct dim *own[2];
    for (int side = 0; side < 2; side++)
        own[side] = axes_of(builder, contraction->extents, own_labels(contraction, side)).extent;
    for (int side = 0; side < 2; side++)
        if (is_at_most(own[side], STREAMED_ROWS) &&
            !is_at_most(own[1 - side], own[side]->constant - 1))
            return 1 - side;
    for (int side = 0; side < 2; side++)
        if (choose_mma(builder->target, operands[1 - side]->dtype, operands[side]->dtype) ==
            MMA_INT8_FOURS)
            return side;
    int label = fastest_label(matmul);
    return label < 0 || !has_axis(own_labels(contraction, 0), label);
}

static int least_scattered(const struct matmul *matmul, const struct expr *value,
                           const struct expr *across) {
    int along_depth = scattered_loads(matmul->builder, value, matmul->step);
    int along_across = scattered_loads(matmul->builder, value, across);
    return along_depth < along_across ? along_depth : along_across;
}

void arrange_matmul(struct matmul *matmul) {
    int right = choose_right(matmul);
    lower_operands(matmul, right, right);
    if (matmul->depth.count > 1 && least_scattered(matmul, matmul->left_value, matmul->row) >
                                       least_scattered(matmul, matmul->right_value, matmul->column))
        lower_operands(matmul, right, 1 - right);
    for (int i = 0; i < matmul->columns.count; i++)
        matmul->lowering->order[matmul->columns.numbers[i]] += MAX_RANK;
}

// What `value` adds to `product`, 0 if it is the product itself, or NULL if it is not such a sum.
static const struct expr *addend_of(struct builder *builder, const struct expr *value,
                                    const struct expr *product) {
    const struct expr *zero = expr_real(builder->pool, product->dtype, 0);
    if (value == product)
        return zero;
    for (int side = 0; value->kind == EXPR_APPLY && value->op == OP_ADD && side < 2; side++) {
        const struct expr *other = value->operands[1 - side];
        if (expr_uses(builder->context, other, product))
            continue;
        const struct expr *rest = addend_of(builder, value->operands[side], product);
        if (rest)
            return rest == zero ? other : expr_binary(builder->pool, OP_ADD, rest, other);
    }
    return NULL;
}

void find_direct_result(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    static const struct buffer nowhere = {.space = SPACE_LOCAL};
    const struct node *node = matmul->product->node;
    const struct expr *product =
        expr_load(builder->pool, node->dtype, &nowhere, matmul->column, NULL);
    bind_anchor(matmul->lowering, node, product);
    store_list stores = space_stores(matmul->lowering, &matmul->point, false);
    if (stores.count != 1 ||
        !dim_is_multiple(matmul->columns.extent, target_lanes(builder->target)))
        return;
    struct store store = stores.items[0];
    struct matrix matrix;
    store.value = addend_of(builder, store.value, product);
    if (store.value &&
        as_matrix(builder, store.buffer, store.index, whole_span(builder, matmul->row),
                  whole_span(builder, matmul->column), &matrix) &&
        dim_equals(matrix.column_stride, 1))
        matmul->direct = store;
}
