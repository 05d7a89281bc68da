// Code for expressions, built on demand.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/lookup.h"
#include "codegen/llvm/maths.h"
#include "codegen/llvm/operation.h"
#include "codegen/range.h"

enum {
    NIBBLE_VALUES = 16
};

ssa evaluate_dim(struct emitter *emitter, const struct dim *dim) {
    struct code *code = emitter->code;
    if (dim_is_constant(dim))
        return ssa_i64(code, dim->constant);
    int slot = tile_scalar_slot(emitter->kernel, dim);
    if (slot < 0)
        abandon(code->context, FAILURE_INTERNAL, "tile IR uses a dim that has no scalar slot");
    return ssa_read(code, code->i64,
                    ssa_advance(code, code->i64, emitter->scalars, ssa_i64(code, slot)));
}

ssa evaluate_buffer(struct emitter *emitter, const struct buffer *buffer) {
    struct code *code = emitter->code;
    if (buffer->space == SPACE_ARGUMENT)
        return ssa_read(
            code, code->pointer,
            ssa_advance(code, code->pointer, emitter->arguments, ssa_i64(code, buffer->argument)));
    ssa own = ssa_advance(code, code->i8,
                          buffer->space == SPACE_SHARED ? emitter->shared : emitter->local,
                          evaluate_dim(emitter, buffer->offset));
    if (!buffer->shared)
        return own;
    ssa is_shared = ssa_less(code, ssa_i64(code, 0), evaluate_dim(emitter, buffer->is_shared));
    return ssa_select(code, is_shared, evaluate_buffer(emitter, buffer->shared), own);
}

ssa remembered(struct emitter *emitter, const struct expr *expr, enum form form, int part,
               ssa (*compute)(struct emitter *, const struct expr *)) {
    struct memo *memo = &facts_of(emitter, expr)->memos[form];
    if (!memo->value || memo->part != part || !scope_sees(emitter->code, memo->value)) {
        int current = emitter->part;
        emitter->part = part;
        *memo = (struct memo){compute(emitter, expr), part};
        emitter->part = current;
    }
    return memo->value;
}

// The first part for which `expr` has the value that it has in the current one.
static int sharing_part(const struct emitter *emitter, const struct expr *expr) {
    const struct facts *facts = facts_of(emitter, expr);
    return facts->spread == SPREAD_UNIFORM ? emitter->part - (emitter->part % facts->run)
                                           : emitter->part;
}

static bool is_stored_too(const struct emitter *emitter, const struct expr *load) {
    for (int i = 0; emitter->map && i < emitter->map->stores.count; i++)
        if (same_buffer(emitter->map->stores.items[i].buffer, load->buffer))
            return true;
    return false;
}

// The outermost scope in which a load is sure to happen, and to find the same.
static struct scope *load_limit(const struct emitter *emitter, const struct expr *load) {
    struct scope *limit =
        facts_of(emitter, load)->by_column ? emitter->column_scope : emitter->load_scope;
    return is_stored_too(emitter, load) ? scope_deeper(limit, emitter->row_scope) : limit;
}

// A mask saves a branch, but is slow on an address that is not mapped, as a guarded one may be.
static bool guards_by_mask(const struct emitter *emitter, const struct expr *load, ssa guard) {
    return ssa_is_vector(guard) ||
           (facts_of(emitter, load->operands[0])->spread == SPREAD_LINEAR &&
            masks_are_cheap(emitter->code, load->dtype) && is_stored_too(emitter, load));
}

static ssa load_at(struct emitter *emitter, const struct expr *load, bool as_linear, ssa mask) {
    struct place place =
        index_place(emitter, load->buffer, load->dtype, load->operands[0], as_linear);
    place.mask = mask;
    return place_load(emitter->code, place);
}

static ssa load_varying(struct emitter *emitter, const struct expr *load, ssa steady, ssa mask) {
    struct code *code = emitter->code;
    if (!steady)
        return load_at(emitter, load, false, mask);
    struct branch branch = {.condition = steady, .likely = true};
    branch_open(code, &branch);
    branch_else(code, &branch, ssa_widen(code, load_at(emitter, load, true, mask)));
    return branch_close(code, &branch, load_at(emitter, load, false, mask));
}

// With no guard, each of the 16 codes has an entry.
static bool loads_from_table(const struct emitter *emitter, const struct expr *load) {
    return load->dtype == DTYPE_F32 && load->operand_count == 1 &&
           index_is_nibble(load->operands[0]) && can_hold_table(emitter->code);
}

static ssa load_from_table(struct emitter *emitter, const struct expr *load) {
    ssa codes = evaluate_expr(emitter, load->operands[0]->operands[0]), table[2];
    load_table(emitter->code, evaluate_buffer(emitter, load->buffer), table);
    return permute_table(emitter->code, table, ssa_widen(emitter->code, codes));
}

// Lanes are masked from the end, so a neighbour is needed if the first lane that takes it is.
static ssa load_some_neighbours(struct emitter *emitter, const struct expr *load,
                                const int64_t *offsets) {
    struct code *code = emitter->code;
    int64_t takers[MAX_LANES];
    for (int lane = 0; lane < code->lanes; lane++)
        takers[lane] = code->lanes;
    for (int lane = code->lanes - 1; lane >= 0; lane--)
        takers[offsets[lane]] = lane;
    ssa none = LLVMConstNull(LLVMTypeOf(emitter->mask));
    struct place place = {evaluate_buffer(emitter, load->buffer), load->dtype,
                          index_first(emitter, load->operands[0]), .stride = 1,
                          .mask = ssa_shuffle(code, emitter->mask, none, takers, code->lanes)};
    return ssa_shuffle(code, place_load(code, place), NULL, offsets, code->lanes);
}

// A load whose lanes lie in a fixed pattern among a few neighbours is a shuffle of those. NULL for
// any other.
static ssa load_neighbours(struct emitter *emitter, const struct expr *load) {
    struct code *code = emitter->code;
    int64_t offsets[MAX_LANES] = {0}, last = 0;
    if (is_nibble(load->dtype) || !index_pattern(emitter, load->operands[0], offsets))
        return NULL;
    for (int lane = 0; lane < code->lanes; lane++) {
        if (offsets[lane] < 0 || offsets[lane] >= code->lanes)
            return NULL;
        last = offsets[lane] > last ? offsets[lane] : last;
    }
    if (emitter->mask)
        return load_some_neighbours(emitter, load, offsets);
    LLVMTypeRef type = memory_type(code, load->dtype);
    ssa address = element_address(code, type, evaluate_buffer(emitter, load->buffer),
                                  index_first(emitter, load->operands[0]));
    ssa neighbours = ssa_load(code, LLVMVectorType(type, (unsigned)last + 1), address);
    return ssa_shuffle(code, neighbours, NULL, offsets, code->lanes);
}

static ssa compute_load(struct emitter *emitter, const struct expr *load) {
    struct code *code = emitter->code;
    const struct expr *index = load->operands[0];
    enum spread spread = facts_of(emitter, index)->spread;
    if (spread == SPREAD_VARYING && loads_from_table(emitter, load))
        return load_from_table(emitter, load);
    bool may_shuffle = spread == SPREAD_VARYING && load->operand_count == 1 &&
                       (!emitter->mask || masks_are_cheap(code, load->dtype));
    ssa shuffled = may_shuffle ? load_neighbours(emitter, load) : NULL;
    if (shuffled)
        return shuffled;
    ssa guard = load->operand_count > 1 ? evaluate_expr(emitter, load->operands[1]) : NULL;
    ssa mask = facts_of(emitter, load)->spread == SPREAD_UNIFORM ? NULL : emitter->mask;
    if (guard && guards_by_mask(emitter, load, guard)) {
        mask = ssa_both(code, mask, ssa_widen(code, guard));
        guard = NULL;
    }

    ssa steady = NULL;
    struct scope *scope = code->function.scope;
    if (spread == SPREAD_VARYING) {
        steady = index_steady(emitter, index);
    } else {
        ssa inputs[] = {index_first(emitter, index), evaluate_buffer(emitter, load->buffer), guard,
                        mask};
        scope = load_limit(emitter, load);
        for (int i = 0; i < COUNT_OF(inputs); i++)
            scope = scope_deeper(scope, scope_of(code, inputs[i]));
    }

    struct scope *current = scope_enter(code, scope);
    struct branch branch = {.condition = guard};
    if (guard)
        branch_open(code, &branch);
    ssa bits = load_varying(emitter, load, steady, mask);
    if (guard) {
        branch_else(code, &branch, bits);
        bits = branch_close(code, &branch, LLVMConstNull(LLVMTypeOf(bits)));
    }
    scope_enter(code, current);
    return bits;
}

ssa evaluate_load(struct emitter *emitter, const struct expr *load) {
    return remembered(emitter, load, FORM_BITS, sharing_part(emitter, load), compute_load);
}

// An application before rounding or wrapping, on the operands that `operand` gives.
//
// No product is fused into a sum here: a kernel that loaded the product could not do likewise.
static ssa apply(struct emitter *emitter, const struct expr *expr,
                 ssa (*operand)(struct emitter *, const struct expr *)) {
    struct code *code = emitter->code;
    ssa values[OP_MAX_ELEMENTWISE_OPERANDS] = {0};
    for (int i = 0; i < expr->operand_count; i++)
        values[i] = operand(emitter, expr->operands[i]);
    enum dtype dtype = expr->operands[expr->operand_count - 1]->dtype;
    return expr->op == OP_CAST ? convert_element(code, dtype, expr->dtype, values[0])
                               : operation_unfitted(code, expr->op, dtype, values);
}

static bool fits(const struct expr *expr) {
    return expr->kind != EXPR_APPLY || operation_fits(expr->op);
}

static ssa fitted(struct emitter *emitter, const struct expr *expr, ssa value) {
    return fits(expr) ? value : fit_element(emitter->code, expr->dtype, value);
}

static ssa compute_table(struct emitter *emitter, const struct expr *expr);

// What `expr` would be for each of the 16 codes of its 4-bit load.
static ssa table_of(struct emitter *emitter, const struct expr *expr) {
    if (facts_of(emitter, expr)->spread == SPREAD_UNIFORM)
        return evaluate_expr(emitter, expr);
    return remembered(emitter, expr, FORM_TABLE, emitter->part, compute_table);
}

static ssa compute_table(struct emitter *emitter, const struct expr *expr) {
    struct code *code = emitter->code;
    if (expr->kind == EXPR_LOAD)
        return decode_element(code, expr->dtype, ssa_sequence(code, code->i32, 0, 1));
    return fitted(emitter, expr, apply(emitter, expr, table_of));
}

// Dequantising 4-bit codes is one permutation of a table, which a whole group shares.
static bool is_looked_up(const struct emitter *emitter, const struct expr *expr) {
    return facts_of(emitter, expr)->nibbles && code_is_avx512(emitter->code) &&
           emitter->code->lanes == NIBBLE_VALUES &&
           register_type(emitter->code, expr->dtype) == emitter->code->f32;
}

static ssa look_up(struct emitter *emitter, const struct expr *expr) {
    ssa table = table_of(emitter, expr);
    return permute_table(emitter->code, &table,
                         evaluate_load(emitter, facts_of(emitter, expr)->nibbles));
}

static bool draws_sequence(const struct emitter *emitter, const struct expr *expr) {
    if (expr->op != OP_PHILOX)
        return false;
    const struct facts *index = facts_of(emitter, expr->operands[2]);
    return facts_of(emitter, expr->operands[0])->spread == SPREAD_UNIFORM &&
           facts_of(emitter, expr->operands[1])->spread == SPREAD_UNIFORM &&
           index->spread == SPREAD_LINEAR && index->stride == 1;
}

static ssa unfitted(struct emitter *emitter, const struct expr *expr) {
    if (draws_sequence(emitter, expr)) {
        ssa seed = evaluate_expr(emitter, expr->operands[0]);
        ssa offset = evaluate_expr(emitter, expr->operands[1]);
        const struct expr *index = expr->operands[2];
        return philox_sequence(emitter->code, seed, offset, index_first(emitter, index),
                               facts_of(emitter, index)->bounds.alignment >= 4);
    }
    ssa shortcut = index_shortcut(emitter, expr);
    return shortcut ? shortcut : apply(emitter, expr, evaluate_expr);
}

static ssa compute_value(struct emitter *emitter, const struct expr *expr) {
    switch (expr->kind) {
    case EXPR_LITERAL:
        return register_constant(emitter->code, expr->dtype, expr->value);
    case EXPR_LOAD:
        return decode_element(emitter->code, expr->dtype, evaluate_load(emitter, expr));
    case EXPR_APPLY:
        return is_looked_up(emitter, expr) ? look_up(emitter, expr)
                                           : fitted(emitter, expr, unfitted(emitter, expr));
    default:
        return index_value(emitter, expr);
    }
}

ssa evaluate_expr(struct emitter *emitter, const struct expr *expr) {
    return remembered(emitter, expr, FORM_VALUE, sharing_part(emitter, expr), compute_value);
}

ssa evaluate_bits(struct emitter *emitter, const struct expr *expr) {
    if (expr->kind == EXPR_LOAD && expr->dtype != DTYPE_BOOL)
        return evaluate_load(emitter, expr);
    // Encoding rounds and wraps by itself.
    if (!fits(expr) && dtype_table[expr->dtype].bits < 32 && !is_looked_up(emitter, expr))
        return encode_element(emitter->code, expr->dtype, unfitted(emitter, expr), false);
    return encode_element(emitter->code, expr->dtype, evaluate_expr(emitter, expr), true);
}

void evaluate_checkpoints(struct emitter *emitter, expr_list exprs) {
    for (int i = 0; i < exprs.count; i++)
        if (facts_of(emitter, exprs.items[i])->is_checkpoint)
            evaluate_expr(emitter, exprs.items[i]);
}
