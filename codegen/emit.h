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

// The one function beyond those, which the loader brings itself: an mma that is `by_library`.
#define LIBRARY_PRODUCT_SYMBOL "gradfuse_library_product"
typedef void library_product(const void *a, const void *b, void *c, int64_t rows, int64_t columns,
                             int64_t depth, int64_t a_row_stride, int64_t a_column_stride,
                             int64_t b_row_stride, int64_t b_column_stride, int64_t c_row_stride,
                             int64_t kind);

// Such as "19.1.7".
const char *emit_llvm_version(struct context *context);
