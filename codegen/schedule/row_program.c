#include "codegen/schedule/row_program.h"

#include "codegen/substitute.h"

int earliest_sweep(struct context *context, const struct row_program *program,
                   const struct expr *value) {
    int sweep = 0;
    for (int i = 0; i < program->sources.count; i++) {
        const struct source *source = &program->sources.items[i];
        if (source->sweep > sweep && expr_uses(context, value, source->value))
            sweep = source->sweep;
    }
    return sweep;
}

void add_work(struct context *context, struct row_program *program, struct store store,
              const struct member *member) {
    struct work work = {store, member};
    expr_list parts = store_roots(context, (store_list){&store, 1});
    for (int i = 0; i < parts.count; i++) {
        int sweep = earliest_sweep(context, program, parts.items[i]);
        work.sweep = sweep > work.sweep ? sweep : work.sweep;
    }
    if (work.sweep >= program->sweep_count)
        program->sweep_count = work.sweep + 1;
    PUSH(context, program->works, work);
}

void add_row_reduction(struct lowering *lowering, struct row_program *program,
                       const struct member *member, const struct point *point, struct store partial,
                       const struct expr *result) {
    struct context *context = lowering->builder->context;
    partial.value = lower_at(lowering, member->node->operands[0], member->axes, point);
    partial.combines = true;
    partial.combine = reduce_op(member->node);
    add_work(context, program, partial, member);
    struct work *work = &program->works.items[program->works.count - 1];
    work->result = result;
    PUSH(context, program->sources, (struct source){result, work->sweep + 1, false});
    bind_anchor(lowering, member->node, result);
}

// By expression id. Sweeps count from 1 here, so that 0 is "never".
struct saver {
    struct context *context;
    bool *is_costly;
    int *computed_in, *last_loaded_in, *visited_in;
    expr_list saved;
};

// Finds the costly values that an earlier sweep has computed, and looks no further below them.
static void trace(struct saver *saver, const struct expr *expr, int sweep) {
    if (!expr || saver->visited_in[expr->id] == sweep)
        return;
    saver->visited_in[expr->id] = sweep;
    if (saver->computed_in[expr->id] && saver->is_costly[expr->id]) {
        if (!saver->last_loaded_in[expr->id])
            PUSH(saver->context, saver->saved, expr);
        saver->last_loaded_in[expr->id] = sweep;
        return;
    }
    saver->computed_in[expr->id] = sweep;
    for (int i = 0; i < expr->operand_count; i++)
        trace(saver, expr->operands[i], sweep);
}

// By id: the values that are costly or made from such, and so are not to be computed twice.
static bool *find_costly(struct builder *builder, const struct row_program *program,
                         const struct expr *column) {
    store_list stores = {0};
    for (int i = 0; i < program->works.count; i++)
        PUSH(builder->context, stores, program->works.items[i].store);
    expr_list order = store_exprs(builder->context, stores);
    const bool *varies = exprs_using(builder->pool, order, column);
    bool *costly = NEW(builder->context, bool, builder->pool->count);
    for (int i = 0; i < program->sources.count; i++)
        costly[program->sources.items[i].value->id] = program->sources.items[i].costly;
    for (int i = 0; i < order.count; i++) {
        const struct expr *expr = order.items[i];
        costly[expr->id] |=
            varies[expr->id] && expr->kind == EXPR_APPLY && op_has(expr->op, TRAIT_COSTLY);
    }
    spread_marks(order, costly);
    return costly;
}

// A buffer, and the last sweep that loads what is in it.
struct slot {
    const struct buffer *buffer;
    enum dtype dtype;
    int busy_until;
};

typedef LIST(struct slot) slot_list;

// A value may take the place of one that its own sweep loads for the last time.
static const struct buffer *find_slot(struct builder *builder, slot_list *slots, enum dtype dtype,
                                      int from, int until, const struct saving *saving) {
    for (int i = 0; i < slots->count; i++) {
        struct slot *slot = &slots->items[i];
        if (slot->dtype == dtype && slot->busy_until <= from) {
            slot->busy_until = until;
            return slot->buffer;
        }
    }
    const struct buffer *buffer =
        add_scratch(builder, SPACE_LOCAL, "saved", dtype, saving->elements);
    PUSH(builder->context, *slots, (struct slot){buffer, dtype, until});
    return buffer;
}

static void replace_in(struct expr_pool *pool, struct store *store,
                       const struct expr *const *loads) {
    store->value = expr_replace(pool, store->value, loads);
    store->index = store->index ? expr_replace(pool, store->index, loads) : NULL;
    store->guard = store->guard ? expr_replace(pool, store->guard, loads) : NULL;
}

void save_between_sweeps(struct builder *builder, struct row_program *program,
                         const struct expr *column, struct saving saving) {
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    int count = pool->count;
    struct saver saver = {context, find_costly(builder, program, column), NEW(context, int, count),
                          NEW(context, int, count), NEW(context, int, count)};
    for (int sweep = 0; sweep < program->sweep_count; sweep++) {
        for (int i = 0; i < program->works.count; i++) {
            const struct work *work = &program->works.items[i];
            const struct expr *parts[] = {work->store.value, work->store.index, work->store.guard};
            for (int j = 0; work->sweep == sweep && j < COUNT_OF(parts); j++)
                trace(&saver, parts[j], sweep + 1);
        }
    }

    const struct expr **loads = NEW(context, const struct expr *, count); // by the saved value's id
    slot_list slots = {0};
    for (int sweep = 0; sweep < program->sweep_count; sweep++) {
        const struct expr **later = duplicate(context, loads, (size_t)count * sizeof(void *));
        for (int i = 0; i < saver.saved.count; i++) {
            const struct expr *value = saver.saved.items[i];
            if (saver.computed_in[value->id] != sweep + 1)
                continue;
            const struct buffer *buffer = find_slot(builder, &slots, value->dtype, sweep + 1,
                                                    saver.last_loaded_in[value->id], &saving);
            later[value->id] = expr_load(pool, value->dtype, buffer, saving.index, NULL);
            for (int j = 0; j < program->works.count; j++) {
                struct work *work = &program->works.items[j];
                if (work->sweep == sweep && work->store.value == value)
                    work->saved_in = buffer;
            }
            PUSH(context, program->works,
                 (struct work){{buffer, saving.index, value}, .sweep = sweep});
        }
        for (int i = 0; i < program->works.count; i++)
            if (program->works.items[i].sweep == sweep)
                replace_in(pool, &program->works.items[i].store, loads);
        loads = later;
    }
}
