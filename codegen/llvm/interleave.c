// LLVM keeps the order in which we give it instructions, and a CPU looks only so far ahead in them.
#include "codegen/llvm/code.h"

#include <stdlib.h>

struct slot {
    ssa instruction;
    int cycle, serial;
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

static int compare_slots(const void *left, const void *right) {
    const struct slot *a = left, *b = right;
    return a->cycle != b->cycle ? a->cycle - b->cycle : a->serial - b->serial;
}

static void wait_for_operands(struct slot *slot, const struct table *slots) {
    for (int i = 0; i < LLVMGetNumOperands(slot->instruction); i++) {
        ssa operand = LLVMGetOperand(slot->instruction, (unsigned)i);
        const struct slot *source = table_find(slots, (const void *)&operand, sizeof(ssa));
        if (source && source->cycle > slot->cycle)
            slot->cycle = source->cycle;
    }
}

void code_interleave(struct code *code, const struct mark *marks, int count) {
    if (count < 2 || marks[0].block != marks[count].block)
        return;
    int total = stretch_length((struct mark[]){marks[0], marks[count]}), serial = 0;
    struct slot *slots = NEW(code->context, struct slot, total);
    struct table by_instruction = {0};
    ssa at = after(marks[0]);
    // Cycles count up to each stretch's end, since the first also holds what they all share.
    for (int i = 0; i < count; i++) {
        for (int cycle = -stretch_length(&marks[i]); cycle < 0; cycle++, serial++) {
            slots[serial] = (struct slot){at, cycle, serial};
            wait_for_operands(&slots[serial], &by_instruction);
            *table_slot(code->context, &by_instruction, (const void *)&at, sizeof(ssa)) =
                &slots[serial];
            at = LLVMGetNextInstruction(at);
        }
    }

    qsort(slots, (size_t)total, sizeof *slots, compare_slots);
    for (int i = 0; i < total; i++) {
        LLVMInstructionRemoveFromParent(slots[i].instruction);
        LLVMInsertIntoBuilder(code_here(code), slots[i].instruction);
    }
}
