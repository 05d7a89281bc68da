// Finds whether a matmul can sum in its stored result, with no scratch and no epilogue.
#include "codegen/schedule/matmul/matmul.h"

// What `value` adds to `product`, 0 if it is the product itself, or NULL if it is not such a sum.
static const struct expr *addend_of(struct builder *builder, const struct expr *value,
                                    const struct expr *product) {
    const struct expr *zero = expr_real(builder->pool, product->dtype, 0);
    if (value == product)
        return zero;
    for (int side = 0; value->kind == EXPR_APPLY && value->op == OP_ADD && side < 2; side++) {
        const struct expr *other = value->operands[1 - side];
        if (expr_uses(builder->context, other, product))
            continue;
        const struct expr *rest = addend_of(builder, value->operands[side], product);
        if (rest)
            return rest == zero ? other : expr_binary(builder->pool, OP_ADD, rest, other);
    }
    return NULL;
}

void find_direct_result(struct matmul *matmul) {
    struct builder *builder = matmul->builder;
    const struct node *node = matmul->product->node;
    const struct expr *product =
        expr_load(builder->pool, node->dtype, &placeholder_buffer, matmul->column, NULL);
    bind_anchor(matmul->lowering, node, product);
    store_list stores = space_stores(matmul->lowering, &matmul->point, false);
    // A streamed product adds to its sums at every step, which is slow unless they are aligned.
    bool fits =
        matmul->streamed
            ? dim_is_multiple(matmul->columns.extent, target_lanes(builder->target))
            : fits_columns(builder->target, matmul->kind, whole_span(builder, matmul->column));
    if (stores.count != 1 || !fits)
        return;
    struct store store = stores.items[0];
    struct matrix matrix;
    store.value = addend_of(builder, store.value, product);
    // Sums that start from an addend round otherwise than a kernel that adds it afterwards does.
    if (matmul->product->decides && store.value != expr_real(builder->pool, node->dtype, 0))
        return;
    if (store.value &&
        as_matrix(builder, store.buffer, store.index, whole_span(builder, matmul->row),
                  whole_span(builder, matmul->column), &matrix) &&
        dim_equals(matrix.column_stride, 1))
        matmul->direct = store;
}
