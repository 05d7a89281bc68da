// An update is a shallow product with the rows and columns of the kernel's own. It is formed for
// one strip at a time, just before the epilogue, so neither product reaches memory alone.
#include "codegen/schedule/product/product.h"

bool is_update(const struct product *product, const struct member *member) {
    return member->role == MEMBER_PRODUCT && member != product->member;
}

bool has_updates(const struct product *product) {
    const struct kernel *kernel = product->lowering->kernel;
    for (int i = 0; i < kernel->members.count; i++)
        if (is_update(product, &kernel->members.items[i]))
            return true;
    return false;
}

static void multiply_update(const struct product *product, struct factor left, struct factor right,
                            struct matrix result) {
    static const struct plan_request nothing_forced;
    struct builder *builder = product->builder;
    struct register_tile tile = tile_for(
        builder->target, requested_instruction(&nothing_forced, builder->target, left.value->dtype,
                                               right.value->dtype, false));
    struct block_product block = {tile,       left.across, right.across,
                                  left.depth, result,      expr_bool(builder->pool, false)};
    struct panels panels = stage_right(builder, packing_of(tile), right);
    add_mma(builder, &block, stage_left(builder, packing_of(tile), left), panels);
}

struct matrix form_update(const struct product *product, const struct node *update,
                          struct span rows, struct span columns) {
    struct builder *builder = product->builder;
    struct contraction contraction = contraction_of(update);
    struct axes depth = axes_of(builder, contraction.extents, contraction.summed);
    struct span steps = whole_span(builder, expr_variable(builder->pool, "rank", depth.extent));
    struct point point = product->point;
    spread_axes(builder, &depth, steps.variable, &point);
    axis_set own = contraction.in_operand[1] & ~contraction.in_operand[0];
    int side = own == set_of(&product->columns);
    struct factor left = {lower_factor(product->lowering, update, 1 - side, &point), rows, steps};
    struct factor right = {lower_factor(product->lowering, update, side, &point), columns, steps};

    const struct dim *height = span_capacity(builder, rows);
    struct matrix result =
        add_tile(builder, "update", update->dtype, height, span_capacity(builder, columns));
    if (product->plan.algorithm == ALGORITHM_GEMM) {
        multiply_update(product, left, right, result);
    } else {
        clear_matrix(builder, result, height, update->dtype);
        add_gemv(builder, left, right, result, update->dtype);
    }
    return result;
}
