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
    bool preparing;           // runs the preparing steps, and not the others
    struct host_threads host; // zeroed for OpenMP
    double *milliseconds;     // NULL, or receives each step's time
};

void dispatch_steps(struct dispatch *dispatch);
