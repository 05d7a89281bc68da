// A map's loops: rows outside, and steps of vectors along the columns inside.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/operation.h"

#include <math.h>

enum {
    MAX_UNROLL = 32,
    MAX_WOVEN = 4,
    LATENCY = 4,        // how many independent sums keep the adders busy
    COSTLY_WEIGHT = 16, // in instructions
    LIGHT_WEIGHT = 48,  // of a step that we unroll unasked
};

// A combining store that stays in registers, and reaches memory after each row or after all.
enum holding {
    HELD_NOT,
    HELD_FOR_ROW,
    HELD_FOR_MAP,
};

struct held {
    enum holding holding;
    bool by_column;   // a total for each part; otherwise the parts share them
    int first, count; // among the totals
};

struct loops {
    struct emitter *emitter;
    const struct map *map;
    expr_list body;
    ssa begin, count;
    struct bounds begin_bounds, count_bounds;

    int unroll;
    int woven; // how many parts are evaluated side by side
    bool is_one_step;
    bool masks_are_cheap;

    struct held *held; // for each store
    ssa *totals;       // those that are held for the map come first
    int total_count, map_total_count;
};

// What one step covers.
struct step {
    ssa column;
    int64_t alignment;
    int parts;
    ssa last_lanes; // NULL, or how many columns the last part has left
};

static int64_t lowest_bit(int64_t value) {
    return value & -value;
}

static ssa lanes_below(struct code *code, ssa count) {
    count = ssa_resize(code, ssa_min(code, count, ssa_i64(code, code->lanes)), code->i32, true);
    if (LLVMIsConstant(count) || !target_has(code->target, TARGET_MASKED_MEMORY))
        return ssa_less(code, ssa_sequence(code, code->i32, 0, 1), count);
    ssa bits =
        ssa_immediate(code, LLVMXor, ssa_binary(code, LLVMShl, ssa_i32(code, -1), count), -1);
    bits = ssa_resize(code, bits, LLVMIntTypeInContext(code->llvm, (unsigned)code->lanes), false);
    return ssa_view(code, bits, LLVMVectorType(code->i1, (unsigned)code->lanes));
}

static void begin_step(struct loops *loops, struct step step) {
    loops->emitter->variables[loops->map->columns.variable->id] = step.column;
    analyse_step(loops->emitter, step.alignment);
}

static void begin_part(struct loops *loops, struct step step, int part) {
    struct emitter *emitter = loops->emitter;
    bool is_partial = step.last_lanes && part == step.parts - 1;
    emitter->part = part;
    emitter->mask = is_partial ? lanes_below(emitter->code, step.last_lanes) : NULL;
}

static void add_to_total(struct loops *loops, int store, struct payload payload) {
    struct emitter *emitter = loops->emitter;
    const struct held *held = &loops->held[store];
    ssa *total = &loops->totals[held->first + (emitter->part % held->count)];
    ssa sum = payload_combine(emitter->code, &loops->map->stores.items[store], payload, *total);
    *total = ssa_select(emitter->code, held->by_column ? NULL : emitter->mask, sum, *total);
}

static struct payload *evaluate_part(struct loops *loops) {
    struct emitter *emitter = loops->emitter;
    evaluate_checkpoints(emitter, loops->body);
    struct payload *payloads =
        NEW(emitter->code->context, struct payload, loops->map->stores.count);
    for (int i = 0; i < loops->map->stores.count; i++)
        payloads[i] = payload_of(emitter, &loops->map->stores.items[i]);
    // The loads in indices, too, come before any store.
    for (int i = 0; i < loops->body.count; i++)
        if (loops->body.items[i]->kind == EXPR_LOAD)
            evaluate_load(emitter, loops->body.items[i]);
    return payloads;
}

static void store_part(struct loops *loops, const struct payload *payloads) {
    struct emitter *emitter = loops->emitter;
    const struct store *stores = loops->map->stores.items;
    int count = loops->map->stores.count;
    for (int i = 0, group = 1; i < count; i += group) {
        group = interleaved_count(emitter, &stores[i], count - i);
        if (group > 1)
            emit_interleaved(emitter, &stores[i], &payloads[i], group);
        else if (loops->held[i].holding == HELD_NOT)
            emit_store(emitter, &stores[i], payloads[i]);
        else
            add_to_total(loops, i, payloads[i]);
    }
}

static void emit_woven_parts(struct loops *loops, struct step step, int first, int count) {
    struct code *code = loops->emitter->code;
    struct payload *payloads[MAX_WOVEN];
    struct mark marks[MAX_WOVEN + 1] = {code_mark(code)};
    for (int i = 0; i < count; i++) {
        begin_part(loops, step, first + i);
        payloads[i] = evaluate_part(loops);
        marks[i + 1] = code_mark(code);
    }
    code_weave(code, marks, count);
    for (int i = 0; i < count; i++) {
        begin_part(loops, step, first + i);
        store_part(loops, payloads[i]);
    }
}

static void emit_step(struct loops *loops, struct step step) {
    begin_step(loops, step);
    for (int part = 0; part < step.parts; part += loops->woven)
        emit_woven_parts(loops, step, part, (int)smaller(loops->woven, step.parts - part));
}

static struct step only_step(const struct loops *loops) {
    struct code *code = loops->emitter->code;
    struct step step = {loops->begin, loops->begin_bounds.alignment, loops->unroll, NULL};
    if (!loops->emitter->is_scalar && loops->count_bounds.alignment < code->lanes)
        step.last_lanes =
            ssa_immediate(code, LLVMSub, loops->count, (int64_t)code->lanes * (step.parts - 1));
    return step;
}

static void emit_steps(struct loops *loops, struct loop loop, int parts, bool is_masked) {
    struct code *code = loops->emitter->code;
    loop.step = (int64_t)parts * code->lanes;
    loop.carried = loops->totals;
    loop.carried_count = loops->total_count;
    ssa column = loop_open(code, &loop);
    loops->emitter->column_scope = loop.scope;
    emit_step(loops,
              (struct step){column, smaller(loops->begin_bounds.alignment, lowest_bit(loop.step)),
                            parts, is_masked ? ssa_sub(code, loop.end, column) : NULL});
    loop_close(code, &loop);
}

static bool count_is_multiple(const struct loops *loops, int64_t factor) {
    int64_t count = 0;
    if (!ssa_constant(loops->count, &count))
        count = loops->count_bounds.alignment;
    return count % factor == 0;
}

// Whole steps, and then single vectors under a mask. Either loop may be all that is needed.
static void emit_column_loops(struct loops *loops) {
    struct code *code = loops->emitter->code;
    int64_t width = (int64_t)loops->unroll * code->lanes;
    bool is_exact = count_is_multiple(loops, width);
    struct loop whole = {.begin = loops->begin, .end = ssa_add(code, loops->begin, loops->count)};
    struct loop rest = whole;
    rest.at_least_once = true;

    if (is_exact || loops->unroll > 1 || !loops->masks_are_cheap) {
        if (!is_exact) {
            ssa left = ssa_immediate(code, LLVMURem, loops->count, width);
            whole.end = rest.begin = ssa_add(code, loops->begin, ssa_sub(code, loops->count, left));
            rest.at_least_once = LLVMIsConstant(left);
            rest.at_most_once = loops->unroll == 1;
        }
        whole.at_least_once = is_exact || loops->count_bounds.low >= (double)width;
        whole.at_most_once = loops->count_bounds.high < 2.0 * (double)width;
        emit_steps(loops, whole, loops->unroll, false);
    }
    if (!is_exact)
        emit_steps(loops, rest, 1, !count_is_multiple(loops, code->lanes));
}

static void start_totals(struct loops *loops, enum holding holding) {
    struct code *code = loops->emitter->code;
    for (int i = 0; i < loops->map->stores.count; i++) {
        const struct held *held = &loops->held[i];
        if (held->holding != holding)
            continue;
        ssa identity = store_identity(code, &loops->map->stores.items[i]);
        for (int j = 0; j < held->count; j++)
            loops->totals[held->first + j] =
                loops->emitter->is_scalar ? identity : ssa_widen(code, identity);
    }
}

static void store_total(struct loops *loops, const struct store *store, ssa total) {
    ssa guard = store->guard ? evaluate_expr(loops->emitter, store->guard) : NULL;
    emit_store(loops->emitter, store, (struct payload){.value = total, .guard = guard});
}

static void store_totals(struct loops *loops, enum holding holding) {
    struct emitter *emitter = loops->emitter;
    for (int i = 0; i < loops->map->stores.count; i++) {
        const struct store *store = &loops->map->stores.items[i];
        const struct held *held = &loops->held[i];
        if (held->holding != holding)
            continue;
        ssa *totals = &loops->totals[held->first];
        for (int part = 0; held->by_column && part < held->count; part++) {
            begin_part(loops, only_step(loops), part);
            store_total(loops, store, totals[part]);
        }
        if (held->by_column)
            continue;
        for (int left = held->count; left > 1; left = (left + 1) / 2)
            for (int j = 0; j < left / 2; j++)
                totals[j] = operation_combine(emitter->code, store->combine, store->value->dtype,
                                              totals[j], totals[left - 1 - j]);
        begin_part(loops, (struct step){0}, 0);
        store_total(loops, store, totals[0]);
    }
}

// Whether nothing but combining stores touches the store's buffer.
static bool is_only_combined(const struct loops *loops, const struct store *store) {
    for (int i = 0; i < loops->body.count; i++)
        if (loops->body.items[i]->kind == EXPR_LOAD &&
            same_buffer(loops->body.items[i]->buffer, store->buffer))
            return false;
    for (int i = 0; i < loops->map->stores.count; i++) {
        const struct store *other = &loops->map->stores.items[i];
        if (same_buffer(other->buffer, store->buffer) &&
            (!other->combines || other->combine != store->combine))
            return false;
    }
    return true;
}

static struct held holding_of(const struct loops *loops, const struct store *store) {
    const struct facts *index = facts_of(loops->emitter, store->index);
    const struct facts *guard = store->guard ? facts_of(loops->emitter, store->guard) : index;
    struct held held = {.by_column = index->by_column || guard->by_column};
    if (!store->combines || index->height + guard->height > 16)
        return held;
    bool has_rows = facts_of(loops->emitter, loops->map->rows.count)->bounds.high > 1;
    if (has_rows && !index->by_row && !guard->by_row && is_only_combined(loops, store))
        held.holding = HELD_FOR_MAP;
    else if (!held.by_column && !loops->emitter->is_scalar)
        held.holding = HELD_FOR_ROW;
    return held;
}

static int body_weight(const struct loops *loops) {
    int weight = loops->map->stores.count;
    for (int i = 0; i < loops->body.count; i++) {
        const struct expr *expr = loops->body.items[i];
        if (facts_of(loops->emitter, expr)->spread != SPREAD_VARYING)
            continue;
        bool is_gather = expr->kind == EXPR_LOAD &&
                         facts_of(loops->emitter, expr->operands[0])->spread == SPREAD_VARYING;
        bool is_costly = is_gather || (expr->kind == EXPR_APPLY && op_has(expr->op, TRAIT_COSTLY));
        weight += is_costly ? COSTLY_WEIGHT : 1;
    }
    return weight;
}

// Whether the time goes on latency. Stores that read their own indices are left in order.
static bool has_long_chains(const struct loops *loops) {
    for (int i = 0; i < loops->map->stores.count; i++)
        if (facts_of(loops->emitter, loops->map->stores.items[i].index)->spread == SPREAD_VARYING)
            return false;
    for (int i = 0; i < loops->body.count; i++) {
        const struct expr *expr = loops->body.items[i];
        if (expr->kind == EXPR_APPLY && op_has(expr->op, TRAIT_COSTLY) &&
            facts_of(loops->emitter, expr)->spread == SPREAD_VARYING)
            return true;
    }
    return false;
}

// Unrolling costs compile time, so unasked it is only for light bodies with totals to keep.
static int wanted_unroll(const struct loops *loops, double vectors) {
    if (loops->map->unroll > 0)
        return (int)smaller(loops->map->unroll, MAX_UNROLL);
    int reductions = 0, column_totals = 0, weight = body_weight(loops);
    for (int i = 0; i < loops->map->stores.count; i++)
        if (loops->held[i].holding != HELD_NOT)
            ++*(loops->held[i].by_column ? &column_totals : &reductions);
    if (column_totals > 0 && LLVMIsConstant(loops->count) && vectors * weight <= 2 * LIGHT_WEIGHT &&
        vectors * column_totals <= loops->emitter->code->target->vector_registers / 2.0)
        return (int)vectors;
    int unroll = reductions > 0 && vectors >= 2 * LATENCY ? LATENCY : 1;
    while (unroll > 1 && unroll * weight > LIGHT_WEIGHT)
        unroll /= 2;
    return unroll;
}

static void plan_steps(struct loops *loops) {
    struct code *code = loops->emitter->code;
    double vectors = fmax(ceil(loops->count_bounds.high / code->lanes), 1);
    loops->unroll = (int)fmin(wanted_unroll(loops, vectors), vectors);
    loops->is_one_step = vectors == 1 || (LLVMIsConstant(loops->count) && vectors <= loops->unroll);

    loops->woven = has_long_chains(loops) ? MAX_WOVEN : 1;

    loops->masks_are_cheap = true;
    for (int i = 0; i < loops->body.count; i++) {
        const struct expr *expr = loops->body.items[i];
        if (expr->kind == EXPR_LOAD && facts_of(loops->emitter, expr)->spread != SPREAD_UNIFORM) {
            // A gather of bytes or halves is far slower under a mask.
            int64_t stride = facts_of(loops->emitter, expr->operands[0])->stride;
            bool is_near = stride == 1 || dtype_table[expr->dtype].bits >= 32;
            loops->masks_are_cheap &= is_near && masks_are_cheap(code, expr->dtype);
        }
    }
    for (int i = 0; i < loops->map->stores.count; i++)
        loops->masks_are_cheap &= masks_are_cheap(code, loops->map->stores.items[i].value->dtype);
}

static void plan_totals(struct loops *loops) {
    int stores = loops->map->stores.count, reductions = 0;
    for (int i = 0; i < stores; i++) {
        struct held *held = &loops->held[i];
        if (held->by_column && !loops->is_one_step)
            held->holding = HELD_NOT;
        reductions += held->holding != HELD_NOT && !held->by_column;
    }
    int chains = reductions > 2 * LATENCY
                     ? 1
                     : (int)smaller(LATENCY, 2 * LATENCY / (reductions + !reductions));
    for (int holding = HELD_FOR_MAP; holding > HELD_NOT; holding--) {
        for (int i = 0; i < stores; i++) {
            struct held *held = &loops->held[i];
            if ((int)held->holding != holding)
                continue;
            held->first = loops->total_count;
            held->count = held->by_column ? loops->unroll : (int)smaller(loops->unroll, chains);
            loops->total_count += held->count;
        }
        if (holding == HELD_FOR_MAP)
            loops->map_total_count = loops->total_count;
    }
    loops->totals = NEW(loops->emitter->code->context, ssa, loops->total_count);
}

static void plan_loops(struct loops *loops) {
    struct emitter *emitter = loops->emitter;
    const struct map *map = loops->map;
    emitter->is_scalar = loops->count_bounds.high <= 1;
    analyse_step(emitter, smaller(loops->begin_bounds.alignment, emitter->code->lanes));
    loops->held = NEW(emitter->code->context, struct held, map->stores.count);
    for (int i = 0; i < map->stores.count; i++)
        loops->held[i] = holding_of(loops, &map->stores.items[i]);
    plan_steps(loops);
    plan_totals(loops);
}

static void emit_rows(struct loops *loops) {
    struct emitter *emitter = loops->emitter;
    struct code *code = emitter->code;
    struct scope *scope = code->function.scope;
    emitter->load_scope = emitter->column_scope = code->function.floor = scope;

    start_totals(loops, HELD_FOR_MAP);
    struct loop rows = {
        .at_least_once = true, .carried = loops->totals, .carried_count = loops->map_total_count};
    span_open(emitter, &loops->map->rows, &rows);
    emitter->row_scope = rows.scope;
    start_totals(loops, HELD_FOR_ROW);
    if (loops->is_one_step)
        emit_step(loops, only_step(loops));
    else
        emit_column_loops(loops);
    store_totals(loops, HELD_FOR_ROW);
    loop_close(code, &rows);

    emitter->row_scope = scope;
    store_totals(loops, HELD_FOR_MAP);
}

static ssa is_not_empty(struct emitter *emitter, const struct span *span) {
    if (facts_of(emitter, span->count)->bounds.low >= 1)
        return NULL;
    return ssa_less(emitter->code, ssa_i64(emitter->code, 0), evaluate_expr(emitter, span->count));
}

static expr_list body_exprs(struct context *context, const struct map *map) {
    expr_list roots = {0};
    for (int i = 0; i < map->stores.count; i++) {
        const struct store *store = &map->stores.items[i];
        PUSH(context, roots, store->index);
        PUSH(context, roots, store->value);
        if (store->guard)
            PUSH(context, roots, store->guard);
    }
    return exprs_below(context, roots.items, roots.count);
}

void emit_map(struct emitter *emitter, const struct map *map) {
    struct code *code = emitter->code;
    const struct expr *spans[] = {map->rows.begin, map->rows.count, map->columns.begin,
                                  map->columns.count};
    evaluate_checkpoints(emitter, exprs_below(code->context, spans, COUNT_OF(spans)));
    struct loops loops = {.emitter = emitter,
                          .map = map,
                          .body = body_exprs(code->context, map),
                          .begin_bounds = facts_of(emitter, map->columns.begin)->bounds,
                          .count_bounds = facts_of(emitter, map->columns.count)->bounds};
    if (loops.count_bounds.high < 1)
        return;
    loops.begin = evaluate_expr(emitter, map->columns.begin);
    loops.count = evaluate_expr(emitter, map->columns.count);
    if (loops.count_bounds.low == loops.count_bounds.high)
        loops.count = ssa_i64(code, (int64_t)loops.count_bounds.low);
    plan_loops(&loops);

    // Inside, every load is sure to happen, and so may be hoisted.
    ssa has_rows = is_not_empty(emitter, &map->rows);
    struct branch branch = {.condition =
                                ssa_both(code, has_rows, is_not_empty(emitter, &map->columns)),
                            .likely = true};
    branch_open(code, &branch);
    emit_rows(&loops);
    branch_close(code, &branch, NULL);
}
