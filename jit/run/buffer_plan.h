// The buffer planner: an executable's sizes and the place of each buffer in the workspace, once
// symbols and the thread count are known. Planning again allocates nothing.
#pragma once

#include "jit/compile/executable.h"

#include <stdatomic.h>

// The tasks of a phase that are first offered to one thread, on a cache line of their own.
struct task_queue {
    // Phases take turns, so that one counter can be cleared while the other is in use.
    _Alignas(64) _Atomic int64_t taken[2];
};

struct hole {
    int64_t offset, size;
};

struct buffer_plan {
    const struct executable *executable;
    int64_t *values;  // the caller sets the symbols and the thread count
    int64_t *numbers; // the value of each of the executable's numbers
    int64_t *offsets; // of each temporary in the workspace, and each prepared storage in its block
    bool parallel;    // whether there is work for a second thread
    int64_t queues_offset, local_offset, local_bytes;
    int64_t workspace_bytes, prepared_bytes;

    int64_t *last_steps; // of each storage
    struct hole *holes;
};

void buffer_plan_create(struct context *context, const struct executable *executable,
                        struct buffer_plan *plan);

// False on an error, such as a size that overflows.
bool buffer_plan_fill(struct context *context, struct buffer_plan *plan);

static inline int planned_threads(const struct buffer_plan *plan) {
    return (int)plan->values[plan->executable->symbol_count];
}
