// Value numbering and hoisting, done as instructions are built, in place of LLVM's passes.
#pragma once

#include "codegen/llvm/code.h"

enum {
    MAX_OPERANDS = 6
};

// It has no effect but its result. It is also a key, so it has no padding.
struct pure_op {
    LLVMOpcode opcode;
    int predicate;
    LLVMTypeRef type; // of a cast, a load or an address's elements
    ssa operands[MAX_OPERANDS];
};

// Gives an equal instruction that the current scope sees, or else builds this one in front of every
// loop in which it does not change.
ssa build_pure(struct code *code, struct pure_op instruction);
