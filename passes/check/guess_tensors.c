// Guessing types and tensors that fit the call that they are for.
#include "passes/check/guess.h"

#include "ir/build.h"

#include <math.h>
#include <string.h>

static struct shape guess_shape(struct instance *instance) {
    struct shape shape = {0};
    for (int rank = one_in(instance, 2) ? 2 : instance_choose(instance, 4); rank > 0; rank--)
        shape_insert(&shape, 0, guess_extent(instance));
    return shape;
}

struct shape guess_part(struct instance *instance, struct shape whole, bool as_in_numpy) {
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
struct node *guess_tensor(struct instance *instance, const char *name, struct tensor_type wanted) {
    static const double constants[] = {0, 1, -1, 2, 0.5, 3, 4, 0.1, -2, -0.5, -0.0, -INFINITY};
    struct graph *graph = instance->graph;
    int kind = instance_choose(instance, 12);
    if (kind > 2)
        return new_input(instance, name, wanted.dtype, wanted.shape);
    double constant = constants[instance_choose(instance, COUNT_OF(constants))];
    instance->guessed_infinity |= kind < 2 && isinf(constant);
    struct node *scalar = kind == 2 ? new_input(instance, name, wanted.dtype, (struct shape){0})
                                    : build_real(graph, wanted.dtype, constant);
    return build_broadcast(graph, scalar, wanted.shape.extents, wanted.shape.rank, NULL);
}

// ---- Arguments ----------------------------------------------------------------------------------

// The shape of a contraction's operand, from a given spec and from the other operand if it is
// known.
static struct shape shape_from_spec(struct instance *instance, const struct site *site, int side) {
    const char *spec = site_argument(site, "spec").text, *comma = strchr(spec, ',');
    const char *own = side && comma ? comma + 1 : spec, *other = side || !comma ? spec : comma + 1;
    const struct node *known = site_subject(site);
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
    const struct node *subject = site_subject(site);
    struct shape shape = subject ? shape_from_node(subject) : site->result.shape;
    if (site_is(site, OP_BROADCAST)) {
        shape_from_list(site_argument(site, "shape"), &shape);
        return guess_part(instance, shape, false);
    }
    if (site_is(site, OP_CONTRACT) && site_argument(site, "spec").kind == VALUE_TEXT)
        return shape_from_spec(instance, site, parameter == site->callee->parameter_count - 1);
    if (site_is(site, OP_REDUCE) && shape.rank < GUESSED_MAX_RANK - 1 && one_in(instance, 2))
        shape_insert(&shape, instance_choose(instance, shape.rank + 1), guess_extent(instance));
    if (!subject)
        return shape;
    bool is_elementwise = site->callee->kind == CALLEE_PRIMITIVE &&
                          op_table[site->callee->op].op_class == CLASS_ELEMENTWISE;
    int kind = instance_choose(instance, is_elementwise ? 5 : 3);
    if (kind == 0 && !is_elementwise)
        return guess_shape(instance);
    return kind == 1 ? guess_part(instance, shape, true) : shape;
}

struct tensor_type type_for_argument(struct instance *instance, const struct site *site,
                                     int parameter) {
    const struct parameter *own = &site->callee->parameters[parameter];
    const struct node *subject = site_subject(site);
    struct tensor_type wanted = {subject ? subject->dtype : site->result.dtype,
                                 shape_for_argument(instance, site, parameter)};
    bool compares = site->callee->kind == CALLEE_PRIMITIVE && !subject &&
                    op_has(site->callee->op, TRAIT_PREDICATE);
    if (parameter_is(own, "condition"))
        wanted.dtype = DTYPE_BOOL;
    else if (parameter_is(own, "indices index seed offset"))
        wanted.dtype = DTYPE_S64;
    else if (compares || one_in(instance, site_is(site, OP_CAST) ? 2 : 16))
        wanted.dtype = guess_dtype(instance);
    return wanted;
}

static struct value guess_tensors(struct instance *instance, const struct site *site, int parameter,
                                  const char *name) {
    struct tensor_type wanted = type_for_argument(instance, site, parameter);
    const struct node *subject = site_subject(site);
    int count =
        site_is(site, OP_GATHER) && subject ? subject->rank : 1 + instance_choose(instance, 3);
    int varying = site_is(site, OP_CONCAT) ? instance_choose(instance, wanted.shape.rank) : -1;
    struct node *parts[MAX_RANK];
    for (int i = 0; i < count; i++) {
        parts[i] = new_input(instance, name, wanted.dtype, wanted.shape);
        if (varying >= 0 && one_in(instance, 2))
            wanted.shape.extents[varying] = guess_extent(instance);
    }
    return value_tensors(instance->context, parts, count);
}

struct value guess_argument(struct instance *instance, const struct site *site, int parameter,
                            const char *name) {
    const struct parameter *own = &site->callee->parameters[parameter];
    if (own->kind == PARAMETER_ANY && own->fallback && own->fallback->kind == EXPRESSION_NONE &&
        one_in(instance, 3))
        return (struct value){0};
    if (!takes_tensor(own))
        return guess_attribute(instance, site, own);
    if (own->kind == PARAMETER_TENSORS)
        return guess_tensors(instance, site, parameter, name);
    if (own->kind == PARAMETER_ANY && site_subject(site) && one_in(instance, 5))
        return one_in(instance, 2) ? value_real(0.25) : value_integer(instance->context, 2);
    return value_tensor(guess_tensor(instance, name, type_for_argument(instance, site, parameter)));
}
