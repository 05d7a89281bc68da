// Lowers a chain's work on its tiles to a row program.
#include "codegen/schedule/chain/chain.h"
#include "codegen/substitute.h"

static struct matrix add_score_tile(struct chain *chain, const char *name, enum dtype dtype) {
    struct builder *builder = chain->builder;
    const struct dim *elements =
        times(builder, span_capacity(builder, chain->query), chain->block_keys);
    return (struct matrix){add_scratch(builder, SPACE_LOCAL, name, dtype, elements),
                           index_constant(builder->pool, 0), chain->block_keys, fixed(builder, 1)};
}

static void lower_product(struct chain *chain, struct chain_contraction *product) {
    struct builder *builder = chain->builder;
    const struct node *node = product->member->node;
    product->tile = add_score_tile(chain, "scores", node->dtype);
    product->value = expr_load(builder->pool, node->dtype, product->tile.buffer,
                               tile_index(builder, product->tile, chain->query, chain->key), NULL);
    PUSH(builder->context, chain->program.sources, (struct source){product->value, 0, true});
    bind_anchor(chain->lowering, node, product->value);
}

static void lower_row(struct chain *chain, const struct member *member) {
    struct builder *builder = chain->builder;
    enum dtype dtype = member->node->dtype;
    const struct dim *height = span_capacity(builder, chain->query);
    const struct dim *lanes = fixed(builder, target_lanes(builder->target));
    struct chain_row row = {
        member, chain->program.works.count,
        add_scratch(builder, SPACE_LOCAL, "lanes", dtype, times(builder, height, lanes)),
        add_row_values(chain, "rows", dtype)};
    const struct expr *query = span_offset(builder, chain->query);
    add_row_reduction(
        chain->lowering, &chain->program, member, &chain->point,
        (struct store){row.lanes, index_scale(builder->pool, query, lanes), .spreads = true},
        row.result);
    PUSH(builder->context, chain->rows, row);
}

// A consumer's work has no place yet: it gets a tile when its sweep is built.
static void lower_consumer(struct chain *chain, struct chain_contraction *consumer) {
    const struct member *member = consumer->member;
    const struct expr *value = lower_at(chain->lowering, member->node->operands[member->operand],
                                        member->axes, &chain->point);
    value = defer_row_factor(chain, consumer, value);
    if (consumer->registers.instruction->depth == 1 ||
        (chain->plan.algorithm == ALGORITHM_GEMV && consumer->kind == OVER_KEYS))
        value = expr_cast(chain->builder->pool, value, member->node->dtype);
    add_work(chain->builder->context, &chain->program, (struct store){.value = value}, member);
}

// Sweeps that only set a block's own rows and sums can be run again. Anything else waits until the
// closed tiles are known to be idle.
static void find_attempted_sweeps(struct chain *chain) {
    struct row_program *program = &chain->program;
    expr_list vanishing = chain->mask.closure.vanishing;
    if (chain->is_online || chain->repeats) {
        chain->attempted_sweeps = program->sweep_count;
        return;
    }
    for (int i = 0; i < vanishing.count; i++) {
        int sweep = earliest_sweep(chain->builder->context, program, vanishing.items[i]);
        chain->attempted_sweeps = sweep > chain->attempted_sweeps ? sweep : chain->attempted_sweeps;
    }
    for (int i = 0; i < program->works.count; i++) {
        struct work *work = &program->works.items[i];
        bool is_row = work->member && work->member->role == MEMBER_ROW;
        if (!is_row && work->sweep < chain->attempted_sweeps)
            work->sweep = chain->attempted_sweeps;
    }
}

// Values are saved for each tile that a sweep covers: a chunk's, or a whole row's.
static struct saving saving_of(struct chain *chain) {
    struct builder *builder = chain->builder;
    int64_t chunk = chain->plan.chunk_keys / chain->plan.block_keys;
    const struct dim *slots = chain->key_blocks, *used = slots;
    if (chain->is_online && !is_at_most(slots, chunk)) {
        slots = fixed(builder, chunk);
        used = dim_min(builder->context, used, slots);
    }
    chain->slot = chain->is_online ? expr_variable(builder->pool, "slot", slots)
                                   : counter(builder, "slot", slots);
    const struct dim *tile =
        times(builder, span_capacity(builder, chain->query), chain->block_keys);
    chain->saved_tile = (struct matrix){NULL, index_scale(builder->pool, chain->slot, tile),
                                        chain->block_keys, fixed(builder, 1)};
    return (struct saving){times(builder, tile, used),
                           tile_index(builder, chain->saved_tile, chain->query, chain->key)};
}

struct chain_contraction *contraction_for(struct chain *chain, const struct member *member) {
    struct chain_contraction *contraction = chain->contractions.items;
    while (contraction->member != member)
        contraction++;
    return contraction;
}

// Gives each value that is consumed a tile: where it is saved anyway, or over scores that its sweep
// has no more use for, so that little of L1 is touched.
static void place_consumed(struct chain *chain, int sweep) {
    struct builder *builder = chain->builder;
    struct row_program *program = &chain->program;
    int next_product = 0;
    for (int i = 0; i < program->works.count; i++) {
        struct work *work = &program->works.items[i];
        if (work->sweep != sweep || !work->member || work->member->role != MEMBER_CONSUMER)
            continue;
        struct chain_contraction *consumer = contraction_for(chain, work->member);
        consumer->sweep = sweep;
        consumer->value = work->store.value;
        for (int j = 0; j < chain->contractions.count && !consumer->tile.buffer; j++) {
            const struct chain_contraction *other = &chain->contractions.items[j];
            if (other->kind != SCORES && other->value == consumer->value && other->sweep == sweep)
                consumer->tile = other->tile;
        }
        if (!consumer->tile.buffer && work->saved_in) {
            consumer->tile = chain->saved_tile;
            consumer->tile.buffer = work->saved_in;
        }
        if (consumer->tile.buffer)
            continue;
        while (next_product < chain->contractions.count && !consumer->tile.buffer) {
            const struct chain_contraction *product = &chain->contractions.items[next_product++];
            if (product->kind == SCORES && product->value->dtype == consumer->value->dtype)
                consumer->tile = product->tile;
        }
        if (!consumer->tile.buffer)
            consumer->tile = add_score_tile(chain, "consumed", consumer->value->dtype);
        work->store.buffer = consumer->tile.buffer;
        work->store.index = tile_index(builder, consumer->tile, chain->query, chain->key);
    }
}

static void place_products(struct chain *chain) {
    const struct row_program *program = &chain->program;
    EACH_CONTRACTION(product, chain) {
        if (product->kind != SCORES)
            continue;
        product->sweep = -1;
        for (int j = 0; j < program->works.count; j++) {
            const struct store *store = &program->works.items[j].store;
            const struct expr *parts[] = {store->value, store->index, store->guard};
            for (int k = 0; k < COUNT_OF(parts); k++)
                if (parts[k] && expr_uses(chain->builder->context, parts[k], product->value))
                    product->sweep = program->works.items[j].sweep;
        }
    }
}

// Has the first product write its scores where the first sweep then saves what it makes of them.
// Those lines come from L2, and a product hides that wait, which a map does not.
static void score_into_saved(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct row_program *program = &chain->program;
    struct chain_contraction *product = chain->contractions.items;
    if (chain->plan.algorithm == ALGORITHM_GEMV || !product || product->kind != SCORES ||
        product->sweep != 0)
        return;
    struct matrix tile = chain->saved_tile;
    for (int i = 0; i < program->works.count && !tile.buffer; i++) {
        const struct work *work = &program->works.items[i];
        if (work->sweep == 0 && work->store.value->dtype == product->value->dtype)
            tile.buffer = work->saved_in;
    }
    if (!tile.buffer)
        return;
    const struct expr *scores =
        load_matrix(builder, product->value->dtype, tile, chain->query, chain->key);
    for (int i = 0; i < program->works.count; i++) {
        struct store *store = &program->works.items[i].store;
        const struct expr **parts[] = {&store->value, &store->index, &store->guard};
        for (int j = 0; j < COUNT_OF(parts); j++)
            if (*parts[j])
                *parts[j] = expr_substitute(builder->pool, *parts[j], product->value, scores);
    }
    product->tile = tile;
}

static void find_reuse(struct chain *chain) {
    struct context *context = chain->builder->context;
    expr_list values = {0};
    for (int i = 0; i < chain->program.works.count; i++)
        PUSH(context, values, chain->program.works.items[i].store.value);
    expr_list all = exprs_below(context, values.items, values.count);
    for (int i = 0; i < all.count; i++) {
        const struct expr *load = all.items[i];
        if (load->kind != EXPR_LOAD || load->buffer->space != SPACE_ARGUMENT ||
            !expr_uses(context, load, chain->query.variable) ||
            !expr_uses(context, load, chain->key.variable))
            continue;
        for (int axis = 0; axis < chain->kernel->rank; axis++)
            if (has_axis(chain->owned, axis) && !expr_uses(context, load, chain->point.at[axis]))
                chain->reusing |= axis_bit(axis);
    }
}

void lower_chain(struct chain *chain) {
    struct context *context = chain->builder->context;
    EACH_CONTRACTION(each, chain) {
        if (each->kind == SCORES)
            lower_product(chain, each);
    }
    for (int i = 0; i < chain->kernel->members.count; i++)
        if (chain->kernel->members.items[i].role == MEMBER_ROW)
            lower_row(chain, &chain->kernel->members.items[i]);
    EACH_CONTRACTION(each, chain) {
        if (each->kind != SCORES)
            lower_consumer(chain, each);
    }
    const struct expr *only = index_constant(chain->builder->pool, 0);
    for (int i = 0; i < chain->sums.count; i++) {
        const struct chain_sum *sum = &chain->sums.items[i];
        add_work(context, &chain->program,
                 contribution(chain->lowering, &sum->total, sum->is_owned ? only : chain->task.copy,
                              &chain->point),
                 sum->total.member);
    }
    store_list stores = space_stores(chain->lowering, &chain->point, false);
    for (int i = 0; i < stores.count; i++)
        add_work(context, &chain->program, stores.items[i], NULL);

    find_reuse(chain);
    find_online_form(chain);
    find_mask(chain);
    find_attempted_sweeps(chain);
    save_between_sweeps(chain->builder, &chain->program, chain->key.variable, saving_of(chain));
    place_products(chain);
    for (int sweep = 0; sweep < chain->program.sweep_count; sweep++)
        place_consumed(chain, sweep);
    score_into_saved(chain);
}
