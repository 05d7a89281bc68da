#include "jit/evaluator/library_product.h"

#include "ir/scalar.h"
#include "jit/evaluator/onednn.h"

#include <stdlib.h>

// oneDNN may take sums of bytes through f32, which holds those of this many terms exactly.
static int64_t exact_depth(const struct onednn_matmul *matmul) {
    return (1 << 24) / (128 * (matmul->a.dtype == DTYPE_U8 ? 256 : 128));
}

static struct tensor matrix(enum dtype dtype, const void *data, int64_t rows, int64_t columns,
                            int64_t row_stride, int64_t column_stride) {
    int64_t size =
        rows * row_stride > columns * column_stride ? rows * row_stride : columns * column_stride;
    return (struct tensor){.dtype = dtype,
                           .rank = 3,
                           .shape = {1, rows, columns},
                           .strides = {size, row_stride, column_stride},
                           .data = (void *)data};
}

// Not empty, and by rows or by columns with none that overlap.
static bool is_plain(const struct tensor *tensor) {
    const int64_t *shape = tensor->shape, *strides = tensor->strides;
    return shape[1] > 0 && shape[2] > 0 &&
           ((strides[2] == 1 && strides[1] >= shape[2]) ||
            (strides[1] == 1 && strides[2] >= shape[1]));
}

static union scalar element(const struct tensor *tensor, int64_t row, int64_t column) {
    return scalar_load(tensor->dtype, tensor->data,
                       (row * tensor->strides[1]) + (column * tensor->strides[2]));
}

static void multiply_plainly(const struct onednn_matmul *matmul) {
    const struct tensor *result = &matmul->result;
    for (int64_t i = 0; i < result->shape[1]; i++) {
        for (int64_t j = 0; j < result->shape[2]; j++) {
            union scalar sum = {0};
            for (int64_t k = 0; k < matmul->a.shape[2]; k++) {
                union scalar a = element(&matmul->a, i, k), b = element(&matmul->b, k, j);
                if (result->dtype == DTYPE_F32)
                    sum.real += a.real * b.real;
                else
                    sum.integer += a.integer * b.integer;
            }
            scalar_store(result->dtype, result->data, (i * result->strides[1]) + j,
                         scalar_cast(result->dtype, result->dtype, sum));
        }
    }
}

static struct onednn_matmul piece_of_depth(struct onednn_matmul matmul, int64_t begin) {
    int64_t left = matmul.a.shape[2] - begin;
    matmul.a.shape[2] = matmul.b.shape[1] =
        left < exact_depth(&matmul) ? left : exact_depth(&matmul);
    matmul.a.offset = begin * matmul.a.strides[2];
    matmul.b.offset = begin * matmul.b.strides[1];
    return matmul;
}

static void add_sums(const struct tensor *to, const uint32_t *restrict sums) {
    int64_t columns = to->shape[2];
    for (int64_t i = 0; i < to->shape[1]; i++) {
        uint32_t *row = (uint32_t *)to->data + (i * to->strides[1]);
        for (int64_t j = 0; j < columns; j++)
            row[j] += sums[(i * columns) + j];
    }
}

static bool multiply_in_pieces(struct context *context, const struct onednn_matmul *matmul) {
    int64_t rows = matmul->result.shape[1], columns = matmul->result.shape[2];
    struct onednn_matmul piece = piece_of_depth(*matmul, 0);
    uint32_t *sums = malloc((size_t)(rows * columns) * sizeof *sums);
    bool done = sums && onednn_multiply(context, &piece, 1);
    for (int64_t k = exact_depth(matmul); done && k < matmul->a.shape[2];
         k += exact_depth(matmul)) {
        piece = piece_of_depth(*matmul, k);
        piece.result = matrix(DTYPE_S32, sums, rows, columns, columns, 1);
        done = onednn_multiply(context, &piece, 1);
        if (done)
            add_sums(&matmul->result, sums);
    }
    free(sums);
    return done;
}

static bool multiply_exactly(struct context *context, const struct onednn_matmul *matmul) {
    if (matmul->result.dtype == DTYPE_S32 && matmul->a.shape[2] > exact_depth(matmul))
        return multiply_in_pieces(context, matmul);
    return onednn_multiply(context, matmul, 1);
}

void multiply_by_library(const void *a, const void *b, void *c, int64_t rows, int64_t columns,
                         int64_t depth, int64_t a_row_stride, int64_t a_column_stride,
                         int64_t b_row_stride, int64_t b_column_stride, int64_t c_row_stride,
                         int64_t kind) {
    bool is_real = kind == MMA_BF16_PAIRS;
    enum dtype bytes = kind == MMA_S8_FOURS ? DTYPE_S8 : DTYPE_U8;
    struct onednn_matmul matmul = {
        .a = matrix(is_real ? DTYPE_BF16 : bytes, a, rows, depth, a_row_stride, a_column_stride),
        .b = matrix(is_real ? DTYPE_BF16 : DTYPE_S8, b, depth, columns, b_row_stride,
                    b_column_stride),
        .result = matrix(is_real ? DTYPE_F32 : DTYPE_S32, c, rows, columns, c_row_stride, 1),
        .at_any_speed = true};
    // A kernel cannot fail, so whatever keeps oneDNN from the product only costs time.
    struct context context = {0};
    if (!is_plain(&matmul.a) || !is_plain(&matmul.b) || !is_plain(&matmul.result) ||
        !multiply_exactly(&context, &matmul))
        multiply_plainly(&matmul);
    context_release(&context);
}
