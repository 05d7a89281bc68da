// Guessing an argument that is no tensor, by its parameter's name or else its default.
#include "passes/check/guess.h"

#include <string.h>

static void shuffle(struct instance *instance, int *items, int count) {
    for (int i = count - 1; i > 0; i--) {
        int other = instance_choose(instance, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

static struct value guess_order(struct instance *instance, int rank) {
    int order[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis;
    shuffle(instance, order, rank);
    // A swap is its own inverse, and so hides mistakes that a cycle shows.
    if (rank > 2 && one_in(instance, 2))
        for (int axis = 0, rotation = one_in(instance, 2) ? 1 : rank - 1; axis < rank; axis++)
            order[axis] = (axis + rotation) % rank;
    return value_integers(instance->context, order, rank);
}

// Where the axes of `own` go in a broadcast to `whole`, or any axes of `own` if there is none.
static struct value guess_axes(struct instance *instance, const struct site *site,
                               struct shape own) {
    int axes[MAX_RANK], count = 0;
    struct shape whole;
    if (!shape_from_list(site_argument(site, "shape"), &whole)) {
        for (int axis = 0; axis < own.rank; axis++)
            if (one_in(instance, 2) || (count == 0 && axis == own.rank - 1))
                axes[count++] = axis;
        return value_integers(instance->context, axes, count);
    }
    for (int axis = 0; axis < whole.rank && count < own.rank; axis++) {
        bool fits = own.extents[count] == whole.extents[axis] || dim_equals(own.extents[count], 1);
        if (fits && (whole.rank - axis == own.rank - count || !one_in(instance, 4)))
            axes[count++] = axis;
    }
    return value_integers(instance->context, axes, count);
}

// The same elements with neighbouring axes joined, two swapped, or an axis of 1 added.
static struct shape guess_reshape(struct instance *instance, struct shape own) {
    struct shape shape = {0};
    for (int axis = 0; axis < own.rank; axis++) {
        int kind = shape.rank ? instance_choose(instance, 5) : 4;
        if (kind < 2)
            shape.extents[shape.rank - 1] =
                dim_mul(instance->context, shape.extents[shape.rank - 1], own.extents[axis]);
        else if (dim_equals(own.extents[axis], 4) && one_in(instance, 2))
            for (int half = 0; half < 2; half++)
                shape_insert(&shape, shape.rank, dim_constant(instance->context, 2));
        else if (!dim_equals(own.extents[axis], 1) || one_in(instance, 2))
            shape_insert(&shape, shape.rank - (kind == 2), own.extents[axis]);
    }
    if (one_in(instance, 3))
        shape_insert(&shape, instance_choose(instance, shape.rank + 1),
                     dim_constant(instance->context, 1));
    return shape;
}

static struct shape guess_shape_argument(struct instance *instance, const struct site *site,
                                         struct shape own) {
    struct value indices = site_argument(site, "indices");
    if (indices.kind == VALUE_LIST) {
        struct shape table = {0};
        for (int i = 0; i < indices.count; i++)
            shape_insert(&table, 0, guess_extent(instance));
        return table;
    }
    if (!site_subject(site) || one_in(instance, 3))
        return site->result.shape;
    if (site_is(site, OP_RESHAPE))
        return guess_reshape(instance, own);
    if (!site_is(site, OP_BROADCAST))
        return guess_part(instance, own, true);
    for (int axis = 0; axis < own.rank; axis++)
        if (dim_equals(own.extents[axis], 1) && one_in(instance, 2))
            own.extents[axis] = guess_extent(instance);
    for (int added = instance_choose(instance, 3); added > 0 && own.rank < GUESSED_MAX_RANK;
         added--)
        shape_insert(&own, instance_choose(instance, own.rank + 1), guess_extent(instance));
    return own;
}

// Axes of equal extent are often paired, and then summed or kept as a batch axis.
static struct value guess_spec(struct instance *instance, const struct site *site) {
    const struct value *operands = site->arguments + site->callee->parameter_count - 2;
    if (site->callee->parameter_count < 3 || operands[0].kind != VALUE_TENSOR ||
        operands[1].kind != VALUE_TENSOR)
        return value_text("mk,kn->mn");
    const struct node *a = operands[0].node, *b = operands[1].node;
    char left[MAX_RANK + 1] = {0}, right[MAX_RANK + 1] = {0}, result[2 * MAX_RANK + 1] = {0};
    int kept[2 * MAX_RANK], count = 0;
    for (int j = 0; j < b->rank; j++)
        right[j] = (char)('A' + j);
    for (int i = 0; i < a->rank; i++) {
        left[i] = (char)('a' + i);
        int j = 0;
        while (j < b->rank &&
               (right[j] >= 'a' || b->shape[j] != a->shape[i] || one_in(instance, 3)))
            j++;
        if (j < b->rank)
            right[j] = left[i];
        if (j == b->rank || one_in(instance, 3))
            kept[count++] = (unsigned char)left[i];
    }
    for (int j = 0; j < b->rank; j++)
        if (right[j] < 'a')
            kept[count++] = (unsigned char)right[j];
    shuffle(instance, kept, count);
    for (int i = 0; i < count; i++)
        result[i] = (char)kept[i];
    return value_text(formatted(instance->context, "%s,%s->%s", left, right, result));
}

static struct value guess_size(struct instance *instance, const struct site *site,
                               struct shape own) {
    struct context *context = instance->context;
    struct value axis = site_argument(site, "axis"), times = site_argument(site, "times");
    if (axis.kind != VALUE_DIM || axis.dim->constant < 0 || axis.dim->constant >= own.rank)
        return value_dim(guess_extent(instance));
    const struct dim *extent = own.extents[axis.dim->constant];
    if (times.kind == VALUE_DIM)
        return value_dim(
            dim_offset(context, dim_mul(context, extent, times.dim), -one_in(instance, 3)));
    return one_in(instance, 3) ? value_dim(extent)
                               : value_integer(context, instance_choose(instance, 4));
}

static struct value guess_from_default(struct instance *instance,
                                       const struct parameter *parameter) {
    static const double reals[] = {0.5, 2, 0.25, 1.5};
    const struct expression *fallback = parameter->fallback;
    if (fallback && fallback->kind == EXPRESSION_BOOL)
        return value_bool(one_in(instance, 2));
    struct scope empty = {.graph = instance->graph};
    struct value usual =
        fallback ? scope_evaluate(&empty, fallback) : value_integer(instance->context, 0);
    if (usual.kind == VALUE_REAL && one_in(instance, 2))
        return value_real(reals[instance_choose(instance, COUNT_OF(reals))]);
    if (usual.kind == VALUE_DIM && !one_in(instance, 3))
        return value_integer(instance->context, instance_choose(instance, 5) - 1);
    return usual;
}

static struct value guess_anew(struct instance *instance, const struct site *site,
                               const struct parameter *parameter) {
    static const char *const reducers[] = {"add", "add", "max", "min", "mul"};
    struct context *context = instance->context;
    const struct node *subject = site_subject(site);
    struct shape own = subject ? shape_from_node(subject) : site->result.shape;
    bool is_definition = site->callee->kind == CALLEE_DEFINITION;
    if (parameter_is(parameter, "axis") ||
        (parameter_is(parameter, "axes") && is_definition && one_in(instance, 2)))
        return value_integer(context, instance_choose(instance, own.rank) -
                                          (is_definition && one_in(instance, 2) ? own.rank : 0));
    if (parameter_is(parameter, "axes"))
        return guess_axes(instance, site, own);
    if (parameter_is(parameter, "order"))
        return guess_order(instance, own.rank);
    if (parameter_is(parameter, "shape")) {
        struct shape shape = guess_shape_argument(instance, site, own);
        return value_dims(context, shape.extents, shape.rank);
    }
    if (parameter_is(parameter, "dtype"))
        return value_dtype(one_in(instance, 2) ? site->result.dtype : guess_dtype(instance));
    if (parameter_is(parameter, "op"))
        return value_text(reducers[instance_choose(instance, COUNT_OF(reducers))]);
    if (parameter_is(parameter, "spec"))
        return guess_spec(instance, site);
    if (parameter_is(parameter, "size"))
        return guess_size(instance, site, own);
    return guess_from_default(instance, parameter);
}

// Guards often ask for two attributes to be equal.
struct value guess_attribute(struct instance *instance, const struct site *site,
                             const struct parameter *parameter) {
    void **last =
        table_slot(instance->context, &instance->guessed, parameter->name, strlen(parameter->name));
    if (!*last || !one_in(instance, 4)) {
        struct value value = guess_anew(instance, site, parameter);
        *last = duplicate(instance->context, &value, sizeof value);
    }
    return *(struct value *)*last;
}
