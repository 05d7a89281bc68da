// LLVM's descriptions of targets. Making one takes a twentieth of a small kernel's compile, so a
// few are kept for the next kernels.
#pragma once

#include "codegen/target.h"

#include <llvm-c/TargetMachine.h>

// For one thread's use until it is released. NULL if LLVM cannot make one.
LLVMTargetMachineRef machine_acquire(LLVMTargetRef architecture, const struct target *target);
void machine_release(LLVMTargetMachineRef machine, const struct target *target);
