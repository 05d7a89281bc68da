// Interpreting a contraction, as a batch of matrix products in blocks that stay in the cache.
#include "ir/reference/reference.h"

#include <string.h>

enum {
    BLOCK = 64,
    PATCH = 4
};

struct product {
    struct tensor left;   // as [batch, rows, depth]
    struct tensor right;  // as [batch, depth, columns]
    struct tensor result; // as [batch, rows, columns]
    const enum reading *readings;
    int64_t batch, rows, columns, depth;
};

typedef union scalar block[BLOCK][BLOCK];
typedef double pair __attribute__((vector_size(2 * sizeof(double)), aligned(8), may_alias));

// Adds to PATCH rows and columns of `c`, which it holds in registers.
static void multiply_patch(block a, block b, block c, int row, int column, int depth) {
    pair s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, t0 = {0}, t1 = {0}, t2 = {0}, t3 = {0};
    for (int k = 0; k < depth; k++) {
        pair low = *(pair *)&b[k][column], high = *(pair *)&b[k][column + 2];
        s0 += a[row][k].real * low, t0 += a[row][k].real * high;
        s1 += a[row + 1][k].real * low, t1 += a[row + 1][k].real * high;
        s2 += a[row + 2][k].real * low, t2 += a[row + 2][k].real * high;
        s3 += a[row + 3][k].real * low, t3 += a[row + 3][k].real * high;
    }
    pair sums[PATCH][2] = {{s0, t0}, {s1, t1}, {s2, t2}, {s3, t3}};
    for (int i = 0; i < PATCH; i++) {
        *(pair *)&c[row + i][column] += sums[i][0];
        *(pair *)&c[row + i][column + 2] += sums[i][1];
    }
}

static void multiply_reals(block a, block b, block c, int rows, int columns, int depth) {
    int patched_rows = rows / PATCH * PATCH, patched_columns = columns / PATCH * PATCH;
    for (int i = 0; i < patched_rows; i += PATCH) {
        for (int j = 0; j < patched_columns; j += PATCH)
            multiply_patch(a, b, c, i, j, depth);
    }
    for (int i = 0; i < rows; i++) {
        for (int k = 0; k < depth; k++) {
            for (int j = i < patched_rows ? patched_columns : 0; j < columns; j++)
                c[i][j].real += a[i][k].real * b[k][j].real;
        }
    }
}

static void multiply_integers(block a, block b, block c, int rows, int columns, int depth) {
    for (int i = 0; i < rows; i++) {
        for (int k = 0; k < depth; k++) {
            uint64_t factor = (uint64_t)a[i][k].integer;
            for (int j = 0; j < columns; j++)
                c[i][j].integer =
                    (int64_t)((uint64_t)c[i][j].integer + factor * (uint64_t)b[k][j].integer);
        }
    }
}

static int64_t blocks_in(int64_t extent) {
    return (extent + BLOCK - 1) / BLOCK;
}

static int block_extent(int64_t extent, int64_t start) {
    return extent - start < BLOCK ? (int)(extent - start) : BLOCK;
}

static void compute_block(int64_t task, int count, const void *data) {
    (void)count;
    const struct product *p = data;
    int64_t across = blocks_in(p->columns), down = blocks_in(p->rows);
    int64_t batch = task / across / down;
    int64_t row = task / across % down * BLOCK, column = task % across * BLOCK;
    int rows = block_extent(p->rows, row), columns = block_extent(p->columns, column);
    block a, b, c;
    memset(c, 0, (size_t)rows * sizeof c[0]);
    for (int64_t start = 0; start < p->depth; start += BLOCK) {
        int depth = block_extent(p->depth, start);
        for (int i = 0; i < rows; i++)
            read_terms(&p->left, p->readings[0], (batch * p->rows + row + i) * p->depth + start,
                       depth, a[i]);
        for (int k = 0; k < depth; k++)
            read_terms(&p->right, p->readings[1],
                       (batch * p->depth + start + k) * p->columns + column, columns, b[k]);
        if (dtype_is(p->result.dtype, FAMILY_FLOAT))
            multiply_reals(a, b, c, rows, columns, depth);
        else
            multiply_integers(a, b, c, rows, columns, depth);
    }
    for (int i = 0; i < rows; i++)
        write_totals(&p->result, p->readings[0], (batch * p->rows + row + i) * p->columns + column,
                     columns, c[i]);
}

// `tensor`, whose axes have `labels`, with them sorted into three groups. Gives each group's size.
static struct tensor arrange(const struct tensor *tensor, const int *labels,
                             const axis_set groups[3], int64_t *const sizes[3]) {
    int order[MAX_RANK], placed = 0;
    for (int group = 0; group < 3; group++) {
        *sizes[group] = 1;
        for (int label = 0; label < 2 * MAX_RANK; label++) {
            for (int axis = 0; axis < tensor->rank && has_axis(groups[group], label); axis++) {
                if (labels[axis] != label)
                    continue;
                order[placed++] = axis;
                *sizes[group] *= tensor->shape[axis];
            }
        }
    }
    return tensor_permuted(tensor, order);
}

static void multiply(const struct product *p, int threads) {
    for_each_run(p->batch * blocks_in(p->rows) * blocks_in(p->columns), 1, threads, compute_block,
                 p);
}

static void narrow(struct tensor *tensor, int axis, int64_t start, int64_t size) {
    tensor->offset += start * tensor->strides[axis];
    tensor->shape[axis] = size;
}

static void multiply_groups(const struct node *node, const struct tensor *operands,
                            const enum reading *readings, const struct tensor *result,
                            int threads) {
    bool of_rows = groups_rows(node);
    int64_t extent = operands[0].shape[!of_rows], end = 0;
    for (int64_t group = 0; group < operands[2].shape[0]; group++) {
        union scalar offset;
        tensor_read(&operands[2], group, 1, &offset);
        int64_t start = end;
        end = offset.integer < 0 ? 0 : offset.integer < extent ? offset.integer : extent;
        if (end <= start)
            continue;
        struct product p = {operands[0], operands[1], *result, readings, .batch = 1};
        narrow(&p.left, !of_rows, start, end - start);
        narrow(of_rows ? &p.result : &p.right, 0, start, end - start);
        narrow(of_rows ? &p.right : &p.result, 0, group, 1);
        p.rows = p.left.shape[0];
        p.depth = p.left.shape[1];
        p.columns = result->shape[result->rank - 1];
        multiply(&p, threads);
    }
}

void interpret_contraction(const struct node *node, const struct tensor *operands,
                           const enum reading *readings, const struct tensor *result, int threads) {
    if (tensor_elements(&operands[0]) == 0)
        return;
    if (node->op == OP_GROUPED_CONTRACT) {
        multiply_groups(node, operands, readings, result, threads);
        return;
    }
    struct contraction form = contraction_of(node);
    axis_set left = form.in_operand[0], right = form.in_operand[1];
    axis_set batch = left & right & ~form.summed, rows = left & ~right, columns = right & ~left;
    int result_labels[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++)
        result_labels[axis] = axis;

    struct product p = {.readings = readings};
    p.left = arrange(&operands[0], form.labels[0], (axis_set[]){batch, rows, form.summed},
                     (int64_t *[]){&p.batch, &p.rows, &p.depth});
    p.right = arrange(&operands[1], form.labels[1], (axis_set[]){batch, form.summed, columns},
                      (int64_t *[]){&p.batch, &p.depth, &p.columns});
    p.result = arrange(result, result_labels, (axis_set[]){batch, rows, columns},
                       (int64_t *[]){&p.batch, &p.rows, &p.columns});
    multiply(&p, threads);
}
