// Interpreting one node: leaves, views, gathers and elementwise ops.
#include "ir/reference/reference.h"

#include "ir/index_check.h"

static bool evaluate(const struct interpreter *interpreter, const struct dim *dim, int64_t *value) {
    return dim_evaluate(dim, interpreter->symbols, value) ||
           fail(interpreter->context, FAILURE_LIMIT, "a dimension overflows 64 bits");
}

bool interpret_shape(const struct interpreter *interpreter, const struct node *node,
                     int64_t *shape) {
    int64_t elements = 1;
    bool overflows = false, empty = false;
    for (int axis = 0; axis < node->rank; axis++) {
        if (!evaluate(interpreter, node->shape[axis], &shape[axis]))
            return false;
        if (shape[axis] < 0)
            return fail(interpreter->context, FAILURE_INVALID, "%s has the negative extent %lld",
                        op_table[node->op].name, (long long)shape[axis]);
        overflows |= __builtin_mul_overflow(elements, shape[axis], &elements);
        empty |= shape[axis] == 0;
    }
    return empty || !overflows ||
           fail(interpreter->context, FAILURE_LIMIT, "the size of a tensor overflows 64 bits");
}

bool create_like(const struct interpreter *interpreter, const struct node *node, enum dtype dtype,
                 struct tensor *result) {
    int64_t shape[MAX_RANK];
    return interpret_shape(interpreter, node, shape) &&
           tensor_create(interpreter->context, dtype, node->rank, shape, result);
}

static bool interpret_leaf(const struct interpreter *interpreter, const struct node *node,
                           struct tensor *result) {
    int64_t shape[MAX_RANK], start = 0;
    if (node->op == OP_INPUT)
        return fail(interpreter->context, FAILURE_INTERNAL, "an input has no value of its own");
    if (!interpret_shape(interpreter, node, shape))
        return false;
    if (node->op == OP_CONSTANT) {
        *result =
            tensor_wrap(node->dtype, node->rank, shape, NULL, (void *)node->attributes[2]->text);
        return true;
    }
    if (node->op == OP_DIM && !evaluate(interpreter, node_dim(node, 0), &start))
        return false;
    if (!tensor_create(interpreter->context, DTYPE_S64, node->rank, shape, result))
        return false;
    for (int64_t i = 0, count = tensor_elements(result); i < count; i++)
        ((int64_t *)result->data)[i] = start + i;
    return true;
}

// The elements start, start + step, ... along one axis, with no reference held.
static struct tensor part_of(const struct tensor *tensor, int axis, int64_t start, int64_t size,
                             int64_t step) {
    struct tensor part = *tensor;
    part.storage = NULL;
    part.shape[axis] = size;
    if (tensor_elements(&part) > 0)
        part.offset += start * tensor->strides[axis];
    if (tensor_elements(&part) > 0 && size > 1)
        part.strides[axis] *= step;
    return part;
}

static bool interpret_slice(const struct interpreter *interpreter, const struct node *node,
                            const struct tensor *x, const int64_t *shape, struct tensor *result) {
    int axis = (int)node_integer(node, 0);
    int64_t start, last, step = node_integer(node, 3);
    if (!evaluate(interpreter, node_dim(node, 1), &start))
        return false;
    bool overflows = __builtin_mul_overflow(shape[axis] - 1, step, &last) ||
                     __builtin_add_overflow(last, start, &last);
    if (shape[axis] > 0 &&
        (overflows || start < 0 || last < 0 || start >= x->shape[axis] || last >= x->shape[axis]))
        return fail(interpreter->context, FAILURE_INVALID,
                    "a slice of %lld elements from %lld leaves an axis of extent %lld",
                    (long long)shape[axis], (long long)start, (long long)x->shape[axis]);
    *result = part_of(x, axis, start, shape[axis], step);
    result->storage = tensor_share(x).storage;
    return true;
}

static bool interpret_window(const struct interpreter *interpreter, const struct node *node,
                             const struct tensor *x, const int64_t *shape, struct tensor *result) {
    int axis = (int)node_integer(node, 0), added = window_rank(node);
    int64_t start, strides[MAX_RANK] = {0};
    if (!evaluate(interpreter, node_dim(node, 3), &start))
        return false;
    *result = tensor_wrap(x->dtype, node->rank, shape, strides, x->data);
    bool is_empty = tensor_elements(result) == 0;
    int64_t ends[] = {start, start};
    bool overflows = false;
    for (int i = 0; i < node->rank && !is_empty; i++) {
        int64_t step = 0, reach = 0;
        if (i < axis || i >= axis + added) {
            result->strides[i] = x->strides[i < axis ? i : i + 1 - added];
            continue;
        }
        if (!evaluate(interpreter, window_step(node, i - axis), &step))
            return false;
        overflows |= __builtin_mul_overflow(shape[i] - 1, step, &reach) ||
                     __builtin_add_overflow(ends[step > 0], reach, &ends[step > 0]);
        if (overflows || ends[0] < 0 || ends[1] >= x->shape[axis])
            break;
        result->strides[i] = shape[i] > 1 ? step * x->strides[axis] : 0;
    }
    if (!is_empty && (overflows || ends[0] < 0 || ends[1] >= x->shape[axis]))
        return fail(interpreter->context, FAILURE_INVALID,
                    "a window from %lld leaves an axis of extent %lld", (long long)start,
                    (long long)x->shape[axis]);
    result->offset = x->offset + (is_empty ? 0 : start * x->strides[axis]);
    result->storage = tensor_share(x).storage;
    return true;
}

struct repetition {
    const struct tensor *x, *result;
    int64_t times, size, groups, inner; // `inner` counts the elements behind the repeated axis
};

static void repeat_run(int64_t first, int count, const void *data) {
    const struct repetition *r = data;
    union scalar values[RUN_LENGTH];
    for (int done = 0; done < count;) {
        int64_t row = (first + done) / r->inner, column = (first + done) % r->inner;
        int64_t i = row % r->size, source = row / r->size * r->groups + i / r->times;
        // Either the rest of a row, or else copies of one element to the end of its group.
        int64_t length = r->inner > 1 ? r->inner - column : r->times - i % r->times;
        if (r->inner == 1 && length > r->size - i)
            length = r->size - i;
        if (length > count - done)
            length = count - done;
        tensor_read(r->x, source * r->inner + column, r->inner > 1 ? (int)length : 1,
                    values + done);
        for (int copy = 1; r->inner == 1 && copy < length; copy++)
            values[done + copy] = values[done];
        done += (int)length;
    }
    tensor_write(r->result, first, count, values);
}

static bool interpret_repeat(const struct interpreter *interpreter, const struct node *node,
                             const struct tensor *x, struct tensor *result) {
    int axis = (int)node_integer(node, 0);
    struct repetition r = {x, result, .groups = x->shape[axis], .inner = 1};
    if (!evaluate(interpreter, node_dim(node, 1), &r.times) ||
        !evaluate(interpreter, node_dim(node, 2), &r.size))
        return false;
    if (r.size > 0 && (r.times < 1 || (r.size - 1) / r.times >= r.groups))
        return fail(interpreter->context, FAILURE_INVALID,
                    "repeating %lld elements %lld times does not give %lld", (long long)r.groups,
                    (long long)r.times, (long long)r.size);
    if (!create_like(interpreter, node, x->dtype, result))
        return false;
    for (int i = axis + 1; i < x->rank && tensor_elements(result) > 0; i++)
        r.inner *= x->shape[i];
    for_each_run(tensor_elements(result), RUN_LENGTH, interpreter->threads, repeat_run, &r);
    return true;
}

static bool interpret_concat(const struct interpreter *interpreter, const struct node *node,
                             const struct tensor *parts, struct tensor *result) {
    if (!create_like(interpreter, node, parts[0].dtype, result))
        return false;
    int axis = (int)node_integer(node, 0);
    int64_t start = 0;
    for (int i = 0; i < node->operand_count; i++) {
        struct tensor place = part_of(result, axis, start, parts[i].shape[axis], 1);
        tensor_copy(&parts[i], &place, interpreter->threads);
        start += parts[i].shape[axis];
    }
    return true;
}

bool interpret_view(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, struct tensor *result) {
    const struct tensor *x = &operands[0];
    int64_t shape[MAX_RANK], strides[MAX_RANK] = {0};
    if (!interpret_shape(interpreter, node, shape))
        return false;
    switch (node->op) {
    case OP_SLICE:
        return interpret_slice(interpreter, node, x, shape, result);
    case OP_WINDOW:
        return interpret_window(interpreter, node, x, shape, result);
    case OP_REPEAT:
        return interpret_repeat(interpreter, node, x, result);
    case OP_CONCAT:
        return interpret_concat(interpreter, node, operands, result);
    case OP_RESHAPE:
        if (tensor_is_dense(x))
            break;
        if (!create_like(interpreter, node, x->dtype, result))
            return false;
        tensor_copy(x, result, interpreter->threads);
        return true;
    case OP_PERMUTE:
        for (int axis = 0; axis < x->rank; axis++)
            strides[axis] = x->strides[node_axis(node, 0, axis)];
        break;
    case OP_BROADCAST:
        for (int axis = 0; axis < x->rank; axis++)
            strides[node_axis(node, 1, axis)] = x->shape[axis] == 1 ? 0 : x->strides[axis];
        break;
    default:
        *result = tensor_share(x);
        return true;
    }
    *result =
        tensor_wrap(x->dtype, node->rank, shape, node->op == OP_RESHAPE ? NULL : strides, x->data);
    result->offset = x->offset;
    result->storage = tensor_share(x).storage;
    return true;
}

void locate(const struct tensor *table, const struct tensor *indices, int64_t first, int count,
            int64_t *positions) {
    union scalar index[RUN_LENGTH];
    for (int i = 0; i < count; i++)
        positions[i] = tensor_elements(table) > 0 ? 0 : -1;
    for (int axis = 0; axis < table->rank; axis++) {
        tensor_read(&indices[axis], first, count, index);
        for (int i = 0; i < count; i++) {
            int64_t at = index[i].integer;
            bool inside = positions[i] >= 0 && at >= 0 && at < table->shape[axis];
            positions[i] = inside ? positions[i] * table->shape[axis] + at : -1;
        }
    }
}

struct application {
    const struct node *node;
    const struct tensor *operands, *result;
};

static void gather_run(int64_t first, int count, const void *data) {
    const struct application *gather = data;
    int64_t positions[RUN_LENGTH];
    union scalar values[RUN_LENGTH] = {0};
    locate(&gather->operands[0], gather->operands + 1, first, count, positions);
    for (int i = 0; i < count; i++) {
        if (positions[i] >= 0)
            tensor_read(&gather->operands[0], positions[i], 1, &values[i]);
    }
    tensor_write(gather->result, first, count, values);
}

static void elementwise_run(int64_t first, int count, const void *data) {
    const struct application *work = data;
    const struct node *node = work->node;
    union scalar values[3][RUN_LENGTH];
    const union scalar *runs[] = {values[0], values[1], values[2]};
    for (int i = 0; i < node->operand_count; i++)
        tensor_read(&work->operands[i], first, count, values[i]);
    enum dtype dtype = node->operands[node->operand_count - 1]->dtype;
    if (node->op == OP_CAST)
        scalars_cast(dtype, node->dtype, count, values[0]);
    else
        scalars_apply(node->op, dtype, count, runs, values[0]);
    tensor_write(work->result, first, count, values[0]);
}

static bool fill_by_runs(const struct interpreter *interpreter, const struct node *node,
                         const struct tensor *operands, enum dtype dtype, struct tensor *result,
                         void (*run)(int64_t first, int count, const void *data)) {
    if (!create_like(interpreter, node, dtype, result))
        return false;
    struct application work = {node, operands, result};
    for_each_run(tensor_elements(result), RUN_LENGTH, interpreter->threads, run, &work);
    return true;
}

bool interpret_gather(const struct interpreter *interpreter, const struct node *node,
                      const struct tensor *operands, struct tensor *result) {
    return fill_by_runs(interpreter, node, operands, operands[0].dtype, result, gather_run);
}

bool interpret_scatter_set(const struct interpreter *interpreter, const struct node *node,
                           const struct tensor *operands, struct tensor *result) {
    const struct tensor *updates = &operands[node->operand_count - 1];
    if (!create_like(interpreter, node, operands[0].dtype, result))
        return false;
    tensor_copy(&operands[0], result, interpreter->threads);
    int64_t positions[RUN_LENGTH];
    union scalar values[RUN_LENGTH];
    for (int64_t first = 0, all = tensor_elements(updates); first < all; first += RUN_LENGTH) {
        int count = all - first < RUN_LENGTH ? (int)(all - first) : RUN_LENGTH;
        locate(result, operands + 1, first, count, positions);
        tensor_read(updates, first, count, values);
        for (int i = 0; i < count; i++)
            if (positions[i] >= 0)
                tensor_write(result, positions[i], 1, &values[i]);
    }
    return true;
}

static bool check_indices(const struct interpreter *interpreter, const struct node *node,
                          const struct tensor *indices) {
    struct index_range range = {node->attributes[2]->text};
    if (!evaluate(interpreter, node_dim(node, 0), &range.low) ||
        !evaluate(interpreter, node_dim(node, 1), &range.high))
        return false;
    union scalar run[RUN_LENGTH];
    for (int64_t first = 0, all = tensor_elements(indices); first < all; first += RUN_LENGTH) {
        int count = all - first < RUN_LENGTH ? (int)(all - first) : RUN_LENGTH;
        tensor_read(indices, first, count, run);
        for (int i = 0; i < count; i++)
            if (!is_in_range(range, run[i].integer))
                return refuse_index(interpreter->context, range, run[i].integer);
    }
    return true;
}

bool interpret_node(const struct interpreter *interpreter, const struct node *node,
                    const struct tensor *operands, struct tensor *result) {
    static const enum reading plainly[] = {READ_VALUES, READ_VALUES};
    *result = (struct tensor){0};
    if (node->op == OP_SCATTER_SET)
        return interpret_scatter_set(interpreter, node, operands, result);
    switch (node_class(node)) {
    case CLASS_LEAF:
        return interpret_leaf(interpreter, node, result);
    case CLASS_VIEW:
        return interpret_view(interpreter, node, operands, result);
    case CLASS_GATHER:
        return interpret_gather(interpreter, node, operands, result);
    case CLASS_ELEMENTWISE:
        if (node->op == OP_CHECK_INDEX && !check_indices(interpreter, node, operands))
            return false;
        return fill_by_runs(interpreter, node, operands, node->dtype, result, elementwise_run);
    case CLASS_CALL:
        return interpret_call(interpreter, node, operands, result);
    default:
        if (create_like(interpreter, node, node->dtype, result) &&
            (node_class(node) == CLASS_LINE
                 ? interpret_lines(interpreter, node, operands, result)
                 : interpret_sum(interpreter, node, operands, plainly, result)))
            return true;
        tensor_release(result);
        return false;
    }
}
