// Runs hand-built tile IR as machine code, and checks it against a plain walk of the same IR.
//
// The walk finds the bytes of each argument that the kernel may touch, and the code then runs with
// a guard page right against them.
#pragma once

#include "codegen/emit.h"
#include "codegen/index.h"
#include "jit/compile/loader.h"
#include "tests/support/fenced_tensor.h"

enum {
    RIG_MAX_ARGUMENTS = 64,
    RIG_ELEMENTS = 1 << 14
};

enum filling {
    FILL_ANY,   // special values, any bits, and ordinary numbers
    FILL_SMALL, // whole numbers whose sums and products are exact
    FILL_INDEX, // from -1 to 38, in runs of any length
};

struct rig_argument {
    enum dtype dtype;
    double ulps;      // how far a result may be from the walk's
    bool either_zero; // its sign may differ
    bool is_spread;   // only the sum of its elements is compared
    unsigned char *initial, *expected;
    int64_t low, high; // the bytes touched
};

struct rig {
    struct context context;
    struct target target;
    struct tile_kernel kernel;
    struct expr_pool *pool;
    struct rig_argument arguments[RIG_MAX_ARGUMENTS];
    const char *label; // for messages
    const struct code *code;
    int runs;
    int unit_count; // of the codegen units that a run links; 0 for one

    // The symbols 0, 1 and 2, and the variables of rig_map().
    const struct expr *m, *n, *k, *row, *column;
};

// A kernel with one empty phase.
struct rig *rig_open(const char *target, bool to_run);
void rig_close(struct rig *rig);
// Calls `test` with a new rig for each target in turn, and for each `variant` below `variants`.
void rig_for_targets(int variants, void (*test)(struct rig *rig, int variant));

const struct buffer *rig_argument(struct rig *rig, enum dtype dtype, enum filling filling);
struct statement *rig_statement(struct rig *rig, struct statement statement);
// Of m rows and n columns.
struct map *rig_map(struct rig *rig);
// Adds a store to a new argument at row * n + column.
struct rig_argument *rig_output(struct rig *rig, struct map *map, const struct expr *value);
// Of a new argument; at row * n + column if there is no `index`.
const struct expr *rig_input(struct rig *rig, enum dtype dtype, enum filling filling,
                             const struct expr *index);
const struct expr *rig_integer(struct rig *rig, int64_t value);
// base + index * stride
const struct expr *rig_step(struct rig *rig, const struct expr *base, const struct expr *index,
                            int64_t stride);

const char *rig_emit(struct rig *rig, enum emit_format format);
// Runs the code on the caller's memory.
void rig_run(struct rig *rig, void *const *arguments, int64_t m, int64_t n, int64_t k);
void rig_check(struct rig *rig, int64_t m, int64_t n, int64_t k);
// With 0 to 130 columns.
void rig_check_widths(struct rig *rig, int64_t k);

// Does to each argument's `expected` what the kernel should, and notes the bytes touched.
void rig_walk(struct rig *rig, const int64_t *symbols);
