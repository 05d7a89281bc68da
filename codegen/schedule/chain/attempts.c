// A block's sweeps make two guesses: that its closed tiles add nothing, and that its sums stay in
// range until they are divided. Both are checked afterwards, and a wrong one has the sweeps run
// again without it. Nothing is added up for good before then.
#include "codegen/schedule/chain/chain.h"

static void check_skipped_tiles(struct chain *chain, const struct expr *is_due) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    expr_list vanishing = chain->mask.closure.vanishing;
    const struct expr *is_sound = expr_bool(pool, true);
    for (int i = 0; i < vanishing.count; i++)
        is_sound = expr_binary(pool, OP_AND, is_sound, vanishes(builder, vanishing.items[i]));
    statement_list *outside = builder->body;
    add_store(builder, single_span(builder), chain->query,
              combination(is_due, OP_MAX,
                          expr_binary(pool, OP_AND, skips_keys(chain),
                                      expr_unary(pool, OP_NOT, is_sound))));
    enter_if(builder, is_due);
    open_every_tile(chain);
    builder->body = outside;
}

static void check_guesses(struct chain *chain, const struct expr *is_due) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    assign(builder, is_due, expr_bool(pool, false));
    if (!dim_equals(chain->grid.segments, 1))
        enter_if(builder, chain->task.is_last);
    if (chain->mask.closure.vanishing.count)
        check_skipped_tiles(chain, is_due);
    if (!chain->repeats)
        return;
    enter_if(builder, expr_unary(pool, OP_NOT, expr_binary(pool, OP_OR, is_due, chain->repeats)));
    check_deferred_sums(chain);
    assign(builder, is_due, chain->repeats);
}

// Where segments have done the first attempt, their results are merged in its place.
static void add_attempt(struct chain *chain, const struct expr *attempt) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    statement_list *outside = builder->body;
    if (!dim_equals(chain->grid.segments, 1)) {
        const struct expr *merges =
            expr_binary(pool, OP_AND, expr_unary(pool, OP_NOT, chain->task.is_first),
                        expr_binary(pool, OP_LE, attempt, index_constant(pool, 0)));
        statement_list *otherwise = enter_if(builder, merges);
        merge_segments(chain);
        builder->body = otherwise;
    }
    set_early_factors(chain);
    run_sweeps(chain, 0, chain->attempted_sweeps, segment_tiles(chain));
    builder->body = outside;
}

void sweep_block(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    int guesses = (chain->repeats != NULL) + (chain->mask.closure.vanishing.count > 0);
    statement_list *outside = builder->body;
    if (chain->attempted_sweeps > 0)
        stage_queries(chain);
    if (guesses == 0) {
        add_attempt(chain, index_constant(pool, 0));
    } else {
        const struct expr *is_due = add_scalar(builder, "due", DTYPE_BOOL);
        const struct expr *attempt =
            counter(builder, "attempt", fixed(builder, chain->attempted_sweeps ? 1 + guesses : 1));
        assign(builder, is_due, expr_bool(pool, true));
        if (chain->repeats)
            assign(builder, chain->repeats, expr_bool(pool, false));
        enter_loop(builder, attempt);
        enter_if(builder, is_due);
        add_attempt(chain, attempt);
        check_guesses(chain, is_due);
    }
    builder->body = outside;
    if (chain->attempted_sweeps == 0) {
        if (chain->mask.blocks)
            enter_if(builder, expr_binary(pool, OP_LT, index_constant(pool, 0), chain->mask.count));
        stage_queries(chain);
        builder->body = outside;
    }
    run_sweeps(chain, chain->attempted_sweeps, chain->program.sweep_count, open_tiles(chain));
}
