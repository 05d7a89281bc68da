// Looking up 4-bit codes in a table of 16 floats that vectors hold.
#pragma once

#include "codegen/llvm/convert.h"

bool can_hold_table(const struct code *code);
// All of it goes to the first vector, or half to each.
void load_table(struct code *code, ssa address, ssa *vectors);
// Only the low four bits of each code count.
ssa permute_table(struct code *code, const ssa *vectors, ssa codes);
