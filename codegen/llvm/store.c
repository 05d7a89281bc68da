// A map's store, for the current part.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/operation.h"

// Whether adding `expr` to a total is an FMA.
static bool is_fusable_product(const struct expr *expr) {
    return expr->kind == EXPR_APPLY && expr->op == OP_MUL &&
           (expr->dtype == DTYPE_F32 || expr->dtype == DTYPE_F64);
}

struct payload payload_of(struct emitter *emitter, const struct store *store) {
    struct payload payload = {.guard = store->guard ? evaluate_expr(emitter, store->guard) : NULL};
    if (!store->combines) {
        payload.value = evaluate_bits(emitter, store->value);
    } else if (store->combine == OP_ADD && is_fusable_product(store->value)) {
        payload.value = evaluate_expr(emitter, store->value->operands[0]);
        payload.factor = evaluate_expr(emitter, store->value->operands[1]);
    } else {
        payload.value = evaluate_expr(emitter, store->value);
    }
    return payload;
}

ssa payload_combine(struct code *code, const struct store *store, struct payload payload,
                    ssa total) {
    if (payload.factor)
        return ssa_fma(code, payload.value, payload.factor, total);
    return operation_combine(code, store->combine, store->value->dtype, total, payload.value);
}

ssa store_identity(struct code *code, const struct store *store) {
    enum dtype dtype = store->value->dtype;
    return register_constant(code, dtype, scalar_identity(store->combine, dtype));
}

static ssa whole_value(struct code *code, struct payload payload) {
    return payload.factor ? ssa_mul(code, payload.value, payload.factor) : payload.value;
}

// For a place whose lanes are different elements.
static void update(struct code *code, const struct store *store, struct place place,
                   struct payload payload) {
    if (store->combines) {
        ssa old = decode_element(code, place.dtype, place_load(code, place));
        payload.value =
            encode_element(code, place.dtype, payload_combine(code, store, payload, old), true);
    }
    place_store(code, place, payload.value);
}

// All lanes combine into one element, or into any of a vector's worth.
static void update_together(struct code *code, const struct store *store, struct place place,
                            struct payload payload) {
    ssa lanes = ssa_select(code, place.mask, ssa_widen(code, whole_value(code, payload)),
                           store_identity(code, store));
    struct branch branch = {.condition = payload.guard ? ssa_any(code, place.mask) : NULL};
    branch_open(code, &branch);
    place.mask = NULL;
    if (store->spreads)
        place.stride = 1;
    else
        lanes = operation_reduce(code, store->combine, place.dtype, lanes);
    update(code, store, place, (struct payload){.value = lanes});
    branch_close(code, &branch, NULL);
}

// Lanes may meet at an element, so they take turns.
static void update_in_turn(struct code *code, const struct store *store, struct place place,
                           struct payload payload) {
    ssa bits = encode_element(code, place.dtype, whole_value(code, payload), true);
    struct lane_loop lanes = {.mask = place.mask, .operands = {place.offsets, bits}};
    lane_loop_open(code, &lanes);
    struct place one = {place.buffer, place.dtype, ssa_add(code, place.first, lanes.operands[0])};
    update(code, store, one,
           (struct payload){.value = decode_element(code, place.dtype, lanes.operands[1])});
    lane_loop_close(code, &lanes, NULL);
}

static void store_at(struct emitter *emitter, const struct store *store, struct payload payload,
                     bool as_linear) {
    struct code *code = emitter->code;
    struct place place =
        index_place(emitter, store->buffer, store->value->dtype, store->index, as_linear);
    place.mask = ssa_both(code, emitter->mask, payload.guard);
    bool is_single = !place.offsets && place.stride == 0;
    if (store->combines && place.offsets)
        update_in_turn(code, store, place, payload);
    else if (store->combines && is_single && !emitter->is_scalar && !payload.is_reduced)
        update_together(code, store, place, payload);
    else if (!store->combines && is_single)
        place_store(code, place, ssa_lane(code, payload.value, 0));
    else
        update(code, store, place, payload);
}

static void store_unguarded(struct emitter *emitter, const struct store *store,
                            struct payload payload) {
    const struct facts *index = facts_of(emitter, store->index);
    bool may_be_steady = index->spread == SPREAD_VARYING && (store->combines || index->stride != 0);
    struct branch branch = {.condition = may_be_steady ? index_steady(emitter, store->index) : NULL,
                            .likely = true};
    if (branch.condition) {
        branch_open(emitter->code, &branch);
        store_at(emitter, store, payload, true);
        branch_else(emitter->code, &branch, NULL);
    }
    store_at(emitter, store, payload, false);
    if (branch.condition)
        branch_close(emitter->code, &branch, NULL);
}

void emit_store(struct emitter *emitter, const struct store *store, struct payload payload) {
    struct code *code = emitter->code;
    // Then there is one column, whatever the span's count looks like.
    if (payload.guard && !store->combines &&
        facts_of(emitter, store->index)->spread == SPREAD_UNIFORM)
        payload.guard = ssa_lane(code, payload.guard, 0);
    if (!payload.guard || ssa_is_vector(payload.guard)) {
        store_unguarded(emitter, store, payload);
        return;
    }
    struct branch branch = {.condition = payload.guard};
    payload.guard = NULL;
    branch_open(code, &branch);
    store_unguarded(emitter, store, payload);
    branch_close(code, &branch, NULL);
}

static bool follows_by(const struct store *store, const struct store *first, int64_t wanted) {
    const struct expr *a = store->index, *b = first->index;
    int64_t distance = 0;
    if (store->combines || store->guard || !same_buffer(store->buffer, first->buffer) ||
        store->value->dtype != first->value->dtype || a->kind != EXPR_SUM ||
        a->operand_count != b->operand_count || !dim_distance(a->dim, b->dim, &distance))
        return false;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i] || a->coefficients[i] != b->coefficients[i])
            return false;
    return distance == wanted;
}

int interleaved_count(const struct emitter *emitter, const struct store *stores, int count) {
    const struct facts *index = facts_of(emitter, stores->index);
    if (index->spread != SPREAD_LINEAR || index->stride < 2 || index->stride > count)
        return 1;
    int64_t bits = index->stride * dtype_table[stores->value->dtype].bits;
    if (is_nibble(stores->value->dtype) || (bits != 32 && bits != 64))
        return 1;
    for (int i = 0; i < index->stride; i++)
        if (!follows_by(&stores[i], stores, i))
            return 1;
    return (int)index->stride;
}

// A lane's elements together are one word, and the words are contiguous.
void emit_interleaved(struct emitter *emitter, const struct store *stores,
                      const struct payload *payloads, int count) {
    struct code *code = emitter->code;
    enum dtype dtype = stores->value->dtype;
    int bits = dtype_table[dtype].bits;
    struct place words = {.dtype = count * bits == 32 ? DTYPE_U32 : DTYPE_U64,
                          .first = ssa_i64(code, 0),
                          .stride = 1,
                          .mask = emitter->mask};
    words.buffer =
        element_address(code, memory_type(code, dtype), evaluate_buffer(emitter, stores->buffer),
                        index_first(emitter, stores->index));
    ssa word = NULL;
    for (int i = 0; i < count; i++) {
        ssa element = payloads[i].value;
        if (ssa_is_real(element))
            element = ssa_bits(code, element);
        element = ssa_resize(code, element, memory_type(code, words.dtype), false);
        word = i ? ssa_binary(code, LLVMOr, word,
                              ssa_immediate(code, LLVMShl, element, (int64_t)i * bits))
                 : element;
    }
    place_store(code, words, word);
}
