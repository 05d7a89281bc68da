#include "codegen/schedule/columns.h"

#include <string.h>

struct probe begin_probe(struct lowering *lowering) {
    struct probe probe = {lowering->builder, lowering->kernel};
    for (int axis = 0; axis < probe.kernel->rank; axis++)
        probe.point.at[axis] = counter(probe.builder, "axis", probe.kernel->shape[axis]);
    return probe;
}

int best_axis(const struct probe *probe, axis_set allowed, int load_weight, int store_weight) {
    int best = NO_AXIS, least = 0;
    for (int axis = 0; axis < probe->kernel->rank; axis++) {
        const struct expr *variable = probe->point.at[axis];
        if (!has_axis(allowed, axis) || variable->kind != EXPR_VARIABLE)
            continue;
        int cost = load_weight * scattered_operands(probe->builder, probe->stores, variable) +
                   store_weight * scattered_stores(probe->builder, probe->stores, variable);
        if (best == NO_AXIS || cost <= least) {
            best = axis;
            least = cost;
        }
    }
    return best;
}

static const struct dim *coefficient(const struct builder *builder, const struct expr *sum,
                                     const struct expr *variable) {
    for (int i = 0; sum->kind == EXPR_SUM && i < sum->operand_count; i++)
        if (sum->operands[i] == variable)
            return sum->coefficients[i];
    return fixed(builder, sum == variable);
}

// The index arithmetic that is used as a whole: addresses, dividends and positions.
static expr_list whole_indices(const struct probe *probe) {
    struct context *context = probe->builder->context;
    expr_list all = store_exprs(context, probe->stores), indices = {0};
    for (int i = 0; i < probe->stores.count; i++) {
        PUSH(context, indices, probe->stores.items[i].index);
        PUSH(context, indices, probe->stores.items[i].value);
    }
    for (int i = 0; i < all.count; i++)
        for (int j = 0; all.items[i]->kind != EXPR_SUM && j < all.items[i]->operand_count; j++)
            if (all.items[i]->operands[j]->dtype == DTYPE_S64)
                PUSH(context, indices, all.items[i]->operands[j]);
    return indices;
}

static bool continues(const struct probe *probe, expr_list indices, const struct axes *inner,
                      int axis) {
    const struct builder *builder = probe->builder;
    const struct expr *last = probe->point.at[inner->numbers[inner->count - 1]];
    for (int i = 0; i < indices.count; i++)
        if (coefficient(builder, indices.items[i], probe->point.at[axis]) !=
            times(builder, coefficient(builder, indices.items[i], last), inner->extent))
            return false;
    return true;
}

axis_set set_of(const struct axes *axes) {
    axis_set set = 0;
    for (int i = 0; i < axes->count; i++)
        set |= axis_bit(axes->numbers[i]);
    return set;
}

struct axes merged_axes(const struct probe *probe, int first, axis_set allowed) {
    const struct kernel *kernel = probe->kernel;
    struct axes axes =
        axes_of(probe->builder, kernel->shape, first == NO_AXIS ? 0 : axis_bit(first));
    expr_list indices = whole_indices(probe);
    for (int axis = kernel->rank - 1; axes.count && axis >= 0; axis--) {
        if (!has_axis(allowed & ~set_of(&axes), axis) || !continues(probe, indices, &axes, axis))
            continue;
        memmove(axes.numbers + 1, axes.numbers, (size_t)axes.count * sizeof *axes.numbers);
        memmove(axes.shape + 1, axes.shape, (size_t)axes.count++ * sizeof(struct dim *));
        axes.numbers[0] = axis;
        axes.shape[0] = kernel->shape[axis];
        axes.extent = times(probe->builder, axes.extent, kernel->shape[axis]);
        axis = kernel->rank;
    }
    return axes;
}

axis_set distinguished_axes(const struct probe *probe, const struct expr *index) {
    struct builder *builder = probe->builder;
    const struct expr *rest = index;
    const struct dim *stride = fixed(builder, 1);
    axis_set found = 0;
    for (int axis = probe->kernel->rank - 1; axis >= 0; axis--) {
        const struct expr *variable = probe->point.at[axis];
        if (has_axis(found, axis) || coefficient(builder, rest, variable) != stride ||
            variable->kind != EXPR_VARIABLE)
            continue;
        rest = index_step(builder->pool, rest, variable, dim_scale(builder->context, stride, -1));
        stride = times(builder, stride, variable->dim);
        found |= axis_bit(axis);
        axis = probe->kernel->rank;
    }
    return index_as_dim(rest) ? found : 0;
}
