// The buffer planner: an executable's sizes and the place of each buffer in the workspace, once
// symbols and the thread count are known. Planning again allocates nothing.
#pragma once

#include "jit/run/pieces.h"

#include <stdatomic.h>

// The tasks of a phase that are first offered to one thread, on a cache line of their own.
struct task_queue {
    // Phases take turns, so that one counter can be cleared while the other is in use.
    _Alignas(64) _Atomic int64_t taken[2];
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
