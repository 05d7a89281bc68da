#include "codegen/llvm/machine.h"

#include <stdatomic.h>

// A slot that is locked is passed over, so a child of a fork never waits for one.
static struct slot {
    atomic_bool is_locked;
    LLVMTargetMachineRef machine;
    const char *cpu, *features; // of a row of the targets' table
} slots[4];

LLVMTargetMachineRef machine_acquire(LLVMTargetRef architecture, const struct target *target) {
    for (struct slot *slot = slots; slot < slots + COUNT_OF(slots); slot++) {
        if (atomic_exchange(&slot->is_locked, true))
            continue;
        bool fits = slot->cpu == target->cpu && slot->features == target->features;
        LLVMTargetMachineRef machine = fits ? slot->machine : NULL;
        if (machine)
            slot->machine = NULL;
        slot->is_locked = false;
        if (machine)
            return machine;
    }
    return LLVMCreateTargetMachine(architecture, target->triple, target->cpu, target->features,
                                   LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall);
}

void machine_release(LLVMTargetMachineRef machine, const struct target *target) {
    for (struct slot *slot = slots; machine && slot < slots + COUNT_OF(slots); slot++) {
        if (atomic_exchange(&slot->is_locked, true))
            continue;
        if (!slot->machine) {
            slot->machine = machine;
            slot->cpu = target->cpu;
            slot->features = target->features;
            machine = NULL;
        }
        slot->is_locked = false;
    }
    if (machine)
        LLVMDisposeTargetMachine(machine);
}
