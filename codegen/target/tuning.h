// What suits a family of CPUs. `./dev tune` measures a row of the table.
#pragma once

#include <stdbool.h>

struct tuning {
    const char *family;
    int tile_rows, tile_vectors; // the sums that a product keeps in registers
    int scaled_tile_rows;        // where those are integers, and floats that each group adds to

    // Blocks. Depths count the words of a packed operand.
    int block_rows, strip_tiles;
    int in_place_depth; // with the left operand in place
    int direct_depth;   // with it packed, and the sums in the result
    int scratch_depth;  // with it packed, and the sums in scratch
    int panel_depth;    // where prepared weights go by one panel at a time

    // The most rows for which a product does each of these.
    int unpacked_rows; // reads a plain right operand in place
    int panel_rows;    // takes prepared weights by one panel at a time
    int decoded_rows;  // decodes weights in registers, once for each tile

    int chain_queries, chain_keys; // a tile of scores, where both are many

    int prefetch_bytes;    // how far ahead prepared weights are fetched for one tile of rows
    bool prefetches_pages; // the hardware fetches ahead only within a page, so several are read at
                           // once
    bool unrolls;          // LLVM keeps the sums of an unrolled microkernel in registers

    // In vector multiply-adds.
    double copy_cost;      // of packing a vector from a long run of memory
    double transpose_cost; // of packing an element from across such runs
};

enum cpu_family {
    CPUS_SSE,
    CPUS_ZEN3,
    CPUS_ALDER_LAKE,
    CPUS_SKYLAKE,
    CPUS_ZEN4,
    CPUS_SAPPHIRE_RAPIDS,
    CPUS_NEOVERSE,
    CPU_FAMILY_COUNT,
};

extern const struct tuning tuning_table[CPU_FAMILY_COUNT];
