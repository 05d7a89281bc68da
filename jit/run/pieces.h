// An executable's preparing steps fall into pieces that share no buffer, such as the packing of
// each weight. A piece's digest names what it computes, so that programs can share the result.
#pragma once

#include "jit/compile/executable.h"

enum {
    NO_PIECE = -1
};

struct pieces {
    int64_t count;
    int64_t *of_storage;
    LIST(int64_t) sources; // the inputs that they read
    int64_t *bytes;        // of each piece's prepared storages, once the buffers are planned
};

struct pieces pieces_create(struct context *context, const struct executable *executable);

static inline int64_t piece_of_step(const struct pieces *pieces,
                                    const struct executable_step *step) {
    return pieces->of_storage[step->shared];
}

struct buffer_plan;

// `stamp` stands for the values of all constant inputs, and `own` numbers the executable's inputs
// as every variant of the program does.
struct digest *piece_digests(struct context *context, const struct buffer_plan *plan,
                             uint64_t stamp, const int *own);
