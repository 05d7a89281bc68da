// How far to unroll a map, and which totals to keep in registers.
#include "codegen/llvm/map.h"

#include <math.h>

// Weights count vector instructions, roughly. Unrolling costs compile time in proportion.
enum {
    MAX_UNROLL = 32,
    MAX_GROUP = 16, // the parts that we unroll unasked for them to share a load
    COSTLY_WEIGHT = 16,
    LIGHT_STEP = 48,
    HEAVY_STEP = 192,
    GROUP_STEP = 2 * HEAVY_STEP,
    LATENCY = 4,      // how many independent sums keep an adder busy
    SHORT_ROW = 16,   // in vectors: the sums of several such rows overlap
    SIMPLE_INDEX = 8, // the height of one that is cheap to evaluate again
};

bool count_is_multiple(const struct loops *loops, int64_t factor) {
    int64_t count = 0;
    if (!ssa_constant(loops->count, &count))
        count = loops->count_bounds.alignment;
    return count % factor == 0;
}

bool map_loads(const struct loops *loops, const struct buffer *buffer) {
    for (int i = 0; i < loops->body.count; i++)
        if (loops->body.items[i]->kind == EXPR_LOAD &&
            same_buffer(loops->body.items[i]->buffer, buffer))
            return true;
    return false;
}

// Whether nothing but stores that combine alike touches the store's buffer.
static bool is_only_combined(const struct loops *loops, const struct store *store) {
    for (int i = 0; i < loops->map->stores.count; i++) {
        const struct store *other = &loops->map->stores.items[i];
        if (same_buffer(other->buffer, store->buffer) &&
            (!other->combines || other->combine != store->combine))
            return false;
    }
    return !map_loads(loops, store->buffer);
}

static struct held holding_of(const struct loops *loops, const struct store *store) {
    const struct facts *index = facts_of(loops->emitter, store->index);
    const struct facts *guard = store->guard ? facts_of(loops->emitter, store->guard) : index;
    struct held held = {.by_column = index->by_column || guard->by_column};
    if (!store->combines || index->height > SIMPLE_INDEX || guard->height > SIMPLE_INDEX)
        return held;
    bool has_rows = facts_of(loops->emitter, loops->map->rows.count)->bounds.high > 1;
    if (has_rows && !index->by_row && !guard->by_row && is_only_combined(loops, store))
        held.holding = HELD_FOR_MAP;
    else if (!held.by_column && !loops->emitter->is_scalar)
        held.holding = HELD_FOR_ROW;
    return held;
}

// What one part does.
struct profile {
    int weight;
    int group; // how many parts could share each load that goes by groups of columns
    int reductions, column_totals;
    bool has_long_chains, scatters, masks_are_cheap;
};

static void profile_load(const struct loops *loops, const struct expr *load,
                         struct profile *profile) {
    const struct facts *facts = facts_of(loops->emitter, load);
    const struct facts *index = facts_of(loops->emitter, load->operands[0]);
    if (facts->spread == SPREAD_UNIFORM) {
        if (facts->by_column && facts->run > profile->group)
            profile->group = (int)smaller(facts->run, MAX_GROUP);
        return;
    }
    profile->weight += index->spread == SPREAD_VARYING ? LIGHT_STEP : 1;
    // A gather of bytes or halves is far slower under a mask.
    bool is_fast = index->stride == 1 || dtype_table[load->dtype].bits >= 32;
    profile->masks_are_cheap &= is_fast && masks_are_cheap(loops->emitter->code, load->dtype);
}

static struct profile profile_of(const struct loops *loops) {
    struct profile profile = {.group = 1, .masks_are_cheap = true};
    for (int i = 0; i < loops->body.count; i++) {
        const struct expr *expr = loops->body.items[i];
        if (expr->kind == EXPR_LOAD)
            profile_load(loops, expr, &profile);
        if (expr->kind != EXPR_APPLY || facts_of(loops->emitter, expr)->spread == SPREAD_UNIFORM)
            continue;
        bool is_costly = op_has(expr->op, TRAIT_COSTLY);
        profile.has_long_chains |= is_costly;
        profile.weight += !is_costly ? 1 : expr->op == OP_EXP ? COSTLY_WEIGHT : 2 * COSTLY_WEIGHT;
    }
    for (int i = 0; i < loops->map->stores.count; i++) {
        const struct store *store = &loops->map->stores.items[i];
        bool scatters = facts_of(loops->emitter, store->index)->spread == SPREAD_VARYING;
        profile.scatters |= scatters;
        profile.weight += scatters ? HEAVY_STEP : 1;
        profile.masks_are_cheap &= masks_are_cheap(loops->emitter->code, store->value->dtype);
        if (loops->held[i].holding != HELD_NOT)
            ++*(loops->held[i].by_column ? &profile.column_totals : &profile.reductions);
    }
    return profile;
}

static int within_weight(int unroll, struct profile profile, int limit) {
    while (unroll > 1 && unroll * profile.weight > limit)
        unroll /= 2;
    return unroll;
}

static int wanted_unroll(const struct loops *loops, struct profile profile, double vectors) {
    const struct code *code = loops->emitter->code;
    if (loops->map->unroll > 0)
        return (int)smaller(loops->map->unroll, MAX_UNROLL);
    bool fits_registers = vectors * profile.column_totals <= code->target->vector_registers / 2.0;
    if (LLVMIsConstant(loops->count) && profile.column_totals > 0 && fits_registers &&
        vectors * profile.weight <= HEAVY_STEP)
        return (int)vectors;
    if (profile.group > 1)
        return within_weight(profile.group, profile, GROUP_STEP);
    if (profile.has_long_chains) {
        // Only as far as needs no loop for what is left over.
        int unroll = within_weight(MAX_INTERLEAVE, profile, HEAVY_STEP);
        while (unroll > 1 && !count_is_multiple(loops, (int64_t)unroll * code->lanes))
            unroll /= 2;
        return unroll;
    }
    bool is_short = LLVMIsConstant(loops->count) && vectors <= LATENCY;
    bool waits = profile.reductions > 0 && vectors >= 2 * LATENCY;
    return within_weight(is_short || waits ? LATENCY : 1, profile, LIGHT_STEP);
}

static void place_totals(struct loops *loops, enum holding holding, int chains) {
    for (int i = 0; i < loops->map->stores.count; i++) {
        struct held *held = &loops->held[i];
        if (held->by_column && !loops->is_one_step)
            held->holding = HELD_NOT;
        if (held->holding != holding)
            continue;
        held->first = loops->total_count;
        held->count = held->by_column ? loops->unroll : (int)smaller(loops->unroll, chains);
        loops->total_count += held->count;
    }
}

void plan_loops(struct loops *loops) {
    struct emitter *emitter = loops->emitter;
    struct code *code = emitter->code;
    const struct map *map = loops->map;
    emitter->is_scalar = loops->count_bounds.high <= 1;
    analyse_step(emitter, loops->begin_bounds.alignment);
    loops->held = NEW(code->context, struct held, map->stores.count);
    for (int i = 0; i < map->stores.count; i++)
        loops->held[i] = holding_of(loops, &map->stores.items[i]);

    struct profile profile = profile_of(loops);
    double vectors = ceil(loops->count_bounds.high / code->lanes);
    loops->unroll = (int)fmin(wanted_unroll(loops, profile, vectors), vectors);
    loops->is_one_step = vectors == 1 || (LLVMIsConstant(loops->count) && vectors == loops->unroll);
    loops->masks_are_cheap = profile.masks_are_cheap;
    // A scatter's index is known for one part at a time.
    loops->interleave = profile.has_long_chains && !profile.scatters ? MAX_INTERLEAVE : 1;

    int sums = vectors <= LATENCY ? 1 : vectors <= SHORT_ROW ? LATENCY / 2 : 2 * LATENCY;
    int chains = profile.reductions && profile.reductions < sums ? sums / profile.reductions : 1;
    place_totals(loops, HELD_FOR_MAP, chains);
    loops->map_total_count = loops->total_count;
    place_totals(loops, HELD_FOR_ROW, chains);
    loops->totals = NEW(code->context, ssa, loops->total_count);
}
