// Tile IR to machine code.
#pragma once

#include "codegen/target.h"
#include "codegen/tile.h"

enum emit_format {
    EMIT_OBJECT,
    EMIT_ASSEMBLY,
    EMIT_LLVM_IR,
};

// Registers our targets with LLVM, once. Emitting does this itself; loading an object needs it too.
void emit_set_up(void);

// Compiles `kernel` to a kernel_entry called `symbol`; the result lives in `context`. It only reads
// the kernel, so threads that each have a context may emit at once. False on an error.
bool emit_kernel(struct context *context, const struct target *target,
                 const struct tile_kernel *kernel, const char *symbol, enum emit_format format,
                 struct text *result);

// The only functions that an object may call. The loader defines them.
struct runtime_symbol {
    const char *name;
    void (*address)(void);
};

const struct runtime_symbol *emit_runtime_symbols(int *count);

// Such as "19.1.7".
const char *emit_llvm_version(struct context *context);
