// Checks that a kernel keeps the rules in codegen/tile.h, which the emitter takes for granted.
#pragma once

#include "codegen/tile.h"

// `is_read_only` has an item for each argument. A broken rule is an internal error that starts with
// `name`. It only reads the kernel, and works in `context`.
bool tile_verify(struct context *context, const struct tile_kernel *kernel, const char *name,
                 const bool *is_read_only);
