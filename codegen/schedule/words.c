#include "codegen/schedule/words.h"

#include "codegen/schedule/runs.h"
#include "codegen/substitute.h"

#include <math.h>

struct span grouped_span(struct builder *builder, struct span depth, int grouping) {
    struct expr_pool *pool = builder->pool;
    const struct dim *size = fixed(builder, grouping);
    return (struct span){expr_variable(pool, "word", blocks_of(builder, depth.variable->dim, size)),
                         index_quotient(pool, depth.begin, size),
                         count_blocks(builder, depth, size)};
}

const struct dim *grouped_capacity(struct builder *builder, struct span depth, int grouping) {
    return blocks_of(builder, span_capacity(builder, depth), fixed(builder, grouping));
}

const struct expr *with_field(struct expr_pool *pool, const struct expr *word,
                              const struct expr *value, int position, int bits) {
    const struct expr *field = expr_cast(pool, value, DTYPE_U32);
    if ((position + 1) * bits < 32)
        field = expr_binary(pool, OP_AND, field, expr_real(pool, DTYPE_U32, ldexp(1, bits) - 1));
    if (position > 0)
        field =
            expr_binary(pool, OP_MUL, field, expr_real(pool, DTYPE_U32, ldexp(1, position * bits)));
    return word ? expr_binary(pool, OP_OR, word, field) : field;
}

static const struct expr *value_at(struct builder *builder, struct factor factor,
                                   const struct expr *step) {
    return expr_substitute(builder->pool, factor.value, factor.depth.variable, step);
}

static void stage_s16_pairs(struct builder *builder, struct factor factor, struct matrix words) {
    struct expr_pool *pool = builder->pool;
    const struct dim *two = fixed(builder, 2);
    struct span all = grouped_span(builder, factor.depth, 2), whole = all;
    whole.count = index_quotient(pool, factor.depth.count, two);
    const struct expr *index = tile_index(builder, words, factor.across, all);
    const struct expr *step = index_scale(pool, all.variable, two);
    const struct expr *low = value_at(builder, factor, step);
    const struct expr *high =
        value_at(builder, factor, index_add(pool, step, index_constant(pool, 1)));
    add_store(builder, factor.across, whole,
              (struct store){words.buffer, index,
                             with_field(pool, with_field(pool, NULL, low, 0, 16), high, 1, 16)});
    if (index_is_multiple(factor.depth.count, 2))
        return;
    struct span rest = {all.variable, index_add(pool, all.begin, whole.count),
                        index_sub(pool, all.count, whole.count)};
    add_store(builder, factor.across, rest,
              (struct store){words.buffer, index, with_field(pool, NULL, low, 0, 16)});
}

void store_words(struct builder *builder, struct packing packing, struct factor factor,
                 struct matrix words) {
    struct expr_pool *pool = builder->pool;
    int grouping = packing.grouping;
    if (packing.widens) {
        stage_s16_pairs(builder, factor, words);
        return;
    }
    struct matrix narrow = words;
    narrow.index = index_scale(pool, words.index, fixed(builder, grouping));
    narrow.row_stride = dim_scale(builder->context, words.row_stride, grouping);
    if (!index_is_multiple(factor.depth.count, grouping)) {
        const struct expr *last =
            index_quotient(pool, factor.depth.count, fixed(builder, grouping));
        struct span rest = {
            expr_variable(pool, "rest", words.row_stride), last,
            index_sub(pool, grouped_span(builder, factor.depth, grouping).count, last)};
        add_store(builder, factor.across, rest,
                  (struct store){words.buffer,
                                 matrix_index(builder, words, span_offset(builder, factor.across),
                                              rest.variable),
                                 expr_real(pool, DTYPE_U32, 0)});
    }
    struct store store = {words.buffer, tile_index(builder, narrow, factor.across, factor.depth),
                          factor.value};
    if (builder->has_runs)
        add_map_by_runs(builder, factor.across, factor.depth, (store_list){&store, 1});
    else
        add_store(builder, factor.across, factor.depth, store);
}

void interleave(struct builder *builder, struct packing packing, struct factor factor,
                struct span word, const struct buffer *buffer, const struct expr *index) {
    struct expr_pool *pool = builder->pool;
    int grouping = packing.grouping;
    const struct dim *size = fixed(builder, grouping);
    const struct expr *last = index_add(
        pool, factor.depth.begin, index_add(pool, factor.depth.count, index_constant(pool, -1)));
    bool whole = index_is_multiple(factor.depth.count, grouping);
    store_list stores = {NEW(builder->context, struct store, grouping), grouping};
    for (int i = 0; i < grouping; i++) {
        const struct expr *step = index_step(pool, index_constant(pool, i), word.variable, size);
        bool exists = whole || i == 0;
        const struct expr *value =
            value_at(builder, factor, exists ? step : expr_binary(pool, OP_MIN, step, last));
        if (!exists)
            value = expr_select(pool, expr_binary(pool, OP_LE, step, last), value,
                                expr_real(pool, value->dtype, 0));
        stores.items[i] =
            (struct store){buffer, index_step(pool, index_constant(pool, i), index, size), value};
    }
    if (packing.widens || dtype_table[factor.value->dtype].bits < 8) {
        const struct expr *packed = NULL;
        for (int i = 0; i < grouping; i++)
            packed = with_field(pool, packed, stores.items[i].value, i, 32 / grouping);
        stores.items[0] = (struct store){buffer, index, packed};
        stores.count = 1;
    }
    if (builder->has_runs)
        add_runs_along(builder, word, factor.across, stores);
    else
        add_block_map(builder, word, factor.across, stores);
}
