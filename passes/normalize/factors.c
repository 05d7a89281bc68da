#include "passes/normalize/factors.h"

struct axis_class *class_create(struct context *context, const struct dim *extent) {
    struct axis_class *axis = NEW(context, struct axis_class, 1);
    axis->extent = extent;
    axis->same = axis;
    return axis;
}

static struct axis_class *representative(struct axis_class *axis) {
    while (axis->same != axis) {
        axis->same = axis->same->same;
        axis = axis->same;
    }
    return axis;
}

void class_join(struct axis_class *a, struct axis_class *b) {
    representative(b)->same = representative(a);
}

// Opens the end of `run` until it is a whole class, and gives that, or NULL if none is left.
static struct axis_class *innermost(struct context *context, class_list *run) {
    while (run->count > 0) {
        struct axis_class *last = representative(run->items[run->count - 1]);
        if (dim_equals(last->extent, 1)) {
            run->count--;
        } else if (last->inner) {
            run->items[run->count - 1] = last->outer;
            PUSH(context, *run, last->inner);
        } else {
            return last;
        }
    }
    return NULL;
}

static bool split_off(struct context *context, struct axis_class *whole, struct axis_class *inner) {
    const struct dim *rest = dim_exact_div(context, whole->extent, inner->extent);
    if (!rest || (dim_is_constant(rest) && rest->constant <= 1))
        return false;
    whole->outer = class_create(context, rest);
    whole->inner = inner;
    return true;
}

void class_match(struct context *context, class_list *a, class_list *b) {
    for (;;) {
        struct axis_class *x = innermost(context, a), *y = innermost(context, b);
        if (!x || !y)
            break;
        if (x->extent == y->extent) {
            class_join(x, y);
            a->count--;
            b->count--;
        } else if (!split_off(context, x, y) && !split_off(context, y, x)) {
            break;
        }
    }
    a->count = b->count = 0;
}

void shape_append(struct shape *shape, const struct dim *extent) {
    if (shape->rank < MAX_RANK)
        shape->extents[shape->rank] = extent;
    shape->rank++;
}

void shape_append_factors(struct shape *shape, struct axis_class *axis) {
    axis = representative(axis);
    if (axis->inner) {
        shape_append_factors(shape, axis->outer);
        shape_append_factors(shape, axis->inner);
    } else if (!dim_equals(axis->extent, 1)) {
        shape_append(shape, axis->extent);
    }
}
