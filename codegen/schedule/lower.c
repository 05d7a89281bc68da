#include "codegen/schedule/lower.h"

const struct buffer placeholder_buffer = {.space = SPACE_LOCAL};

void bind_anchor(struct lowering *lowering, const struct node *node, const struct expr *value) {
    void **slot =
        table_slot(lowering->builder->context, &lowering->anchors, &node->id, sizeof(int));
    if (*slot)
        lowering->lowered = (struct table){0};
    *slot = (void *)value;
}

const struct expr *bounded(struct builder *builder, const struct expr *guard,
                           const struct expr *index, const struct dim *extent) {
    struct expr_pool *pool = builder->pool;
    const struct expr *inside =
        expr_binary(pool, OP_AND, expr_binary(pool, OP_LE, index_constant(pool, 0), index),
                    expr_binary(pool, OP_LT, index, index_dim(pool, extent)));
    return guard ? expr_binary(pool, OP_AND, guard, inside) : inside;
}

// A value is asked for at `indices`. Where `guard` is false they may lie outside it, so nothing is
// loaded there, and the result is not used.
struct request {
    const struct node *node;
    const struct expr *guard;
    const struct expr *indices[MAX_RANK];
};

static const struct expr *lower_request(struct lowering *lowering, const struct request *request);

static const struct expr *load(struct lowering *lowering, const struct layout *layout,
                               const struct request *request) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct expr *index = layout_index(lowering, layout, request->node, request->indices);
    const struct buffer *buffer = storage_buffer(lowering, layout->storage);
    return expr_cast(pool, expr_load(pool, layout->dtype, buffer, index, request->guard),
                     request->node->dtype);
}

static const struct expr *lower_leaf(struct lowering *lowering, const struct request *request) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct node *node = request->node;
    if (node->op == OP_IOTA)
        return request->indices[0];
    if (node->op == OP_DIM)
        return index_dim(pool, node_dim(node, 0));
    if (node->op == OP_CONSTANT && dim_equals(node_elements(pool->context, node), 1))
        return expr_literal(pool, node->dtype,
                            scalar_load(node->dtype, node->attributes[2]->text, 0));
    return load(lowering, leaf_layout(lowering->memory, node), request);
}

static bool implies(const struct expr *condition, const struct expr *part) {
    return condition == part ||
           (condition->kind == EXPR_APPLY && condition->op == OP_AND &&
            (implies(condition->operands[0], part) || implies(condition->operands[1], part)));
}

// Whether `value` is a load that finds 0 unless `guard` holds.
static bool is_zero_unless(const struct expr *value, const struct expr *guard) {
    while (value->kind == EXPR_APPLY && value->op == OP_CAST)
        value = value->operands[0];
    return value->kind == EXPR_LOAD && value->operand_count == 2 &&
           implies(value->operands[1], guard);
}

static const struct expr *lower_concat(struct lowering *lowering, const struct request *request) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    const struct node *node = request->node;
    int axis = (int)node_integer(node, 0);
    const struct expr *value = NULL, *index = request->indices[axis];
    // Zeros around one load are what its guard gives anyway.
    const struct expr *zero = expr_real(pool, node->dtype, 0), *padded = zero;
    for (int i = 0; i < node->operand_count; i++) {
        struct request part = *request;
        part.node = node->operands[i];
        part.indices[axis] = index;
        const struct expr *inside = bounded(builder, NULL, index, part.node->shape[axis]);
        const struct expr *reached = expr_binary(pool, OP_LE, index_constant(pool, 0), index);
        part.guard = request->guard ? expr_binary(pool, OP_AND, request->guard, inside) : inside;
        if (inside != expr_bool(pool, false) && !dim_equals(part.node->shape[axis], 0)) {
            const struct expr *own = lower_request(lowering, &part);
            value = value ? expr_select(pool, reached, own, value) : own;
            if (own != zero)
                padded = padded == zero && is_zero_unless(own, inside) ? own : NULL;
        }
        index = index_sub(pool, index, index_dim(pool, part.node->shape[axis]));
    }
    return padded ? padded : value;
}

// Last axes that stay whole keep their indices. Under padding those have a range that no arithmetic
// could recover them from.
static void through_reshape(struct expr_pool *pool, const struct request *request,
                            struct request *below) {
    const struct node *node = request->node, *x = below->node;
    int from = node->rank, to = x->rank;
    while (from > 0 && to > 0) {
        if (node->shape[from - 1] == x->shape[to - 1])
            below->indices[--to] = request->indices[--from];
        else if (dim_equals(x->shape[to - 1], 1))
            to--;
        else
            break;
    }
    int first = 0;
    while (first < to - 1 && dim_equals(x->shape[first], 1))
        first++;
    index_unflatten(pool, index_flatten(pool, request->indices, node->shape, from),
                    x->shape + first, to - first, below->indices + first);
}

static void through_window(struct expr_pool *pool, const struct request *request,
                           struct request *below) {
    const struct node *node = request->node;
    int axis = (int)node_integer(node, 0), added = window_rank(node);
    below->indices[axis] = index_dim(pool, node_dim(node, 3));
    for (int i = 0; i < added; i++)
        below->indices[axis] = index_step(pool, below->indices[axis], request->indices[axis + i],
                                          window_step(node, i));
    for (int i = axis + added; i < node->rank; i++)
        below->indices[i + 1 - added] = request->indices[i];
}

// The request that a view with one operand passes on.
static struct request through_view(struct expr_pool *pool, const struct request *request) {
    const struct node *node = request->node, *x = node->operands[0];
    const struct expr *const *indices = request->indices;
    struct request below = *request;
    below.node = x;
    switch (node->op) {
    case OP_PERMUTE:
        for (int axis = 0; axis < node->rank; axis++)
            below.indices[node_axis(node, 0, axis)] = indices[axis];
        break;
    case OP_RESHAPE:
        through_reshape(pool, request, &below);
        break;
    case OP_BROADCAST:
        for (int axis = 0; axis < x->rank; axis++)
            below.indices[axis] = indices[node_axis(node, 1, axis)];
        break;
    case OP_SLICE:
        below.indices[node_integer(node, 0)] =
            index_step(pool, index_dim(pool, node_dim(node, 1)), indices[node_integer(node, 0)],
                       node_dim(node, 3));
        break;
    case OP_WINDOW:
        through_window(pool, request, &below);
        break;
    case OP_REPEAT:
        below.indices[node_integer(node, 0)] =
            index_quotient(pool, indices[node_integer(node, 0)], node_dim(node, 1));
        break;
    default:
        break;
    }
    for (int axis = 0; axis < x->rank; axis++)
        if (dim_equals(x->shape[axis], 1))
            below.indices[axis] = index_constant(pool, 0);
    return below;
}

static const struct expr *lower_operand(struct lowering *lowering, const struct request *request,
                                        int operand) {
    struct request below = *request;
    below.node = request->node->operands[operand];
    return lower_request(lowering, &below);
}

static bool covers_every_code(const struct expr *index, const struct dim *extent) {
    return index_is_nibble(index) && dim_is_constant(extent) && extent->constant >= TABLE_ENTRIES;
}

static const struct expr *lower_gather(struct lowering *lowering, const struct request *request) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct node *table = request->node->operands[0];
    struct request entry = {.node = table};
    const struct expr *inside = expr_bool(pool, true), *zero = expr_real(pool, table->dtype, 0);
    for (int axis = 0; axis < table->rank; axis++) {
        entry.indices[axis] =
            expr_cast(pool, lower_operand(lowering, request, 1 + axis), DTYPE_S64);
        if (!covers_every_code(entry.indices[axis], table->shape[axis]))
            inside = bounded(lowering->builder, inside, entry.indices[axis], table->shape[axis]);
    }
    if (inside == expr_bool(pool, false))
        return zero;
    // `inside` is enough for safety. With no more, a small table's entry depends on its index
    // alone.
    bool is_small = table->rank == 1 && is_at_most(table->shape[0], TABLE_ENTRIES);
    entry.guard =
        request->guard && !is_small ? expr_binary(pool, OP_AND, request->guard, inside) : inside;
    const struct expr *value = lower_request(lowering, &entry);
    bool is_zero_outside =
        value->kind == EXPR_LOAD && value->operand_count == 2 && value->operands[1] == entry.guard;
    return is_zero_outside ? value : expr_select(pool, inside, value, zero);
}

static const struct expr *compute(struct lowering *lowering, const struct request *request) {
    struct expr_pool *pool = lowering->builder->pool;
    const struct node *node = request->node;
    const struct kernel *store = lowering->memory->plan->stored_by[node->id];
    const struct expr *anchor = table_find(&lowering->anchors, &node->id, sizeof(int));
    if (anchor)
        return anchor;
    if (node_class(node) == CLASS_LEAF)
        return lower_leaf(lowering, request);
    if (store && store->position < lowering->kernel->position)
        return load(lowering, lowering->memory->layouts[node->id].items, request);
    if (node->op == OP_CONCAT)
        return lower_concat(lowering, request);
    if (node->op == OP_GATHER)
        return lower_gather(lowering, request);
    if (node_class(node) == CLASS_VIEW) {
        struct request below = through_view(pool, request);
        return lower_request(lowering, &below);
    }
    if (node_class(node) != CLASS_ELEMENTWISE)
        abandon(pool->context, FAILURE_INTERNAL, "no kernel computes a %s that kernel %d needs",
                op_table[node->op].name, lowering->kernel->position);

    const struct expr *operands[3] = {0};
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = lower_operand(lowering, request, i);
    return node->op == OP_CAST ? expr_cast(pool, operands[0], node->dtype)
                               : expr_apply(pool, node->op, operands);
}

// A scalar is always there to load, and is loaded once if it has no guard.
static bool needs_guard(const struct builder *builder, const struct request *request) {
    return request->guard && request->guard != expr_bool(builder->pool, true) &&
           request->node->rank > 0;
}

static const struct expr *lower_request(struct lowering *lowering, const struct request *request) {
    struct request key = *request;
    key.guard = needs_guard(lowering->builder, request) ? request->guard : NULL;
    size_t size = offsetof(struct request, indices) + (size_t)key.node->rank * sizeof(void *);
    void **slot = table_slot(lowering->builder->context, &lowering->lowered, &key, size);
    if (!*slot)
        *slot = (void *)compute(lowering, &key);
    return *slot;
}

const struct expr *lower_at(struct lowering *lowering, const struct node *node, const int8_t *axes,
                            const struct point *point) {
    struct request request = {.node = node};
    for (int axis = 0; axis < node->rank; axis++)
        request.indices[axis] = point->at[axes[axis]];
    return lower_request(lowering, &request);
}

const struct expr *lower_factor(struct lowering *lowering, const struct node *contract, int side,
                                const struct point *labels) {
    struct contraction contraction = contraction_of(contract);
    int8_t axes[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        axes[axis] = (int8_t)contraction.labels[side][axis];
    return lower_at(lowering, contract->operands[side], axes, labels);
}

struct point reduced_point(const struct member *member, const struct point *point) {
    struct point reduced = {0};
    axis_set dropped = node_axes(member->node, 1);
    for (int axis = 0, kept = 0; axis < member->node->operands[0]->rank; axis++)
        if (!has_axis(dropped, axis))
            reduced.at[kept++] = point->at[member->axes[axis]];
    return reduced;
}

const struct expr *scatter_target(struct lowering *lowering, const struct member *member,
                                  const struct point *point, struct point *target) {
    struct builder *builder = lowering->builder;
    const struct node *node = member->node;
    const struct expr *inside = expr_bool(builder->pool, true);
    for (int axis = 0; axis < node->rank; axis++) {
        const struct expr *index =
            lower_at(lowering, node->operands[1 + axis], member->axes, point);
        target->at[axis] = expr_cast(builder->pool, index, DTYPE_S64);
        inside = bounded(builder, inside, target->at[axis], node->shape[axis]);
    }
    return inside == expr_bool(builder->pool, true) ? NULL : inside;
}
