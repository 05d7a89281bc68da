#include "codegen/llvm/ssa.h"

#include "codegen/llvm/pure.h"

#include <string.h>

enum {
    MAX_LENGTH = 64
};

static bool is_vector_type(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind;
}

bool ssa_is_vector(ssa x) {
    return is_vector_type(LLVMTypeOf(x));
}

int ssa_length(ssa x) {
    return ssa_is_vector(x) ? (int)LLVMGetVectorSize(LLVMTypeOf(x)) : 1;
}

LLVMTypeRef ssa_element_type(ssa x) {
    return ssa_is_vector(x) ? LLVMGetElementType(LLVMTypeOf(x)) : LLVMTypeOf(x);
}

bool ssa_is_real(ssa x) {
    return LLVMGetTypeKind(ssa_element_type(x)) != LLVMIntegerTypeKind;
}

bool ssa_constant(ssa x, int64_t *value) {
    if (!LLVMIsAConstantInt(x) || ssa_is_vector(x))
        return false;
    *value = LLVMConstIntGetSExtValue(x);
    return true;
}

static bool is_integer(ssa x, int64_t wanted) {
    int64_t value = 0;
    return ssa_constant(x, &value) && value == wanted;
}

static ssa wrapped(LLVMTypeRef type, int64_t value) {
    return LLVMConstInt(type, (uint64_t)value & (UINT64_MAX >> (64 - LLVMGetIntTypeWidth(type))),
                        false);
}

ssa ssa_i32(struct code *code, int64_t value) {
    return wrapped(code->i32, value);
}

ssa ssa_i64(struct code *code, int64_t value) {
    return wrapped(code->i64, value);
}

ssa ssa_integer(ssa like, int64_t value) {
    return wrapped(ssa_element_type(like), value);
}

ssa ssa_real(ssa like, double value) {
    return LLVMConstReal(ssa_element_type(like), value);
}

ssa ssa_integers(LLVMTypeRef type, const int64_t *values, int count) {
    ssa elements[MAX_LENGTH];
    for (int i = 0; i < count; i++)
        elements[i] = wrapped(type, values[i]);
    return LLVMConstVector(elements, (unsigned)count);
}

ssa ssa_sequence(struct code *code, LLVMTypeRef type, int64_t first, int64_t step) {
    int64_t values[MAX_LANES];
    for (int i = 0; i < code->lanes; i++)
        values[i] = (int64_t)((uint64_t)first + ((uint64_t)step * (uint64_t)i));
    return ssa_integers(type, values, code->lanes);
}

ssa ssa_shuffle(struct code *code, ssa a, ssa b, const int64_t *lanes, int count) {
    ssa second = b ? b : LLVMGetPoison(LLVMTypeOf(a));
    return build_pure(
        code, (struct pure_op){LLVMShuffleVector,
                               .operands = {a, second, ssa_integers(code->i32, lanes, count)}});
}

ssa ssa_slice(struct code *code, ssa a, ssa b, int first, int step, int count) {
    int64_t lanes[MAX_LENGTH];
    for (int i = 0; i < count; i++)
        lanes[i] = first + (i * step);
    return ssa_shuffle(code, a, b, lanes, count);
}

ssa ssa_interleave(struct code *code, ssa a, ssa b, int segment, int half) {
    int64_t lanes[MAX_LENGTH];
    int length = ssa_length(a);
    for (int i = 0; i < length; i++)
        lanes[i] =
            (i / segment * segment) + (((half * segment) + (i % segment)) / 2) + (i % 2 * length);
    return ssa_shuffle(code, a, b, lanes, length);
}

static ssa broadcast(struct code *code, ssa x, int length) {
    ssa empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(x), (unsigned)length));
    ssa first = build_pure(
        code, (struct pure_op){LLVMInsertElement, .operands = {empty, x, ssa_i32(code, 0)}});
    return ssa_slice(code, first, NULL, 0, 0, length);
}

ssa ssa_splat(struct code *code, ssa x, int length) {
    if (length == 1 || ssa_is_vector(x))
        return x;
    if (LLVMTypeOf(x) != code->i1 || LLVMIsConstant(x))
        return broadcast(code, x, length);
    // LLVM does better with a comparison of words.
    ssa word = build_pure(code, (struct pure_op){LLVMSExt, .type = code->i32, .operands = {x}});
    ssa words = broadcast(code, word, length);
    return build_pure(code,
                      (struct pure_op){LLVMICmp, LLVMIntSLT,
                                       .operands = {words, LLVMConstNull(LLVMTypeOf(words))}});
}

ssa ssa_widen(struct code *code, ssa x) {
    return ssa_splat(code, x, code->lanes);
}

ssa ssa_lane(struct code *code, ssa x, int lane) {
    if (!ssa_is_vector(x))
        return x;
    return build_pure(code,
                      (struct pure_op){LLVMExtractElement, .operands = {x, ssa_i32(code, lane)}});
}

static void match_lengths(struct code *code, ssa *operands, int count) {
    int length = 1;
    for (int i = 0; i < count; i++)
        if (ssa_is_vector(operands[i]))
            length = ssa_length(operands[i]);
    for (int i = 0; i < count; i++)
        operands[i] = ssa_splat(code, operands[i], length);
}

static ssa build_matched(struct code *code, struct pure_op instruction, int count) {
    match_lengths(code, instruction.operands, count);
    return build_pure(code, instruction);
}

ssa ssa_binary(struct code *code, LLVMOpcode opcode, ssa a, ssa b) {
    if (opcode == LLVMAdd || opcode == LLVMMul) {
        int identity = opcode == LLVMMul;
        if (is_integer(a, identity) || is_integer(b, identity))
            return is_integer(a, identity) ? b : a;
    }
    if (opcode == LLVMSub && is_integer(b, 0))
        return a;
    return build_matched(code, (struct pure_op){opcode, .operands = {a, b}}, 2);
}

ssa ssa_immediate(struct code *code, LLVMOpcode opcode, ssa a, int64_t b) {
    return ssa_binary(code, opcode, a, ssa_integer(a, b));
}

ssa ssa_add(struct code *code, ssa a, ssa b) {
    return ssa_binary(code, ssa_is_real(a) ? LLVMFAdd : LLVMAdd, a, b);
}

ssa ssa_sub(struct code *code, ssa a, ssa b) {
    return ssa_binary(code, ssa_is_real(a) ? LLVMFSub : LLVMSub, a, b);
}

ssa ssa_mul(struct code *code, ssa a, ssa b) {
    return ssa_binary(code, ssa_is_real(a) ? LLVMFMul : LLVMMul, a, b);
}

ssa ssa_negate(struct code *code, ssa x) {
    if (!ssa_is_real(x))
        return ssa_sub(code, ssa_integer(x, 0), x);
    return build_pure(code, (struct pure_op){LLVMFNeg, .operands = {x}});
}

ssa ssa_fma(struct code *code, ssa a, ssa b, ssa c) {
    if (!ssa_is_real(a) || !target_has(code->target, TARGET_FMA))
        return ssa_add(code, ssa_mul(code, a, b), c);
    return ssa_elementwise(code, "llvm.fma", (ssa[]){a, b, c}, 3);
}

ssa ssa_compare(struct code *code, LLVMIntPredicate predicate, ssa a, ssa b) {
    return build_matched(code, (struct pure_op){LLVMICmp, (int)predicate, .operands = {a, b}}, 2);
}

ssa ssa_compare_reals(struct code *code, LLVMRealPredicate predicate, ssa a, ssa b) {
    return build_matched(code, (struct pure_op){LLVMFCmp, (int)predicate, .operands = {a, b}}, 2);
}

ssa ssa_less(struct code *code, ssa a, ssa b) {
    return ssa_is_real(a) ? ssa_compare_reals(code, LLVMRealOLT, a, b)
                          : ssa_compare(code, LLVMIntSLT, a, b);
}

ssa ssa_min(struct code *code, ssa a, ssa b) {
    return ssa_select(code, ssa_less(code, a, b), a, b);
}

ssa ssa_max(struct code *code, ssa a, ssa b) {
    return ssa_select(code, ssa_less(code, b, a), a, b);
}

ssa ssa_clamp(struct code *code, ssa x, ssa low, ssa high) {
    return ssa_min(code, high, ssa_max(code, low, x));
}

ssa ssa_is_nan(struct code *code, ssa x) {
    return ssa_compare_reals(code, LLVMRealUNO, x, x);
}

ssa ssa_select(struct code *code, ssa condition, ssa a, ssa b) {
    int64_t known = 1;
    if (!condition || ssa_constant(condition, &known)) {
        ssa sides[] = {b, a};
        match_lengths(code, sides, 2);
        return sides[known != 0];
    }
    return build_matched(code, (struct pure_op){LLVMSelect, .operands = {condition, a, b}}, 3);
}

ssa ssa_both(struct code *code, ssa a, ssa b) {
    if (!a || !b)
        return a ? a : b;
    return ssa_binary(code, LLVMAnd, a, b);
}

ssa ssa_mask_bits(struct code *code, ssa mask) {
    mask = ssa_widen(code, mask);
    if (!LLVMIsConstant(mask))
        return ssa_view(code, mask, LLVMIntTypeInContext(code->llvm, (unsigned)code->lanes));
    // The builder would leave a constant expression.
    int64_t bits = 0;
    for (int i = 0; i < code->lanes; i++)
        bits |= (int64_t)!LLVMIsNull(ssa_lane(code, mask, i)) << i;
    return wrapped(LLVMIntTypeInContext(code->llvm, (unsigned)code->lanes), bits);
}

ssa ssa_any(struct code *code, ssa mask) {
    if (!mask || !ssa_is_vector(mask))
        return mask;
    ssa bits = ssa_mask_bits(code, mask);
    return ssa_compare(code, LLVMIntNE, bits, ssa_integer(bits, 0));
}

ssa ssa_all(struct code *code, ssa mask) {
    if (!mask || !ssa_is_vector(mask))
        return mask;
    ssa bits = ssa_mask_bits(code, mask);
    return ssa_compare(code, LLVMIntEQ, bits, ssa_integer(bits, -1));
}

ssa ssa_convert(struct code *code, LLVMOpcode opcode, ssa x, LLVMTypeRef type) {
    if (ssa_element_type(x) == type)
        return x;
    if (ssa_is_vector(x))
        type = LLVMVectorType(type, (unsigned)ssa_length(x));
    return build_pure(code, (struct pure_op){opcode, .type = type, .operands = {x}});
}

ssa ssa_resize(struct code *code, ssa x, LLVMTypeRef type, bool is_signed) {
    if (LLVMGetIntTypeWidth(type) < LLVMGetIntTypeWidth(ssa_element_type(x)))
        return ssa_convert(code, LLVMTrunc, x, type);
    return ssa_convert(code, is_signed ? LLVMSExt : LLVMZExt, x, type);
}

ssa ssa_bits(struct code *code, ssa real) {
    return ssa_convert(code, LLVMBitCast, real,
                       ssa_element_type(real) == code->f64 ? code->i64 : code->i32);
}

ssa ssa_from_bits(struct code *code, ssa bits) {
    return ssa_convert(code, LLVMBitCast, bits,
                       ssa_element_type(bits) == code->i64 ? code->f64 : code->f32);
}

ssa ssa_view(struct code *code, ssa x, LLVMTypeRef type) {
    if (LLVMTypeOf(x) == type)
        return x;
    return build_pure(code, (struct pure_op){LLVMBitCast, .type = type, .operands = {x}});
}

ssa ssa_call(struct code *code, ssa function, const ssa *arguments) {
    struct pure_op call = {LLVMCall, .operands = {function}};
    for (unsigned i = 0; i < LLVMCountParams(function); i++)
        call.operands[i + 1] = ssa_view(code, arguments[i], LLVMTypeOf(LLVMGetParam(function, i)));
    return build_pure(code, call);
}

ssa ssa_intrinsic(struct code *code, const char *name, LLVMTypeRef *overloads, int count) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    if (id == 0)
        abandon(code->context, FAILURE_INTERNAL, "this LLVM has no %s", name);
    return LLVMGetIntrinsicDeclaration(code->module, id, overloads, (size_t)count);
}

ssa ssa_elementwise(struct code *code, const char *name, const ssa *operands, int count) {
    ssa matched[MAX_OPERANDS] = {0};
    memcpy((void *)matched, (const void *)operands, (size_t)count * sizeof(ssa));
    match_lengths(code, matched, count);
    LLVMTypeRef type = LLVMTypeOf(matched[0]);
    return ssa_call(code, ssa_intrinsic(code, name, &type, 1), matched);
}

ssa ssa_abs(struct code *code, ssa x) {
    return ssa_is_real(x) ? ssa_elementwise(code, "llvm.fabs", &x, 1)
                          : ssa_max(code, x, ssa_negate(code, x));
}

ssa ssa_copy_sign(struct code *code, ssa magnitude, ssa sign) {
    return ssa_elementwise(code, "llvm.copysign", (ssa[]){magnitude, sign}, 2);
}

ssa ssa_advance(struct code *code, LLVMTypeRef type, ssa pointer, ssa count) {
    if (is_integer(count, 0))
        return pointer;
    return build_pure(
        code, (struct pure_op){LLVMGetElementPtr, .type = type, .operands = {pointer, count}});
}

ssa ssa_read(struct code *code, LLVMTypeRef type, ssa pointer) {
    return build_pure(code, (struct pure_op){LLVMLoad, .type = type, .operands = {pointer}});
}

ssa ssa_load(struct code *code, LLVMTypeRef type, ssa pointer) {
    ssa load = LLVMBuildLoad2(code_here(code), type, pointer, "");
    LLVMSetAlignment(load, 1);
    return load;
}

void ssa_store(struct code *code, ssa value, ssa pointer) {
    LLVMSetAlignment(LLVMBuildStore(code_here(code), value, pointer), 1);
}

void ssa_prefetch(struct code *code, ssa pointer, int level) {
    enum {
        FOR_READING = 0,
        LEVELS = 4,
        DATA = 1
    };
    function_call(code, ssa_intrinsic(code, "llvm.prefetch", &code->pointer, 1),
                  (ssa[]){pointer, ssa_i32(code, FOR_READING), ssa_i32(code, LEVELS - level),
                          ssa_i32(code, DATA)});
}
