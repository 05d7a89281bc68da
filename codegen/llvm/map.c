// A map's loops: rows outside, and steps of vectors along the columns inside.
#include "codegen/llvm/map.h"
#include "codegen/llvm/operation.h"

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

static void prefetch_part(struct loops *loops) {
    struct emitter *emitter = loops->emitter;
    const struct map *map = loops->map;
    if (!map->prefetch_rows && !map->prefetch_columns && !map->prefetches_pages)
        return;
    for (int i = 0; i < loops->body.count; i++) {
        const struct expr *expr = loops->body.items[i];
        if (expr->kind == EXPR_LOAD)
            index_prefetch(emitter, expr->buffer, expr->dtype, expr->operands[0]);
    }
    for (int i = 0; i < map->stores.count; i++) {
        const struct store *store = &map->stores.items[i];
        if (!map_loads(loops, store->buffer))
            index_prefetch(emitter, store->buffer, store->value->dtype, store->index);
    }
}

static void emit_parts(struct loops *loops, struct step step, int first, int count) {
    struct code *code = loops->emitter->code;
    struct payload *payloads[MAX_INTERLEAVE];
    struct mark marks[MAX_INTERLEAVE + 1] = {code_mark(code)};
    for (int i = 0; i < count; i++) {
        begin_part(loops, step, first + i);
        payloads[i] = evaluate_part(loops);
        marks[i + 1] = code_mark(code);
    }
    code_interleave(code, marks, count);
    for (int i = 0; i < count; i++) {
        begin_part(loops, step, first + i);
        store_part(loops, payloads[i]);
        prefetch_part(loops);
    }
}

static void emit_step(struct loops *loops, struct step step) {
    begin_step(loops, step);
    for (int part = 0; part < step.parts; part += loops->interleave)
        emit_parts(loops, step, part, (int)smaller(loops->interleave, step.parts - part));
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

static void store_total(struct loops *loops, int number, struct payload payload) {
    const struct store *store = &loops->map->stores.items[number];
    payload.guard = store->guard ? evaluate_expr(loops->emitter, store->guard) : NULL;
    emit_store(loops->emitter, store, payload);
}

// Combines the totals that the parts share into one.
static ssa merged_total(struct loops *loops, int number) {
    const struct store *store = &loops->map->stores.items[number];
    ssa *totals = &loops->totals[loops->held[number].first];
    for (int left = loops->held[number].count; left > 1; left = (left + 1) / 2)
        for (int i = 0; i < left / 2; i++)
            totals[i] = operation_combine(loops->emitter->code, store->combine, store->value->dtype,
                                          totals[i], totals[left - 1 - i]);
    return totals[0];
}

// How many stores from `first` on can have their lanes reduced together.
static int count_alike(const struct loops *loops, int first) {
    const struct store *stores = loops->map->stores.items;
    int end = first;
    while (end < loops->map->stores.count && end - first < REDUCED_TOGETHER &&
           loops->held[end].holding == loops->held[first].holding && !loops->held[end].by_column &&
           !stores[end].spreads && stores[end].combine == stores[first].combine &&
           stores[end].value->dtype == stores[first].value->dtype)
        end++;
    return loops->emitter->is_scalar ? 0 : end - first;
}

// Stores the totals of store `first`, and perhaps of the next few. Gives how many that was.
static int store_some_totals(struct loops *loops, int first) {
    const struct held *held = &loops->held[first];
    for (int part = 0; held->by_column && part < held->count; part++) {
        begin_part(loops, only_step(loops), part);
        store_total(loops, first, (struct payload){.value = loops->totals[held->first + part]});
    }
    if (held->by_column)
        return 1;
    begin_part(loops, (struct step){0}, 0);
    int count = count_alike(loops, first);
    if (count < REDUCED_TOGETHER - 1) {
        store_total(loops, first, (struct payload){.value = merged_total(loops, first)});
        return 1;
    }

    const struct store *store = &loops->map->stores.items[first];
    ssa totals[REDUCED_TOGETHER];
    for (int i = 0; i < REDUCED_TOGETHER; i++)
        totals[i] = i < count ? merged_total(loops, first + i) : totals[0];
    ssa results = operation_reduce_together(loops->emitter->code, store->combine,
                                            store->value->dtype, totals);
    for (int i = 0; i < count; i++)
        store_total(loops, first + i,
                    (struct payload){.value = ssa_lane(loops->emitter->code, results, i),
                                     .is_reduced = true});
    return count;
}

static void store_totals(struct loops *loops, enum holding holding) {
    for (int i = 0; i < loops->map->stores.count;)
        i += loops->held[i].holding == holding ? store_some_totals(loops, i) : 1;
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

void emit_map(struct emitter *emitter, const struct map *map) {
    struct code *code = emitter->code;
    const struct expr *spans[] = {map->rows.begin, map->rows.count, map->columns.begin,
                                  map->columns.count};
    evaluate_checkpoints(emitter, exprs_below(code->context, spans, COUNT_OF(spans)));
    struct loops loops = {.emitter = emitter,
                          .map = map,
                          .body = store_exprs(code->context, map->stores),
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
