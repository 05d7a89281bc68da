// The chain schedule: contractions that give tiles of scores, a row program over those tiles, and
// consumers of any value in that program. No tensor of the size of the scores is ever stored.
//
// A task is a head, or a share of a head's blocks of queries when heads are too few. What sums over
// queries, as dK does, then has a private copy for each share, and a last phase adds those in
// order.
#include "codegen/schedule/chain/chain.h"
#include "codegen/schedule/schedules.h"

// Multiply-adds that make a share of a head worth a task of its own.
enum {
    SHARE_WORK = 1 << 18
};

void enter_position(struct chain *chain, axis_set set, const struct expr *position) {
    struct axes axes = axes_of(chain->builder, chain->kernel->shape, set);
    struct point values = {0};
    spread_axes(chain->builder, &axes, position, &values);
    for (int i = 0; i < axes.count; i++)
        enter_let(chain->builder, chain->point.at[axes.numbers[i]], values.at[axes.numbers[i]]);
}

static void enter_axes(struct chain *chain, axis_set set) {
    for (int axis = 0; axis < chain->kernel->rank; axis++)
        if (has_axis(set, axis))
            enter_loop(chain->builder, chain->point.at[axis]);
}

const struct dim *head_work(struct chain *chain) {
    struct builder *builder = chain->builder;
    const struct dim *depth = fixed(builder, 16); // the row program's share
    EACH_CONTRACTION(each, chain) {
        depth = dim_add(builder->context, depth, each->free->dim);
    }
    const struct dim *rows = dim_max(builder->context, chain->queries.extent, fixed(builder, 8));
    const struct dim *factors[] = {depth, rows, chain->keys.extent,
                                   batch_count(chain, chain->looped | chain->summed)};
    return dim_product(builder->context, factors, COUNT_OF(factors));
}

// 1 if heads are shared out, and else 0.
static const struct dim *is_shared(const struct chain *chain) {
    return clamped(chain->builder, dim_offset(chain->builder->context, chain->parts, -1), 0,
                   fixed(chain->builder, 1));
}

// The batch axes that a consumer keeps, of those that some other one sums over.
static axis_set kept_axes(const struct chain *chain, const struct chain_contraction *consumer) {
    return chain->summed & ~consumer->summed_batch;
}

static const struct dim *key_sum_elements(struct chain *chain,
                                          const struct chain_contraction *consumer) {
    struct builder *builder = chain->builder;
    return times(builder,
                 times(builder, batch_count(chain, kept_axes(chain, consumer)), chain->keys.extent),
                 consumer->sums.row_stride);
}

// The keys' sums in a slot, at the current position among the axes that they keep.
static struct matrix key_sums_in(struct chain *chain, const struct chain_contraction *consumer,
                                 const struct expr *slot) {
    struct builder *builder = chain->builder;
    struct matrix sums = consumer->sums;
    sums.index = index_step(builder->pool,
                            index_scale(builder->pool, slot, key_sum_elements(chain, consumer)),
                            batch_position(chain, kept_axes(chain, consumer)),
                            times(builder, chain->keys.extent, sums.row_stride));
    return sums;
}

static const struct expr *shared_slot(struct chain *chain, const struct expr *part) {
    return index_step(chain->builder->pool, part,
                      batch_position(chain, chain->owned | chain->looped), chain->parts);
}

// A whole head is summed in its thread's slot. A share's sums must outlast its task.
static const struct expr *plan_consumers(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    const struct dim *shares =
        times(builder, is_shared(chain),
              times(builder, chain->parts, batch_count(chain, chain->owned | chain->looped)));
    const struct dim *whole = dim_sub(builder->context, fixed(builder, 1), is_shared(chain));
    const struct dim *slots =
        dim_max(builder->context, shares, times(builder, whole, builder->threads));
    const struct expr *slot = expr_select(
        pool, expr_binary(pool, OP_LE, index_dim(pool, chain->parts), index_constant(pool, 1)),
        builder->kernel->thread, shared_slot(chain, chain->part));
    EACH_CONTRACTION(each, chain) {
        enum dtype dtype = each->member->node->dtype;
        if (each->kind == OVER_KEYS) {
            each->sums = add_tile(builder, "sums", dtype, span_capacity(builder, chain->query),
                                  each->free->dim);
        } else if (each->kind == OVER_QUERIES) {
            each->sums = (struct matrix){.row_stride = padded_row(builder, each->free->dim),
                                         .column_stride = fixed(builder, 1)};
            each->sums.buffer = add_scratch(builder, SPACE_SHARED, "key_sums", dtype,
                                            times(builder, slots, key_sum_elements(chain, each)));
            each->sums = key_sums_in(chain, each, slot);
        }
    }
    return slot;
}

static struct matrix rows_from(struct builder *builder, struct matrix matrix, struct span rows) {
    matrix.index = index_step(builder->pool, matrix.index, rows.begin, matrix.row_stride);
    return matrix;
}

// Stores the keys' sums, first adding up the shares if `shared`.
static void finish_keys(struct chain *chain, bool shared) {
    struct builder *builder = chain->builder;
    statement_list *outside = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        enum dtype dtype = each->member->node->dtype;
        struct span width = whole_span(builder, each->free);
        struct matrix sums =
            shared ? key_sums_in(chain, each, shared_slot(chain, index_constant(builder->pool, 0)))
                   : each->sums;
        sums = rows_from(builder, sums, chain->key);
        enter_axes(chain, kept_axes(chain, each));
        statement_list *position = builder->body;
        if (shared) {
            struct matrix share = key_sums_in(
                chain, each, shared_slot(chain, enter_later_parts(builder, chain->parts)));
            add_matrix(builder, dtype, sums, rows_from(builder, share, chain->key), chain->key,
                       width);
            builder->body = position;
        }
        add_turned_map(builder, chain->key, width,
                       result_stores(chain->lowering, each->member, &each->labels,
                                     load_matrix(builder, dtype, sums, chain->key, width)));
        builder->body = outside;
    }
}

bool sums_over_queries(struct chain *chain) {
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_QUERIES)
            return true;
    }
    return false;
}

typedef LIST(const struct total *) total_list;

// Totals that have no owner get a copy for each thread, so there are as many tasks as copies.
static total_list begin_totals(struct chain *chain, const struct dim *units) {
    struct builder *builder = chain->builder;
    const struct dim *copies = clamped(builder, builder->threads, 1, units);
    total_list totals = {0};
    for (int i = 0; i < chain->sums.count; i++) {
        struct chain_sum *sum = &chain->sums.items[i];
        sum->total = plan_total(chain->lowering, sum->total.member,
                                sum->is_owned ? fixed(builder, 1) : copies);
        chain->copies = sum->is_owned ? chain->copies : copies;
        if (!sum->is_opened)
            clear_total(chain->lowering, &sum->total);
        PUSH(builder->context, totals, &sum->total);
    }
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_KEYS || !each->summed_batch)
            continue;
        each->total = plan_total(chain->lowering, each->member, copies);
        chain->copies = copies;
        clear_total(chain->lowering, &each->total);
        PUSH(builder->context, totals, &each->total);
    }
    return totals;
}

static void begin_task(struct chain *chain, const struct dim *units) {
    struct builder *builder = chain->builder;
    const struct dim *cost = dim_floor_div(builder->context, head_work(chain), fixed(builder, 4));
    const struct expr *unit = NULL;
    if (chain->copies) {
        enter_let(builder, chain->copy,
                  begin_phase(builder, chain->copies,
                              times(builder, cost, blocks_of(builder, units, chain->copies))));
        unit = counter(builder, "unit", units);
        enter_span(builder, share_of(builder, unit, chain->copy, chain->copies));
    } else {
        unit = begin_phase(builder, units, cost);
    }
    chain->part = index_remainder(builder->pool, unit, chain->parts);
    // Heads that read the same bias run one after another, while it is in cache.
    const struct expr *head = index_quotient(builder->pool, unit, chain->parts);
    const struct dim *reusers = batch_count(chain, chain->reusing);
    enter_position(chain, chain->owned & ~chain->reusing,
                   index_quotient(builder->pool, head, reusers));
    enter_position(chain, chain->reusing, index_remainder(builder->pool, head, reusers));
}

// Shares take blocks in turn, which evens out a causal mask's work.
static void enter_query_blocks(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    if (dim_equals(chain->parts, 1)) {
        enter_loop(builder, chain->query_block);
        return;
    }
    struct span turns = whole_span(builder, expr_variable(pool, "turn", chain->query_blocks));
    turns.count = index_sub(pool, turns.count, chain->part);
    turns.count = count_blocks(builder, turns, chain->parts);
    enter_span(builder, turns);
    enter_let(builder, chain->query_block,
              index_step(pool, chain->part, turns.variable, chain->parts));
}

static void schedule_heads(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *heads = batch_count(chain, chain->owned);
    const struct dim *worth = dim_floor_div(context, head_work(chain), fixed(builder, SHARE_WORK));
    chain->parts =
        parts_for_threads(builder, heads, clamped(builder, worth, 1, chain->query_blocks));
    total_list totals = begin_totals(chain, times(builder, heads, chain->parts));
    chain->copy = chain->copies ? counter(builder, "copy", chain->copies) : NULL;
    lower_chain(chain);
    begin_task(chain, times(builder, heads, chain->parts));
    const struct expr *slot = plan_consumers(chain);

    enter_axes(chain, chain->looped);
    statement_list *head = builder->body;
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_QUERIES)
            continue;
        const struct dim *elements = key_sum_elements(chain, each);
        add_fill(builder, each->sums.buffer, index_scale(pool, slot, elements),
                 index_dim(pool, elements), expr_real(pool, each->member->node->dtype, 0));
    }
    enter_axes(chain, chain->summed);
    pack_keys(chain);
    enter_query_blocks(chain);
    stage_queries(chain, 0, chain->program.sweep_count);
    clear_query_sums(chain, 0, chain->program.sweep_count);
    add_chain_sweeps(chain);
    finish_queries(chain);

    if (sums_over_queries(chain)) {
        builder->body = head;
        enter_if(builder,
                 expr_binary(pool, OP_LE, index_dim(pool, chain->parts), index_constant(pool, 1)));
        enter_loop(builder, chain->key_block);
        finish_keys(chain, false);
    }
    if (sums_over_queries(chain) && !dim_equals(chain->parts, 1)) {
        axis_set outer = chain->owned | chain->looped;
        const struct dim *units =
            times(builder, is_shared(chain),
                  times(builder, batch_count(chain, outer), chain->key_blocks));
        const struct expr *unit = begin_phase(builder, units, fixed(builder, 1 << 14));
        enter_position(chain, outer, index_quotient(pool, unit, chain->key_blocks));
        enter_let(builder, chain->key_block, index_remainder(pool, unit, chain->key_blocks));
        finish_keys(chain, true);
    }
    for (int i = 0; i < totals.count; i++)
        finish_total(chain->lowering, totals.items[i]);
}

void schedule_chain(struct lowering *lowering) {
    struct chain chain = {lowering, lowering->builder, lowering->kernel};
    // Scores far below a row's maximum give denormal weights, which some CPUs take very long over.
    lowering->builder->kernel->flushes_denormals = true;
    plan_chain(&chain);
    if (chain.splits_keys)
        schedule_segments(&chain);
    else
        schedule_heads(&chain);
}
