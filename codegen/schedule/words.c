#include "codegen/schedule/words.h"

#include "codegen/substitute.h"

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

// No dtype has 16-bit integers, so their words are made by arithmetic. `high` may be NULL for 0.
static const struct expr *s16_pair(struct expr_pool *pool, const struct expr *low,
                                   const struct expr *high) {
    const struct expr *word = expr_binary(pool, OP_AND, expr_cast(pool, low, DTYPE_S32),
                                          expr_real(pool, DTYPE_S32, UINT16_MAX));
    if (!high)
        return word;
    return expr_binary(pool, OP_OR, word,
                       expr_binary(pool, OP_MUL, expr_cast(pool, high, DTYPE_S32),
                                   expr_real(pool, DTYPE_S32, UINT16_MAX + 1)));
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
              (struct store){words.buffer, index, s16_pair(pool, low, high)});
    if (index_is_multiple(factor.depth.count, 2))
        return;
    struct span rest = {all.variable, index_add(pool, all.begin, whole.count),
                        index_sub(pool, all.count, whole.count)};
    add_store(builder, factor.across, rest,
              (struct store){words.buffer, index, s16_pair(pool, low, NULL)});
}

struct matrix stage_words(struct builder *builder, enum mma_kind kind, struct factor factor) {
    struct expr_pool *pool = builder->pool;
    int grouping = mma_grouping(kind);
    struct matrix words =
        add_tile(builder, "words", DTYPE_U32, span_capacity(builder, factor.across),
                 grouped_capacity(builder, factor.depth, grouping));
    if (kind == MMA_S16_PAIRS) {
        stage_s16_pairs(builder, factor, words);
        return words;
    }
    struct matrix narrow = words;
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
    add_store(builder, factor.across, factor.depth,
              (struct store){words.buffer, tile_index(builder, narrow, factor.across, factor.depth),
                             factor.value});
    return words;
}

void interleave(struct builder *builder, enum mma_kind kind, struct factor factor, struct span word,
                const struct buffer *buffer, const struct expr *index) {
    struct expr_pool *pool = builder->pool;
    int grouping = mma_grouping(kind);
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
    if (kind == MMA_S16_PAIRS) {
        stores.items[0] = (struct store){
            buffer, index, s16_pair(pool, stores.items[0].value, stores.items[1].value)};
        stores.count = 1;
    }
    add_block_map(builder, word, factor.across, stores);
}
