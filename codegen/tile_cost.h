// What a kernel would cost on some number of threads, found by walking its tasks without running
// them.
#pragma once

#include "codegen/target.h"
#include "codegen/tile.h"

struct tile_cost {
    int64_t tasks, barriers;
    // Bytes: of scratch, of operands copied into it, and of codes decoded from those copies.
    double scratch, packed, decoded;
    double longest;       // the work of each phase's longest thread, over that of the mean thread
    bool depends_on_data; // then only the tasks, the barriers and the scratch are known
};

// `symbols` has a value for each symbol in the kernel's dims. False on an error.
bool tile_cost(struct context *context, const struct tile_kernel *kernel,
               const struct target *target, const int64_t *symbols, int threads,
               struct tile_cost *cost);
