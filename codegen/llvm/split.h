// Splits a kernel's module into codegen units.
#pragma once

#include "codegen/emit.h"
#include "codegen/llvm/code.h"

// Leaves the unit's functions defined, and only declares the rest. Those that were internal get
// names that start with `symbol`. False if the unit has none.
bool split_module(struct code *code, const char *symbol, struct codegen_unit unit);
