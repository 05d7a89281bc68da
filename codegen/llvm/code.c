#include "codegen/llvm/code.h"

#include "codegen/llvm/ssa.h"

#include <string.h>

enum {
    LIKELY_WEIGHT = 64,
    SLOT_ALIGNMENT = 64
};

static LLVMBasicBlockRef new_block(struct code *code, struct scope *scope) {
    LLVMBasicBlockRef block = LLVMAppendBasicBlockInContext(code->llvm, code->function.value, "");
    *table_slot(code->context, &code->block_scopes, (const void *)&block,
                sizeof(LLVMBasicBlockRef)) = scope;
    return block;
}

static struct scope *scope_open(struct code *code, struct scope *parent, bool repeats) {
    struct scope *scope = NEW(code->context, struct scope, 1);
    *scope = (struct scope){parent, parent ? parent->depth + 1 : 0, repeats, NULL, NULL};
    scope->entry = scope->tail = new_block(code, scope);
    code->function.scope = scope;
    return scope;
}

static LLVMBuilderRef at_end(struct code *code, LLVMBasicBlockRef block) {
    LLVMPositionBuilderAtEnd(code->builder, block);
    return code->builder;
}

LLVMBuilderRef code_here(struct code *code) {
    return at_end(code, code->function.scope->tail);
}

struct scope *scope_enter(struct code *code, struct scope *scope) {
    struct scope *previous = code->function.scope;
    code->function.scope = scope;
    return previous;
}

struct scope *scope_of(const struct code *code, ssa value) {
    if (!value || !LLVMIsAInstruction(value))
        return code->function.root;
    LLVMBasicBlockRef block = LLVMGetInstructionParent(value);
    return table_find(&code->block_scopes, (const void *)&block, sizeof(LLVMBasicBlockRef));
}

bool scope_sees(const struct code *code, ssa value) {
    const struct scope *home = scope_of(code, value), *scope = code->function.scope;
    while (scope->depth > home->depth)
        scope = scope->parent;
    return scope == home;
}

static void add_flag(struct code *code, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    LLVMAddAttributeAtIndex(code->function.value, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(code->llvm, kind, 0));
}

struct function function_open(struct code *code, const char *name, bool exported, int pointers,
                              int count, ssa *parameters) {
    struct function outer = code->function;
    LLVMTypeRef *types = NEW(code->context, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        types[i] = i < pointers ? code->pointer : code->i64;
    LLVMTypeRef type = LLVMFunctionType(code->nothing, types, (unsigned)count, false);
    code->function = (struct function){.value = LLVMAddFunction(code->module, name, type)};
    LLVMGetParams(code->function.value, parameters);
    code->function.root = code->function.floor = scope_open(code, NULL, false);

    add_flag(code, "nounwind");
    LLVMAddTargetDependentFunctionAttr(code->function.value, "prefer-vector-width", "512");
    if (!exported) {
        add_flag(code, "noinline");
        LLVMSetLinkage(code->function.value, LLVMInternalLinkage);
    }
    return outer;
}

void function_close(struct code *code, struct function outer) {
    LLVMBuildRetVoid(code_here(code));
    code->function = outer;
}

void function_call(struct code *code, ssa function, ssa *arguments) {
    LLVMBuildCall2(code_here(code), LLVMGlobalGetValueType(function), function, arguments,
                   LLVMCountParams(function), "");
}

static void add_incoming(ssa phi, ssa value, LLVMBasicBlockRef block) {
    LLVMAddIncoming(phi, &value, &block, 1);
}

static ssa join(struct code *code, ssa a, LLVMBasicBlockRef from_a, ssa b,
                LLVMBasicBlockRef from_b) {
    ssa phi = LLVMBuildPhi(code_here(code), LLVMTypeOf(a), "");
    add_incoming(phi, a, from_a);
    add_incoming(phi, b, from_b);
    return phi;
}

ssa loop_open(struct code *code, struct loop *loop) {
    int64_t begin = 0, end = 0;
    if (ssa_constant(loop->begin, &begin) && ssa_constant(loop->end, &end)) {
        loop->at_least_once |= begin < end;
        loop->at_most_once |= end - begin <= loop->step;
    }
    size_t bytes = (size_t)loop->carried_count * sizeof(ssa);
    if (bytes)
        loop->initial = (ssa *)duplicate(code->context, (const void *)loop->carried, bytes);
    loop->scope = scope_open(code, code->function.scope, !loop->at_most_once);
    if (loop->at_most_once)
        return loop->counter = loop->begin;

    loop->phis = NEW(code->context, ssa, loop->carried_count);
    for (int i = 0; i < loop->carried_count; i++)
        loop->carried[i] = loop->phis[i] =
            LLVMBuildPhi(code_here(code), LLVMTypeOf(loop->carried[i]), "");
    return loop->counter = LLVMBuildPhi(code_here(code), code->i64, "");
}

// These casts cost nothing, and hide an index from LLVM's strength reduction. That takes a sixth of
// a compile, to turn one counter into many that then spill.
static ssa hidden_at(struct code *code, LLVMBuilderRef builder, ssa index) {
    return LLVMBuildBitCast(builder, LLVMBuildBitCast(builder, index, code->f64, ""), code->i64,
                            "");
}

ssa code_hide(struct code *code, ssa index) {
    return hidden_at(code, code_here(code), index);
}

static void close_back_edge(struct code *code, struct loop *loop, LLVMBasicBlockRef before,
                            LLVMBasicBlockRef after) {
    LLVMBasicBlockRef last = loop->scope->tail;
    LLVMBuilderRef builder = at_end(code, last);
    ssa next = LLVMBuildAdd(builder, loop->counter, ssa_i64(code, loop->step), "");
    next = hidden_at(code, builder, next);
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, next, loop->end, ""),
                    loop->scope->entry, after);
    add_incoming(loop->counter, loop->begin, before);
    add_incoming(loop->counter, next, last);
    for (int i = 0; i < loop->carried_count; i++) {
        add_incoming(loop->phis[i], loop->initial[i], before);
        add_incoming(loop->phis[i], loop->carried[i], last);
    }
}

void loop_close(struct code *code, struct loop *loop) {
    struct scope *parent = loop->scope->parent;
    scope_enter(code, parent);
    ssa runs = loop->at_least_once ? NULL : ssa_less(code, loop->begin, loop->end);
    LLVMBasicBlockRef before = parent->tail, after = new_block(code, parent);
    if (runs)
        LLVMBuildCondBr(at_end(code, before), runs, loop->scope->entry, after);
    else
        LLVMBuildBr(at_end(code, before), loop->scope->entry);
    if (loop->at_most_once)
        LLVMBuildBr(at_end(code, loop->scope->tail), after);
    else
        close_back_edge(code, loop, before, after);

    parent->tail = after;
    for (int i = 0; i < loop->carried_count; i++) {
        // Even a phi of one value: it moves the value to a scope that is still open.
        ssa phi = LLVMBuildPhi(code_here(code), LLVMTypeOf(loop->carried[i]), "");
        add_incoming(phi, loop->carried[i], loop->scope->tail);
        if (runs)
            add_incoming(phi, loop->initial[i], before);
        loop->carried[i] = phi;
    }
}

void branch_open(struct code *code, struct branch *branch) {
    branch->then = scope_open(code, code->function.scope, false);
}

void branch_else(struct code *code, struct branch *branch, ssa result) {
    branch->then_result = result;
    branch->otherwise = scope_open(code, branch->then->parent, false);
}

static void mark_likely(struct code *code, ssa jump) {
    static const char kind[] = "prof", name[] = "branch_weights";
    LLVMMetadataRef fields[] = {LLVMMDStringInContext2(code->llvm, name, sizeof name - 1),
                                LLVMValueAsMetadata(ssa_i32(code, LIKELY_WEIGHT)),
                                LLVMValueAsMetadata(ssa_i32(code, 1))};
    LLVMMetadataRef weights = LLVMMDNodeInContext2(code->llvm, fields, COUNT_OF(fields));
    LLVMSetMetadata(jump, LLVMGetMDKindIDInContext(code->llvm, kind, sizeof kind - 1),
                    LLVMMetadataAsValue(code->llvm, weights));
}

ssa branch_close(struct code *code, struct branch *branch, ssa result) {
    struct scope *then = branch->then, *otherwise = branch->otherwise, *parent = then->parent;
    LLVMBasicBlockRef after = new_block(code, parent);
    LLVMBuilderRef builder = at_end(code, parent->tail);
    ssa jump = branch->condition ? LLVMBuildCondBr(builder, branch->condition, then->entry,
                                                   otherwise ? otherwise->entry : after)
                                 : LLVMBuildBr(builder, then->entry);
    if (branch->condition && branch->likely)
        mark_likely(code, jump);
    LLVMBuildBr(at_end(code, then->tail), after);
    if (otherwise)
        LLVMBuildBr(at_end(code, otherwise->tail), after);

    parent->tail = after;
    scope_enter(code, parent);
    if (!otherwise || !result)
        return NULL;
    return join(code, branch->then_result, then->tail, result, otherwise->tail);
}

// Stack memory for one vector. Lane loops never nest, so they share it.
static ssa lane_slot(struct code *code, int number) {
    ssa *slot = &code->function.lane_slots[number];
    if (!*slot) {
        LLVMBasicBlockRef entry = code->function.root->entry;
        LLVMPositionBuilder(code->builder, entry, LLVMGetFirstInstruction(entry));
        *slot = LLVMBuildAlloca(code->builder, LLVMArrayType2(code->i64, MAX_LANES), "");
        LLVMSetAlignment(*slot, SLOT_ALIGNMENT);
    }
    return *slot;
}

ssa lane_loop_open(struct code *code, struct lane_loop *lanes) {
    for (int i = 0; i < MAX_LANE_OPERANDS; i++)
        if (lanes->operands[i] && ssa_is_vector(lanes->operands[i]))
            ssa_store(code, lanes->operands[i], lane_slot(code, i));
    ssa bits = lanes->mask ? ssa_mask_bits(code, lanes->mask) : NULL;
    if (bits)
        bits = ssa_resize(code, bits, code->i64, false);

    lanes->loop =
        (struct loop){.begin = ssa_i64(code, 0), .end = ssa_i64(code, code->lanes), .step = 1};
    ssa lane = loop_open(code, &lanes->loop);
    if (bits)
        lanes->branch.condition =
            ssa_resize(code, ssa_binary(code, LLVMLShr, bits, lane), code->i1, false);
    branch_open(code, &lanes->branch);

    for (int i = 0; i < MAX_LANE_OPERANDS; i++) {
        if (lanes->operands[i] && ssa_is_vector(lanes->operands[i])) {
            LLVMTypeRef type = ssa_element_type(lanes->operands[i]);
            lanes->operands[i] =
                ssa_load(code, type, ssa_advance(code, type, lane_slot(code, i), lane));
        }
    }
    return lane;
}

ssa lane_loop_close(struct code *code, struct lane_loop *lanes, ssa result) {
    ssa slot = result ? lane_slot(code, MAX_LANE_OPERANDS) : NULL;
    LLVMTypeRef type = result ? LLVMVectorType(LLVMTypeOf(result), (unsigned)code->lanes) : NULL;
    if (result)
        ssa_store(code, result, ssa_advance(code, LLVMTypeOf(result), slot, lanes->loop.counter));
    branch_close(code, &lanes->branch, NULL);
    if (result && lanes->mask) {
        scope_enter(code, lanes->loop.scope->parent);
        ssa_store(code, LLVMConstNull(type), slot);
    }
    loop_close(code, &lanes->loop);
    return result ? ssa_load(code, type, slot) : NULL;
}
