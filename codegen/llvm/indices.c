// Code for s64 expressions, which stays scalar for as long as it can.
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/operation.h"

static bool is_column(const struct emitter *emitter, const struct expr *expr) {
    return expr->kind == EXPR_VARIABLE && facts_of(emitter, expr)->spread == SPREAD_LINEAR;
}

static ssa term_of(struct emitter *emitter, const struct expr *sum, int i, ssa operand) {
    return ssa_mul(emitter->code, operand, evaluate_dim(emitter, sum->coefficients[i]));
}

// Lane 0 of all of a sum's terms, or of the linear ones. The outermost are added first, so that
// partial sums leave the loops.
static ssa sum_firsts(struct emitter *emitter, const struct expr *sum, bool all) {
    struct code *code = emitter->code;
    ssa *terms = NEW(code->context, ssa, sum->operand_count);
    int count = 0;
    for (int i = 0; i < sum->operand_count; i++) {
        if (!all && !term_is_linear(emitter, sum, i))
            continue;
        ssa term = term_of(emitter, sum, i, index_first(emitter, sum->operands[i]));
        int at = count++;
        for (; at > 0 && scope_of(code, terms[at - 1])->depth > scope_of(code, term)->depth; at--)
            terms[at] = terms[at - 1];
        terms[at] = term;
    }

    // Constants go last, where they become displacements.
    ssa base = evaluate_dim(emitter, sum->dim), zero = ssa_i64(code, 0);
    ssa totals[] = {LLVMIsConstant(base) ? zero : base, LLVMIsConstant(base) ? base : zero};
    for (int i = 0; i < count; i++) {
        ssa *total = &totals[LLVMIsConstant(terms[i]) != 0];
        *total = ssa_add(code, *total, terms[i]);
    }
    return ssa_add(code, totals[0], totals[1]);
}

// The terms that are not linear, as a vector.
static ssa sum_others(struct emitter *emitter, const struct expr *sum) {
    ssa total = ssa_i64(emitter->code, 0);
    for (int i = 0; i < sum->operand_count; i++)
        if (!term_is_linear(emitter, sum, i))
            total = ssa_add(emitter->code, total,
                            term_of(emitter, sum, i, evaluate_expr(emitter, sum->operands[i])));
    return total;
}

// For a divisor that is not negative.
static ssa safe_divisor(struct emitter *emitter, const struct expr *quotient) {
    ssa divisor = evaluate_dim(emitter, quotient->dim);
    if (bounds_of_dim(quotient->dim).low >= 1)
        return divisor;
    return ssa_max(emitter->code, divisor, ssa_i64(emitter->code, 1));
}

static ssa divide(struct emitter *emitter, const struct expr *quotient, ssa dividend) {
    struct code *code = emitter->code;
    if (bounds_of_dim(quotient->dim).low < 0)
        return operation_unfitted(code, OP_DIV, DTYPE_S64,
                                  (ssa[]){dividend, evaluate_dim(emitter, quotient->dim)});
    ssa divisor = safe_divisor(emitter, quotient);
    int64_t constant = 0;
    if (ssa_constant(divisor, &constant) && (constant & (constant - 1)) == 0)
        return ssa_immediate(code, LLVMAShr, dividend, __builtin_ctzll((uint64_t)constant));
    if (facts_of(emitter, quotient->operands[0])->bounds.low >= 0)
        return ssa_binary(code, LLVMUDiv, dividend, divisor);
    ssa sign = ssa_immediate(code, LLVMAShr, dividend, 63);
    ssa size = ssa_binary(code, LLVMUDiv, ssa_binary(code, LLVMXor, dividend, sign), divisor);
    return ssa_binary(code, LLVMXor, size, sign);
}

// For how many lanes a quotient of a sequence stays what it is in lane 0.
static ssa lanes_until_next(struct emitter *emitter, const struct expr *quotient) {
    struct code *code = emitter->code;
    ssa next = ssa_immediate(code, LLVMAdd, index_first(emitter, quotient), 1);
    return ssa_sub(code, ssa_mul(code, next, safe_divisor(emitter, quotient)),
                   index_first(emitter, quotient->operands[0]));
}

// One scalar division, and then numbers so small that floats divide them exactly.
static ssa divide_sequence(struct emitter *emitter, const struct expr *quotient) {
    struct code *code = emitter->code;
    ssa lanes = ssa_i64(code, code->lanes);
    ssa period = ssa_min(code, safe_divisor(emitter, quotient), lanes);
    ssa lead = ssa_sub(code, period, ssa_min(code, lanes_until_next(emitter, quotient), lanes));
    ssa positions =
        ssa_add(code, ssa_resize(code, lead, code->i32, true), ssa_sequence(code, code->i32, 0, 1));

    ssa length = ssa_convert(code, LLVMSIToFP, period, code->f32);
    ssa inverse = ssa_binary(code, LLVMFDiv, ssa_real(length, 1.001), length);
    ssa steps = ssa_mul(code, ssa_convert(code, LLVMSIToFP, positions, code->f32), inverse);
    steps = ssa_resize(code, ssa_convert(code, LLVMFPToSI, steps, code->i32), code->i64, true);
    return ssa_add(code, index_first(emitter, quotient), steps);
}

static ssa compute_first(struct emitter *emitter, const struct expr *index) {
    const struct facts *facts = facts_of(emitter, index);
    if (index->kind == EXPR_SUM)
        return sum_firsts(emitter, index, true);
    if (index->kind == EXPR_VARIABLE && !emitter->variables[index->id])
        abandon(emitter->code->context, FAILURE_INTERNAL, "tile IR uses %s unbound", index->name);
    if (index->kind == EXPR_VARIABLE)
        return emitter->variables[index->id];
    if (index->kind == EXPR_QUOTIENT && !(facts->is_checkpoint && facts->spread == SPREAD_VARYING))
        return divide(emitter, index, index_first(emitter, index->operands[0]));
    return ssa_lane(emitter->code, evaluate_expr(emitter, index), 0);
}

// Lane 0 of the first part of the current run.
static ssa run_first(struct emitter *emitter, const struct expr *index, int run) {
    int part = emitter->part - (emitter->part % run);
    const struct facts *facts = facts_of(emitter, index);
    int start = part - (part % facts->run);
    ssa first = remembered(emitter, index, FORM_FIRST, start, compute_first);
    return ssa_immediate(emitter->code, LLVMAdd, first,
                         facts->stride * emitter->code->lanes * (part - start));
}

ssa index_first(struct emitter *emitter, const struct expr *index) {
    return run_first(emitter, index, 1);
}

ssa index_value(struct emitter *emitter, const struct expr *index) {
    struct code *code = emitter->code;
    const struct facts *facts = facts_of(emitter, index);
    if (facts->spread == SPREAD_UNIFORM)
        return index_first(emitter, index);
    ssa sequence = ssa_sequence(code, code->i64, 0, facts->stride);
    if (facts->spread == SPREAD_LINEAR)
        return ssa_add(code, index_first(emitter, index), sequence);
    if (index->kind == EXPR_SUM)
        return ssa_add(code, ssa_add(code, sum_firsts(emitter, index, false), sequence),
                       sum_others(emitter, index));
    if (facts_of(emitter, index->operands[0])->spread == SPREAD_LINEAR &&
        divides_sequence(emitter, index) && !facts->is_checkpoint)
        return divide_sequence(emitter, index);
    return divide(emitter, index, evaluate_expr(emitter, index->operands[0]));
}

// Every vector of the dividend starts at a multiple of the divisor.
static bool divides_vectors(const struct emitter *emitter, const struct expr *index) {
    if (!divides_sequence(emitter, index) || !dim_is_constant(index->dim) ||
        index->dim->constant < 1)
        return false;
    const struct facts *dividend = facts_of(emitter, index->operands[0]);
    return dividend->spread == SPREAD_LINEAR && emitter->code->lanes % index->dim->constant == 0 &&
           dividend->bounds.alignment % index->dim->constant == 0;
}

bool index_pattern(const struct emitter *emitter, const struct expr *index, int64_t *offsets) {
    const struct facts *facts = facts_of(emitter, index);
    int lanes = emitter->code->lanes;
    bool varies = facts->spread == SPREAD_VARYING,
         divides = varies && divides_vectors(emitter, index);
    int64_t stride = facts->spread == SPREAD_LINEAR ? facts->stride : 0;
    for (int lane = 0; lane < lanes; lane++)
        offsets[lane] = divides ? lane / index->dim->constant : lane * stride;
    if (!varies || divides || index->kind != EXPR_SUM)
        return !varies || divides;
    for (int i = 0; i < index->operand_count; i++) {
        int64_t term[MAX_LANES];
        const struct dim *coefficient = index->coefficients[i];
        if (facts_of(emitter, index->operands[i])->spread == SPREAD_UNIFORM)
            continue;
        if (!dim_is_constant(coefficient) || coefficient->constant < -lanes ||
            coefficient->constant > lanes || !index_pattern(emitter, index->operands[i], term))
            return false;
        for (int lane = 0; lane < lanes; lane++)
            offsets[lane] += coefficient->constant * term[lane];
    }
    return true;
}

static ssa all_lanes_equal(struct emitter *emitter, const struct expr *index) {
    struct code *code = emitter->code;
    bool is_widened = index->kind == EXPR_APPLY && index->op == OP_CAST &&
                      dtype_is(index->operands[0]->dtype, FAMILY_INTEGER);
    ssa lanes = evaluate_expr(emitter, is_widened ? index->operands[0] : index);
    return ssa_all(code, ssa_compare(code, LLVMIntEQ, lanes, ssa_lane(code, lanes, 0)));
}

// Constants stand for never and always.
static ssa both_hold(struct code *code, ssa a, ssa b) {
    if (LLVMIsConstant(a) || LLVMIsConstant(b)) {
        ssa known = LLVMIsConstant(a) ? a : b, other = known == a ? b : a;
        return LLVMIsNull(known) ? known : other;
    }
    return ssa_both(code, a, b);
}

static ssa compute_steady(struct emitter *emitter, const struct expr *index);

static ssa steady(struct emitter *emitter, const struct expr *index) {
    return remembered(emitter, index, FORM_STEADY, emitter->part, compute_steady);
}

static ssa compute_steady(struct emitter *emitter, const struct expr *index) {
    struct code *code = emitter->code;
    const struct facts *facts = facts_of(emitter, index);
    ssa holds = LLVMConstAllOnes(code->i1), never = LLVMConstNull(code->i1);
    if (facts->spread != SPREAD_VARYING)
        return holds;
    if (index->kind == EXPR_SUM) {
        for (int i = 0; i < index->operand_count; i++) {
            const struct expr *term = index->operands[i];
            if (!term_is_linear(emitter, index, i))
                holds = both_hold(code, holds,
                                  is_column(emitter, term) ? never : steady(emitter, term));
        }
        return holds;
    }
    if (index->kind != EXPR_QUOTIENT || facts->is_checkpoint)
        return all_lanes_equal(emitter, index);

    const struct expr *dividend = index->operands[0];
    if (facts_of(emitter, dividend)->stride == 0)
        return steady(emitter, dividend);
    if (!divides_sequence(emitter, index) || bounds_of_dim(index->dim).high < code->lanes)
        return never;
    ssa stays =
        ssa_compare(code, LLVMIntSGE, lanes_until_next(emitter, index), ssa_i64(code, code->lanes));
    return both_hold(code, steady(emitter, dividend), stays);
}

ssa index_steady(struct emitter *emitter, const struct expr *index) {
    ssa holds = steady(emitter, index);
    return LLVMIsConstant(holds) && LLVMIsNull(holds) ? NULL : holds;
}

struct place index_place(struct emitter *emitter, const struct buffer *buffer, enum dtype dtype,
                         const struct expr *index, bool as_linear) {
    struct code *code = emitter->code;
    const struct facts *facts = facts_of(emitter, index);
    struct place place = {.buffer = evaluate_buffer(emitter, buffer), .dtype = dtype};
    if (as_linear || facts->spread != SPREAD_VARYING) {
        place.first = index_first(emitter, index);
        place.first_is_even = facts->bounds.alignment >= 2;
        place.stride = facts->stride;
    } else if (index->kind == EXPR_SUM) {
        place.first = sum_firsts(emitter, index, false);
        place.offsets = ssa_add(code, sum_others(emitter, index),
                                ssa_sequence(code, code->i64, 0, facts->stride));
    } else {
        place.first = ssa_i64(code, 0);
        place.offsets = evaluate_expr(emitter, index);
    }
    return place;
}

// What one more row adds to an index; 0 if that is not plain.
static ssa row_stride(struct emitter *emitter, const struct expr *index) {
    for (int i = 0; index->kind == EXPR_SUM && i < index->operand_count; i++)
        if (index->operands[i] == emitter->map->rows.variable)
            return evaluate_dim(emitter, index->coefficients[i]);
    return ssa_i64(emitter->code, 0);
}

void index_prefetch(struct emitter *emitter, const struct buffer *buffer, enum dtype dtype,
                    const struct expr *index) {
    struct code *code = emitter->code;
    const struct facts *facts = facts_of(emitter, index);
    int64_t bits_before = (int64_t)emitter->part * code->lanes * dtype_table[dtype].bits;
    bool starts_line = facts->stride == 1 ? bits_before / 8 % CACHE_LINE == 0
                                          : facts->stride == 0 && emitter->part == 0;
    if (buffer->space != SPACE_ARGUMENT || facts->spread == SPREAD_VARYING || !facts->by_column ||
        !starts_line)
        return;
    if (emitter->map->prefetches_pages && facts->stride == 1) {
        place_prefetch_pages(code, index_place(emitter, buffer, dtype, index, true));
        return;
    }
    ssa ahead =
        ssa_immediate(code, LLVMMul, row_stride(emitter, index), emitter->map->prefetch_rows);
    ahead = ssa_immediate(code, LLVMAdd, ahead, facts->stride * emitter->map->prefetch_columns);
    if (!LLVMIsConstant(ahead) || !LLVMIsNull(ahead))
        place_prefetch(code, index_place(emitter, buffer, dtype, index, true), ahead);
}

// a - b is a scalar plus a small multiple of the lane. Clamping the scalar changes no outcome.
static ssa compare_linear(struct emitter *emitter, const struct expr *expr) {
    enum {
        LIMIT = 1 << 30
    };
    struct code *code = emitter->code;
    const struct expr *a = expr->operands[0], *b = expr->operands[1];
    int64_t slope = facts_of(emitter, a)->stride - facts_of(emitter, b)->stride;
    int run = (int)smaller(facts_of(emitter, a)->run, facts_of(emitter, b)->run);
    int64_t lanes_before = (int64_t)code->lanes * (emitter->part % run);
    if ((slope < 0 ? -slope : slope) * (lanes_before + code->lanes) >= LIMIT)
        return NULL;
    ssa first = run_first(emitter, a, run);
    ssa gap = ssa_sub(code, run_first(emitter, b, run), first);
    gap = ssa_clamp(code, gap, ssa_i64(code, -LIMIT), ssa_i64(code, LIMIT));
    ssa operands[] = {ssa_sequence(code, code->i32, slope * lanes_before, slope),
                      ssa_resize(code, gap, code->i32, true)};
    return operation_unfitted(code, expr->op, DTYPE_S32, operands);
}

static ssa cast_linear(struct emitter *emitter, const struct expr *index, enum dtype dtype) {
    struct code *code = emitter->code;
    const struct facts *facts = facts_of(emitter, index);
    bool fits_word = facts->bounds.low >= INT32_MIN && facts->bounds.high <= INT32_MAX;
    if (fits_word || (dtype_is(dtype, FAMILY_INTEGER) && dtype_table[dtype].bits <= 32)) {
        ssa words = ssa_add(code, ssa_resize(code, index_first(emitter, index), code->i32, true),
                            ssa_sequence(code, code->i32, 0, facts->stride));
        return convert_element(code, DTYPE_S32, dtype, words);
    }
    if (!dtype_is(dtype, FAMILY_FLOAT))
        return NULL;
    ssa first = ssa_convert(code, LLVMSIToFP, index_first(emitter, index), code->f64);
    ssa steps =
        ssa_convert(code, LLVMSIToFP, ssa_sequence(code, code->i64, 0, facts->stride), code->f64);
    return convert_element(code, DTYPE_F64, dtype, ssa_add(code, first, steps));
}

ssa index_shortcut(struct emitter *emitter, const struct expr *expr) {
    if (facts_of(emitter, expr)->spread == SPREAD_UNIFORM)
        return NULL;
    for (int i = 0; i < expr->operand_count; i++) {
        const struct facts *operand = facts_of(emitter, expr->operands[i]);
        if (!operand->is_moderate || operand->spread == SPREAD_VARYING)
            return NULL;
    }
    if (expr->op == OP_CAST)
        return cast_linear(emitter, expr->operands[0], expr->dtype);
    return op_has(expr->op, TRAIT_PREDICATE) ? compare_linear(emitter, expr) : NULL;
}
