// Guessing an argument from its parameter's name and default, and from the call's other arguments.
#include "passes/check/instance.h"

#include "ir/build.h"

#include <math.h>
#include <string.h>

enum {
    GUESSED_MAX_RANK = 5
};

static bool one_in(struct instance *instance, int times) {
    return instance_choose(instance, times) == 0;
}

static const struct dim *guess_extent(struct instance *instance) {
    return instance->extents[instance_choose(instance, INSTANCE_EXTENTS)];
}

static struct shape shape_of(const struct node *node) {
    struct shape shape = {.rank = node->rank};
    for (int axis = 0; axis < node->rank; axis++)
        shape.extents[axis] = node->shape[axis];
    return shape;
}

static void insert_extent(struct shape *shape, int at, const struct dim *extent) {
    if (shape->rank == MAX_RANK)
        return;
    for (int axis = shape->rank++; axis > at; axis--)
        shape->extents[axis] = shape->extents[axis - 1];
    shape->extents[at] = extent;
}

struct shape guess_shape(struct instance *instance) {
    struct shape shape = {0};
    for (int rank = one_in(instance, 2) ? 2 : instance_choose(instance, 4); rank > 0; rank--)
        insert_extent(&shape, 0, guess_extent(instance));
    return shape;
}

// A shape that broadcasts to `whole`: by NumPy's rules, or else with any axes left out.
static struct shape guess_part(struct instance *instance, struct shape whole, bool as_in_numpy) {
    struct shape part = {0};
    int first = as_in_numpy ? instance_choose(instance, whole.rank + 1) : 0;
    for (int axis = first; axis < whole.rank; axis++)
        if (as_in_numpy || !one_in(instance, 3))
            part.extents[part.rank++] =
                one_in(instance, 5) ? dim_constant(instance->context, 1) : whole.extents[axis];
    return part;
}

enum dtype guess_dtype(struct instance *instance) {
    static const enum dtype common[] = {DTYPE_F32,  DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F64,
                                        DTYPE_BF16, DTYPE_F16, DTYPE_S32, DTYPE_S64, DTYPE_BOOL};
    return one_in(instance, 3) ? (enum dtype)instance_choose(instance, DTYPE_COUNT)
                               : common[instance_choose(instance, COUNT_OF(common))];
}

static struct node *new_input(struct instance *instance, const char *name, enum dtype dtype,
                              struct shape shape) {
    struct graph *graph = instance->graph;
    if (name[0] == '_' || table_find(&graph->input_names, name, strlen(name)))
        name = formatted(instance->context, "operand%d", graph->inputs.count);
    return graph_add_input(graph, name, dtype, shape.extents, shape.rank, NULL);
}

// Guards often ask for a constant, or for one value repeated.
struct node *guess_tensor(struct instance *instance, const char *name, struct wish wish) {
    static const double constants[] = {0, 1, -1, 2, 0.5, 3, 4, 0.1, -2, -0.5, -0.0, -INFINITY};
    struct graph *graph = instance->graph;
    int kind = instance_choose(instance, 12);
    if (kind > 2)
        return new_input(instance, name, wish.dtype, wish.shape);
    double constant = constants[instance_choose(instance, COUNT_OF(constants))];
    instance->guessed_infinity |= kind < 2 && isinf(constant);
    struct node *scalar = kind == 2 ? new_input(instance, name, wish.dtype, (struct shape){0})
                                    : build_real(graph, wish.dtype, constant);
    return build_broadcast(graph, scalar, wish.shape.extents, wish.shape.rank, NULL);
}

// ---- Reading a call site ------------------------------------------------------------------------

static bool is_named(const struct parameter *parameter, const char *names) {
    size_t length = strlen(parameter->name);
    for (const char *at = names; (at = strstr(at, parameter->name)); at += length)
        if ((at == names || at[-1] == ' ') && (at[length] == ' ' || at[length] == 0))
            return true;
    return false;
}

bool takes_tensor(const struct parameter *parameter) {
    if (parameter->kind != PARAMETER_ANY)
        return parameter->kind != PARAMETER_ATTRIBUTE;
    return (!parameter->fallback || parameter->fallback->kind == EXPRESSION_NONE) &&
           !is_named(parameter, "axis axes order shape dtype spec op start size step times before "
                                "after block classes");
}

static bool is_primitive(const struct site *site, enum op op) {
    return site->callee->kind == CALLEE_PRIMITIVE && site->callee->op == op;
}

static struct value argument_named(const struct site *site, const char *name) {
    for (int i = 0; i < site->callee->parameter_count; i++)
        if (strcmp(site->callee->parameters[i].name, name) == 0)
            return site->arguments[i];
    return (struct value){0};
}

// The first tensor among the arguments so far that is no condition, or NULL.
static const struct node *subject_of(const struct site *site) {
    for (int i = 0; i < site->callee->parameter_count; i++) {
        struct value argument = site->arguments[i];
        if (argument.kind == VALUE_LIST && argument.count > 0)
            argument = argument.items[0];
        if (argument.kind == VALUE_TENSOR && !is_named(&site->callee->parameters[i], "condition"))
            return argument.node;
    }
    return NULL;
}

static bool read_shape(struct value list, struct shape *shape) {
    if (list.kind != VALUE_LIST || list.count > MAX_RANK)
        return false;
    for (int axis = 0; axis < list.count; axis++)
        if (list.items[axis].kind != VALUE_DIM)
            return false;
    shape->rank = list.count;
    for (int axis = 0; axis < list.count; axis++)
        shape->extents[axis] = list.items[axis].dim;
    return true;
}

// ---- Tensors ------------------------------------------------------------------------------------

// The shape of a contraction's operand, from a given spec and from the other operand if it is
// known.
static struct shape shape_from_spec(struct instance *instance, const struct site *site, int side) {
    const char *spec = argument_named(site, "spec").text, *comma = strchr(spec, ',');
    const char *own = side && comma ? comma + 1 : spec, *other = side || !comma ? spec : comma + 1;
    const struct node *known = subject_of(site);
    struct shape shape = {0};
    for (; *own && !strchr(",-", *own) && shape.rank < MAX_RANK; own++) {
        const char *shared = memchr(other, *own, strcspn(other, ",-"));
        shape.extents[shape.rank++] =
            known && shared && shared - other < known->rank
                ? known->shape[shared - other]
                : instance->extents[(unsigned char)*own % INSTANCE_EXTENTS];
    }
    return shape;
}

static struct shape shape_for_argument(struct instance *instance, const struct site *site,
                                       int parameter) {
    const struct node *subject = subject_of(site);
    struct shape shape = subject ? shape_of(subject) : site->result.shape;
    if (is_primitive(site, OP_BROADCAST)) {
        read_shape(argument_named(site, "shape"), &shape);
        return guess_part(instance, shape, false);
    }
    if (is_primitive(site, OP_CONTRACT) && argument_named(site, "spec").kind == VALUE_TEXT)
        return shape_from_spec(instance, site, parameter == site->callee->parameter_count - 1);
    if (is_primitive(site, OP_REDUCE) && shape.rank < GUESSED_MAX_RANK - 1 && one_in(instance, 2))
        insert_extent(&shape, instance_choose(instance, shape.rank + 1), guess_extent(instance));
    if (!subject)
        return shape;
    bool is_elementwise = site->callee->kind == CALLEE_PRIMITIVE &&
                          op_table[site->callee->op].op_class == CLASS_ELEMENTWISE;
    int kind = instance_choose(instance, is_elementwise ? 5 : 3);
    if (kind == 0 && !is_elementwise)
        return guess_shape(instance);
    return kind == 1 ? guess_part(instance, shape, true) : shape;
}

struct wish wish_for_argument(struct instance *instance, const struct site *site, int parameter) {
    const struct parameter *own = &site->callee->parameters[parameter];
    const struct node *subject = subject_of(site);
    struct wish wish = {subject ? subject->dtype : site->result.dtype,
                        shape_for_argument(instance, site, parameter)};
    bool compares = site->callee->kind == CALLEE_PRIMITIVE && !subject &&
                    op_has(site->callee->op, TRAIT_PREDICATE);
    if (is_named(own, "condition"))
        wish.dtype = DTYPE_BOOL;
    else if (is_named(own, "indices index seed offset"))
        wish.dtype = DTYPE_S64;
    else if (compares || one_in(instance, is_primitive(site, OP_CAST) ? 2 : 16))
        wish.dtype = guess_dtype(instance);
    return wish;
}

static struct value guess_tensors(struct instance *instance, const struct site *site, int parameter,
                                  const char *name) {
    struct wish wish = wish_for_argument(instance, site, parameter);
    const struct node *subject = subject_of(site);
    int count =
        is_primitive(site, OP_GATHER) && subject ? subject->rank : 1 + instance_choose(instance, 3);
    int varying = is_primitive(site, OP_CONCAT) ? instance_choose(instance, wish.shape.rank) : -1;
    struct node *parts[MAX_RANK];
    for (int i = 0; i < count; i++) {
        parts[i] = new_input(instance, name, wish.dtype, wish.shape);
        if (varying >= 0 && one_in(instance, 2))
            wish.shape.extents[varying] = guess_extent(instance);
    }
    return value_tensors(instance->context, parts, count);
}

// ---- Attributes ---------------------------------------------------------------------------------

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
        for (int axis = 0, turn = one_in(instance, 2) ? 1 : rank - 1; axis < rank; axis++)
            order[axis] = (axis + turn) % rank;
    return value_integers(instance->context, order, rank);
}

// Where the axes of `own` go in a broadcast to `whole`, or any axes of `own` if there is none.
static struct value guess_axes(struct instance *instance, const struct site *site,
                               struct shape own) {
    int axes[MAX_RANK], count = 0;
    struct shape whole;
    if (!read_shape(argument_named(site, "shape"), &whole)) {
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
                insert_extent(&shape, shape.rank, dim_constant(instance->context, 2));
        else if (!dim_equals(own.extents[axis], 1) || one_in(instance, 2))
            insert_extent(&shape, shape.rank - (kind == 2), own.extents[axis]);
    }
    if (one_in(instance, 3))
        insert_extent(&shape, instance_choose(instance, shape.rank + 1),
                      dim_constant(instance->context, 1));
    return shape;
}

static struct shape guess_shape_argument(struct instance *instance, const struct site *site,
                                         struct shape own) {
    struct value indices = argument_named(site, "indices");
    if (indices.kind == VALUE_LIST) {
        struct shape table = {0};
        for (int i = 0; i < indices.count; i++)
            insert_extent(&table, 0, guess_extent(instance));
        return table;
    }
    if (!subject_of(site) || one_in(instance, 3))
        return site->result.shape;
    if (is_primitive(site, OP_RESHAPE))
        return guess_reshape(instance, own);
    if (!is_primitive(site, OP_BROADCAST))
        return guess_part(instance, own, true);
    for (int axis = 0; axis < own.rank; axis++)
        if (dim_equals(own.extents[axis], 1) && one_in(instance, 2))
            own.extents[axis] = guess_extent(instance);
    for (int added = instance_choose(instance, 3); added > 0 && own.rank < GUESSED_MAX_RANK;
         added--)
        insert_extent(&own, instance_choose(instance, own.rank + 1), guess_extent(instance));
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
    struct value axis = argument_named(site, "axis"), times = argument_named(site, "times");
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

static struct value guess_attribute(struct instance *instance, const struct site *site,
                                    const struct parameter *parameter) {
    static const char *const reducers[] = {"add", "add", "max", "min", "mul"};
    struct context *context = instance->context;
    const struct node *subject = subject_of(site);
    struct shape own = subject ? shape_of(subject) : site->result.shape;
    bool is_definition = site->callee->kind == CALLEE_DEFINITION;
    if (is_named(parameter, "axis") ||
        (is_named(parameter, "axes") && is_definition && one_in(instance, 2)))
        return value_integer(context, instance_choose(instance, own.rank) -
                                          (is_definition && one_in(instance, 2) ? own.rank : 0));
    if (is_named(parameter, "axes"))
        return guess_axes(instance, site, own);
    if (is_named(parameter, "order"))
        return guess_order(instance, own.rank);
    if (is_named(parameter, "shape")) {
        struct shape shape = guess_shape_argument(instance, site, own);
        return value_dims(context, shape.extents, shape.rank);
    }
    if (is_named(parameter, "dtype"))
        return value_dtype(one_in(instance, 2) ? site->result.dtype : guess_dtype(instance));
    if (is_named(parameter, "op"))
        return value_text(reducers[instance_choose(instance, COUNT_OF(reducers))]);
    if (is_named(parameter, "spec"))
        return guess_spec(instance, site);
    if (is_named(parameter, "size"))
        return guess_size(instance, site, own);
    return guess_from_default(instance, parameter);
}

// Guards often ask for two attributes to be equal.
static struct value guess_or_repeat(struct instance *instance, const struct site *site,
                                    const struct parameter *parameter) {
    void **last =
        table_slot(instance->context, &instance->guessed, parameter->name, strlen(parameter->name));
    if (!*last || !one_in(instance, 4)) {
        struct value value = guess_attribute(instance, site, parameter);
        *last = duplicate(instance->context, &value, sizeof value);
    }
    return *(struct value *)*last;
}

struct value guess_argument(struct instance *instance, const struct site *site, int parameter,
                            const char *name) {
    const struct parameter *own = &site->callee->parameters[parameter];
    if (own->kind == PARAMETER_ANY && own->fallback && own->fallback->kind == EXPRESSION_NONE &&
        one_in(instance, 3))
        return (struct value){0};
    if (!takes_tensor(own))
        return guess_or_repeat(instance, site, own);
    if (own->kind == PARAMETER_TENSORS)
        return guess_tensors(instance, site, parameter, name);
    if (own->kind == PARAMETER_ANY && subject_of(site) && one_in(instance, 5))
        return one_in(instance, 2) ? value_real(0.25) : value_integer(instance->context, 2);
    return value_tensor(guess_tensor(instance, name, wish_for_argument(instance, site, parameter)));
}
