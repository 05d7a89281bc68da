// The chain schedule: contractions that give tiles of scores, a row program over those tiles, and
// consumers of any value in that program. No tensor of the size of the scores is ever stored.
//
// A task is a head, or a share of a head's blocks of queries when heads are too few.
#include "codegen/schedule/chain/chain.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/specialize.h"

// Multiply-adds that make a share of a head worth a task of its own.
enum {
    SHARE_WORK = 1 << 18
};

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
    const struct dim *cost = product_cost(builder, head_work(chain));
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
    const struct dim *heads = batch_count(chain, chain->owned);
    const struct dim *worth = dim_floor_div(context, head_work(chain), fixed(builder, SHARE_WORK));
    chain->parts =
        parts_for_threads(builder, heads, clamped(builder, worth, 1, chain->query_blocks));
    total_list totals = begin_totals(chain, times(builder, heads, chain->parts));
    chain->copy = chain->copies ? counter(builder, "copy", chain->copies) : NULL;
    lower_chain(chain);
    begin_task(chain, times(builder, heads, chain->parts));
    EACH_CONTRACTION(each, chain) {
        if (each->kind == OVER_KEYS)
            each->sums = add_tile(builder, "sums", each->member->node->dtype,
                                  span_capacity(builder, chain->query), each->free->dim);
    }

    enter_axes(chain, chain->looped);
    statement_list *head = builder->body;
    begin_key_sums(chain);
    enter_axes(chain, chain->summed);
    pack_keys(chain);
    enter_query_blocks(chain);
    stage_queries(chain, 0, chain->program.sweep_count);
    statement_list *block = builder->body;
    enter_attempts(chain);
    clear_query_sums(chain, 0, chain->program.sweep_count);
    sweep_open_tiles(chain);
    check_deferred_sums(chain);
    builder->body = block;
    finish_queries(chain);

    builder->body = head;
    finish_key_sums(chain);
    for (int i = 0; i < totals.count; i++)
        finish_total(chain->lowering, totals.items[i]);
}

void schedule_chain(struct lowering *lowering) {
    struct chain chain = {lowering, lowering->builder, lowering->kernel};
    // Scores far below a row's maximum give denormal weights, which some CPUs take very long over.
    lowering->builder->kernel->flushes_denormals = true;
    lowering->builder->kernel->approximates_exp = !lowering->kernel->exp_decides;
    plan_chain(&chain);
    offer_specialization(lowering, chain.queries.extent);
    if (chain.splits_keys)
        schedule_segments(&chain);
    else
        schedule_heads(&chain);
}
