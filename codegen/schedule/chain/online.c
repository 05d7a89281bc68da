// The online softmax. A row program's second sweep waits for the maximum that its first one finds,
// so a whole row of scores is saved between them. But if it only sums multiples of exp(x -
// maximum), it can follow the first a chunk of keys at a time, and scale its sums down as the
// maximum grows.
#include "codegen/schedule/chain/chain.h"
#include "codegen/substitute.h"

#include <math.h>

static bool applies(const struct expr *expr, enum op op) {
    return expr->kind == EXPR_APPLY && expr->op == op;
}

static bool is_early(struct chain *chain, const struct expr *value) {
    return earliest_sweep(chain->builder->context, &chain->program, value) == 0;
}

// The exponential that `value` is a multiple of, by factors that need no row's result; or NULL.
static const struct expr *exponential_in(struct chain *chain, const struct expr *value) {
    const struct expr *const *x = value->operands;
    if (value->kind != EXPR_APPLY || !dtype_is(value->dtype, FAMILY_FLOAT))
        return NULL;
    switch (value->op) {
    case OP_EXP:
        return value;
    case OP_CAST:
    case OP_NEG:
        return exponential_in(chain, x[0]);
    case OP_MUL:
        if (is_early(chain, x[0]))
            return exponential_in(chain, x[1]);
        return is_early(chain, x[1]) ? exponential_in(chain, x[0]) : NULL;
    case OP_DIV:
        return is_early(chain, x[1]) ? exponential_in(chain, x[0]) : NULL;
    case OP_SELECT:
        if (!is_early(chain, x[0]) || !(is_zero(x[1]) || is_zero(x[2])))
            return NULL;
        return exponential_in(chain, x[is_zero(x[1]) ? 2 : 1]);
    default:
        return NULL;
    }
}

static bool uses_other_rows(struct chain *chain, const struct expr *value,
                            const struct expr *maximum) {
    const struct expr *zero = expr_real(chain->builder->pool, maximum->dtype, 0);
    return !is_early(chain, expr_substitute(chain->builder->pool, value, maximum, zero));
}

// Whether `shift` is the maximum, but for a floor under it or a number in place of an infinity.
static bool follows(struct chain *chain, const struct expr *shift, const struct expr *maximum) {
    const struct expr *const *x = shift->operands;
    if (applies(shift, OP_SELECT))
        return (x[1]->kind == EXPR_LITERAL && follows(chain, x[2], maximum)) ||
               (x[2]->kind == EXPR_LITERAL && follows(chain, x[1], maximum));
    if (applies(shift, OP_MAX))
        return (is_early(chain, x[0]) && follows(chain, x[1], maximum)) ||
               (is_early(chain, x[1]) && follows(chain, x[0], maximum));
    return shift == maximum;
}

static const struct rescaling *rescaling_for(struct chain *chain, const struct expr *maximum,
                                             const struct expr *shift) {
    struct context *context = chain->builder->context;
    for (int i = 0; i < chain->rescalings.count; i++)
        if (chain->rescalings.items[i]->shift == shift)
            return chain->rescalings.items[i];
    struct rescaling rescaling = {maximum, shift, add_row_values(chain, "previous", shift->dtype),
                                  add_row_values(chain, "scale", shift->dtype)};
    PUSH(context, chain->rescalings, duplicate(context, &rescaling, sizeof rescaling));
    return chain->rescalings.items[chain->rescalings.count - 1];
}

// NULL unless the work sums multiples of exp(x - shift), with a shift that follows x's maximum.
static const struct rescaling *find_rescaling(struct chain *chain, const struct work *work) {
    const struct expr *power = exponential_in(chain, work->store.value);
    if (!power || (work->store.combines && work->store.combine != OP_ADD) ||
        !applies(power->operands[0], OP_SUB))
        return NULL;
    const struct expr *x = power->operands[0]->operands[0];
    const struct expr *shift = power->operands[0]->operands[1];
    EACH_ROW(row, chain) {
        const struct work *own = work_of(chain, row);
        if (own->sweep == 0 && own->store.combine == OP_MAX && own->store.value == x &&
            follows(chain, shift, row->result) && !uses_other_rows(chain, shift, row->result) &&
            !expr_uses(chain->builder->context, shift, chain->key.variable))
            return rescaling_for(chain, row->result, shift);
    }
    return NULL;
}

static bool adds_to_rows(struct chain *chain, const struct work *work) {
    const struct member *member = work->member;
    if (!member || member->role != MEMBER_CONSUMER)
        return member && member->role == MEMBER_ROW;
    const struct chain_contraction *consumer = contraction_for(chain, member);
    return consumer->kind == OVER_KEYS && !consumer->summed_batch;
}

void find_online_form(struct chain *chain) {
    const struct row_program *program = &chain->program;
    bool saves_much =
        program->sweep_count > 1 && !is_at_most(chain->keys.extent, chain->plan.chunk_keys);
    if (program->sweep_count > 2 || is_at_most(chain->key_blocks, 1) ||
        (!saves_much && chain->plan.split != SPLIT_COLUMNS))
        return;
    const struct rescaling **found =
        NEW(chain->builder->context, const struct rescaling *, program->works.count);
    for (int i = 0; i < program->works.count; i++) {
        const struct work *work = &program->works.items[i];
        if (!adds_to_rows(chain, work))
            return;
        found[i] = work->sweep == 1 ? find_rescaling(chain, work) : NULL;
        if (work->sweep == 1 && !found[i])
            return;
    }
    chain->is_online = true;
    EACH_ROW(row, chain) {
        row->rescaling = found[row->work];
    }
    for (int i = 0; i < program->works.count; i++)
        if (program->works.items[i].member->role == MEMBER_CONSUMER)
            contraction_for(chain, program->works.items[i].member)->rescaling = found[i];
}

// A scale of -1 says that every score so far was -inf. Those sums are void, though they may be NaN.
void set_scales(struct chain *chain) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    store_list stores = {0};
    for (int i = 0; i < chain->rescalings.count; i++) {
        const struct rescaling *each = chain->rescalings.items[i];
        const struct expr *lowest = expr_real(pool, each->shift->dtype, -INFINITY);
        const struct expr *is_void =
            expr_binary(pool, OP_AND, expr_binary(pool, OP_EQ, each->previous, lowest),
                        expr_binary(pool, OP_LT, lowest, each->maximum));
        const struct expr *before =
            expr_substitute(pool, each->shift, each->maximum, each->previous);
        const struct expr *scale =
            expr_unary(pool, OP_EXP, expr_binary(pool, OP_SUB, before, each->shift));
        PUSH(builder->context, stores,
             assignment(each->scale,
                        expr_select(pool, is_void, expr_real(pool, scale->dtype, -1), scale)));
    }
    add_map(builder, single_span(builder), chain->query, stores);
}

const struct expr *rescaled(struct chain *chain, const struct rescaling *rescaling,
                            const struct expr *sum) {
    struct expr_pool *pool = chain->builder->pool;
    if (!rescaling)
        return sum;
    const struct expr *scale = expr_cast(pool, rescaling->scale, sum->dtype);
    const struct expr *zero = expr_real(pool, sum->dtype, 0);
    return expr_select(pool, expr_binary(pool, OP_LT, scale, zero), zero,
                       expr_binary(pool, OP_MUL, sum, scale));
}

static void rescale_sums(struct chain *chain) {
    struct builder *builder = chain->builder;
    store_list rows = {0};
    set_scales(chain);
    EACH_ROW(row, chain) {
        if (row->rescaling)
            PUSH(builder->context, rows,
                 assignment(row->result, rescaled(chain, row->rescaling, row->result)));
    }
    add_map(builder, single_span(builder), chain->query, rows);
    EACH_CONTRACTION(each, chain) {
        if (!each->rescaling)
            continue;
        const struct expr *sum = query_sum(chain, each);
        add_store(builder, chain->query, whole_span(builder, each->free),
                  assignment(sum, rescaled(chain, each->rescaling, sum)));
    }
}

// There is always one chunk, in which the closed tiles take part in the maximum.
void sweep_online(struct chain *chain, struct tiles tiles) {
    struct builder *builder = chain->builder;
    struct expr_pool *pool = builder->pool;
    statement_list *outside = builder->body;
    const struct dim *size = chain->slot->dim;
    const struct expr *one = index_constant(pool, 1), *zero = index_constant(pool, 0);
    const struct expr *chunk =
        expr_variable(pool, "chunk", dim_max(builder->context, chain->key_blocks, one->dim));
    const struct expr *chunks = count_blocks(builder, (struct span){.count = tiles.count}, size);
    enter_span(builder, (struct span){chunk, zero, expr_binary(pool, OP_MAX, chunks, one)});
    const struct expr *done = index_scale(pool, chunk, size);
    tiles = (struct tiles){
        index_add(pool, tiles.first, done),
        expr_binary(pool, OP_MIN, index_dim(pool, size), index_sub(pool, tiles.count, done))};

    store_list maxima = {0};
    for (int i = 0; i < chain->rescalings.count; i++)
        PUSH(builder->context, maxima,
             assignment(chain->rescalings.items[i]->previous, chain->rescalings.items[i]->maximum));
    add_map(builder, single_span(builder), chain->query, maxima);
    add_chain_sweep(chain, 0, tiles);
    statement_list *later = builder->body;
    enter_if(builder, expr_binary(pool, OP_LT, zero, chunk));
    rescale_sums(chain);
    builder->body = later;
    add_chain_sweep(chain, 1, tiles);
    builder->body = outside;
}
