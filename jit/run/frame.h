// What one run of a program works in. A program keeps a frame for each run that has ever been under
// way at once, so that later runs allocate nothing.
#pragma once

#include "jit/compile.h"
#include "jit/host/memory.h"
#include "jit/program.h"
#include "jit/run/buffer_plan.h"
#include "jit/run/overlap.h"
#include "jit/run/prepared.h"

struct frame {
    struct frame *next;
    atomic_bool busy;
    struct context context;
    int64_t *symbols; // in the graph's own order
    uint8_t *known;   // of those, the ones that a variant is to know, with 0 for the others
    struct address_range *ranges;
    struct scratch workspace;

    // Once there is code.
    struct buffer_plan plan;
    bool planned;
    void **arguments; // for each of the executable's
    double *milliseconds;
    int64_t *extremes; // the lowest and the highest index of each check
    struct prepared prepared;
};

// A frame that no other run has. NULL on an error.
struct frame *frame_acquire(struct context *context, struct program *program);
void frame_return(struct frame *frame);
void frames_destroy(struct frame *first);

// Plans the buffers for the frame's symbols, unless they are so planned already. False on an error.
bool frame_plan(struct context *context, struct frame *frame, const struct program *program,
                int threads);

// Finds the symbols that the code would gain by knowing: strides of 1, and those of its
// specializations. False if there is none, and on an error.
bool frame_find_known(struct context *context, struct frame *frame, const struct program *program,
                      int threads);
