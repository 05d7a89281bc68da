// Puts a schedule and its kernels' archives together as an executable.
#pragma once

#include "jit/compile/executable.h"
#include "jit/compile/kernel_set.h"
#include "jit/compile/planning.h"

// `form` is that of the graph before it was rewritten. There is a key and an archive for each of
// the set's kernels. Gives the executable's block.
struct bytes assemble_executable(struct context *context, const struct planning *planning,
                                 const struct kernel_set *kernel_set,
                                 const struct canonical_form *form, int symbol_count,
                                 const struct bytes *keys, const struct bytes *archives);
