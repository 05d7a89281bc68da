#include "codegen/schedule/rows/probe.h"

#include "codegen/schedule/totals.h"

#include <string.h>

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
        if (index_coefficient(builder->context, indices.items[i], probe->point.at[axis]) !=
            times(builder, index_coefficient(builder->context, indices.items[i], last),
                  inner->extent))
            return false;
    return true;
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
        if (has_axis(found, axis) ||
            index_coefficient(builder->context, rest, variable) != stride ||
            variable->kind != EXPR_VARIABLE)
            continue;
        rest = index_step(builder->pool, rest, variable, dim_scale(builder->context, stride, -1));
        stride = times(builder, stride, variable->dim);
        found |= axis_bit(axis);
        axis = probe->kernel->rank;
    }
    return index_as_dim(rest) ? found : 0;
}

static void probe_sum(struct lowering *lowering, struct probe *probe, const struct member *member) {
    struct builder *builder = lowering->builder;
    const struct node *node = member->node;
    struct total total = {member, OP_ADD, fixed(builder, 1), &placeholder_buffer};
    PUSH(builder->context, probe->stores,
         contribution(lowering, &total, index_constant(builder->pool, 0), &probe->point));
    probe->kept = node->op == OP_REDUCE ? probe->kernel->inner : 0;
    for (int i = 1; i < node->operand_count; i++)
        probe->kept |= distinguished_axes(
            probe, lower_at(lowering, node->operands[i], member->axes, &probe->point));
}

static void probe_row(struct lowering *lowering, struct probe *probe, const struct member *member) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct node *node = member->node;
    const struct expr *zero = index_constant(pool, 0);
    for (int i = 0; i < node->operand_count; i++) {
        const struct expr *term =
            lower_at(lowering, node->operands[i], member->axes, &probe->point);
        PUSH(pool->context, probe->stores, (struct store){&placeholder_buffer, zero, term});
    }
    bind_anchor(lowering, node, expr_load(pool, node->dtype, &placeholder_buffer, zero, NULL));
}

struct probe run_probe(struct lowering *lowering) {
    const struct kernel *kernel = lowering->kernel;
    struct probe probe = {lowering->builder, kernel, .kept = all_axes(kernel->rank),
                          .has_windows = lowering->memory->plan->has_windows};
    for (int axis = 0; axis < kernel->rank; axis++)
        probe.point.at[axis] = counter(probe.builder, "axis", kernel->shape[axis]);
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->role == MEMBER_ROW || member->role == MEMBER_LINE)
            probe_row(lowering, &probe, member);
        else if (member->role == MEMBER_SUM)
            probe_sum(lowering, &probe, member);
    }
    store_list stores = space_stores(lowering, &probe.point, false);
    for (int i = 0; i < stores.count; i++)
        PUSH(probe.builder->context, probe.stores, stores.items[i]);
    return probe;
}
