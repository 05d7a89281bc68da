// Which operand of a matmul is the left one, and which the right.
#include "codegen/schedule/matmul/matmul.h"

#include <math.h>

enum {
    SHORT_SIDE = 128,
    LARGE_EXTENT = 1024, // stands in for a symbolic one
};

// Costs, in vector multiply-adds.
static const double COPY_COST = 4;           // of packing a vector from a long run of memory
static const double TURN_COST = 1;           // of packing an element from across such runs
static const double TURNED_STORE_COST = 1.5; // of storing an element through a transpose
static const double FOLD_COST = 10;          // of adding up a vector's lanes
static const double LONE_VECTOR_COST = 1.5;  // in a tile one vector wide, each needs a load too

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

struct factor whole_left(struct matmul *matmul) {
    return (struct factor){matmul->left_value, whole_span(matmul->builder, matmul->row),
                           whole_span(matmul->builder, matmul->step)};
}

struct factor whole_right(struct matmul *matmul) {
    return (struct factor){matmul->right_value, whole_span(matmul->builder, matmul->column),
                           whole_span(matmul->builder, matmul->step)};
}

// An mma that needs no packing either does better, once three rows keep it busy.
static bool should_stream(struct matmul *matmul) {
    struct panels panels;
    return is_at_most(matmul->rows.extent, 2) ||
           (is_at_most(matmul->rows.extent, STREAMED_ROWS) &&
            !right_in_place(matmul->builder, matmul->kind, whole_right(matmul), &panels));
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
    matmul->streamed = should_stream(matmul);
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

static double extent_or_large(const struct dim *extent) {
    return dim_is_constant(extent) ? (double)extent->constant : LARGE_EXTENT;
}

static double packing_cost(struct builder *builder, bool turns, double elements) {
    return elements * (turns ? TURN_COST : COPY_COST / target_lanes(builder->target));
}

// Of the current arrangement.
static double estimate_cost(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    int lanes = panel_width(builder->target, matmul->kind) / builder->target->tile_vectors;
    double rows = extent_or_large(matmul->rows.extent),
           depth = extent_or_large(matmul->depth.extent),
           columns = extent_or_large(matmul->columns.extent), vectors = ceil(columns / lanes);
    bool turns_right = runs_along_depth(builder, whole_right(matmul));
    if (matmul->streamed && turns_right)
        return rows * columns * (ceil(depth / lanes) + FOLD_COST);

    double cost = rows * fmax(vectors, LONE_VECTOR_COST) * depth;
    if (!matmul->streamed && !can_prepare_right(matmul))
        cost += packing_cost(builder, turns_right, depth * columns);
    struct matrix matrix;
    if (!left_in_place(builder, matmul->kind, whole_left(matmul), &matrix))
        cost += packing_cost(builder, !runs_along_depth(builder, whole_left(matmul)), rows * depth);
    if (has_axis(own_labels(&matmul->contraction, 1 - matmul->right), fastest_label(matmul)))
        cost += rows * columns * TURNED_STORE_COST;
    return cost;
}

// A short side wastes lanes as the columns, and as the rows it does not pay for turning the other
// operand. Either may be the lesser evil.
static bool is_worth_weighing(const struct matmul *matmul) {
    return (matmul->streamed || mma_grouping(matmul->kind) == 1) &&
           (is_at_most(matmul->rows.extent, SHORT_SIDE) ||
            is_at_most(matmul->columns.extent, SHORT_SIDE));
}

void arrange_matmul(struct matmul *matmul) {
    int right = choose_right(matmul);
    lower_operands(matmul, right, right);
    if (is_worth_weighing(matmul)) {
        double cost = estimate_cost(matmul);
        lower_operands(matmul, 1 - right, 1 - right);
        if (estimate_cost(matmul) < cost)
            right = 1 - right;
        else
            lower_operands(matmul, right, right);
    }
    if (matmul->depth.count > 1 && least_scattered(matmul, matmul->left_value, matmul->row) >
                                       least_scattered(matmul, matmul->right_value, matmul->column))
        lower_operands(matmul, right, 1 - right);
    for (int i = 0; i < matmul->columns.count; i++)
        matmul->lowering->order[matmul->columns.numbers[i]] += MAX_RANK;
}
