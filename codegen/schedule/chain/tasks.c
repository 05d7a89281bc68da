// A chain's tasks: for each block of its queries, sweeps over the open tiles of its keys.
#include "codegen/schedule/chain/chain.h"
#include "codegen/schedule/schedules.h"
#include "codegen/schedule/specialize.h"

struct totals {
    LIST(const struct total *) all;
    const struct dim *copies; // of those that have no owner, or NULL
};

static void begin_total(struct chain *chain, struct totals *totals, struct total *total,
                        const struct member *member, bool is_owned) {
    struct builder *builder = chain->builder;
    const struct dim *units =
        times(builder, batch_count(chain, chain->owned), tasks_per_head(chain));
    if (!is_owned)
        totals->copies = clamped(builder, builder->threads, 1, units);
    *total = plan_total(chain->lowering, member, is_owned ? fixed(builder, 1) : totals->copies);
    PUSH(builder->context, totals->all, total);
}

static struct totals begin_totals(struct chain *chain) {
    struct totals totals = {0};
    for (int i = 0; i < chain->sums.count; i++) {
        struct chain_sum *sum = &chain->sums.items[i];
        begin_total(chain, &totals, &sum->total, sum->total.member, sum->is_owned);
        if (!sum->is_opened)
            clear_total(chain->lowering, &sum->total);
    }
    EACH_CONTRACTION(each, chain) {
        if (each->kind != OVER_KEYS || !each->summed_batch)
            continue;
        begin_total(chain, &totals, &each->total, each->member, false);
        clear_total(chain->lowering, &each->total);
    }
    chain->task.copy = totals.copies ? counter(chain->builder, "copy", totals.copies) : NULL;
    return totals;
}

// Of the tasks that share a row's keys, the first finishes it in the last round.
static void add_block(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    bool is_split = !dim_equals(chain->grid.segments, 1);
    if (is_split)
        enter_if(builder, expr_binary(pool, OP_OR, expr_unary(pool, OP_NOT, chain->task.is_last),
                                      expr_binary(pool, OP_LE, chain->task.segment,
                                                  index_constant(pool, 0))));
    list_open_tiles(chain);
    sweep_block(chain);
    clear_closed_tiles(chain);
    if (!is_split) {
        finish_queries(chain);
        return;
    }
    statement_list *earlier = enter_if(builder, chain->task.is_last);
    finish_queries(chain);
    builder->body = earlier;
    leave_segment(chain);
}

static void add_tasks(struct chain *chain) {
    struct builder *builder = chain->builder;
    place_query_sums(chain);
    plan_segments(chain);
    enter_axes(chain, chain->looped);
    statement_list *head = builder->body;
    begin_key_sums(chain);
    forget_key_panels(chain, false);
    enter_axes(chain, chain->summed);
    forget_key_panels(chain, true);
    enter_query_blocks(chain);
    add_block(chain);
    builder->body = head;
    finish_key_sums(chain);
}

void schedule_chain(struct lowering *lowering) {
    struct builder *builder = lowering->builder;
    struct chain chain = {lowering, builder, lowering->kernel, choose_chain_plan(lowering)};
    lowering->step.plan = chain_plan_text(builder->context, &chain.plan);
    // Scores far below a row's maximum give denormal weights, which some CPUs take very long over.
    builder->kernel->flushes_denormals = true;
    builder->kernel->approximates_exp = !lowering->kernel->exp_decides;
    arrange_chain(&chain);
    offer_specialization(lowering, chain.queries.extent);
    chain.grid = cut_chain(&chain);
    struct totals totals = begin_totals(&chain);
    lower_chain(&chain);
    cut_segments(&chain);

    add_summaries(&chain);
    keep_key_panels(&chain);
    begin_chain_task(&chain, totals.copies);
    add_tasks(&chain);
    for (int i = 0; i < totals.all.count; i++)
        finish_total(lowering, totals.all.items[i]);
}
