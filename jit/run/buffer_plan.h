// The buffer planner: an executable's sizes and the place of each buffer in the workspace, once
// symbols and the thread count are known. Planning again allocates nothing.
#pragma once

#include "jit/run/pieces.h"

#include <stdatomic.h>

enum {
    ROUNDS_PER_BARRIER = 4 // the most that threads share out between two barriers
};

// The tasks of a round that are first offered to one thread, on cache lines of their own.
struct task_queue {
    // The halves take turns, so that one can be cleared while the other is in use.
    _Alignas(64) _Atomic int64_t taken[2][ROUNDS_PER_BARRIER];
};

// What a step streams from prepared memory.
struct weights {
    int64_t step, argument, bytes;
};

struct hole {
    int64_t offset, size;
};

// Temporaries come first in a workspace.
struct workspace_layout {
    int threads; // 1 if there is no work for a second
    int64_t queues_offset, local_offset, local_bytes, bytes;
};

struct buffer_plan {
    const struct executable *executable;
    int64_t *values;  // the caller sets the symbols and the thread count
    int64_t *numbers; // the value of each of the executable's numbers
    int64_t *offsets; // of each temporary in its workspace, and each prepared storage in its piece
    bool *overlaps;   // by step: it is independent, and shares no workspace with those steps
    struct weights *weights; // in the order of their steps, and then one of step INT64_MAX
    struct pieces pieces;
    // The preparing steps have a workspace of their own, which is not kept.
    struct workspace_layout running, preparing;

    int64_t *last_steps; // of each storage
    struct hole *holes;
};

void buffer_plan_create(struct context *context, const struct executable *executable,
                        struct buffer_plan *plan);

// False on an error, such as a size that overflows.
bool buffer_plan_fill(struct context *context, struct buffer_plan *plan);
