// Runs an executable's steps on threads.
#pragma once

#include "jit/run/buffer_plan.h"

// A host's own way to run work(i, state) for each i below `count`.
struct host_threads {
    void (*parallel_for)(int count, void (*work)(int index, void *state), void *state, void *data);
    void *data;
};

struct dispatch {
    const struct buffer_plan *plan;
    const kernel_entry *entries; // of each kernel
    void *const *arguments;      // the address for each of the executable's arguments
    char *workspace;
    const bool *preparing; // NULL for the steps of every run, or by step the preparing ones to run
    struct host_threads host; // zeroed for OpenMP
    double *milliseconds;     // NULL, or receives each step's time
    // NULL, or the first thread calls it before it times a step.
    void (*announce)(const struct executable_step *step, const void *data);
    const void *listener;
    int64_t first, skipped; // how many steps to leave out at the start, and at the end
};

// Whether step `s` runs, where `preparing` is as above.
static inline bool is_dispatched(const bool *preparing, const struct executable_step *step,
                                 int64_t s) {
    return preparing ? preparing[s] : !step->prepares;
}

void dispatch_steps(struct dispatch *dispatch);
