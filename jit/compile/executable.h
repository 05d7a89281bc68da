// What compiling gives: all that a run needs, with no graph nodes and no pointers, in one block of
// bytes that is also what the disk cache holds.
//
// Ports and symbols have their canonical numbers, so an executable serves every graph of its form.
// Sizes are formulas: straight-line integer code whose values are the symbols, the thread count,
// and then the result of each operation.
#pragma once

#include "codegen/schedule.h"
#include "ir/hash.h"

enum operation_kind {
    OPERATION_CONSTANT, // `left` itself; the others name two earlier values
    OPERATION_ADD,
    OPERATION_MULTIPLY,
    OPERATION_QUOTIENT,
    OPERATION_MIN,
    OPERATION_MAX,
    OPERATION_COUNT,
};

struct operation {
    int64_t kind, left, right;
};

// A run of items in one of the executable's arrays.
struct section {
    int64_t first, count;
};

struct executable_storage {
    int64_t kind;        // an enum storage_kind
    int64_t source;      // a port, an extreme, or the value that is the size in bytes
    int64_t steady;      // whether it is an input marked constant
    struct section data; // of a constant, in `pool`
};

struct executable_step {
    struct section name;                // in `pool`, with a NUL after it
    struct section arguments;           // in `arguments`
    struct section scalars;             // in `numbers`
    struct section task_counts, rounds; // in `numbers`: one for each phase
    int64_t origin;                     // see find_origins()
    int64_t kernel;                     // in `kernels`
    int64_t shared;                     // the storage that is its shared scratch
    int64_t local_bytes, flops, bytes;  // values
    int64_t prepares, awaits_checks, is_independent, flushes_denormals, uses_amx;
};

struct executable_kernel {
    struct section key, archive; // in `pool`
};

struct executable_rewrite {
    struct section name;
    int64_t firings;
};

struct executable_requirement {
    struct section text;
    int64_t value; // must not be negative
};

struct executable_check {
    struct section op;
    int64_t low, high; // values; see struct index_check
};

struct executable_in_place {
    int64_t output, input;
};

struct executable_specialization {
    int64_t symbol, is_due; // see struct specialization; the second is a value
};

#define EXECUTABLE_ARRAYS(ARRAY)                                                                   \
    ARRAY(struct operation, operations)                                                            \
    ARRAY(struct executable_storage, storages)                                                     \
    ARRAY(struct executable_step, steps)                                                           \
    ARRAY(struct executable_kernel, kernels)                                                       \
    ARRAY(struct executable_rewrite, rewrites)                                                     \
    ARRAY(struct executable_requirement, requirements)                                             \
    ARRAY(struct executable_check, checks)                                                         \
    ARRAY(struct executable_in_place, in_place) /* sorted */                                       \
    ARRAY(struct executable_specialization, specializations)                                       \
    ARRAY(int64_t, arguments) /* storages */                                                       \
    ARRAY(int64_t, numbers)   /* values */                                                         \
    ARRAY(char, pool)

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a field
#define EXECUTABLE_ARRAY(type, name)                                                               \
    struct {                                                                                       \
        const type *items;                                                                         \
        int64_t count;                                                                             \
    } name;
// NOLINTEND(bugprone-macro-parentheses)

struct executable {
    int64_t input_count, output_count, symbol_count;
    int64_t warning_count; // that planning gave
    EXECUTABLE_ARRAYS(EXECUTABLE_ARRAY)
};

static inline int64_t executable_value_count(const struct executable *executable) {
    return executable->symbol_count + 1 + executable->operations.count;
}

static inline struct bytes executable_bytes(const struct executable *executable,
                                            struct section section) {
    return (struct bytes){executable->pool.items + section.first, (size_t)section.count};
}

// A step's storages: its arguments, and then its shared scratch.
static inline int64_t step_storage(const struct executable *executable,
                                   const struct executable_step *step, int64_t i) {
    return i < step->arguments.count ? executable->arguments.items[step->arguments.first + i]
                                     : step->shared;
}

// The block, aligned to HEAP_ALIGNMENT in `context`.
struct bytes executable_write(struct context *context, const struct executable *executable);
// Points `executable` into a block that is so aligned. False unless every index in it is in range.
bool executable_read(struct bytes block, struct executable *executable);

// Fills in the values after the symbols and the thread count. False on overflow.
bool executable_evaluate(const struct executable *executable, int64_t *values);

int executable_compare_in_place(const void *left, const void *right);
bool executable_allows_in_place(const struct executable *executable, int output, int input);
