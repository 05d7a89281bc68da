// A CPU, as data. Schedules and the emitter learn about the machine from here alone.
#pragma once

#include "codegen/target/tuning.h"
#include "ir/context.h"

enum architecture {
    ARCHITECTURE_X86_64,
    ARCHITECTURE_AARCH64,
};

enum target_trait {
    TARGET_FMA = 1,
    TARGET_F16_CONVERT = 2,
    TARGET_BF16_DOT = 4,       // sums pairs of bf16 products into f32
    TARGET_INT8_DOT = 8,       // sums fours of u8 times s8 products into s32
    TARGET_MASKED_MEMORY = 16, // mask registers, which apply to elements of any size
    TARGET_MASKED_WORDS = 32,  // masked loads and stores of 4 and 8 bytes
    TARGET_ROUNDING = 64,      // floor and round are instructions
    TARGET_BIT_FIELDS = 128,   // one instruction picks a byte at any bit offset for each lane
    TARGET_S16_DOT = 256,      // sums pairs of s16 products into s32
    TARGET_DOTPROD = 512,      // sums fours of 8-bit products of one signedness into s32
    TARGET_I8MM = 1024,        // the same of either, and in matrices of 2 by 2 sums
    TARGET_BF16_MATRIX = 2048, // sums bf16 products in such matrices
    TARGET_AMX = 4096,         // tile registers, for bf16 and 8-bit integers
    TARGET_DOTS = TARGET_BF16_DOT | TARGET_INT8_DOT | TARGET_S16_DOT | TARGET_DOTPROD |
                  TARGET_I8MM | TARGET_BF16_MATRIX | TARGET_AMX,
};

enum {
    CACHE_LINE = 64,
    PAGE_BYTES = 4096,
};

struct target {
    const char *name;
    enum architecture architecture;
    const char *triple, *cpu, *features; // what LLVM emits for
    unsigned traits;
    int vector_bytes;
    int vector_registers;
    const struct tuning *tuning;
    int l2_bytes; // of one core
};

// How many 32-bit elements a vector holds. Maps step by this many, whatever their types.
static inline int target_lanes(const struct target *target) {
    return target->vector_bytes / 4;
}

// 0, 1 or 2, for vectors of 16, 32 or 64 bytes.
static inline int target_width_class(const struct target *target) {
    return target->vector_bytes / 32;
}

static inline bool target_has(const struct target *target, enum target_trait trait) {
    return (target->traits & trait) != 0;
}

// The names of the known targets, counting from 0; NULL after the last.
const char *target_name(int index);

// The target of that name. NULL stands for the one that GRADFUSE_TARGET names, or else "host". With
// `to_run`, it keeps the named target's vectors and tiles but uses only instructions that the host
// has. False on an error.
bool target_find(struct context *context, const char *name, bool to_run, struct target *target);

// A process must have the system's permission before it runs AMX instructions. That makes its
// signal frames larger, so it is asked for only then. After a refusal, the host counts as having no
// AMX.
bool target_request_amx(void);
