#include "codegen/schedule/specialize.h"

#include "codegen/schedule/factor.h"

enum {
    SHORT_SIDE = 16,
    LARGE_STEP_BYTES = 1 << 18, // a smaller step would not repay the compile
};

struct found {
    struct context *context;
    LIST(int) symbols;
};

static bool collect(int symbol, void *data) {
    struct found *found = data;
    for (int i = 0; i < found->symbols.count; i++)
        if (found->symbols.items[i] == symbol)
            return false;
    PUSH(found->context, found->symbols, symbol);
    return false;
}

static bool can_be_short(const struct lowering *lowering, const struct dim *side) {
    int count = lowering->memory->plan->graph->symbols.count;
    int64_t *ones = NEW(lowering->builder->context, int64_t, count), least = 0;
    for (int i = 0; i < count; i++)
        ones[i] = 1;
    return dim_evaluate(side, ones, &least) && least <= SHORT_SIDE;
}

void offer_specialization(struct lowering *lowering, const struct dim *side) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    if (dim_is_constant(side) || !can_be_short(lowering, side))
        return;
    struct found found = {context};
    dim_find_symbol(side, collect, &found);

    // Bounding the symbols' product keeps the variants few.
    const struct dim *too_many = fixed(builder, GEMV_ROWS + 1), *product = fixed(builder, 1);
    for (int i = 0; i < found.symbols.count; i++)
        product =
            dim_min(context,
                    times(builder, product,
                          dim_min(context, dim_symbol(context, found.symbols.items[i]), too_many)),
                    too_many);
    const struct dim *is_small = dim_min(context, product, dim_sub(context, too_many, product));
    const struct dim *is_due =
        dim_min(context, is_small, dim_offset(context, lowering->step.bytes, -LARGE_STEP_BYTES));
    for (int i = 0; i < found.symbols.count; i++)
        PUSH(context, lowering->memory->schedule->specializations,
             (struct specialization){found.symbols.items[i], is_due});
}
