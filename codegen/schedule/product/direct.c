// Finds whether a product can sum in its stored result, with no scratch and no epilogue.
#include "codegen/schedule/product/product.h"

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

// Whether the sums are accessed within the columns, as they must be in a tensor.
static bool stays_within_columns(const struct product *product) {
    struct builder *builder = product->builder;
    const struct product_plan *plan = &product->plan;
    // A gemv adds to its sums at every step, which is slow unless they are aligned.
    if (plan->algorithm == ALGORITHM_GEMV)
        return dim_is_multiple(product->columns.extent, target_lanes(builder->target));
    if (plan->format.kind != FORMAT_PLAIN)
        return dim_is_multiple(product->columns.extent, tile_width(plan->tile));
    return fits_columns(builder->target, packing_of(plan->tile),
                        whole_span(builder, product->column));
}

static const struct expr *placeholder_sums(const struct product *product, const struct node *node) {
    return expr_load(product->builder->pool, node->dtype, &placeholder_buffer, product->column,
                     NULL);
}

store_list sketch_epilogue(const struct product *product) {
    const struct kernel *kernel = product->lowering->kernel;
    for (int i = 0; i < kernel->members.count; i++) {
        const struct member *member = &kernel->members.items[i];
        if (member->role == MEMBER_PRODUCT)
            bind_anchor(product->lowering, member->node, placeholder_sums(product, member->node));
    }
    return space_stores(product->lowering, &product->point, false);
}

struct store find_direct_result(struct product *product) {
    struct builder *builder = product->builder;
    const struct node *node = product->member->node;
    const struct expr *sums = placeholder_sums(product, node);
    store_list stores = sketch_epilogue(product);
    if (stores.count != 1 || has_updates(product) || !stays_within_columns(product))
        return (struct store){0};
    struct store store = stores.items[0];
    struct matrix matrix;
    store.value = addend_of(builder, store.value, sums);
    // Sums that start from an addend round otherwise than a kernel that adds it afterwards does.
    bool is_plain = store.value == expr_real(builder->pool, node->dtype, 0);
    bool fits = store.value && (is_plain || !product->member->decides) &&
                as_matrix(builder, store.buffer, store.index, whole_span(builder, product->row),
                          whole_span(builder, product->column), &matrix) &&
                dim_equals(matrix.column_stride, 1);
    return fits ? store : (struct store){0};
}
