#include "codegen/llvm/pure.h"

static ssa create(LLVMBuilderRef builder, struct pure_op *instruction) {
    ssa *x = instruction->operands;
    switch (instruction->opcode) {
    case LLVMICmp:
        return LLVMBuildICmp(builder, (LLVMIntPredicate)instruction->predicate, x[0], x[1], "");
    case LLVMFCmp:
        return LLVMBuildFCmp(builder, (LLVMRealPredicate)instruction->predicate, x[0], x[1], "");
    case LLVMFNeg:
        return LLVMBuildFNeg(builder, x[0], "");
    case LLVMSelect:
        return LLVMBuildSelect(builder, x[0], x[1], x[2], "");
    case LLVMExtractElement:
        return LLVMBuildExtractElement(builder, x[0], x[1], "");
    case LLVMInsertElement:
        return LLVMBuildInsertElement(builder, x[0], x[1], x[2], "");
    case LLVMShuffleVector:
        return LLVMBuildShuffleVector(builder, x[0], x[1], x[2], "");
    case LLVMGetElementPtr:
        return LLVMBuildGEP2(builder, instruction->type, x[0], &x[1], 1, "");
    case LLVMLoad:
        return LLVMBuildLoad2(builder, instruction->type, x[0], "");
    case LLVMCall:
        return LLVMBuildCall2(builder, LLVMGlobalGetValueType(x[0]), x[0], &x[1],
                              LLVMCountParams(x[0]), "");
    default:
        return instruction->type
                   ? LLVMBuildCast(builder, instruction->opcode, x[0], instruction->type, "")
                   : LLVMBuildBinOp(builder, instruction->opcode, x[0], x[1], "");
    }
}

// Just in front of the outermost loop that the instruction can leave. It leaves a branch only for
// the sake of a loop, or the slow side's work would fall on the fast side.
static struct scope *best_scope(struct code *code, const struct pure_op *instruction) {
    struct scope *limit = code->function.root, *best = code->function.scope;
    bool on_vectors = false;
    for (int i = 0; i < MAX_OPERANDS && instruction->operands[i]; i++) {
        limit = scope_deeper(limit, scope_of(code, instruction->operands[i]));
        on_vectors |= LLVMGetTypeKind(LLVMTypeOf(instruction->operands[i])) == LLVMVectorTypeKind;
    }
    // Without mask registers, LLVM packs and unpacks a vector of bools that leaves its block.
    bool compares = instruction->opcode == LLVMICmp || instruction->opcode == LLVMFCmp;
    if (on_vectors && compares && !target_has(code->target, TARGET_MASKED_MEMORY))
        return best;
    if (on_vectors)
        limit = scope_deeper(limit, code->function.floor);
    for (struct scope *scope = best; scope->depth > limit->depth; scope = scope->parent)
        if (scope->repeats)
            best = scope->parent;
    return best;
}

ssa build_pure(struct code *code, struct pure_op instruction) {
    ssa *known =
        (ssa *)table_slot(code->context, &code->instructions, &instruction, sizeof instruction);
    if (!*known || !scope_sees(code, *known)) {
        struct scope *current = scope_enter(code, best_scope(code, &instruction));
        *known = create(code_here(code), &instruction);
        scope_enter(code, current);
    }
    return *known;
}
