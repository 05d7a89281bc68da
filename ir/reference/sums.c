// Interpreting reductions and scatters.
#include "ir/reference/reference.h"

#include <math.h>

void read_terms(const struct tensor *tensor, enum reading reading, int64_t first, int count,
                union scalar *terms) {
    if (reading == READ_VALUES) {
        tensor_read(tensor, first, count, terms);
        return;
    }
    tensor_read_reals(tensor, first, count, terms);
    for (int i = 0; i < count; i++) {
        double x = terms[i].real;
        terms[i].real = reading == READ_SQUARES || isfinite(x) ? x * x : 0;
    }
}

void write_totals(const struct tensor *result, enum reading reading, int64_t first, int count,
                  union scalar *totals) {
    for (int i = 0; i < count && reading != READ_VALUES; i++)
        totals[i].real = sqrt(totals[i].real);
    tensor_write(result, first, count, totals);
}

struct tensor reduced_last(const struct node *reduce, const struct tensor *operand,
                           int64_t *depth) {
    axis_set axes = node_axes(reduce, 1);
    int order[MAX_RANK], kept = 0, reduced = reduce->rank;
    uint64_t elements = 1;
    for (int axis = 0; axis < operand->rank; axis++) {
        order[has_axis(axes, axis) ? reduced++ : kept++] = axis;
        elements *= has_axis(axes, axis) ? (uint64_t)operand->shape[axis] : 1;
    }
    *depth = (int64_t)elements;
    return tensor_permuted(operand, order);
}

struct reduction {
    enum op op;
    enum reading reading;
    struct tensor rows;
    int64_t depth;
    const struct tensor *result;
};

static union scalar reduce_row(const struct reduction *r, int64_t row) {
    enum dtype dtype = working_type(r->result->dtype);
    union scalar terms[RUN_LENGTH + 1] = {scalar_identity(r->op, dtype)};
    for (int64_t done = 0; done < r->depth; done += RUN_LENGTH) {
        int count = r->depth - done < RUN_LENGTH ? (int)(r->depth - done) : RUN_LENGTH;
        read_terms(&r->rows, r->reading, row * r->depth + done, count, terms + 1);
        // Folds the second half onto the first, until only the running total is left.
        for (count++; count > 1; count -= count / 2) {
            const union scalar *halves[] = {terms, terms + count - count / 2};
            scalars_apply(r->op, dtype, count / 2, halves, terms);
        }
    }
    return terms[0];
}

static void reduce_run(int64_t first, int count, const void *data) {
    const struct reduction *r = data;
    union scalar totals[RUN_LENGTH];
    for (int i = 0; i < count; i++)
        totals[i] = reduce_row(r, first + i);
    write_totals(r->result, r->reading, first, count, totals);
}

static bool interpret_scatter(const struct interpreter *interpreter, const struct tensor *operands,
                              enum reading reading, const struct tensor *result) {
    bool real = dtype_is(result->dtype, FAMILY_FLOAT);
    struct tensor sums;
    if (!tensor_create(interpreter->context, real ? DTYPE_F64 : DTYPE_S64, result->rank,
                       result->shape, &sums))
        return false;
    union scalar *totals = sums.data, terms[RUN_LENGTH];
    int64_t positions[RUN_LENGTH], updates = tensor_elements(&operands[0]);
    for (int64_t first = 0; first < updates; first += RUN_LENGTH) {
        int count = updates - first < RUN_LENGTH ? (int)(updates - first) : RUN_LENGTH;
        locate(result, operands + 1, first, count, positions);
        read_terms(&operands[0], reading, first, count, terms);
        for (int i = 0; i < count; i++) {
            if (positions[i] < 0)
                continue;
            union scalar pair[] = {totals[positions[i]], terms[i]};
            totals[positions[i]] = scalar_apply(OP_ADD, sums.dtype, pair);
        }
    }
    for (int64_t i = 0, count = tensor_elements(result); i < count; i++)
        write_totals(result, reading, i, 1, &totals[i]);
    tensor_release(&sums);
    return true;
}

bool interpret_sum(const struct interpreter *interpreter, const struct node *node,
                   const struct tensor *operands, const enum reading *readings,
                   const struct tensor *result) {
    if (tensor_elements(result) == 0)
        return true;
    if (node->op == OP_SCATTER_ADD)
        return interpret_scatter(interpreter, operands, readings[0], result);
    if (is_product(node)) {
        interpret_contraction(node, operands, readings, result, interpreter->threads);
        return true;
    }
    struct reduction r = {.op = reduce_op(node), .reading = readings[0], .result = result};
    r.rows = reduced_last(node, &operands[0], &r.depth);
    int rows = r.depth < RUN_LENGTH ? RUN_LENGTH / ((int)r.depth + 1) : 1;
    for_each_run(tensor_elements(result), rows, interpreter->threads, reduce_run, &r);
    return true;
}
