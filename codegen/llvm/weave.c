// LLVM keeps the order in which we give it instructions, and a CPU looks only so far ahead in them.
#include "codegen/llvm/code.h"

#include <stdlib.h>

struct strand {
    ssa instruction;
    int turn, serial;
};

struct mark code_mark(const struct code *code) {
    LLVMBasicBlockRef block = code->function.scope->tail;
    return (struct mark){block, LLVMGetLastInstruction(block)};
}

static ssa after(struct mark mark) {
    return mark.last ? LLVMGetNextInstruction(mark.last) : LLVMGetFirstInstruction(mark.block);
}

static int stretch_length(const struct mark *marks) {
    int length = 0;
    for (ssa at = after(marks[0]); at != after(marks[1]); at = LLVMGetNextInstruction(at))
        length++;
    return length;
}

static int compare_strands(const void *left, const void *right) {
    const struct strand *a = left, *b = right;
    return a->turn != b->turn ? a->turn - b->turn : a->serial - b->serial;
}

static void wait_for_operands(struct strand *strand, const struct table *strands) {
    for (int i = 0; i < LLVMGetNumOperands(strand->instruction); i++) {
        ssa operand = LLVMGetOperand(strand->instruction, (unsigned)i);
        const struct strand *source = table_find(strands, (const void *)&operand, sizeof(ssa));
        if (source && source->turn > strand->turn)
            strand->turn = source->turn;
    }
}

void code_weave(struct code *code, const struct mark *marks, int count) {
    if (count < 2 || marks[0].block != marks[count].block)
        return;
    int total = stretch_length((struct mark[]){marks[0], marks[count]}), serial = 0;
    struct strand *strands = NEW(code->context, struct strand, total);
    struct table by_instruction = {0};
    ssa at = after(marks[0]);
    // Turns count up to each stretch's end, since the first also holds what they all share.
    for (int i = 0; i < count; i++) {
        for (int turn = -stretch_length(&marks[i]); turn < 0; turn++, serial++) {
            strands[serial] = (struct strand){at, turn, serial};
            wait_for_operands(&strands[serial], &by_instruction);
            *table_slot(code->context, &by_instruction, (const void *)&at, sizeof(ssa)) =
                &strands[serial];
            at = LLVMGetNextInstruction(at);
        }
    }

    qsort(strands, (size_t)total, sizeof *strands, compare_strands);
    for (int i = 0; i < total; i++) {
        LLVMInstructionRemoveFromParent(strands[i].instruction);
        LLVMInsertIntoBuilder(code_here(code), strands[i].instruction);
    }
}
