// Tile IR to machine code.
#pragma once

#include "codegen/target.h"
#include "codegen/tile.h"

enum emit_format {
    EMIT_OBJECT,
    EMIT_ASSEMBLY,
    EMIT_LLVM_IR,
};

enum {
    MAX_CODEGEN_UNITS = 4
};

// One of `count` shares of a kernel's functions. Threads compile them apart, and the loader links
// their objects.
struct codegen_unit {
    int index, count;
};

#define WHOLE_KERNEL ((struct codegen_unit){0, 1})

// About how many units the kernel has functions for.
int emit_unit_limit(struct context *context, const struct tile_kernel *kernel);

// Registers our targets with LLVM, once. Emitting does this itself; loading an object needs it too.
void emit_set_up(void);

// Compiles a unit of `kernel`, whose kernel_entry is called `symbol`. The result lives in
// `context`, and is empty if no function falls to the unit. It only reads the kernel, so threads
// that each have a context may emit at once. False on an error.
bool emit_kernel(struct context *context, const struct target *target,
                 const struct tile_kernel *kernel, const char *symbol, struct codegen_unit unit,
                 enum emit_format format, struct text *result);

// The only functions that an object may call. The loader defines them.
struct runtime_symbol {
    const char *name;
    void (*address)(void);
};

const struct runtime_symbol *emit_runtime_symbols(int *count);

// Such as "19.1.7".
const char *emit_llvm_version(struct context *context);
