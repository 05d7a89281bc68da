// A contraction as batches of rows by columns by depth.
#include "codegen/schedule/product/product.h"

#include <stdlib.h>

enum {
    TYPICAL_EXTENT = 64
};

static axis_set own_labels(const struct contraction *contraction, int side) {
    return contraction->in_operand[side] & ~contraction->in_operand[1 - side];
}

const struct dim *own_extent(const struct product *product, int side) {
    const struct contraction *contraction = &product->contraction;
    return axes_of(product->builder, contraction->extents, own_labels(contraction, side)).extent;
}

const struct dim *usual_rows(const struct product *product) {
    return product->ragged == RAGGED_ROWS
               ? blocks_of(product->builder, product->rows.extent, product->batch.extent)
               : product->rows.extent;
}

const struct dim *task_batches(const struct product *product) {
    return product->ragged == RAGGED_ROWS ? fixed(product->builder, 1) : product->batch.extent;
}

// The summed labels in the order in which operand `side` has them.
static struct axes depth_axes(const struct product *product, int side) {
    const struct contraction *contraction = &product->contraction;
    struct axes axes = axes_of(product->builder, contraction->extents, contraction->summed);
    for (int axis = 0, count = 0; count < axes.count; axis++) {
        int label = contraction->labels[side][axis];
        if (has_axis(contraction->summed, label)) {
            axes.numbers[count] = label;
            axes.shape[count++] = contraction->extents[label];
        }
    }
    return axes;
}

static int windowed_side(const struct product *product) {
    struct node *const *operands = product->member->node->operands;
    if (is_windowed(operands[0]) != is_windowed(operands[1]))
        return is_windowed(operands[1]);
    struct context *context = product->builder->context;
    return dim_is_at_most(context, node_elements(context, operands[0]),
                          node_elements(context, operands[1]));
}

// How far apart each label's elements lie in an operand, at typical sizes.
static void measure_strides(const struct product *product, int side, int64_t *strides) {
    struct builder *builder = product->builder;
    struct context *context = builder->context;
    const struct contraction *contraction = &product->contraction;
    struct point point = {0};
    for (int label = 0; label < contraction->label_count; label++)
        point.at[label] = expr_variable(builder->pool, "label", contraction->extents[label]);
    int count = product->lowering->memory->plan->graph->symbols.count;
    int64_t *symbols = NEW(context, int64_t, count + 1);
    for (int i = 0; i < count; i++)
        symbols[i] = TYPICAL_EXTENT;
    const struct expr *value = lower_factor(product->lowering, product->member->node, side, &point);
    expr_list parts = exprs_below(context, &value, 1);
    for (int i = 0; i < parts.count; i++) {
        for (int label = 0; parts.items[i]->kind == EXPR_LOAD && label < contraction->label_count;
             label++) {
            int64_t stride = 0;
            dim_evaluate(index_coefficient(context, parts.items[i]->operands[0], point.at[label]),
                         symbols, &stride);
            if (stride > strides[label] || stride < -strides[label])
                strides[label] = llabs(stride);
        }
    }
}

static void sort_by_stride(struct axes *axes, const int64_t *strides) {
    for (int i = 1; i < axes->count; i++) {
        int label = axes->numbers[i], at = i;
        const struct dim *extent = axes->shape[i];
        for (; at > 0 && strides[axes->numbers[at - 1]] < strides[label]; at--) {
            axes->numbers[at] = axes->numbers[at - 1];
            axes->shape[at] = axes->shape[at - 1];
        }
        axes->numbers[at] = label;
        axes->shape[at] = extent;
    }
}

// Windows are gathered in the order in which their elements lie.
static void follow_windows(struct product *product) {
    int side = windowed_side(product);
    int64_t strides[MAX_LABELS] = {0};
    measure_strides(product, side, strides);
    sort_by_stride(&product->depth, strides);
    sort_by_stride(side == product->plan.right ? &product->columns : &product->rows, strides);
}

static void span_labels(struct product *product) {
    struct builder *builder = product->builder;
    product->batch_index = counter(builder, "batch", product->batch.extent);
    product->row = expr_variable(builder->pool, "row", product->rows.extent);
    product->column = expr_variable(builder->pool, "column", product->columns.extent);
    product->step = expr_variable(builder->pool, "step", product->depth.extent);
    spread_axes(builder, &product->batch, product->batch_index, &product->point);
    spread_axes(builder, &product->rows, product->row, &product->point);
    spread_axes(builder, &product->columns, product->column, &product->point);
    const struct expr *step = product->step;
    if (product->ragged == RAGGED_DEPTH) {
        product->first_step = expr_variable(builder->pool, "first_step", step->dim);
        step = index_add(builder->pool, product->first_step, step);
    }
    spread_axes(builder, &product->depth, step, &product->point);
}

void arrange_right(struct product *product, int right, int depth_side) {
    struct builder *builder = product->builder;
    const struct contraction *contraction = &product->contraction;
    const struct dim *const *extents = contraction->extents;
    axis_set both = contraction->in_operand[0] & contraction->in_operand[1];
    product->plan.right = right;
    product->depth_side = depth_side;
    product->batch = axes_of(builder, extents, both & ~contraction->summed);
    product->rows = axes_of(builder, extents, own_labels(contraction, 1 - right));
    product->columns = axes_of(builder, extents, own_labels(contraction, right));
    product->depth = depth_axes(product, depth_side);
    if (builder->has_runs)
        follow_windows(product);
    span_labels(product);
    product->right_value =
        lower_factor(product->lowering, product->member->node, right, &product->point);
    product->right = recognise_quantized(product, product->right_value);
}

void arrange_product(struct product *product, int right, int depth_side) {
    arrange_right(product, right, depth_side);
    product->left_value =
        lower_factor(product->lowering, product->member->node, 1 - right, &product->point);
    product->left = recognise_quantized(product, product->left_value);
}

struct factor whole_left(const struct product *product) {
    return (struct factor){product->left_value, whole_span(product->builder, product->row),
                           whole_span(product->builder, product->step)};
}

struct factor whole_right(const struct product *product) {
    return (struct factor){product->right_value, whole_span(product->builder, product->column),
                           whole_span(product->builder, product->step)};
}

// The label along which an output has unit stride, or else the result's last.
static int fastest_label(const struct product *product) {
    const struct kernel *kernel = product->lowering->kernel;
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        layout_list layouts = product->lowering->memory->layouts[member->node->id];
        if (!member->stored || !layouts.count || member->follows || member->role == MEMBER_SIDE)
            continue;
        for (int axis = 0; axis < member->node->rank; axis++)
            if (dim_equals(layouts.items[0].strides[axis], 1))
                return member->axes[axis];
    }
    return kernel->rank - 1;
}

bool has_fastest_axis(const struct product *product, int side) {
    int label = fastest_label(product);
    return label >= 0 && has_axis(own_labels(&product->contraction, side), label);
}
