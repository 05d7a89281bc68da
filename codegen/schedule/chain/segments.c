// Decoding has few queries in all, and a loss over a vocabulary few blocks of them, so tasks share
// out a row's open tiles. Each leaves its rows' results and its sums, and in a second round one
// task merges them as an online softmax does chunks.
#include "codegen/schedule/chain/chain.h"
#include "codegen/substitute.h"

void plan_segments(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct dim *segments = chain->grid.segments;
    if (dim_equals(segments, 1))
        return;
    const struct dim *units = times(builder, are_several(chain, segments),
                                    times(builder, batch_count(chain, chain->owned), segments));
    EACH_ROW(row, chain) {
        row->segments = add_scratch(builder, SPACE_SHARED, "segment_rows", row->result->dtype,
                                    times(builder, units, chain->queries.extent));
    }
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            each->partials = plan_partials(builder, each->member->node->dtype, segments, units,
                                           chain->queries.extent, each->free->dim);
    }
}

struct tiles segment_tiles(struct chain *chain) {
    struct expr_pool *pool = chain->builder->pool;
    const struct dim *segments = chain->grid.segments;
    struct tiles all = open_tiles(chain);
    if (dim_equals(segments, 1))
        return all;
    const struct expr *start = expr_binary(pool, OP_MUL, all.count, chain->task.segment);
    const struct expr *first = index_quotient(pool, start, segments);
    const struct expr *end = index_quotient(pool, index_add(pool, start, all.count), segments);
    return (struct tiles){
        first, expr_select(pool, chain->task.is_last, all.count, index_sub(pool, end, first))};
}

static const struct expr *segment_row(struct chain *chain, const struct chain_row *row,
                                      const struct expr *segment) {
    struct expr_pool *pool = chain->builder->pool;
    const struct expr *unit =
        index_step(pool, segment, batch_position(chain, chain->owned), chain->grid.segments);
    return expr_load(pool, row->result->dtype, row->segments,
                     index_step(pool, chain->query.variable, unit, chain->queries.extent), NULL);
}

static const struct expr *segment_sum(struct chain *chain, const struct chain_contraction *consumer,
                                      const struct expr *segment) {
    struct builder *builder = chain->builder;
    struct matrix sums =
        partial_matrix(builder, &consumer->partials, batch_position(chain, chain->owned), segment,
                       chain->query.begin);
    return load_matrix(builder, consumer->partials.dtype, sums, chain->query,
                       whole_span(builder, consumer->free));
}

void leave_segment(struct chain *chain) {
    struct builder *builder = chain->builder;
    store_list rows = {0};
    EACH_ROW(row, chain) {
        PUSH(builder->context, rows,
             assignment(segment_row(chain, row, chain->task.segment), row->result));
    }
    add_map(builder, single_span(builder), chain->query, rows);
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            add_store(
                builder, chain->query, whole_span(builder, each->free),
                assignment(segment_sum(chain, each, chain->task.segment), query_sum(chain, each)));
    }
}

static void merge_rows(struct chain *chain, int sweep, struct span segments,
                       const struct expr *segment) {
    store_list stores = {0};
    EACH_ROW(row, chain) {
        const struct work *work = work_of(chain, row);
        if (work->sweep == sweep)
            PUSH(chain->builder->context, stores,
                 combination(row->result, work->store.combine,
                             rescaled(chain, row->rescaling, segment_row(chain, row, segment))));
    }
    add_map(chain->builder, segments, chain->query, stores);
}

void merge_segments(struct chain *chain) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    const struct expr *segment = expr_variable(builder->pool, "segment", chain->grid.segments);
    clear_sweeps(chain, 0, chain->program.sweep_count);
    merge_rows(chain, 0, whole_span(builder, segment), segment);

    enter_loop(builder, segment);
    store_list maxima = {0};
    for (int i = 0; i < chain->rescalings.count; i++) {
        const struct rescaling *rescaling = chain->rescalings.items[i];
        EACH_ROW(row, chain) {
            if (row->result == rescaling->maximum)
                PUSH(builder->context, maxima,
                     assignment(rescaling->previous, segment_row(chain, row, segment)));
        }
    }
    add_map(builder, single_span(builder), chain->query, maxima);
    set_scales(chain);
    merge_rows(chain, 1, single_span(builder), segment);
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            add_store(
                builder, chain->query, whole_span(builder, each->free),
                combination(query_sum(chain, each), OP_ADD,
                            rescaled(chain, each->rescaling, segment_sum(chain, each, segment))));
    }
    builder->body = outside;
}
