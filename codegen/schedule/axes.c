#include "codegen/schedule/axes.h"

struct axes axes_of(const struct builder *builder, const struct dim *const *shape, axis_set set) {
    struct axes axes = {0};
    for (int axis = 0; axis < MAX_LABELS; axis++) {
        if (has_axis(set, axis)) {
            axes.numbers[axes.count] = axis;
            axes.shape[axes.count++] = shape[axis];
        }
    }
    axes.extent = dim_product(builder->context, axes.shape, axes.count);
    return axes;
}

axis_set set_of(const struct axes *axes) {
    axis_set set = 0;
    for (int i = 0; i < axes->count; i++)
        set |= axis_bit(axes->numbers[i]);
    return set;
}

void spread_axes(struct builder *builder, const struct axes *axes, const struct expr *flat,
                 struct point *point) {
    const struct expr *indices[MAX_LABELS];
    index_unflatten(builder->pool, flat, axes->shape, axes->count, indices);
    for (int i = 0; i < axes->count; i++)
        point->at[axes->numbers[i]] =
            dim_equals(axes->shape[i], 1) ? index_constant(builder->pool, 0) : indices[i];
}

const struct expr *flatten_axes(struct builder *builder, const struct axes *axes,
                                const struct point *point) {
    const struct expr *indices[MAX_LABELS];
    for (int i = 0; i < axes->count; i++)
        indices[i] = point->at[axes->numbers[i]];
    return index_flatten(builder->pool, indices, axes->shape, axes->count);
}
