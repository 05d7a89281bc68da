// Types, and copying between a caller's tensors.
#include "capi/bind.h"
#include "ir/build.h"
#include "jit/run/overlap.h"

SAME_VALUE(DTYPE_BOOL, JIT_BOOL);

const char *jit_dtype_name(jit_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_table[dtype].name : NULL;
}

int jit_dtype_bits(jit_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_table[dtype].bits : 0;
}

struct copy {
    const jit_tensor *from, *to;
};

static bool check_description(struct context *context, const char *name, const jit_tensor *tensor) {
    if ((unsigned)tensor->dtype >= DTYPE_COUNT)
        return fail(context, FAILURE_INVALID, "`%s` has the unknown dtype %d", name,
                    (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > MAX_RANK)
        return fail(context, FAILURE_INVALID, "`%s` has rank %d; expected 0 to %d", name,
                    tensor->rank, MAX_RANK);
    return tensor->rank == 0 || tensor->shape ||
           fail(context, FAILURE_INVALID, "the shape of `%s` is NULL", name);
}

// The tensors must be what a graph of one cast would accept.
static bool check_tensors(struct context *context, const struct copy *copy) {
    if (!check_description(context, "from", copy->from) ||
        !check_description(context, "to", copy->to))
        return false;
    const struct dim *shape[MAX_RANK];
    for (int axis = 0; axis < copy->from->rank; axis++)
        shape[axis] = dim_constant(context, copy->from->shape[axis]);
    struct graph *graph = graph_create(context, NULL);
    struct node *from = graph_add_input(graph, "from", (enum dtype)copy->from->dtype, shape,
                                        copy->from->rank, NULL);
    return graph_add_output(graph, "to", build_cast(graph, from, (enum dtype)copy->to->dtype),
                            NULL) &&
           bind_caller_tensors(context, graph, copy->from, 1, copy->to, 1, NULL) &&
           !failed(context);
}

static void copy_tensor(struct context *context, void *data) {
    const struct copy *copy = data;
    const struct view *source = views_of(copy->from), *target = views_of(copy->to);
    if (!check_tensors(context, copy) || view_is_empty(target))
        return;
    if (view_overlaps_itself(target)) {
        fail(context, FAILURE_INVALID, "the strides of `to` put two elements in one place");
        return;
    }
    const struct tensor *from = tensors_of(context, source, 1),
                        *to = tensors_of(context, target, 1);
    struct tensor staged;
    if (!views_overlap(source, target)) {
        tensor_copy(from, to, 1);
    } else if (tensor_create(context, to->dtype, to->rank, to->shape, &staged)) {
        tensor_copy(from, &staged, 1);
        tensor_copy(&staged, to, 1);
        tensor_release(&staged);
    }
}

jit_status jit_tensor_copy(const jit_tensor *from, const jit_tensor *to) {
    REQUIRE(from);
    REQUIRE(to);
    return run_guarded(copy_tensor, &(struct copy){from, to});
}
